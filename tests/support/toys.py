"""Tiny environments with known answers. Name them as `toys:Name`."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counting(gym.Env):
    """Observes (instance, episode, step) and rewards the step's number, so any lost, doubled or reordered
    step shows. Odd episodes terminate and even ones are truncated. It reuses its observation buffer."""

    observation_space = spaces.Box(0, 1e6, (3,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=5, step_seconds=0.0):
        self.length, self.step_seconds = length, step_seconds
        self.state = np.array([int(os.environ.get("DISTRL_INSTANCE", 0)), -1, 0], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[1:] = self.state[1] + 1, 0
        return self.state, {}

    def step(self, action):
        if self.step_seconds:
            time.sleep(self.step_seconds)
        self.state[2] += 1
        ended, odd = bool(self.state[2] == self.length), bool(self.state[1] % 2)
        return self.state, float(self.state[2]), ended and odd, ended and not odd, {}


class Aim(gym.Env):
    """One-step episodes: act at 6 + 4 × the observation, within the lopsided bounds 2 to 10."""

    observation_space = spaces.Box(-0.75, 0.75, (1,))
    action_space = spaces.Box(2, 10, (1,))

    def __init__(self, reward_unit=1.0):
        self.reward_unit = reward_unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-0.75, 0.75, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        miss = abs(float(action[0] - 6 - 4 * self.target[0]))
        return self.target, -miss * self.reward_unit, True, False, {"miss": miss}


class Steady(gym.Env):
    """A reward of 1 for ever. Only a time limit, if there is one, ends an episode."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, limit=4, discrete=False):
        self.limit = limit
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), 1.0, False, self.steps == self.limit, {}


class Faulty(Counting):
    """Goes wrong at its `after`th step. With `once`, a file's path, only the first to get there does."""

    def __init__(self, fault="raise", after=20, once=None):
        super().__init__()
        self.fault, self.countdown, self.once = fault, after, once and Path(once)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.countdown -= 1
        if self.countdown == 0 and not (self.once and self.once.exists()):
            if self.once:
                self.once.touch()
            if self.fault == "raise":
                raise ZeroDivisionError("the gearbox jammed")
            if self.fault == "exit":
                os._exit(3)
            if self.fault == "hang":
                time.sleep(600)
            observation = observation * np.nan if self.fault == "nan-observation" else observation
            reward = np.nan if self.fault == "nan-reward" else reward
        return observation, reward, *rest


class Hallway(gym.Env):
    """Positions from 0 to 20, a start below 10, moves of -1, 0 or 1, and -1 per step until 20 is reached.
    With `goal_reward`, that is the only reward. Each instance's `outlier_step`th reward is -1e7."""

    observation_space = spaces.Box(0, 20, (1,))
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, goal_reward=None, outlier_step=None):
        self.goal_reward, self.outlier_step, self.total_step_count = goal_reward, outlier_step, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count = self.np_random.uniform(0, 10), 0
        return np.float32([self.position]), {}

    def step(self, action):
        self.position = min(max(self.position + action, 0), 20)
        self.step_count, self.total_step_count = self.step_count + 1, self.total_step_count + 1
        has_arrived = self.position == 20
        reward = self.goal_reward * has_arrived if self.goal_reward else -1.0
        reward = -1e7 if self.total_step_count == self.outlier_step else reward
        return np.float32([self.position]), reward, has_arrived, self.step_count == 200, {}
