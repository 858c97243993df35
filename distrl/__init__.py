"""Fast distributed reinforcement learning for robots."""

import importlib.util
from typing import TYPE_CHECKING, Any

from distrl.core.importing import garbage_collection_paused

if TYPE_CHECKING:
    from distrl.acting.policy import load_policy
    from distrl.core.errors import InputError, RunError
    from distrl.runtime.scoring import evaluate
    from distrl.runtime.training import Run, resume, train

__all__ = ["InputError", "Run", "RunError", "evaluate", "load_policy", "resume", "train"]

# Imported on first use, so that a robot needs none of the training libraries.
_HOMES = {
    "InputError": "core.errors",
    "RunError": "core.errors",
    "load_policy": "acting.policy",
    "evaluate": "runtime.scoring",
    "Run": "runtime.training",
    "resume": "runtime.training",
    "train": "runtime.training",
}

importlib.import_module("distrl.envs")  # Registers the built-in tasks with Gymnasium.


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'distrl' has no attribute {name!r}")
    if not importlib.util.find_spec(f"distrl.{_HOMES[name].partition('.')[0]}"):
        raise ImportError(f"distrl.{name} is not part of distrl-client: install the distrl distribution")
    with garbage_collection_paused():
        return getattr(importlib.import_module(f"distrl.{_HOMES[name]}"), name)
