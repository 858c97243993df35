"""The running totals of a robot's episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distrl.acting.episodes import Episode
from distrl.acting.info import Metrics, add_to_sums, episode_metrics
from distrl.robot import batch


class EpisodeTotals:
    def __init__(self) -> None:
        self._length, self._return, self._return_vector = 0, 0.0, np.zeros(())
        self._sums: Metrics = {}

    def add_step(self, outcome: dict[str, Any], info: Mapping[str, Any]) -> None:
        if info:
            add_to_sums(self._sums, info)
        self._length += 1
        self._return += outcome["reward"]
        if "reward_vector" in outcome:
            self._return_vector = self._return_vector + outcome["reward_vector"].astype(np.float64)

    def get_episode(self, last_info: Mapping[str, Any]) -> Episode:
        """Return the totals, with those of the task's metrics that the learner will accept."""
        parts = enumerate(self._return_vector.flat if self._return_vector.ndim else ())
        totals = {"return": self._return, "length": self._length}
        totals |= {f"return/{index}": float(part) for index, part in parts}
        metrics = {f"task/{name}": value for name, value in episode_metrics(last_info).items()}
        metrics |= {f"task_sum/{name}": value for name, value in self._sums.items()}
        accepted = [
            (name, value)
            for name, value in metrics.items()
            if batch.EPISODE_KEY.fullmatch(name) and batch.is_reportable(value)
        ]
        return totals | dict(accepted[: batch.MAX_EPISODE_VALUES - len(totals) - 1])
