"""The head camera: casts one ray through each pixel's centre, and notes the class of what it meets."""

import math

import numpy as np

from distrl.envs.compiled import helper
from distrl.envs.geometry import clamp, length, rotate
from distrl.envs.segmenter import BLACK, COLUMNS, GREEN, OTHER, ROWS, WHITE
from distrl.envs.soccer.field import (
    CARPET_MARGIN_MM,
    CENTRE_CIRCLE_RADIUS_MM,
    HALF_LENGTH_MM,
    HALF_WIDTH_MM,
    LINE_WIDTH_MM,
    ROBOT_RADIUS_MM,
)

HEIGHT_MM = 500.0
PITCH_DOWN_RAD = math.radians(20)
HORIZONTAL_FOV_RAD = math.radians(60.9)
VERTICAL_FOV_RAD = math.radians(47.6)

ROBOT_HEIGHT_MM = 570.0
BLACK_BAND_MM = (100.0, 140.0)
JERSEY_BAND_MM = (280.0, 420.0)

# At unit depth, the ray of a pixel lies _AHEAD[row] ahead of the camera, _LEFT[column] to its left and
# _UP[row] above it.
_HALF_VIEW = math.tan(HORIZONTAL_FOV_RAD / 2)
_ABOVE_AXIS = math.tan(VERTICAL_FOV_RAD / 2) * (1 - (2 * np.arange(ROWS) + 1) / ROWS)
_LEFT = _HALF_VIEW * (1 - (2 * np.arange(COLUMNS) + 1) / COLUMNS)
_AHEAD = math.cos(PITCH_DOWN_RAD) + _ABOVE_AXIS * math.sin(PITCH_DOWN_RAD)
_UP = _ABOVE_AXIS * math.cos(PITCH_DOWN_RAD) - math.sin(PITCH_DOWN_RAD)
_WIDEST_BEARING_RAD = math.atan(_HALF_VIEW / _AHEAD.min())


@helper
def photograph(image: np.ndarray, x: float, y: float, direction: float, robots: np.ndarray) -> None:
    """Fills `image` [60, 80] with the view from (x, y) along `direction`. `robots` have an x and a y."""
    _draw_ground(image, x, y, direction)
    # Among cylinders of one size, the one whose axis is nearer hides the other: draw from far to near.
    drawn_beyond = math.inf
    for _ in range(len(robots)):
        farthest = 0.0
        for robot in robots:
            distance = length(robot.x - x, robot.y - y)
            if farthest < distance < drawn_beyond:
                farthest = distance
        for robot in robots:
            if length(robot.x - x, robot.y - y) == farthest > ROBOT_RADIUS_MM:
                ahead, left = rotate(robot.x - x, robot.y - y, -direction)
                _draw_robot(image, ahead, left)
        drawn_beyond = farthest


@helper
def _draw_ground(image: np.ndarray, x: float, y: float, direction: float) -> None:
    cos, sin = math.cos(direction), math.sin(direction)
    for row in range(ROWS):
        # Rays above the horizon are sent far off the carpet, where all is background.
        depth = HEIGHT_MM / -_UP[row] if _UP[row] < 0.0 else 1e9
        middle_x, middle_y = x + depth * _AHEAD[row] * cos, y + depth * _AHEAD[row] * sin
        for column in range(COLUMNS):
            left = depth * _LEFT[column]
            image[row, column] = _ground_class(middle_x - left * sin, middle_y + left * cos)


@helper
def _ground_class(x: float, y: float) -> int:
    """Uses & and |, not branches, so that a row compiles to vector instructions."""
    half_line = LINE_WIDTH_MM / 2
    past_end, past_side = abs(x) - HALF_LENGTH_MM, abs(y) - HALF_WIDTH_MM
    past_border = past_end if past_end > past_side else past_side
    squared_radius = x * x + y * y
    on_line = (
        (abs(past_border) <= half_line)
        | (abs(x) <= half_line) & (past_border <= 0.0)
        | (squared_radius >= (CENTRE_CIRCLE_RADIUS_MM - half_line) ** 2)
        & (squared_radius <= (CENTRE_CIRCLE_RADIUS_MM + half_line) ** 2)
    )
    return OTHER if past_border > CARPET_MARGIN_MM else WHITE if on_line else GREEN


@helper
def _draw_robot(image: np.ndarray, ahead: float, left: float) -> None:
    """An upright cylinder. It is taller than the camera, so only its side shows."""
    distance = length(ahead, left)
    bearing, half_angle = math.atan2(left, ahead), math.asin(ROBOT_RADIUS_MM / distance)
    if abs(bearing) - half_angle > _WIDEST_BEARING_RAD:
        return
    left_edge = math.tan(clamp(bearing + half_angle, -_WIDEST_BEARING_RAD, _WIDEST_BEARING_RAD))
    right_edge = math.tan(clamp(bearing - half_angle, -_WIDEST_BEARING_RAD, _WIDEST_BEARING_RAD))
    outside = distance**2 - ROBOT_RADIUS_MM**2
    for row in range(ROWS):
        for column in range(_columns_left_of(left_edge, row), _columns_left_of(right_edge, row)):
            # The nearer root of |depth · ray − axis|² = radius², seen from above.
            along = _AHEAD[row] * ahead + _LEFT[column] * left
            discriminant = along**2 - (_AHEAD[row] ** 2 + _LEFT[column] ** 2) * outside
            height = HEIGHT_MM + _UP[row] * outside / (along + math.sqrt(abs(discriminant)))
            if 0.0 <= height <= ROBOT_HEIGHT_MM:
                image[row, column] = _robot_class(height)


@helper
def _columns_left_of(slope: float, row: int) -> int:
    """How many of the row's rays pass to the left of the direction (1, slope)."""
    return int(clamp((1.0 - slope * _AHEAD[row] / _HALF_VIEW) * COLUMNS / 2 + 0.5, 0.0, float(COLUMNS)))


@helper
def _robot_class(height: float) -> int:
    if BLACK_BAND_MM[0] <= height <= BLACK_BAND_MM[1]:
        return BLACK
    return OTHER if JERSEY_BAND_MM[0] <= height <= JERSEY_BAND_MM[1] else WHITE
