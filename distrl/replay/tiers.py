"""Bytes that begin in memory and go on in a scratch file."""

import os
import tempfile
from pathlib import Path
from typing import IO

import numpy as np

from distrl.core.errors import InputError, RunError


def open_scratch(folder: str) -> IO[bytes]:
    """The file has no name, so its room is given back however the process ends."""
    try:
        return tempfile.TemporaryFile(buffering=0, dir=Path(folder).expanduser())
    except OSError as error:
        raise InputError(
            f"the replay may outgrow replay.memory_bytes, and cannot go on in replay.folder={folder}: "
            f"{error.strerror}"
        ) from error


class Tiers:
    """Addresses below `memory_bytes` are in memory, and no piece straddles that line. Unwritten bytes are 0.

    The file is read and written rather than mapped: mapped pages would count as this process's memory, and
    a full disk would kill it with SIGBUS.
    """

    def __init__(self, total_bytes: int, memory_bytes: int, folder: str) -> None:
        self.memory = np.zeros(min(total_bytes, memory_bytes), np.uint8)
        self._folder = folder
        self._file = open_scratch(folder) if total_bytes > memory_bytes else None

    def read(self, addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """These pieces, end to end."""
        from distrl.replay.pieces import read_pieces  # A small replay of vectors need not wait for numba.

        return read_pieces(self.memory, self._file.fileno() if self._file else -1, addresses, sizes)

    def write(self, address: int, data: np.ndarray) -> None:
        if address < len(self.memory):
            self.memory[address : address + len(data)] = data
            return
        assert self._file
        try:
            rest, offset = data.data, address - len(self.memory)
            while rest:
                written = os.pwrite(self._file.fileno(), rest, offset)
                rest, offset = rest[written:], offset + written
        except OSError as error:
            raise RunError(
                f"cannot write the replay to {self._folder}: {error.strerror}. Make room there, or change "
                "replay.folder, replay.capacity or replay.memory_bytes, and resume the run"
            ) from error

    def close(self) -> None:
        if self._file:
            self._file.close()
