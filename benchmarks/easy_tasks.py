"""One-dimensional tasks that every algorithm solves early, with continuous or discrete actions."""

import gymnasium as gym
import numpy as np


class LineTask(gym.Env):
    """The state is one number. A discrete action of 0, 1 or 2 stands for the continuous -1, 0 or 1."""

    initial_range: tuple[float, float]
    step_limit: int

    def __init__(self, discrete: bool = False) -> None:
        self.action_space = gym.spaces.Discrete(3) if discrete else gym.spaces.Box(-1, 1, (1,))
        self._is_discrete = discrete

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state, self._step_count = self.np_random.uniform(*self.initial_range), 0
        return np.array([self._state], np.float32), {}

    def step(self, action):
        control = action - 1.0 if self._is_discrete else float(action[0])
        self._state, reward, terminated = self.advance_state(self._state, control)
        self._step_count += 1
        return (
            np.array([self._state], np.float32),
            reward,
            terminated,
            self._step_count >= self.step_limit,
            {},
        )

    def advance_state(self, state: float, control: float) -> tuple[float, float, bool]:
        raise NotImplementedError


class Oven(LineTask):
    """Deterministic regulation: hold a leaking temperature at 0."""

    observation_space, initial_range, step_limit = gym.spaces.Box(-3, 3, (1,)), (-1.5, 1.5), 50

    def advance_state(self, state: float, control: float) -> tuple[float, float, bool]:
        state = min(3, max(-3, 0.98 * state + 0.3 * control - 0.03))
        return state, -abs(state), False


class Corridor(LineTask):
    """Reach 20, at a cost of 1 a step."""

    observation_space, initial_range, step_limit = gym.spaces.Box(0, 20, (1,)), (0, 10), 200

    def advance_state(self, state: float, control: float) -> tuple[float, float, bool]:
        state = min(20, max(0, state + control))
        return state, -1.0, bool(state >= 20)


class Ridge(LineTask):
    """Noisy balancing: earn 1 a step until the state leaves ±1."""

    observation_space, initial_range, step_limit = gym.spaces.Box(-2, 2, (1,)), (-0.3, 0.3), 100

    def advance_state(self, state: float, control: float) -> tuple[float, float, bool]:
        state = 1.1 * state + 0.15 * control + self.np_random.uniform(-0.05, 0.05)
        return state, 1.0, bool(abs(state) > 1)
