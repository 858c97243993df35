"""Parameters as views of one flat buffer, so that an optimiser step or a Polyak update is one kernel."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from distrl.capture.recording import get_storage_address

# The CPU's kernels have no launch cost to save, and would only pay for concatenating the gradients.
FLAT_DEVICE_TYPES = ("cuda",)
_ALIGNMENT = 4  # Elements. cuBLAS needs 16-byte aligned operands for its fastest kernels.


def uses_flat_layout(tensor: Tensor) -> bool:
    return tensor.device.type in FLAT_DEVICE_TYPES


def can_flatten(parameters: Sequence[Tensor]) -> bool:
    """Return False also if another optimiser has flattened any of them, as its buffer would go stale."""
    return all(
        uses_flat_layout(parameter) and parameter.dtype == torch.float32 and not hasattr(parameter, "is_flat")
        for parameter in parameters
    )


def concatenate_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Return a flat copy. Tensors of equal shapes always get the same layout."""
    return torch.cat([tensor.reshape(-1) for tensor in _sort_for_alignment(tensors)])


def flatten_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Move the tensors into one buffer, of which each becomes a view, and return the buffer."""
    buffer, ordered = (
        concatenate_tensors([tensor.detach() for tensor in tensors]),
        _sort_for_alignment(tensors),
    )
    for tensor, part in zip(ordered, buffer.split([tensor.numel() for tensor in ordered]), strict=True):
        tensor.data = part.view_as(tensor)
        tensor.is_flat = True  # type: ignore[attr-defined]
    return buffer


def stack_parameters(parameters: Sequence[Tensor]) -> Tensor:
    """Like `torch.stack`, but a view if the parameters are evenly spaced in one buffer."""
    offsets = [int(parameter.storage_offset()) for parameter in parameters]
    strides = {second - first for first, second in pairwise(offsets)}
    if len(set(map(get_storage_address, parameters))) == len(strides) == 1 and min(strides) > 0:
        return _StackedView.apply(min(strides), *parameters)
    return torch.stack(list(parameters))


class _StackedView(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stride: int, first: Tensor, *others: Tensor) -> Tensor:
        return first.detach().as_strided((1 + len(others), *first.shape), (stride, *first.stride()))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradients[0].unbind()


def _sort_for_alignment(tensors: Sequence[Tensor]) -> list[Tensor]:
    return sorted(tensors, key=lambda tensor: tensor.numel() % _ALIGNMENT > 0)
