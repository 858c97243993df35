"""Finds the modules that the driver has imported and that are not installed, and freezes their source."""

import os
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from distrl.core import codec
from distrl.core.source_snapshot import SOURCE_SNAPSHOT_VARIABLE

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_MAX_UNIMPORTED_FILES = 2000  # For each directory that is searched.
_MAX_UNIMPORTED_FILE_BYTES = 1_000_000


def find_user_modules() -> dict[Path, list[Path]]:
    """The file or directory of each top-level module, with the files that were imported from it."""
    modules = defaultdict(list)
    for name, module in list(sys.modules.items()):
        top_name = name.partition(".")[0]
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and top_name not in ("distrl", "__main__") and not _is_installed(file):
            path = Path(file).absolute()
            root = (path, *path.parents)[: name.count(".") + 1 + (path.stem == "__init__")][-1]
            if root.name.partition(".")[0] == top_name:  # Not so for a script, which travels by value.
                modules[root].append(path)
    return dict(modules)


@contextmanager
def freeze_user_sources() -> Iterator[None]:
    """Make processes that start in this block import the current source, even if a file is edited later."""
    if SOURCE_SNAPSHOT_VARIABLE in os.environ:  # A sweep has frozen it for all its runs.
        yield
        return
    with tempfile.NamedTemporaryFile(prefix="distrl-sources-") as snapshot_file:
        snapshot_file.write(codec.encode(_read_user_sources()))
        snapshot_file.flush()
        os.environ[SOURCE_SNAPSHOT_VARIABLE] = snapshot_file.name
        try:
            yield
        finally:
            os.environ.pop(SOURCE_SNAPSHOT_VARIABLE, None)


def _read_user_sources() -> dict[bytes, bytes]:
    """Also read the modules beside and below the imported ones, which `step` may import later."""
    modules = find_user_modules()
    imported_files = {file for files in modules.values() for file in files if file.suffix == ".py"}
    directories = {root.parent for root in modules} | {file.parent for file in imported_files}
    sources = {}
    for file in imported_files.union(*(islice(_find_sources(d), _MAX_UNIMPORTED_FILES) for d in directories)):
        with suppress(OSError):
            if file in imported_files or file.stat().st_size <= _MAX_UNIMPORTED_FILE_BYTES:
                sources[os.fsencode(file.resolve())] = file.read_bytes()
    return sources


def _find_sources(directory: Path) -> Iterator[Path]:
    yield from filter(Path.is_file, directory.glob("*.py"))
    for package_file in directory.glob("*/__init__.py"):
        if not package_file.parent.is_symlink():
            yield from _find_sources(package_file.parent)


def _is_installed(file: str) -> bool:
    is_in_library = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))  # noqa: PTH206
    return is_in_library or file.startswith(_STANDARD_LIBRARY)
