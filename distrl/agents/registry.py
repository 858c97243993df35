"""Algorithms by name. Each is imported only when used, so linear learners never load torch."""

import difflib

from distrl.agents.agent import AgentSettings
from distrl.core.errors import InputError
from distrl.core.importing import import_attribute

AGENTS = {
    "ddpg": "distrl.agents.deep.ddpg:DDPGSettings",
    "td3": "distrl.agents.deep.ddpg:TD3Settings",
    "sac": "distrl.agents.deep.sac:SACSettings",
    "dqn": "distrl.agents.deep.dqn:DQNSettings",
    "ppo": "distrl.agents.deep.ppo:PPOSettings",
    "sarsa": "distrl.agents.linear.values:ValueSettings",
    "expected-sarsa": "distrl.agents.linear.values:ValueSettings",
    "q-learning": "distrl.agents.linear.values:ValueSettings",
    "double-q": "distrl.agents.linear.values:ValueSettings",
    "actor-critic": "distrl.agents.linear.actor_critic:ActorCriticSettings",
}


def settings_class(name: str) -> type[AgentSettings]:
    """`name` is one of ours in lower case, or a user's `module:SettingsClass`."""
    if name not in AGENTS and ":" not in name:
        close = difflib.get_close_matches(name, AGENTS, n=1)
        hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(AGENTS)}"
        raise InputError(f"unknown algorithm {name!r}: {hint}")
    found = import_attribute(AGENTS.get(name, name))
    if not (isinstance(found, type) and issubclass(found, AgentSettings)):
        raise InputError(f"{name} is not a subclass of distrl.agents.agent.AgentSettings")
    return found
