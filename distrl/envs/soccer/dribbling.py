"""Dribbling: take the ball to a target quickly, while keeping it close and straight ahead."""

import math
from typing import Any

import numpy as np

from distrl.envs.batch import box
from distrl.envs.compiled import helper, kernel, record
from distrl.envs.geometry import length
from distrl.envs.options import non_negative
from distrl.envs.randomness import GENERATOR, random_sign, uniform
from distrl.envs.soccer.approach import APPROACH, Polar, clipped, line_up, measure
from distrl.envs.soccer.ball import BALL, roll_tick, touch_feet
from distrl.envs.soccer.scene import Scene
from distrl.envs.soccer.task import SoccerBatch, SoccerEnv, pose, position
from distrl.envs.soccer.walk import (
    DECISION_TICKS,
    EPISODE_TICKS,
    ROBOT,
    TOP_VELOCITY,
    begin_decision,
    off_field,
    progress,
    walk_tick,
)

BALL_SPOT = (-2600.0, 0.0)
TARGET = (2000.0, 0.0)
TARGET_RADIUS_MM = 500.0
RANGES = RHO_RANGE, GAMMA_RANGE, PHI_RANGE = (800.0, math.radians(120), math.radians(150))
FAULT_DISTANCE_MM = 600.0
FAULT_ANGLE_RAD = math.radians(20)
FAST_ENOUGH_MM_S = 90.0
OFF_FIELD_REWARD = -100.0

STATE = record(
    rng=GENERATOR, robot=ROBOT, ball=BALL, approach=APPROACH, faults=int, total_progress=float, success=bool
)


class DribblingBatch(SoccerBatch):
    """Observes (ρ, γ, φ) from the chosen foot and commands (Vx, Vy, Vθ), every 200 ms.

    `fault_penalty` is taken from the reward, and from each part of `info["reward_vector"]`, in a fault.
    """

    def __init__(self, num_envs: int = 1, *, fault_penalty: float = 0.0, **kwargs: Any) -> None:
        self._fault_penalty = non_negative("fault_penalty", fault_penalty)
        observation_space = box((0, -GAMMA_RANGE, -PHI_RANGE), RANGES)
        action_space = box((0, -TOP_VELOCITY[1], -TOP_VELOCITY[2]), TOP_VELOCITY)
        super().__init__(num_envs, STATE, observation_space, action_space, **kwargs)

    def scene(self, index: int = 0) -> Scene:
        state = self._state[index]
        return Scene(pose(state["robot"]), TARGET, TARGET_RADIUS_MM, ball=position(state["ball"]))

    def _start(self, mask: np.ndarray) -> None:
        _start(self._state, mask)

    def _advance(
        self, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> dict[str, Any]:
        reward_vectors = np.empty(actions.shape, np.float32)
        _advance(self._state, actions, self._fault_penalty, rewards, reward_vectors, terminated, truncated)
        return {"reward_vector": reward_vectors}

    def _observe(self) -> np.ndarray:
        observations = np.empty((self.num_envs, 3), np.float32)
        _observe(self._state, observations)
        return observations

    def _metrics(self) -> dict[str, np.ndarray]:
        decisions = self._state["robot"]["episode_ticks"] / DECISION_TICKS
        return {
            "success": self._state["success"],
            "v_avg": self._state["total_progress"] / decisions,
            "fault_rate": self._state["faults"] / decisions,
        }


class DribblingEnv(SoccerEnv):
    batch_class = DribblingBatch


@kernel
def _start(states: np.ndarray, mask: np.ndarray) -> None:
    for i in range(len(states)):
        if mask[i]:
            state, rng = states[i], states[i].rng
            rho = uniform(rng, 200.0, 600.0)
            gamma = uniform(rng, -math.pi / 2, math.pi / 2)
            phi = uniform(rng, -math.pi / 2, math.pi / 2)
            line_up(state.robot, state.ball, rng, BALL_SPOT, TARGET, (rho, gamma, phi))
            state.approach.side = random_sign(rng)
            measure(state.approach, state.robot, state.ball, TARGET)
            state.faults, state.total_progress, state.success = 0, 0.0, False


@kernel
def _advance(
    states: np.ndarray,
    actions: np.ndarray,
    fault_penalty: float,
    rewards: np.ndarray,
    reward_vectors: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    for i in range(len(states)):
        state = states[i]
        robot, ball, rng = state.robot, state.ball, state.rng
        command = begin_decision(robot, rng, actions[i, 0], actions[i, 1], actions[i, 2], TOP_VELOCITY)
        for _ in range(DECISION_TICKS):
            walk_tick(robot, rng, command, TOP_VELOCITY)
            roll_tick(ball)
            touch_feet(ball, robot, rng)
        measure(state.approach, robot, ball, TARGET)

        # The limits of a fault lie inside the ranges, so clipping changes no fault.
        rho, gamma, phi = seen = clipped(state.approach, RANGES)
        fault = rho > FAULT_DISTANCE_MM or abs(gamma) > FAULT_ANGLE_RAD or abs(phi) > FAULT_ANGLE_RAD
        state.faults += fault
        state.total_progress += progress(robot, TARGET[0], TARGET[1])
        state.success = length(ball.x - TARGET[0], ball.y - TARGET[1]) <= TARGET_RADIUS_MM
        left_field = off_field(robot.x, robot.y) or off_field(ball.x, ball.y)
        terminated[i] = state.success or left_field
        truncated[i] = robot.episode_ticks >= EPISODE_TICKS and not terminated[i]

        penalty = fault_penalty * fault
        rewards[i] = (OFF_FIELD_REWARD if left_field else _reward(seen, command[0], fault)) - penalty
        parts = _reward_per_dimension(seen, command[0], fault)
        for dimension in range(3):
            reward_vectors[i, dimension] = parts[dimension] - penalty


@helper
def _reward(seen: Polar, vx: float, fault: bool) -> float:
    """Equation 3.7 of the thesis."""
    rho, gamma, phi = seen
    slowness = 5.0 * (1.0 - vx / TOP_VELOCITY[0])
    if not fault:
        return -slowness
    misalignment = (2.0 - math.cos(phi)) * (2.0 - math.cos(gamma))
    return -rho / RHO_RANGE - (abs(gamma) + abs(phi)) / 0.4 - slowness * misalignment


@helper
def _reward_per_dimension(seen: Polar, vx: float, fault: bool) -> tuple[float, float, float]:
    """Equations 3.4 to 3.6 of the thesis."""
    rho, gamma, phi = seen[0], abs(seen[1]), abs(seen[2])
    phi_share = phi / PHI_RANGE
    both_shares = phi_share + gamma / GAMMA_RANGE
    forward = 1.0
    if fault or vx < FAST_ENOUGH_MM_S:
        forward = -rho / RHO_RANGE - both_shares - (1.0 - vx / TOP_VELOCITY[0])
    sideways = (-1.0 if phi > FAULT_ANGLE_RAD else 2.0) - phi_share
    turning = (-1.0 if phi > FAULT_ANGLE_RAD or gamma > FAULT_ANGLE_RAD else 2.0) - both_shares
    return forward, sideways, turning


@kernel
def _observe(states: np.ndarray, observations: np.ndarray) -> None:
    for i in range(len(states)):
        observations[i, 0], observations[i, 1], observations[i, 2] = clipped(states[i].approach, RANGES)
