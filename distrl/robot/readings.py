"""Detects sensor faults: readings far outside their space, and readings that have stopped changing."""

import math

import numpy as np

from distrl.core.spaces import UNBOUNDED, Columns, Part, Spaces
from distrl.robot import batch
from distrl.robot.options import Options
from distrl.robot.protocol import Refusal

_MIN_FROZEN_STEPS = 20


def compute_limits(low: np.ndarray, high: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds widened by `margin` times their range, and at most to ±UNBOUNDED."""
    low, high = np.maximum(low, -UNBOUNDED), np.minimum(high, UNBOUNDED)
    extension = min(margin, UNBOUNDED) * np.where(high > low, high - low, 1)
    return np.maximum(low - extension, -UNBOUNDED), np.minimum(high + extension, UNBOUNDED)


def check_range(name: str, part: Part, values: np.ndarray, margin: float) -> None:
    """Raise Refusal, naming the entry, if one of a part's flat `values` is not within its widened bounds."""
    low, high = compute_limits(np.array(part.low), np.array(part.high), margin)
    if (is_valid := (values >= low) & (values <= high)).all():
        return
    index = int(is_valid.argmin())
    keys = [*map(repr, part.path), *map(str, np.unravel_index(index, part.shape) if part.shape else ())]
    entry, bound_index = name + "".join(f"[{key}]" for key in keys), index % len(part.low)
    if not abs(values[index]) < UNBOUNDED:
        raise Refusal(f"the {name} holds a value that is NaN, infinite or beyond ±{UNBOUNDED:g}: {entry}")
    offset = part.offset[index] if part.offset else 0
    raise Refusal(
        f"{entry} is {float(values[index]) + offset:.7g}, far outside its space of "
        f"{part.low[bound_index] + offset:.7g} to {part.high[bound_index] + offset:.7g}: check its unit, or "
        f"widen the space or range_margin ({margin:g})"
    )


class RangeCheck:
    def __init__(self, spaces: Spaces, options: Options) -> None:
        self._spaces, self._margin = spaces, options.range_margin
        observations = spaces.observations
        limits = compute_limits(observations.low, observations.high, self._margin)
        self._low, self._high = (limit.astype(np.float32)[None] for limit in limits)
        # A vector shorter than the distance from 0 to the nearest limit is valid, which is the quickest test.
        self._safe_squared_length = (
            float(np.maximum(np.minimum(-limits[0], limits[1]), 0).min(initial=UNBOUNDED)) ** 2
        )
        self._is_plain = not (observations.images or observations.categories.any())

    def check_observation(self, columns: Columns) -> None:
        vector, observations = columns["vector"], self._spaces.observations
        is_short = np.vdot(vector, vector) < self._safe_squared_length
        if not is_short and np.count_nonzero((vector > self._low) & (vector < self._high)) < vector.size:
            offset = 0
            for part in observations.vector_parts:
                check_range("observation", part, vector[0, offset : offset + len(part.low)], self._margin)
                offset += len(part.low)
        elif self._is_plain:
            return
        for name, part in observations.images.items():
            if columns[name].dtype.kind == "f":
                check_range("observation", part, columns[name].ravel(), self._margin)
        batch.check_observations(columns, self._spaces, 1)


class FreezeDetector:
    """A sensor driver that has died often repeats its last reading, bit for bit."""

    def __init__(self, spaces: Spaces, options: Options) -> None:
        has_continuous_part = any(part.kind != "discrete" for part in spaces.observations.parts)
        self.has_ever_changed = False
        self._timeout_seconds = options.frozen_seconds if has_continuous_part else math.inf
        self._image_names = tuple(spaces.observations.images)
        self._columns: Columns | None = None
        self._vector_bytes: bytes | None = None
        self._start_time, self._step_count = 0.0, 0

    def add_observation(self, columns: Columns, now: float) -> bool:
        """Return whether the observation has been identical for longer than the timeout."""
        previous, vector_bytes = self._columns, columns["vector"].tobytes()
        is_unchanged = vector_bytes == self._vector_bytes and all(
            previous and np.array_equal(columns[name], previous[name]) for name in self._image_names
        )
        if not is_unchanged:
            self.has_ever_changed = previous is not None
            self._columns, self._vector_bytes = columns, vector_bytes
            self._start_time, self._step_count = now, 0
            return False
        self._step_count += 1
        return self._step_count >= _MIN_FROZEN_STEPS and now - self._start_time > self._timeout_seconds
