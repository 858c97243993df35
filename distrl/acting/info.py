"""Extracts metrics from the `info` of an environment's step."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from distrl.core.spaces import Columns

Metrics = dict[str, float]

# Where a wrapper merges several steps, the sum of each metric over them.
SUMS_KEY = "distrl.metric_sums"
# Bounds the cost of an `info` whose keys never repeat.
MAX_SUM_COUNT = 256
_RESERVED_KEYS = frozenset(["reward_vector", "executed_action", SUMS_KEY])
_NUMBER_TYPES = frozenset([float, int, bool, np.float32, np.float64, np.int64, np.bool_])
_MAX_DEPTH = 4  # An `info` may contain itself.


def episode_metrics(info: Mapping[Any, Any], prefix: str = "", depth: int = 1) -> Metrics:
    """Each number in `info`, including one-element arrays and tensors. Nested keys are joined by `/`."""
    metrics = {}
    for key, value in info.items():
        if key in _RESERVED_KEYS:
            continue
        if type(value) in _NUMBER_TYPES or isinstance(value, Real):  # The first test is much faster.
            metrics[f"{prefix}{key}"] = float(value)
        elif isinstance(value, Mapping):
            metrics |= episode_metrics(value, f"{prefix}{key}/", depth + 1) if depth < _MAX_DEPTH else {}
        elif _has_one_element(value) and isinstance(number := value.item(), Real):
            metrics[f"{prefix}{key}"] = float(number)
    return metrics


def get_step_sums(info: Mapping[Any, Any]) -> Metrics:
    """What this step adds to each metric's episode sum."""
    return info[SUMS_KEY] if SUMS_KEY in info else episode_metrics(info)


def add_to_sums(sums: Metrics, info: Mapping[Any, Any]) -> None:
    for name, value in get_step_sums(info).items():
        if name in sums or len(sums) < MAX_SUM_COUNT:
            sums[name] = sums.get(name, 0.0) + value


def stack_step_sums(infos: tuple[Mapping[Any, Any], ...]) -> Columns:
    """A column for each metric, with 0 for the environments that do not report it."""
    if not any(infos):
        return {}
    rows = [get_step_sums(info) for info in infos]
    names = {name: None for row in rows for name in row}
    return {name: np.array([row.get(name, 0.0) for row in rows]) for name in names}


def extract_vector_metrics(
    info: Mapping[Any, Any], env_count: int, prefix: str = ""
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each metric in a vector environment's `info`, its values and the mask of the valid ones."""
    metrics: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for key, value in info.items():
        if key in _RESERVED_KEYS or (str(key).startswith("_") and str(key)[1:] in map(str, info)):
            continue
        if isinstance(value, Mapping):
            metrics |= extract_vector_metrics(value, env_count, f"{prefix}{key}/")
        elif getattr(value, "shape", None) in ((env_count,), (env_count, 1)):
            mask = info.get(f"_{key}")
            mask = np.ones(env_count, bool) if mask is None else np.array(mask, bool)
            if not isinstance(value, np.ndarray) or value.dtype == object:  # A tensor, or one for each row.
                rows = [episode_metrics({"": row}) for row in value]
                mask &= np.array([bool(row) for row in rows])
                value = np.array([row.get("", 0.0) for row in rows])
            if value.dtype.kind in "biuf" and np.count_nonzero(mask):
                metrics[f"{prefix}{key}"] = np.where(mask, value.reshape(env_count), 0.0), mask
    return metrics


def _has_one_element(value: Any) -> bool:
    shape = getattr(value, "shape", None)
    return isinstance(shape, tuple) and math.prod(shape) == 1 and hasattr(value, "item")
