"""The sizes of the field and of what stands on it. The origin is the field's centre."""

HALF_LENGTH_MM = 4500.0
HALF_WIDTH_MM = 3000.0
GOAL_HALF_WIDTH_MM = 750.0
CENTRE_CIRCLE_RADIUS_MM = 750.0
LINE_WIDTH_MM = 50.0
CARPET_MARGIN_MM = 700.0

BALL_RADIUS_MM = 50.0
ROBOT_RADIUS_MM = 150.0
