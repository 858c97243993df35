"""Plain data and arrays to bytes and back. Decoding never runs code and never trusts a declared size."""

import math
from typing import Any

import lz4.block
import msgpack
import numpy as np

from distrl.core.errors import InputError

_ARRAY_TYPES = frozenset(
    ["bool", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
_TRIAL_BYTES = 4096
_SMALLEST_COMPRESSED_BYTES = 256
_LZ4_BEST_RATIO = 255


def encode(value: Any) -> bytes:
    """Encodes dicts, lists, strings, numbers and arrays. An array is compressed where that pays."""
    return msgpack.packb(value, default=_encode_array)


def decode(data: bytes, max_array_bytes: float = math.inf) -> Any:
    """The inverse of `encode`. Arrays come back read-only, and together within `max_array_bytes`."""
    room = max_array_bytes

    def decode_map(fields: dict[str, Any]) -> Any:
        nonlocal room
        if "$array" not in fields:
            return fields
        array = _decode_array(fields, room)
        room -= array.nbytes
        return array

    try:
        # Skipping allocates nothing, so it exposes headers that promise more items than follow.
        dry_run = msgpack.Unpacker(max_buffer_size=len(data))
        dry_run.feed(data)
        dry_run.skip()
        return msgpack.unpackb(data, object_hook=decode_map)
    except (ValueError, TypeError, KeyError, OverflowError, *_LIBRARY_ERRORS) as error:
        raise InputError(f"malformed data ({error or type(error).__name__})") from error


_LIBRARY_ERRORS = (msgpack.UnpackException, lz4.block.LZ4BlockError)


def _encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.name not in _ARRAY_TYPES:
        raise TypeError(f"cannot encode a {type(value).__name__}")
    data = np.ascontiguousarray(value, value.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
    fields = {"$array": value.dtype.name, "shape": value.shape}
    if _compression_pays(data):
        return fields | {"lz4": lz4.block.compress(data, store_size=False)}
    return fields | {"raw": data}


def _compression_pays(data: memoryview) -> bool:
    trial = data[:_TRIAL_BYTES]
    return len(trial) >= _SMALLEST_COMPRESSED_BYTES and len(lz4.block.compress(trial)) < 0.8 * len(trial)


def _decode_array(fields: dict[str, Any], room: float) -> np.ndarray:
    name, shape = fields["$array"], fields["shape"]
    if name not in _ARRAY_TYPES:
        raise ValueError("unknown array type")
    if len(shape) > 8 or not all(isinstance(length, int) and length >= 0 for length in shape):
        raise ValueError("bad array shape")
    dtype = np.dtype(name).newbyteorder("<")
    size = math.prod(shape) * dtype.itemsize
    if size > room:
        raise ValueError(f"an array of {size} bytes is over the limit")
    if "raw" in fields:
        data = fields["raw"]
    elif size > _LZ4_BEST_RATIO * len(fields["lz4"]):
        raise ValueError("an array is larger than its compressed data can be")
    else:
        data = lz4.block.decompress(fields["lz4"], uncompressed_size=size)
    return np.frombuffer(data, dtype).reshape(shape)
