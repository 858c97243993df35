"""Scores policies without exploration."""

import math
import time
import warnings
from itertools import compress
from typing import Any

import numpy as np

from distrl.acting.arena import Arena
from distrl.acting.env_factory import EnvFactory
from distrl.acting.episodes import Episode, summarise
from distrl.acting.policy import Policy
from distrl.core.errors import InputError
from distrl.core.random_state import derive_seed
from distrl.core.snapshot import Snapshot

# Where a task has no time limit of its own, and may never end.
DEFAULT_MAX_EPISODE_STEPS = 10_000
_WIDEST_BATCH = 256


def evaluation_width(
    factory: EnvFactory, episodes: int, ordinary_envs: int, chosen: int | None = None
) -> int:
    """How many environments to evaluate in at once."""
    return min(episodes, chosen or (_WIDEST_BATCH if factory.is_batched else ordinary_envs))


class Evaluator:
    """Works in slices, so that its caller can notice a hang or a request to stop."""

    def __init__(
        self, factory: EnvFactory, envs: int, first_instance: int = 0, max_episode_steps: int | None = None
    ) -> None:
        self._name = factory.name
        self._arena = Arena(factory, envs, first_instance)
        limit = max_episode_steps or factory.step_limit or self._arena.simulator.time_limit
        self._max_episode_steps, self._has_default_limit = limit or DEFAULT_MAX_EPISODE_STEPS, not limit

    def begin(self, snapshot: Snapshot, episodes: int, seed: int) -> None:
        self._arena.adopt_encoding(snapshot.spaces)
        if difference := snapshot.spaces.difference(self._arena.spaces):
            raise InputError(f"{self._name} does not fit the policy: {difference}")
        self._policy = Policy(snapshot, self._arena.count)
        self._wanted = self._to_begin = episodes
        self.episodes: list[Episode] = []
        self._seed, self._cut_count = seed, 0
        with self._arena:
            self._reset_all(seed)

    def advance(self, max_seconds: float = math.inf) -> dict[str, Any] | None:
        """The scores, once all the episodes are played."""
        deadline = time.perf_counter() + max_seconds
        with self._arena:
            while len(self.episodes) < self._wanted:
                if time.perf_counter() >= deadline:
                    return None
                self._step()
        if self._cut_count and self._has_default_limit:
            warnings.warn(
                f"evaluation cut episodes of {self._name} at {DEFAULT_MAX_EPISODE_STEPS:,} steps, as it "
                "has no TimeLimit: set eval.max_episode_steps to choose the length",
                stacklevel=2,
            )
        return summarise(self.episodes)

    def _reset_all(self, seed: int) -> None:
        arena = self._arena
        arena.reset(seed)
        self._policy.reset()
        self._counts = np.zeros(arena.count, bool)  # Whether each environment's present episode is scored.
        waiting = arena.simulator.waiting
        self._enrol(np.arange(arena.count) if waiting is None else np.flatnonzero(waiting))

    def _step(self) -> None:
        arena, waiting = self._arena, self._arena.simulator.waiting
        actions = self._policy.decide(arena.observations, only=waiting)["action"]
        turn = arena.step(self._policy.limit_change(actions, waiting), self._max_episode_steps)
        if len(turn.ended):
            self.episodes += compress(turn.episodes, self._counts[turn.ended])
            self._cut_count += int(np.count_nonzero(self._counts & turn.was_cut))
            self._counts[turn.ended] = False
        if len(turn.opened):
            self._policy.reset(turn.opened)
            self._enrol(turn.opened)
            arena.simulator.rest(turn.opened[~self._counts[turn.opened]])
        if len(turn.ended) and self._cut_count and self._to_begin and not self._counts.any():
            # Unity cannot restart one agent, so no new episode may ever follow those that were cut.
            self._reset_all(derive_seed(self._seed, len(self.episodes)))

    def _enrol(self, opened: np.ndarray) -> None:
        """The first episodes to begin are scored. Taking the first to end would favour short ones."""
        self._counts[opened] = np.arange(len(opened)) < self._to_begin
        self._to_begin = max(0, self._to_begin - len(opened))

    def close(self) -> None:
        self._arena.close()
