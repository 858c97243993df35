"""Records an update as a list of aten operators, which another process can compile."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from distrl.capture.recording import (
    Recorder,
    Tensors,
    UpdateFunction,
    get_storage_address,
    get_written_tensors,
    iterate_tensors,
    view_storage,
)
from distrl.capture.verification import preserve_rng


@dataclass(frozen=True)
class Reference:
    """An input or an operator's result, and optionally a view of it: its shape, strides and offset."""

    index: int
    view: tuple[tuple[int, ...], tuple[int, ...], int] | None = None


@dataclass
class Program:
    """It can be pickled. Its inputs are a batch's columns, followed by the storages that the update uses."""

    inputs: dict[int, tuple[tuple[int, ...], torch.dtype, torch.device]] = field(default_factory=dict)
    # The operator's name, its arguments, its keyword arguments and the indices of its results.
    calls: list[tuple[str, Any, Any, list[int]]] = field(default_factory=list)
    outputs: dict[str, Reference] = field(default_factory=dict)

    def run(self, *inputs: Tensor, rewrites: dict[str, Callable[..., Any]]) -> list[Tensor]:
        """Return the outputs. `rewrites` replaces operators by name."""
        values = dict(zip(self.inputs, inputs, strict=True))

        def resolve(reference: Reference) -> Tensor:
            value = values[reference.index]
            return value.as_strided(*reference.view) if reference.view else value

        for name, args, kwargs, indices in self.calls:
            op: Any = rewrites.get(name) or reduce(getattr, name.split("."), torch.ops)
            args, kwargs = tree_map_only(Reference, resolve, (args, kwargs))
            values.update(zip(indices, iterate_tensors(op(*args, **kwargs)), strict=True))
        return [resolve(reference) for reference in self.outputs.values()]


class Recording(Recorder):
    """Runs the update once and undoes its effects, which also lets libraries initialise before a capture."""

    def __init__(self, function: UpdateFunction, batch: Tensors, phase: Hashable) -> None:
        super().__init__()
        self.program = Program()
        self.storages: list[Tensor] = []  # The program's inputs that follow the batch's columns.
        self._references: dict[Hashable, Reference] = {}
        self._storage_indices: dict[int, int] = {}
        self._result_indices: dict[int, int] = {}  # By address: the result that first had each storage.
        self._values: list[Tensor] = []  # Holding them keeps their addresses unique.
        self._backups: dict[int, Tensor] = {}
        for column in batch.values():
            self._declare_input(self._add_result(column))
        with preserve_rng(next(iter(batch.values())).device), self:
            outputs = function(batch, phase)
        self.program.outputs = {name: self._find_reference(output) for name, output in outputs.items()}
        self.state = [self._values[index] for index in self._backups]  # The storages that it changes.
        for index, backup in self._backups.items():
            self._values[index].copy_(backup)
        self._values.clear()
        self._backups.clear()

    def record_view(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if get_storage_address(args[0]) not in self._result_indices:
            return op(*args, **kwargs)  # `_find_reference` derives a view of an input from its strides.
        return self._record_call(op, args, kwargs)

    def record_kernel(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        for tensor in get_written_tensors(op, args, kwargs):
            if get_storage_address(tensor) not in self._result_indices:
                index = self._find_reference(tensor).index
                if index not in self._backups:
                    self._backups[index] = self._values[index].clone()
        return self._record_call(op, args, kwargs)

    def _record_call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        references, keyword_references = tree_map_only(Tensor, self._find_reference, (args, kwargs))
        result = op(*args, **kwargs)
        self.program.calls.append(
            (str(op), references, keyword_references, list(map(self._add_result, iterate_tensors(result))))
        )
        return result

    def _add_result(self, tensor: Tensor) -> int:
        index, address = len(self._values), get_storage_address(tensor)
        self._values.append(tensor)
        if address not in self._storage_indices:
            self._references[_identify_view(tensor)] = Reference(index)
            self._result_indices.setdefault(address, index)
        return index

    def _declare_input(self, index: int) -> None:
        tensor = self._values[index]
        self.program.inputs[index] = tuple(tensor.shape), tensor.dtype, tensor.device

    def _find_reference(self, tensor: Tensor) -> Reference:
        if reference := self._references.get(_identify_view(tensor)):
            return reference
        address = get_storage_address(tensor)
        index = self._result_indices.get(address, self._storage_indices.get(address))
        if index is None:
            index = self._storage_indices[address] = len(self._values)
            self.storages.append(view_storage(tensor))
            self._values.append(self.storages[-1])
            self._declare_input(index)
        if _identify_view(tensor) == _identify_view(self._values[index]):
            return Reference(index)
        return Reference(index, (tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())))


def _identify_view(tensor: Tensor) -> Hashable:
    return get_storage_address(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
