"""How a learner uses its device: precision, capture and fusion, selected by the size of an update."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from distrl.agents.agent import Message
from distrl.agents.deep.graph import Graph
from distrl.agents.deep.settings import DeepSettings
from distrl.capture import CapturedUpdate, CaptureOptions, Fusion
from distrl.core.spaces import Spaces

# Sizes of an update, in multiplications per forward pass of one batch.
_MAX_GROUPED_MULTIPLICATIONS = 1e8  # Above it, a graph launch is negligible beside the update.
_MAX_FORKED_MULTIPLICATIONS = 2e10  # Above it, one kernel fills the GPU, and forking would only use memory.
_MIN_BF16_MULTIPLICATIONS = 1e9  # Below it, the casts cost more than the products gain.

_UPDATES_PER_LAUNCH = 8
_STREAM_COUNT = 6
_COMPILE_DELAY_SECONDS = 3.0  # A shorter run does not start the compiler at all.
# A reproducible run switches to fused kernels at an update count that is estimated to take this time.
_REPRODUCIBLE_SWITCH_SECONDS = 60.0
_SECONDS_PER_UPDATE, _SECONDS_PER_MULTIPLICATION = 2e-4, 2e-13


class DeviceTuning:
    def __init__(self, settings: DeepSettings, spaces: Spaces, device: torch.device, is_custom: bool) -> None:
        self.is_custom = is_custom
        self.is_reproducible = True  # Whether results must not depend on how long the compiler takes.
        self._settings, self._is_cuda = settings, device.type == "cuda"
        size = settings.count_multiplications(spaces) if self._is_cuda else 0
        self.capture_options = CaptureOptions(
            is_enabled=not is_custom if settings.capture == "auto" else settings.capture,
            is_custom=is_custom,
            updates_per_launch=_UPDATES_PER_LAUNCH if size <= _MAX_GROUPED_MULTIPLICATIONS else 1,
            stream_count=_STREAM_COUNT if size <= _MAX_FORKED_MULTIPLICATIONS else 1,
        )
        self._uses_bf16 = settings.precision == "bf16" or (
            settings.precision == "auto"
            and settings.tolerates_bf16
            and size >= _MIN_BF16_MULTIPLICATIONS
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        update_seconds = _SECONDS_PER_UPDATE + size * _SECONDS_PER_MULTIPLICATION
        self._switch_update_count = round(_REPRODUCIBLE_SWITCH_SECONDS / update_seconds)
        self._first_update_time: float | None = None
        self._logged: set[str] = set()

    def apply_precision(self, learner: nn.Module) -> None:
        if self._uses_bf16:
            for module in learner.modules():
                if isinstance(module, Graph):
                    module.set_compute_dtype(torch.bfloat16, includes_output=module is learner.encoder)

    @contextmanager
    def use_arithmetic(self) -> Iterator[None]:
        if not self._is_cuda:
            # Adam's moments for idle units decay into denormal numbers, which are many times slower on a CPU.
            torch.set_flush_denormal(True)
            try:
                yield
            finally:
                torch.set_flush_denormal(False)
            return
        uses_tf32, previous = self._settings.precision != "float32", torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if uses_tf32 else "highest")
        try:
            with torch.backends.cudnn.flags(
                enabled=True, deterministic=self.is_reproducible, allow_tf32=uses_tf32
            ):
                yield
        finally:
            torch.set_float32_matmul_precision(previous)

    def select_fusion(self, update_count: int) -> Fusion:
        """Return what the call that begins after `update_count` updates does about fused kernels."""
        if not (self._is_cuda and self._settings.compile):
            return Fusion.SKIP
        if self._settings.compile is True or (
            self.is_reproducible and update_count >= self._switch_update_count
        ):
            return Fusion.WAIT
        self._first_update_time = self._first_update_time or time.monotonic()
        if time.monotonic() - self._first_update_time < _COMPILE_DELAY_SECONDS:
            return Fusion.SKIP
        return Fusion.PREPARE if self.is_reproducible else Fusion.WHEN_READY

    def pop_messages(self, update: CapturedUpdate) -> list[Message]:
        """Return the log lines that no earlier call has returned."""
        lines = []
        if self.is_custom and self._settings.capture == "auto":
            lines.append(
                "The custom update runs eagerly. If it follows the rules, agent.capture=true is faster"
            )
        if update.fused and update.fused.is_in_use:
            lines.append("The GPU kernels are now fused")
        if update.fused and update.fused.failure:
            lines.append(f"Training continues with unfused GPU kernels: {update.fused.failure}")
        messages: list[Message] = [(None, line) for line in lines if line not in self._logged]
        self._logged.update(lines)
        return messages
