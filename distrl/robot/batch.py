"""Consecutive steps of one robot, as they are spooled, sent and journalled."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from distrl.acting.episodes import Episode
from distrl.core.chunk import STEP_COLUMNS, Chunk
from distrl.core.spaces import UNBOUNDED, Columns, Spaces
from distrl.robot import protocol
from distrl.robot.protocol import Message, Refusal

MAX_STEPS = 10_000
MAX_REWARDS = 64
MAX_EPISODE_VALUES = 128
EPISODE_KEY = re.compile(r"return|length|return/\d\d?|task(_sum)?/[\w ./-]{1,64}", re.ASCII)
INTERRUPTED = "task/interrupted"  # Marks an episode that the client truncated, as at a stall.

_REQUIRED = ("action", "reward", "terminated", "truncated", "first", "version")
_OPTIONAL = {
    "overridden": np.bool_,
    "log_probability": np.float32,
    "sample": np.float32,
    "reward_vector": np.float32,
}
_TYPES = {name: STEP_COLUMNS[name] for name in _REQUIRED} | _OPTIONAL


@dataclass(frozen=True)
class Batch:
    """`observations` has what the first step began on, then each step's outcome. Where a later step is the
    `first` of an episode, what it began on comes before its outcome."""

    session: int  # Drawn at random whenever a robot's program starts.
    index: int  # Of its first step, among the session's.
    observations: Columns
    steps: Columns
    episodes: list[Episode]  # One for each step that ends an episode.
    timestamps: np.ndarray | None = None  # Unix time at each step's outcome, if the client sends it.

    def __len__(self) -> int:
        return len(self.steps["reward"])

    @property
    def nbytes(self) -> int:
        return Chunk(self.observations, self.steps).nbytes

    @property
    def overridden(self) -> np.ndarray:
        return self.steps.get("overridden", np.zeros(len(self), bool))

    def encode(self) -> bytes:
        return protocol.encode("steps", **vars(self))

    @classmethod
    def of(cls, message: Message) -> "Batch":
        """Its arrays are to be trusted only after `check`."""
        return cls(
            session=protocol.count(message, "session"),
            index=protocol.count(message, "index"),
            observations=protocol.field(message, "observations", dict),
            steps=protocol.field(message, "steps", dict),
            episodes=protocol.field(message, "episodes", list),
            timestamps=message.get("timestamps"),
        )

    def endings(self) -> np.ndarray:
        """The places of the steps that end an episode."""
        return np.flatnonzero(self.steps["terminated"] | self.steps["truncated"])

    def check(self, spaces: Spaces) -> None:
        """Raises Refusal unless any learner can take it."""
        self._check_steps(spaces)
        first, endings = self.steps["first"], self.endings()
        if not first[endings[endings < len(self) - 1] + 1].all():
            raise Refusal("a step after an episode's end is not marked first")
        check_observations(self.observations, spaces, len(self) + 1 + int(np.count_nonzero(first[1:])))
        if self.timestamps is not None:
            check_values("timestamps", _column(vars(self), "timestamps", np.dtype(np.float64), (len(self),)))
        if len(self.episodes) != len(endings) or not all(map(_is_episode, self.episodes)):
            raise Refusal("episodes should have a return and a length for each step that ends one")

    def chunk(self) -> Chunk:
        count = len(self)
        openings = np.cumsum(self.steps["first"], dtype=np.int32)
        before = np.arange(count, dtype=np.int32) + openings - openings[0]
        # Steps that no distribution drew have no probability, as a teacher's have none.
        undrawn = {"log_probability": np.full(count, np.nan, np.float32), "sample": self.steps["action"]}
        links = {
            "stream": np.full(count, protocol.COUNT_LIMIT + self.session),  # Above every simulator's.
            "index": self.index + np.arange(count),
            "before": before,
            "after": before + 1,
            "gap": np.zeros(count, bool),  # A jump in `index` tells of lost steps.
        }
        return Chunk(self.observations, undrawn | self.steps | links)

    def _check_steps(self, spaces: Spaces) -> None:
        steps, actions = self.steps, spaces.actions
        if not set(_REQUIRED) <= steps.keys() <= _TYPES.keys():
            raise Refusal(f"steps should have {', '.join(_REQUIRED)}, and may have {', '.join(_OPTIONAL)}")
        if ("sample" in steps) != ("log_probability" in steps):
            raise Refusal("sample and log_probability come together")
        count = np.size(protocol.field(steps, "reward", np.ndarray))
        if not 0 < count <= MAX_STEPS:
            raise Refusal(f"a batch should have 1 to {MAX_STEPS:,} steps")
        widths = dict.fromkeys(("action", "sample"), (actions.size,))
        if "reward_vector" in steps:
            rewards = protocol.field(steps, "reward_vector", np.ndarray).size // count
            widths["reward_vector"] = (min(max(rewards, 1), MAX_REWARDS),)
        for name in steps:
            column = _column(steps, name, np.dtype(_TYPES[name]), (count, *widths.get(name, ())))
            if column.dtype == bool and column.view(np.uint8).max() > 1:
                raise Refusal(f"{name} holds a byte that is neither 0 nor 1")
            if column.dtype.kind == "f":
                check_values(name, column[~np.isnan(column)] if name == "log_probability" else column)
        if actions.discrete:
            for name in steps.keys() & ("action", "sample"):
                _check_choices(name, steps[name], np.array(actions.choices))
        elif (np.abs(steps["action"]).max(axis=1) > 1)[~self.overridden].any():
            raise Refusal("action is outside ±1 in a step that is not overridden")


def check_observations(columns: Columns, spaces: Spaces, rows: int) -> None:
    observations = spaces.observations
    if columns.keys() != {"vector", *observations.images}:
        raise Refusal(f"observations should have exactly {', '.join([*observations.images, 'vector'])}")
    vector = _column(columns, "vector", np.dtype(np.float32), (rows, len(observations.low)))
    check_values("the observation", vector)
    for name, part in observations.images.items():
        image = _column(columns, name, protocol.stored_type(part), (rows, *part.shape))
        if image.dtype.kind == "f":
            check_values("the observation", image)
    if np.count_nonzero(observations.categories):
        discrete = observations.categories > 0
        choices = (vector - observations.low)[:, discrete]
        _check_choices("a discrete observation", choices, observations.categories[discrete])


def check_values(name: str, values: np.ndarray) -> None:
    # Merely finite is not enough: a learner squares these in float32.
    if not np.abs(values).max(initial=0) < UNBOUNDED:
        raise Refusal(f"{name} holds a value that is NaN, infinite or beyond ±{UNBOUNDED:g}")


def _column(table: Columns, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    column = protocol.field(table, name, np.ndarray)
    if column.dtype != dtype or column.shape != shape:
        raise Refusal(f"{name} should be {dtype} of shape {shape}, not {column.dtype} of {column.shape}")
    return column


def _check_choices(name: str, values: np.ndarray, choices: np.ndarray) -> None:
    if ((values < 0) | (values >= choices) | (values % 1 != 0)).any():
        raise Refusal(f"{name} is not one of its space's choices")


def _is_episode(episode: Any) -> bool:
    return (
        isinstance(episode, dict)
        and len(episode) <= MAX_EPISODE_VALUES
        and {"return", "length"} <= episode.keys()
        and all(isinstance(name, str) and EPISODE_KEY.fullmatch(name) for name in episode)
        and all(type(value) in (float, int) and is_reportable(value) for value in episode.values())
    )


def is_reportable(value: float) -> bool:
    """Whether a curve, which is float32, can show it."""
    return abs(value) < 1e38
