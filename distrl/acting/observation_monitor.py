"""Detects observations that their declared space misdescribes."""

import numpy as np

from distrl.core.spaces import Columns, Observations

_MIN_ROW_COUNT = 64  # Before the variation of an entry is judged.
_MIN_FLOAT32_LEVELS = 64
# Near 1, an entry that hardly varies is typical of a quaternion or a cosine, and not of an offset.
_MIN_OFFSET = 16.0
# An entry this large that appears constant may have lost all of its variation.
_MIN_CONSTANT_OFFSET = 1e6


class ObservationMonitor:
    """Each kind of warning is returned once."""

    def __init__(self, observations: Observations, env_name: str) -> None:
        self._observations, self._env_name = observations, env_name
        parts = observations.vector_parts
        self._entries = [(part, index) for part in parts for index in range(len(part.low))]
        self._is_float64 = np.array([part.dtype == "float64" for part, _ in self._entries], bool)
        self._minimum, self._maximum = (
            np.full(len(self._entries), np.inf),
            np.full(len(self._entries), -np.inf),
        )
        self._row_count = 0
        self._reported_kinds: set[str] = set()

    def check_observations(self, columns: Columns) -> dict[str, str]:
        self._row_count += len(columns["vector"])
        self._minimum = np.minimum(self._minimum, columns["vector"].min(axis=0))
        self._maximum = np.maximum(self._maximum, columns["vector"].max(axis=0))
        messages = {
            "range": self._describe_range_violation(),
            "image range": self._describe_image_range_violation(columns),
            "precision": self._describe_precision_loss(),
            "matrix": self._describe_ambiguous_image(),
        }
        new = {kind: text for kind, text in messages.items() if text and kind not in self._reported_kinds}
        self._reported_kinds.update(new)
        return {kind: f"the environment {self._env_name}: {text}" for kind, text in new.items()}

    def _describe_range_violation(self) -> str | None:
        low, high = self._observations.low, self._observations.high
        # Many environments exceed their continuous bounds slightly.
        margin = np.where(self._observations.categories > 0, 0, high - low)
        is_below = self._minimum < low - margin
        for entry in np.flatnonzero(is_below | (self._maximum > high + margin)).tolist():
            part, index = self._entries[entry]
            offset = part.offset[index] if part.offset else 0.0
            value = (self._minimum if is_below[entry] else self._maximum)[entry]
            return (
                f"{self._get_entry_name(entry)} was {value + offset:g}, outside its declared range of "
                f"{low[entry] + offset:g} to {high[entry] + offset:g}. Check its units and observation_space"
            )
        return None

    def _describe_image_range_violation(self, columns: Columns) -> str | None:
        for name, part in self._observations.images.items():
            (low,), (high,) = part.low, part.high
            minimum, maximum = float(columns[name].min()), float(columns[name].max())
            if minimum < low - (high - low) or maximum > high + (high - low):
                return f"the {part} had pixels from {minimum:g} to {maximum:g}, outside its declared range"
        return None

    def _describe_precision_loss(self) -> str | None:
        magnitude, variation = np.maximum(-self._minimum, self._maximum), self._maximum - self._minimum
        resolution = np.spacing(magnitude.astype(np.float32))
        is_coarse = self._is_float64 & (variation < _MIN_FLOAT32_LEVELS * resolution)
        is_coarse &= magnitude > np.where(variation > 0, _MIN_OFFSET, _MIN_CONSTANT_OFFSET)
        if self._row_count < _MIN_ROW_COUNT or not is_coarse.any():
            return None
        entry = int(is_coarse.argmax())
        return (
            f"{self._get_entry_name(entry)} stays near {self._maximum[entry]:.9g}, where float32 has a "
            f"precision of only {resolution[entry]:.2g}. Give it tight bounds in observation_space, so that "
            "distrl subtracts the offset first"
        )

    def _describe_ambiguous_image(self) -> str | None:
        for part in self._observations.images.values():
            if len(part.shape) == 2 and np.dtype(part.dtype).kind == "f":
                return (
                    f"the {part} goes through convolutions, which may skip its last rows and columns. If it "
                    "is not an image, flatten it; if it is, a channel axis removes this warning"
                )
        return None

    def _get_entry_name(self, entry: int) -> str:
        part, index = self._entries[entry]
        return f"entry {index} of observation{''.join(f'[{key!r}]' for key in part.path)}"
