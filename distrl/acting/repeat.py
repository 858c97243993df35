"""`env.action_repeat`: one decision lasts several of the environment's steps, and gets their rewards."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from distrl.acting.env_results import convert_scalar
from distrl.acting.info import SUMS_KEY, Metrics, add_to_sums


class RepeatedEnv(gym.Wrapper):
    def __init__(self, env: gym.Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total, vectors = 0.0, []
        sums: Metrics = {}
        for _ in range(self._times):
            # An environment may modify its action in place.
            observation, reward, terminated, truncated, info = self.env.step(copy.copy(action))
            total += convert_scalar("reward", reward)
            add_to_sums(sums, info)
            if "reward_vector" in info:
                vectors.append(np.array(info["reward_vector"]))
            if terminated or truncated:
                break
        info = dict(info)
        if sums:
            info[SUMS_KEY] = sums
        if vectors:
            info["reward_vector"] = sum(vectors)
        return observation, total, terminated, truncated, info
