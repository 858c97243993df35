"""Runs an update without the overhead of Python and autograd.

The update is written once, in ordinary torch. It is recorded, and later calls replay the same kernels on the
same memory: as a CUDA graph on a GPU, and as a flat list of instructions on a CPU. It must therefore keep its
shapes fixed, change state only in place, and never read a tensor's value.
"""

from distrl.capture.errors import CaptureError
from distrl.capture.update import CapturedUpdate, CaptureOptions, Fusion

__all__ = ["CaptureError", "CaptureOptions", "CapturedUpdate", "Fusion"]
