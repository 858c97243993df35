"""Replays a recorded update on a CPU.

`tape` records torch's operations. `lowering` restates the common ones as the instructions of a `program`,
which the numba `kernels` run without returning to Python; `torch_calls` repeats all the others.
"""
