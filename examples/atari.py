"""Atari games as 84 × 84 grey frames, four to a decision. It needs ale-py and opencv-python-headless.

distrl train dqn env.id=examples.atari:game env.kwargs.name=Pong agent.network.frames=4
"""

import ale_py
import gymnasium as gym

gym.register_envs(ale_py)


def game(name: str = "Pong") -> gym.Env:
    return gym.wrappers.AtariPreprocessing(gym.make(f"ALE/{name}-v5", frameskip=1))
