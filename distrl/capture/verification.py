"""Compares replays with eager runs, to detect wrong kernels and Python values that a recording has frozen."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor
from torch.linalg import vector_norm

from distrl.capture.errors import CaptureError
from distrl.capture.recording import Tensors, iterate_tensors

Launch = Callable[[], list[Tensors]]  # It runs some updates, and returns the outputs of each.

# TF32 and bf16 round differently in fused kernels.
_OUTPUT_TOLERANCES = {"cpu": 0.01, "cuda": 0.1}
# Adam turns a gradient that is only rounding noise, as of a bias before batch norm, into a full step.
_STATE_TOLERANCE = 0.15
# Rounding can flip a ReLU or an argmax in one batch, whereas a fault shows in every batch.
_MAX_CONSECUTIVE_MISMATCHES = 3
_OUTPUT_FLOOR = 1e-2
_INPUT_FACTOR = 0.75


class VerifiedLaunch:
    """Runs `replay`, which it first compares with `run_eagerly` on calls 1, `growth`, `growth`², ..."""

    def __init__(
        self,
        replay: Launch,
        state: Sequence[Tensor],
        run_eagerly: Launch,
        batches: list[Tensors],
        growth: int,
    ) -> None:
        """Both functions read `batches` and change `state` in place."""
        self._replay, self._run_eagerly, self._state = replay, run_eagerly, state
        self._inputs = [column for column in iterate_tensors(batches) if column.is_floating_point()]
        self._device, self._growth = self._inputs[0].device, growth
        self._call_count = self._mismatch_count = 0
        self._next_verification = 1

    def __call__(self) -> list[Tensors]:
        self._call_count += 1
        if self._call_count < self._next_verification:
            return self._replay()
        (expected_outputs, expected_state), (outputs, state) = map(
            self._try_launch, (self._run_eagerly, self._replay)
        )
        state_error = _measure_state_error(self._state, expected_state, state)
        output_error = _measure_output_error(expected_outputs, outputs)
        if state_error <= _STATE_TOLERANCE and output_error <= _OUTPUT_TOLERANCES[self._device.type]:
            self._mismatch_count, self._next_verification = 0, self._call_count * self._growth
            return self._replay()
        self._mismatch_count += 1
        if self._mismatch_count < _MAX_CONSECUTIVE_MISMATCHES:
            return self._run_eagerly()
        raise CaptureError(
            f"replay {self._call_count} differs from an eager run, by {output_error:.0%} in its outputs and "
            f"{state_error:.0%} in its state. It may use a Python or NumPy value that changes between updates"
        )

    def _try_launch(self, launch: Launch) -> tuple[list[Tensor], list[Tensor]]:
        """Return the outputs and the resulting state, and undo all effects."""
        with preserve_rng(self._device), preserve_tensors([*self._state, *self._inputs]):
            for column in self._inputs:  # A converged learner's true gradients are only rounding noise.
                column.mul_(_INPUT_FACTOR)
            outputs = [output.detach().clone() for output in iterate_tensors(launch())]
            return outputs, [tensor.clone() for tensor in self._state]


def preserve_rng(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def preserve_tensors(tensors: Sequence[Tensor]) -> Iterator[None]:
    copies = [tensor.clone() for tensor in tensors]
    try:
        yield
    finally:
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.copy_(copy)


def _measure_state_error(
    initial: Sequence[Tensor], expected: Sequence[Tensor], actual: Sequence[Tensor]
) -> float:
    """Return each tensor's error relative to its expected change, averaged over all elements."""
    total = 0.0
    for before, expected_after, after in zip(initial, expected, actual, strict=True):
        reference = expected_after.float()
        scale = vector_norm(reference - before.float()) + 1e-5 * vector_norm(reference)
        total += after.numel() * _measure_relative_error(reference, after, scale)
    return total / max(1, sum(tensor.numel() for tensor in actual))


def _measure_output_error(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> float:
    if len(expected) != len(actual):
        return 1.0
    errors = [
        _measure_relative_error(reference.float(), output, vector_norm(reference.float()) + _OUTPUT_FLOOR)
        for reference, output in zip(expected, actual, strict=True)
    ]
    return max(errors, default=0.0)


def _measure_relative_error(expected: Tensor, actual: Tensor, scale: Tensor) -> float:
    """Return a value from 0 to 1. It is 0 if the eager run diverged, which is not a fault of the replay."""
    if not scale.isfinite():
        return 0.0
    error = vector_norm(actual.float() - expected) / (scale + 1e-30)
    return float(error.nan_to_num(1.0).clamp(max=1))
