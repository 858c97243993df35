"""Checkpoints on disk.

`checkpoints/000007/state.msgpack` holds everything but the replay, and is written first. Then come the
replay's pages that changed since the last checkpoint, in `checkpoints/pages/`, and last
`checkpoints/000007/replay.msgpack`, which lists every page that the shards need.
"""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError
from distrl.core.files import FileFormat

STATE = FileFormat("distrl checkpoint", 1)
REPLAY = FileFormat("distrl replay index", 1)
PAGE = FileFormat("distrl replay page", 1)

_STATE_FILE, _REPLAY_FILE = "state.msgpack", "replay.msgpack"


class Checkpoints:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._pages, self._warn = folder, folder / "pages", warn
        self._damaged: set[Path] = set()

    def newest_state(self) -> dict[str, Any] | None:
        """None if there is no valid checkpoint."""
        return self._newest(STATE, _STATE_FILE)

    @property
    def has_damage(self) -> bool:
        return bool(self._damaged)

    def is_before_first(self) -> bool:
        """Return whether a run has started here and saved nothing yet, not lost its checkpoints."""
        return self._folder.exists() and not any(self._folder.glob("*/*.msgpack"))

    def newest_replay(self) -> list[dict[str, Any]]:
        """The shards' states at the newest checkpoint that has them."""
        return self._newest(REPLAY, _REPLAY_FILE) or []

    def read_page(self, name: str) -> dict[str, Any] | None:
        try:
            return PAGE.read(self._pages / Path(name).name)
        except InputError as error:
            self._warn(f"{error}; its steps are left out of the replay")
            return None

    def write_state(self, state: dict[str, Any]) -> Path:
        """Begins a new checkpoint."""
        earlier = self._numbered()
        checkpoint = self._folder / f"{int(earlier[0].name) + 1 if earlier else 1:06d}"
        checkpoint.mkdir(parents=True)
        self._pages.mkdir(exist_ok=True)
        STATE.write(checkpoint / _STATE_FILE, state)
        return checkpoint

    def write_page(self, checkpoint: Path, shard: int, start: int, page: dict[str, Any]) -> str:
        name = f"{checkpoint.name}-{shard}-{start}.msgpack"
        PAGE.write(self._pages / name, page)
        return name

    def finish(self, checkpoint: Path, shards: list[dict[str, Any]], keep: int) -> None:
        """Makes the checkpoint whole, and only then prunes the older ones, to leave `keep` whole ones."""
        _flush_names(self._pages)
        REPLAY.write(checkpoint / _REPLAY_FILE, shards)
        _flush_names(checkpoint, self._folder)
        kept = [shards]
        numbered = self._numbered()
        for older in numbered[numbered.index(checkpoint) + 1 :]:
            listed = self._read(REPLAY, older / _REPLAY_FILE) if len(kept) < keep else None
            if listed is None:
                shutil.rmtree(older)
            else:
                kept.append(listed)
        needed = {name for listed in kept for shard in listed for name, _, _ in shard["pages"]}
        for page in self._pages.iterdir():
            if page.name not in needed:
                page.unlink()

    def _numbered(self) -> list[Path]:
        """Newest first."""
        found = [path for path in self._folder.glob("*") if path.name.isdecimal()]
        return sorted(found, key=lambda path: int(path.name), reverse=True)

    def _newest(self, file_format: FileFormat, name: str) -> Any:
        contents = (self._read(file_format, checkpoint / name) for checkpoint in self._numbered())
        return next((content for content in contents if content is not None), None)

    def _read(self, file_format: FileFormat, path: Path) -> Any:
        """None if the file was never written, or if its checkpoint is damaged."""
        # The replay's index is written last, so beside it nothing is absent by right.
        if path.parent in self._damaged or not (path.exists() or path.with_name(_REPLAY_FILE).exists()):
            return None
        try:
            return file_format.read(path)
        except InputError as error:
            self._damaged.add(path.parent)
            self._warn(f"{error}; using the checkpoint before it")
            return None


def _flush_names(*folders: Path) -> None:
    """After a power cut, the pruning must not have reached the disk before the new files' names."""
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
