"""Tiny environments that can be solved only by seeing, or only by remembering."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from distrl.core import network


class Cue(gym.Env):
    """The first observation shows a side, as a bright half of an image or as a sign. The action on the step
    `delay` later is paid 1 if it names that side, and -1 otherwise."""

    def __init__(self, delay=0, image=False, discrete=False):
        self.delay, self.image, self.discrete = delay, image, discrete
        self.observation_space = (
            spaces.Box(0, 255, (32, 32, 3), np.uint8) if image else spaces.Box(-1, 1, (1,))
        )
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.steps = int(self.np_random.choice([-1, 1])), 0
        shown = self._blank()
        if self.image:
            shown[:, :: self.side][:, :16] = 255
        else:
            shown[0] = self.side
        return shown, {}

    def step(self, action):
        asked, self.steps = self.steps == self.delay, self.steps + 1
        named = 2 * action - 1 if self.discrete else float(action[0])
        return self._blank(), float(asked * named * self.side), asked, False, {}

    def _blank(self):
        return np.zeros(self.observation_space.shape, self.observation_space.dtype)


def remembering_encoder(observations):
    return [network.lstm("memory", "vector", 4)]


def remembering_policy(source):
    return [network.lstm("memory", source, 4)]
