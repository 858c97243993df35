"""Brings observations and rewards to the sizes that networks learn best from."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from distrl.capture.cuda.transfer import upload_array
from distrl.core.errors import InputError
from distrl.core.normaliser import Normaliser
from distrl.core.spaces import UNBOUNDED, Observations

# A list gives, for each entry of the vector, the range to map onto ±1: where a task needs fine resolution.
ObservationScale = Literal["running", "bounds", "none"] | list[tuple[float, float]]

_STANDARD_DEVIATIONS_KEPT = 10.0


class Moments:
    """The mean and variance of all the rows seen (Chan's pairwise update)."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.variance = 0.0, np.zeros(width), np.ones(width)

    def add(self, rows: np.ndarray) -> None:
        columns = np.array(rows.T, np.float64, order="C")  # NumPy is slow over many short rows.
        self.count += len(rows)
        share, mean = len(rows) / self.count, columns.sum(axis=1) / len(rows)
        columns -= mean[:, None]
        shift, variance = mean - self.mean, np.vecdot(columns, columns) / len(rows)
        self.variance = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        self.mean = self.mean + share * shift

    def get_state(self) -> dict[str, Any]:
        return dict(vars(self))

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class ObservationScaling:
    normaliser: Normaliser

    def __init__(self, observations: Observations, scale: ObservationScale) -> None:
        self._observations = observations
        self._adapts = scale == "running"
        self._moments = Moments(len(observations.low))
        low, high = observations.low, observations.high
        if isinstance(scale, list):
            if len(scale) > len(low) or any(start >= end for start, end in scale):
                raise InputError(
                    f"agent.observation_scale: give up to {len(low)} ranges, each [LOW, HIGH] in that order"
                )
            ranges = np.reshape(scale, (-1, 2)) - observations.offset[: len(scale), None]
            low, high = np.concatenate([ranges, np.stack([low, high], axis=1)[len(scale) :]]).T
        if scale in ("running", "none"):
            self._set(np.zeros(len(low)), np.ones(len(low)), float(np.finfo(np.float32).max))
        elif (np.abs([low, high]) < UNBOUNDED).all():
            self._set((low + high) / 2, np.where(high > low, (high - low) / 2, 1), _STANDARD_DEVIATIONS_KEPT)
        else:
            raise InputError(
                "agent.observation_scale: some entries are unbounded: use running, or give ranges"
            )

    def observe(self, vectors: np.ndarray) -> None:
        if self._adapts:
            self._moments.add(vectors)
            # An entry that has not varied yet says nothing about its scale.
            spread = np.sqrt(self._moments.variance)
            varied = spread > 1e-6 * np.abs(self._moments.mean)
            self._set(self._moments.mean, np.where(varied, spread, 1), _STANDARD_DEVIATIONS_KEPT)

    def normalise(self, vectors: Tensor) -> Tensor:
        """Apply `normaliser` on the device of `vectors`, [..., rows, entries]."""
        if vectors.is_cpu:  # NumPy's cost per call is lower.
            return torch.from_numpy(self.normaliser(vectors.numpy()))
        return normalise_tensor(self.normaliser, vectors)

    def adopt(self, normaliser: Normaliser | None) -> None:
        """Keeps the scaling that inherited weights were trained with."""
        self.normaliser, self._adapts = normaliser or self.normaliser, False

    def get_state(self) -> dict[str, Any]:
        scaling = {name: getattr(self.normaliser, name) for name in ("centre", "scale", "limit")}
        return {"moments": self._moments.get_state(), "adapts": self._adapts, "scaling": scaling}

    def set_state(self, state: dict[str, Any]) -> None:
        self._moments.set_state(state["moments"])
        self._adapts = state["adapts"]
        self.normaliser = Normaliser(**state["scaling"], categories=self._observations.categories)

    def _set(self, centre: np.ndarray, spread: np.ndarray, limit: float) -> None:
        categories = self._observations.categories
        centre = np.where(categories > 0, self._observations.low, centre).astype(np.float32)
        self.normaliser = Normaliser(centre, (1 / spread).astype(np.float32), limit, categories)


def normalise_tensor(normaliser: Normaliser, vectors: Tensor) -> Tensor:
    """The torch form of `Normaliser.__call__`."""
    centre, scale = upload_array(np.stack([normaliser.centre, normaliser.scale]), vectors.device)
    shifted = vectors - centre
    scaled = (shifted * scale).clamp_(-normaliser.limit, normaliser.limit)
    if normaliser.one_hot is None:
        return scaled
    arrays = (*normaliser.one_hot, np.flatnonzero(normaliser.categories == 0))
    entries, values, continuous = (upload_array(array, vectors.device) for array in arrays)
    return torch.cat([scaled[..., continuous], (shifted[..., entries] == values).float()], dim=-1)


class RewardScaling:
    """With `auto`, a sum of independent rewards of the typical size, discounted, has a size near one."""

    def __init__(self, scale: float | Literal["auto"], discount: float, n_step: int = 1) -> None:
        self._scale = scale
        self._horizon = max(1.0, 1 / max(1 - discount, 1e-3) / n_step**2)
        self._moments = Moments(1)

    def observe(self, rewards: np.ndarray) -> None:
        if self._scale == "auto":
            self._moments.add(rewards.reshape(-1, 1))

    @property
    def factor(self) -> float:
        if self._scale != "auto":
            return self._scale
        mean_square = float(self._moments.variance[0] + self._moments.mean[0] ** 2)
        return (mean_square * self._horizon) ** -0.5 if mean_square > 0 else 1.0

    def get_state(self) -> dict[str, Any]:
        return self._moments.get_state() | {"horizon": self._horizon}

    def set_state(self, state: dict[str, Any]) -> None:
        """A changed `n_step` or discount leaves the factor as it was, as the critic has learned it."""
        ratio = state.get("horizon", self._horizon) / self._horizon
        moments = {"mean": state["mean"] * ratio**0.5, "variance": state["variance"] * ratio}
        self._moments.set_state({"count": state["count"]} | moments)
