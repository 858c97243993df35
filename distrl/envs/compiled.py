"""How the simulators are compiled, and how they hold their state.

Each environment's state is one record of a structured array, so compiled code reads `robot.x` and Python
reads `state["robot"]["x"]`.

Numba's cache watches only the file that holds a kernel. After editing a helper in another file, delete the
`__pycache__` folders under this package.
"""

from typing import Any

import numba
import numpy as np

from distrl.core.jit_cache import make_cached_jit

type Record = Any
"""One element of a structured array, as compiled code sees it."""

kernel = make_cached_jit(numba.njit, error_model="numpy")
"""Compiles a function that Python calls with a whole batch."""

helper = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""Compiles a function that only compiled code may call. Leaving out its wrappers halves the compile time."""


def record(**fields: Any) -> np.dtype:
    """The dtype of a record with these fields, which may be records themselves."""
    return np.dtype(list(fields.items()), align=True)
