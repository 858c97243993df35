"""Running scales of observations and rewards, for the peers whose own are missing or do not suit replay."""

import numpy as np

LIMIT = 10.0


class ObservationScale:
    def __init__(self, agent):
        self._running = agent["observation_scale"] == "running"
        self._count = self._sum = self._sum_of_squares = 0
        self._mean, self._deviation = np.float32(0), np.float32(1)

    def note(self, rows):
        if self._running:
            self._count += len(rows)
            self._sum += rows.sum(axis=0, dtype=np.float64)
            self._sum_of_squares += np.square(rows).sum(axis=0, dtype=np.float64)
            mean = self._sum / self._count
            variance = self._sum_of_squares / self._count - mean**2
            self._mean = mean.astype(np.float32)
            self._deviation = np.sqrt(np.where(variance > 1e-12, variance, 1)).astype(np.float32)

    def __call__(self, rows):
        return ((rows - self._mean) / self._deviation).clip(-LIMIT, LIMIT) if self._running else rows


class RewardScale:
    """distrl's rule for `reward_scale`. The rewards are sums over `n_step` steps."""

    def __init__(self, agent, n_step=1):
        self._setting = agent["reward_scale"]
        self._horizon = max(1, 1 / max(1 - agent["discount"], 1e-3) / n_step**2)
        self._count = self._sum_of_squares = 0

    def note(self, sum_of_squares, count):
        self._sum_of_squares += sum_of_squares
        self._count += count

    @property
    def factor(self):
        if self._setting != "auto":
            return self._setting
        return (self._horizon * self._sum_of_squares / self._count) ** -0.5 if self._sum_of_squares else 1.0
