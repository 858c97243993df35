"""The arithmetic of single updates."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from learners import (
    CONTINUOUS,
    DEVICES,
    DISCRETE,
    assert_arrays_close,
    build_learner,
    make_batches,
    make_rollout,
    train_on_random_data,
)
from toys import Aim

from distrl.agents.deep import flat_layout
from distrl.agents.deep.graph import arrays_of
from distrl.agents.deep.off_policy import Phase
from distrl.agents.deep.optimisers import Optimiser
from distrl.agents.deep.ppo import advantages
from distrl.agents.deep.rmsprop import RMSProp
from distrl.agents.deep.sac import squashed_sample
from distrl.capture.recording import Recorder
from distrl.core import codec
from distrl.core.errors import InputError
from distrl.core.spaces import Spaces

VARIANTS = pytest.mark.parametrize(
    ("name", "spaces", "options"),
    [
        ("td3", CONTINUOUS, {"network": {"hidden": [8, 6], "critic_layer_norm": True}, "critics": 3}),
        ("sac", CONTINUOUS, {"max_gradient_norm": 0.1}),
        ("dqn", DISCRETE, {"target_rate": 1, "target_period": 3}),
        ("dqn", DISCRETE, {"optimiser": "rmsprop", "double_q": False, "joint_actions": False}),
        ("ppo", CONTINUOUS, {"entropy_bonus": 0.1, "epochs": 2}),
        ("ppo", DISCRETE, {"entropy_bonus": 0.1, "epochs": 2}),
    ],
)


@DEVICES
@VARIANTS
def test_captured_equals_eager(name, spaces, options, device):
    captured, eager = (
        train_on_random_data(
            build_learner(name, spaces, device=device, capture=capture, **options), batch_count=11
        )
        for capture in (True, False)
    )
    assert captured["policy.output.bias"].any()
    assert_arrays_close(captured, eager)


@DEVICES
@VARIANTS
def test_a_restored_learner_goes_on_exactly(name, spaces, options, device):
    original, restored = (build_learner(name, spaces, seed, device, **options) for seed in (0, 1))
    train_on_random_data(original, 0)
    restored.set_state(codec.decode(codec.encode(original.get_state())))
    np.testing.assert_equal(train_on_random_data(restored, 1), train_on_random_data(original, 1))


@VARIANTS
def test_flat_layout_learns_the_same_and_loads_the_same_checkpoints(name, spaces, options, monkeypatch):
    separate = build_learner(name, spaces, capture=False, **options)
    train_on_random_data(separate, 0)
    state, expected = separate.get_state(), train_on_random_data(separate, 1)
    monkeypatch.setattr(flat_layout, "FLAT_DEVICE_TYPES", ("cpu",))
    flat = build_learner(name, spaces, seed=1, capture=False, **options)
    flat.set_state(state)
    with Products() as products:
        assert_arrays_close(train_on_random_data(flat, 1), expected)
    assert all(len(module.weights) == 1 for module in flat.children() if isinstance(module, Optimiser))
    assert products.has_batched_product == (name in ("td3", "sac"))


class Products(Recorder):
    has_batched_product = False

    def record_kernel(self, op, args, kwargs):
        self.has_batched_product |= op is torch.ops.aten.bmm.default
        return op(*args, **kwargs)


@pytest.mark.parametrize("name", ["td3", "sac"])
def test_bf16_approximates_float32_and_keeps_float32_weights(name):
    batches = make_batches(CONTINUOUS, np.random.default_rng(0))
    exact, rounded = (
        build_learner(name, CONTINUOUS, precision=precision, capture=False).update(batches)
        for precision in ("float32", "bf16")
    )
    assert 0 < abs(rounded.metrics["critic_loss"] / exact.metrics["critic_loss"] - 1) < 0.02
    assert {weight.dtype for weight in rounded.model.weights.values()} == {np.dtype(np.float32)}


def test_rmsprop_follows_its_formula():
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 2, 5)) for _ in range(2))
    optimiser, square = RMSProp([ours], 0.1), torch.zeros(5)
    for _ in range(5):
        optimiser.minimise((ours**4).sum())
        with torch.no_grad():
            square = 0.95 * square + 0.05 * (4 * theirs**3) ** 2
            theirs -= 0.1 * 4 * theirs**3 / (square.sqrt() + 1e-6)
    torch.testing.assert_close(ours, theirs)


def test_sac_log_probability_is_that_of_a_squashed_gaussian():
    torch.manual_seed(0)
    output, noise = torch.randn(50, 6, dtype=torch.float64) / 2, torch.randn(50, 3, dtype=torch.float64)
    action, log_probability = squashed_sample(output, noise)
    normal = torch.distributions.Normal(output[:, :3], output[:, 3:].clamp(max=2).exp())
    squashed = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_probability, squashed.log_prob(action).sum(dim=1), atol=1e-4, rtol=1e-4)
    assert squashed_sample(torch.tensor([[80.0, 0.0]]), torch.zeros(1, 1))[1].isfinite()


@pytest.mark.parametrize(("double_q", "later_value"), [(False, 7), (True, 3)])
def test_double_q_takes_the_targets_value_of_the_online_choice(double_q, later_value):
    learner = build_learner(
        "dqn", Spaces.of(Aim.observation_space, gym.spaces.Discrete(2)), double_q=double_q
    )
    learner.policy.output.bias.data = torch.tensor([1.0, 0.0])
    learner.target_policy.output.bias.data = torch.tensor([3.0, 7.0])
    columns = {
        "vector": torch.zeros(2, 1, 1),
        "action": torch.zeros(1, 1, 1, dtype=torch.int64),
        "reward": torch.ones(1, 1),
        "discount": torch.full((1, 1), 0.5),
    }
    assert learner.step(columns, Phase(True, False))["target_value"] == 1 + 0.5 * later_value


def test_a_hard_target_is_a_copy_made_once_a_period():
    learner, rng = build_learner("dqn", DISCRETE, target_rate=1, target_period=3), np.random.default_rng(0)
    copied = []
    for _ in range(6):
        learner.update(make_batches(DISCRETE, rng, batch_count=1))
        copied.append(torch.equal(learner.target_policy.output.weight, learner.policy.output.weight))
    assert copied == [False, False, True] * 2


def test_dqn_refuses_too_many_joint_actions_but_can_sum_them():
    switches = Spaces.of(Aim.observation_space, gym.spaces.MultiBinary(70))
    with pytest.raises(InputError, match="joint_actions=false"):
        build_learner("dqn", switches)
    assert build_learner("dqn", switches, joint_actions=False).model().weights["output.bias"].shape == (140,)


@pytest.mark.parametrize("seed", range(10))
def test_advantages_equal_the_textbook_loop_on_unequal_interleaved_episodes(seed):
    rng = np.random.default_rng(seed)
    episodes, errors, decay = rng.geometric(0.3, 200), rng.normal(size=200), rng.choice([0, 0.9, 1])
    successors, expected = np.full(200, -1), np.zeros(200)
    for episode in set(episodes):
        steps, total = np.flatnonzero(episodes == episode), 0
        successors[steps[:-1]] = steps[1:]
        for step in reversed(steps):
            expected[step] = total = errors[step] + decay * total
    np.testing.assert_allclose(advantages(errors, successors, decay), expected)


@pytest.mark.parametrize("spaces", [CONTINUOUS, DISCRETE])
def test_ppos_first_ratio_is_one_unless_the_policy_lags(spaces):
    learner, rng = build_learner("ppo", spaces, initial_std=2, learning_rate=0.01), np.random.default_rng(0)
    for _ in range(4):
        chunk = make_rollout(learner, rng)
        assert learner.update(chunk).metrics["first_ratio_error"] < 1e-5
    assert learner.update(chunk).metrics["first_ratio_error"] > 1e-2


@pytest.mark.parametrize("spaces", [CONTINUOUS, DISCRETE])
def test_steps_that_ppo_did_not_draw_train_only_its_critic(spaces):
    learner = build_learner("ppo", spaces, entropy_bonus=0.1)
    chunk = make_rollout(learner, np.random.default_rng(0))
    chunk.steps["log_probability"][:] = chunk.steps["sample"][:] = np.nan
    policy, critics = arrays_of(learner.policy), arrays_of(learner.critics)
    assert np.isfinite(list(learner.update(chunk).metrics.values())).all()
    np.testing.assert_equal(arrays_of(learner.policy), policy)
    assert all((array != critics[key]).any() for key, array in arrays_of(learner.critics).items())


def test_given_ranges_scale_the_first_observations_and_bounds_the_rest():
    spaces = Spaces.of(gym.spaces.Box(0, 800, (2,)), Aim.action_space)
    normaliser = build_learner("sac", spaces, observation_scale=[[140, 200]]).model().normaliser
    scaled = normaliser(np.array([[140, 0], [200, 400], [800, 800]], np.float32))
    np.testing.assert_allclose(scaled, [[-1, -1], [1, 0], [10, 1]], atol=1e-6)
    for ranges in ([[2, 1]], [[0, 1]] * 3):
        with pytest.raises(InputError, match="up to 2 ranges"):
            build_learner("sac", spaces, observation_scale=ranges)
