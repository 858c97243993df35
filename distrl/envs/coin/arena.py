"""The coin task's platform, and what is on it at one moment."""

from dataclasses import dataclass
from enum import IntEnum

HALF_SIDE_M = 5.0
PICKUP_RADIUS_M = 0.5


class Outcome(IntEnum):
    RUNNING = 0
    SUCCESS = 1
    FALL = 2


@dataclass(frozen=True)
class Arena:
    robot: tuple[float, float]
    heading: float | None
    """None for a robot that slides in any direction."""
    coin: tuple[float, float]
    outcome: Outcome
