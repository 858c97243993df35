"""Small deep learners, and random experience for them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from puzzles import Match
from toys import Aim

from distrl.acting.chunk_writer import ChunkWriter
from distrl.acting.policy import Policy
from distrl.agents.deep.graph import arrays_of
from distrl.agents.registry import settings_class
from distrl.core.snapshot import Exploration, Snapshot
from distrl.core.spaces import Spaces

CONTINUOUS = Spaces.of(Aim.observation_space, gym.spaces.Box(-1, 3, (2,)))
DISCRETE = Spaces.of(Aim.observation_space, Match.action_space)
DEVICES = pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])


def build_learner(name, spaces, seed=0, device="cpu", **options):
    defaults = {"batch_size": 16, "network": {"hidden": [8]}, "precision": "float32"}
    settings = settings_class(name)(name=name, **defaults | options)
    settings.check(spaces)
    return settings.build(spaces, seed, device)


def make_batches(spaces, rng, batch_count=4, window_count=16):
    shape = (batch_count, 1, window_count)
    return {
        "vector": rng.normal(5, 3, (batch_count, 2, window_count, 1)).astype(np.float32),
        "action": spaces.actions.sample(batch_count * window_count, rng).reshape(*shape, -1),
        "reward": rng.standard_normal(shape, np.float32),
        "discount": np.full(shape, 0.9, np.float32),
    }


def make_rollout(learner, rng, stream_count=4):
    """Return a chunk of random length, acted by the learner's own snapshot."""

    def observe():
        return {"vector": rng.normal(5, 3, (stream_count, 1)).astype(np.float32)}

    policy = Policy(Snapshot(learner.spaces, learner.model()), stream_count, seed=int(rng.integers(1000)))
    writer = ChunkWriter(np.arange(stream_count), seen := observe())
    for _ in range(rng.integers(3, 14)):
        decision = policy.decide(seen, Exploration("policy"))
        endings = {name: rng.random(stream_count) < 0.1 for name in ("terminated", "truncated")}
        reward = rng.standard_normal(stream_count, np.float32)
        writer.add(decision | endings | {"reward": reward}, 0, seen := observe())
        writer.restart(np.flatnonzero(endings["terminated"] | endings["truncated"]), seen)
    return writer.cut()


def train_on_random_data(learner, seed=0, batch_count=4):
    """Run three calls, and return all of the learner's tensors."""
    rng, is_ppo = np.random.default_rng(seed), type(learner).__name__ == "PPO"
    for _ in range(3):
        learner.update(
            make_rollout(learner, rng) if is_ppo else make_batches(learner.spaces, rng, batch_count)
        )
    return arrays_of(learner)


def assert_arrays_close(actual, expected, rtol=1e-3, atol=1e-5):
    assert actual.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_allclose(actual[key], array, rtol=rtol, atol=atol, err_msg=key)
