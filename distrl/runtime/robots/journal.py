"""Every step that robots have sent to a run, once each and in each session's order.

It is the run's store of those steps, and also the queue between the gateway and the learner. Each start of
the run writes a new file in `robots/journal`, so a record that a kill cut short is never written over.
"""

import logging
import os
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Spaces
from distrl.robot.batch import Batch
from distrl.robot.protocol import Refusal
from distrl.runtime.robots import segment
from distrl.runtime.robots.manifest import read_manifest, scan_segments, write_manifest
from distrl.runtime.robots.segment import Record
from distrl.runtime.run_folder import RunFolder

Position = tuple[int, int]  # A file's number, and an offset in it.
START: Position = (0, 0)

_OWN, _SEED = Path("robots/journal"), Path("robots/seed")

log = logging.getLogger(__name__)


def read_journal(run: str | os.PathLike[str]) -> Iterator[Record]:
    """The batches that robots sent to a run, in the order of their arrival. Lost ones are logged."""
    return _read_directory(Path(run) / _OWN, log.warning)


class Journal:
    """Any thread may append. `spaces` has to be set before one does."""

    def __init__(self, run: Path, warn: Callable[[str], None]) -> None:
        self.spaces = _find_spaces(run, _files(run / _OWN))
        self.steps: Counter[str] = Counter()  # By robot.
        self.missing_steps = 0  # Taken, but dropped before they could be sent.
        self._run, self._directory, self._warn = run, run / _OWN, warn
        self._ends: dict[int, int] = {}  # For each session, the index after its last step.
        self._rewards = 0
        self._file: FileIO | None = None
        self._failure: OSError | None = None
        self._lock = threading.RLock()  # `close` saves the manifest while it holds this.
        for path in _files(self._directory):
            with suppress(OSError):  # The scan reports an unreadable file.
                segment.sync(path)  # What a killed run wrote last is about to be acknowledged.
        expected_counts = read_manifest(self._directory, warn)
        step_counts: Counter[int] = Counter()
        for number, record in scan_segments(self._directory, expected_counts, warn):
            if not self._rewards and record.session not in self._ends:
                with suppress(InputError):
                    self.check_rewards(record.batch())
            self._count(record)
            step_counts[number] += record.steps
        self._segment_step_counts = step_counts | Counter(expected_counts)
        self._numbers = segment.list_numbers(self._directory)
        self._first_new_number = max([0, *self._numbers, *expected_counts]) + 1
        self.end: Position = (self._first_new_number, 0)

    def advance_past(self, position: Position) -> None:
        """Number the new segments above a checkpoint's `position`, whose segment may have been deleted."""
        with self._lock:
            shift = position[0] + bool(position[1]) - self._first_new_number
            if shift <= 0:
                return
            self._warn(f"{segment.get_path(self._directory, position[0] - (not position[1]))} is missing")
            for index, number in reversed(list(enumerate(self._numbers))):
                if number >= self._first_new_number:
                    self._numbers[index] += shift
                    self._get_path(number).rename(self._get_path(number + shift))
                    self._segment_step_counts[number + shift] = self._segment_step_counts.pop(number)
            self._first_new_number += shift
            self.end = (self.end[0] + shift, self.end[1])

    def check_rewards(self, batch: Batch) -> None:
        """Chunks can be joined only if their reward vectors are equally long."""
        if (vectors := batch.steps.get("reward_vector")) is not None:
            self._rewards = self._rewards or vectors.shape[1]
            if vectors.shape[1] != self._rewards:
                raise Refusal(f"reward_vector should have {self._rewards} entries, as earlier ones had")

    def append(self, record: Record) -> None:
        """Ignores a record that it has. Only after `sync` may either kind be acknowledged."""
        with self._lock:
            self.check()
            end = self._ends.get(record.session, 0)
            if record.index + record.steps <= end:
                return
            if record.index < end:
                raise Refusal("a batch overlaps an earlier one")
            try:
                self._write(memoryview(record.to_bytes()))
            except OSError as error:
                self._failure = error
                raise
            self._count(record)
            self._segment_step_counts[self.end[0]] += record.steps

    def sync(self) -> None:
        try:
            with suppress(ValueError):  # Another thread has closed the segment.
                if file := self._file:
                    os.fsync(file.fileno())
        except OSError as error:
            self._failure = error
        self.check()

    def save_manifest(self) -> None:
        with self._lock:
            step_counts = dict(self._segment_step_counts)
        if step_counts:
            write_manifest(self._directory, step_counts)

    def check(self) -> None:
        """After one failed write the disk's state is unknown, so nothing more is promised."""
        if self._failure:
            raise OSError(self._failure.errno, f"the robots' journal: {self._failure.strerror}")

    def read(
        self, start: Position, stop: Position, warn: Callable[[str], object] = len
    ) -> Iterator[tuple[Record, Position]]:
        """Each record, with the position after it. `warn` is told of damage since the journal was opened."""
        for number in [number for number in self._numbers if start[0] <= number <= stop[0]]:
            offsets = start[1] if number == start[0] else 0, stop[1] if number == stop[0] else None
            is_new = number >= self._first_new_number
            for record, offset in segment.read_records(
                self._get_path(number), *offsets, warn if is_new else len
            ):
                yield record, (number, offset)

    def seed_spaces(self, source: Path) -> Spaces:
        """Those of the steps that `seed` gives."""
        if source.resolve() == self._run.resolve():
            raise InputError("robot.seed_from names the run itself, which already has its own steps")
        paths = _files(self._run / _SEED) or _all_files(source)
        if not paths:
            raise InputError(f"robot.seed_from: {source} is not a run folder with steps from robots")
        if not (spaces := _find_spaces(source, paths) or _find_spaces(self._run, paths)):
            raise InputError(f"robot.seed_from: no journal header or policy in {source} is readable")
        return spaces

    def seed(self, source: Path) -> Iterator[Record]:
        """Another run's steps, with those that seeded it. They are copied once, so that it can be removed."""
        folder = self._run / _SEED
        if not _files(folder):
            assert self.spaces
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            path, step_count = segment.get_path(draft, 1), 0
            segment.create(path, self.spaces)
            with path.open("ab") as file:
                for directory in (_SEED, _OWN):
                    for record in _read_directory(source / directory, self._warn):
                        file.write(record.to_bytes())
                        step_count += record.steps
            segment.sync(path)
            draft.rename(folder)
            write_manifest(folder, {1: step_count})
        yield from _read_directory(folder, self._warn)

    def close(self) -> None:
        with self._lock:
            if not self._failure:
                self.save_manifest()
            self._failure = self._failure or OSError(0, "it is closed")
            if self._file:
                self._file.close()

    def _get_path(self, number: int) -> Path:
        return segment.get_path(self._directory, number)

    def _write(self, data: memoryview) -> None:
        number, offset = self.end
        path = self._get_path(number)
        if self._file and not _is_intact(self._file, path, offset):
            self._warn(f"{path} was deleted, replaced or truncated during the run: steps go to a new segment")
            os.fsync(self._file.fileno())
            self._file.close()
            self._file, number = None, number + 1
            path = self._get_path(number)
        if not self._file:
            assert self.spaces
            path.parent.mkdir(parents=True, exist_ok=True)
            segment.create(path, self.spaces)
            for folder in path.parents[1], self._run:
                segment.sync(folder)
            self._file = FileIO(path, "a")
            self._numbers.append(number)
        while data:
            data = data[self._file.write(data) :]
        self.end = number, self._file.tell()

    def _count(self, record: Record) -> None:
        self.missing_steps += record.index - self._ends.get(record.session, 0)
        self._ends[record.session] = record.index + record.steps
        self.steps[record.robot] += record.steps


def _is_intact(file: FileIO, path: Path, expected_size: int) -> bool:
    """Whether `path` still names the open `file`, so that what is appended to it can be read back."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    return os.path.samestat(status, os.fstat(file.fileno())) and status.st_size == expected_size


def _read_directory(directory: Path, warn: Callable[[str], None]) -> Iterator[Record]:
    return (record for _, record in scan_segments(directory, read_manifest(directory, warn), warn))


def _find_spaces(run: Path, paths: list[Path]) -> Spaces | None:
    """Return the spaces in the first readable header of `paths`, or else those of the run's policy."""
    spaces = next(filter(None, map(segment.read_spaces, paths)), None)
    if paths and not spaces:
        for policy_path in (RunFolder(run).latest_policy, RunFolder(run).best_policy):
            with suppress(InputError):
                return Snapshot.load(policy_path).spaces
    return spaces


def _files(folder: Path) -> list[Path]:
    return [segment.get_path(folder, number) for number in segment.list_numbers(folder)]


def _all_files(run: Path) -> list[Path]:
    return _files(run / _SEED) + _files(run / _OWN)
