"""Pictures of coin arenas from above, coloured by how their episodes went."""

import math
from collections.abc import Sequence

import numpy as np

from distrl.envs.canvas import Canvas, Point
from distrl.envs.coin.arena import HALF_SIDE_M, PICKUP_RADIUS_M, Arena, Outcome

SIDE_PX = 540
SPACING_M = 11.0
ROBOT_RADIUS_M = 0.45

BACKGROUND = (24, 26, 38)
FLOORS = {Outcome.RUNNING: (112, 84, 184), Outcome.SUCCESS: (56, 166, 104), Outcome.FALL: (212, 72, 78)}
GOLD, DARK_GOLD = (255, 214, 70), (214, 156, 24)
WHITE = (244, 245, 250)


def draw_arenas(arenas: Sequence[Arena], path: Sequence[Point] = (), scale: float = 1.0) -> np.ndarray:
    """An RGB picture of the arenas in a square grid, row by row, with a dot at each place on the `path`."""
    columns = math.ceil(math.sqrt(len(arenas)))
    side = round(SIDE_PX * scale)
    canvas = Canvas((side, side), side / (columns * SPACING_M + 1), BACKGROUND)
    for index, arena in enumerate(arenas):
        row, column = divmod(index, columns)
        x, y = (column - (columns - 1) / 2) * SPACING_M, ((columns - 1) / 2 - row) * SPACING_M
        canvas.rectangle((x, y), (HALF_SIDE_M, HALF_SIDE_M), FLOORS[arena.outcome], rounding=0.3)
        for place in path:
            canvas.disc((x + place[0], y + place[1]), 0.04, WHITE)

        coin = x + arena.coin[0], y + arena.coin[1]
        canvas.disc(coin, PICKUP_RADIUS_M, GOLD)
        canvas.ring(coin, 0.65 * PICKUP_RADIUS_M, 0.06, DARK_GOLD)

        robot = x + arena.robot[0], y + arena.robot[1]
        canvas.disc(robot, ROBOT_RADIUS_M, WHITE)
        if arena.heading is None:
            canvas.disc(robot, 0.4 * ROBOT_RADIUS_M, BACKGROUND)
        else:
            canvas.arrowhead(robot, arena.heading, 0.75 * ROBOT_RADIUS_M, BACKGROUND)
    return np.array(canvas.finish())
