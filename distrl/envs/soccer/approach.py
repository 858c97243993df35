"""The state of the ball tasks: how the robot stands towards the ball, and the ball towards its target.

ρ is the distance to the ball, γ the ball's bearing from the robot's heading, and φ the turn from the line
robot-ball to the line ball-target.
"""

import math

from distrl.envs.compiled import Record, helper, record
from distrl.envs.geometry import clamp, length, rotate, wrap
from distrl.envs.soccer.ball import FOOT_ASIDE_MM
from distrl.envs.soccer.walk import stand

Point = tuple[float, float]
Polar = tuple[float, float, float]
"""ρ in mm, and γ and φ in rad."""

FOOT_SWITCH_MM = 25.0
CENTRE = 0.0

# `side` is where the three are measured from: the chosen foot's side, LEFT or RIGHT, or else the CENTRE.
APPROACH = record(side=float, rho=float, gamma=float, phi=float)


@helper
def line_up(robot: Record, ball: Record, rng: Record, spot: Point, target: Point, start: Polar) -> None:
    """Lays the ball on `spot`, and stands the robot so that its centre measures `start`."""
    rho, gamma, phi = start
    ball.x, ball.y = spot
    ball.vx = ball.vy = 0.0
    to_ball = math.atan2(target[1] - ball.y, target[0] - ball.x) - phi
    stand(robot, rng, ball.x - rho * math.cos(to_ball), ball.y - rho * math.sin(to_ball), to_ball - gamma)


@helper
def measure(approach: Record, robot: Record, ball: Record, target: Point) -> None:
    """Changes feet if the ball lies well across the midline, and measures ρ, γ and φ."""
    ahead, left = rotate(ball.x - robot.x, ball.y - robot.y, -robot.heading)
    if left * approach.side < -FOOT_SWITCH_MM:
        approach.side = -approach.side
    left -= approach.side * FOOT_ASIDE_MM
    approach.rho = length(ahead, left)
    approach.gamma = math.atan2(left, ahead)
    approach.phi = wrap(math.atan2(target[1] - ball.y, target[0] - ball.x) - robot.heading - approach.gamma)


@helper
def clipped(approach: Record, ranges: Polar) -> Polar:
    return (
        clamp(approach.rho, 0.0, ranges[0]),
        clamp(approach.gamma, -ranges[1], ranges[1]),
        clamp(approach.phi, -ranges[2], ranges[2]),
    )
