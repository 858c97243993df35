"""Your own algorithm: normalised advantage functions (Gu and others, 2016), with a diagonal curvature.

distrl train ddpg agent.name=examples.own_algorithm:NAFSettings env.id=Pendulum-v1
"""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from distrl.agents.agent import ExplorationSettings
from distrl.agents.deep.networks import make_head
from distrl.agents.deep.off_policy import Batch, OffPolicyLearner, OffPolicySettings
from distrl.agents.deep.optimisers import Adam
from distrl.core.errors import InputError
from distrl.core.snapshot import Head
from distrl.core.spaces import Spaces


class NAFSettings(OffPolicySettings):
    """Each field is a key under `agent.`, checked like any other."""

    explorations = ("gaussian", "ou", "greedy")

    exploration: ExplorationSettings = ExplorationSettings(kind="gaussian", start=0.4, end=0.1)
    learning_rate: PositiveFloat = 1e-3

    def check(self, spaces: Spaces) -> None:
        if spaces.actions.discrete:
            raise InputError("NAF needs continuous (Box) actions")
        super().check(spaces)

    def build(self, spaces: Spaces, seed: int, device: str) -> "NAF":
        return NAF(self, spaces, seed, device)


class NAF(OffPolicyLearner):
    """Q(s, a) = V(s) − Σ curvature(s)·(a − policy(s))², so the policy's action is always the best one."""

    head = Head("action", squash=True)

    def __init__(self, settings: NAFSettings, spaces: Spaces, seed: int, device: str) -> None:
        super().__init__(settings, spaces, seed, device)
        size = spaces.actions.size
        self.policy = make_head(settings.network, self.encoder, size, gain=0.1).to(self.device)
        self.shape = make_head(settings.network, self.encoder, 1 + size).to(
            self.device
        )  # V, then curvatures.
        self.target_shape = self.target_of(self.shape)
        self.optimiser = Adam(self.parameters(), settings.learning_rate, settings.max_gradient_norm)

    def learn(self, batch: Batch, trains_policy: bool) -> dict[str, Tensor]:
        with torch.no_grad():
            later_value = self.target_shape(features=batch.later(self.target_encoder))[:, 0]
            target = batch["reward"] + batch["discount"] * later_value
        features = batch.now(self.encoder)
        shape = self.shape(features=features)
        miss = batch["action"] - self.policy(features=features).tanh()
        error = shape[:, 0] - (torch.nn.functional.softplus(shape[:, 1:]) * miss**2).sum(dim=1) - target
        loss = batch.mean(error**2)
        self.optimiser.minimise(loss)
        return {"loss": loss} | batch.priorities(error)
