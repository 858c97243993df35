import numpy as np
import pytest
import torch
from commands import curves
from gymnasium import spaces as gym_spaces

import distrl
from distrl.agents.deep.ddpg import DDPGSettings, TD3Settings, bounded_ascent
from distrl.core.errors import InputError
from distrl.core.spaces import Spaces

SMALL = {
    "runner": "local",
    "device": "cpu",
    "agent": {"network.hidden": [32, 32], "batch_size": 64, "replay_ratio": 32, "warmup_steps": 200},
    "agent.policy_learning_rate": 3e-3,
    "agent.critic_learning_rate": 3e-3,
    "stop.steps": 2000,
    "eval.every_steps": 500,
}
SPACES = Spaces.of(gym_spaces.Box(-1, 1, (3,)), gym_spaces.Box(-1, 1, (2,)))


def miss_after_training(folder, config="ddpg", **overrides):
    run = distrl.train(config, SMALL | {"env.id": "toys:Aim"} | overrides, out=folder, quiet=True)
    return distrl.evaluate(run)["metrics"]["miss"]  # Acting blindly misses by 1.5.


@pytest.mark.parametrize("bounding", ["squashing", "zeroing", "inverting"])
def test_each_way_of_bounding_learns_lopsided_actions(tmp_path, bounding):
    assert miss_after_training(tmp_path, **{"agent.bounding": bounding}) < 0.3


def test_td3_learns_from_prioritised_shards(tmp_path):
    overrides = {"replay.prioritised": True, "replay.shards": 2, "collect.workers": 2}
    assert miss_after_training(tmp_path, "td3", **overrides) < 0.3


@pytest.mark.parametrize("kind", ["matrix", "discrete", "dict", "tuple"])
def test_any_kind_of_observation_works(tmp_path, kind):
    assert miss_after_training(tmp_path, env={"id": "odd_envs:disguised_aim", "kwargs.kind": kind}) < 0.45


@pytest.mark.parametrize("unit", [1e-4, 1e5])
def test_the_scale_of_observations_and_rewards_does_not_matter(tmp_path, unit):
    env = {"id": "odd_envs:disguised_aim", "kwargs": {"kind": "scaled", "unit": unit}}
    assert miss_after_training(tmp_path, env=env) < 0.3


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_time_limit_does_not_end_the_value(tmp_path, n_step):
    overrides = {"env.id": "toys:Steady", "agent.discount": 0.8, "agent.reward_scale": 1}
    overrides |= {"agent.n_step": n_step, "agent.target_rate": 0.1}
    run = distrl.train("ddpg", SMALL | overrides, out=tmp_path, quiet=True)
    assert curves(run)["learner/target_value"][-1][1] == pytest.approx(1 / (1 - 0.8), abs=0.15)


def test_bounded_gradients_follow_their_equations():
    output, ascent = torch.tensor([1.5, 1.5, 0.5, 0.5, -1.5]), torch.tensor([2.0, -2.0, 2.0, -2.0, -2.0])
    assert bounded_ascent(ascent, output, "zeroing").tolist() == [0, -2, 2, -2, 0]
    assert bounded_ascent(ascent, output, "inverting").tolist() == [-0.5, -2.5, 0.5, -1.5, 0.5]
    torch.testing.assert_close(bounded_ascent(ascent, output, "squashing"), ascent / output.cosh() ** 2)


def random_batches(count=12, size=16):
    rng = np.random.default_rng(0)
    shapes = {"vector": (2, size, 3), "action": (1, size, 2), "reward": (1, size), "discount": (1, size)}
    return {name: rng.random((count, *shape), np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize("settings_class", [DDPGSettings, TD3Settings])
@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_the_captured_update_equals_the_eager_one(settings_class, device):
    given = {
        "network": {"hidden": (8, 8), "critic_layer_norm": True},
        "max_gradient_norm": 0.5,
        "target_period": 2,
    }
    states = []
    for capture in (True, False):
        learner = settings_class(name="ddpg", capture=capture, **given).build(SPACES, 0, device)
        learner.update(random_batches(24))
        states.append(learner.get_state()["tensors"])
    for name, captured in states[0].items():
        np.testing.assert_allclose(captured, states[1][name], atol=1e-4, err_msg=name)


def test_large_products_are_captured_too():
    losses = [
        DDPGSettings(name="ddpg", capture=capture)
        .build(SPACES, 0, "cpu")
        .update(random_batches(3, 256))
        .metrics
        for capture in (True, False)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_a_model_does_not_change_with_later_updates():
    learner = DDPGSettings(name="ddpg", network={"hidden": (8,)}).build(SPACES, 0, "cpu")
    model = learner.model()
    kept = model.weights["output.weight"].copy()
    learner.update(random_batches())
    assert (model.weights["output.weight"] == kept).all()
    assert (learner.model().weights["output.weight"] != kept).any()


def test_an_update_that_reads_a_value_is_refused_rather_than_frozen():
    learner = DDPGSettings(name="ddpg", network={"hidden": (8,)}).build(SPACES, 0, "cpu")
    learner.critics[0].register_forward_hook(lambda _, inputs, value: value if value.sum() > 0 else -value)
    with pytest.raises(InputError, match=r"agent\.capture=false"):
        learner.update(random_batches())
