"""Replaces each phase of an update with its compiled form, once the compiler has finished."""

from collections.abc import Callable, Hashable
from functools import partial

from torch import Tensor

from distrl.capture.cuda.compiler import Compilation
from distrl.capture.cuda.program import Recording
from distrl.capture.recording import Tensors, UpdateFunction
from distrl.capture.verification import preserve_rng, preserve_tensors


class FusedUpdate:
    """Calling it runs a phase fused if that has been loaded, and otherwise runs `function`."""

    def __init__(self, function: UpdateFunction) -> None:
        self._function = function
        self._recordings: dict[Hashable, tuple[Recording, Tensors]] = {}
        self._compilations: dict[Hashable, Compilation] = {}
        self._fused: dict[Hashable, Callable[[Tensors], Tensors]] = {}
        self.failure: str | None = None  # After one, nothing more is compiled.

    def __call__(self, batch: Tensors, phase: Hashable) -> Tensors:
        return self._fused[phase](batch) if phase in self._fused else self._function(batch, phase)

    @property
    def is_in_use(self) -> bool:
        return bool(self._fused)

    def record_phase(self, batch: Tensors, phase: Hashable) -> list[Tensor]:
        """Record the phase if it is new, and return the storages that it changes."""
        if phase not in self._recordings:
            self._recordings[phase] = Recording(self._function, batch, phase), batch
        return self._recordings[phase][0].state

    def start_compilations(self) -> None:
        for phase, (recording, _) in self._recordings.items():
            if not self.failure and phase not in self._compilations and phase not in self._fused:
                self._compilations[phase] = Compilation(recording.program)

    def load_compilations(self, wait: bool) -> bool:
        """Return whether anything changed. Without `wait`, load nothing until all have finished."""
        if not self._compilations or not (
            wait or all(job.is_finished for job in self._compilations.values())
        ):
            return False
        try:
            for phase, compilation in self._compilations.items():
                recording, batch = self._recordings[phase]
                self._fused[phase] = partial(_run_compiled, compilation.load_function(), recording)
                # The first run loads the kernels, which is not allowed during a capture.
                with preserve_rng(next(iter(batch.values())).device), preserve_tensors(recording.state):
                    self(batch, phase)
        except Exception as error:  # Inductor and Triton raise many types, and none needs to end the run.
            self.disable(f"{type(error).__name__}: {error}")
        self._compilations.clear()
        return True

    def disable(self, reason: str) -> None:
        self.failure = reason
        self._fused.clear()
        self._compilations.clear()


def _run_compiled(function: Callable[..., list[Tensor]], recording: Recording, batch: Tensors) -> Tensors:
    return dict(zip(recording.program.outputs, function(*batch.values(), *recording.storages), strict=True))
