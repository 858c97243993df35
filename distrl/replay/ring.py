"""A ring of records of one size."""

import numpy as np

from distrl.replay.tiers import Tiers


class Ring:
    """The record `id` lives in the slot `id % capacity`. Slots that do not fit in memory are on disk.

    Every record is as likely to be drawn as any other, so none ever moves between the two.
    """

    def __init__(self, record: np.dtype, capacity: int, memory_bytes: int, folder: str) -> None:
        self._record, self._capacity, self._size = record, capacity, record.itemsize
        self._in_memory = min(capacity, memory_bytes // self._size) if self._size else capacity
        self.memory_bytes = self._in_memory * self._size
        self.tiers = Tiers(capacity * self._size, self.memory_bytes, folder)
        self._slots = self.tiers.memory.reshape(self._in_memory, self._size)

    def held_bytes(self, records: int) -> int:
        return records * self._size

    def disk_bytes(self, records: int) -> int:
        return max(0, records - self._in_memory) * self._size

    def take(self, ids: np.ndarray) -> np.ndarray:
        slots = self._slots_of(ids)
        if self._in_memory == self._capacity:
            data = self._slots.take(slots, axis=0)
        else:
            data = self.tiers.read(slots.ravel() * self._size, np.full(slots.size, self._size))
        return np.ndarray(ids.shape, self._record, data)

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Records, and the place of each id's among them. Unlike `take`, it copies only to reach the disk."""
        if self._in_memory == self._capacity:
            return self.tiers.memory.view(self._record), self._slots_of(ids)
        return self.take(ids), np.arange(len(ids))

    def put(self, ids: np.ndarray, records: np.ndarray) -> None:
        """Fastest where the ids are in runs."""
        slots = self._slots_of(ids)
        data = np.ascontiguousarray(records, self._record.base).view(np.uint8).reshape(len(ids), self._size)
        if self._in_memory == self._capacity:
            self._slots[slots] = data
            return
        begins_run = (np.diff(slots, prepend=-2) != 1) | (slots == self._in_memory)
        starts = np.flatnonzero(begins_run).tolist()
        for start, stop in zip(starts, [*starts[1:], len(slots)], strict=False):
            self.tiers.write(int(slots[start]) * self._size, data[start:stop].ravel())

    def _slots_of(self, ids: np.ndarray) -> np.ndarray:
        return ids - ids // self._capacity * self._capacity  # NumPy vectorises // but not %.
