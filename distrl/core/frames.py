"""Images compressed one by one, so that any of them can be stored, moved and unpacked alone."""

import math
from dataclasses import dataclass, replace
from typing import Any

import lz4.block
import numpy as np

from distrl.core.errors import InputError

_PIXEL_TYPES = ("uint8", "float32")
# A harder search for matches halves a segmented image, but on a large one it would hold up the collector.
_LARGEST_SEARCHED_BYTES = 16_384


@dataclass(frozen=True)
class Frames:
    """Each frame is an lz4 block with no size header, and the blocks lie end to end in `data`."""

    data: np.ndarray  # uint8.
    sizes: np.ndarray  # int32: the length of each block.
    shape: tuple[int, ...]  # Of one frame.
    dtype: str

    @classmethod
    def pack(cls, images: np.ndarray) -> "Frames":
        is_small = images[:1].nbytes <= _LARGEST_SEARCHED_BYTES
        effort = {"mode": "high_compression", "compression": 3} if is_small else {}
        blocks = [lz4.block.compress(one, store_size=False, **effort) for one in np.ascontiguousarray(images)]
        sizes = np.fromiter(map(len, blocks), np.int32, len(blocks))
        return cls(np.frombuffer(b"".join(blocks), np.uint8), sizes, images.shape[1:], images.dtype.name)

    def unpack(self) -> np.ndarray:
        size = self.frame_bytes
        images = np.empty(len(self) * size, np.uint8)
        source, target, start, place = self.data.data, images.data, 0, 0
        try:
            for end in self.ends.tolist():
                target[place : place + size] = lz4.block.decompress(source[start:end], size)
                start, place = end, place + size
        except (lz4.block.LZ4BlockError, ValueError) as error:
            raise InputError(f"malformed image data ({error})") from error
        return images.view(self.dtype).reshape(len(self), *self.shape)

    def where(self, wanted: np.ndarray) -> "Frames":
        return replace(self, data=self.data[wanted.repeat(self.sizes)], sizes=self.sizes[wanted])

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def frame_bytes(self) -> int:
        """Unpacked."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def ends(self) -> np.ndarray:
        return self.sizes.cumsum(dtype=np.int64)

    def to_data(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_data(cls, fields: dict[str, Any]) -> "Frames":
        """Checks all but the blocks' contents, which `unpack` checks, and allocates nothing."""
        data, sizes, shape, dtype = fields["data"], fields["sizes"], tuple(fields["shape"]), fields["dtype"]
        if not (_is_flat(data, np.uint8) and _is_flat(sizes, np.int32) and dtype in _PIXEL_TYPES):
            raise InputError("malformed image data (wrong types)")
        if not (2 <= len(shape) <= 3 and all(isinstance(side, int) and side > 0 for side in shape)):
            raise InputError("malformed image data (bad shape)")
        frames = cls(data, sizes, shape, dtype)
        fitting = (sizes > 0) & (sizes <= largest_block(frames.frame_bytes))
        if not fitting.all() or sizes.sum(dtype=np.int64) != len(data):
            raise InputError("malformed image data (bad sizes)")
        return frames


def largest_block(frame_bytes: int) -> int:
    """What lz4 makes of a frame that does not compress at all."""
    return frame_bytes + frame_bytes // 255 + 16


def _is_flat(value: Any, dtype: type) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == dtype
