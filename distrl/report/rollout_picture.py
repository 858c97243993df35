"""A quick picture of an episode for TensorBoard. Importing Matplotlib takes longer than some runs."""

import io
import time
from dataclasses import dataclass

import numpy as np

from distrl.report.palette import ACTION, GRID, INK, OBSERVATION, REWARD
from distrl.report.tracing import Trace, TracingEvaluator

# TensorBoard shows pictures at half this size until they are clicked.
_WIDTH, _ROW, _MARGIN, _LABELS, _FONT = 620, 72, 14, 200, 21
_PATHS_SCALE = 0.8


@dataclass(frozen=True)
class Picture:
    png: bytes
    size: tuple[int, int]
    seconds: float  # That it took to make.


class PicturingEvaluator(TracingEvaluator):
    def picture(self) -> Picture | str:
        """Of the last evaluation's first episode, or why there is none: no run should fail for a picture."""
        started = time.thread_time()
        try:
            from PIL import Image

            paths = self.tap.trace.paths(_PATHS_SCALE)
            image = Image.fromarray(_strip_chart(self.tap.trace) if paths is None else paths)
            png = io.BytesIO()
            # TensorBoard's writer takes a checksum of every byte in Python, so few colours save time too.
            image.quantize(method=Image.Quantize.FASTOCTREE).save(png, "PNG")
        except Exception as error:
            return repr(error)
        return Picture(png.getvalue(), image.size, time.thread_time() - started)


def _strip_chart(trace: Trace) -> np.ndarray:
    from PIL import Image, ImageDraw, ImageFont

    rows = [
        *((name, values, OBSERVATION) for name, values in trace.observation_series().items()),
        *((name, values, ACTION) for name, values in trace.action_series().items()),
        ("reward", np.array(trace.rewards), REWARD),
    ]
    image = Image.new("RGB", (_WIDTH, len(rows) * _ROW + _FONT + _MARGIN), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(_FONT)
    for number, (name, values, colour) in enumerate(rows):
        top, bottom, low, high = number * _ROW + _MARGIN, (number + 1) * _ROW, values.min(), values.max()
        draw.rectangle((_LABELS, top, _WIDTH - 1, bottom), outline=GRID, width=2)
        draw.text((0, top), name, colour, font)
        draw.text((0, (top + bottom) / 2), f"{low:.3g} to {high:.3g}", INK, font)
        shares = (values - low) / (high - low) if high > low else np.full(len(values), 0.5)
        heights = np.interp(np.resize(shares, max(2, len(shares))), (-0.1, 1.1), (bottom, top))
        points = np.column_stack([np.linspace(_LABELS, _WIDTH, len(heights)), heights])
        draw.line(points.ravel().tolist(), colour, 3)
    summary = f"{len(trace.rewards):,} steps, return {sum(trace.rewards):.5g}"
    draw.text(image.size, summary, INK, font, anchor="rd")
    return np.array(image)
