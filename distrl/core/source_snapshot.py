"""Makes a run's child processes import users' modules as they were when the run started."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from distrl.core.codec import decode

# The path of a file that maps the resolved path of each source file to its bytes.
SOURCE_SNAPSHOT_VARIABLE = "DISTRL_SOURCE_SNAPSHOT"


def install_source_snapshot() -> None:
    """Call in a new process, before it imports users' code. `__file__` keeps its value, for data files."""
    with suppress(KeyError, FileNotFoundError):  # The process does not belong to a live run.
        sources = decode(Path(os.environ[SOURCE_SNAPSHOT_VARIABLE]).read_bytes())
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _SnapshotFinder(sources))


class _SnapshotFinder:
    def __init__(self, sources: dict[bytes, bytes]) -> None:
        self._sources = sources
        self._file_names = {Path(os.fsdecode(path)).name for path in sources}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and (file := Path(spec.origin)).name in self._file_names:
            source = self._sources.get(os.fsencode(file.resolve()))
            if source is not None and source != file.read_bytes():
                spec.loader = _SnapshotLoader(name, spec.origin, source)
        return spec


class _SnapshotLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        """Bypass the bytecode cache, which belongs to the edited file."""
        return compile(self._source, self.path, "exec", dont_inherit=True)
