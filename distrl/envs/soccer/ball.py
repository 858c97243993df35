"""The ball: how it rolls, and how a walking robot's feet push it."""

import math

from distrl.envs.compiled import Record, helper, record
from distrl.envs.geometry import length, rotate
from distrl.envs.randomness import normal
from distrl.envs.soccer.field import BALL_RADIUS_MM
from distrl.envs.soccer.walk import LEFT, RIGHT, TICK_S

DECELERATION_MM_S2 = 150.0
FOOT_RADIUS_MM = 45.0
FOOT_AHEAD_MM = 50.0
FOOT_ASIDE_MM = 50.0
TOUCH_DISTANCE_MM = FOOT_RADIUS_MM + BALL_RADIUS_MM
BOUNCE_GAIN = 1.9
BOUNCE_DEVIATION_RAD = math.radians(3)
# No foot touches a ball this far from the robot's centre: 71 to the foot, 95 to the ball, and a stride of
# under 30. Most ticks skip the feet on this account.
REACH_MM = 210.0

BALL = record(x=float, y=float, vx=float, vy=float)


@helper
def roll_tick(ball: Record) -> None:
    speed = length(ball.vx, ball.vy)
    loss = DECELERATION_MM_S2 * TICK_S
    kept = 1.0 - loss / speed if speed > loss else 0.0
    ball.vx *= kept
    ball.vy *= kept
    ball.x += ball.vx * TICK_S
    ball.y += ball.vy * TICK_S


@helper
def touch_feet(ball: Record, robot: Record, rng: Record) -> bool:
    """Lets the left foot and then the right push the ball. Returns whether either overlapped it."""
    if length(ball.x - robot.x, ball.y - robot.y) > REACH_MM:
        return False
    touched = False
    for side in (LEFT, RIGHT):
        touched |= _touch_foot(ball, robot, rng, side)
    return touched


@helper
def _touch_foot(ball: Record, robot: Record, rng: Record, side: float) -> bool:
    phase = robot.step_tick / robot.step_ticks
    if side == robot.support:
        stride, pace = 0.5 - phase, 0.0
    else:
        stride, pace = 0.5 - math.cos(math.pi * phase) - phase, math.pi * math.sin(math.pi * phase)
    body_vx, body_vy = rotate(robot.vx * robot.slip, robot.vy * robot.slip, robot.heading)
    hip_x, hip_y = rotate(FOOT_AHEAD_MM, side * FOOT_ASIDE_MM, robot.heading)
    stride_s = stride * robot.step_ticks * TICK_S
    foot_x, foot_y = robot.x + hip_x + body_vx * stride_s, robot.y + hip_y + body_vy * stride_s

    distance = length(ball.x - foot_x, ball.y - foot_y)
    if not 0.0 < distance < TOUCH_DISTANCE_MM:
        return False
    normal_x, normal_y = (ball.x - foot_x) / distance, (ball.y - foot_y) / distance
    ball.x, ball.y = foot_x + normal_x * TOUCH_DISTANCE_MM, foot_y + normal_y * TOUCH_DISTANCE_MM
    closing = (body_vx * pace - ball.vx) * normal_x + (body_vy * pace - ball.vy) * normal_y
    if closing > 0.0:
        push_x, push_y = rotate(normal_x, normal_y, normal(rng, 0.0, BOUNCE_DEVIATION_RAD))
        ball.vx += BOUNCE_GAIN * closing * push_x
        ball.vy += BOUNCE_GAIN * closing * push_y
    return True
