"""Plane geometry for compiled code."""

import math

from distrl.envs.compiled import helper


@helper
def clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@helper
def wrap(angle: float) -> float:
    """The same direction, within ±π."""
    return angle - math.tau * math.floor(angle / math.tau + 0.5)


@helper
def length(x: float, y: float) -> float:
    """Several times faster than `math.hypot`, whose care for overflow is of no use here."""
    return math.sqrt(x * x + y * y)


@helper
def rotate(x: float, y: float, angle: float) -> tuple[float, float]:
    cos, sin = math.cos(angle), math.sin(angle)
    return x * cos - y * sin, x * sin + y * cos
