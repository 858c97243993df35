"""Small runs for tests of checkpoints and failures."""

import json
import time
from pathlib import Path

from toys import Aim, Faulty

from distrl.core.errors import InputError
from distrl.runtime.checkpoints import Checkpoints

SMALL_DDPG = {
    "agent.name": "ddpg",
    "agent.network.hidden": [16],
    "agent.batch_size": 16,
    "agent.replay_ratio": 2,
    "agent.warmup_steps": 64,
    "agent.batches_per_call": 4,
    "agent.capture": False,
    "collect.envs": 4,
    "replay.capacity": 4096,
    "eval.source": "none",
    "runner": "local",
}
# It starts without importing torch.
SMALL_SARSA = {"env.id": "CliffWalking-v1", "agent.name": "sarsa", "eval.source": "none", "runner": "local"}
# A greedier policy may fall off the cliff only once, which is reported as an outlier.
SMALL_SARSA |= {"agent.exploration.start": 1, "agent.exploration.end": 1}


class SlowAim(Aim):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


class NotingSeeds(Faulty):
    def __init__(self, file):
        super().__init__()
        self.file = Path(file)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            with self.file.open("a") as file:
                print(seed, file=file)
        return super().reset(seed=seed)


def config_file(folder, settings):
    path = folder / "settings.yaml"
    path.write_text(json.dumps(settings))
    return path


def checkpoints_of(run):
    def refuse(warning):
        raise InputError(warning)

    return Checkpoints(Path(run, "checkpoints"), refuse)


def whole_checkpoints(run):
    return sorted(index.parent for index in Path(run).glob("checkpoints/*/replay.msgpack"))


def summary_of(run):
    return json.loads(Path(run, "summary.json").read_text())
