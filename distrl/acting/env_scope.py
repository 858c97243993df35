"""Keeps an environment's changes to process-wide state apart from the rest of the program."""

import _signal  # type: ignore[import-not-found]  # `signal` adds enum conversions, too slow for every step.
import os
import random
import signal
import sys
import threading
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# By environment id, as an import or an engine's start-up changes the directory only once in a process.
_env_directories: dict[str, str] = {}
# A stream that wraps the real one closes it when it is garbage collected.
_replaced_streams: list[Any] = []


class _GlobalState(NamedTuple):
    python_rng: Any
    numpy_rng: np.random.BitGenerator
    torch: tuple[Any, ...] | None  # The RNG state, the gradient mode and the default dtype.


class EnvScope:
    """A context manager around calls to an environment. It can be entered repeatedly.

    Inside it, the environment has its own working directory and global random generators. On exit, the
    program's stop signal handlers and standard streams are restored too.
    """

    def __init__(self, env_name: str) -> None:
        self._env_name = env_name
        self._inner_state: _GlobalState | None = None

    def __enter__(self) -> None:
        self._outer_directory, self._outer_state = _get_directory(), _get_global_state()
        self._streams = sys.stdout, sys.stderr
        is_main_thread = threading.current_thread() is threading.main_thread()
        handlers = {number: _signal.getsignal(number) for number in _STOP_SIGNALS if is_main_thread}
        self._handlers = {number: handler for number, handler in handlers.items() if handler is not None}
        if self._inner_state:
            _set_global_state(self._inner_state)
        if self._env_name in _env_directories:
            with suppress(OSError):
                os.chdir(_env_directories[self._env_name])

    def restore_replaced_handlers(self) -> None:
        """Cheap enough for every step, but it detects only handlers that Python code has set."""
        for number, handler in self._handlers.items():
            if _signal.getsignal(number) != handler:
                _signal.signal(number, handler)

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            _signal.signal(number, handler)  # Unconditionally, as native code may have replaced it.
        if self._streams != (sys.stdout, sys.stderr):
            _replaced_streams.extend((sys.stdout, sys.stderr))
            sys.stdout, sys.stderr = self._streams
        self._inner_state = _get_global_state()
        _set_global_state(self._outer_state)
        try:
            directory = _get_directory()
        except FileNotFoundError:  # The environment has deleted its temporary directory.
            directory = None
        if directory != self._outer_directory:
            os.chdir(self._outer_directory)
            if directory:
                _env_directories[self._env_name] = directory


def seed_global_generators(seed: int) -> None:
    """Many environments sample from these instead of `self.np_random`."""
    random.seed(seed)
    np.random.set_bit_generator(np.random.MT19937(seed))  # A new object leaves the saved one unchanged.
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def _get_directory() -> str:
    return os.getcwd()  # noqa: PTH109 (a Path is several times slower to build and compare)


def _get_global_state() -> _GlobalState:
    torch = sys.modules.get("torch")
    torch_state = (
        (torch.get_rng_state(), torch.is_grad_enabled(), torch.get_default_dtype()) if torch else None
    )
    return _GlobalState(random.getstate(), np.random.get_bit_generator(), torch_state)


def _set_global_state(state: _GlobalState) -> None:
    random.setstate(state.python_rng)
    np.random.set_bit_generator(state.numpy_rng)
    if state.torch:
        torch, (rng_state, is_grad_enabled, dtype) = sys.modules["torch"], state.torch
        torch.set_rng_state(rng_state)
        torch.set_grad_enabled(is_grad_enabled)
        torch.set_default_dtype(dtype)
