"""What all built-in tasks share: a Gymnasium vector environment over one array of state records."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from distrl.envs.options import choice
from distrl.envs.randomness import seed_counters

RENDER_MODES = ["rgb_array"]


def box(low: Sequence[float], high: Sequence[float]) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


class Batch(VectorEnv, ABC):
    """Many copies of a task, stepped together by compiled code.

    `step` never resets: pass the ended copies to `reset` as `options={"reset_mask": mask}`.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012 (Gymnasium declares it so)
        "autoreset_mode": AutoresetMode.DISABLED,
        "render_modes": RENDER_MODES,
        "render_fps": 5,
    }
    # For plots: the entries of the observation that are not pixels, and those of the action.
    observation_labels: tuple[str, ...]
    action_labels: tuple[str, ...]

    def __init__(
        self,
        num_envs: int,
        state_dtype: np.dtype,
        observation_space: gymnasium.Space,
        action_space: gymnasium.spaces.Box,
        /,
        render_mode: str | None = None,
        **unknown: Any,
    ) -> None:
        """`state_dtype` has a generator named `rng`, and all else that changes."""
        if unknown:
            known = [n for n in inspect.signature(type(self)).parameters if n not in ("num_envs", "kwargs")]
            raise ValueError(f"unknown option {', '.join(unknown)}; this task takes {', '.join(known)}")
        if not isinstance(num_envs, int | np.integer) or num_envs < 1:
            raise ValueError(f"num_envs must be a whole number, 1 or more; got {num_envs!r}")
        self.num_envs = int(num_envs)
        self.render_mode = None if render_mode is None else choice("render_mode", render_mode, RENDER_MODES)
        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.observation_space = batch_space(observation_space, self.num_envs)
        self.action_space = batch_space(action_space, self.num_envs)
        self._actions_shape = self.action_space.shape
        self._state = np.zeros(self.num_envs, state_dtype)
        self._state["rng"]["counter"] = seed_counters(None, self.num_envs)
        self._started = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts new episodes, everywhere or in `options["reset_mask"]`, and observes the whole batch."""
        if options and "reset_mask" in options:
            mask = np.array(options["reset_mask"], bool)
            if mask.shape != (self.num_envs,):
                raise ValueError(f"reset_mask must have shape ({self.num_envs},); got {mask.shape}")
            if not self._started and not mask.all():
                raise gymnasium.error.ResetNeeded("reset the whole batch before resetting a part of it")
        else:
            mask = np.ones(self.num_envs, bool)
        if seed is not None:
            super().reset(seed=seed)
            self._state[mask] = 0
            self._state["rng"]["counter"][mask] = seed_counters(seed, self.num_envs)[mask]
        self._start(mask)
        self._started = True
        return self._observe(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Takes `actions` [envs, dimensions] in the task's units. Values out of bounds are clipped."""
        if not self._started:
            raise gymnasium.error.ResetNeeded("call reset before step")
        actions = np.array(actions, np.float32, order="C")
        if actions.shape != self._actions_shape:
            raise ValueError(f"actions must have shape {self._actions_shape}; got {actions.shape}")
        if np.count_nonzero(np.isnan(actions)):
            raise ValueError("actions must not be NaN")
        rewards = np.empty(self.num_envs, np.float32)
        terminated, truncated = np.empty(self.num_envs, bool), np.empty(self.num_envs, bool)
        info = self._advance(actions, rewards, terminated, truncated)
        ended = terminated | truncated
        if np.count_nonzero(ended):
            for name, values in self._metrics().items():
                info[name], info[f"_{name}"] = np.where(ended, values, 0.0), ended.copy()
        return self._observe(), rewards, terminated, truncated, info

    def get_state(self) -> dict[str, np.ndarray]:
        """A copy of everything that changes, random generators included, as plain arrays."""
        return {name: column.copy() for name, column in _columns(self._state)}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Continues, bit for bit, from the `get_state` of a batch of the same task and size."""
        columns = dict(_columns(self._state))
        if {n: np.shape(c) for n, c in state.items()} != {n: c.shape for n, c in columns.items()}:
            raise ValueError(f"this is not the state of a {type(self).__name__} of {self.num_envs}")
        for name, column in columns.items():
            column[...] = state[name]
        self._started = True

    def render(self) -> Any:
        """One RGB picture, [height, width, 3] uint8."""
        return self.picture(0)

    @abstractmethod
    def picture(self, index: int) -> np.ndarray:
        """An RGB picture of one environment."""

    @abstractmethod
    def _start(self, mask: np.ndarray) -> None:
        """Begins an episode wherever `mask` is set."""

    @abstractmethod
    def _advance(
        self, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> dict[str, Any]:
        """Carries out one decision everywhere, fills the last three arrays and returns the step's info."""

    @abstractmethod
    def _observe(self) -> Any:
        """The batch's observations, in fresh arrays."""

    @abstractmethod
    def _metrics(self) -> dict[str, np.ndarray]:
        """Each episode's metrics, as they would be if it ended now."""


def _columns(records: np.ndarray, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Views of the innermost fields of nested records, with names like `robot.x`."""
    for name in records.dtype.names or ():
        if records[name].dtype.names:
            yield from _columns(records[name], f"{prefix}{name}.")
        else:
            yield prefix + name, records[name]
