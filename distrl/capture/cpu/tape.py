"""Records the kernels that a function of fixed tensors runs on a CPU, and repeats them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from distrl.capture.cpu.assembly import assemble, start_threads
from distrl.capture.cpu.lowering import lower
from distrl.capture.cpu.program import Instruction
from distrl.capture.cpu.torch_calls import Call, is_in_place, torch_call
from distrl.capture.recording import (
    Recorder,
    get_storage_address,
    get_written_tensors,
    iterate_tensors,
    view_storage,
)

aten = torch.ops.aten

_READING_ONLY_SHAPES = (aten.ones_like.default, aten.new_zeros.default)
_TORCH_GRAIN = 32_768  # Torch shares out the work on tensors of this many values.


@dataclass(frozen=True)
class _Kernel:
    steps: Sequence[Instruction | Call]
    reads: set[int]  # Addresses of storages, as are `makes`.
    makes: set[int]
    has_effects: bool  # It changes a tensor in place, or draws random numbers.
    by_torch: bool
    wakes_torch_threads: bool


class Tape(Recorder):
    """Notes each op as steps that write where its first run wrote. Views need no step at all."""

    def __init__(self, function: Callable[[], dict[str, Tensor]]) -> None:
        super().__init__()
        self._function = function
        self._kernels: list[_Kernel] = []
        self._calls: list[Call] = []
        self._outputs: dict[str, Tensor] | None = None
        self._written: dict[int, Tensor] = {}

    @property
    def state(self) -> list[Tensor]:
        """The storages that outlive the function and that it changes in place."""
        made = {storage for kernel in self._kernels for storage in kernel.makes}
        return [view_storage(tensor) for storage, tensor in self._written.items() if storage not in made]

    def __call__(self) -> dict[str, Tensor]:
        if self._outputs is None:
            with self:
                outputs = self._function()
            self._outputs = {name: output.detach() for name, output in outputs.items()}
            wanted = _storages(self._outputs)
            needed = _without_unused(_without_constants(self._kernels), set(wanted))
            steps = [step for kernel in needed for step in kernel.steps]
            # Numba's threads and torch's both wait by spinning, and would starve each other.
            threads = 1 if any(kernel.wakes_torch_threads for kernel in needed) else start_threads()
            self._calls = assemble(steps, _private(needed) - wanted, threads)
        else:
            with torch._C._AutoDispatchBelowADInplaceOrView():
                for call in self._calls:
                    call()
        return self._outputs

    def record_kernel(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Where there are instructions, they give the first result too: it must round as later ones do, or
        a resumed run would differ."""
        written = get_written_tensors(op, args, kwargs)
        self._written |= {get_storage_address(tensor): tensor for tensor in _pinned(written)}
        in_place = is_in_place(op)
        result = None if in_place else op(*args, **kwargs)
        pinned = (_pinned(args), _pinned(kwargs), _pinned(result))
        program = lower(op, *pinned)
        if program:
            for call in assemble(program.instructions, private=set()):
                call()
            if in_place and op._schema.returns:
                result = args[0]
        elif in_place:
            result = op(*args, **kwargs)
        self._kernels.append(
            _Kernel(
                steps=program.instructions if program else [torch_call(op, *pinned)],
                reads=set() if op in _READING_ONLY_SHAPES else _storages([args, kwargs]),
                makes=_storages([pinned[2], program and program.scratch]),
                has_effects=bool(written) or torch.Tag.nondeterministic_seeded in op.tags,
                by_torch=not program,
                wakes_torch_threads=not program
                and any(t.numel() >= _TORCH_GRAIN for t in iterate_tensors(pinned)),
            )
        )
        return result


def _private(kernels: list[_Kernel]) -> set[int]:
    """The results that torch never sees."""
    seen = {storage for kernel in kernels if kernel.by_torch for storage in kernel.reads | kernel.makes}
    return {storage for kernel in kernels for storage in kernel.makes} - seen


def _without_constants(kernels: list[_Kernel]) -> list[_Kernel]:
    """Each backward pass begins with a few kernels whose results never change."""
    may_change = {
        storage for kernel in kernels if kernel.has_effects for storage in kernel.reads | kernel.makes
    }
    constants: set[int] = set()
    varying = []
    for kernel in kernels:
        if kernel.has_effects or kernel.makes & may_change or not kernel.reads <= constants:
            varying.append(kernel)
        else:
            constants |= kernel.makes
    return varying


def _without_unused(kernels: list[_Kernel], wanted: set[int]) -> list[_Kernel]:
    """Such as the value of a loss of which only the gradient is used."""
    used = []
    for kernel in reversed(kernels):
        if kernel.has_effects or kernel.makes & wanted:
            used.append(kernel)
            wanted |= kernel.reads
    return used[::-1]


def _storages(value: Any) -> set[int]:
    return set(map(get_storage_address, iterate_tensors(value)))


def _pinned(value: Any) -> Any:
    """Aliases of the tensors in `value` that keep their present shapes and are free of autograd."""
    if isinstance(value, list | tuple):
        return [_pinned(item) for item in value]
    if isinstance(value, dict):
        return {name: _pinned(item) for name, item in value.items()}
    if not isinstance(value, Tensor):
        return value
    alias = torch.empty(0, dtype=value.dtype)
    return alias.set_(value.untyped_storage(), value.storage_offset(), value.shape, value.stride())
