"""The coin task: reach the coin without falling off the platform."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from distrl.envs.batch import Batch, box
from distrl.envs.coin.arena import HALF_SIDE_M, PICKUP_RADIUS_M, Arena, Outcome
from distrl.envs.compiled import Record, helper, kernel, record
from distrl.envs.geometry import clamp, length, rotate, wrap
from distrl.envs.options import choice
from distrl.envs.randomness import GENERATOR, uniform
from distrl.envs.single import SingleEnv

COIN_SPREAD_M = 4.0
START_SPREAD_M = 4.5
START_CLEARANCE_M = 1.5
STRIDE_M = 0.1
WHEEL_BASE_M = 0.5
EPISODE_STEPS = 500
NEARER_REWARD = 0.01
ARENAS_DRAWN = 9
# An outcome colours the start of the next episode too, or a batch that resets at once would never show it.
OUTCOME_SHOWN_STEPS = 8

STATE = record(
    rng=GENERATOR, x=float, y=float, heading=float, coin_x=float, coin_y=float, steps=int, outcome=int
)


class CoinBatch(Batch):
    """Observes the unit direction to the coin, the distance to it and the robot's position.

    The two actions move a `holonomic` robot along x and y, and turn a `differential` one's left and right
    wheel. The `coin` lies at the `centre` or at a `random` place.
    """

    metadata = Batch.metadata | {"render_fps": 20, "render_envs": ARENAS_DRAWN}
    observation_labels = (
        "towards the coin, x",
        "towards the coin, y",
        "distance to the coin, m",
        "x, m",
        "y, m",
    )

    def __init__(
        self, num_envs: int = 1, *, coin: str = "centre", drive: str = "holonomic", **kwargs: Any
    ) -> None:
        self._random_coin = choice("coin", coin, ("centre", "random")) == "random"
        self._wheeled = choice("drive", drive, ("holonomic", "differential")) == "differential"
        self.action_labels = ("left wheel", "right wheel") if self._wheeled else ("move in x", "move in y")
        # Every variant has the same bounds, so that a policy trained on one runs on another.
        edge = HALF_SIDE_M + STRIDE_M
        farthest = math.sqrt(2) * (edge + COIN_SPREAD_M)
        observation_space = box((-1, -1, 0, -edge, -edge), (1, 1, farthest, edge, edge))
        super().__init__(num_envs, STATE, observation_space, box((-1, -1), (1, 1)), **kwargs)

    def scene(self, index: int = 0) -> Arena:
        """Where everything is in one environment."""
        state = self._state[index]
        return Arena(
            robot=(float(state["x"]), float(state["y"])),
            heading=float(state["heading"]) if self._wheeled else None,
            coin=(float(state["coin_x"]), float(state["coin_y"])),
            outcome=Outcome(state["outcome"]),
        )

    def render(self) -> Any:
        """The first nine arenas, in a grid."""
        return self._draw(range(min(self.num_envs, ARENAS_DRAWN)))

    def picture(self, index: int) -> np.ndarray:
        return self._draw([index])

    def draw_paths(self, scenes: Sequence[Arena], scale: float = 1.0) -> np.ndarray:
        """An RGB picture of an episode's scenes."""
        from distrl.envs.coin.drawing import draw_arenas

        return draw_arenas(scenes[-1:], [scene.robot for scene in scenes], scale)

    def _draw(self, indices: Iterable[int]) -> np.ndarray:
        from distrl.envs.coin.drawing import draw_arenas

        return draw_arenas([self.scene(index) for index in indices])

    def _start(self, mask: np.ndarray) -> None:
        _start(self._state, mask, self._random_coin, self._wheeled)

    def _advance(
        self, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
    ) -> dict[str, Any]:
        _advance(self._state, actions, self._wheeled, rewards, terminated, truncated)
        return {}

    def _observe(self) -> np.ndarray:
        observations = np.empty((self.num_envs, 5), np.float32)
        _observe(self._state, observations)
        return observations

    def _metrics(self) -> dict[str, np.ndarray]:
        return {"success": self._state["outcome"] == Outcome.SUCCESS.value}


class CoinEnv(SingleEnv):
    batch_class = CoinBatch


@kernel
def _start(states: np.ndarray, mask: np.ndarray, random_coin: bool, wheeled: bool) -> None:
    for i in range(len(states)):
        if mask[i]:
            state, rng = states[i], states[i].rng
            state.coin_x = uniform(rng, -COIN_SPREAD_M, COIN_SPREAD_M) if random_coin else 0.0
            state.coin_y = uniform(rng, -COIN_SPREAD_M, COIN_SPREAD_M) if random_coin else 0.0
            state.x, state.y = state.coin_x, state.coin_y
            while _distance(state) < START_CLEARANCE_M:
                state.x = uniform(rng, -START_SPREAD_M, START_SPREAD_M)
                state.y = uniform(rng, -START_SPREAD_M, START_SPREAD_M)
            state.heading = uniform(rng, -math.pi, math.pi) if wheeled else 0.0
            state.steps = 0


@kernel
def _advance(
    states: np.ndarray,
    actions: np.ndarray,
    wheeled: bool,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    for i in range(len(states)):
        state = states[i]
        before = _distance(state)
        _move(state, clamp(actions[i, 0], -1.0, 1.0), clamp(actions[i, 1], -1.0, 1.0), wheeled)
        after = _distance(state)
        state.steps += 1

        reached = after <= PICKUP_RADIUS_M
        fell = abs(state.x) > HALF_SIDE_M or abs(state.y) > HALF_SIDE_M
        terminated[i] = reached or fell
        truncated[i] = state.steps >= EPISODE_STEPS and not terminated[i]
        if reached:
            rewards[i], state.outcome = 1.0, Outcome.SUCCESS.value
        elif fell:
            rewards[i], state.outcome = -1.0, Outcome.FALL.value
        else:
            rewards[i] = NEARER_REWARD * np.sign(before - after)
            if state.steps >= OUTCOME_SHOWN_STEPS:
                state.outcome = Outcome.RUNNING.value


@helper
def _move(state: Record, first: float, second: float, wheeled: bool) -> None:
    dx, dy = first * STRIDE_M, second * STRIDE_M
    if wheeled:
        turn = (second - first) * STRIDE_M / WHEEL_BASE_M
        dx, dy = rotate((first + second) / 2 * STRIDE_M, 0.0, state.heading + turn / 2)
        state.heading = wrap(state.heading + turn)
    state.x += dx
    state.y += dy


@helper
def _distance(state: Record) -> float:
    return length(state.coin_x - state.x, state.coin_y - state.y)


@kernel
def _observe(states: np.ndarray, observations: np.ndarray) -> None:
    for i in range(len(states)):
        state = states[i]
        # A holonomic robot keeps heading 0, so its frame is the platform's.
        bearing = math.atan2(state.coin_y - state.y, state.coin_x - state.x) - state.heading
        observations[i, 0], observations[i, 1] = math.cos(bearing), math.sin(bearing)
        observations[i, 2], observations[i, 3], observations[i, 4] = _distance(state), state.x, state.y
