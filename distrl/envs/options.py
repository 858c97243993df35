"""Checks on the keyword arguments of tasks."""

import math
from collections.abc import Collection
from numbers import Real


def choice(name: str, value: object, choices: Collection[str]) -> str:
    """The one of `choices` that `value` names, in any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def non_negative(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf:
        return float(value)
    raise ValueError(f"{name} must be a finite number, 0 or more; got {value!r}")
