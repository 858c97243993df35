"""SARSA(λ), Expected SARSA(λ), Q(λ) and Double Q(λ): linear values of discrete or discretised actions."""

import math
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from distrl.acting.exploration import indices_of
from distrl.agents.agent import ExplorationSettings
from distrl.agents.linear import core
from distrl.agents.linear.learner import Learn, LinearLearner, LinearSettings
from distrl.core.errors import InputError
from distrl.core.random_state import restore_rng, save_rng
from distrl.core.snapshot import Head
from distrl.core.spaces import Spaces

Levels = Annotated[int, Field(ge=2, le=1000)]

_DEFAULT_LEVELS = 5
_METHODS = {
    "sarsa": core.SARSA,
    "expected-sarsa": core.EXPECTED_SARSA,
    "q-learning": core.Q_LEARNING,
    "double-q": core.DOUBLE_Q,
}


class ValueSettings(LinearSettings):
    explorations = ("greedy", "epsilon", "softmax")

    name: Literal["sarsa", "expected-sarsa", "q-learning", "double-q"]
    exploration: ExplorationSettings = Field(
        default_factory=lambda: ExplorationSettings(kind="epsilon", start=0.5, end=0.02)
    )
    action_levels: Levels | list[Levels] = _DEFAULT_LEVELS
    state_learning_rate: NonNegativeFloat = 0.0

    def find_ignored_settings(self) -> list[str]:
        keys, exploration = super().find_ignored_settings(), self.exploration
        if exploration.kind == "greedy":
            default = ValueSettings(name=self.name).exploration
            names = ("start", "end", "floor", "decay")
            keys += [
                f"agent.exploration.{n}"
                for n in names
                if getattr(exploration, n) not in (0, getattr(default, n))
            ]
        return keys

    def find_inapplicable_settings(self, spaces: Spaces) -> list[str]:
        has_unused_levels = spaces.actions.discrete and self.action_levels != _DEFAULT_LEVELS
        return super().find_inapplicable_settings(spaces) + (
            ["agent.action_levels"] if has_unused_levels else []
        )

    def head(self, spaces: Spaces) -> Head:
        actions, levels = spaces.actions, self.action_levels
        choices = tuple(levels) if isinstance(levels, list) else (levels,) * actions.size
        if not actions.discrete and len(choices) != actions.size:
            raise InputError(
                f"agent.action_levels has {len(choices)} items, but an action has {actions.size} dimensions"
            )
        return Head(
            "scores", choices=actions.choices if actions.discrete else choices, joint=not self.decentralised
        )

    def choices(self, spaces: Spaces) -> tuple[int, ...]:
        """How many actions each learner chooses among."""
        choices = self.head(spaces).choices
        return choices if self.decentralised else (math.prod(choices),)

    def outputs(self, spaces: Spaces) -> int:
        choices = self.choices(spaces)
        return sum(choices) + (len(choices) if self.state_learning_rate else 0)

    def build(self, spaces: Spaces, seed: int, device: str) -> "ValueLearner":
        return ValueLearner(self, spaces, seed)


class ValueLearner(LinearLearner):
    _settings: ValueSettings

    def __init__(self, settings: ValueSettings, spaces: Spaces, seed: int) -> None:
        self._method, self._actions = _METHODS[settings.name], spaces.actions
        self._edges = np.cumsum([0, *settings.choices(spaces)])
        super().__init__(
            settings,
            spaces,
            settings.head(spaces),
            published_outputs=self._edges[-1],
            tables=2 if self._method == core.DOUBLE_Q else 1,
            holds_last_step=self._method == core.SARSA,
        )
        self._rng = np.random.default_rng(seed)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"rng": save_rng(self._rng)}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        restore_rng(self._rng, state["rng"])

    def _policy_weight(self) -> np.ndarray:
        table = self.weights.mean(axis=0) if self._method == core.DOUBLE_Q else self.weights[0]
        actions, states = np.split(table, self._edges[-1:], axis=1)
        return actions + states.repeat(np.diff(self._edges), axis=1) if states.size else actions

    def _encode(self, actions: np.ndarray) -> np.ndarray:
        head = self._head
        # The core checks no bounds, and a robot may report any action.
        indices = indices_of(actions, head, self._actions).clip(0, np.array(head.choices) - 1)
        return np.ravel_multi_index(tuple(indices.T), head.choices)[:, None] if head.joint else indices

    def _rule(self, steps: core.Steps, rate_scale: float) -> Learn:
        settings, kind = self._settings, self._settings.exploration.kind
        rule = core.ValueRule(
            self._method,
            float(settings.discount),
            settings.learning_rate * rate_scale,
            settings.state_learning_rate / settings.learning_rate,
            kind == "softmax",
            0.0 if kind == "greedy" else float(self.exploration),
            self._edges,
            self._rng.integers(len(self.weights), size=len(steps.after)),
        )
        return partial(core.learn_values, self.weights, rule)
