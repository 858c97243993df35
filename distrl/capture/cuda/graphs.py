"""Captures consecutive updates as one CUDA graph."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from functools import cache

import torch

from distrl.capture.cuda.forking import fork_streams
from distrl.capture.recording import Tensors, UpdateFunction, run_detached
from distrl.capture.verification import Launch


@cache
def _get_branch_stream(index: int) -> torch.cuda.Stream:
    """All graphs share these, because cuBLAS keeps a workspace for each stream that it has run on."""
    return torch.cuda.Stream(priority=-2)  # Each priority has its own pool, so no other stream is this one.


def capture_graph(
    function: UpdateFunction,
    batches: Sequence[Tensors],
    phases: Sequence[Hashable],
    stream_count: int,
    origin: torch.cuda.Stream,
) -> Launch:
    """Return a function that runs one update for each batch. Each phase must have run before.

    Graphs that share an `origin` must be destroyed together, as that may free its cuBLAS workspace.
    """
    graph, branches = torch.cuda.CUDAGraph(), list(map(_get_branch_stream, range(stream_count)))
    # Under `runner=processes`, other threads may free pinned memory meanwhile.
    capture = torch.cuda.graph(graph, stream=origin, capture_error_mode="thread_local")
    with capture, fork_streams(branches) if stream_count > 1 else nullcontext():
        outputs = run_detached(function, batches, phases)

    def replay() -> list[Tensors]:
        graph.replay()
        return outputs

    return replay
