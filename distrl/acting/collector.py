"""The acting loop: environments, a policy with exploration, and a record."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distrl.acting.arena import Arena
from distrl.acting.chunk_writer import ChunkWriter
from distrl.acting.env_factory import EnvFactory
from distrl.acting.episodes import Episode
from distrl.acting.observation_monitor import ObservationMonitor
from distrl.acting.policy import Policy
from distrl.acting.teacher import FunctionTeacher, teacher_for
from distrl.core.chunk import Chunk
from distrl.core.random_state import derive_seed, restore_rng, save_rng
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Columns


@dataclass(frozen=True)
class ChunkReport:
    """What the run needs to know of a chunk without opening it."""

    steps: int
    reward: float  # The sum.
    version: int  # The oldest.
    episodes: list[Episode]
    busy_seconds: float = 0.0
    deferred_step_count: int = 0  # Steps of the chunk that an earlier report counted, and `steps` does not.
    warnings: dict[str, str] = field(default_factory=dict)  # By kind.
    startup_seconds: float = 0.0  # For building and resetting all the collector's environments.

    @classmethod
    def of(cls, chunk: Chunk, episodes: list[Episode], busy_seconds: float = 0.0) -> "ChunkReport":
        reward, version = float(chunk.steps["reward"].sum()), int(chunk.steps["version"].min())
        return cls(len(chunk), reward, version, episodes, busy_seconds)


@dataclass(frozen=True)
class CollectorPlan:
    factory: EnvFactory
    envs: int
    seed: int
    first_stream: int = 0
    first_instance: int = 0
    teacher: Snapshot | FunctionTeacher | None = None


class Collector:
    def __init__(self, plan: CollectorPlan) -> None:
        self._seed, start_time = plan.seed, time.perf_counter()
        self._arena = Arena(plan.factory, plan.envs, plan.first_instance, plan.seed)
        count = self._arena.count
        self._teacher = plan.teacher and teacher_for(plan.teacher, count)
        self._rng = np.random.default_rng(derive_seed(plan.seed, 1))
        self._under_way: Columns = {}
        self._monitor = ObservationMonitor(self._arena.spaces.observations, plan.factory.name)
        self._chunk_count = 0
        self._streams = plan.first_stream + np.arange(count)
        try:
            with self._arena:
                self._arena.reset(derive_seed(plan.seed, 2))
        except BaseException:
            self.close()
            raise
        self._startup_seconds = time.perf_counter() - start_time
        self._writer = ChunkWriter(self._streams, self._arena.observations)

    def step(
        self,
        snapshot: Snapshot | None,
        steps: int,
        max_seconds: float = math.inf,
        interrupted: Callable[[], bool] = bool,
        step_limit: float = math.inf,
        may_defer: bool = False,
    ) -> tuple[Chunk | None, ChunkReport]:
        """Collects at least `steps` unless time runs out. `snapshot` is None if the last one still holds.

        It stops early after `step_limit` new steps. With `may_defer` and environments that can be saved, it
        then returns no chunk: a resumed run completes it, and so equals an uninterrupted one.
        """
        started = time.perf_counter()
        if snapshot:
            self._take_up(snapshot)
        arena, writer, episodes = self._arena, self._writer, []
        deferred_count = len(writer)
        target_count = min(steps, deferred_count + step_limit)
        with arena:
            while True:
                decision = self._decide(arena.observations)
                turn = arena.step(decision["action"])
                writer.add(
                    decision | turn.steps, self._policy.snapshot.version, turn.observations, turn.stepped
                )
                episodes += turn.episodes
                if len(turn.opened):
                    writer.restart(turn.opened, arena.observations)
                    self._policy.reset(turn.opened)
                    if self._teacher:
                        self._teacher.reset(turn.opened)
                is_late = time.perf_counter() - started >= max_seconds or interrupted()
                if len(writer) >= (deferred_count + 1 if is_late else target_count):
                    break
            is_deferred = may_defer and not is_late and len(writer) < steps and bool(arena.get_state())
        chunk = (copy.copy(writer) if is_deferred else writer).cut()
        report = ChunkReport(
            len(chunk) - deferred_count,
            float(chunk.steps["reward"][deferred_count:].sum()),
            int(chunk.steps["version"].min()),
            episodes,
            time.perf_counter() - started,
            deferred_count,
            self._check_observations(chunk),
            self._startup_seconds,
        )
        return None if is_deferred else chunk, report

    def _check_observations(self, chunk: Chunk) -> dict[str, str]:
        """A wrong declaration shows in most chunks, so only chunks 1, 2, 4, 8 and so on are checked."""
        self._chunk_count += 1
        if self._chunk_count.bit_count() > 1:
            return {}
        return self._monitor.check_observations(self._arena.observations | chunk.observations)

    def get_state(self, snapshot: Snapshot) -> dict[str, Any] | None:
        """None where the environments cannot be saved: a resumed run then starts new episodes."""
        if not hasattr(self, "_policy"):
            self._take_up(snapshot)
        with self._arena:
            arena = self._arena.get_state()
        return arena and {
            "arena": arena,
            "policy": self._policy.get_state(),
            "teacher": self._teacher and self._teacher.get_state(),
            "writer": self._writer.get_state(),
            "rng": save_rng(self._rng),
        }

    def set_state(self, state: dict[str, Any], snapshot: Snapshot) -> None:
        self._take_up(snapshot)
        with self._arena:
            self._arena.set_state(state["arena"])
        self._policy.set_state(state["policy"])
        if self._teacher and state["teacher"]:
            self._teacher.set_state(state["teacher"])
        self._writer = ChunkWriter(self._streams, self._arena.observations)
        self._writer.set_state(state["writer"])
        restore_rng(self._rng, state["rng"])

    def close(self) -> None:
        self._arena.close()

    def _take_up(self, snapshot: Snapshot) -> None:
        # A collector is built while the learner is, so its first snapshot comes later.
        if hasattr(self, "_policy"):
            self._policy.load(snapshot)
        else:
            self._policy: Policy = Policy(snapshot, self._arena.count, derive_seed(self._seed, 0))

    def _decide(self, observations: Columns) -> Columns:
        exploration = self._policy.snapshot.exploration
        waiting = self._arena.simulator.waiting
        decision = self._policy.decide(observations, exploration, waiting)
        if self._teacher and exploration.teacher_probability > 0:
            taught = self._rng.random(self._arena.count) < exploration.teacher_probability
            lesson = self._teacher.decide(observations, only=waiting)["action"]
            decision["action"] = np.where(taught[:, None], lesson, decision["action"])
            if "log_probability" in decision:
                # The policy did not draw these actions, so they have no probability under it.
                decision["log_probability"][taught] = np.nan
        # Like clipping, the limit is part of the dynamics: `sample` and `log_probability` remain valid.
        decision["action"] = self._policy.limit_change(decision["action"], waiting)
        if waiting is not None:  # The others are still carrying out what was decided for them earlier.
            for name in decision.keys() & self._under_way.keys():
                decision[name] = decision[name].copy()
                decision[name][~waiting] = self._under_way[name][~waiting]
            self._under_way = decision
        return decision
