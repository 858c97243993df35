"""What every algorithm provides: its settings, and a learner."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from distrl.core.demand import Demand
from distrl.core.errors import InputError
from distrl.core.snapshot import Exploration, ExplorationKind, Model
from distrl.core.spaces import Spaces
from distrl.settings import Fraction, Settings

_AMOUNT_KEYS = ("exploration.start", "exploration.end", "exploration.floor", "exploration.decay")

Message = tuple[str | None, str]  # The kind of event that it counts as, if any, and a line for the log.


@dataclass(frozen=True)
class Update:
    """What a learner did with one delivery of experience."""

    count: int
    metrics: dict[str, float]
    errors: np.ndarray | None = None  # [batches, windows]: their new priorities, if replay asked for them.
    model: Model | None = None  # If it is not the learner's latest.
    messages: Sequence[Message] = ()
    # In place of `errors`, while the last updates are still running: it waits for them.
    wait_for_errors: Callable[[], np.ndarray] | None = None


class Learner(Protocol):
    def update(self, experience: Any) -> Update:
        """Takes columns as in `distrl.replay.windows` with a leading axis of batches if it demands `Windows`,
        and a `Chunk` if it demands `Rollouts`. The arrays are read-only."""

    def model(self) -> Model: ...

    def start_from(self, model: Model) -> None:
        """Takes over an earlier policy's weights, whose layers are known to match."""

    def get_state(self) -> dict[str, Any]:
        """Copies of all that it has learned and of its random state, as plain data and arrays."""

    def set_state(self, state: dict[str, Any]) -> None: ...


class Schedule(Settings):
    """Goes from `start` to `end` over `steps` or `episodes` of the whole run, and on at that pace to `floor`.
    With neither length given, the run fixes one when it begins."""

    start: NonNegativeFloat = 1.0
    end: NonNegativeFloat = 0.0
    floor: NonNegativeFloat | None = None
    decay: Literal["linear", "exponential"] = "linear"
    steps: PositiveInt | None = None
    episodes: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_shape(self) -> "Schedule":
        if self.steps and self.episodes:
            raise ValueError("give steps or episodes, not both (null removes one)")
        if self.decay == "exponential" and not (self.start > 0 and self.end > 0):
            raise ValueError("exponential decay needs a start and an end above 0")
        return self

    def at(self, steps: int, episodes: int) -> float:
        progress = episodes / self.episodes if self.episodes else steps / self.steps if self.steps else 0.0
        if self.floor is None or self.end >= self.start:
            progress = min(progress, 1.0)
        if self.decay == "linear":
            value = self.start + (self.end - self.start) * progress
        else:
            value = self.start * (self.end / self.start) ** progress
        return max(value, self.floor or 0.0)


class ExplorationSettings(Schedule):
    kind: ExplorationKind = "greedy"
    theta: Fraction = 0.15


class TeacherSettings(Schedule):
    """The schedule is the probability that the teacher chooses the action."""

    policy: str
    start: Fraction = 1.0
    end: Fraction = 0.0


class AgentSettings(Settings):
    """An algorithm is a subclass of this, and the learner that it builds."""

    explorations: ClassVar[tuple[ExplorationKind, ...]] = ("greedy",)
    unused_keys: ClassVar[tuple[str, ...]] = ()  # Inherited settings that the algorithm does not read.
    uses_torch: ClassVar[bool] = False
    accepts_tensors: ClassVar[bool] = False  # Whether its learner takes replay batches on its own device.

    name: str
    discount: Fraction = 0.99
    exploration: ExplorationSettings = Field(default_factory=ExplorationSettings)
    start_from: str | None = None
    teacher: TeacherSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _keep_nested_defaults(cls, given: Any) -> Any:
        """Setting `exploration.end` keeps this algorithm's other exploration defaults."""
        merged = dict(given)
        for name, field in cls.model_fields.items():
            if isinstance(merged.get(name), dict) and not field.is_required():
                default = field.get_default(call_default_factory=True)
                if isinstance(default, Settings):
                    merged[name] = default.model_dump(exclude_unset=True) | merged[name]
        return merged

    @abstractmethod
    def demand(self) -> Demand: ...

    @abstractmethod
    def build(self, spaces: Spaces, seed: int, device: str) -> Learner: ...

    def check(self, spaces: Spaces) -> None:
        """Raises InputError unless these settings can serve the environment. It allocates nothing large."""
        if self.exploration.kind not in self.explorations:
            raise InputError(
                f"agent.exploration.kind: {self.name} explores by {', '.join(self.explorations)}"
            )

    def find_ignored_settings(self) -> list[str]:
        """Return the keys that differ from their defaults, but have no effect on this algorithm."""
        unused = self.unused_keys + (_AMOUNT_KEYS if self.explorations == ("policy",) else ())
        unused += ("exploration.theta",) * ("ou" not in self.explorations)
        defaults = self.model_construct()
        return [f"agent.{key}" for key in unused if attrgetter(key)(self) != attrgetter(key)(defaults)]

    def find_inapplicable_settings(self, spaces: Spaces) -> list[str]:
        """Like `find_ignored_settings`, for the keys whose effect depends on the spaces."""
        return []

    def is_faster_on_gpu(self, spaces: Spaces) -> bool:
        """Return whether `device=auto` should select a GPU."""
        return self.uses_torch

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return the context in which the learner is built and runs. It may raise InputError."""
        return nullcontext()

    def anneal(self, learner: Any, steps: int, episodes: int) -> None:
        """Before each update: sets what depends on the whole run's progress, which a learner cannot see."""

    def exploration_at(self, steps: int, episodes: int, warming_up: bool) -> Exploration:
        taught = self.teacher.at(steps, episodes) if self.teacher else 0.0
        amount = self.exploration.at(steps, episodes)
        at_random = warming_up and not self.start_from
        return Exploration(self.exploration.kind, amount, self.exploration.theta, at_random, taught)
