"""Validates what an environment's `reset` and `step` return."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

OLD_API_HINT = (
    "it seems to use the old Gym API. Subclass gymnasium.Env, with reset(*, seed=None, options=None) -> "
    "(observation, info) and step(action) -> (observation, reward, terminated, truncated, info)"
)
# Gymnasium's wrappers raise these before any result reaches distrl.
_OLD_API_ERROR = re.compile(
    r"reset\(\) got an unexpected keyword argument '(seed|options)'|expected 5, got 4|^reset returned"
)


def is_old_api_error(error: BaseException | None) -> bool:
    return isinstance(error, TypeError | ValueError) and bool(_OLD_API_ERROR.search(str(error)))


def get_reset_observation(result: Any) -> Any:
    """An observation with two entries would otherwise unpack as (observation, info)."""
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise TypeError(f"reset returned a {type(result).__name__}, not (observation, info)")
    return result[0]


def convert_scalar(name: str, value: Any) -> float:
    """Accepts a number, or an array, tensor or list with one element."""
    if isinstance(value, int | float):
        return value
    if math.prod(shape := np.shape(value)) != 1 or value is None:
        raise TypeError(f"{name} must be one number, but is a {type(value).__name__} of shape {tuple(shape)}")
    return (value if hasattr(value, "item") else np.asarray(value)).item()


def stack_scalars(name: str, values: Sequence[Any], dtype: type) -> np.ndarray:
    try:
        return np.array(values, dtype).reshape(len(values))
    except (ValueError, TypeError, RuntimeError):  # Mixed shapes, or tensors that NumPy cannot read.
        return np.array([convert_scalar(name, value) for value in values], dtype)
