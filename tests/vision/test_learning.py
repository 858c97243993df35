"""Every learner from replay can see and remember, through the whole of a run."""

import gymnasium as gym
import numpy as np
import pytest

import distrl
from distrl.core.snapshot import Snapshot

QUICK = {
    "env.id": "cues:Cue",
    "runner": "local",
    "device": "cpu",
    "eval.source": "none",
    "agent.network.hidden": [16],
    "agent.network.encoding": 16,
    "agent.network.subsample": 4,
    "agent.network.convolutions": [[12, 2, 2]],
    "agent.target_rate": 0.1,
    "agent.warmup_steps": 400,
    "agent.batch_size": 32,
    "agent.replay_ratio": 12,
    "agent.batches_per_call": 8,
    "agent.window": 4,
    "agent.burn_in": 2,
    "stop.steps": 2000,
}
NEEDS = {
    "sight": {"env.kwargs.image": True},
    "an LSTM": {"env.kwargs.delay": 2, "agent.network.lstm": 16, "agent.replay_ratio": 16},
    "stacked frames": {"env.kwargs.delay": 2, "env.kwargs.image": True, "agent.network.frames": 3},
}


def score(name, settings, folder):
    settings = QUICK | {"env.kwargs.discrete": name == "dqn"} | settings
    run = distrl.train({"agent": {"name": name}}, settings, out=folder, quiet=True)
    return distrl.evaluate(run, {"env.id": "cues:Cue"}, episodes=100)["return_mean"]


@pytest.mark.parametrize("need", NEEDS)
@pytest.mark.parametrize("name", ["td3", "sac", "dqn"])
def test_it_learns_what_takes(name, need, tmp_path):
    assert score(name, NEEDS[need], tmp_path) > 0.6


def test_without_memory_the_delayed_cue_is_a_coin_toss(tmp_path):
    assert abs(score("td3", {"env.kwargs.delay": 2}, tmp_path)) < 0.35


def test_navigation_resumes_exactly_with_a_prioritised_replay_on_disk(tmp_path):
    settings = {"runner": "local", "device": "cpu", "eval.source": "none", "collect.envs": 8}
    settings |= {"agent.warmup_steps": 200, "agent.batch_size": 4, "agent.exploration.steps": 500}
    settings |= {"agent.batches_per_call": 2, "agent.replay_ratio": 2, "replay.prioritised": True}
    settings |= {"replay.capacity": 400, "replay.memory_bytes": 10_000, "replay.folder": str(tmp_path)}
    runs = [
        distrl.train(
            "navigation-recurrent", settings | {"stop.steps": steps}, out=tmp_path / name, quiet=True
        )
        for name, steps in (("whole", 800), ("halves", 500))
    ]
    distrl.resume(runs[1], {"stop.steps": 800}, quiet=True)
    np.testing.assert_equal(*(Snapshot.load(run.path).model.weights for run in runs))

    policy, env = distrl.load_policy(runs[0]), gym.make("distrl/Navigation-v0")
    assert env.action_space.contains(policy.act(env.reset(seed=0)[0]))
