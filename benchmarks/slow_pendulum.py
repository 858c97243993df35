"""Stand-ins for heavy simulators: `env.id=slow_pendulum:make` is slow, and `slow_pendulum:wide` bulky."""

import time

import gymnasium as gym
import numpy as np


class Sleeping(gym.Wrapper):
    def __init__(self, env: gym.Env, step_seconds: float) -> None:
        super().__init__(env)
        self._step_seconds = step_seconds

    def step(self, action):
        time.sleep(self._step_seconds)
        return self.env.step(action)


def make(step_seconds: float = 0.01) -> gym.Env:
    return Sleeping(gym.make("Pendulum-v1"), step_seconds)


def wide(size: int = 1000) -> gym.Env:
    """Pads each observation with noise, which does not compress."""
    rng, space = np.random.default_rng(0), gym.spaces.Box(-8, 8, (size,))

    def padded(observation: np.ndarray) -> np.ndarray:
        return np.concatenate([observation, rng.random(size - len(observation), np.float32)])

    return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), padded, space)
