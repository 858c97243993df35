"""The one program that runs any snapshot: in workers, in evaluation and on robots."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from distrl.acting.action_limit import clip_around
from distrl.acting.exploration import GREEDY, Chooser
from distrl.acting.layers import Network
from distrl.core.errors import InputError, RunError
from distrl.core.random_state import restore_rng, save_rng
from distrl.core.snapshot import Exploration, Snapshot
from distrl.core.spaces import Columns


class Policy:
    """A snapshot with the memory of the episodes that it is acting in, one for each of `streams`."""

    def __init__(self, snapshot: Snapshot, streams: int = 1, seed: int | None = None) -> None:
        self.spaces = snapshot.spaces
        self._memory: Columns = {}
        self._calls = 0
        self._chooser = Chooser(self.spaces.actions, streams, np.random.default_rng(seed))
        self._previous_action = self.spaces.actions.resting_action.repeat(streams, axis=0)
        self.load(snapshot)

    def load(self, snapshot: Snapshot) -> None:
        """Swaps in newer weights. Episodes under way keep their memory."""
        self._network = Network(snapshot.model, self._memory)
        self.snapshot = snapshot

    def reset(self, streams: np.ndarray | slice = slice(None)) -> None:
        """Forgets the episode so far. Call it before each episode."""
        self._calls = 0
        for memory in (self._chooser.drift, *self._memory.values()):
            memory[streams] = 0
        if self.snapshot.spaces.actions.max_change:
            self._previous_action[streams] = self.spaces.actions.resting_action

    def act(self, observation: Any) -> Any:
        """The best action for one observation, both as the environment has them. Call it on every step:
        the policy applies `env.action_repeat` and `env.max_change` itself."""
        if self._calls % self.spaces.actions.repeat == 0:
            self._held = self._choose(observation)
        self._calls += 1
        return self._held.copy()

    def _choose(self, observation: Any) -> Any:
        try:
            columns = self.spaces.observations.stack([observation])
        except (ValueError, TypeError, LookupError) as error:
            expected = ", ".join(map(str, self.spaces.observations.parts))
            raise InputError(f"the observation does not fit the policy's {expected}: {error}") from error
        # Some layers, such as tiles, give a finite output for NaN. One dot product is the cheapest test.
        if any(
            column.dtype.kind == "f" and math.isnan(np.vdot(column, column)) for column in columns.values()
        ):
            self.reset()
            raise InputError("the observation holds NaN")
        return self.spaces.actions.to_env(self.limit_change(self.decide(columns)["action"]))[0]

    def limit_change(self, action: np.ndarray, only: np.ndarray | None = None) -> np.ndarray:
        """The action to execute under the policy's `max_change`. Call it once per decision."""
        max_change = self.snapshot.spaces.actions.max_change
        if max_change is None:
            return action
        action = clip_around(action, self._previous_action, np.float32(max_change))
        np.copyto(self._previous_action, action, where=True if only is None else only[:, None])
        return action

    def decide(
        self, observations: Columns, exploration: Exploration = GREEDY, only: np.ndarray | None = None
    ) -> Columns:
        """A decision for each stream, as `Chooser` describes it. Streams outside the mask `only` get one
        too, but do not remember it."""
        if only is None:
            return self._decide(observations, exploration)
        drift, memory = (
            self._chooser.drift.copy(),
            {name: state.copy() for name, state in self._memory.items()},
        )
        decision = self._decide(observations, exploration)
        self._chooser.drift[~only] = drift[~only]
        for name, state in memory.items():
            self._memory[name][~only] = state[~only]
        return decision

    def _decide(self, observations: Columns, exploration: Exploration) -> Columns:
        output = self._network(observations)
        if not math.isfinite(output.sum()):
            self.reset()
            raise RunError(f"policy version {self.snapshot.version} gave a non-finite output")
        if exploration.warming_up:
            return {"action": self.spaces.actions.sample(len(output), self._chooser.rng)}
        return self._chooser.choose(output, self.snapshot.model.head, exploration)

    def get_state(self) -> dict[str, Any]:
        state = {"memory": self._memory, "drift": self._chooser.drift, "rng": save_rng(self._chooser.rng)}
        return state | {"previous_action": self._previous_action}

    def set_state(self, state: dict[str, Any]) -> None:
        self._memory.update({name: memory.copy() for name, memory in state["memory"].items()})
        self._chooser.drift[:] = state["drift"]
        self._previous_action[:] = state.get("previous_action", self.spaces.actions.resting_action)
        restore_rng(self._chooser.rng, state["rng"])


def load_policy(path: str | Path) -> Policy:
    """Loads a policy file, or a run folder's best policy. It imports neither torch nor Ray."""
    return Policy(Snapshot.load(path))
