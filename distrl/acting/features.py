"""The layers of linear policies, in NumPy. Learners take their features from the same code.

Each layer turns the observation vector into features, and gives their sum weighted by `weight`,
[features, outputs]. All three start by placing the vector on a grid: entry d, clipped to its range
`low[d]` to `high[d]`, becomes a position from 0 to `bases[d]` - 1. Grid points are numbered with the last
entry varying fastest. Nothing generalises along the entries in `separate`: only their nearest point counts.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import combinations, product
from typing import Any

import numpy as np

from distrl.core.network import Layer

SIGMAS_PER_RADIUS = 3
# Far tails are held at exp(-25), because processors are slow on numbers that are nearly zero.
_LOWEST_EXPONENT = -25
# With one feature in this many active, a product with all the weights is faster than picking rows.
_DENSE_ENOUGH = 4


def _gaussian(distance: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(np.square(distance) * (-0.5 * SIGMAS_PER_RADIUS**2), _LOWEST_EXPONENT))


# Each takes a distance in radii. All but `rbf` are cut to zero from one radius on.
KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rbf": _gaussian,
    "gaussian": _gaussian,
    "epanechnikov": lambda distance: 1 - np.square(distance),
    "cosine": lambda distance: np.cos(distance * (math.pi / 2)),
    "triangular": lambda distance: 1 - distance,
}


class Features(ABC):
    """Building one allocates nothing large, so its size can be checked first."""

    count: int
    active: int  # How many are computed for one observation.
    mass: float = 1.0  # Dividing by it gives a learning rate the same meaning for all kinds of features.

    def __init__(
        self, low: Sequence[float], high: Sequence[float], bases: Sequence[int], separate: Sequence[int]
    ) -> None:
        self.bases, self.separate = list(bases), list(separate)
        self.low, self.last = np.array(low, np.float32), np.array(bases, np.float32) - 1
        span = np.array(high, np.float32) - self.low
        self.scale = self.last / np.where(span > 0, span, 1)

    @abstractmethod
    def __call__(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and values of the active features, both [n, active]."""

    def weighted(self, weight: np.ndarray, vector: np.ndarray) -> np.ndarray:
        numbers, values = self(vector)
        if self.active == self.count:
            return values.dot(weight)
        # A NaN has no place on the grid. Clipping its number lets it come out as a NaN.
        if self.count <= _DENSE_ENOUGH * self.active:
            whole = np.zeros((len(vector), self.count), np.float32)
            whole.put(numbers + self.count * np.arange(len(vector))[:, None], values, mode="clip")
            return whole.dot(weight)
        return (values[:, None] @ weight.take(numbers, axis=0, mode="clip"))[:, 0]

    @cached_property
    def strides(self) -> np.ndarray:
        return np.array([math.prod(self.bases[entry + 1 :]) for entry in range(len(self.bases))])

    def _positions(self, vector: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum((vector - self.low) * self.scale, 0), self.last)


class Tiles(Features):
    """In each of `tilings` shifted copies of the grid, the nearest point is 1. One tiling is a table."""

    def __init__(self, tilings: int, **grid: Any) -> None:
        super().__init__(**grid)
        self.mass = self.active = tilings
        self.count = tilings * math.prod(self.bases)

    def __call__(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions = self._positions(vector)
        cells = np.floor(positions[:, None] + self.shifts).reshape(-1, len(self.bases))
        numbers = cells.dot(self.strides.astype(np.float64)).reshape(len(vector), self.active) + self.starts
        ones = 0 * positions[:, :1] + np.ones(self.active, np.float32)
        return numbers.astype(np.intp), ones

    @cached_property
    def shifts(self) -> np.ndarray:
        """[tilings, entries], between 0 and 1. Odd multiples keep the tilings off the grid's diagonal."""
        multiples = np.outer(np.arange(self.active), 2 * np.arange(len(self.bases)) + 1)
        shifts = ((multiples % self.active + 0.5) / self.active).astype(np.float32)
        shifts[:, self.separate] = 0.5
        return shifts

    @cached_property
    def starts(self) -> np.ndarray:
        """The number of each tiling's first feature."""
        return np.arange(0, self.count, self.count // self.active)


class Kernels(Features):
    """A bump round each grid point: the product of a kernel along each entry, scaled so that all sum to 1.
    Only the window of points within `radius` spacings is computed."""

    def __init__(self, kernel: str, radius: float, **grid: Any) -> None:
        super().__init__(**grid)
        self.kernel, self.radius = kernel, radius
        reach = math.inf if kernel == "rbf" else math.ceil(2 * radius)
        self.widths = [1 if d in self.separate else int(min(reach, n)) for d, n in enumerate(self.bases)]
        self.count, self.active = math.prod(self.bases), math.prod(self.widths)

    def __call__(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Observations lie along the last axis here, so that NumPy's inner loops are long.
        positions = np.ascontiguousarray(self._positions(vector).T)
        lead, last_corner, places, inside = self._window
        corners = np.minimum(np.maximum(np.floor(positions - lead), 0), last_corner)
        distances = np.abs((positions - corners)[:, None] - places) / self.radius
        bumps = KERNELS[self.kernel](distances) * inside
        if self.kernel != "rbf":
            bumps *= distances < 1
        bumps /= bumps.sum(axis=1, keepdims=True)
        values = bumps[0, : self.widths[0]]
        for bump, width in zip(bumps[1:], self.widths[1:], strict=True):
            values = (values[:, None] * bump[:width]).reshape(-1, len(vector))
        return self.strides.dot(corners).astype(np.intp)[:, None] + self.offsets, values.T

    @cached_property
    def offsets(self) -> np.ndarray:
        """The numbers of a window's points, counted from its corner."""
        return self.strides.dot(np.indices(self.widths).reshape(len(self.widths), -1))

    @cached_property
    def _window(self) -> tuple[np.ndarray, ...]:
        widths = np.array(self.widths, np.float32)[:, None]
        places = np.arange(max(self.widths), dtype=np.float32)[:, None]
        return widths / 2 - 1, self.last[:, None] + 1 - widths, places, places < widths[:, None]


class Fourier(Features):
    """cos(π c·x) / √‖c‖, with x from 0 to 1, for each c on the grid with at most `coupling` entries above 0.
    The divisor slows the learning of high frequencies by ‖c‖, as Konidaris and others advise."""

    def __init__(self, coupling: int, **grid: Any) -> None:
        super().__init__(**grid)
        self.coupling = min(coupling, len(self.bases))
        counts = [1] + [0] * self.coupling  # By the number of entries above 0.
        for bases in self.bases:
            counts = [same + fewer * (bases - 1) for same, fewer in zip(counts, [0, *counts], strict=False)]
        self.count = self.active = sum(counts)

    def __call__(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.cos(self._positions(vector).dot(self.frequencies)) * self.amplitudes
        return np.broadcast_to(np.arange(self.count), values.shape), values

    @cached_property
    def mass(self) -> float:  # type: ignore[override]
        return float(np.square(self.amplitudes).sum())

    @cached_property
    def frequencies(self) -> np.ndarray:
        """[entries, count], in radians per spacing."""
        return self._orders.T * (math.pi / np.maximum(self.last, 1))[:, None]

    @cached_property
    def amplitudes(self) -> np.ndarray:
        return np.maximum(np.linalg.norm(self._orders, axis=1), 1) ** -0.5

    @cached_property
    def _orders(self) -> np.ndarray:
        orders = np.zeros((self.count, len(self.bases)), np.float32)
        rows = iter(orders)
        for size in range(self.coupling + 1):
            for entries in combinations(range(len(self.bases)), size):
                for order in product(*(range(1, self.bases[entry]) for entry in entries)):
                    next(rows)[list(entries)] = order
        return orders


_KINDS: dict[str, Callable[..., Features]] = {"tiles": Tiles, "kernels": Kernels, "fourier": Fourier}


def features_of(layer: Layer) -> Features:
    """The same object for equal layers, since collectors load new weights many times a second."""
    options = ((name, tuple(v) if isinstance(v, list) else v) for name, v in layer.options.items())
    return _build(layer.op, *options)


@lru_cache(maxsize=8)
def _build(op: str, *options: tuple[str, Any]) -> Features:
    return _KINDS[op](**dict(options))


def _layer(layer: Layer, weights: Callable[[str], np.ndarray], state: object) -> Callable[..., np.ndarray]:
    return partial(features_of(layer).weighted, weights("weight"))


OPS = dict.fromkeys(_KINDS, _layer)
