"""Turns instructions into calls of the kernels, with short-lived results sharing their memory."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from distrl.capture.cpu import kernels
from distrl.capture.cpu.fusion import fuse
from distrl.capture.cpu.kernels import INSTRUCTION, OPERANDS
from distrl.capture.cpu.program import Instruction
from distrl.capture.cpu.torch_calls import Call
from distrl.capture.recording import get_storage_address

_WORTH_SHARING = 8192  # Values in a result. With fewer, waking the threads costs more than they save.


def assemble(steps: Sequence[Instruction | Call], private: set[int], threads: int = 1) -> list[Call]:
    """`private` are storages that only these instructions use, and write before they read."""
    steps = fuse(steps, private)
    homes = _share_memory([step for step in steps if isinstance(step, Instruction)], private)
    calls: list[Call] = []
    for are_instructions, group in groupby(steps, lambda step: isinstance(step, Instruction)):
        alike: list[Any] = list(group)
        calls += [_Run(alike, homes, threads)] if are_instructions else alike
    return calls


def start_threads() -> int:
    """As many as torch may use. Without OpenMP or TBB, numba's threads are too slow to wake."""
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    if threads > 1:
        numba.set_num_threads(threads)
    return threads if threads > 1 and numba.threading_layer() != "workqueue" else 1


def _share_memory(instructions: list[Instruction], private: set[int]) -> dict[int, Tensor]:
    """For each private storage, the tensor whose memory stands in for it. The memory that was given up last
    is taken first, as it is still in the cache."""
    last_use = {get_storage_address(tensor): step for step in instructions for tensor in step.operands}
    homes: dict[int, Tensor] = {}
    free: dict[int, list[Tensor]] = defaultdict(list)
    for step in instructions:
        used = {
            get_storage_address(tensor): tensor
            for tensor in step.operands
            if get_storage_address(tensor) in private
        }
        for storage, tensor in used.items():
            if storage not in homes:
                same_size = free[tensor.untyped_storage().nbytes()]
                homes[storage] = same_size.pop() if same_size else tensor
        for storage, tensor in used.items():
            if last_use[storage] is step:
                free[tensor.untyped_storage().nbytes()].append(homes[storage])
    return homes


class _Run:
    """Holds the tensors, since the encoded instructions have only their addresses."""

    def __init__(self, instructions: list[Instruction], homes: dict[int, Tensor], threads: int) -> None:
        self._tensors = (instructions, homes)
        self._code = np.array([_encode(instruction, homes) for instruction in instructions], INSTRUCTION)
        self._threads = threads

    def __call__(self) -> None:
        if self._threads > 1:
            kernels.run_in_threads(self._code, self._threads)
        else:
            kernels.run(self._code)


def _encode(step: Instruction, homes: dict[int, Tensor]) -> tuple[object, ...]:
    def operand(tensor: Tensor) -> tuple[int, ...]:
        start, size = (
            get_storage_address(homes.get(get_storage_address(tensor), tensor)),
            tensor.element_size(),
        )
        return (
            start + size * int(tensor.storage_offset()),
            size * tensor.stride(0),
            size * tensor.stride(1),
        )

    shared = step.rows * step.columns * (step.depth // 16 + 1) >= _WORTH_SHARING
    unused = [(0, 0, 0)] * (len(OPERANDS) - len(step.operands))
    return step.kind, step.rows, step.columns, step.depth, shared, *map(operand, step.operands), *unused
