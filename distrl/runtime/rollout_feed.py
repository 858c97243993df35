"""Feeds a learner that takes every step once and in order, and bounds the policy's lag."""

from collections import deque
from typing import Any

from distrl.acting.collector import ChunkReport
from distrl.core.chunk import Chunk
from distrl.core.demand import Rollouts
from distrl.runtime.context import Context
from distrl.runtime.feed import ROBOTS
from distrl.runtime.learning import Learning
from distrl.runtime.trainer import TrainReport

_VERSIONS_REMEMBERED = 10_000


class RolloutFeed:
    def __init__(self, context: Context, learning: Learning, demand: Rollouts) -> None:
        self._context, self._learning, self._demand = context, learning, demand
        self._queue: deque[tuple[Any, int]] = deque()  # Chunks or their handles, and their lengths.
        self._queued = self._training = self._learned = 0  # Steps.
        self._learned_by_version: dict[int, int] = {}
        self._stale_steps = 0
        self._lead = demand.steps * (1 + demand.max_lag)

    def steps_wanted(self, steps_under_way: int) -> int:
        lead = self._lead if self._context.concurrent else self._demand.steps
        if self._queued + self._training + steps_under_way >= lead:
            return 0
        return -(-self._demand.steps // self._context.config.collect.workers)

    def add(self, chunk: Any, report: ChunkReport, worker: int) -> None:
        if worker == ROBOTS and self._is_stale(report.version):
            self._stale_steps += report.steps  # The jump in `index` tells the learner of the gap.
            return
        self._queue.append((chunk, report.steps))
        self._queued += report.steps

    def launch(self) -> None:
        while self._due and self._training < self._lead:
            chunks, steps = [], 0
            while self._queue and steps < self._demand.steps:
                chunk, length = self._queue.popleft()
                chunks.append(chunk)
                steps += length
            self._train(chunks, steps)

    @property
    def drained(self) -> bool:
        return not self._due and not self._training

    def metrics(self) -> dict[str, float]:
        stale = {"robots/stale_steps": float(self._stale_steps)} if self._context.config.robot.enabled else {}
        return {"replay/queued_steps": self._queued} | stale

    def get_state(self) -> dict[str, Any]:
        held = [chunk.to_bytes() for chunk, _ in self._queue if isinstance(chunk, Chunk)]
        return {"queue": held, "stale_steps": self._stale_steps}

    def set_state(self, state: dict[str, Any]) -> None:
        self._queue = deque((chunk, len(chunk)) for chunk in map(Chunk.from_bytes, state["queue"]))
        self._queued = sum(length for _, length in self._queue)
        self._stale_steps = state["stale_steps"]

    @property
    def _due(self) -> bool:
        takes_any = self._demand.accepts_fewer and not self._training
        return self._queued >= (1 if takes_any else self._demand.steps)

    def _is_stale(self, version: int) -> bool:
        """Whether the learner will be further past the policy that acted than simulators may ever be."""
        self._learned_by_version.setdefault(self._learning.latest.version, self._learned)
        learned_then = self._learned_by_version.get(version)
        return (
            learned_then is None
            or self._learned + self._training + self._queued - learned_then > 2 * self._lead
        )

    def _train(self, chunks: list[Any], steps: int) -> None:
        def done(report: TrainReport | None) -> None:
            self._training -= steps
            self._learned += steps
            self._learned_by_version.setdefault(self._learning.latest.version, self._learned)
            if len(self._learned_by_version) > _VERSIONS_REMEMBERED:
                del self._learned_by_version[next(iter(self._learned_by_version))]

        self._learned_by_version.setdefault(self._learning.latest.version, self._learned)
        self._queued -= steps
        self._training += steps
        self._learning.train(chunks, done)
