"""Random experience for replay tests, with a plain record of what really happened."""

from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from distrl.acting.chunk_writer import ChunkWriter
from distrl.core.demand import Windows
from distrl.core.spaces import Spaces
from distrl.replay.shard import ReplaySettings, Shard

ACTIONS = spaces.Box(-1, 1, (2,))
SERIAL = spaces.Box(0, 1e7, (1,))
VECTORS = Spaces.of(SERIAL, ACTIONS)
IMAGES = Spaces.of(spaces.Dict(serial=SERIAL, image=spaces.Box(0, 255, (32, 32), np.uint8)), ACTIONS)
_NOISE = np.random.default_rng(0).integers(256, size=(97, 32, 32), dtype=np.uint8)


def images_of(serials):
    """Different for each serial number, and anything from flat to incompressible."""
    serials = np.asarray(serials, int)[..., None, None]
    noisy = np.arange(32)[:, None] < serials % 33
    return np.where(noisy, _NOISE[serials[..., 0, 0] % 97], serials % 251).astype(np.uint8)


def make_shard(spaces=VECTORS, seed=0, demand=None, **settings):
    demand = Windows(1, 1, 0, **{"discount": 0.5} | (demand or {}))
    return Shard(ReplaySettings(**{"capacity": 1000} | settings), spaces, demand, seed)


def drawn(shard, count):
    """The serial numbers at which sampled windows begin."""
    return shard.sample(1, count)[0]["vector"][0, 0, :, 0].astype(int)


@dataclass
class Step:
    action: np.ndarray
    reward: float
    terminated: bool
    first: bool
    after: int


class Streams:
    """Each observation is a new serial number. `steps[serial]` is the step that left it."""

    def __init__(self, seed=0, count=3, spaces=VECTORS, ending=0.15, gap=0.03):
        self.rng, self.spaces, self.ending, self.gap = np.random.default_rng(seed), spaces, ending, gap
        self.steps, self.preceding = {}, {}
        self._serials = 0
        self._current, self._first = self._fresh(count), np.ones(count, bool)
        self._writer = ChunkWriter(np.arange(count), self._columns(self._current))

    def chunk(self, turns):
        for _ in range(turns):
            self._turn()
        chunk = self._writer.cut()
        serials = chunk.observations["vector"][chunk.steps["before"], 0]
        first = np.array([self.steps[serial].first for serial in serials])
        return replace(chunk, steps=chunk.steps | {"first": first, "gap": chunk.steps["first"] & ~first})

    def path(self, serial, steps):
        """The observations from this one on, for at most so many steps."""
        path = [serial]
        while len(path) <= steps and path[-1] in self.steps:
            path.append(self.steps[path[-1]].after)
        return path

    def discounted(self, path, gamma=0.5):
        """The reward along a path, and the discount at its end."""
        steps = [self.steps[serial] for serial in path[:-1]]
        reward = sum(gamma**k * step.reward for k, step in enumerate(steps))
        return reward, 0.0 if steps[-1].terminated else gamma ** len(steps)

    def _turn(self):
        count, rng = len(self._current), self.rng
        after = self._fresh(count)
        ended, terminal = rng.random(count) < self.ending, rng.random(count) < 0.5
        columns = {
            "action": rng.uniform(-1, 1, (count, 2)).astype(np.float32),
            "reward": rng.integers(-8, 9, count).astype(np.float32),
            "terminated": ended & terminal,
            "truncated": ended & ~terminal,
        }
        for n, serial in enumerate(self._current.tolist()):
            taken = (columns[name][n] for name in ("action", "reward", "terminated"))
            self.steps[serial] = Step(*taken, self._first[n], int(after[n]))
            self.preceding[int(after[n])] = serial
        self._writer.add(columns, 0, self._columns(after))
        self._current, self._first = after.copy(), ended
        if (cut_off := ended | (rng.random(count) < self.gap)).any():
            self._current[cut_off] = self._fresh(cut_off.sum())
            self._writer.restart(np.flatnonzero(cut_off), self._columns(self._current))

    def _fresh(self, count):
        self._serials += count
        return np.arange(self._serials - count, self._serials)

    def _columns(self, serials):
        images = {"image0": images_of(serials)} if self.spaces is IMAGES else {}
        return images | {"vector": serials[:, None].astype(np.float32)}
