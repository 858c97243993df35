"""Pictures of the field from above: one moment, with an inset, or the paths of a whole episode."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from PIL import Image, ImageOps

from distrl.envs.canvas import Canvas, Colour, Point, towards
from distrl.envs.soccer.ball import FOOT_AHEAD_MM, FOOT_ASIDE_MM, FOOT_RADIUS_MM
from distrl.envs.soccer.field import (
    BALL_RADIUS_MM,
    CENTRE_CIRCLE_RADIUS_MM,
    GOAL_HALF_WIDTH_MM,
    HALF_LENGTH_MM,
    HALF_WIDTH_MM,
    LINE_WIDTH_MM,
    ROBOT_RADIUS_MM,
)
from distrl.envs.soccer.scene import Pose, Scene

SIZE_PX = (800, 560)
PX_PER_MM = 0.078
INSET_SIZE_PX = (240, 180)
INSET_MARGIN_PX = 8
CLOSE_UP_PX_PER_MM = 0.26
GOAL_DEPTH_MM = 450.0
CONE_LENGTH_MM = 2600.0
PATH_WIDTH_MM = 22.0
PATHS_MARGIN_MM = 800.0
POSES_SHOWN = 9
POSE_PX = 11
KEY_TEXT_PX = 13

SURROUND = (36, 104, 66)
GRASS, MOWN_GRASS = (52, 138, 84), (58, 147, 91)
WHITE = (242, 246, 243)
INK = (24, 32, 42)
BLUE = (44, 120, 235)
SKY = (170, 212, 255)
LIGHT = (255, 252, 214)
CORAL = (226, 88, 92)
ORANGE = (255, 146, 30)
GOLD = (255, 214, 70)
CLASS_COLOURS = np.array([GRASS, WHITE, INK, (132, 144, 172)], np.uint8)
"""For the camera's green, white, black and other."""


def draw_scene(
    scene: Scene, camera_view: np.ndarray | None = None, keep_clear: Sequence[Point] = ()
) -> np.ndarray:
    """An RGB picture. The inset takes the corner that is farthest from the points in `keep_clear`."""
    picture = _paint(Canvas(SIZE_PX, PX_PER_MM, SURROUND), scene)
    if camera_view is not None:
        inset = Image.fromarray(CLASS_COLOURS[camera_view]).resize(INSET_SIZE_PX, Image.Resampling.NEAREST)
    else:
        centre = towards(scene.robot[:2], scene.robot.heading, ROBOT_RADIUS_MM)
        inset = _paint(Canvas(INSET_SIZE_PX, CLOSE_UP_PX_PER_MM, SURROUND, centre), scene)
    inset = ImageOps.expand(inset, 3, INK)
    picture.paste(inset, _inset_corner_px(inset.size, keep_clear))
    return np.array(picture)


def draw_paths(scenes: Sequence[Scene], scale: float = 1.0) -> np.ndarray:
    """An RGB picture of an episode, close up. Its last moment is drawn in full, and earlier poses at equal
    intervals of time, each with the direction of the camera."""
    last = scenes[-1]
    robot_path, ball_path = [s.robot[:2] for s in scenes], [s.ball for s in scenes if s.ball]
    places = np.array([*robot_path, *ball_path, last.target, *(other[:2] for other in last.others)])
    low, high = places.min(axis=0) - PATHS_MARGIN_MM, places.max(axis=0) + PATHS_MARGIN_MM
    width, height = (round(side * scale) for side in SIZE_PX)
    px_per_mm = min(np.array([width, height]) / (high - low))
    height = min(height, round(px_per_mm * (high - low)[1] + 0.1 * height))
    canvas = Canvas((width, height), px_per_mm, SURROUND, tuple((low + high) / 2))
    _paint_ground(canvas, last)
    earlier = scenes[: -1 : math.ceil(len(scenes) / POSES_SHOWN)]
    for scene in earlier:
        if scene.camera_pan is not None and scene.camera_fov is not None:
            view = scene.robot.heading + scene.camera_pan, scene.camera_fov
            canvas.polygon(_sector(scene.robot[:2], *view, CONE_LENGTH_MM / 3), (*LIGHT, 50))
    for poses in zip(*(scene.others for scene in scenes), strict=True):
        canvas.line([pose[:2] for pose in poses], PATH_WIDTH_MM, (*CORAL, 130))
    if ball_path:
        canvas.line(ball_path, PATH_WIDTH_MM, ORANGE)
    canvas.line(robot_path, PATH_WIDTH_MM, SKY)
    for scene in earlier:
        canvas.arrowhead(scene.robot[:2], scene.robot.heading, POSE_PX * scale / px_per_mm, SKY)
        if scene.ball:
            canvas.disc(scene.ball, 0.8 * BALL_RADIUS_MM, ORANGE)
    _paint_bodies(canvas, last)
    corner = (low + high - np.array([width, height]) / px_per_mm) / 2
    _paint_key(canvas, tuple(corner), KEY_TEXT_PX * scale / px_per_mm, bool(ball_path))
    return np.array(canvas.finish())


def _paint_key(canvas: Canvas, corner: Point, size: float, has_ball: bool) -> None:
    """A row along the bottom edge: a scale, and whose each path is."""
    x, y = corner[0] + size, corner[1] + 1.3 * size
    entries = [("1 m", 1000.0, WHITE), ("robot", 2 * size, SKY), *[("ball", 2 * size, ORANGE)] * has_ball]
    half_width = sum(length + 4 * size for _, length, _ in entries) / 2
    canvas.rectangle((x + half_width - size / 2, y), (half_width, 0.9 * size), (*INK, 150), size / 3)
    for name, length, colour in entries:
        canvas.line([(x, y), (x + length, y)], size / 5, colour)
        canvas.text((x + length + size / 2, y), name, size, WHITE)
        x += length + 4 * size


def _inset_corner_px(inset_size: tuple[int, int], keep_clear: Sequence[Point]) -> tuple[int, int]:
    (width, height), (inset_width, inset_height) = SIZE_PX, inset_size

    def clearance(corner: tuple[int, int]) -> float:
        x = (corner[0] + (inset_width - width) / 2) / PX_PER_MM
        y = -(corner[1] + (inset_height - height) / 2) / PX_PER_MM
        return min((math.dist((x, y), point) for point in keep_clear), default=0.0)

    lefts = INSET_MARGIN_PX, width - inset_width - INSET_MARGIN_PX
    tops = INSET_MARGIN_PX, height - inset_height - INSET_MARGIN_PX
    return max(product(lefts, tops), key=clearance)


def _paint(canvas: Canvas, scene: Scene) -> Image.Image:
    _paint_ground(canvas, scene)
    _paint_bodies(canvas, scene)
    return canvas.finish()


def _paint_ground(canvas: Canvas, scene: Scene) -> None:
    _paint_field(canvas)
    if scene.target_radius is not None:
        canvas.disc(scene.target, scene.target_radius, (*GOLD, 70))
        canvas.ring(scene.target, scene.target_radius, 30, GOLD)
    canvas.disc(scene.target, 60, GOLD)


def _paint_bodies(canvas: Canvas, scene: Scene) -> None:
    if scene.camera_pan is not None and scene.camera_fov is not None:
        _paint_cone(canvas, scene.robot[:2], scene.robot.heading + scene.camera_pan, scene.camera_fov)
    for other in scene.others:
        _paint_robot(canvas, other, ROBOT_RADIUS_MM, CORAL)
    if scene.ball is None:
        _paint_robot(canvas, scene.robot, ROBOT_RADIUS_MM, BLUE)
    else:
        _paint_player(canvas, scene.robot)
        canvas.disc(scene.ball, BALL_RADIUS_MM + 8, INK)
        canvas.disc(scene.ball, BALL_RADIUS_MM, ORANGE)


def _paint_field(canvas: Canvas) -> None:
    stripes = 12
    half_stripe = HALF_LENGTH_MM / stripes
    for stripe in range(stripes):
        x = (2 * stripe + 1) * half_stripe - HALF_LENGTH_MM
        canvas.rectangle((x, 0), (half_stripe, HALF_WIDTH_MM), MOWN_GRASS if stripe % 2 else GRASS)
    half_line = LINE_WIDTH_MM / 2
    for side in (-1, 1):
        goal_x = side * (HALF_LENGTH_MM + GOAL_DEPTH_MM / 2)
        canvas.rectangle((goal_x, 0), (GOAL_DEPTH_MM / 2, GOAL_HALF_WIDTH_MM), (*WHITE, 70))
        canvas.rectangle((0, side * HALF_WIDTH_MM), (HALF_LENGTH_MM + half_line, half_line), WHITE)
    for x in (-HALF_LENGTH_MM, 0, HALF_LENGTH_MM):
        canvas.rectangle((x, 0), (half_line, HALF_WIDTH_MM), WHITE)
    canvas.ring((0, 0), CENTRE_CIRCLE_RADIUS_MM, LINE_WIDTH_MM, WHITE)


def _paint_cone(canvas: Canvas, origin: Point, direction: float, fov: float) -> None:
    """Faint sectors of growing length, so that the light fades with distance."""
    for reach in np.linspace(0.4, 1.0, 5) * CONE_LENGTH_MM:
        canvas.polygon(_sector(origin, direction, fov, reach), (*LIGHT, 24))


def _sector(origin: Point, direction: float, fov: float, reach: float) -> list[Point]:
    angles = np.linspace(direction - fov / 2, direction + fov / 2, 16)
    return [origin, *(towards(origin, angle, reach) for angle in angles)]


def _paint_robot(canvas: Canvas, robot: Pose, radius: float, colour: Colour) -> None:
    canvas.disc(robot[:2], radius, WHITE)
    canvas.disc(robot[:2], 0.84 * radius, colour)
    canvas.arrowhead(robot[:2], robot.heading, 0.58 * radius, WHITE)


def _paint_player(canvas: Canvas, robot: Pose) -> None:
    """A smaller body over its feet, since the feet are what meets the ball."""
    between_feet = towards(robot[:2], robot.heading, FOOT_AHEAD_MM)
    for aside in (-FOOT_ASIDE_MM, FOOT_ASIDE_MM):
        canvas.disc(towards(between_feet, robot.heading + math.pi / 2, aside), FOOT_RADIUS_MM, INK)
    _paint_robot(canvas, robot, 0.6 * ROBOT_RADIUS_MM, BLUE)
