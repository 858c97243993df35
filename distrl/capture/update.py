"""An update function, run on many batches through whichever recording suits the device."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial

import torch
from torch import Tensor

from distrl.capture.cuda.fusion import FusedUpdate
from distrl.capture.cuda.graphs import capture_graph
from distrl.capture.cuda.transfer import hand_over
from distrl.capture.errors import CaptureError
from distrl.capture.recording import Tensors, UpdateFunction, get_storage_address, run_detached
from distrl.capture.staging import Staging
from distrl.capture.verification import Launch, VerifiedLaunch

Phases = tuple[Hashable, ...]

_GRAPH_DEVICE_TYPES = ("cuda",)


class Fusion(Enum):
    """What a call of `run_updates` does about fused kernels."""

    SKIP = auto()
    PREPARE = auto()  # Compile in the background, but do not use the result yet.
    WHEN_READY = auto()
    WAIT = auto()


@dataclass(frozen=True)
class CaptureOptions:
    is_enabled: bool = True
    # Code that the tests do not cover is verified more often, and may create state in its first run.
    is_custom: bool = False
    updates_per_launch: int = 1  # This and `stream_count` apply to CUDA graphs.
    stream_count: int = 1


class CapturedUpdate:
    """`function` is recorded once for each phase, which is any value that selects what an update does."""

    def __init__(self, function: UpdateFunction, device: torch.device, options: CaptureOptions) -> None:
        self._function, self._device, self._options = function, device, options
        self._staging: Staging | None = None
        self._launches: dict[Phases, Launch] = {}
        self.fused = (
            FusedUpdate(function) if options.is_enabled and device.type in _GRAPH_DEVICE_TYPES else None
        )
        if options.is_enabled and not self.fused:
            # Only a learner on a CPU imports numba, and it does so now, while other components start too.
            from distrl.capture.cpu.tape import Tape

            self._tape_class = Tape
        self._slot_count = options.updates_per_launch if self.fused else 1
        self._stream_count = options.stream_count
        # The repr of each phase that has run. Checkpoints keep it, so that a resumed run rounds alike.
        self.initialised_phases: set[str] = set()

    def pack_batches(self, batches: Tensors) -> Tensor:
        """Return columns of [batches, ...] in the form that `run_updates` takes."""
        self._staging = self._staging or Staging(batches, self._slot_count)
        return self._staging.pack_batches(batches)

    def run_updates(
        self, rows: Tensor, phases: Sequence[Hashable], fusion: Fusion = Fusion.SKIP
    ) -> Iterator[Tensors]:
        """Yield the outputs for each batch in turn. Later updates overwrite them."""
        assert self._staging
        hand_over(rows)
        if self.fused and fusion is not Fusion.SKIP:
            self._advance_fusion(self.fused, rows, phases, fusion)
        # A remainder runs singly, so that each length of call does not need a graph of its own.
        size = self._slot_count
        grouped_count = len(phases) // size * size if size > 1 else 0
        for start in range(0, grouped_count, size):
            self._staging.fill_slots(rows[start : start + size])
            yield from self._launch(tuple(phases[start : start + size]))
        for row, phase in zip(rows[grouped_count:].unbind(), phases[grouped_count:], strict=True):
            self._staging.fill_slots(row)
            yield from self._launch((phase,))

    def _launch(self, phases: Phases) -> list[Tensors]:
        try:
            return (self._launches.get(phases) or self._get_first_launch(phases))()
        except (CaptureError, RuntimeError) as error:
            # Fusion and forking are only optimisations, so they are given up before the run is.
            if self.fused and self.fused.is_in_use:
                self.fused.disable(str(error))
            elif self.fused and self._stream_count > 1:
                self._stream_count = 1
            else:
                raise
        self._discard_launches()
        return self._launch(phases)

    def _advance_fusion(
        self, fused: FusedUpdate, rows: Tensor, phases: Sequence[Hashable], fusion: Fusion
    ) -> None:
        assert self._staging
        if fusion is Fusion.WAIT:
            self._staging.fill_slots(rows[0])
            for phase in filter(self._is_initialised, dict.fromkeys(phases)):
                fused.record_phase(self._staging.slots[0], phase)
        fused.start_compilations()
        if fusion is not Fusion.PREPARE and fused.load_compilations(wait=fusion is Fusion.WAIT):
            self._discard_launches()

    def _discard_launches(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()  # The previous call's graphs may still be running.
        self._launches.clear()

    @cached_property
    def _origin_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream()

    def _is_initialised(self, phase: Hashable) -> bool:
        return not self._options.is_custom or repr(phase) in self.initialised_phases

    def _get_first_launch(self, phases: Phases) -> Launch:
        assert self._staging
        batches = self._staging.slots[: len(phases)]

        def run_eagerly() -> list[Tensors]:
            return run_detached(self._function, batches, phases)

        if not self._options.is_enabled:
            return self._launches.setdefault(phases, run_eagerly)
        if not all(map(self._is_initialised, phases)):
            self.initialised_phases.update(map(repr, phases))
            return run_eagerly
        growth = 2 if self._options.is_custom else 8
        verify = partial(VerifiedLaunch, run_eagerly=run_eagerly, batches=batches, growth=growth)
        if self.fused:
            written = [tensor for phase in phases for tensor in self.fused.record_phase(batches[0], phase)]
            state = list({get_storage_address(tensor): tensor for tensor in written}.values())
            replay = capture_graph(self.fused, batches, phases, self._stream_count, self._origin_stream)
            return self._launches.setdefault(phases, verify(replay, state))
        return partial(self._record_tape, phases, batches[0], verify)

    def _record_tape(self, phases: Phases, batch: Tensors, verify: Callable[..., Launch]) -> list[Tensors]:
        tape = self._tape_class(partial(self._function, batch, phases[0]))
        outputs = tape()
        self._launches[phases] = verify(lambda: [tape()], tape.state)
        return [outputs]
