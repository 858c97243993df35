"""Gymnasium spaces as plain data, and the one way in which their values become arrays.

Observations become *columns*: `vector` (float32) joins every part that is not an image, and each image
has a column of its own. Actions are float32 rows in *policy units*: ±1 across a Box's range, and the index
from 0 for a discrete choice.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces as gym_spaces

from distrl.core.errors import InputError

Columns = dict[str, np.ndarray]

# Many environments write "unbounded" as the largest float32.
UNBOUNDED = 1e12
_SMALLEST_IMAGE_SIDE = 32
_MIN_FLOAT32_LEVELS = 4096  # An entry with fewer within its bounds is stored relative to their centre.


_OPTIONAL_FIELDS = ("offset", "env_shape")
_CONTAINERS = (gym_spaces.Dict, gym_spaces.Tuple)


class ObservationError(ValueError):
    """An observation does not fit its declared space."""


@dataclass(frozen=True)
class Part:
    """One array of a space. `low` and `high` are flat; an image has a single pair for all its pixels."""

    kind: Literal["box", "discrete", "image"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    path: tuple[str | int, ...] = ()
    # Subtracted from each entry before it becomes float32. `low` and `high` are then relative to it.
    offset: tuple[float, ...] = ()
    # Of stacked frames, which `shape` merges into [channels, height, width].
    env_shape: tuple[int, ...] = ()

    @classmethod
    def of(cls, space: gym_spaces.Space, path: tuple[str | int, ...] = ()) -> "Part":
        kind: Literal["box", "discrete", "image"] = "box"
        low: Any
        high: Any
        if isinstance(space, gym_spaces.Box):
            low, high = space.low, space.high
            if sum(side >= _SMALLEST_IMAGE_SIDE for side in space.shape) == 2 and len(space.shape) <= 3:
                kind, low, high = "image", low.min(), high.max()
        elif isinstance(space, gym_spaces.Discrete):
            kind, low, high = "discrete", space.start, space.start + space.n - 1
        elif isinstance(space, gym_spaces.MultiDiscrete):
            kind, low, high = "discrete", space.start, space.start + space.nvec - 1
        elif isinstance(space, gym_spaces.MultiBinary):
            kind, low, high = "discrete", np.zeros(space.shape), np.ones(space.shape)
        else:
            raise InputError(
                f"the space {space} is not supported: use Box, Discrete, MultiDiscrete or MultiBinary, "
                "and for observations also a Dict or Tuple of those"
            )
        flat_low, flat_high = (tuple(np.ravel(bound).astype(float).tolist()) for bound in (low, high))
        return cls(kind, space.shape or (), np.dtype(space.dtype).name, flat_low, flat_high, path)

    def to_data(self) -> dict[str, Any]:
        """Without the unused optional fields, which earlier releases do not have."""
        return {name: value for name, value in asdict(self).items() if value or name not in _OPTIONAL_FIELDS}

    @property
    def has_channels_last_frames(self) -> bool:
        return bool(self.env_shape) and self.env_shape[3] < _SMALLEST_IMAGE_SIDE

    def encode(self, values: Any, count: int) -> np.ndarray:
        """Copies `count` of the environment's values into an array of shape [count, *shape]."""
        shape, dtype = self.env_shape or self.shape, np.float64 if self.offset else np.float32
        if self.kind == "image" and self.dtype == "uint8":
            array = _convert_to_uint8(np.array(values), self)
        else:
            array = np.array(values, dtype)
        if array.shape[1:] != shape:
            # Axes of size 1 and flat arrays are unambiguous. Other axes in another order would be scrambled.
            actual, expected = ([side for side in sides if side != 1] for sides in (array.shape[1:], shape))
            if array.size != count * math.prod(shape) or (
                min(len(actual), len(expected)) > 1 and actual != expected
            ):
                raise ObservationError(f"{self._name} has shape {array.shape[1:]}, but its space has {shape}")
            array = array.reshape(count, *shape)
        if self.offset:
            return (array - np.reshape(self.offset, shape)).astype(np.float32)
        if self.has_channels_last_frames:
            array = array.transpose(0, 1, 4, 2, 3)
        return array.reshape(count, *self.shape) if self.env_shape else array

    def decode(self, array: np.ndarray) -> np.ndarray:
        """The inverse of `encode`."""
        if self.offset:
            array = array + np.array(self.offset)
        if self.has_channels_last_frames:
            frame_count, height, width, channel_count = self.env_shape
            array = array.reshape(-1, frame_count, channel_count, height, width).transpose(0, 1, 3, 4, 2)
        return array.astype(self.dtype).reshape(len(array), *(self.env_shape or self.shape))

    @property
    def _name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation

    def __str__(self) -> str:
        where = "".join(f"[{key!r}]" for key in self.path)
        low, high = (
            np.array2string(np.array(bound), precision=4, threshold=8) for bound in (self.low, self.high)
        )
        offset = f" around {np.array2string(np.array(self.offset), threshold=8)}" if self.offset else ""
        shape = self.env_shape or self.shape
        return f"{where} {self.kind} of shape {shape} from {low} to {high}{offset}".strip()


@dataclass(frozen=True)
class Observations:
    parts: tuple[Part, ...]
    # The paths of the Dict spaces, as a Dict with integer keys has the paths of a Tuple. It is not stored.
    dict_paths: frozenset[tuple[str | int, ...]] = field(default=frozenset(), compare=False)

    @cached_property
    def images(self) -> dict[str, Part]:
        images = [part for part in self.parts if part.kind == "image"]
        return {f"image{number}": part for number, part in enumerate(images)}

    @cached_property
    def vector_parts(self) -> list[Part]:
        return [part for part in self.parts if part.kind != "image"]

    @cached_property
    def low(self) -> np.ndarray:
        return np.array([bound for part in self.vector_parts for bound in part.low])

    @cached_property
    def high(self) -> np.ndarray:
        return np.array([bound for part in self.vector_parts for bound in part.high])

    @cached_property
    def offset(self) -> np.ndarray:
        """An entry of the vector plus its offset is the environment's value."""
        return np.array(
            [value for part in self.vector_parts for value in part.offset or [0.0] * len(part.low)]
        )

    @cached_property
    def categories(self) -> np.ndarray:
        """How many values each entry of the vector can take; 0 for a continuous one."""
        discrete = [part.kind == "discrete" for part in self.vector_parts for _ in part.low]
        return np.where(discrete, self.high - self.low + 1, 0).astype(np.int64)

    def stack(self, observations: Sequence[Any]) -> Columns:
        """Copies single observations into columns of shape [len(observations), ...]."""
        values = [
            [part.pick(one) for one in observations] if part.path else observations for part in self.parts
        ]
        return self._columns(values, len(observations))

    def unbatch(self, batched: Any, count: int) -> Columns:
        """Copies a vector environment's observation into columns of shape [count, ...]."""
        return self._columns([part.pick(batched) for part in self.parts], count)

    def unstack(self, columns: Columns) -> Iterator[Any]:
        """The inverse of `stack`."""
        images, vector = iter(self.images), columns["vector"]
        arrays = []
        for part in self.parts:
            if part.kind == "image":
                array = columns[next(images)]
            else:
                array, vector = vector[:, : len(part.low)], vector[:, len(part.low) :]
            arrays.append(part.decode(array))
        for values in zip(*arrays, strict=True):
            yield self._nest([(part.path, value) for part, value in zip(self.parts, values, strict=True)], ())

    def zeros(self, count: int) -> Columns:
        columns = {
            name: np.zeros((count, *part.shape), np.uint8 if part.dtype == "uint8" else np.float32)
            for name, part in self.images.items()
        }
        return columns | {"vector": np.zeros((count, len(self.low)), np.float32)}

    def _nest(self, leaves: list[tuple[tuple[str | int, ...], Any]], prefix: tuple[str | int, ...]) -> Any:
        """Dicts and tuples with each value at its path. All the paths start with `prefix`."""
        if leaves[0][0] == prefix:
            return leaves[0][1]
        depth = len(prefix)
        children = {
            key: self._nest([leaf for leaf in leaves if leaf[0][depth] == key], (*prefix, key))
            for key in dict.fromkeys(path[depth] for path, _ in leaves)
        }
        is_tuple = isinstance(leaves[0][0][depth], int) and prefix not in self.dict_paths
        return tuple(children.values()) if is_tuple else children

    def _columns(self, values: list[Any], count: int) -> Columns:
        columns: Columns = {}
        pieces = []
        for part, value in zip(self.parts, values, strict=True):
            if part.kind == "image":
                columns[f"image{len(columns)}"] = part.encode(value, count)
            else:
                array = part.encode(value, count)
                pieces.append(array if array.ndim == 2 else array.reshape(count, len(part.low)))
        if len(pieces) != 1:
            pieces = [np.concatenate([np.empty((count, 0), np.float32), *pieces], axis=1)]
        columns["vector"] = pieces[0]
        return columns


@dataclass(frozen=True)
class Actions:
    part: Part
    repeat: int = 1  # How many of the environment's steps an action lasts.
    # How the actions are applied. A robot or simulator fits a policy whatever these are.
    max_change: float | None = field(default=None, compare=False)  # Per decision, in policy units.
    period_seconds: float | None = field(default=None, compare=False)  # Between decisions.

    @property
    def discrete(self) -> bool:
        return self.part.kind == "discrete"

    @property
    def size(self) -> int:
        return math.prod(self.part.shape)

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """For discrete actions, how many values each dimension has."""
        return tuple(int(high - low + 1) for low, high in zip(self.part.low, self.part.high, strict=True))

    @cached_property
    def resting_action(self) -> np.ndarray:
        """[1, size] in policy units: the action nearest to 0, which precedes an episode's first."""
        return self.from_env(np.zeros(self.size))

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """[n, size] in policy units to [n, *shape] in the environment's, always within its bounds."""
        low, high, origin, unit, dtype = self._conversion
        scaled = np.minimum(np.maximum(actions.astype(np.float64) * unit + origin, low), high)
        if dtype.kind != "f":
            scaled = np.rint(scaled)
        return scaled.astype(dtype).reshape(len(actions), *self.part.shape)

    def from_env(self, actions: Any) -> np.ndarray:
        """The inverse of `to_env`."""
        low, high, origin, unit, _ = self._conversion
        flat = np.clip(np.reshape(actions, (-1, self.size)), low, high)
        return ((flat - origin) / np.where(unit > 0, unit, 1)).astype(np.float32)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniformly random actions in policy units."""
        if self.discrete:
            return rng.integers(self.choices, size=(count, self.size)).astype(np.float32)
        return rng.uniform(-1, 1, (count, self.size)).astype(np.float32)

    @cached_property
    def _conversion(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.dtype]:
        low, high, dtype = np.array(self.part.low), np.array(self.part.high), np.dtype(self.part.dtype)
        if np.ptp(low) == np.ptp(high) == 0:  # NumPy is twice as quick where it need not broadcast a row.
            low, high = np.array(low[0]), np.array(high[0])
        if self.discrete:
            return low, high, low, np.ones_like(low), dtype
        return low, high, np.asarray((low + high) / 2), np.asarray((high - low) / 2), dtype


@dataclass(frozen=True)
class Spaces:
    observations: Observations
    actions: Actions

    @classmethod
    def of(
        cls, observation_space: gym_spaces.Space, action_space: gym_spaces.Space, repeat: int = 1
    ) -> "Spaces":
        action = Part.of(action_space)
        if action.kind == "image":
            raise InputError(f"the action space {action_space} is not supported: flatten it")
        if not all(abs(bound) < UNBOUNDED for bound in action.low + action.high):
            raise InputError(
                f"the action space {action_space} is unbounded: give its Box a finite low and high, "
                "or set env.action_bounds=[LOW,HIGH]"
            )
        nodes = list(_walk_space(observation_space, ()))
        parts = [
            _make_observation_part(space, path) for path, space in nodes if not isinstance(space, _CONTAINERS)
        ]
        dict_paths = frozenset(path for path, space in nodes if isinstance(space, gym_spaces.Dict))
        return cls(Observations(tuple(parts), dict_paths), Actions(action, repeat))

    def with_encoding_of(self, stored: "Spaces | None") -> "Spaces":
        """Takes the observation parts of `stored` if they are version 0.1.0's encoding of the same space,
        so that its policies and checkpoints keep their inputs."""
        if stored is None or stored.observations == self.observations:
            return self
        if stored.observations.parts != tuple(map(_to_original_encoding, self.observations.parts)):
            return self
        return replace(self, observations=replace(self.observations, parts=stored.observations.parts))

    def with_control(self, max_change: float | None, period_seconds: float | None) -> "Spaces":
        """Sets the change limit and the control period. None keeps the present value."""
        actions = self.actions
        if max_change and actions.discrete:
            raise InputError(f"env.max_change needs continuous actions, but they are {actions.part}")
        max_change, period_seconds = (
            max_change or actions.max_change,
            period_seconds or actions.period_seconds,
        )
        return replace(self, actions=replace(actions, max_change=max_change, period_seconds=period_seconds))

    def difference(self, other: "Spaces") -> str | None:
        """Says how `other` differs from these spaces, if it does."""
        if self.actions.repeat != other.actions.repeat:
            return f"its env.action_repeat is {other.actions.repeat}, not {self.actions.repeat}"
        if self.actions != other.actions:
            return f"its actions are {other.actions.part}, not {self.actions.part}"
        if self.observations != other.observations:
            theirs, ours = (", ".join(map(str, spaces.observations.parts)) for spaces in (other, self))
            return f"its observations are {theirs}, not {ours}"
        return None

    def to_data(self) -> dict[str, Any]:
        observations = [part.to_data() for part in self.observations.parts]
        control = {"max_change": self.actions.max_change, "period_seconds": self.actions.period_seconds}
        return {
            "observations": observations,
            "actions": self.actions.part.to_data(),
            "action_repeat": self.actions.repeat,
            **{name: float(value) for name, value in control.items() if value},
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Spaces":
        def part(fields: dict[str, Any]) -> Part:
            shape, low, high, path = (tuple(fields[name]) for name in ("shape", "low", "high", "path"))
            return Part(
                fields["kind"],
                shape,
                fields["dtype"],
                low,
                high,
                path,
                *(tuple(fields.get(name, ())) for name in _OPTIONAL_FIELDS),
            )

        actions = Actions(
            part(data["actions"]), data["action_repeat"], data.get("max_change"), data.get("period_seconds")
        )
        return cls(Observations(tuple(map(part, data["observations"]))), actions)


def _walk_space(
    space: gym_spaces.Space, path: tuple[str | int, ...]
) -> Iterator[tuple[tuple[str | int, ...], gym_spaces.Space]]:
    yield path, space
    if isinstance(space, _CONTAINERS):
        children = space.spaces.items() if isinstance(space, gym_spaces.Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from _walk_space(child, (*path, key))


def _make_observation_part(space: gym_spaces.Space, path: tuple[str | int, ...]) -> Part:
    if not isinstance(space, gym_spaces.Box) or not space.low.size:
        return Part.of(space, path)
    shape, dtype = space.shape, np.dtype(space.dtype)
    low, high = (bound.ravel().astype(float) for bound in (space.low, space.high))
    if len(shape) == 4:
        height, width, channel_count = (
            shape[1:] if shape[3] < _SMALLEST_IMAGE_SIDE else (*shape[2:], shape[1])
        )
        if shape[0] * channel_count < _SMALLEST_IMAGE_SIDE <= min(height, width):
            merged_shape = (shape[0] * channel_count, height, width)
            bounds = (float(low.min()),), (float(high.max()),)
            return Part("image", merged_shape, dtype.name, *bounds, path, env_shape=shape)
    part = Part.of(space, path)
    # A matrix with no lower bound holds measurements, such as a sensor history, and no pixels.
    if part.kind == "image" and not (len(shape) == 2 and low.min() <= -UNBOUNDED):
        return part
    offset = _compute_offset(low, high, dtype)
    low_bounds, high_bounds = tuple((low - offset).tolist()), tuple((high - offset).tolist())
    return Part(
        "box",
        shape,
        dtype.name,
        low_bounds,
        high_bounds,
        path,
        tuple(offset.tolist()) if offset.any() else (),
    )


def _compute_offset(low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The centre of each entry whose range float32 resolves poorly, and 0 for the others."""
    offset = np.zeros(len(low))
    if not np.can_cast(dtype, np.float32):
        with np.errstate(invalid="ignore", over="ignore"):  # Infinite bounds compare as false.
            resolution = np.spacing(np.maximum(-low, high).astype(np.float32))
            is_coarse = (low < high) & (high - low < _MIN_FLOAT32_LEVELS * resolution)
        if dtype.kind != "f":
            is_coarse &= resolution > 1
        centre = (low[is_coarse] + high[is_coarse]) / 2
        offset[is_coarse] = centre if dtype.kind == "f" else np.floor(centre)
    return offset


def _to_original_encoding(part: Part) -> Part:
    """Version 0.1.0 had no offsets, flattened stacked frames, and read any large matrix as an image."""
    if part.kind == "discrete" or (part.kind == "image" and not part.env_shape):
        return part
    shape = part.env_shape or part.shape
    low, high = (np.resize(bound, math.prod(shape)) + (part.offset or 0) for bound in (part.low, part.high))
    if len(shape) == 2 and min(shape) >= _SMALLEST_IMAGE_SIDE:
        return Part("image", shape, part.dtype, (low.min(),), (high.max(),), part.path)
    return Part("box", shape, part.dtype, tuple(low.tolist()), tuple(high.tolist()), part.path)


def _convert_to_uint8(array: np.ndarray, part: Part) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    with np.errstate(invalid="ignore"):
        converted = array.astype(np.uint8)
    # Resizing leaves fractions in pixels from 0 to 255, which is harmless. Pixels from 0 to 1 would be lost.
    is_unit_scaled = part.high[0] > 1 >= array.max(initial=0) and (converted != array).any()
    if is_unit_scaled or not (np.abs(converted - array) < 1).all():
        raise ObservationError(
            f"{part._name} has dtype {array.dtype} and values from {array.min():g} to {array.max():g}, "
            "but its space has dtype uint8"
        )
    return converted
