"""Records streams that step side by side, and cuts the record into chunks."""

import copy
from typing import Any

import numpy as np

from distrl.core.chunk import STEP_COLUMNS, Chunk, concatenate
from distrl.core.spaces import Columns

_UNCUT_FIELDS = ("observations", "steps", "versions", "stepped", "rows", "length", "current")


class ChunkWriter:
    """Keeps the arrays that it is given, so they must not change afterwards. All are [streams, ...]."""

    _current: np.ndarray  # Each stream's latest row of observations.
    _rows: int
    _length: int

    def __init__(self, streams: np.ndarray, observations: Columns) -> None:
        self._streams = streams
        self._index = np.zeros(len(streams), np.int64)
        self._first = np.ones(len(streams), bool)
        self._never = np.zeros(len(streams), bool)
        self._begin(observations)

    def __len__(self) -> int:
        return self._length

    def add(
        self, steps: Columns, version: int, observations: Columns, stepped: np.ndarray | None = None
    ) -> None:
        """Records a step of each stream, or of those in the mask `stepped`: its action, reward and endings,
        and the next observation."""
        after = self._append(observations, len(self._streams))
        links = {"index": self._index, "before": self._current, "after": after, "first": self._first}
        self._steps.append(steps | links)
        self._versions.append(version)
        self._stepped.append(~self._never if stepped is None else stepped)
        if stepped is None:
            self._index, self._current, self._first = self._index + 1, after, self._never
            self._length += len(after)
        else:
            self._index, self._first = self._index + stepped, self._first & ~stepped
            self._current = np.where(stepped, after, self._current)
            self._length += int(stepped.sum())

    def restart(self, streams: np.ndarray, observations: Columns) -> None:
        """The `streams` (positions, not ids) begin new episodes, from their rows of `observations`."""
        self._current, self._first = self._current.copy(), self._first.copy()
        self._current[streams] = self._append(_rows_of(observations, streams), len(streams))
        self._first[streams] = True

    def cut(self) -> Chunk:
        """The steps since the last cut, of which there must be some."""
        steps, observations = concatenate(self._steps), concatenate(self._observations)
        steps["stream"] = np.tile(self._streams, len(self._steps))
        steps["version"] = np.repeat(self._versions, len(self._streams))
        steps["gap"] = np.zeros(len(steps["stream"]), bool)
        if self._length < len(steps["stream"]):
            steps = _rows_of(steps, np.concatenate(self._stepped))
        used = np.zeros(self._rows, bool)
        used[steps["before"]] = used[steps["after"]] = True
        self._begin(_rows_of(observations, self._current))
        if not used.all():  # Such as the opening of an episode whose first step is yet to come.
            observations, new_rows = _rows_of(observations, used), used.cumsum() - 1
            steps["before"], steps["after"] = new_rows[steps["before"]], new_rows[steps["after"]]
        steps |= {name: steps[name].astype(dtype, copy=False) for name, dtype in STEP_COLUMNS.items()}
        return Chunk(observations, steps).compressed()

    def get_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"streams": self._streams, "index": self._index, "first": self._first}
        if self._length:
            state["uncut"] = {name: getattr(self, f"_{name}") for name in _UNCUT_FIELDS}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        self._streams, self._index, self._first = state["streams"], state["index"], state["first"]
        for name, value in state.get("uncut", {}).items():
            setattr(self, f"_{name}", copy.copy(value))

    def _begin(self, observations: Columns) -> None:
        self._observations: list[Columns] = []
        self._steps: list[Columns] = []
        self._versions: list[int] = []
        self._stepped: list[np.ndarray] = []
        self._rows = self._length = 0
        self._current = self._append(observations, len(self._streams))

    def _append(self, observations: Columns, count: int) -> np.ndarray:
        self._observations.append(observations)
        self._rows += count
        return np.arange(self._rows - count, self._rows, dtype=np.int32)


def _rows_of(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in columns.items()}
