"""A GIF written frame by frame. Pillow's `save` would keep every frame in memory, and is far slower."""

import numpy as np
from PIL import GifImagePlugin, Image

_COLOURS = 255  # And one more, for what has not changed.


class Gif:
    """Each frame holds only the pixels that differ from the last, with a palette of its own."""

    def __init__(self) -> None:
        self.frames = 0
        self._data = bytearray()
        self._previous: np.ndarray | None = None

    def add(self, frame: np.ndarray, milliseconds: int) -> None:
        """`frame` is RGB, [height, width, 3] uint8, of the same size every time."""
        if self._previous is None:
            blank = Image.new("P", frame.shape[1::-1])
            self._data += b"".join(GifImagePlugin.getheader(blank, info={"loop": 0})[0])
            self._previous = ~frame
        differs = frame != self._previous
        changed = differs[..., 0] | differs[..., 1] | differs[..., 2]
        changed[0, 0] |= not changed.any()
        rows, columns = (np.flatnonzero(changed.any(axis)) for axis in (1, 0))
        box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        pixels = Image.fromarray(frame[box][changed[box]][None])
        quantised = pixels.quantize(_COLOURS, Image.Quantize.MEDIANCUT)  # Exact where the colours are few.
        palette = quantised.getpalette() or []
        unchanged = len(palette) // 3
        indices = np.full(changed[box].shape, unchanged, np.uint8)
        indices[changed[box]] = np.asarray(quantised)[0]
        patch = Image.fromarray(indices)
        patch.putpalette([*palette, 0, 0, 0])
        options = {"duration": milliseconds, "transparency": unchanged, "disposal": 1}
        offset = int(columns[0]), int(rows[0])
        self._data += b"".join(GifImagePlugin.getdata(patch, offset, include_color_table=True, **options))
        self._previous = frame.copy()
        self.frames += 1

    def to_bytes(self) -> bytes:
        return bytes(self._data + b";")
