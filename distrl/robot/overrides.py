"""What was executed in place of a command, from `info["executed_action"]`."""

import math
from typing import Any

import numpy as np

from distrl.core.spaces import Actions, Part
from distrl.robot.protocol import Refusal
from distrl.robot.readings import check_range

EXECUTED_ACTION = "executed_action"


class Overrides:
    """`part` is the range that an operator may use. `env.action_bounds` narrows only the policy's."""

    def __init__(self, actions: Actions, range_margin: float) -> None:
        self.part: Part = actions.part
        self._actions, self._range_margin = actions, range_margin
        self._rows: list[list[float] | None] = []  # For each sub-step, the override if it had one.

    def add_substep(self, executed: Any, command: list[float]) -> None:
        is_same = executed is None or _is_same(values := self._flatten(executed), command)
        self._rows.append(None if is_same else self._check(values))

    def pop_actions(self, executed: Any, command: list[float]) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the action to store and the last one executed, in policy units, or None without an override.

        Over repeated sub-steps, the first is the mean, or among choices the last override.
        """
        if not self._rows:
            if executed is None:
                return None
            self.add_substep(executed, command)
        rows, self._rows = self._rows, []
        if not (overrides := [row for row in rows if row]):
            return None
        stored = (
            overrides[-1] if self._actions.discrete else np.mean([row or command for row in rows], axis=0)
        )
        return self._convert(stored), self._convert(rows[-1] or command)

    def convert_resting_action(self, executed: Any) -> np.ndarray:
        return self._convert(self._check(self._flatten(executed)))

    def clear(self) -> None:
        self._rows.clear()

    def _flatten(self, executed: Any) -> list[float]:
        try:
            return np.asarray(executed, np.float64).reshape(self._actions.size).tolist()
        except (TypeError, ValueError):
            raise Refusal(
                f"{EXECUTED_ACTION} must have {self._actions.size} numbers, but is {executed!r:.100}"
            ) from None

    def _check(self, values: list[float]) -> list[float]:
        bounds = list(zip(values, self.part.low, self.part.high, strict=True))
        if not self._actions.discrete:
            if not all(low <= value <= high for value, low, high in bounds):
                check_range(EXECUTED_ACTION, self.part, np.array(values), self._range_margin)
        elif not all(low <= value <= high and value % 1 == 0 for value, low, high in bounds):
            raise Refusal(f"{EXECUTED_ACTION} ({values}) is not a choice of the action space, a {self.part}")
        return values

    def _convert(self, values: Any) -> np.ndarray:
        """Unlike `Actions.from_env`, this does not clip."""
        low, high = np.array(self._actions.part.low), np.array(self._actions.part.high)
        if self._actions.discrete:
            return np.array([values - low], np.float32)
        return np.array([(values - (low + high) / 2) / np.where(high > low, (high - low) / 2, 1)], np.float32)


def _is_same(executed: list[float], command: list[float]) -> bool:
    return all(math.isclose(a, b, rel_tol=1e-6) for a, b in zip(executed, command, strict=True))
