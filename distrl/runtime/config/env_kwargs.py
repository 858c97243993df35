"""Stores and compares the values of `env.kwargs`, which keep their Python types."""

import os
from typing import Any

import numpy as np

from distrl.core.errors import InputError
from distrl.runtime.config.yaml_text import format_value


def format_kwarg(name: str, value: Any) -> str:
    """`value` as YAML. A type that would come back as another one is rejected."""
    try:
        return format_value(value)
    except (TypeError, RecursionError) as error:
        content = error if isinstance(error, TypeError) else "a reference to itself"
        raise InputError(
            f"env.kwargs.{name} contains {content}, which cannot be stored with the run: env.kwargs should "
            "hold only numbers, text, paths, arrays, lists, tuples, sets and dicts. "
            "Build other objects in a factory function, and set env.id=module:function"
        ) from error


def is_plain(value: Any) -> bool:
    """Whether `distrl.core.codec` decodes `value` to the same types."""
    if type(value) is dict:
        return all(type(key) is str and key != "$array" and is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(is_plain, value))
    return -(2**63) <= value < 2**64 if type(value) is int else type(value) in (type(None), bool, float, str)


def is_equivalent(first: Any, second: Any) -> bool:
    """Equality that ignores the kind of sequence, number or path, and in which NaN equals NaN."""
    return bool(_normalise_value(first) == _normalise_value(second))


def _normalise_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _normalise_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_normalise_value(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return ("nan",) if isinstance(value, float) and np.isnan(value) else value
