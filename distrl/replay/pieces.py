"""Reads many small pieces of memory and of a file, with no Python between them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit, types

from distrl.core.errors import RunError
from distrl.core.jit_cache import make_cached_jit

# A disk serves many waiting readers far faster than it serves one.
_READERS = 8
_FEWEST_PIECES_PER_READER = 256
_readers = ThreadPoolExecutor(_READERS, "replay reader")
_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))


def read_pieces(memory: np.ndarray, descriptor: int, addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The pieces end to end. The file's addresses follow those of `memory`."""
    addresses, sizes = addresses.astype(np.int64), sizes.astype(np.int64)
    starts = sizes.cumsum() - sizes
    out = np.zeros(sizes.sum(), np.uint8)

    def read(share: slice) -> bool:
        return _read(memory, descriptor, addresses[share], sizes[share], starts[share], out)

    readers = min(_READERS, int(np.count_nonzero(addresses >= len(memory))) // _FEWEST_PIECES_PER_READER)
    if readers > 1:
        each = -(-len(sizes) // readers)
        done = list(_readers.map(read, [slice(first, first + each) for first in range(0, len(sizes), each)]))
    else:
        done = [read(slice(None))]
    if not all(done):
        raise RunError("cannot read the replay's file in replay.folder: check the disk, and resume the run")
    return out


@make_cached_jit(njit, nogil=True)
def _read(
    memory: np.ndarray,
    descriptor: int,
    addresses: np.ndarray,
    sizes: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> bool:
    for i in range(len(addresses)):
        address, size, start = addresses[i], sizes[i], starts[i]
        if address < len(memory):
            source, target = memory[address : address + size], out[start : start + size]
            for byte in range(size):
                target[byte] = source[byte]
        elif _pread(descriptor, out.ctypes.data + np.uintp(start), size, address - len(memory)) < 0:
            return False
    return True
