"""Your own encoder, policy and critic, for any of the algorithms that learn from replay.

distrl train pendulum-ddpg agent.network.policy=examples.own_networks:skip_policy
"""

import torch
from torch import Tensor, nn

from distrl.core import network
from distrl.core.network import Layer
from distrl.core.spaces import Observations


def shared_encoder(observations: Observations) -> list[Layer]:
    """`agent.network.encoder`: from the observation to the features that policy and critic share."""
    return [network.dense("embedding", "vector", 32, gain=2), network.activation("bent", "embedding", "tanh")]


def skip_policy(features: str) -> list[Layer]:
    """`agent.network.policy`: the second layer sees the features again. The algorithm adds the last."""
    first = network.mlp("first", features, [64])
    return [*first, network.concat("skip", first[-1].name, features), *network.mlp("second", "skip", [64])]


class LateActionCritic(nn.Module):
    """`agent.network.critic`: the action joins at the second layer, as in the first paper on DDPG."""

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.state = nn.Sequential(nn.Linear(features, 64), nn.LayerNorm(64), nn.SiLU())
        self.value = nn.Sequential(nn.Linear(64 + actions, 64), nn.SiLU(), nn.Linear(64, 1))

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.value(torch.cat([self.state(features), action], dim=1))
