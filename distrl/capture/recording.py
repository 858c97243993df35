"""What the recorders share: a dispatch mode, and the tensors that an operator reads and writes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from distrl.capture.errors import CaptureError

Tensors = dict[str, Tensor]
UpdateFunction = Callable[[Tensors, Hashable], Tensors]  # From a batch and a phase to the outputs.

aten = torch.ops.aten


class Recorder(TorchDispatchMode):
    """A subclass receives each aten operator in `record_view` or `record_kernel`, and returns its result."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch imports its compiler, which takes over a second.

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(op.tags):
            raise CaptureError(f"the update depends on a tensor's value ({op})")
        if op is aten.lift_fresh.default:  # A literal, which the update may then change in place.
            return self.record_kernel(aten.clone.default, args, {})
        if op.is_view or torch.Tag.inplace_view in op.tags or op is aten._unsafe_view.default:
            return self.record_view(op, args, kwargs or {})
        return self.record_kernel(op, args, kwargs or {})

    def record_view(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return op(*args, **kwargs)

    def record_kernel(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def run_detached(
    function: UpdateFunction, batches: Sequence[Tensors], phases: Sequence[Hashable]
) -> list[Tensors]:
    """Run an update on each batch. An output with its autograd graph would tie the weights to a stream."""
    return [
        {name: output.detach() for name, output in function(batch, phase).items()}
        for batch, phase in zip(batches, phases, strict=True)
    ]


def iterate_tensors(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_tensors(item)


def get_written_tensors(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """Return the arguments that `op` changes in place."""
    formals = op._schema.arguments
    given = dict(zip((formal.name for formal in formals), args, strict=False)) | kwargs
    names = [formal.name for formal in formals if formal.alias_info and formal.alias_info.is_write]
    if op in (aten.native_batch_norm.default, aten.cudnn_batch_norm.default):  # Their schemas omit it.
        names += ["running_mean", "running_var"]
    return list(iterate_tensors([given.get(name) for name in names]))


def get_storage_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def view_storage(tensor: Tensor) -> Tensor:
    """Return the whole storage of `tensor` as a vector of its dtype, detached from autograd."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())
