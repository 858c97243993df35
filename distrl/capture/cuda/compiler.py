"""Compiles a `Program` with Inductor, the backend of `torch.compile`, in a process of its own.

A compilation takes many seconds and holds the GIL, and a missing or crashing compiler must not end a run.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from distrl.capture.cuda.program import Program
from distrl.capture.errors import CaptureError

_TIMEOUT_SECONDS = 900
_INDUCTOR_OPTIONS = {
    "deterministic": True,  # Kernels chosen by timing would round differently after a resume.
    "fallback_random": True,  # Draw the same random numbers as an eager run.
    "allow_buffer_reuse": False,  # A reused buffer makes independent kernels wait for each other.
    "compile_threads": 4,
}


class Compilation:
    """It starts at once, and is killed when this object is collected or its process exits."""

    def __init__(self, program: Program) -> None:
        # Files without names cannot be left behind.
        self._artifact, self._log = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as source:
            pickle.dump((program, torch.get_float32_matmul_precision()), source)
            source.seek(0)
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    f"import {__name__} as compiler; compiler.main()",
                    str(self._artifact.fileno()),
                ],
                stdin=source,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[self._artifact.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        weakref.finalize(self, self._process.kill)

    @property
    def is_finished(self) -> bool:
        return self._process.poll() is not None

    def load_function(self) -> Callable[..., list[Tensor]]:
        """Wait for the compiler, and return the program as a function of its inputs."""
        if self._process.wait(_TIMEOUT_SECONDS):
            self._log.seek(0)
            lines = self._log.read().decode(errors="replace").splitlines()
            errors = [line for line in lines if "Error" in line] or [f"exit code {self._process.returncode}"]
            raise CaptureError(errors[-1])
        from torch._inductor import CompiledArtifact

        self._artifact.seek(0)
        return CompiledArtifact.load(path=f"/dev/fd/{self._artifact.fileno()}")


def _multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    """A product with a dimension of 1 becomes elementwise operators, which fuse with their neighbours."""
    if left.shape[-1] == 1:
        return left * right
    if right.shape[-1] == 1:
        return (left * right.mT).sum(dim=-1, keepdim=True)
    if left.shape[-2] == 1:
        return (left.mT * right).sum(dim=-2, keepdim=True)
    return left @ right


_REWRITES: dict[str, Callable[..., Any]] = {
    "aten.mm.default": _multiply_matrices,
    "aten.bmm.default": _multiply_matrices,
    "aten.addmm.default": lambda bias, left, right, beta=1, alpha=1: (
        beta * bias + alpha * _multiply_matrices(left, right)
    ),
}


def _compile_program(program: Program) -> bytes:
    from torch._inductor import config, standalone_compile
    from torch.fx.experimental.proxy_tensor import make_fx

    inputs: list[Any] = [
        torch.zeros(shape, dtype=dtype, device=device) for shape, dtype, device in program.inputs.values()
    ]
    run = partial(program.run, rewrites=_REWRITES)
    with torch.no_grad(), config.patch(_INDUCTOR_OPTIONS), tempfile.TemporaryDirectory() as directory:
        graph = make_fx(lambda *tensors: run(*tensors), tracing_mode="fake")(*inputs)
        path = Path(directory, "artifact")
        standalone_compile(graph, inputs, dynamic_shapes="from_example_inputs").save(path=str(path))
        return path.read_bytes()


def main() -> None:
    """Compile the program on standard input into the file descriptor that the argument names."""
    os.nice(5)
    given_program, precision = pickle.load(sys.stdin.buffer)
    torch.set_float32_matmul_precision(precision)
    with os.fdopen(int(sys.argv[1]), "wb") as artifact:
        artifact.write(_compile_program(given_program))
