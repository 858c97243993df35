"""What linear learners remember of each stream between chunks, and the order in which they take its steps."""

from collections import OrderedDict
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from distrl.agents.linear.core import TRACE
from distrl.core.chunk import concatenate
from distrl.core.spaces import Columns

# Robots leave and collectors are replaced without notice, so a stream this long silent is forgotten.
SILENT_UPDATES = 10_000
_NO_TRACES = np.empty(0, TRACE)


class Stretch(NamedTuple):
    """The steps from `start` to `stop`, which follow one another in one episode of one stream."""

    stream: int
    start: int
    stop: int
    first_index: int  # The first step's number in its stream, or -1 if it continues no traces.
    next_index: int  # The number of the step that may continue these traces, or -1.


@dataclass
class _Memory:
    next_index: int
    traces: np.ndarray
    heard_at: int


class Streams:
    """Steps are columns: `stream`, `index`, `opens` (it follows no step), `ends`, and any others."""

    def __init__(self, holds_last_step: bool) -> None:
        """With `holds_last_step`, a stream's last step waits until the next one brings its action."""
        self._holds_last_step = holds_last_step
        self._memories: OrderedDict[int, _Memory] = OrderedDict()  # The longest silent is first.
        self._held: Columns = {}
        self._updates = 0

    def __len__(self) -> int:
        return len(self._memories)

    def arrange(self, steps: Columns) -> tuple[Columns, np.ndarray, list[Stretch]]:
        """The steps sorted by stream, whether the next of them continues each, and those to learn from."""
        self._updates += 1
        self._forget_silent()
        if self._held:
            resumed = np.isin(self._held["stream"], steps["stream"])
            steps = concatenate([_rows(self._held, resumed), steps])
            self._held = _rows(self._held, ~resumed)
        steps = _rows(steps, np.argsort(steps["stream"], kind="stable"))
        stream, index, opens, ends = (steps[name] for name in ("stream", "index", "opens", "ends"))
        is_last = np.append(stream[1:] != stream[:-1], True)
        continued = np.append((index[1:] == index[:-1] + 1) & ~opens[1:], False) & ~(is_last | ends)
        (lasts,) = (~continued).nonzero()
        starts, stays_open = np.append(0, lasts[:-1] + 1), (is_last & ~ends)[lasts]
        stops = lasts + 1
        if self._holds_last_step:
            stops -= stays_open
            waiting = _rows(steps, lasts[stays_open])
            self._held = concatenate([self._held or _rows(waiting, slice(0)), waiting])
        first_indices = np.where(opens[starts], -1, index[starts])
        next_indices = np.where(stays_open, index[starts] + stops - starts, -1)
        columns = (stream[starts], starts, stops, first_indices, next_indices)
        return steps, continued, list(map(Stretch, *(column.tolist() for column in columns)))

    def take_traces(self, stretch: Stretch) -> np.ndarray:
        memory = self._memories.pop(stretch.stream, None)
        return memory.traces if memory and memory.next_index == stretch.first_index else _NO_TRACES

    def keep_traces(self, stretch: Stretch, traces: np.ndarray) -> None:
        if stretch.next_index >= 0:
            self._memories[stretch.stream] = _Memory(stretch.next_index, traces, self._updates)

    def get_state(self) -> dict[str, Any]:
        memories = [[s, m.next_index, m.traces.tobytes(), m.heard_at] for s, m in self._memories.items()]
        return {"memories": memories, "held": dict(self._held), "updates": self._updates}

    def set_state(self, state: dict[str, Any]) -> None:
        self._memories = OrderedDict(
            (stream, _Memory(next_index, np.frombuffer(traces, TRACE).copy(), heard_at))
            for stream, next_index, traces, heard_at in state["memories"]
        )
        self._held, self._updates = dict(state["held"]), state["updates"]

    def _forget_silent(self) -> None:
        horizon = self._updates - SILENT_UPDATES
        silent = list(takewhile(lambda stream: self._memories[stream].heard_at < horizon, self._memories))
        for stream in silent:
            del self._memories[stream]
        if silent and self._held:
            self._held = _rows(self._held, ~np.isin(self._held["stream"], silent))


def _rows(table: Columns, which: np.ndarray | slice) -> Columns:
    return {name: column[which] for name, column in table.items()}
