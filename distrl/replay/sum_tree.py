"""Draws slots in proportion to their priorities."""

import numpy as np
from numba import njit

from distrl.core.jit_cache import make_cached_jit

# A node's children fill two cache lines, so a walk from the root waits for memory only a few times.
_FAN = 16


class SumTree:
    """Sums are float64, and are recomputed from their children rather than adjusted, so errors never build
    up and an empty slot is never drawn."""

    def __init__(self, capacity: int) -> None:
        sizes = [-(-capacity // _FAN) * _FAN]
        while sizes[0] > _FAN:
            sizes.insert(0, -(-sizes[0] // _FAN**2) * _FAN)
        self._starts = np.cumsum([0, *sizes[:-1]])  # Of each level, from the top to the leaves.
        self._nodes = np.zeros(sum(sizes))
        self.leaves = self._nodes[self._starts[-1] :][:capacity]

    @property
    def total(self) -> float:
        return float(self._nodes[:_FAN].sum())

    def set(self, slots: np.ndarray, priorities: np.ndarray | float) -> None:
        self.leaves[slots] = priorities
        _refresh(self._nodes, self._starts, slots.astype(np.int64))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return _descend(self._nodes, self._starts, rng.random(count) * self.total)


@make_cached_jit(njit, nogil=True, fastmath=True)
def _refresh(nodes: np.ndarray, starts: np.ndarray, places: np.ndarray) -> None:
    for level in range(len(starts) - 1, 0, -1):
        previous = -1
        for i in range(len(places)):
            parent = places[i] = places[i] // _FAN
            if parent != previous:
                total = 0.0
                for child in range(_FAN):
                    total += nodes[np.uint64(starts[level] + parent * _FAN + child)]
                nodes[starts[level - 1] + parent] = total
            previous = parent


@make_cached_jit(njit, nogil=True)
def _descend(nodes: np.ndarray, starts: np.ndarray, masses: np.ndarray) -> np.ndarray:
    places = np.zeros(len(masses), np.int64)
    # Level by level, the draws are independent, and their waits for memory overlap.
    for start in starts:
        for i in range(len(masses)):
            first = start + places[i] * _FAN
            child, running, passed = 0, 0.0, 0.0
            for sibling in range(_FAN - 1):
                running += nodes[np.uint64(first + sibling)]
                is_passed = running <= masses[i]
                child += is_passed
                passed = running if is_passed else passed
            while child > 0 and nodes[first + child] == 0:  # Rounding carried the draw past the last mass.
                child -= 1
            masses[i] -= passed
            places[i] = places[i] * _FAN + child
    return places
