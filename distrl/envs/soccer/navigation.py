"""Visual navigation: cross a field of other robots to a target, with a camera and no map."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from distrl.envs.batch import box
from distrl.envs.compiled import Record, helper, kernel, record
from distrl.envs.geometry import clamp, length, wrap
from distrl.envs.options import choice, non_negative
from distrl.envs.randomness import GENERATOR, uniform
from distrl.envs.segmenter import IMAGE_SHAPE, OTHER
from distrl.envs.soccer.camera import HORIZONTAL_FOV_RAD, photograph
from distrl.envs.soccer.crowd import CROWD_SIZE, WANDERER, nearest_distance, scatter, wander
from distrl.envs.soccer.scene import Scene
from distrl.envs.soccer.task import SoccerBatch, SoccerEnv, pose, position
from distrl.envs.soccer.walk import (
    DECISION_TICKS,
    EPISODE_TICKS,
    ROBOT,
    TICK_S,
    TOP_VELOCITY,
    begin_decision,
    off_field,
    progress,
    stand,
    walk_tick,
)

DECISION_S = DECISION_TICKS * TICK_S
TARGET_RADIUS_MM = 300.0
COLLISION_DISTANCE_MM = 300.0
FARTHEST_TARGET_MM = 10_200.0
PAN_LIMIT_RAD = math.pi / 2
PAN_SPEED_RAD_S = 2.0

# A full command is (Vx, Vy, Vθ, pan). Each model acts on a part of it, and the rest keeps these values.
FULL_SPEED_AHEAD = (TOP_VELOCITY[0], 0.0, 0.0, 0.0)
COMMAND_LOW: tuple[float, ...] = (0.0, -TOP_VELOCITY[1], -TOP_VELOCITY[2], -PAN_LIMIT_RAD)
COMMAND_HIGH: tuple[float, ...] = (*TOP_VELOCITY, PAN_LIMIT_RAD)
MODELS = {"extended": slice(0, 4), "pan": slice(2, 4), "basic": slice(2, 3)}
GOAL_LABELS = ("distance to the target, mm", "bearing of the target, rad", "head's pan, rad")

POINT = record(x=float, y=float)
STATE = record(
    rng=GENERATOR,
    robot=ROBOT,
    pan=float,
    start=POINT,
    target=POINT,
    crowd=(WANDERER, CROWD_SIZE),
    total_progress=float,
    success=bool,
)


class NavigationBatch(SoccerBatch):
    """Observes the camera's `image`, and a `goal`: the target's distance and bearing, and the head's pan.

    The `extended` model commands (Vx, Vy, Vθ, pan). The `pan` model commands (Vθ, pan) at full speed. The
    `basic` model commands Vθ alone, and its `goal` has no pan. `collision_penalty` is the K of the `penalty`
    reward.
    """

    def __init__(
        self,
        num_envs: int = 1,
        *,
        model: str = "extended",
        obstacles: str = "static",
        reward: str = "progress",
        collision_penalty: float = 200.0,
        **kwargs: Any,
    ) -> None:
        model = choice("model", model, MODELS)
        self._moving = choice("obstacles", obstacles, ("static", "moving")) == "moving"
        self._penalised = choice("reward", reward, ("progress", "penalty")) == "penalty"
        self._collision_penalty = non_negative("collision_penalty", collision_penalty)
        self._commanded = MODELS[model]
        self._goal_size = 2 if model == "basic" else 3
        self.observation_labels = GOAL_LABELS[: self._goal_size]
        self.action_labels = (*self.action_labels, "head's target pan, rad")[self._commanded]

        goal_low, goal_high = (0, -math.pi, -PAN_LIMIT_RAD), (FARTHEST_TARGET_MM, math.pi, PAN_LIMIT_RAD)
        observation_space = gymnasium.spaces.Dict(
            image=gymnasium.spaces.Box(0, OTHER, IMAGE_SHAPE, np.uint8),
            goal=box(goal_low[: self._goal_size], goal_high[: self._goal_size]),
        )
        action_space = box(COMMAND_LOW[self._commanded], COMMAND_HIGH[self._commanded])
        super().__init__(num_envs, STATE, observation_space, action_space, **kwargs)

        self._commands = np.tile(FULL_SPEED_AHEAD, (self.num_envs, 1))
        self._everywhere = np.ones(self.num_envs, bool)
        # Kept between calls, so that resetting a few environments does not draw all the others again.
        self._images = np.zeros((self.num_envs, *IMAGE_SHAPE), np.uint8)

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        super().set_state(state)
        _look(self._state, self._everywhere, self._images)

    def scene(self, index: int = 0) -> Scene:
        state = self._state[index]
        return Scene(
            pose(state["robot"]),
            position(state["target"]),
            TARGET_RADIUS_MM,
            others=tuple(pose(other) for other in state["crowd"]),
            camera_pan=float(state["pan"]),
            camera_fov=HORIZONTAL_FOV_RAD,
        )

    def picture(self, index: int) -> np.ndarray:
        from distrl.envs.soccer.drawing import draw_scene

        scene = self.scene(index)
        straight_path = np.linspace(position(self._state[index]["start"]), scene.target, 5)
        return draw_scene(scene, self._images[index], keep_clear=straight_path.tolist())

    def _start(self, mask: np.ndarray) -> None:
        _start(self._state, mask)
        _look(self._state, mask, self._images)

    def _advance(
        self, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> dict[str, Any]:
        self._commands[:, self._commanded] = actions
        rules = self._moving, self._penalised, self._collision_penalty
        _advance(self._state, self._commands, *rules, rewards, terminated, truncated)
        _look(self._state, self._everywhere, self._images)
        return {}

    def _observe(self) -> dict[str, np.ndarray]:
        goals = np.empty((self.num_envs, self._goal_size), np.float32)
        _observe_goals(self._state, goals)
        return {"image": self._images.copy(), "goal": goals}

    def _metrics(self) -> dict[str, np.ndarray]:
        decisions = self._state["robot"]["episode_ticks"] / DECISION_TICKS
        return {"success": self._state["success"], "v_avg": self._state["total_progress"] / decisions}


class NavigationEnv(SoccerEnv):
    batch_class = NavigationBatch


@kernel
def _start(states: np.ndarray, mask: np.ndarray) -> None:
    for i in range(len(states)):
        if mask[i]:
            state = states[i]
            start, target, rng = state.start, state.target, state.rng
            distance = 0.0
            while not 3000.0 <= distance <= 6000.0:
                for point in (start, target):
                    point.x, point.y = uniform(rng, -4000.0, 4000.0), uniform(rng, -2500.0, 2500.0)
                distance = length(target.x - start.x, target.y - start.y)
            to_target = math.atan2(target.y - start.y, target.x - start.x)
            stand(state.robot, rng, start.x, start.y, to_target + uniform(rng, -math.pi / 2, math.pi / 2))
            scatter(state.crowd, rng, start, target)
            state.pan, state.total_progress, state.success = 0.0, 0.0, False


@kernel
def _advance(
    states: np.ndarray,
    commands: np.ndarray,
    moving: bool,
    penalised: bool,
    collision_penalty: float,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    for i in range(len(states)):
        state = states[i]
        robot, target, rng = state.robot, state.target, state.rng
        command = begin_decision(robot, rng, commands[i, 0], commands[i, 1], commands[i, 2], TOP_VELOCITY)
        for _ in range(DECISION_TICKS):
            walk_tick(robot, rng, command, TOP_VELOCITY)
        _turn_head(state, commands[i, 3])
        if moving:
            wander(state.crowd, rng, DECISION_S)

        collided = nearest_distance(state.crowd, robot.x, robot.y) <= COLLISION_DISTANCE_MM
        failed = collided or off_field(robot.x, robot.y)
        state.success = not failed and length(target.x - robot.x, target.y - robot.y) <= TARGET_RADIUS_MM
        terminated[i] = failed or state.success
        truncated[i] = robot.episode_ticks >= EPISODE_TICKS and not terminated[i]

        # Equations 3.9 and 3.10 of the thesis.
        gained = progress(robot, target.x, target.y)
        state.total_progress += gained
        if penalised:
            rewards[i] = -collision_penalty if failed else gained - 1.0
        else:
            rewards[i] = gained


@helper
def _turn_head(state: Record, wanted: float) -> None:
    reach = PAN_SPEED_RAD_S * DECISION_S
    state.pan = clamp(clamp(wanted, -PAN_LIMIT_RAD, PAN_LIMIT_RAD), state.pan - reach, state.pan + reach)


@kernel
def _look(states: np.ndarray, mask: np.ndarray, images: np.ndarray) -> None:
    for i in range(len(states)):
        if mask[i]:
            robot = states[i].robot
            photograph(images[i], robot.x, robot.y, robot.heading + states[i].pan, states[i].crowd)


@kernel
def _observe_goals(states: np.ndarray, goals: np.ndarray) -> None:
    for i in range(len(states)):
        robot, target = states[i].robot, states[i].target
        goals[i, 0] = length(target.x - robot.x, target.y - robot.y)
        goals[i, 1] = wrap(math.atan2(target.y - robot.y, target.x - robot.x) - robot.heading)
        if goals.shape[1] > 2:
            goals[i, 2] = states[i].pan
