"""TensorBoard's event files: their records, and the curves in them."""

import logging
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from distrl.report.crc32c import compute_masked_crc32c

Curves = dict[str, np.ndarray]  # For each tag, [2, points]: steps and values.

EVENT_FILE_PREFIX = "events.out.tfevents."
_LOGGER = logging.getLogger("distrl")
_HEADER = struct.Struct("<8sI")  # The length of the data, and the length's checksum.
_FOOTER_BYTES = 4
_PLAUSIBLE_LENGTH = re.compile(rb"(?=...\x00{5})", re.S)  # Below 16 MB.


def event_files(folder: Path) -> list[Path]:
    """In the order in which TensorBoard reads them."""
    return sorted(folder.glob(f"{EVENT_FILE_PREFIX}*"))


def read_curves(folder: Path, prefixes: tuple[str, ...] = ("train/", "eval/", "run/")) -> Curves:
    """TensorBoard's own reader checks every byte in Python, which takes minutes for a sweep."""
    points: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for path in event_files(folder):
        for event, _ in read_records(path):
            step = event.step
            if event.session_log.status == SessionLog.START:  # A resumed run redoes what it had not saved.
                for curve in points.values():
                    curve[:] = [point for point in curve if point[0] < step]
            for value in event.summary.value:
                if (tag := value.tag).startswith(prefixes) and value.HasField("simple_value"):
                    points[tag].append((step, value.simple_value))
    return {tag: np.array(curve).T for tag, curve in points.items() if curve}


def encode_record(event: Event) -> bytes:
    data = event.SerializeToString()
    length = len(data).to_bytes(8, "little")
    footer = compute_masked_crc32c(data).to_bytes(_FOOTER_BYTES, "little")
    return _HEADER.pack(length, compute_masked_crc32c(length)) + data + footer


def read_records(path: Path) -> Iterator[tuple[Event, bytes]]:
    """Each valid event with its record. Corrupt records are skipped and reported.

    An incomplete last record is normal in a run that is still writing, or was killed.
    """
    content, start, corrupt_byte_count = path.read_bytes(), 0, 0
    while start + _HEADER.size <= len(content):
        length, length_crc = _HEADER.unpack_from(content, start)
        if compute_masked_crc32c(length) == length_crc:
            end = start + _HEADER.size + int.from_bytes(length, "little") + _FOOTER_BYTES
            if end > len(content):
                break
            record = content[start:end]
            data, footer = record[_HEADER.size : -_FOOTER_BYTES], record[-_FOOTER_BYTES:]
            if compute_masked_crc32c(data) == int.from_bytes(footer, "little"):
                yield Event.FromString(data), record
                start = end
                continue
        next_header = _PLAUSIBLE_LENGTH.search(content, start + 1)
        end = next_header.start() if next_header else len(content)
        start, corrupt_byte_count = end, corrupt_byte_count + end - start
    if corrupt_byte_count:
        _LOGGER.warning(f"{path} is corrupt: the curves omit {corrupt_byte_count:,} bytes of its records")
