"""Gymnasium's pendulum without its velocity, which a policy has to infer from what it saw before.

distrl train recurrent-ddpg env.id=examples.hidden_velocity:pendulum
"""

import gymnasium as gym


def pendulum() -> gym.Env:
    angle = gym.spaces.Box(-1, 1, (2,))  # As its cosine and sine.
    return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda seen: seen[:2], angle)
