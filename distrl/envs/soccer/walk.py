"""A biped's walk: it takes up a velocity command only when a step begins, and only by so much."""

import math

from distrl.envs.compiled import Record, helper, record
from distrl.envs.geometry import clamp, rotate, wrap
from distrl.envs.randomness import normal, random_sign, uniform
from distrl.envs.soccer.field import HALF_LENGTH_MM, HALF_WIDTH_MM

Velocity = tuple[float, float, float]
"""Forward and leftward in mm/s, and turning in rad/s, in the robot's frame."""

TICK_S = 0.02
DECISION_TICKS = 10
EPISODE_TICKS = 10_000
SHORTEST_STEP_TICKS, LONGEST_STEP_TICKS = 9, 12
SLIP_DEVIATION = 0.05
TOP_VELOCITY = (100.0, 30.0, 0.4)
LEFT, RIGHT = 1.0, -1.0

ROBOT = record(
    x=float,
    y=float,
    heading=float,
    # The velocity taken up, before slip.
    vx=float,
    vy=float,
    turn_rate=float,
    slip=float,
    # The step under way. It is over, and the next one due, when `step_tick` reaches `step_ticks`.
    support=float,
    step_tick=int,
    step_ticks=int,
    episode_ticks=int,
)


@helper
def stand(robot: Record, rng: Record, x: float, y: float, heading: float) -> None:
    """Puts the robot at rest, about to begin a step."""
    robot.x, robot.y, robot.heading = x, y, wrap(heading)
    robot.vx = robot.vy = robot.turn_rate = 0.0
    robot.slip = 1.0
    robot.support = random_sign(rng)
    robot.step_tick = robot.step_ticks = robot.episode_ticks = 0


@helper
def begin_decision(
    robot: Record, rng: Record, vx: float, vy: float, turn_rate: float, top: Velocity
) -> Velocity:
    """Draws this decision's slip, and returns the command within the robot's limits."""
    robot.slip = normal(rng, 1.0, SLIP_DEVIATION)
    return clamp(vx, 0.0, top[0]), clamp(vy, -top[1], top[1]), clamp(turn_rate, -top[2], top[2])


@helper
def walk_tick(robot: Record, rng: Record, command: Velocity, top: Velocity) -> None:
    if robot.step_tick == robot.step_ticks:
        robot.step_tick = 0
        robot.step_ticks = int(uniform(rng, float(SHORTEST_STEP_TICKS), LONGEST_STEP_TICKS + 1.0))
        robot.support = -robot.support
        robot.vx = _approach(robot.vx, command[0], top[0])
        robot.vy = _approach(robot.vy, command[1], top[1])
        robot.turn_rate = _approach(robot.turn_rate, command[2], top[2])
    moving_s = robot.slip * TICK_S
    dx, dy = rotate(robot.vx * moving_s, robot.vy * moving_s, robot.heading)
    robot.x += dx
    robot.y += dy
    robot.heading = wrap(robot.heading + robot.turn_rate * moving_s)
    robot.step_tick += 1
    robot.episode_ticks += 1


@helper
def _approach(value: float, wanted: float, top: float) -> float:
    return clamp(wanted, value - top / 3.0, value + top / 3.0)


@helper
def progress(robot: Record, target_x: float, target_y: float) -> float:
    """Vx·cos θ as a share of the top speed, θ being the target's bearing. Its mean is `v_avg`."""
    bearing = math.atan2(target_y - robot.y, target_x - robot.x) - robot.heading
    return robot.vx * math.cos(bearing) / TOP_VELOCITY[0]


@helper
def off_field(x: float, y: float) -> bool:
    return abs(x) > HALF_LENGTH_MM or abs(y) > HALF_WIDTH_MM
