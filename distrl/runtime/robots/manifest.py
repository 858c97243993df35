"""How many steps each journal segment has held, so that a deleted or truncated one is detected."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from distrl.core.errors import InputError
from distrl.core.files import FileFormat
from distrl.runtime.robots import segment
from distrl.runtime.robots.segment import Record

_FORMAT = FileFormat("distrl journal manifest", 1)


def read_manifest(directory: Path, warn: Callable[[str], None]) -> dict[int, int]:
    """Return a lower bound on the step count of each segment of `directory`, by segment number."""
    path = _get_manifest_path(directory)
    try:
        return dict(_FORMAT.read(path)) if path.exists() else {}
    except InputError as error:
        warn(f"{error}. No step is lost by this, but a truncated segment may go unreported")
        return {}


def write_manifest(directory: Path, step_counts: dict[int, int]) -> None:
    with suppress(OSError):  # The previous manifest is still a valid lower bound.
        _FORMAT.write(_get_manifest_path(directory), sorted(step_counts.items()))


def scan_segments(
    directory: Path, expected_counts: dict[int, int], warn: Callable[[str], None]
) -> Iterator[tuple[int, Record]]:
    """Yield every valid record with its segment number, and call `warn` once per incomplete segment."""
    for number in sorted({*segment.list_numbers(directory), *expected_counts}):
        path, step_count = segment.get_path(directory, number), 0
        problems: list[str] = []
        for record, _ in segment.read_records(path, warn=problems.append):
            step_count += record.steps
            yield number, record
        if (lost_count := expected_counts.get(number, 0) - step_count) > 0:
            problems.append(f"{lost_count:,} of the {expected_counts[number]:,} steps of {path} are lost")
        if problems:
            warn("; ".join([*problems[:-1][:3], problems[-1]]))


def _get_manifest_path(directory: Path) -> Path:
    """Beside the directory, so that it survives the directory's deletion."""
    return directory.with_suffix(".manifest")
