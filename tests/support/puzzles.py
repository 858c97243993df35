"""Tiny tasks for the deep learners, teachers for them, and a quick way to train on them."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toys import Aim

import distrl

TINY = {
    "runner": "local",
    "device": "cpu",
    "agent.network.hidden": [32],
    "agent.batch_size": 64,
    "eval.source": "none",
}
FROM_REPLAY = {"agent.warmup_steps": 256, "agent.replay_ratio": 16, "agent.batches_per_call": 16}
FROM_ROLLOUTS = {"agent.rollout_steps": 256, "agent.learning_rate": 3e-3}


def tiny(name):
    return {"agent.name": name} | TINY | (FROM_ROLLOUTS if name == "ppo" else FROM_REPLAY)


def train(name, env, steps, out, overrides=None):
    settings = tiny(name) | {"env.id": env, "stop.steps": steps} | (overrides or {})
    return distrl.train(name, settings, out=out, quiet=True)


class Match(gym.Env):
    """One-step episodes: each of two dials is to be set to what is shown. Neither counts from 0."""

    observation_space = action_space = spaces.MultiDiscrete([2, 3], start=[-1, 5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.action_space.start + self.np_random.integers(self.action_space.nvec)
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.shown, float(np.mean(action == self.shown)), True, False, {}


class Lever(gym.Env):
    """Never ends. Each step pays its action, 0 or 1, so the reward per step shows who chose and how."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, limit=None):
        self.limit = limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), float(action), False, self.steps == self.limit, {}


class WiderAim(Aim):
    observation_space = spaces.Box(-2, 2, (1,))


class GlitchingAim(Aim):
    """One step of its first instance has an absurd observation and reward."""

    step_count = 0

    def __init__(self):
        super().__init__()
        self.is_faulty = os.environ.get("DISTRL_INSTANCE") == "0"

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.step_count += 1
        if self.is_faulty and self.step_count == 40:
            return np.full(1, -1e9, np.float32), -1e7, *rest
        return observation, reward, *rest


class Jackpot(Lever):
    """One-step episodes. Action 1 costs 1, but pays 300 once in 30 tries, so it is worth 9."""

    def step(self, action):
        reward = action * (300 * (self.np_random.random() < 1 / 30) - 1)
        return np.zeros(1, np.float32), float(reward), True, False, {}


def aims_well(observation):
    """A teacher for `toys:Aim`."""
    return 6 + 4 * observation


def never_pulls(observation):
    return 0


def stumbles(observation):
    raise ZeroDivisionError("the map is upside down")


def answers_nan(observation):
    return observation * np.nan


def answers_twice(observation):
    return [6.0, 6.0]


def answers_half(observation):
    return 0.5
