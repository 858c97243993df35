"""DQN (Mnih et al. 2015), with the double-Q target (van Hasselt et al. 2016) as an option."""

import math
from functools import reduce
from itertools import accumulate
from typing import ClassVar, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from distrl.agents.agent import ExplorationSettings
from distrl.agents.deep.networks import make_head
from distrl.agents.deep.off_policy import Batch, OffPolicyLearner, OffPolicySettings
from distrl.agents.deep.optimisers import Adam
from distrl.agents.deep.rmsprop import RMSProp
from distrl.agents.deep.values import fit_values
from distrl.capture.recording import Tensors
from distrl.core.errors import InputError
from distrl.core.snapshot import ExplorationKind, Head
from distrl.core.spaces import Spaces

_MOST_JOINT_ACTIONS = 4096


class DQNSettings(OffPolicySettings):
    explorations: ClassVar[tuple[ExplorationKind, ...]] = ("epsilon", "softmax", "greedy")
    unused_keys: ClassVar[tuple[str, ...]] = (
        "network.critic",
        "network.critic_hidden",
        "network.critic_layer_norm",
        "critic_head_start",
    )

    exploration: ExplorationSettings = ExplorationSettings(kind="epsilon", start=1.0, end=0.05)
    learning_rate: PositiveFloat = 1e-3
    optimiser: Literal["adam", "rmsprop"] = "adam"
    double_q: bool = True
    joint_actions: bool = True  # Otherwise an action's value is a sum, with a term for each dimension.

    def check(self, spaces: Spaces) -> None:
        if not spaces.actions.discrete:
            raise InputError("dqn needs discrete actions; for continuous (Box) ones use sac, td3 or ppo")
        if self.joint_actions and (count := math.prod(spaces.actions.choices)) > _MOST_JOINT_ACTIONS:
            raise InputError(
                f"the actions have {count:,} combinations, and dqn values at most {_MOST_JOINT_ACTIONS:,} "
                "one by one: set agent.joint_actions=false"
            )
        super().check(spaces)

    def build(self, spaces: Spaces, seed: int, device: str) -> "DQN":
        return DQN(self, spaces, seed, device)


class DQN(OffPolicyLearner):
    def __init__(self, settings: DQNSettings, spaces: Spaces, seed: int, device: str) -> None:
        super().__init__(settings, spaces, seed, device)
        self.settings = settings
        choices = spaces.actions.choices
        self.head = Head("scores", choices=choices, joint=settings.joint_actions)
        self._groups = [math.prod(choices)] if self.head.joint else list(choices)
        self.policy = make_head(settings.network, self.encoder, sum(self._groups), gain=0.1).to(self.device)
        self.target_policy = self.target_of(self.policy)
        self.head_start_update_count = 0  # Its values are inherited with the policy.
        self.optimiser = {"adam": Adam, "rmsprop": RMSProp}[settings.optimiser](
            [*self.encoder.parameters(), *self.policy.parameters()],
            settings.learning_rate,
            settings.max_gradient_norm,
        )

    def prepare(self, experience: Tensors) -> Tensors:
        """Turn each action into the indices of its scores in the network's output."""
        picks = list(experience["action"].long().split(1, dim=-1))
        if self.head.joint:
            choices = self.head.choices
            picks = [reduce(torch.add, (pick * math.prod(choices[n + 1 :]) for n, pick in enumerate(picks)))]
        offsets = accumulate(self._groups, initial=0)
        indices = torch.cat([pick + offset for pick, offset in zip(picks, offsets, strict=False)], dim=-1)
        return super().prepare(experience) | {"action": indices}

    def learn(self, batch: Batch, trains_policy: bool) -> dict[str, Tensor]:
        with torch.no_grad():
            scores = self.target_policy(features=batch.later(self.target_encoder))
            judge = self.policy(features=batch.later(self.encoder)) if self.settings.double_q else scores
            pairs = zip(scores.split(self._groups, dim=1), judge.split(self._groups, dim=1), strict=True)
            best = [values.gather(1, ranks.argmax(dim=1, keepdim=True))[:, 0] for values, ranks in pairs]
            target = torch.addcmul(batch["reward"], batch["discount"], reduce(torch.add, best))
        value = self.policy(features=batch.now(self.encoder)).gather(1, batch["action"]).sum(dim=1)
        return fit_values(batch, [value], target, self.optimiser)
