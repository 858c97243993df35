"""What is on the field at one moment, for pictures and plots."""

from dataclasses import dataclass
from typing import NamedTuple


class Pose(NamedTuple):
    x: float
    y: float
    heading: float


@dataclass(frozen=True)
class Scene:
    """Positions in mm from the field's centre, and angles in rad."""

    robot: Pose
    target: tuple[float, float]
    target_radius: float | None = None
    """How near to the target counts as arriving. None where the target is the goal."""
    ball: tuple[float, float] | None = None
    others: tuple[Pose, ...] = ()
    camera_pan: float | None = None
    """From the robot's heading. None without a camera."""
    camera_fov: float | None = None
    """The camera's whole horizontal field of view."""
