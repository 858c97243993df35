"""The scaling of observation vectors, shared by learners and policies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Normaliser:
    """clip((vector - centre) * scale, ±limit), with discrete entries replaced by one-hot codes at the end."""

    centre: np.ndarray  # For a discrete entry, its lowest value.
    scale: np.ndarray
    limit: float
    categories: np.ndarray  # As in `Observations.categories`.

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        """[..., entries] to [..., width]."""
        centre, scale = self.centre, self.scale
        if vector.ndim > 2:  # NumPy is slow over many short rows, unless both operands have them all.
            centre, scale = (np.tile(row, (vector.shape[-2], 1)) for row in (centre, scale))
        shifted = vector - centre
        scaled = shifted * scale
        low, high = self._bounds
        np.minimum(scaled, high, out=scaled)
        np.maximum(scaled, low, out=scaled)
        if self.one_hot is None:
            return scaled
        entries, values = self.one_hot
        codes = shifted[..., entries] == values
        return np.concatenate([scaled[..., self.categories == 0], codes], axis=-1, dtype=np.float32)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """NumPy would convert plain numbers on every call."""
        return np.array(-self.limit, np.float32), np.array(self.limit, np.float32)

    @cached_property
    def one_hot(self) -> tuple[np.ndarray, np.ndarray] | None:
        """For each place of the one-hot codes, the entry that it tests and the value that it stands for."""
        if not self.categories.any():
            return None
        entries = np.repeat(np.arange(len(self.categories)), self.categories)
        return entries, np.concatenate([np.arange(count) for count in self.categories])
