"""Moves data to and from a GPU while earlier updates are still running on it. On a CPU it copies nothing."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch
from torch import Tensor

from distrl.capture.recording import Tensors


@cache
def _get_data_stream() -> torch.cuda.Stream:
    # Its high priority takes it from another pool than the streams of graphs.
    return torch.cuda.Stream(priority=-1)


def use_data_stream(device: torch.device) -> AbstractContextManager[None]:
    """Return the context in which to upload, sample and preprocess batches."""
    return torch.cuda.stream(_get_data_stream()) if device.type == "cuda" else nullcontext()


def hand_over(tensor: Tensor) -> None:
    """Make a tensor that was computed on the data stream safe to use on the current stream."""
    if tensor.is_cuda:
        torch.cuda.current_stream().wait_stream(_get_data_stream())
        tensor.record_stream(torch.cuda.current_stream())


def upload_array(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return the array on `device`. The result may share its memory, and must not be changed."""
    if isinstance(array, np.ndarray):
        with nullcontext() if array.flags.writeable else warnings.catch_warnings(action="ignore"):
            array = torch.from_numpy(array)  # It warns about read-only arrays, such as Ray's.
    return array if array.is_cpu and device.type == "cpu" else array.to(device, non_blocking=True)


class Download:
    """A copy of the tensors' values at this point of the current stream. Later work need not wait for it."""

    def __init__(self, tensors: Tensors) -> None:
        is_cuda = any(tensor.is_cuda for tensor in tensors.values())
        self._arrays = {
            name: tensor.detach().to("cpu", copy=True, non_blocking=True).numpy()
            if is_cuda
            else tensor.numpy(force=True).copy()
            for name, tensor in tensors.items()
        }
        self._event = torch.cuda.current_stream().record_event() if is_cuda else None

    def wait_for_arrays(self) -> dict[str, np.ndarray]:
        if not self._event:
            return self._arrays
        self._event.synchronize()
        return {name: array.copy() for name, array in self._arrays.items()}  # This frees the pinned memory.
