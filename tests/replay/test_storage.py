"""What is stored, where, and how much room it takes."""

import errno
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from streams import ACTIONS, IMAGES, VECTORS, Streams, images_of, make_shard

import distrl
from distrl.acting.chunk_writer import ChunkWriter
from distrl.core.demand import Windows
from distrl.core.errors import InputError, RunError
from distrl.core.spaces import Spaces
from distrl.replay.ring import Ring
from distrl.replay.shard import ReplaySettings, check_replay
from distrl.replay.store import Store


@pytest.mark.parametrize("turns", [1, 4])
def test_each_observation_is_stored_once(turns, tmp_path):
    streams, store = Streams(), Store(VECTORS, 1000, 10**6, str(tmp_path))
    for _ in range(100 // turns):
        store.add(streams.chunk(turns))
    held = store.take_observations(np.arange(store.end))["vector"][:, 0]
    assert sorted(held) == sorted(set(streams.steps) | set(streams.preceding))
    assert store.steps == 300


@pytest.mark.parametrize("memory_bytes", [0, 100, 10**6])
def test_a_ring_is_an_array_wherever_it_lives(memory_bytes, tmp_path):
    rng, plain = np.random.default_rng(0), np.zeros((50, 3), np.float32)
    ring = Ring(np.dtype((np.float32, (3,))), 50, memory_bytes, str(tmp_path))
    for _ in range(50):
        ids = rng.integers(1000) + np.flatnonzero(rng.random(50) < rng.random())
        plain[ids % 50] = values = rng.random((len(ids), 3), np.float32)
        ring.put(ids, values)
        ids = rng.integers(1000, size=(2, rng.choice([0, 5, 600])))
        assert np.array_equal(ring.take(ids), plain[ids % 50])
    ring.tiers.close()


@pytest.mark.parametrize(("kind", "capacity"), [(IMAGES, 6_000), (VECTORS, 90_000)])
def test_memory_stays_within_the_budget_and_the_rest_is_on_disk(kind, capacity, tmp_path):
    budget, chunk = 350_000, Streams(count=100, spaces=kind).chunk(10)
    tracemalloc.start()
    shard = make_shard(kind, capacity=capacity, memory_bytes=budget, folder=str(tmp_path))
    reserved, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert reserved < budget + 50_000
    for _ in range(4 * capacity // len(chunk)):
        status = shard.add(chunk)
        assert status.held_bytes - status.disk_bytes <= budget
    assert status.held_bytes > 9 * budget
    # Evicted frames give their room to new ones.
    assert status.disk_bytes <= sum(scratch_sizes(tmp_path)) < 1.3 * status.held_bytes
    shard.close()
    assert not scratch_sizes(tmp_path)


def scratch_sizes(folder):
    return [
        link.stat().st_size for link in Path("/proc/self/fd").iterdir() if link.resolve().parent == folder
    ]


def test_a_budget_changes_nothing_that_is_sampled():
    batches = []
    for memory_bytes in (10**9, 400_000, 1):
        streams = Streams(count=40, spaces=IMAGES)
        shard = make_shard(IMAGES, capacity=1500, memory_bytes=memory_bytes, demand={"length": 4})
        for _ in range(12):
            shard.add(streams.chunk(8))
        batches.append(shard.sample(4, 100)[0])
        shard.close()
    assert np.array_equal(batches[0]["image0"], images_of(batches[0]["vector"][..., 0]))
    for other in batches[1:]:
        np.testing.assert_equal(other, batches[0])


def test_several_images_of_any_type_and_no_vector():
    boxes = [spaces.Box(0, 1, (3, 32, 40), np.float32), spaces.Box(0, 255, (48, 32, 3), np.uint8)]
    kind = Spaces.of(spaces.Tuple(boxes), ACTIONS)
    before, after = ([box.sample() for box in boxes] for _ in range(2))
    writer = ChunkWriter(np.arange(1), kind.observations.stack([before]))
    step = {
        "action": np.zeros((1, 2)),
        "reward": np.ones(1),
        "terminated": np.ones(1),
        "truncated": np.zeros(1),
    }
    writer.add(step, 0, kind.observations.stack([after]))
    shard = make_shard(kind)
    shard.add(writer.cut())
    batch = {name: column[0, :, 0] for name, column in shard.sample(1, 1)[0].items()}
    for name, column in kind.observations.stack([before, after]).items():
        assert np.array_equal(batch[name], column)


def test_a_killed_shard_leaves_nothing_on_disk(tmp_path):
    script = f"""
import os, streams
shard = streams.make_shard(memory_bytes=1, folder={str(tmp_path)!r})
print(shard.add(streams.Streams().chunk(5)).disk_bytes, flush=True)
os._exit(9)"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert int(result.stdout) > 0
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_named_and_the_run_resumes(tmp_path, monkeypatch):
    settings = {"env.id": "toys:Counting", "runner": "local", "eval.source": "none", "stop.steps": 200}
    settings |= {"replay.memory_bytes": 100, "replay.folder": str(tmp_path), "replay.capacity": 5000}
    run = distrl.train("ddpg", settings | {"agent.warmup_steps": 10**6}, out=tmp_path / "run", quiet=True)

    def fill_up(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"No space left.*resume the run"):
        patch.setattr(os, "pwrite", fill_up)
        distrl.resume(run, {"stop.steps": 1000}, quiet=True)
    assert distrl.resume(run, {"stop.steps": 1000}, quiet=True).summary["steps"] >= 1000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"capacity": 100}, r"replay\.capacity should be at least 256"),
        ({"memory_bytes": 1000, "prioritised": True}, "priorities stay in memory"),
        ({"memory_bytes": 1000, "folder": "/no/such/folder"}, r"replay\.folder=/no/such/folder"),
        ({"memory_bytes": 10**17, "capacity": 10**15}, "more than this machine can give"),
    ],
)
def test_a_replay_that_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        check_replay(ReplaySettings(**settings), VECTORS, Windows(256, 1, 0, 0.9), streams=1)
