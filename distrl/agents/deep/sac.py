"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018, "Algorithms and Applications")."""

import math
from functools import reduce
from typing import ClassVar

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from distrl.agents.agent import ExplorationSettings
from distrl.agents.deep.gaussian import log_density, mean_and_log_std
from distrl.agents.deep.networks import MAX_CRITIC_COUNT, Critics, make_head
from distrl.agents.deep.off_policy import Batch, OffPolicyLearner, OffPolicySettings
from distrl.agents.deep.optimisers import Adam
from distrl.agents.deep.values import fit_values
from distrl.core.errors import InputError
from distrl.core.snapshot import ExplorationKind, Head
from distrl.core.spaces import Spaces


class SACSettings(OffPolicySettings):
    explorations: ClassVar[tuple[ExplorationKind, ...]] = ("policy",)

    exploration: ExplorationSettings = ExplorationSettings(kind="policy", start=0.0)
    policy_learning_rate: PositiveFloat = 1e-3
    critic_learning_rate: PositiveFloat = 1e-3
    temperature_learning_rate: PositiveFloat = 3e-3
    initial_temperature: PositiveFloat = 0.02  # In scaled reward per nat.
    target_entropy: float = Field(-1.0, lt=math.log(2))  # Per action dimension. Uniform over ±1 has ln 2.
    critics: PositiveInt = Field(default=2, le=MAX_CRITIC_COUNT)
    policy_delay: PositiveInt = 2

    def check(self, spaces: Spaces) -> None:
        if spaces.actions.discrete:
            raise InputError("sac needs continuous (Box) actions; for discrete ones use dqn or ppo")
        super().check(spaces)

    def build(self, spaces: Spaces, seed: int, device: str) -> "SAC":
        return SAC(self, spaces, seed, device)


def squashed_sample(output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """An action drawn from a policy's output, and its log-probability (eq. 26)."""
    mean, log_std = mean_and_log_std(output)
    sample = torch.addcmul(mean, log_std.exp(), noise)
    # log(1 - tanh²), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (sample - nn.functional.softplus(2 * sample) + math.log(2))
    return sample.tanh(), log_density(noise, log_std) - log_slope.sum(dim=1)


class SAC(OffPolicyLearner):
    noise_draws = 2

    def __init__(self, settings: SACSettings, spaces: Spaces, seed: int, device: str) -> None:
        super().__init__(settings, spaces, seed, device)
        self.settings = settings
        self.head = Head("gaussian", squash=True)
        size, max_norm = spaces.actions.size, settings.max_gradient_norm
        self.policy = make_head(settings.network, self.encoder, 2 * size, gain=0.1).to(self.device)
        self.critics = Critics(settings.network, self.encoder, size, settings.critics).to(self.device)
        self.target_critics = self.target_of(self.critics)
        initial = math.log(settings.initial_temperature)
        self.log_temperature = nn.Parameter(torch.full((1,), initial, device=self.device))
        self.policy_optimiser = Adam(self.policy.parameters(), settings.policy_learning_rate, max_norm)
        valuing = [*self.encoder.parameters(), *self.critics.parameters()]
        self.critic_optimiser = Adam(valuing, settings.critic_learning_rate, max_norm)
        self.temperature_optimiser = Adam([self.log_temperature], settings.temperature_learning_rate)

    def policy_period(self) -> int:
        return self.settings.policy_delay

    def learn(self, batch: Batch, trains_policy: bool) -> dict[str, Tensor]:
        features, temperature = batch.now(self.encoder), self.log_temperature.detach().exp()
        outputs = self._learn_values(batch, features, temperature)
        if trains_policy:
            outputs |= self._learn_policy(batch, features.detach(), temperature)
        return outputs

    def _learn_values(self, batch: Batch, features: Tensor, temperature: Tensor) -> dict[str, Tensor]:
        with torch.no_grad():
            later = batch.later(self.target_encoder)
            action, log_probability = squashed_sample(self.policy(features=later), batch["noise"][:, 0])
            # With `n_step` above 1, the entropy bonuses of the intermediate steps are omitted.
            value = reduce(torch.minimum, self.target_critics(later, action)) - temperature * log_probability
            target = torch.addcmul(batch["reward"], batch["discount"], value)
        return fit_values(batch, self.critics(features, batch["action"]), target, self.critic_optimiser)

    def _learn_policy(self, batch: Batch, features: Tensor, temperature: Tensor) -> dict[str, Tensor]:
        action, log_probability = squashed_sample(self.policy(features=features), batch["noise"][:, 1])
        value = reduce(torch.minimum, self.critics(features, action))
        self.policy_optimiser.minimise(batch.mean(temperature * log_probability - value))
        entropy = log_probability.detach() * (-1 / self.spaces.actions.size)
        surplus = batch.mean(entropy - self.settings.target_entropy)
        self.temperature_optimiser.minimise(self.log_temperature.sum() * surplus)
        return {"entropy": entropy.mean(), "temperature": temperature}
