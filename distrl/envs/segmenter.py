"""Turns a real camera's RGB frame into the four-class image that navigation policies see.

It runs on the robot, so it needs only NumPy.
"""

from dataclasses import dataclass

import numpy as np

GREEN, WHITE, BLACK, OTHER = range(4)
IMAGE_SHAPE = ROWS, COLUMNS = (60, 80)

# The simulated camera samples each pixel's centre. Averaging a few points near the centre of each cell
# matches that, removes most sensor noise, and keeps thin lines from blending into the carpet.
_SAMPLE_OFFSETS = (0.32, 0.44, 0.56, 0.68)
_FEWEST_CARPET_CELLS = 100
_FEWEST_WHITE_CELLS = 10
_STRONGEST_TINT = 0.45
_CARPET_TO_WHITE = 0.55


@dataclass(frozen=True)
class ColourSegmenter:
    """Call it with a frame. Brightness is judged against the carpet in that frame, and colour against the
    whitest things in it, so that the same settings hold as the light changes.
    """

    green_dominance: float = 1.2
    """Green is at least this many times the red and the blue."""
    white_brightness: float = 1.15
    """White is at least this many times as bright as the carpet,"""
    white_saturation: float = 0.22
    """and no more saturated than this."""
    black_brightness: float = 0.42
    """Black is at most this many times as bright as the carpet."""

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """[height, width, 3] RGB, such as 480 × 640, of uint8 or floats → [60, 80] uint8 classes."""
        colours = _cell_colours(np.asarray(frame))
        colours /= self._carpet_brightness(colours)
        colours /= self._tint(colours)[:, None, None]
        brightness = colours.max(axis=0)
        classes = np.full(IMAGE_SHAPE, OTHER, np.uint8)
        classes[self._is_green(colours)] = GREEN
        classes[self._is_white(colours, self.white_saturation)] = WHITE
        classes[brightness <= self.black_brightness] = BLACK
        return classes

    def _is_green(self, colours: np.ndarray) -> np.ndarray:
        red, green, blue = colours
        return green > self.green_dominance * np.maximum(red, blue)

    def _is_white(self, colours: np.ndarray, saturation: float) -> np.ndarray:
        brightness = colours.max(axis=0)
        return (brightness >= self.white_brightness) & (colours.min(axis=0) >= (1 - saturation) * brightness)

    def _carpet_brightness(self, colours: np.ndarray) -> float:
        brightness = colours.max(axis=0)
        carpet = brightness[self._is_green(colours)]
        if len(carpet) >= _FEWEST_CARPET_CELLS:
            return float(np.median(carpet))
        # Something fills the view: take its brightest part for white.
        return float(_CARPET_TO_WHITE * np.percentile(brightness, 95)) or 1.0

    def _tint(self, colours: np.ndarray) -> np.ndarray:
        """The light's colour, as gains on red, green and blue: that of the brightest nearly white cells."""
        whites = colours[:, self._is_white(colours, _STRONGEST_TINT)]
        if whites.shape[1] < _FEWEST_WHITE_CELLS:
            return np.ones(3, np.float32)
        brightest = np.argpartition(whites.min(axis=0), -_FEWEST_WHITE_CELLS)[-_FEWEST_WHITE_CELLS:]
        tint = whites[:, brightest].mean(axis=1)
        return tint / tint[1]


def _cell_colours(frame: np.ndarray) -> np.ndarray:
    """The colour at the middle of each cell of the frame, [3, 60, 80] float32."""
    if frame.ndim != 3 or frame.shape[2] != 3 or frame.shape[0] < ROWS or frame.shape[1] < COLUMNS:
        raise ValueError(
            f"a frame must be [height, width, 3] RGB and at least {ROWS} × {COLUMNS}; got {frame.shape}"
        )
    rows = frame.take(_sample_indices(ROWS, frame.shape[0]), axis=0).mean(axis=0, dtype=np.float32)
    return rows.T.take(_sample_indices(COLUMNS, frame.shape[1]), axis=1).mean(axis=1).transpose(0, 2, 1)


def _sample_indices(cells: int, pixels: int) -> np.ndarray:
    """[samples, cells] positions along one side of the frame."""
    return (np.add.outer(_SAMPLE_OFFSETS, np.arange(cells)) * pixels / cells).astype(int)
