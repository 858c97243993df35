"""Caches compiled functions on disk where that is possible."""

from collections.abc import Callable
from typing import Any


def make_cached_jit(jit: Callable[..., Any], **options: Any) -> Callable[[Any], Any]:
    """A decorator like numba's `jit(cache=True, **options)`, which also works in a read-only installation."""

    def decorate(function: Any) -> Any:
        try:
            return jit(cache=True, **options)(function)
        except RuntimeError:  # Numba found no writable cache directory.
            return jit(**options)(function)

    return decorate
