"""The bounded history of policy files in a run's `policies/` directory."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot

# `step`: evaluated and periodically saved policies. `resumed`: policy.msgpack as a resume found it.
Series = Literal["step", "resumed"]

_SERIES_FILE_NAME = re.compile(r"(step|resumed)-(\d+)-v(\d+)\.msgpack")


def get_task(snapshot: Snapshot) -> str | None:
    """Return the id of the task that `snapshot` was scored on."""
    return snapshot.origin.get("evaluation", {}).get("task")


def read_policy(path: Path, warn: Callable[[str], None]) -> Snapshot | None:
    """Return None if `path` is missing or corrupt. A corrupt file is reported, and renamed to *.damaged."""
    if not path.exists():
        return None
    try:
        return Snapshot.load(path)
    except InputError as error:
        damaged_path = path.replace(path.with_suffix(".damaged"))
        warn(f"{error}; it was renamed to {damaged_path.name}")
        return None


class PolicyHistory:
    """Keeps up to `max_file_count` files of each series, and as many best policies: one for each task."""

    def __init__(self, directory: Path, max_file_count: int, warn: Callable[[str], None]) -> None:
        self._directory, self._max_file_count, self._warn = directory, max_file_count, warn

    def add_policy(self, series: Series, snapshot: Snapshot) -> None:
        step_count = snapshot.origin.get("steps", 0)
        path = self._directory / f"{series}-{step_count:09d}-v{snapshot.version}.msgpack"
        if "scores" in snapshot.origin or not path.exists():
            self._write_policy(path, snapshot)
        self._thin_series(series, path)

    def set_best(self, task: str, snapshot: Snapshot) -> None:
        self._write_policy(path := self._get_best_path(task), snapshot)
        other_paths = [other_path for other_path in self._list_best_paths() if other_path != path]
        for old_path in other_paths[self._max_file_count - 1 :]:
            old_path.unlink()

    def read_best(self, task: str) -> Snapshot | None:
        return read_policy(self._get_best_path(task), self._warn)

    def read_newest_best(self) -> Snapshot | None:
        return next(self._read_valid_policies(self._list_best_paths()), None)

    def read_highest_scored(self, task: str) -> Snapshot | None:
        paths = [path for _, _, path in self._list_series("step") + self._list_series("resumed")]
        policies = (policy for policy in self._read_valid_policies(paths) if get_task(policy) == task)
        return max(policies, key=lambda policy: policy.origin["scores"]["return_mean"], default=None)

    def read_most_trained(self) -> Snapshot | None:
        paths = [path for _, _, path in reversed(self._list_series("step"))]
        return next(self._read_valid_policies(paths), None)

    def get_max_version(self) -> int:
        return max((version for _, version, _ in self._list_series("step")), default=-1)

    def _write_policy(self, path: Path, snapshot: Snapshot) -> None:
        self._directory.mkdir(exist_ok=True)
        snapshot.save(path)

    def _thin_series(self, series: Series, new_path: Path) -> None:
        """Delete the files whose neighbours are closest, so that the rest span the whole run."""
        entries = self._list_series(series)
        while len(entries) > self._max_file_count:
            step_counts = [0] + [step_count for step_count, _, _ in entries]
            indices = [index for index, (_, _, path) in enumerate(entries[:-1]) if path != new_path]
            _, index = min((step_counts[index + 2] - step_counts[index], index) for index in indices)
            entries.pop(index)[2].unlink()

    def _list_series(self, series: Series) -> list[tuple[int, int, Path]]:
        """Return each file's step count, version and path, in ascending order."""
        matches = ((_SERIES_FILE_NAME.fullmatch(path.name), path) for path in self._directory.glob("*"))
        return sorted(
            (int(match[2]), int(match[3]), path) for match, path in matches if match and match[1] == series
        )

    def _get_best_path(self, task: str) -> Path:
        return self._directory / f"best-{task}.msgpack"

    def _list_best_paths(self) -> list[Path]:
        """Return the newest first."""
        paths = self._directory.glob(f"best-*-{'[0-9a-f]' * 8}.msgpack")
        return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)

    def _read_valid_policies(self, paths: list[Path]) -> Iterator[Snapshot]:
        return filter(None, (read_policy(path, self._warn) for path in paths))
