"""The desk that keeps simulator workers collecting, as far as the feed allows."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from distrl.acting.collector import ChunkReport, Collector, CollectorPlan
from distrl.runtime.context import Context, Use
from distrl.runtime.feed import Feed
from distrl.runtime.learning import Learning
from distrl.runtime.runners.runner import Placement
from distrl.runtime.team import Role
from distrl.runtime.worker_timeout import WorkerTimeout

_STREAMS_PER_COLLECTOR = 1 << 20
# The last chunk is completed if it exceeds `stop.steps` by at most one of these, so that it is learned from.
_MAX_OVERSHOOT_STEPS, _MAX_OVERSHOOT_FRACTION = 256, 0.01


class _CollectorRole(Role):
    def set_timeout(self, timeout_seconds: float) -> None:
        self._timeout = timeout_seconds


class Collection:
    def __init__(
        self, context: Context, learning: Learning, feed: Feed, plan: CollectorPlan | None, built: int
    ) -> None:
        """`built` counts the run's earlier collectors, so that each new one gets fresh seeds and streams."""
        self._context, self._learning, self._feed, self._plan = context, learning, feed, plan
        self._built = built
        self.steps_under_way = 0
        self._halted = False
        self._versions: dict[int, int] = {}  # What each worker acts on.
        self._shortfalls: dict[int, int] = {}  # The size of a worker's last chunk, if time cut it short.
        self._logged_warnings: set[str] = set()
        config = context.config
        self._timeout = plan and WorkerTimeout(plan.factory, plan.envs, config.collect.max_age_seconds)
        self._workers = [
            _CollectorRole(
                context.team,
                Placement("collector", number),
                partial(self._recipe, number),
                timeout_seconds=self._timeout.seconds if self._timeout else math.inf,
            )
            for number in range(config.collect.workers)
        ]
        self._turns = deque(range(len(self._workers)))  # Whoever has waited longest is first.

    def launch(self) -> None:
        context = self._context
        for number in [number for number in self._turns if self._workers[number].idle]:
            steps = self._feed.steps_wanted(self.steps_under_way)
            room = (context.config.stop.steps or math.inf) - context.ledger.steps - self.steps_under_way
            if not steps or room <= 0:
                return
            self._turns.remove(number)
            self._turns.append(number)
            tolerance = max(_MAX_OVERSHOOT_STEPS, _MAX_OVERSHOOT_FRACTION * (context.config.stop.steps or 0))
            is_cut_short = steps > room + tolerance
            if is_cut_short and steps > (context.config.stop.steps or 0) and not context.ledger.updates:
                context.ledger.say(
                    f"Warning: stop.steps is less than the {steps:,} steps that are collected per update, "
                    "so this run may end before it learns"
                )
            self._collect(number, steps, room if is_cut_short else math.inf)
            if not context.concurrent:
                return

    def halt(self) -> None:
        """Ignores the chunks still under way, which the last checkpoint could not count."""
        self._halted = True

    def get_state(self) -> dict[str, Any]:
        # A concurrent run never repeats exactly, so waiting for each worker's state would gain nothing.
        workers = [] if self._context.concurrent else self._workers
        saved = [worker.ask("get_state", self._learning.handle) for worker in workers]
        return {"built": self._built, "turns": list(self._turns), "workers": saved, "shape": self._shape}

    def set_state(self, state: dict[str, Any]) -> None:
        """Where the environments were saved and are the same now, their episodes go on."""
        if state["shape"] == self._shape and state["workers"] and all(state["workers"]):
            self._turns = deque(state["turns"])
            for worker, saved in zip(self._workers, state["workers"], strict=True):
                worker.call("set_state", saved, self._learning.handle)

    @property
    def _shape(self) -> str:
        config = self._context.config
        return repr((config.collect.workers, config.collect.envs, config.env))

    def _recipe(self, number: int) -> Callable[[], Collector]:
        assert self._plan
        self._versions.pop(number, None)
        self._built += 1
        plan = replace(
            self._plan,
            seed=self._context.seed(Use.COLLECTOR, self._built),
            first_stream=self._built * _STREAMS_PER_COLLECTOR,
            first_instance=number * self._plan.envs,
        )
        return partial(Collector, plan)

    def _collect(self, number: int, steps: int, step_limit: float) -> None:
        context, learning = self._context, self._learning
        expected = int(min(steps, step_limit, self._shortfalls.get(number, steps)))
        self.steps_under_way += expected
        snapshot = None if self._versions.get(number) == learning.latest.version else learning.handle
        self._versions[number] = learning.latest.version

        worker, timeout, start_time = self._workers[number], self._timeout, time.monotonic()
        assert timeout
        worker.set_timeout(timeout.seconds)

        def lost() -> None:
            timeout.record_failure(time.monotonic() - start_time)
            self.steps_under_way -= expected
            self._versions.pop(number, None)

        def collected(result: tuple[Any, ChunkReport]) -> None:
            if self._halted:
                return
            chunk, report = result
            timeout.record_duration(max(report.busy_seconds, report.startup_seconds))
            self.steps_under_way -= expected
            self._shortfalls.pop(number, None)
            if report.steps < steps:
                self._shortfalls[number] = report.steps
            context.ledger.count_chunk(report, learning.latest.version)
            context.ledger.sums["busy/collectors"] += report.busy_seconds / len(self._workers)
            for kind in report.warnings.keys() - self._logged_warnings:
                self._logged_warnings.add(kind)
                context.ledger.event("environment_warnings", f"Warning: {report.warnings[kind]}")
            if chunk is None:  # It is deferred, and this worker completes it first after a resume.
                self._turns.rotate()
            else:
                self._feed.add(
                    chunk, replace(report, steps=report.steps + report.deferred_step_count), number
                )

        # In one process, only the end of the run may cut a chunk short, or results would depend on the clock.
        limits: tuple[Any, ...] = (context.config.collect.max_age_seconds, bool, step_limit)
        if not context.concurrent:
            limits = (
                (context.config.stop.seconds or math.inf) - context.ledger.seconds,
                context.signal.overdue,
                step_limit,
                True,  # may_defer
            )
        worker.call("step", snapshot, steps, *limits, then=collected, otherwise=lost, bulky=True)
