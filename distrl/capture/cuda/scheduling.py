"""Assigns kernels to streams, so that only those that use the same memory wait for each other."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from distrl.capture.recording import get_storage_address


@dataclass(frozen=True)
class _Access:
    kernel_index: int
    byte_range: range
    is_write: bool


class StreamScheduler:
    """Kernels are numbered in the order of `schedule_kernel` calls. A set of kernels is a bit mask."""

    def __init__(self, stream_count: int) -> None:
        self._completed: list[int] = []  # For each kernel: itself and all kernels that finish before it.
        self._last_kernels: list[int] = []  # For each stream in use.
        self._stream_count = stream_count
        self._accesses: defaultdict[int, list[_Access]] = defaultdict(list)

    def schedule_kernel(self, reads: Iterable[Tensor], writes: Iterable[Tensor]) -> tuple[int, list[int]]:
        """Return the next kernel's stream index, and the kernels on other streams that it has to wait for."""
        index = len(self._completed)
        dependencies = self._add_accesses(index, reads, False) | self._add_accesses(index, writes, True)
        dependencies.discard(index)
        required = 0
        for dependency in dependencies:
            required |= self._completed[dependency]
        stream_index = self._select_stream(required)
        if stream_index == len(self._last_kernels):
            self._last_kernels.append(index)
            completed = 0
        else:
            completed = self._completed[self._last_kernels[stream_index]]
        waits = []
        for dependency in sorted(dependencies, reverse=True):
            if not completed >> dependency & 1:
                waits.append(dependency)
                completed |= self._completed[dependency]
        self._completed.append(completed | 1 << index)
        self._last_kernels[stream_index] = index
        return stream_index, waits

    def add_results(self, results: Iterable[Tensor]) -> None:
        """Declare the tensors that the last kernel allocated."""
        self._add_accesses(len(self._completed) - 1, results, True)

    def _select_stream(self, required: int) -> int:
        """Prefer a stream that adds no dependency, then a new one, then the one that was used longest ago."""
        if free := [kernel for kernel in self._last_kernels if required >> kernel & 1]:
            return self._last_kernels.index(max(free))
        if len(self._last_kernels) < self._stream_count:
            return len(self._last_kernels)
        return self._last_kernels.index(min(self._last_kernels))

    def _add_accesses(self, kernel_index: int, tensors: Iterable[Tensor], is_write: bool) -> set[int]:
        """Return the earlier kernels whose accesses conflict with these."""
        conflicts = set()
        for tensor in tensors:
            span, accesses = _get_byte_range(tensor), self._accesses[get_storage_address(tensor)]
            conflicts |= {
                access.kernel_index
                for access in accesses
                if (is_write or access.is_write)
                and access.byte_range.start < span.stop
                and span.start < access.byte_range.stop
            }
            accesses.append(_Access(kernel_index, span, is_write))
        return conflicts


def _get_byte_range(tensor: Tensor) -> range:
    last_element = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return range(tensor.data_ptr(), tensor.data_ptr() + (last_element + 1) * tensor.element_size())
