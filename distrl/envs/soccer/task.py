"""What the soccer tasks add to a batch and to a single environment: scenes, and pictures of them."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from distrl.envs.batch import Batch
from distrl.envs.single import SingleEnv
from distrl.envs.soccer.scene import Pose, Scene


class SoccerBatch(Batch):
    observation_labels: tuple[str, ...] = (
        "distance to the ball ρ, mm",
        "bearing of the ball γ, rad",
        "angle to the target φ, rad",
    )
    action_labels: tuple[str, ...] = ("forward Vx, mm/s", "sideways Vy, mm/s", "turn Vθ, rad/s")

    @abstractmethod
    def scene(self, index: int = 0) -> Scene:
        """Where everything is in one environment."""

    def picture(self, index: int) -> np.ndarray:
        from distrl.envs.soccer.drawing import draw_scene

        return draw_scene(self.scene(index))

    def draw_paths(self, scenes: Sequence[Scene], scale: float = 1.0) -> np.ndarray:
        """An RGB picture of an episode's scenes."""
        from distrl.envs.soccer.drawing import draw_paths

        return draw_paths(scenes, scale)


class SoccerEnv(SingleEnv):
    batch: SoccerBatch

    def scene(self) -> Scene:
        """Where everything is."""
        return self.batch.scene(0)


def position(body: np.void) -> tuple[float, float]:
    return float(body["x"]), float(body["y"])


def pose(robot: np.void) -> Pose:
    return Pose(*position(robot), float(robot["heading"]))
