"""The in-walk kick: walk into the ball so that the swinging foot sends it into the goal."""

import math
from typing import Any

import numpy as np

from distrl.envs.batch import box
from distrl.envs.compiled import Record, helper, kernel, record
from distrl.envs.options import choice
from distrl.envs.randomness import GENERATOR, random_sign, uniform
from distrl.envs.soccer.approach import APPROACH, CENTRE, clipped, line_up, measure
from distrl.envs.soccer.ball import BALL, roll_tick, touch_feet
from distrl.envs.soccer.field import GOAL_HALF_WIDTH_MM, HALF_LENGTH_MM
from distrl.envs.soccer.scene import Scene
from distrl.envs.soccer.task import SoccerBatch, SoccerEnv, pose, position
from distrl.envs.soccer.walk import (
    DECISION_TICKS,
    EPISODE_TICKS,
    LEFT,
    RIGHT,
    ROBOT,
    begin_decision,
    off_field,
    walk_tick,
)

BALL_SPOT = (3000.0, 0.0)
TARGET = (HALF_LENGTH_MM, 0.0)
GOAL_DISTANCE_MM = TARGET[0] - BALL_SPOT[0]
GOAL_HALF_ANGLE_RAD = math.atan(GOAL_HALF_WIDTH_MM / GOAL_DISTANCE_MM)
TOP_VELOCITY = (120.0, 70.0, 0.52)
RANGES = RHO_RANGE, GAMMA_RANGE, PHI_RANGE = (800.0, math.radians(70), math.radians(90))
OFF_FIELD_REWARD = -100.0

SHOT = record(goal=bool, shortfall=float, angle=float)
STATE = record(rng=GENERATOR, robot=ROBOT, ball=BALL, approach=APPROACH, shot=SHOT)


class KickBatch(SoccerBatch):
    """Commands (Vx, Vy, Vθ) until a foot meets the ball.

    The `extended` model decides once per walking step, and observes (ρ, γ, φ) from the centre and the coming
    step's support foot. The `basic` model decides every 200 ms, and observes (ρ, γ, φ) from the chosen foot.
    """

    def __init__(self, num_envs: int = 1, *, model: str = "extended", **kwargs: Any) -> None:
        self._extended = choice("model", model, ("extended", "basic")) == "extended"
        self._observed = 4 if self._extended else 3
        self.observation_labels = (*self.observation_labels, "support foot, 1 for left")[: self._observed]
        low, high = (0, -GAMMA_RANGE, -PHI_RANGE, RIGHT), (*RANGES, LEFT)
        observation_space = box(low[: self._observed], high[: self._observed])
        action_space = box((0, -TOP_VELOCITY[1], -TOP_VELOCITY[2]), TOP_VELOCITY)
        super().__init__(num_envs, STATE, observation_space, action_space, **kwargs)

    def scene(self, index: int = 0) -> Scene:
        """After a hit, the ball is shown where it came to rest."""
        state = self._state[index]
        return Scene(pose(state["robot"]), TARGET, ball=position(state["ball"]))

    def _start(self, mask: np.ndarray) -> None:
        _start(self._state, mask, self._extended)

    def _advance(
        self, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> dict[str, Any]:
        _advance(self._state, actions, self._extended, rewards, terminated, truncated)
        return {}

    def _observe(self) -> np.ndarray:
        observations = np.empty((self.num_envs, self._observed), np.float32)
        _observe(self._state, self._extended, observations)
        return observations

    def _metrics(self) -> dict[str, np.ndarray]:
        shot = self._state["shot"]
        return {
            "success": shot["goal"],
            "distance_error": shot["shortfall"] / GOAL_DISTANCE_MM,
            "angle_error": shot["angle"] / GOAL_HALF_ANGLE_RAD,
        }


class KickEnv(SoccerEnv):
    batch_class = KickBatch


@kernel
def _start(states: np.ndarray, mask: np.ndarray, extended: bool) -> None:
    for i in range(len(states)):
        if mask[i]:
            state, rng = states[i], states[i].rng
            phi = uniform(rng, -math.pi / 4, math.pi / 4)
            line_up(state.robot, state.ball, rng, BALL_SPOT, TARGET, (1000.0, 0.0, phi))
            state.approach.side = CENTRE if extended else random_sign(rng)
            measure(state.approach, state.robot, state.ball, TARGET)
            # Without a hit, both errors are 1.
            state.shot.goal = False
            state.shot.shortfall, state.shot.angle = GOAL_DISTANCE_MM, GOAL_HALF_ANGLE_RAD


@kernel
def _advance(
    states: np.ndarray,
    actions: np.ndarray,
    extended: bool,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    for i in range(len(states)):
        state = states[i]
        robot, ball, rng = state.robot, state.ball, state.rng
        command = begin_decision(robot, rng, actions[i, 0], actions[i, 1], actions[i, 2], TOP_VELOCITY)
        hit = decided = False
        while not decided:
            walk_tick(robot, rng, command, TOP_VELOCITY)
            roll_tick(ball)
            hit |= touch_feet(ball, robot, rng)
            if extended:
                decided = robot.step_tick == robot.step_ticks
            else:
                decided = robot.episode_ticks % DECISION_TICKS == 0
        measure(state.approach, robot, ball, TARGET)

        left_field = off_field(robot.x, robot.y)
        terminated[i] = hit or left_field
        truncated[i] = robot.episode_ticks >= EPISODE_TICKS and not terminated[i]
        # Equation 3.8 of the thesis.
        if hit:
            _roll_out(ball, state.shot)
            rewards[i] = 50.0 * math.exp(-state.shot.shortfall / 300.0 - state.shot.angle / math.radians(14))
        elif left_field:
            rewards[i] = OFF_FIELD_REWARD
        else:
            rho, gamma, phi = clipped(state.approach, RANGES)
            rewards[i] = -(rho / RHO_RANGE + abs(phi) / PHI_RANGE + abs(gamma) / GAMMA_RANGE)


@helper
def _roll_out(ball: Record, shot: Record) -> None:
    """Lets the ball roll until it stops, and judges the shot."""
    shot.angle = abs(math.atan2(ball.vy, ball.vx)) if ball.vx or ball.vy else 0.0
    slope = ball.vy / ball.vx if ball.vx else 0.0
    while ball.vx or ball.vy:
        roll_tick(ball)
    beyond_line = ball.x - HALF_LENGTH_MM
    shot.goal = beyond_line >= 0.0 and abs(ball.y - slope * beyond_line) < GOAL_HALF_WIDTH_MM
    shot.shortfall = 0.0 if beyond_line >= 0.0 else -beyond_line


@kernel
def _observe(states: np.ndarray, extended: bool, observations: np.ndarray) -> None:
    for i in range(len(states)):
        observations[i, 0], observations[i, 1], observations[i, 2] = clipped(states[i].approach, RANGES)
        if extended:
            # The step that has just ended stood on the other foot.
            observations[i, 3] = -states[i].robot.support
