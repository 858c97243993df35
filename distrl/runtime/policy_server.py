"""Turns the learner's models into the snapshots that everyone else acts on."""

from typing import Any

from distrl.acting.env_factory import EnvSettings
from distrl.core.snapshot import Exploration, Model, Snapshot
from distrl.core.spaces import Spaces


class PolicyServer:
    def __init__(self, spaces: Spaces, origin: dict[str, Any], first_version: int) -> None:
        # The spaces store these two, and earlier releases reject unknown keys in `env`.
        env = dict(origin["env"])
        control = EnvSettings(max_change=env.pop("max_change", None), hz=env.pop("hz", None))
        self._spaces = control.apply_control(spaces)
        self._origin, self._next_version = origin | {"env": env}, first_version

    def publish(self, model: Model, exploration: Exploration, steps: int) -> Snapshot | None:
        """None if the model is not finite: the last good snapshot then stays in force."""
        if not model.is_finite():
            return None
        self._next_version += 1
        return Snapshot(
            self._spaces, model, exploration, self._next_version - 1, self._origin | {"steps": steps}
        )
