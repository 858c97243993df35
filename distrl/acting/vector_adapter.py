"""Runs an id that has only a `vector_entry_point` as ordinary environments."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import iterate

from distrl.acting.info import extract_vector_metrics


class UnbatchedEnv(gym.Env):
    """A vector environment of one instance. It is reset after each episode, so any autoreset mode works."""

    def __init__(self, create_vector_env: Callable[..., gym.vector.VectorEnv], /, **kwargs: Any) -> None:
        self._envs = create_vector_env(num_envs=1, **kwargs)
        self.observation_space = self._envs.single_observation_space
        self.action_space = self._envs.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._get_first(self._envs.reset(seed=seed, options=options)[0]), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self._envs.step(np.asarray(action)[None])
        observation = self._get_first(observations)
        if (terminated[0] or truncated[0]) and "final_obs" in info:  # Same-step autoreset.
            observation, info = info["final_obs"][0], info.get("final_info", {})
        first_info = {name: values[0] for name, (values, _) in extract_vector_metrics(info, 1).items()}
        if "reward_vector" in info:
            first_info["reward_vector"] = np.asarray(info["reward_vector"])[0]
        return observation, rewards[0], bool(terminated[0]), bool(truncated[0]), first_info

    def close(self) -> None:
        self._envs.close()

    def _get_first(self, observations: Any) -> Any:
        return next(iter(iterate(self._envs.observation_space, observations)))
