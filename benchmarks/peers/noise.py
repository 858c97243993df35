"""Exploration noise for all the environments in one draw, where the libraries draw for each in turn."""

import numpy as np
from jobs import scheduled


class Noise:
    def __init__(self, job, action_size):
        self._exploration = exploration = job["agent"]["exploration"]
        # Gaussian noise is an Ornstein-Uhlenbeck process that forgets everything at each step.
        self._memory = {"gaussian": 0, "ou": 1 - exploration["theta"]}[exploration["kind"]]
        self._rng = np.random.default_rng(job["seed"])
        self._noise = np.zeros((job["envs"], action_size), np.float32)
        self.follow_schedule(0)

    def follow_schedule(self, steps):
        self._sigma = scheduled(self._exploration, steps)

    def __call__(self):
        draw = self._rng.standard_normal(self._noise.shape, np.float32)
        self._noise = self._memory * self._noise + self._sigma * draw
        return self._noise

    def reset(self, indices=slice(None)):
        self._noise[indices] = 0
