"""The other robots in the navigation task: where they start, and how they wander."""

import math

import numpy as np

from distrl.envs.compiled import Record, helper, record
from distrl.envs.geometry import length, rotate
from distrl.envs.randomness import uniform
from distrl.envs.soccer.field import HALF_LENGTH_MM, HALF_WIDTH_MM

CROWD_SIZE = 9
IN_THE_WAY = 2
PATH_HALF_WIDTH_MM = 400.0
END_CLEARANCE_MM = 700.0
SPACING_MM = 400.0
TOP_SPEED_MM_S = 60.0
ARRIVAL_MM = 300.0
AVOIDANCE_MM = 800.0

WANDERER = record(x=float, y=float, heading=float, goal_x=float, goal_y=float)


@helper
def scatter(crowd: np.ndarray, rng: Record, start: Record, target: Record) -> None:
    """Stands two robots near the straight path from `start` to `target`, and the rest anywhere."""
    path_x, path_y = target.x - start.x, target.y - start.y
    placed = 0
    while placed < len(crowd):
        robot = crowd[placed]
        if placed < IN_THE_WAY:
            along = uniform(rng, 0.25, 0.75) * length(path_x, path_y)
            aside = uniform(rng, -PATH_HALF_WIDTH_MM, PATH_HALF_WIDTH_MM)
            dx, dy = rotate(along, aside, math.atan2(path_y, path_x))
            robot.x, robot.y = start.x + dx, start.y + dy
        else:
            robot.x, robot.y = _anywhere(rng)
        if (
            length(robot.x - start.x, robot.y - start.y) > END_CLEARANCE_MM
            and length(robot.x - target.x, robot.y - target.y) > END_CLEARANCE_MM
            and nearest_distance(crowd[:placed], robot.x, robot.y) > SPACING_MM
        ):
            robot.goal_x, robot.goal_y = _anywhere(rng)
            robot.heading = math.atan2(robot.goal_y - robot.y, robot.goal_x - robot.x)
            placed += 1


@helper
def wander(crowd: np.ndarray, rng: Record, duration_s: float) -> None:
    """Walks each robot towards its goal and round the rest of the crowd. None makes way for the learner."""
    for robot in crowd:
        while length(robot.goal_x - robot.x, robot.goal_y - robot.y) < ARRIVAL_MM:
            robot.goal_x, robot.goal_y = _anywhere(rng)
        to_goal = length(robot.goal_x - robot.x, robot.goal_y - robot.y)
        pull_x, pull_y = (robot.goal_x - robot.x) / to_goal, (robot.goal_y - robot.y) / to_goal
        for other in crowd:
            away_x, away_y = robot.x - other.x, robot.y - other.y
            gap = length(away_x, away_y)
            if 0.0 < gap < AVOIDANCE_MM:
                # A push away, and as much to one side, so that two who meet head on pass each other.
                push = 2.0 * (AVOIDANCE_MM - gap) / (AVOIDANCE_MM - SPACING_MM) / gap
                pull_x += push * (away_x - away_y)
                pull_y += push * (away_y + away_x)
        pull = length(pull_x, pull_y)
        stride = TOP_SPEED_MM_S * duration_s / (pull if pull > 1.0 else 1.0)
        robot.x += pull_x * stride
        robot.y += pull_y * stride
        robot.heading = math.atan2(pull_y, pull_x)


@helper
def nearest_distance(crowd: np.ndarray, x: float, y: float) -> float:
    nearest = math.inf
    for robot in crowd:
        distance = length(robot.x - x, robot.y - y)
        if distance < nearest:
            nearest = distance
    return nearest


@helper
def _anywhere(rng: Record) -> tuple[float, float]:
    return uniform(rng, -HALF_LENGTH_MM, HALF_LENGTH_MM), uniform(rng, -HALF_WIDTH_MM, HALF_WIDTH_MM)
