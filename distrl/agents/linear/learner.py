"""What the linear learners share: their settings, and all that surrounds a call of the compiled core."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import psutil
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from distrl.acting.features import features_of
from distrl.agents.agent import AgentSettings, ExplorationSettings, Schedule, Update
from distrl.agents.linear import core
from distrl.agents.linear.grid import FeatureSettings
from distrl.agents.linear.streams import Streams
from distrl.core.chunk import Chunk
from distrl.core.demand import Rollouts
from distrl.core.errors import InputError
from distrl.core.outliers import OutlierFilter
from distrl.core.snapshot import Head, Model
from distrl.core.spaces import Columns, Spaces
from distrl.settings import Fraction

# The learner's tables and trace slots, and the copies in snapshots and a checkpoint.
_BYTES_PER_WEIGHT = 64
_BYTES_PER_ACTIVE_FEATURE = 48
_MOST_WEIGHTS = 2**27  # Two tables of them stay within what one msgpack value holds.


Learn = Callable[[core.Steps, core.Traces, np.ndarray, tuple[int, int]], tuple[np.ndarray, float]]


class LinearSettings(AgentSettings):
    features: FeatureSettings = Field(default_factory=FeatureSettings)
    learning_rate: PositiveFloat = 0.1
    learning_rate_factor: Schedule | None = None
    trace_decay: Fraction = 0.8
    traces: Literal["auto", "accumulating", "replacing"] = "auto"
    trace_cutoff: Fraction = 1e-3
    decentralised: bool = True
    shared_reward: bool = False
    steps_per_update: PositiveInt = Field(default=128, le=10_000_000)
    max_lag: NonNegativeInt = Field(default=1, le=10_000)

    @abstractmethod
    def outputs(self, spaces: Spaces) -> int:
        """How many weights each feature has in one table."""

    def demand(self) -> Rollouts:
        return Rollouts(self.steps_per_update, self.max_lag, accepts_fewer=True)

    def anneal(self, learner: "LinearLearner", steps: int, episodes: int) -> None:
        factor = self.learning_rate_factor
        learner.rate_factor = factor.at(steps, episodes) if factor else 1.0
        learner.exploration = self.exploration.at(steps, episodes)

    def find_ignored_settings(self) -> list[str]:
        is_theta_ignored = (
            self.exploration.kind != "ou" and self.exploration.theta != ExplorationSettings().theta
        )
        return ["agent.exploration.theta"] if is_theta_ignored else []

    def find_inapplicable_settings(self, spaces: Spaces) -> list[str]:
        return [f"agent.features.{name}" for name in self.features.find_unused_fields(spaces.observations)]

    def check(self, spaces: Spaces) -> None:
        super().check(spaces)
        features, outputs = features_of(self.features.layer(spaces.observations)), self.outputs(spaces)
        weights = features.count * outputs
        needed = (
            weights * _BYTES_PER_WEIGHT + self.steps_per_update * features.active * _BYTES_PER_ACTIVE_FEATURE
        )
        room = min(psutil.virtual_memory().total // 2, _MOST_WEIGHTS * _BYTES_PER_WEIGHT)
        if needed > room:
            raise InputError(
                f"the grid is too large: {_short(features.count)} features × {_short(outputs)} outputs are "
                f"{_short(weights)} weights, which need {_short(needed // 10**9)} GB to learn, and the limit "
                f"here is {room / 1e9:.1f} GB. Lower agent.features.bases, or use a deep learner"
            )


class LinearLearner(ABC):
    """Takes a chunk stream by stream. Its weights are [tables, features, outputs]."""

    def __init__(
        self,
        settings: LinearSettings,
        spaces: Spaces,
        head: Head,
        *,
        published_outputs: int,
        tables: int = 1,
        holds_last_step: bool = False,
    ) -> None:
        self._settings, self._head, self._published = settings, head, slice(published_outputs)
        self._layer = settings.features.layer(spaces.observations)
        self._features = features_of(self._layer)
        self._rewards = spaces.actions.size if settings.decentralised else 1
        self.weights = np.zeros((tables, self._features.count, settings.outputs(spaces)))
        # With overlapping features, a replacing trace is no sum of feature vectors, and TD(λ) can diverge.
        is_tabular = self._features.active == 1
        self._traces = core.Traces(
            np.empty(self.weights[0].size, core.TRACE),
            np.zeros(self.weights[0].size, np.uint32),
            float(settings.discount * settings.trace_decay),
            float(settings.trace_cutoff),
            settings.traces == "replacing" or (settings.traces == "auto" and is_tabular),
            settings.traces == "auto" and not is_tabular,
        )
        self._streams = Streams(holds_last_step)
        self._is_continuous = spaces.observations.categories == 0
        self._outliers = OutlierFilter(len(self._is_continuous), self._rewards)
        self.rate_factor, self.exploration = 1.0, settings.exploration.start

    @abstractmethod
    def _policy_weight(self) -> np.ndarray:
        """[features, published outputs]"""

    @abstractmethod
    def _encode(self, actions: np.ndarray) -> np.ndarray:
        """Executed actions as the core takes them."""

    @abstractmethod
    def _rule(self, steps: core.Steps, rate_scale: float) -> Learn:
        """The core's function for these steps, given its weights and rule."""

    def update(self, chunk: Chunk) -> Update:
        given, vector = chunk.steps, chunk.observations["vector"]
        ends = given["terminated"] | given["truncated"]
        table, continued, stretches = self._streams.arrange(
            {name: given[name] for name in ("stream", "index", "terminated")}
            | {name: vector[given[name]] for name in ("before", "after")}
            | {"opens": given["first"] | given["gap"], "ends": ends}
            | {"action": self._encode(given["action"])}
            | {"reward": self._clip_outliers(vector, self._reward(chunk))}
        )
        steps = self._with_features(table, continued)
        learn = self._rule(steps, self.rate_factor / self._features.mass)
        learned, live, squared_errors = 0, 0, 0.0
        for stretch in stretches:
            saved = self._streams.take_traces(stretch)
            traces, squared = learn(steps, self._traces, saved, (stretch.start, stretch.stop))
            self._streams.keep_traces(stretch, traces)
            learned += stretch.stop - stretch.start
            live += len(traces)
            squared_errors += squared
        metrics = {
            "td_error": math.sqrt(squared_errors / max(learned, 1)),
            "live_traces": live / len(stretches),
        }
        messages = self._outliers.pop_messages()
        return Update(learned, metrics, messages=messages)

    def model(self) -> Model:
        with np.errstate(over="ignore", invalid="ignore"):  # The run reports weights that have diverged.
            weight = self._policy_weight().astype(np.float32, order="C")
        return Model((self._layer,), {f"{self._layer.name}.weight": weight}, self._head, None)

    def start_from(self, model: Model) -> None:
        self.weights[:, :, self._published] = model.weights[f"{self._layer.name}.weight"]

    def get_state(self) -> dict[str, Any]:
        state = {"weights": self.weights.copy(), "streams": self._streams.get_state()}
        return state | self._outliers.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.weights[:] = state["weights"]
        self._streams.set_state(state["streams"])
        self._outliers.set_state(state)

    def _clip_outliers(self, vector: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Returns the rewards. Observations are only reported, as the features clip them to their ranges."""
        return self._outliers.clip_outliers(vector * self._is_continuous, rewards)[1]

    def _reward(self, chunk: Chunk) -> np.ndarray:
        """[steps, rewards]"""
        vectors = chunk.steps.get("reward_vector")
        if vectors is None or self._rewards == 1 or self._settings.shared_reward:
            return chunk.steps["reward"][:, None].repeat(self._rewards, axis=1)
        if vectors.shape[1:] != (self._rewards,):
            raise InputError(
                f"the environment's reward_vector has the shape {vectors.shape[1:]}, but its actions have "
                f"{self._rewards} dimensions: give one reward for each, or set agent.shared_reward=true"
            )
        return vectors

    def _with_features(self, table: Columns, continued: np.ndarray) -> core.Steps:
        """Each observation's features are computed once: most steps lead to the next one's."""
        numbers, values = self._features(np.concatenate([table["before"], table["after"][~continued]]))
        after = np.arange(1, len(continued) + 1)
        after[~continued] = np.arange(len(continued), len(values))
        numbers, values = numbers.astype(np.uint32, order="C"), np.ascontiguousarray(values)
        np.minimum(numbers, self._features.count - 1, out=numbers)  # The core checks no bounds.
        return core.Steps(numbers, values, after, table["action"], table["reward"], table["terminated"])


def _short(number: int) -> str:
    # A grid's size can be past the range of a float.
    return f"{number:,}" if number < 10**15 else f"{Decimal(number):.1e}"
