"""The continuous actor-critic: a mean action that moves along the noise, by a critic's TD error."""

import math
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat

from distrl.agents.agent import ExplorationSettings
from distrl.agents.linear import core
from distrl.agents.linear.learner import Learn, LinearLearner, LinearSettings
from distrl.core.errors import InputError
from distrl.core.snapshot import Head
from distrl.core.spaces import Spaces
from distrl.settings import Fraction


class ActorCriticSettings(LinearSettings):
    explorations = ("gaussian", "ou")

    exploration: ExplorationSettings = Field(
        default_factory=lambda: ExplorationSettings(kind="gaussian", start=0.7, end=0.3)
    )
    actor_learning_rate: PositiveFloat = 0.03
    mean_limit: float = Field(default=1.25, ge=1)
    normalise_errors: bool = True
    decentralised: bool = False
    trace_cutoff: Fraction = 1e-4  # The actor's traces are features times noise, and so are smaller.

    def check(self, spaces: Spaces) -> None:
        if spaces.actions.discrete:
            raise InputError(
                f"{self.name} needs continuous actions, but these are {spaces.actions.part}: try sarsa"
            )
        super().check(spaces)

    def outputs(self, spaces: Spaces) -> int:
        return spaces.actions.size + (spaces.actions.size if self.decentralised else 1)

    def build(self, spaces: Spaces, seed: int, device: str) -> "ActorCriticLearner":
        return ActorCriticLearner(self, spaces)


class ActorCriticLearner(LinearLearner):
    _settings: ActorCriticSettings

    def __init__(self, settings: ActorCriticSettings, spaces: Spaces) -> None:
        super().__init__(settings, spaces, Head("action"), published_outputs=spaces.actions.size)
        self._error_moments = np.zeros((self._rewards, 2))

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"error_moments": self._error_moments.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._error_moments[:] = state["error_moments"]

    def _policy_weight(self) -> np.ndarray:
        return self.weights[0, :, self._published]

    def _encode(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def _rule(self, steps: core.Steps, rate_scale: float) -> Learn:
        settings, deviation = self._settings, float(self.exploration)
        if settings.exploration.kind == "ou" and (theta := settings.exploration.theta):
            deviation /= math.sqrt(theta * (2 - theta))  # The spread that the drift settles at.
        rule = core.ActorCriticRule(
            float(settings.discount),
            settings.learning_rate * rate_scale,
            settings.actor_learning_rate * rate_scale,
            float(settings.mean_limit),
            settings.normalise_errors,
            core.exploration_noise(self.weights[0], steps, deviation),
            self._error_moments,
        )
        return partial(core.learn_actor_critic, self.weights, rule)
