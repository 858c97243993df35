"""Imports what a run names: users' own code, as `module:attribute`, and the libraries that it needs."""

import gc
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from distrl.core.errors import InputError

_MANY_OBJECTS = 10_000


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Large libraries make millions of lasting objects. Searching them for garbage, again and again, is a
    third of the time that they take to load."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY_OBJECTS:
                gc.freeze()  # The pair makes the new objects old without looking at them.
                gc.unfreeze()
            gc.enable()


def import_module(name: str) -> ModuleType:
    """Imports a module that is installed or lies in the working directory."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        with garbage_collection_paused():
            return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"no module {name!r} is installed or in {Path.cwd()}") from error
        raise InputError(f"importing {name!r} failed:\n{traceback.format_exc()}") from error


def import_attribute(path: str) -> Any:
    module, _, attribute = path.partition(":")
    if not module or not attribute:
        raise InputError(f"{path!r} should have the form module:name")
    try:
        return getattr(import_module(module), attribute)
    except AttributeError as error:
        raise InputError(f"the module {module!r} has no {attribute!r}") from error
