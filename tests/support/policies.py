"""Snapshots made without a learner."""

from contextlib import closing

import numpy as np

from distrl.acting.evaluator import Evaluator
from distrl.acting.simulator import make_simulator
from distrl.core import network
from distrl.core.snapshot import Exploration, Head, Model, Snapshot


def snapshot_for(factory, exploration=None):
    """A policy that always wants the middle of a continuous range."""
    with closing(make_simulator(factory, 1)) as simulator:
        return snapshot_for_spaces(simulator.spaces, exploration)


def snapshot_for_spaces(spaces, exploration=None):
    size = spaces.actions.size
    weights = {"output.value": np.zeros(size, np.float32)}
    model = Model((network.constant("output", "vector", size),), weights, Head("action"), None)
    return Snapshot(spaces, model, exploration or Exploration())


def evaluate_factory(factory, episodes=2, env_count=2, seed=0, max_episode_steps=None):
    """The scores of the policy of `snapshot_for`."""
    with closing(Evaluator(factory, env_count, max_episode_steps=max_episode_steps)) as evaluator:
        evaluator.begin(snapshot_for_spaces(evaluator._arena.spaces), episodes, seed)
        return evaluator.advance()
