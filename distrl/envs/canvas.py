"""Smooth drawing in a task's own coordinates, with Pillow."""

import math
from collections.abc import Iterable

from PIL import Image, ImageDraw, ImageFont

Point = tuple[float, float]
Colour = tuple[int, ...]
"""RGB, or RGBA to let what lies beneath show through."""

# Pillow's shapes have jagged edges, so they are drawn this many times too large and then shrunk.
SUPERSAMPLING = 3


class Canvas:
    """A view of the plane around `centre`, with x to the right and y up."""

    def __init__(
        self, size_px: tuple[int, int], px_per_unit: float, background: Colour, centre: Point = (0.0, 0.0)
    ) -> None:
        self._image = Image.new("RGB", (size_px[0] * SUPERSAMPLING, size_px[1] * SUPERSAMPLING), background)
        self._draw = ImageDraw.Draw(self._image, "RGBA")
        self._scale = px_per_unit * SUPERSAMPLING
        self._centre = centre

    def polygon(self, corners: Iterable[Point], colour: Colour) -> None:
        self._draw.polygon([self._pixel(*corner) for corner in corners], colour)

    def line(self, points: Iterable[Point], width: float, colour: Colour) -> None:
        self._draw.line([self._pixel(*point) for point in points], colour, math.ceil(width * self._scale))

    def rectangle(self, centre: Point, half_size: Point, colour: Colour, rounding: float = 0.0) -> None:
        self._draw.rounded_rectangle(self._bounds(centre, *half_size), rounding * self._scale, colour)

    def disc(self, centre: Point, radius: float, colour: Colour) -> None:
        self._draw.ellipse(self._bounds(centre, radius, radius), colour)

    def ring(self, centre: Point, radius: float, width: float, colour: Colour) -> None:
        outer = radius + width / 2
        self._draw.ellipse(self._bounds(centre, outer, outer), None, colour, math.ceil(width * self._scale))

    def arrowhead(self, centre: Point, heading: float, size: float, colour: Colour) -> None:
        outline = ((size, 0.0), (size, 2.4), (0.3 * size, math.pi), (size, -2.4))
        self.polygon([towards(centre, heading + angle, reach) for reach, angle in outline], colour)

    def text(self, place: Point, words: str, size: float, colour: Colour) -> None:
        """`place` is the middle of its left edge."""
        font = ImageFont.load_default(size * self._scale)
        self._draw.text(self._pixel(*place), words, colour, font, anchor="lm")

    def finish(self) -> Image.Image:
        return self._image.reduce(SUPERSAMPLING)

    def _pixel(self, x: float, y: float) -> Point:
        return (
            self._image.width / 2 + (x - self._centre[0]) * self._scale,
            self._image.height / 2 - (y - self._centre[1]) * self._scale,
        )

    def _bounds(self, centre: Point, half_x: float, half_y: float) -> tuple[Point, Point]:
        x, y = centre
        return self._pixel(x - half_x, y + half_y), self._pixel(x + half_x, y - half_y)


def towards(origin: Point, direction: float, distance: float) -> Point:
    return origin[0] + distance * math.cos(direction), origin[1] + distance * math.sin(direction)
