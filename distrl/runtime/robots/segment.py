"""One file of a journal: the spaces, then a record for each batch. Nothing in it is ever rewritten."""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from distrl.core import codec
from distrl.core.errors import InputError
from distrl.core.files import FileFormat, write_atomically
from distrl.core.spaces import Spaces
from distrl.robot import protocol
from distrl.robot.batch import Batch

_HEADER = FileFormat("distrl journal", 1)
_HEADER_LENGTH = struct.Struct("<I")
_MARK = b"\xc1drl"  # Lets a reader find the next record after damage.
_PREFIX = struct.Struct("<4sII")  # The mark, then the length and the CRC-32 of the rest.
_LABEL = struct.Struct(f"<QQI{protocol.NAME_LENGTH}s")
_SEARCH_BYTES = 1 << 16


@dataclass(frozen=True)
class Record:
    """A batch as its robot sent it, with what has to be known of it without decoding it."""

    session: int
    index: int
    steps: int
    robot: str
    frame: bytes

    def batch(self) -> Batch:
        return Batch.of(codec.decode(self.frame))

    def to_bytes(self) -> bytes:
        body = _LABEL.pack(self.session, self.index, self.steps, self.robot.encode()) + self.frame
        return _PREFIX.pack(_MARK, len(body), zlib.crc32(body)) + body


def create(path: Path, spaces: Spaces) -> None:
    header = _HEADER.seal(spaces.to_data())
    write_atomically(path, _HEADER_LENGTH.pack(len(header)) + header)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def get_path(directory: Path, number: int) -> Path:
    return directory / f"{number:06d}.steps"


def list_numbers(directory: Path) -> list[int]:
    return sorted(int(path.stem) for path in directory.glob(f"{'[0-9]' * 6}.steps"))


def read_spaces(path: Path) -> Spaces | None:
    """Return None if the header is unreadable, which `read_records` reports."""
    try:
        with path.open("rb") as file:
            return _read_header(file)
    except OSError:
        return None


def read_records(
    path: Path, start: int = 0, stop: int | None = None, warn: Callable[[str], object] = len
) -> Iterator[tuple[Record, int]]:
    """The sound records between two offsets, each with the offset of its end."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            stop = size if stop is None else min(stop, size)
            if not start and _read_header(file):
                start = file.tell()
            elif not start:
                start = _next_mark(file, 0, stop)
                warn(f"the header of {path} is corrupt, and its records are read without it")
            while start < stop:
                file.seek(start)
                if record := _read_record(file):
                    start = file.tell()
                    yield record, start
                else:
                    damaged_at, start = start, _next_mark(file, start + 1, stop)
                    warn(
                        f"{start - damaged_at:,} bytes of {path} are unfinished or damaged, and are left out"
                    )
    except OSError as error:
        warn(f"cannot read {path}: {error.strerror}")


def _read_header(file: BinaryIO) -> Spaces | None:
    try:
        length = min(_HEADER_LENGTH.unpack(file.read(_HEADER_LENGTH.size))[0], protocol.MAX_ROBOT_FRAME_BYTES)
        return Spaces.from_data(_HEADER.unseal(file.read(length)))
    except (InputError, struct.error):
        return None


def _read_record(file: BinaryIO) -> Record | None:
    mark, length, checksum = _PREFIX.unpack(file.read(_PREFIX.size).ljust(_PREFIX.size, b"\0"))
    if mark != _MARK or not 0 < length - _LABEL.size <= protocol.MAX_ROBOT_FRAME_BYTES:
        return None
    body = file.read(length)
    if len(body) != length or zlib.crc32(body) != checksum:
        return None
    session, index, steps, robot = _LABEL.unpack_from(body)
    return Record(session, index, steps, robot.rstrip(b"\0").decode(), body[_LABEL.size :])


def _next_mark(file: BinaryIO, start: int, stop: int) -> int:
    for offset in range(start, stop, _SEARCH_BYTES):
        file.seek(offset)
        if (found := file.read(_SEARCH_BYTES + len(_MARK)).find(_MARK)) >= 0:
            return min(offset + found, stop)
    return stop
