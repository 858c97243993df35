"""Compressed frames, whose sizes vary, packed into segments that are reused once their frames are evicted."""

import heapq
from dataclasses import dataclass

import numpy as np

from distrl.core.frames import Frames, largest_block
from distrl.replay.tiers import Tiers

PLACE = np.dtype([("address", np.int64), ("size", np.int32)], align=True)

_SMALLEST_SEGMENT_BYTES = 128 << 10
_FEWEST_FRAMES_PER_SEGMENT = 16


@dataclass
class _Segment:
    address: int
    used: int = 0
    youngest: int = 0  # The id of its youngest frame.


class FrameLog:
    """The frames of one image column. `example` is one of them."""

    def __init__(self, example: np.ndarray, capacity: int, memory_bytes: int, folder: str) -> None:
        self._shape, self._dtype = example.shape, example.dtype.name
        largest = largest_block(example.nbytes)
        size = self._segment_bytes = max(_SMALLEST_SEGMENT_BYTES, _FEWEST_FRAMES_PER_SEGMENT * largest)
        # Part of the oldest segment is evicted and part of the youngest is empty. A restored log can have
        # frames out of order, and so lag by a whole turn of the ring.
        most_segments = 2 * (capacity // (size // largest) + 2)
        self.tiers = Tiers(most_segments * size, memory_bytes // size * size, folder)
        self._segments: list[_Segment] = []
        self._free: list[int] = []  # A heap of addresses, so that memory is used before the disk.
        self.held_bytes = self.disk_bytes = 0

    def add(self, ids: np.ndarray, frames: Frames) -> np.ndarray:
        """Returns each frame's `PLACE`."""
        ends = frames.ends
        starts = ends - frames.sizes
        places = np.empty(len(frames), PLACE)
        places["size"] = frames.sizes
        first = 0
        while first < len(frames):
            segment = self._segment_with_room(frames.sizes[first])
            stop = int(ends.searchsorted(starts[first] + self._segment_bytes - segment.used, "right"))
            data, address = frames.data[starts[first] : ends[stop - 1]], segment.address + segment.used
            self.tiers.write(address, data)
            places["address"][first:stop] = address + starts[first:stop] - starts[first]
            segment.used += len(data)
            segment.youngest = max(segment.youngest, int(ids[stop - 1]))
            self._count(segment, len(data))
            first = stop
        return places

    def take(self, places: np.ndarray) -> Frames:
        sizes = places["size"].flatten()
        return Frames(self.tiers.read(places["address"].ravel(), sizes), sizes, self._shape, self._dtype)

    def evict(self, oldest: int) -> None:
        """Lets go of the frames with ids below `oldest`."""
        while self._segments and self._segments[0].youngest < oldest:
            segment = self._segments.pop(0)
            heapq.heappush(self._free, segment.address)
            self._count(segment, -segment.used)

    def _segment_with_room(self, size: int) -> _Segment:
        if not self._segments or self._segments[-1].used + size > self._segment_bytes:
            address = heapq.heappop(self._free) if self._free else len(self._segments) * self._segment_bytes
            self._segments.append(_Segment(address))
        return self._segments[-1]

    def _count(self, segment: _Segment, change: int) -> None:
        self.held_bytes += change
        self.disk_bytes += change if segment.address >= len(self.tiers.memory) else 0
