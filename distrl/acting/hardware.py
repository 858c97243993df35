"""Identifies environments that drive real hardware, which no simulator may build."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import gymnasium as gym

from distrl.acting.wrappers import list_wrapper_chain
from distrl.core.errors import InputError


def is_hardware(env_or_factory: Any) -> bool:
    """True if it, or an environment that it wraps, has a `hold` method. `metadata["hardware"]` takes
    precedence, whether true or false."""
    for env in list_wrapper_chain(env_or_factory):
        metadata = getattr(env, "metadata", None)
        if isinstance(metadata, dict) and "hardware" in metadata:
            return bool(metadata["hardware"])
        if callable(getattr(env, "hold", None)):
            return True
    return False


def find_hold(env: gym.Env) -> Callable[[], Any] | None:
    """The outermost `hold` method of `env` and the environments that it wraps."""
    return next(filter(callable, (getattr(inner, "hold", None) for inner in list_wrapper_chain(env))), None)


def make_hardware_error(env_name: str) -> InputError:
    return InputError(
        f"{env_name} is hardware (it has hold(), or metadata['hardware'] is true), so it is never built as a "
        "simulator: run it with python -m distrl.robot, and train with collect.workers=0 "
        "robot.listen=HOST:PORT. If it is a simulator, set metadata = {'hardware': False} on its class"
    )


@contextmanager
def forbid_hardware_construction(env_name: str) -> Iterator[None]:
    """Raises on entry to the `__init__` of any hardware environment in this thread.

    A factory function does not reveal its class before it runs, and a constructor may power motors.
    """
    is_refused = False

    def check_call(frame: FrameType, event: str, _: Any) -> None:
        nonlocal is_refused
        code = frame.f_code
        if event == "call" and code.co_name == "__init__" and code.co_argcount:
            instance_type = type(frame.f_locals.get(code.co_varnames[0]))
            if issubclass(instance_type, gym.Env | gym.vector.VectorEnv) and is_hardware(instance_type):
                is_refused = True
                raise make_hardware_error(env_name)

    previous_profiler = sys.getprofile()
    sys.setprofile(check_call)
    try:
        yield
    finally:
        sys.setprofile(previous_profiler)
        if is_refused:  # The factory may have caught the error, or replaced it.
            raise make_hardware_error(env_name) from None
