"""Tells outliers from rare legitimate values: a magnitude is legitimate once it has recurred."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distrl.core.spaces import Columns

_RANK = 3  # A value is confirmed by this many steps that are at least as extreme.
_MARGIN = 10.0  # In widths of the confirmed range.
_MIN_STEP_COUNT = 16  # Among fewer, the confirmed range is often too narrow to judge by.
_REPORT_DELAY_STEPS = 256  # A common penalty or bonus is confirmed within these, and is not reported.


class Extremes:
    """The few lowest and highest values of each entry, over rows that are each added once."""

    def __init__(self, values: np.ndarray) -> None:
        """`values` is [rows, entries], for example the `values` of several others, concatenated."""
        self.values = values[:0]  # Sorted along the rows.
        self.add_rows(values)

    def add_rows(self, rows: np.ndarray) -> None:
        values = self.values
        is_full = len(values) == 2 * _RANK
        if is_full and not ((rows < values[_RANK - 1]).any() or (rows > values[_RANK]).any()):
            return
        values = np.sort(np.concatenate([values, rows]), axis=0)
        self.values = (
            values if len(values) <= 2 * _RANK else np.concatenate([values[:_RANK], values[-_RANK:]])
        )

    def get_bounds(self) -> np.ndarray:
        """Return the lowest and highest value of each entry that is not an outlier, [2, entries]."""
        if len(self.values) < 2 * _RANK:
            return np.full((2, self.values.shape[1]), [[-np.inf], [np.inf]], np.float32)
        low, high = self.values[_RANK - 1 : _RANK + 1].astype(np.float64)
        # An entry that has been constant has no width to go by.
        margin = _MARGIN * np.where(high > low, high - low, np.maximum(np.abs(low), 1))
        return np.stack([low - margin, high + margin]).astype(np.float32)

    def find_outliers(self) -> list[tuple[int, float]]:
        """Return the entry index and the value of each."""
        low, high = self.get_bounds()
        rows, entries = ((self.values < low) | (self.values > high)).nonzero()
        return list(zip(entries.tolist(), self.values[rows, entries].tolist(), strict=True))


class OutlierMonitor:
    """Finds the outliers among all the steps of a run, and reports each once."""

    def __init__(self, report_event: Callable[[str, str], None], n_step: int) -> None:
        self._report_event, self._n_step = report_event, n_step
        self._key: list[bytes] = []
        self._bounds: Columns = {}
        # For each outlier: the step count at which to report it. That is infinite once it has been.
        self._report_step_counts: dict[tuple[str, int, float], float] = {}
        self.is_resuming = False  # The outliers that the next call finds were reported before the checkpoint.

    def update_bounds(self, sources: Sequence[Columns], step_count: int) -> Columns:
        """Take each source's `Extremes.values` by column, and return the bounds of columns with outliers."""
        key = [values.tobytes() for source in sources for values in source.values()]
        if key != self._key:
            self._key = key
            self._find_outliers(sources, math.inf if self.is_resuming else step_count + _REPORT_DELAY_STEPS)
        self.is_resuming = False
        for outlier, report_step_count in self._report_step_counts.items():
            if step_count >= report_step_count:
                self._report_step_counts[outlier] = math.inf
                self._report_event("outliers", _describe_outlier(*outlier))
        return self._bounds

    def _find_outliers(self, sources: Sequence[Columns], report_step_count: float) -> None:
        known, self._report_step_counts, self._bounds = self._report_step_counts, {}, {}
        for name in ("vector", "reward"):
            extremes = Extremes(np.concatenate([source[name] for source in sources if source]))
            for entry, value in extremes.find_outliers():
                outlier = name, entry, value
                self._report_step_counts[outlier] = known.get(outlier, report_step_count)
                self._bounds[name] = extremes.get_bounds()
        if "reward" in self._bounds:  # Batches hold sums of up to `n_step` rewards.
            low, high = self._bounds["reward"]
            self._bounds["reward"] = self._n_step * np.stack([low.clip(max=0), high.clip(min=0)])


class OutlierFilter:
    """For a learner that sees each step once. Other learners get their bounds from the shards' extremes."""

    def __init__(self, vector_width: int, reward_width: int) -> None:
        widths = {"vector": vector_width, "reward": reward_width}
        self._extremes = {name: Extremes(np.empty((0, width), np.float32)) for name, width in widths.items()}
        self._step_count = 0
        self._messages: list[tuple[str | None, str]] = []
        self._monitor = OutlierMonitor(lambda *message: self._messages.append(message), n_step=1)

    def clip_outliers(self, vectors: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take note of new observations and rewards, each [rows, width], and return them clipped."""
        self._extremes["vector"].add_rows(vectors)
        self._extremes["reward"].add_rows(rewards)
        self._step_count += len(rewards)
        bounds = self._update_bounds() if self._step_count >= _MIN_STEP_COUNT else {}
        vectors = vectors.clip(*bounds["vector"]) if "vector" in bounds else vectors
        return vectors, rewards.clip(*bounds["reward"]) if "reward" in bounds else rewards

    def pop_messages(self) -> list[tuple[str | None, str]]:
        messages, self._messages = self._messages, []
        return list(dict.fromkeys(messages))  # The columns of a shared reward have the same outlier.

    def get_state(self) -> dict[str, Any]:
        extremes = {name: extremes.values for name, extremes in self._extremes.items()}
        return {"extremes": extremes, "step_count": self._step_count}

    def set_state(self, state: dict[str, Any]) -> None:
        self._step_count = state.get("step_count", 0)
        self._extremes |= {name: Extremes(values) for name, values in state.get("extremes", {}).items()}
        self._monitor.is_resuming = True
        self._update_bounds()

    def _update_bounds(self) -> Columns:
        return self._monitor.update_bounds([self.get_state()["extremes"]], self._step_count)


def _describe_outlier(column: str, entry: int, value: float) -> str:
    subject = "A reward" if column == "reward" else f"Entry {entry} of an observation"
    return f"{subject} was {value:g}, far outside all others. Training clips it, unless such values recur"
