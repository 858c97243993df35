"""Each learner's gradients against its published equations, written naively."""

import math
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from learners import CONTINUOUS, DISCRETE, build_learner, make_batches, make_rollout
from torch.distributions import Categorical, Normal
from toys import Aim

from distrl.agents.deep.graph import arrays_of
from distrl.agents.deep.off_policy import Batch, Phase
from distrl.agents.deep.optimisers import Adam
from distrl.core.spaces import Spaces

ROW_COUNT = 16


def make_learner(name, spaces=CONTINUOUS, **options):
    """Return a learner whose networks all differ, and whose optimisers only record their gradients."""
    learner, gradients = build_learner(name, spaces, capture=False, **options), {}
    for parameter in learner.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    for key, module in learner.named_children():
        if isinstance(module, Adam):
            module.apply_gradients = lambda values, key=key: gradients.update({key: values})
    return learner, gradients


def make_batch(action):
    columns = {
        "vector": torch.randn(2, ROW_COUNT, 1),
        "action": action[None],
        "noise": torch.randn(1, ROW_COUNT, 2, 2),
    }
    columns |= {name: torch.rand(1, ROW_COUNT) for name in ("reward", "discount", "weight")}
    columns["trained"] = torch.ones(1, ROW_COUNT)
    return Batch(columns, ("vector",)), *columns["vector"]


def assert_gradient(actual, loss, module):
    parameters = [module] if isinstance(module, torch.Tensor) else list(module.parameters())
    torch.testing.assert_close(
        actual, list(torch.autograd.grad(loss, parameters, retain_graph=True)), rtol=1e-4, atol=1e-5
    )


def assert_critic_regression(learner, gradients, outputs, batch, observation, next_value):
    target = (batch["reward"] + batch["discount"] * next_value).detach()
    errors = [critic(observation, batch["action"])[:, 0] - target for critic in learner.critics]
    loss = sum((batch["weight"] * error**2).mean() for error in errors)
    assert_gradient(gradients["critic_optimiser"], loss, learner.critics)
    expected = {"critic_loss": loss, "target_value": target.mean(), "errors": errors[0].abs()}
    torch.testing.assert_close({name: outputs[name] for name in expected}, expected)


def compute_minimum_value(critics, observation, action):
    return torch.cat([critic(observation, action) for critic in critics], dim=1).min(dim=1).values


@pytest.mark.parametrize("name", ["ddpg", "td3"])
def test_ddpg_and_td3(name):
    noise_scale = 0.7 * (name == "td3")
    learner, gradients = make_learner(name, target_noise=noise_scale, saturation_penalty=0.1)
    batch, observation, next_observation = make_batch(torch.rand(ROW_COUNT, 2))
    outputs = learner.learn(batch, trains_policy=True)
    noise = (noise_scale * batch["noise"][:, 0]).clamp(-0.5, 0.5)
    next_action = (learner.target_policy(features=next_observation).tanh() + noise).clamp(-1, 1)
    next_value = compute_minimum_value(learner.target_critics, next_observation, next_action)
    assert_critic_regression(learner, gradients, outputs, batch, observation, next_value)
    output = learner.policy(features=observation)
    objective = learner.critics[0](observation, output.tanh())[:, 0] - 0.1 / 2 * (output**2).sum(dim=1)
    assert_gradient(gradients["policy_optimiser"], -(batch["weight"] * objective).mean(), learner.policy)
    gradients.clear()
    learner.learn(batch, trains_policy=False)
    assert list(gradients) == ["critic_optimiser"]


def test_sac():
    learner, gradients = make_learner("sac", initial_temperature=0.5, target_entropy=-0.7)
    batch, observation, next_observation = make_batch(torch.rand(ROW_COUNT, 2))
    batch.columns["noise"] *= 0.3
    outputs, temperature = learner.learn(batch, trains_policy=True), learner.log_temperature.exp().item()

    def sample_action(observation, noise):
        mean, log_std = learner.policy(features=observation).chunk(2, dim=1)
        normal = Normal(mean.double(), log_std.clamp(-5, 2).exp().double())
        sample = normal.mean + normal.stddev * noise
        log_probability = normal.log_prob(sample) + 2 * sample.cosh().log()
        return sample.tanh().float(), log_probability.sum(dim=1).float()

    action, log_probability = sample_action(next_observation, batch["noise"][:, 0])
    next_value = compute_minimum_value(learner.target_critics, next_observation, action)
    assert_critic_regression(
        learner, gradients, outputs, batch, observation, next_value - temperature * log_probability
    )
    action, log_probability = sample_action(observation, batch["noise"][:, 1])
    loss = temperature * log_probability - compute_minimum_value(learner.critics, observation, action)
    assert_gradient(gradients["policy_optimiser"], (batch["weight"] * loss).mean(), learner.policy)
    loss = learner.log_temperature * (-log_probability.detach() / 2 + 0.7)
    assert_gradient(
        gradients["temperature_optimiser"], (batch["weight"] * loss).mean(), learner.log_temperature
    )


@pytest.mark.parametrize("joint_actions", [True, False])
@pytest.mark.parametrize("double_q", [True, False])
def test_dqn(double_q, joint_actions):
    spaces = Spaces.of(Aim.observation_space, gym.spaces.MultiDiscrete([2, 3]))
    learner, gradients = make_learner("dqn", spaces, double_q=double_q, joint_actions=joint_actions)
    first, second = torch.randint(2, (ROW_COUNT,)), torch.randint(3, (ROW_COUNT,))
    batch, observation, next_observation = make_batch(torch.stack([first, second], dim=1).float())
    prepared = learner.prepare({name: column[None] for name, column in batch.columns.items()})
    learner.learn(replace(batch, columns=batch.columns | {"action": prepared["action"][0]}), True)

    def compute_joint_values(network, observation):
        scores = network(features=observation)
        return scores if joint_actions else (scores[:, :2, None] + scores[:, None, 2:]).flatten(1)

    rows = torch.arange(ROW_COUNT)
    best = compute_joint_values(
        learner.policy if double_q else learner.target_policy, next_observation
    ).argmax(dim=1)
    target = (
        batch["reward"]
        + batch["discount"] * compute_joint_values(learner.target_policy, next_observation)[rows, best]
    )
    error = compute_joint_values(learner.policy, observation)[rows, 3 * first + second] - target
    assert_gradient(gradients["optimiser"], (batch["weight"] * error**2).mean(), learner.policy)


def get_distribution(learner, observation):
    output = learner.policy(features=observation)
    if learner.head.kind == "gaussian":
        return torch.distributions.Independent(Normal(output[:, :2], output[:, 2:].exp()), 1)
    groups = [Categorical(logits=logits) for logits in output.split(list(learner.head.choices), dim=1)]

    class Product:
        def sample(self):
            return torch.stack([group.sample() for group in groups], dim=1).float()

        def log_prob(self, sample):
            return sum(group.log_prob(picks) for group, picks in zip(groups, sample.T, strict=True))

        def entropy(self):
            return sum(group.entropy() for group in groups)

    return Product()


@pytest.mark.parametrize("spaces", [CONTINUOUS, DISCRETE])
def test_ppo(spaces):
    learner, gradients = make_learner(
        "ppo", spaces, entropy_bonus=0.3, value_weight=0.7, max_gradient_norm=None
    )
    observation, advantage, target = torch.randn(ROW_COUNT, 1), torch.randn(ROW_COUNT), torch.randn(ROW_COUNT)
    distribution, log_ratio = get_distribution(learner, observation), torch.linspace(-0.6, 0.6, ROW_COUNT)
    log_ratio[-1], advantage[-1] = 200, -1  # Its exponential overflows.
    sample = distribution.sample()
    old_log_probability = distribution.log_prob(sample).detach() - log_ratio
    batch = {"vector": observation, "sample": sample, "log_probability": old_log_probability}
    outputs = learner.step(
        batch | {"advantage": advantage, "target": target, "drawn": torch.ones(ROW_COUNT)}, True
    )
    ratio = (distribution.log_prob(sample) - old_log_probability)[:-1].exp()
    gain = torch.minimum(ratio * advantage[:-1], ratio.clamp(0.8, 1.2) * advantage[:-1]).sum() / ROW_COUNT
    error = learner.critics[0](observation, observation[:, :0])[:, 0] - target
    loss = 0.7 * (error**2).mean() - gain - 0.3 * distribution.entropy().mean()
    assert_gradient(gradients["optimiser"], loss, learner)
    torch.testing.assert_close(outputs["kl"], (log_ratio**2).mean() / 2)
    assert outputs["clipped_share"] == ((log_ratio.exp() - 1).abs() > 0.2).float().mean()


def test_ppo_targets_and_advantages():
    options = {"observation_scale": "none", "reward_scale": 2, "discount": 0.9, "gae_lambda": 0.8}
    learner, _ = make_learner("ppo", **options)
    chunk = make_rollout(learner, np.random.default_rng(3), stream_count=24)
    steps, vectors = chunk.steps, torch.tensor(chunk.observations["vector"])
    assert steps["terminated"].any() and (steps["truncated"] & ~steps["terminated"]).any()
    lag = np.linspace(-1, 1, len(chunk), dtype=np.float32)
    steps["log_probability"] -= lag
    values = learner.critics[0](vectors, vectors[:, :0])[:, 0].detach().numpy()
    advantages = np.zeros(len(chunk))
    for index in reversed(range(len(chunk))):
        before, after = steps["before"][index], steps["after"][index]
        next_value = 0 if steps["terminated"][index] else values[after]
        next_advantage = advantages[steps["before"] == after].sum()
        advantages[index] = (
            2 * steps["reward"][index] + 0.9 * next_value - values[before] + 0.9 * 0.8 * next_advantage
        )
    columns, _ = learner._prepare(chunk, {"vector": vectors})
    np.testing.assert_allclose(columns["target"], values[steps["before"]] + advantages, atol=1e-4)
    expected = (advantages - advantages.mean()) / advantages.std() * np.minimum(np.exp(lag), 2)
    np.testing.assert_allclose(columns["advantage"], expected, atol=1e-3)


def test_ppo_lowers_its_learning_rate_while_updates_exceed_max_kl_and_then_restores_it():
    rng, rates = np.random.default_rng(0), []
    learner = build_learner("ppo", CONTINUOUS, learning_rate=0.01, max_kl=1e-12)
    for max_kl in (1e-12, 1e-12, 1e9, 1e9, 1e9, 1e9):
        learner.settings = learner.settings.model_copy(update={"max_kl": max_kl})
        learner.scale_learning_rates(0.5)
        learner.update(make_rollout(learner, rng))
        rates.append(learner.optimiser.learning_rate.item())
    assert rates == pytest.approx([0.005 / 1.5**power for power in (0, 1, 2, 1, 0, 0)])


def test_weights_combine_the_burn_in_mask_with_normalised_importance():
    mask, importance = torch.tensor([[[0.0, 1], [1, 1], [1, 0]]]), torch.tensor([[[4.0, 1]]])
    experience = {"vector": torch.randn(1, 4, 2, 1), "reward": torch.ones(1, 3, 2), "weight": mask}
    learner = build_learner("ddpg", CONTINUOUS, reward_scale=0.25)
    prepared = learner.prepare(experience | {"importance": importance})
    batch, rows = (
        Batch({name: column[0] for name, column in prepared.items()}, ()),
        torch.tensor([9.0, 4, 1, -8, 2, 9]),
    )
    assert batch.mean(rows) == pytest.approx((4 / 4 + 1 - 8 / 4 + 2) / 6)
    assert batch.priorities(rows)["errors"].tolist() == [2, 8]
    assert batch["reward"].tolist() == [0.25] * 6


def test_policy_and_targets_follow_their_periods_and_the_head_start():
    learner = build_learner("td3", CONTINUOUS, target_period=2, start_from="any", critic_head_start=3)
    trains_policy, updates_targets, trains_encoder = zip(*map(learner.get_phase, range(8)), strict=True)
    assert np.flatnonzero(trains_policy).tolist() == [3, 5, 7]
    assert np.flatnonzero(updates_targets).tolist() == [3, 7]
    assert np.flatnonzero(trains_encoder).tolist() == [3, 4, 5, 6, 7]


def test_targets_move_by_the_target_rate():
    learner, _ = make_learner("td3", target_rate=0.25)
    learner.set_up()
    before = arrays_of(learner)
    learner.step(make_batch(torch.rand(ROW_COUNT, 2))[0].columns, Phase(True, True))
    for name, actual in arrays_of(learner).items():
        online = before[name.removeprefix("target_")]
        np.testing.assert_allclose(actual, 0.75 * before[name] + 0.25 * online, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("name", ["ddpg", "sac"])
def test_head_start_protects_the_encoder_of_an_inherited_policy(name):
    network = {"hidden": [8], "encoder": "examples.own_networks:shared_encoder"}
    learner = build_learner(name, CONTINUOUS, network=network, start_from="any", critic_head_start=4)
    inherited, rng = learner.model().weights, np.random.default_rng(0)
    np.testing.assert_equal(learner.update(make_batches(CONTINUOUS, rng)).model.weights, inherited)
    trained = learner.update(make_batches(CONTINUOUS, rng)).model.weights
    assert all((trained[key] != inherited[key]).any() for key in inherited)


def test_adam_with_clipping_and_a_schedule_equals_its_formula():
    weight = torch.nn.Parameter(torch.tensor([3.0, -4.0]))
    optimiser, expected, mean, square = Adam([weight], 2.0, max_norm=4), np.array([3.0, -4.0]), 0, 0
    for count in range(1, 6):
        optimiser.scale_learning_rate(1 / count)
        optimiser.minimise((weight**2).sum())
        gradient = 2 * expected * min(1, 4 / math.hypot(*2 * expected))
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        expected -= 2 / count * mean / (1 - 0.9**count) / np.sqrt(square / (1 - 0.999**count))
    np.testing.assert_allclose(weight.detach(), expected, atol=1e-4)


def test_learning_rate_factor_reaches_every_optimiser():
    learner = build_learner("sac", CONTINUOUS, learning_rate_factor={"start": 1, "end": 0, "steps": 100})
    learner.settings.anneal(learner, steps=75, episodes=0)
    rates = [module.learning_rate.item() for module in learner.children() if isinstance(module, Adam)]
    assert rates == pytest.approx([0.00025, 0.00025, 0.00075])
