"""Running totals of episodes, and their statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distrl.acting.info import MAX_SUM_COUNT
from distrl.core.spaces import Columns

# `return` and `length`, `return/0` and so on for a reward vector, and the task's metrics: `task/NAME`
# for the value in the last step, and `task_sum/NAME` for the sum over all steps.
Episode = dict[str, float]


class EpisodeTally:
    """The totals of the episode under way in each stream."""

    def __init__(self, streams: int) -> None:
        self.totals: Columns = {"reward": np.zeros(streams), "length": np.zeros(streams)}

    def add(self, steps: Columns, stepped: np.ndarray | None = None) -> None:
        self.totals["reward"] += steps["reward"]
        self.totals["length"] += 1 if stepped is None else stepped
        if "reward_vector" in steps:
            vectors = steps["reward_vector"]
            self.totals["reward_vector"] = self.totals.get("reward_vector", 0) + vectors.astype(np.float64)

    def add_metrics(self, metric_sums: Columns) -> None:
        for name, values in metric_sums.items():
            if (key := f"task_sum/{name}") in self.totals:
                self.totals[key] += values
            elif len(self.totals) < MAX_SUM_COUNT:
                self.totals[key] = values.astype(np.float64)

    def finish(self, stream: int, metrics: dict[str, float]) -> Episode:
        episode = {f"task/{name}": value for name, value in metrics.items()}
        episode["return"] = float(self.totals["reward"][stream])
        episode["length"] = float(self.totals["length"][stream])
        if "reward_vector" in self.totals:
            for dimension, total in enumerate(self.totals["reward_vector"][stream].tolist()):
                episode[f"return/{dimension}"] = total
        for name, totals in self.totals.items():
            if name.startswith("task_sum/"):
                episode[name] = totals.item(stream)
            totals[stream] = 0
        return episode


def means(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each quantity's mean over the episodes that have a finite value for it. An absent sum counts as 0,
    and so does an absent flag: a metric that is only ever 0 or 1."""
    found = {}
    for name in sorted({name for episode in episodes for name in episode}):
        reported = [episode[name] for episode in episodes if name in episode]
        if name.startswith("task_sum/") or (name.startswith("task/") and set(reported) <= {0, 1}):
            reported += [0.0] * (len(episodes) - len(reported))
        values = np.array(reported)
        if np.isfinite(values).any():
            found[name] = float(values[np.isfinite(values)].mean())
    return found


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    """The object that `distrl eval --json` prints."""
    mean = means(episodes)
    sums = {name.removeprefix("task_sum/"): mean[name] for name in mean if name.startswith("task_sum/")}
    return {
        "episodes": len(episodes),
        "return_mean": mean["return"],
        "return_std": float(np.std([episode["return"] for episode in episodes])),
        "length_mean": mean["length"],
        "metrics": {name.removeprefix("task/"): mean[name] for name in mean if name.startswith("task/")},
    } | ({"metric_sums": sums} if sums else {})
