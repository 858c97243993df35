"""The inner loop of n-step returns."""

import numpy as np
from numba import njit

from distrl.core.jit_cache import make_cached_jit


@make_cached_jit(njit, nogil=True)
def add_step(
    rows: np.ndarray,
    places: np.ndarray,
    factor: np.float32,
    last: np.ndarray,
    reward: np.ndarray,
    discount: np.ndarray,
) -> None:
    """Lengthens each path by the step that leaves its `last` row, `rows[places[path]]`, if there is one."""
    for path in range(len(places)):
        row = rows[places[path]]
        if row.next > 0:
            last[path] = row.next
            reward[path] += discount[path] * row.reward
            discount[path] *= 0 if row.terminated else factor
