"""DDPG (Lillicrap et al. 2016), and TD3 (Fujimoto et al. 2018), which is DDPG with three extras on."""

from functools import reduce
from typing import ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from distrl.agents.agent import ExplorationSettings
from distrl.agents.deep.networks import MAX_CRITIC_COUNT, Critics, make_head
from distrl.agents.deep.off_policy import Batch, OffPolicyLearner, OffPolicySettings
from distrl.agents.deep.optimisers import Adam
from distrl.agents.deep.values import fit_values
from distrl.core.errors import InputError
from distrl.core.snapshot import ExplorationKind, Head
from distrl.core.spaces import Spaces

Bounding = Literal["squashing", "zeroing", "inverting"]


class DDPGSettings(OffPolicySettings):
    explorations: ClassVar[tuple[ExplorationKind, ...]] = ("gaussian", "ou", "epsilon", "greedy")

    exploration: ExplorationSettings = ExplorationSettings(kind="gaussian", start=0.4, end=0.1)
    policy_learning_rate: PositiveFloat = 1e-3
    critic_learning_rate: PositiveFloat = 1e-3
    bounding: Bounding = "squashing"
    saturation_penalty: NonNegativeFloat = 1e-4
    critics: PositiveInt = Field(default=1, le=MAX_CRITIC_COUNT)
    policy_delay: PositiveInt = 1
    target_noise: NonNegativeFloat = 0.0
    target_noise_limit: NonNegativeFloat = 0.5

    def check(self, spaces: Spaces) -> None:
        if spaces.actions.discrete:
            raise InputError(f"{self.name} needs continuous (Box) actions; for discrete ones use dqn or ppo")
        super().check(spaces)

    def build(self, spaces: Spaces, seed: int, device: str) -> "DDPG":
        return DDPG(self, spaces, seed, device)


class TD3Settings(DDPGSettings):
    critics: PositiveInt = Field(default=2, le=MAX_CRITIC_COUNT)
    policy_delay: PositiveInt = 2
    target_noise: NonNegativeFloat = 0.2


def bounded_ascent(ascent: Tensor, output: Tensor, bounding: Bounding) -> Tensor:
    """The direction in which to move a policy's output, given dQ/d(action) at it."""
    if bounding == "squashing":
        return torch.ops.aten.tanh_backward(ascent, output.tanh())
    room = 1 - ascent.sign() * output  # To the bound that the gradient points at; negative beyond it.
    if bounding == "zeroing":  # Thesis eq. 2.23.
        return ascent * (room > 0)
    return ascent * room / 2  # Thesis eq. 2.24.


class DDPG(OffPolicyLearner):
    def __init__(self, settings: DDPGSettings, spaces: Spaces, seed: int, device: str) -> None:
        super().__init__(settings, spaces, seed, device)
        self.settings = settings
        self.noise_draws = int(settings.target_noise > 0)
        self.head = Head("action", squash=settings.bounding == "squashing")
        size, max_norm = spaces.actions.size, settings.max_gradient_norm
        self.policy = make_head(settings.network, self.encoder, size, gain=0.1).to(self.device)
        self.critics = Critics(settings.network, self.encoder, size, settings.critics).to(self.device)
        self.target_policy = self.target_of(self.policy)
        self.target_critics = self.target_of(self.critics)
        self.policy_optimiser = Adam(self.policy.parameters(), settings.policy_learning_rate, max_norm)
        valuing = [*self.encoder.parameters(), *self.critics.parameters()]
        self.critic_optimiser = Adam(valuing, settings.critic_learning_rate, max_norm)

    def policy_period(self) -> int:
        return self.settings.policy_delay

    def learn(self, batch: Batch, trains_policy: bool) -> dict[str, Tensor]:
        features = batch.now(self.encoder)
        outputs = self._learn_values(batch, features)
        if trains_policy:
            self._learn_policy(batch, features.detach())
        return outputs

    def _learn_values(self, batch: Batch, features: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            later = batch.later(self.target_encoder)
            action = self._bound(self.target_policy(features=later))
            if self.noise_draws:
                limit = self.settings.target_noise_limit
                noise = (batch["noise"][:, 0] * self.settings.target_noise).clamp(-limit, limit)
                action = (action + noise).clamp(-1, 1)
            later_value = reduce(torch.minimum, self.target_critics(later, action))
            target = torch.addcmul(batch["reward"], batch["discount"], later_value)
        return fit_values(batch, self.critics(features, batch["action"]), target, self.critic_optimiser)

    def _learn_policy(self, batch: Batch, features: Tensor) -> None:
        output = self.policy(features=features)
        fixed = output.detach()
        action = self._bound(fixed).requires_grad_()
        (value,) = self.critics(features, action, count=1)
        (ascent,) = torch.autograd.grad(value.sum(), action)
        ascent = bounded_ascent(ascent, fixed, self.settings.bounding)
        if self.settings.saturation_penalty:  # Deep in tanh's flat ends, no gradient would bring it back.
            ascent = ascent.sub(fixed, alpha=self.settings.saturation_penalty)
        self.policy_optimiser.minimise(-batch.mean((output * ascent).sum(dim=1)))

    def _bound(self, output: Tensor) -> Tensor:
        return output.tanh() if self.head.squash else output.clamp(-1, 1)
