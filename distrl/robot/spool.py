"""Batches on the robot's disk, one to a file, until the learner has acknowledged them."""

import fcntl
import logging
import os
import re
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distrl.core import codec
from distrl.core.errors import InputError
from distrl.core.files import FileFormat
from distrl.robot.batch import Batch

_FORMAT = FileFormat("distrl spooled batch", 1)
_FILE_NAME = re.compile(r"(\d+)-(\d+)-(\d+)-(\d+)\.batch")
_BLOCK_BYTES = 4096  # What even the smallest file takes of a disk.

log = logging.getLogger(__name__)


@dataclass(frozen=True, order=True)
class _Entry:
    number: int
    session: int
    index: int
    steps: int
    size: int

    @property
    def name(self) -> str:
        return f"{self.number:012d}-{self.session}-{self.index}-{self.steps}.batch"


class Spool:
    """One thread adds batches and another sends them. Raises BlockingIOError if the folder is in use."""

    def __init__(self, folder: Path, max_bytes: float) -> None:
        self.folder, self._max_bytes = folder, max_bytes
        folder.mkdir(parents=True, exist_ok=True)
        self._directory = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(self._directory)
            raise
        found = ((_FILE_NAME.fullmatch(path.name), path) for path in folder.iterdir())
        entries = sorted(
            _Entry(int(name[1]), int(name[2]), int(name[3]), int(name[4]), _on_disk(path.stat().st_size))
            for name, path in found
            if name
        )
        self.steps = sum(entry.steps for entry in entries)
        self.dropped_steps = 0
        self._bytes = sum(entry.size for entry in entries)
        self._first_new_number = self._next_number = entries[-1].number + 1 if entries else 0
        self._unsent, self._unacknowledged = deque(entries), deque[_Entry]()
        self._unsynced: list[Path] = []
        self._is_dropping = False
        self._lock = threading.Lock()  # Never held during a call to the disk.

    def add(self, batch: Batch) -> None:
        """Without room, the batch is dropped, counted and reported."""
        data = _FORMAT.seal(batch.encode())
        entry = _Entry(self._next_number, batch.session, batch.index, len(batch), _on_disk(len(data)))
        path = self.folder / entry.name
        try:
            if self._bytes + entry.size > self._max_bytes:
                raise OSError(f"it has reached its limit of {self._max_bytes / 1e6:g} MB")
            path.write_bytes(data)
        except OSError as error:
            with suppress(OSError):
                path.unlink()
            if not self._is_dropping:
                log.warning("The spool %s is full, so steps are being dropped: %s", self.folder, error)
            self._is_dropping = True
            with self._lock:
                self.dropped_steps += entry.steps
            return
        self._next_number += 1
        self._is_dropping = False
        self._unsynced.append(path)
        with self._lock:
            self.steps += entry.steps
            self._bytes += entry.size
            self._unsent.append(entry)

    def sync(self) -> None:
        """Makes the batches that are still here outlast a power cut. On a good link none is, by the time
        this is called, which spares a memory card's cells."""
        paths, self._unsynced = self._unsynced, []
        for path in paths:
            with suppress(FileNotFoundError), path.open("rb") as file:
                os.fsync(file.fileno())
                os.fsync(self._directory)

    def next_unsent(self) -> bytes | None:
        while self._unsent:
            entry = self._unsent.popleft()
            try:
                frame = _FORMAT.read(self.folder / entry.name)
                if entry.number < self._first_new_number:
                    self._check_name(entry, frame)
            except InputError as error:
                self._set_aside(entry, "unreadable", error)
            else:
                self._unacknowledged.append(entry)
                return frame
        return None

    def acknowledge(self, session: int, end: int) -> bool:
        """Removes the oldest batch that was sent, if it is the one meant."""
        entry = self._unacknowledged[0] if self._unacknowledged else None
        if not entry or (entry.session, entry.index + entry.steps) != (session, end):
            return False
        (self.folder / entry.name).unlink(missing_ok=True)
        self._forget(self._unacknowledged.popleft())
        return True

    def discard_refused(self, reason: str) -> None:
        """Set aside the oldest unacknowledged batch, which would otherwise block every later start."""
        if self._unacknowledged:
            self._set_aside(self._unacknowledged.popleft(), "refused", f"the learner refused them: {reason}")

    def rewind(self) -> None:
        """For a new connection: what was not acknowledged is sent again."""
        while self._unacknowledged:
            self._unsent.appendleft(self._unacknowledged.pop())

    def close(self) -> None:
        directory, self._directory = self._directory, -1
        if directory >= 0:
            os.close(directory)

    def _check_name(self, entry: _Entry, frame: bytes) -> None:
        """A batch under a corrupt name could never be acknowledged, and would block all later ones."""
        batch = Batch.of(codec.decode(frame))
        if (batch.session, batch.index, len(batch)) != (entry.session, entry.index, entry.steps):
            raise InputError(f"the name of {self.folder / entry.name} does not match its content")

    def _set_aside(self, entry: _Entry, suffix: str, reason: object) -> None:
        log.warning("%d steps are lost: %s", entry.steps, reason)
        with suppress(OSError):
            (self.folder / entry.name).rename(self.folder / f"{entry.name}.{suffix}")
        self._forget(entry, dropped=True)

    def _forget(self, entry: _Entry, dropped: bool = False) -> None:
        with self._lock:
            self.steps -= entry.steps
            self._bytes -= entry.size
            self.dropped_steps += entry.steps * dropped


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES
