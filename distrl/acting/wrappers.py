"""Inspects and adjusts the Gymnasium wrappers around an environment."""

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import vector as vector_wrappers

from distrl.core.errors import InputError

_OBSERVATION_NORMALISERS = (gym.wrappers.NormalizeObservation, vector_wrappers.NormalizeObservation)
_REWARD_NORMALISERS = (gym.wrappers.NormalizeReward, vector_wrappers.NormalizeReward)
_REWARD_WRAPPERS = (gym.RewardWrapper, gym.vector.VectorRewardWrapper)


def list_wrapper_chain(env: Any) -> list[Any]:
    """`env` and each environment that it wraps, outermost first."""
    chain = [env]
    while isinstance(chain[-1], gym.Wrapper | gym.vector.VectorWrapper):
        chain.append(chain[-1].env)
    return chain


def find_attribute(env: Any, name: str) -> Any:
    """The attribute of the outermost wrapper or environment that has it, or None."""
    return next((getattr(inner, name) for inner in list_wrapper_chain(env) if hasattr(inner, name)), None)


def find_time_limit(env: Any) -> int | None:
    """The lowest limit of the TimeLimit wrappers, in the environment's steps."""
    wrappers = [inner for inner in list_wrapper_chain(env) if isinstance(inner, gym.wrappers.TimeLimit)]
    return min((wrapper._max_episode_steps for wrapper in wrappers), default=None)


def remove_normalising_wrappers(env: Any, env_name: str) -> Any:
    """Returns `env` without NormalizeReward, and rejects a NormalizeObservation that updates its statistics.

    Those statistics differ between instances, and no policy stores them. Learners scale both values
    themselves, but a program that deploys the policy would still normalise the observations.
    """
    outer_wrappers: list[Any] = []
    for inner in list_wrapper_chain(env):
        if isinstance(inner, _OBSERVATION_NORMALISERS) and inner.update_running_mean:
            raise InputError(
                f"{env_name} uses the wrapper NormalizeObservation, whose statistics would be missing in "
                "evaluation and deployment. Remove it, and any clipping of its output: distrl normalises "
                "observations itself, and stores the statistics in the policy"
            )
        if not isinstance(inner, _REWARD_NORMALISERS):
            outer_wrappers.append(inner)
        elif any(isinstance(outer, _REWARD_WRAPPERS) for outer in outer_wrappers):
            raise InputError(
                f"{env_name} transforms the output of the wrapper NormalizeReward, so its returns cannot be "
                "compared. Remove both wrappers: distrl scales rewards itself"
            )
        elif outer_wrappers:
            outer_wrappers[-1].env = inner.env
    return outer_wrappers[0]
