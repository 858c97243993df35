"""A simulator's environments in mid-episode, checked and restarted as they go."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from distrl.acting.call_watchdog import CallWatchdog
from distrl.acting.env_factory import EnvFactory
from distrl.acting.env_scope import EnvScope, seed_global_generators
from distrl.acting.episodes import Episode, EpisodeTally
from distrl.acting.simulator import make_simulator
from distrl.core.errors import InputError, RunError
from distrl.core.spaces import Columns, Spaces

Result = TypeVar("Result")


@dataclass
class Turn:
    """One step of every environment."""

    observations: Columns  # Where an episode ended, its true final observation.
    steps: Columns
    stepped: np.ndarray | None  # As in `Outcome`.
    opened: np.ndarray  # The environments that have begun a new episode.
    ended: np.ndarray
    episodes: list[Episode]  # One for each of `ended`.
    was_cut: np.ndarray | None  # A mask of the episodes that only `max_episode_steps` ended.


class Arena:
    """`observations` is what each environment waits for an action on. Call `reset`, `step`, `get_state` and
    `set_state` inside `with arena:`, which is too slow to enter for each step."""

    def __init__(self, factory: EnvFactory, count: int, first_instance: int = 0, seed: int = 0) -> None:
        self._factory, self._scope, self._watchdog = factory, EnvScope(factory.name), CallWatchdog()
        # Isolated environments and Unity have timeouts of their own.
        if factory.has_own_process and not (factory.settings.isolate or factory.is_simulator):
            self._watchdog.start(factory.decision_timeout_seconds)
        try:
            with self:
                seed_global_generators(seed)
                self.simulator = make_simulator(factory, count, first_instance, seed, self._watchdog)
        except BaseException:
            self._watchdog.stop()
            raise
        self._untapped_simulator = (
            self.simulator
        )  # A subclass of Evaluator may replace `simulator` by a proxy.
        self.spaces = self.simulator.spaces
        self.count = self.simulator.count

    def __enter__(self) -> None:
        self._scope.__enter__()
        self._watchdog.call_count += 1
        self._watchdog.is_armed = True

    def __exit__(self, *_: object) -> None:
        self._watchdog.is_armed = False
        self._scope.__exit__()

    def adopt_encoding(self, stored: Spaces) -> None:
        """See `Spaces.with_encoding_of`. Call `reset` afterwards."""
        self.spaces = self.spaces.with_encoding_of(stored)
        self.simulator.spaces = self._untapped_simulator.spaces = self.spaces

    def reset(self, seed: int) -> None:
        seed_global_generators(seed)
        self.tally = EpisodeTally(self.count)
        self.observations = self._checked(self._guarded("in reset", self.simulator.reset, seed), "reset")
        self._watchdog.is_building = False

    def step(self, actions: np.ndarray, max_episode_steps: int | None = None) -> Turn:
        outcome = self._guarded("in step", self.simulator.step, actions)
        self.observations = self._checked(outcome.observations, "step")
        steps = self._checked(outcome.steps, "step")
        self.tally.add(steps, outcome.stepped)
        self.tally.add_metrics(outcome.metric_sums)
        was_cut = None
        if max_episode_steps:
            was_cut = (self.tally.totals["length"] >= max_episode_steps) & ~outcome.ended
            steps["truncated"] |= was_cut
        (ended,) = (steps["terminated"] | steps["truncated"]).nonzero()
        episodes = [self.tally.finish(env, outcome.metrics(env)) for env in ended.tolist()]
        opened = ended if outcome.opened is None else outcome.opened
        if len(opened):
            openings = self._checked(self._guarded("in reset", self.simulator.restart, opened), "reset")
            self.observations = {name: column.copy() for name, column in self.observations.items()}
            for name, column in self.observations.items():
                column[opened] = openings[name]
        return Turn(outcome.observations, steps, outcome.stepped, opened, ended, episodes, was_cut)

    def get_state(self) -> dict[str, Any] | None:
        simulator = self.simulator.get_state()
        return simulator and {
            "simulator": simulator,
            "observations": self.observations,
            "tally": self.tally.totals,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.simulator.set_state(state["simulator"])
        self.observations = state["observations"]
        self.tally.totals = {name: totals.copy() for name, totals in state["tally"].items()}

    def close(self) -> None:
        self._watchdog.stop()
        with self._scope:
            self.simulator.close()

    def _guarded(self, doing: str, function: Callable[[Any], Result], argument: Any) -> Result:
        self._watchdog.call_count += 1
        try:
            return function(argument)
        except (InputError, RunError):
            raise
        except (Exception, SystemExit) as error:
            raise self._factory.failure(doing) from error
        finally:
            self._scope.restore_replaced_handlers()

    def _checked(self, columns: Columns, method: str) -> Columns:
        for name, column in columns.items():
            # One dot product is the cheapest test; only when it fails are the values looked at.
            if column.dtype.kind == "f" and not math.isfinite(np.vdot(column, column)):
                faulty = np.argwhere(~np.isfinite(column))
                if len(faulty):
                    what = name if name.startswith("reward") else "observation"
                    raise RunError(
                        f"the environment {self._factory.name} returned a NaN or infinite {what} "
                        f"from {method}: {column[faulty[0, 0]]}"
                    )
        return columns
