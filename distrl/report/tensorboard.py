"""Writes a run's TensorBoard events."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG
from tensorboard.plugins.hparams.summary_v2 import hparams_pb

from distrl.core.files import write_atomically
from distrl.report.events import EVENT_FILE_PREFIX, encode_record, event_files, read_records

_PURGED_EVENTS_FILE = "purged_events"  # TensorBoard ignores a name without "tfevents".


class TensorBoard:
    def __init__(self, folder: Path, steps_so_far: int) -> None:
        # The hyperparameter view merges runs of one name, and has room only for its beginning.
        self._name = f"{folder.resolve().name} in {folder.resolve().parent}"
        first_step = steps_so_far and steps_so_far + 1
        folder.mkdir(parents=True, exist_ok=True)
        for path in event_files(folder):
            with suppress(OSError):  # A full disk must not end a run by way of its curves.
                _purge_events(path, first_step)
        self._file = _get_next_event_file(folder).open("xb", buffering=0)
        self._write(0, file_version="brain.Event:2")
        # For a TensorBoard that has already read the purged events. It ignores a run's first such event, so
        # fresh runs write one too.
        self._write(first_step, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, values: dict[str, float], step: int) -> None:
        scalars = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._write(step, summary=Summary(value=scalars))

    def picture(self, tag: str, png: bytes, size: tuple[int, int], step: int) -> None:
        image = Summary.Image(width=size[0], height=size[1], colorspace=3, encoded_image_string=png)
        self._write(step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def settings(self, values: dict[str, str | float], step: int) -> None:
        """For the hyperparameter view."""
        self._write(step, summary=hparams_pb(values, trial_id=self._name))

    def close(self) -> None:
        self._file.close()

    def _write(self, step: int, **content: Any) -> None:
        record, size = encode_record(Event(wall_time=time.time(), step=step, **content)), self._file.tell()
        with suppress(OSError):
            if self._file.write(record) != len(record):  # TensorBoard would stop at the partial record.
                self._file.seek(size)
                self._file.truncate()


def _get_next_event_file(run_directory: Path) -> Path:
    """Files are read in the order of their names, so the timestamp increases even if the clock goes back."""
    names = [
        path.name.removeprefix(EVENT_FILE_PREFIX).partition(".")[0] for path in event_files(run_directory)
    ]
    timestamp = max([int(time.time()), *(int(name) + 1 for name in names if name.isdecimal())])
    return run_directory / f"{EVENT_FILE_PREFIX}{timestamp:010d}.distrl"


def _purge_events(path: Path, first_step: int) -> None:
    """Remove the summaries from `first_step` on, and the earlier settings.

    TensorBoard's default loader ignores `SessionLog.START`, and every loader shows a run's first settings.
    """
    kept_records: list[bytes] = []
    purged_records: list[bytes] = []
    for event, record in read_records(path):
        if not any(value.tag == SESSION_START_INFO_TAG for value in event.summary.value):
            is_purged = event.HasField("summary") and event.step >= first_step
            (purged_records if is_purged else kept_records).append(record)
    if purged_records:
        with path.with_name(_PURGED_EVENTS_FILE).open("ab") as file:
            file.writelines(purged_records)
    if sum(map(len, kept_records)) < path.stat().st_size:
        write_atomically(path, b"".join(kept_records))
