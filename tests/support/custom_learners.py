"""Custom critics and algorithms, written in the ways that users write them."""

import numpy as np
import torch
from torch import nn

from distrl.agents.deep.networks import make_head
from distrl.agents.deep.off_policy import OffPolicyLearner, OffPolicySettings
from distrl.core.snapshot import Head


class Critic(nn.Module):
    activation = nn.ReLU

    def __init__(self, feature_count, action_size):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(feature_count + action_size, 8), self.activation(), nn.Linear(8, 1)
        )

    def forward(self, features, action):
        return self.layers(torch.cat([features, action], dim=1))


class RReLUCritic(Critic):
    activation = nn.RReLU


class DropoutCritic(Critic):
    activation = nn.Dropout


class BatchNormCritic(Critic):
    def activation(self):
        return nn.BatchNorm1d(8)


class ScheduledCritic(Critic):
    call_count = 0

    def forward(self, features, action):
        self.call_count += 1
        return super().forward(features, action) + 0.1 * self.call_count


class NumpyNoiseCritic(Critic):
    rng = np.random.default_rng(0)

    def forward(self, features, action):
        return super().forward(features, action) + self.rng.normal()


class ToListCritic(Critic):
    def forward(self, features, action):
        return super().forward(features, action) + action[0].tolist()[0]


class ImitationSettings(OffPolicySettings):
    optimiser: str = "RMSprop"

    def build(self, spaces, seed, device):
        return Imitation(self, spaces, seed, device)


class Imitation(OffPolicyLearner):
    """It keeps state in a `torch.optim` optimiser, a plain tensor and a list of modules."""

    head = Head("action")

    def __init__(self, settings, spaces, seed, device):
        super().__init__(settings, spaces, seed, device)
        self.policy = make_head(settings.network, self.encoder, spaces.actions.size).to(device)
        self.extras = [nn.Linear(1, spaces.actions.size).to(device)]
        self.average = torch.zeros(spaces.actions.size, device=device)
        parameters = [*self.policy.parameters(), *self.extras[0].parameters()]
        self.optimiser = getattr(torch.optim, settings.optimiser)(parameters, lr=0.01, momentum=0.9)

    def learn(self, batch, trains_policy):
        features = batch.now(self.encoder)
        self.average.lerp_(batch["action"].mean(dim=0), 0.1)
        loss = torch.tensor(0.0, device=self.device)
        loss += torch.mean(
            (self.policy(features=features) + self.extras[0](features) + self.average - batch["action"]) ** 2
        )
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return {"loss": loss}
