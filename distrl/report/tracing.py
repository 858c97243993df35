"""An evaluator that can be watched, and that keeps a trace of its first environment's first episode."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distrl.acting.env_factory import EnvFactory
from distrl.acting.evaluator import Evaluator
from distrl.acting.simulator import BatchedSimulator, ListSimulator, Outcome, Simulator
from distrl.core.spaces import Columns, Spaces

_LONGEST_TRACE = 10_000
_MOST_SERIES = 12  # Of the observation, and of the action.


@dataclass
class Trace:
    """One episode, in the environment's units. It has one more observation than actions."""

    spaces: Spaces
    task: Any  # The environment itself, or for a built-in task its batch.
    vectors: list[np.ndarray] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)  # In policy units.
    rewards: list[float] = field(default_factory=list)
    scenes: list[Any] = field(default_factory=list)

    def paths(self, scale: float = 1.0) -> np.ndarray | None:
        """An RGB picture of where everything went, if the task can draw one."""
        return self.task.draw_paths(self.scenes, scale) if self.scenes else None

    def observation_series(self) -> dict[str, np.ndarray]:
        names = [
            f"{'.'.join(map(str, part.path)) or 'observation'}[{entry}]"
            for part in self.spaces.observations.vector_parts
            for entry in range(len(part.low))
        ]
        vectors = np.array(self.vectors) + self.spaces.observations.offset
        return _series(getattr(self.task, "observation_labels", ()), names, vectors)

    def action_series(self) -> dict[str, np.ndarray]:
        actions = self.spaces.actions
        names = [f"action[{entry}]" for entry in range(actions.size)]
        rows = actions.to_env(np.array(self.actions)).reshape(-1, actions.size)
        return _series(getattr(self.task, "action_labels", ()), names, rows)


def _series(labels: Any, names: list[str], rows: np.ndarray) -> dict[str, np.ndarray]:
    titles = labels if len(set(labels)) == len(names) else names
    return dict(zip(titles[:_MOST_SERIES], rows.T.astype(float), strict=False))


class TracingEvaluator(Evaluator):
    """It plays exactly the episodes that an `Evaluator` would."""

    def __init__(
        self, factory: EnvFactory, envs: int, first_instance: int = 0, max_episode_steps: int | None = None
    ) -> None:
        super().__init__(factory, envs, first_instance, max_episode_steps)
        self.tap = self._arena.simulator = Tap(self._arena.simulator)


class Tap:
    """Stands in for a simulator. `watch` is called whenever there is something new to see: after the reset
    and after each step, before any restart. In a batch, that is also each repeat of an action."""

    trace: Trace

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self.spaces, self.count = simulator, simulator.spaces, simulator.count
        self.watch: Callable[[], object] = bool
        self.env: Any = None  # A whole batch, or the first of a list.
        if isinstance(simulator, BatchedSimulator):
            self.env, simulator.envs = simulator.envs, _WatchedBatch(simulator.envs, self._moved)
        elif isinstance(simulator, ListSimulator):
            self.env = simulator.envs[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulator, name)

    def reset(self, seed: int) -> Columns:
        observations = self._simulator.reset(seed)
        task: Any = getattr(self.env, "unwrapped", None)
        self.trace = Trace(self.spaces, task.batch if hasattr(task, "batch_class") else task)
        self.trace.vectors.append(observations["vector"][0].copy())
        self._tracing, self._is_over = True, False
        self._action = np.zeros(self.spaces.actions.size, np.float32)
        self._moved(False)
        return observations

    def step(self, actions: np.ndarray) -> Outcome:
        self._is_over = False
        self._tracing = self._tracing and len(self.trace.rewards) < _LONGEST_TRACE
        if self._tracing and _includes_first(self._simulator.waiting):
            self._action = actions[0].copy()
        outcome = self._simulator.step(actions)
        if self._tracing and _includes_first(outcome.stepped):
            self.trace.actions.append(self._action)
            self.trace.rewards.append(float(outcome.steps["reward"][0]))
            self.trace.vectors.append(outcome.observations["vector"][0].copy())
        if not isinstance(self._simulator, BatchedSimulator):
            self._moved(False)
        return outcome

    def restart(self, ended: np.ndarray) -> Columns:
        self._tracing = self._tracing and not (0 in ended and self.trace.rewards)
        return self._simulator.restart(ended)

    def _moved(self, first_has_ended: bool) -> None:
        """A batch goes on repeating an action past an episode's end, in a new one that counts for nothing."""
        if not self._is_over:
            if self._tracing and hasattr(self.trace.task, "draw_paths"):
                self.trace.scenes.append(self.trace.task.scene(0))
            self.watch()
        self._is_over = self._is_over or first_has_ended


def _includes_first(mask: np.ndarray | None) -> bool:
    return mask is None or bool(mask[0])


class _WatchedBatch:
    def __init__(self, envs: Any, moved: Callable[[bool], None]) -> None:
        self._envs, self._moved = envs, moved

    def __getattr__(self, name: str) -> Any:
        return getattr(self._envs, name)

    def step(self, actions: np.ndarray) -> Any:
        _, _, terminated, truncated, _ = result = self._envs.step(actions)
        self._moved(terminated[0] or truncated[0])
        return result
