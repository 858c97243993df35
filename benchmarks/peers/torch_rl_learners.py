"""The five algorithms, from TorchRL's loss modules. They act through the bare networks, which is quicker."""

import math

import torch
from jobs import critic_hidden, scheduled, target_period
from noise import Noise
from tensordict.nn import InteractionType, NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.data import Bounded, Categorical
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor, QValueActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss, DDPGLoss, DQNLoss, SACLoss, SoftUpdate, TD3Loss
from torchrl.objectives.value import GAE


class Learner:
    decision_keys = ("action",)  # What `explore` gives.

    def __init__(self, job, copies):
        self.agent = job["agent"]
        self.inputs = copies.observation_space.shape[0]
        self.outputs = int(copies.action_space.n) if copies.discrete else copies.action_space.shape[0]
        self._rates = {}

    def follow_schedules(self, steps, factor):
        for optimiser, rate in self._rates.items():
            optimiser.param_groups[0]["lr"] = factor * rate

    def _network(self, inputs, outputs, hidden, **options):
        activation = {"relu": nn.ReLU, "tanh": nn.Tanh}[self.agent["network"]["activation"]]
        return MLP(inputs, outputs, num_cells=hidden, activation_class=activation, **options)

    def _policy_network(self, outputs):
        return self._network(self.inputs, outputs, self.agent["network"]["hidden"])

    def _critic(self, *in_keys):
        hidden, options = critic_hidden(self.agent), {}
        if self.agent["network"]["critic_layer_norm"]:
            options = {"norm_class": nn.LayerNorm, "norm_kwargs": [{"normalized_shape": n} for n in hidden]}
        inputs = self.inputs + self.outputs * ("action" in in_keys)
        return ValueOperator(self._network(inputs, 1, hidden, **options), list(in_keys))

    def _descent(self, parameters, rate_setting):
        """A function that takes one step down a loss."""
        parameters = [parameter for parameter in parameters if parameter.requires_grad]
        optimiser, limit = torch.optim.Adam(parameters, fused=True), self.agent["max_gradient_norm"]
        self._rates[optimiser] = self.agent[rate_setting]

        def descend(loss):
            optimiser.zero_grad()
            loss.backward(inputs=parameters)
            if limit:
                nn.utils.clip_grad_norm_(parameters, limit, foreach=True)
            optimiser.step()

        return descend


class ReplayLearner(Learner):
    def _bootstrap(self, loss):
        loss.make_value_estimator(gamma=self.agent["discount"])
        self._targets = SoftUpdate(loss, tau=self.agent["target_rate"])

    def update(self, batch, number):
        self._train_critics(self._critic_loss(batch))
        if number % self.agent.get("policy_delay", 1) == 0:
            self._update_policy(batch)
        if number % target_period(self.agent) == 0:
            self._targets.step()


class Deterministic(ReplayLearner):
    """DDPG and TD3."""

    def __init__(self, job, copies):
        super().__init__(job, copies)
        agent, self._noise = self.agent, Noise(job, self.outputs)
        self.greedy = nn.Sequential(self._policy_network(self.outputs), nn.Tanh())
        actor = TensorDictModule(self.greedy, ["observation"], ["action"])
        critic = self._critic("observation", "action")
        if agent["critics"] == 1 and not agent["target_noise"]:
            loss = DDPGLoss(actor, critic, delay_actor=True)
            critics, critic_loss, policy_loss = loss.value_network_params, loss.loss_value, loss.loss_actor
        else:
            noise = {"policy_noise": agent["target_noise"], "noise_clip": agent["target_noise_limit"]}
            loss = TD3Loss(
                actor, critic, bounds=(-1, 1), num_qvalue_nets=agent["critics"], loss_function="l2", **noise
            )
            critics, critic_loss, policy_loss = loss.qvalue_network_params, loss.value_loss, loss.actor_loss
        self._bootstrap(loss)
        self._critic_loss = lambda batch: critic_loss(batch)[0]
        self._policy_loss = lambda batch: policy_loss(batch)[0]
        self._train_critics = self._descent(critics.values(True, True), "critic_learning_rate")
        self._train_policy = self._descent(actor.parameters(), "policy_learning_rate")

    def follow_schedules(self, steps, factor):
        super().follow_schedules(steps, factor)
        self._noise.follow_schedule(steps)

    def explore(self, observations):
        return (self.greedy(observations) + torch.from_numpy(self._noise())).clamp(-1, 1)

    def _update_policy(self, batch):
        self._train_policy(self._policy_loss(batch))


class Sac(ReplayLearner):
    def __init__(self, job, copies):
        super().__init__(job, copies)
        agent = self.agent
        self._normal = nn.Sequential(self._policy_network(2 * self.outputs), NormalParamExtractor())
        self._loss = loss = SACLoss(
            _stochastic(self._normal, ["loc", "scale"], TanhNormal, spec=Bounded(-1, 1, (self.outputs,))),
            self._critic("observation", "action"),
            num_qvalue_nets=agent["critics"],
            loss_function="l2",
            alpha_init=agent["initial_temperature"],
            target_entropy=agent["target_entropy"] * self.outputs,
        )
        self._bootstrap(loss)
        self._critic_loss = lambda batch: loss.qvalue_v2_loss(batch)[0]
        critics = loss.qvalue_network_params.values(True, True)
        self._train_critics = self._descent(critics, "critic_learning_rate")
        self._train_policy = self._descent(self._normal.parameters(), "policy_learning_rate")
        self._train_temperature = self._descent([loss.log_alpha], "temperature_learning_rate")

    def greedy(self, observations):
        return self._normal(observations)[0].tanh()

    def explore(self, observations):
        return torch.normal(*self._normal(observations)).tanh()

    def _update_policy(self, batch):
        policy_loss, details = self._loss.actor_loss(batch)
        self._train_policy(policy_loss)
        self._train_temperature(self._loss.alpha_loss(details["log_prob"]).mean())


class Dqn(ReplayLearner):
    def __init__(self, job, copies):
        super().__init__(job, copies)
        self._values = self._policy_network(self.outputs)
        actor = QValueActor(self._values, in_keys=["observation"], spec=Categorical(self.outputs))
        loss = DQNLoss(actor, double_dqn=self.agent["double_q"], action_space="categorical")
        self._bootstrap(loss)
        self._critic_loss = lambda batch: loss(batch)["loss"]
        self._train_critics = self._descent(self._values.parameters(), "learning_rate")
        self._epsilon = scheduled(self.agent["exploration"], 0)

    def follow_schedules(self, steps, factor):
        super().follow_schedules(steps, factor)
        self._epsilon = scheduled(self.agent["exploration"], steps)

    def greedy(self, observations):
        return self._values(observations).argmax(-1)

    def explore(self, observations):
        best = self.greedy(observations)
        return torch.where(
            torch.rand(len(best)) < self._epsilon, torch.randint_like(best, self.outputs), best
        )

    def _update_policy(self, batch):
        """The values are the policy."""


class WithDeviation(nn.Module):
    def __init__(self, means, size, deviation):
        super().__init__()
        self.means, self.log_deviation = means, nn.Parameter(torch.full((size,), math.log(deviation)))

    def forward(self, observations):
        means = self.means(observations)
        return means, self.log_deviation.exp().expand_as(means)


class Ppo(Learner):
    decision_keys = ("action", "action_log_prob")

    def __init__(self, job, copies):
        super().__init__(job, copies)
        agent, self._discrete = self.agent, copies.discrete
        self._head, critic = self._policy_network(self.outputs), self._critic("observation")
        if self._discrete:
            actor = _stochastic(self._head, ["logits"], torch.distributions.Categorical)
        else:
            self._normal = WithDeviation(self._head, self.outputs, agent["initial_std"])
            actor = _stochastic(self._normal, ["loc", "scale"], IndependentNormal)
        self._advantages = GAE(
            gamma=agent["discount"], lmbda=agent["gae_lambda"], value_network=critic, deactivate_vmap=True
        )
        loss = ClipPPOLoss(
            actor,
            critic,
            clip_epsilon=agent["clip"],
            entropy_bonus=agent["entropy_bonus"] > 0,
            entropy_coeff=agent["entropy_bonus"],
            critic_coeff=agent["value_weight"],
            loss_critic_type="l2",
            normalize_advantage=True,
            log_explained_variance=False,
            functional=False,
        )
        self._loss = lambda batch: sum(v for k, v in loss(batch).items() if k.startswith("loss_"))
        self._train = self._descent([*actor.parameters(), *critic.parameters()], "learning_rate")

    def greedy(self, observations):
        return self._head(observations).argmax(-1) if self._discrete else self._head(observations)

    def explore(self, observations):
        if self._discrete:
            distribution = torch.distributions.Categorical(logits=self._head(observations))
        else:
            distribution = IndependentNormal(*self._normal(observations))
        actions = distribution.sample()
        return actions, distribution.log_prob(actions)

    @torch.no_grad()
    def with_advantages(self, rollout):
        return self._advantages(rollout).select(
            "observation", "advantage", "value_target", *self.decision_keys
        )

    def update(self, batch, number):
        self._train(self._loss(batch))


def _stochastic(network, keys, distribution, **options):
    return ProbabilisticActor(
        TensorDictModule(network, ["observation"], keys),
        keys,
        distribution_class=distribution,
        default_interaction_type=InteractionType.RANDOM,
        return_log_prob=True,
        **options,
    )


LEARNERS = {"ddpg": Deterministic, "td3": Deterministic, "sac": Sac, "dqn": Dqn, "ppo": Ppo}
