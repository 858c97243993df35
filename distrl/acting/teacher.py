"""Something that already acts well, and chooses some of a new learner's actions."""

import traceback
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from distrl.acting.policy import Policy
from distrl.core.errors import InputError, RunError
from distrl.core.importing import import_attribute
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Columns, Spaces


class Teacher(Protocol):
    def decide(self, observations: Columns, *, only: np.ndarray | None = None) -> Columns: ...

    def reset(self, streams: np.ndarray) -> None: ...

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...


def load_compatible(path: str, spaces: Spaces) -> Snapshot:
    snapshot = Snapshot.load(path)
    if difference := spaces.difference(snapshot.spaces):
        raise InputError(f"the policy {path} does not fit this environment: {difference}")
    return snapshot


def load_teacher(source: str, spaces: Spaces) -> "Snapshot | FunctionTeacher":
    """`source` is a run folder, a policy file or `module:function`."""
    if ":" in source and not Path(source).exists():
        return FunctionTeacher(source, spaces)
    return load_compatible(source, spaces)


def teacher_for(source: "Snapshot | FunctionTeacher", streams: int) -> Teacher:
    return Policy(source, streams, seed=0) if isinstance(source, Snapshot) else source


class FunctionTeacher:
    """A function from one observation to one action, both as the environment has them. It has no memory."""

    def __init__(self, path: str, spaces: Spaces) -> None:
        self._path, self._function, self._spaces = path, import_attribute(path), spaces
        if not callable(self._function):
            raise InputError(f"the teacher {path} is not a function")

    def decide(self, observations: Columns, *, only: np.ndarray | None = None) -> Columns:
        allowed = self._spaces.actions
        try:
            # Each is copied at once, as the function may reuse its array.
            actions = [
                np.array(self._function(one), float).ravel()
                for one in self._spaces.observations.unstack(observations)
            ]
        except (Exception, SystemExit) as error:
            raise RunError(f"the teacher {self._path} failed:\n{traceback.format_exc()}") from error
        for action in actions:
            if np.isnan(action).any():
                raise RunError(f"the teacher {self._path} returned a NaN action, or None")
            if len(action) != allowed.size or (allowed.discrete and (action != action.round()).any()):
                raise RunError(
                    f"the teacher {self._path} returned {action}, but the actions are {allowed.part}"
                )
        return {"action": allowed.from_env(actions)}

    def reset(self, streams: np.ndarray) -> None:
        pass

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass
