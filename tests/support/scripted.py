"""A learner whose quality a test dictates, and tasks for it. It uses replay, and does not import torch."""

import ctypes
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from distrl.agents.agent import AgentSettings, Update
from distrl.core import network
from distrl.core.demand import Windows
from distrl.core.snapshot import Head, Model, Snapshot

UNTRAINED_ACTION = -1.0
# The best action is 0.5. There are 8 steps and 8 updates per call of the learner.
SCRIPTED = {
    "env.id": "scripted:Target",
    "agent.name": "scripted:Scripted",
    "agent.action": 0.5,
    "runner": "local",
    "collect.envs": 1,
    "replay.capacity": 4096,
    "eval.episodes": 4,
    "eval.every_steps": 32,
    "stop.steps": 96,
}


class Scripted(AgentSettings):
    """After each call, the policy's constant action is `action` + `drift` × updates + uniform `noise`."""

    action: float
    drift: float = 0.0
    noise: float = 0.0
    replay_ratio: float = 4.0
    optimiser: str = "none"  # It has no effect, but may not change on resume.
    diverge_at_update: int = 10**9

    def demand(self):
        return Windows(4, self.replay_ratio, warmup_steps=8, discount=self.discount, batches_per_call=8)

    def build(self, spaces, seed, device):
        return ScriptedLearner(self)


class ScriptedLearner:
    def __init__(self, settings):
        self.settings, self.action, self.update_count = settings, UNTRAINED_ACTION, 0

    def update(self, batches):
        settings, batch_count = self.settings, len(batches["reward"])
        self.update_count += batch_count
        noise = np.random.default_rng(self.update_count).uniform(-settings.noise, settings.noise)
        self.action = float(np.clip(settings.action + settings.drift * self.update_count + noise, -1, 1))
        if self.update_count >= settings.diverge_at_update:
            self.action = np.nan
        return Update(batch_count, {})

    def model(self):
        weights = {"output.value": np.array([self.action], np.float32)}
        return Model((network.constant("output", "vector", 1),), weights, Head("action"), None)

    def start_from(self, model):
        self.action = model.weights["output.value"].item()

    def get_state(self):
        return {"action": self.action, "update_count": self.update_count}

    def set_state(self, state):
        self.action, self.update_count = state["action"], state["update_count"]


class Target(gym.Env):
    """One-step episodes with reward `offset` - |action - target|.

    While `failure_file` exists, each instance raises after `failure_step` steps.
    """

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, target=0.5, offset=0.0, failure_file=None, failure_step=0):
        self.target, self.offset = target, offset
        self.failure_file, self.failure_step = failure_file, failure_step
        self.is_evaluator = os.environ["DISTRL_INSTANCE"] != "0"
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        if self.failure_file and self.step_count > self.failure_step and Path(self.failure_file).exists():
            raise RuntimeError("the simulator crashed")
        return np.zeros(1, np.float32), self.compute_reward(float(action[0])), True, False, {}

    def compute_reward(self, action):
        return self.offset - abs(action - self.target)


class OneOutlier(Target):
    """The evaluator's step number `outlier_step` has the reward `outlier`."""

    def __init__(self, outlier, outlier_step):
        super().__init__()
        self.outlier, self.outlier_step = outlier, outlier_step

    def compute_reward(self, action):
        is_outlier = self.is_evaluator and self.step_count == self.outlier_step
        return self.outlier if is_outlier else super().compute_reward(action)


class TiedOnFirstSeed(Target):
    """Every action has the same reward on the episodes of the first seed."""

    first_seed = None

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.first_seed = seed if self.first_seed is None else self.first_seed
            self.is_tied = seed == self.first_seed
        return super().reset(seed=seed)

    def compute_reward(self, action):
        return -1.0 if self.is_tied else super().compute_reward(action)


class NativePrinter(Target):
    """It prints through C's buffered stdout, as a physics engine does."""

    def compute_reward(self, action):
        ctypes.CDLL(None).puts(b"solver converged")
        return super().compute_reward(action)


def read_action(path):
    """Return the constant action of a policy file, or of a run's best policy."""
    return Snapshot.load(path).model.weights["output.value"].item()
