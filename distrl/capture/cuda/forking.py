"""Spreads the kernels of a CUDA graph over several streams while it is captured.

A small kernel has a fixed latency, so a small update takes as long as its longest chain of kernels.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from distrl.capture.cuda.scheduling import StreamScheduler
from distrl.capture.recording import Recorder, get_written_tensors, iterate_tensors


class _Fork(Recorder):
    def __init__(self, streams: Sequence[torch.cuda.Stream]) -> None:
        super().__init__()
        self._streams, self._scheduler = streams, StreamScheduler(len(streams))
        self._events: list[torch.cuda.Event] = []
        # The allocator knows nothing of these streams, so no memory may be freed during the capture.
        self._tensors: list[Any] = []

    def record_kernel(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        writes = get_written_tensors(op, args, kwargs)
        return self.launch_kernel(
            lambda _: op(*args, **kwargs), list(iterate_tensors([args, kwargs])), writes
        )

    def launch_kernel(
        self, launch: Callable[[torch.cuda.Stream], Any], reads: list[Tensor], writes: list[Tensor]
    ) -> Any:
        stream_index, waits = self._scheduler.schedule_kernel(reads, writes)
        stream = self._streams[stream_index]
        for kernel_index in waits:
            stream.wait_event(self._events[kernel_index])
        with torch.cuda.stream(stream):
            result = launch(stream)
        self._events.append(stream.record_event())
        self._scheduler.add_results(iterate_tensors(result))
        self._tensors.append([tensor.untyped_storage() for tensor in iterate_tensors([reads, result])])
        return result


@contextmanager
def fork_streams(streams: Sequence[torch.cuda.Stream]) -> Iterator[None]:
    """Run each kernel in the context on one of `streams`, and join them to the current stream at the end."""
    origin, fork = torch.cuda.current_stream(), _Fork(streams)
    for stream in streams:
        stream.wait_stream(origin)
    # Inductor's Triton kernels bypass the dispatcher.
    runtime = sys.modules.get("torch._inductor.runtime.triton_heuristics")
    try:
        with fork, _intercept_triton(runtime.CachingAutotuner, fork) if runtime else nullcontext():
            yield
    finally:  # A capture cannot end with a stream unjoined.
        for stream in streams:
            origin.wait_stream(stream)


def _intercept_triton(launcher_class: Any, fork: _Fork) -> Any:
    run = launcher_class.run

    def run_on_stream(kernel: Any, *args: Any, stream: int, **kwargs: Any) -> Any:
        arguments = dict(zip(kernel.triton_meta["signature"], args, strict=False))
        reads: list[Tensor] = []
        writes: list[Tensor] = []
        for name, value in arguments.items():
            if isinstance(value, Tensor):
                is_read_only = name.startswith("in_ptr") and name not in kernel.mutated_arg_names
                (reads if is_read_only else writes).append(value)
        return fork.launch_kernel(
            lambda selected: run(kernel, *args, stream=selected.cuda_stream, **kwargs), reads + writes, writes
        )

    return patch.object(launcher_class, "run", run_on_stream)
