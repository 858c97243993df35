"""Running statistics, and the outliers that must not reach them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from puzzles import train
from streams import Streams, make_shard

import distrl
from distrl.agents.deep.scaling import Moments, ObservationScaling, RewardScaling, normalise_tensor
from distrl.core.outliers import Extremes, OutlierMonitor
from distrl.core.spaces import Spaces


def test_moments_equal_those_of_all_rows():
    rows, moments = np.random.default_rng(0).normal(3, 2, (100, 2)).cumsum(axis=0), Moments(2)
    for part in np.split(rows, [1, 30]):
        moments.add(part)
    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(axis=0), rows.var(axis=0)])


def test_torch_normaliser_equals_numpys():
    space = gym.spaces.Tuple([gym.spaces.Discrete(3, start=2), gym.spaces.Box(-9, 9, (2,))])
    scaling = ObservationScaling(Spaces.of(space, space[1]).observations, "running")
    vectors = np.array([[[2, 0, 1], [4, 0.1, 3], [3, 9, 2]]], np.float32)
    scaling.observe(vectors[0, :2])
    expected = [[[-1, -1, 1, 0, 0], [1, 1, 0, 0, 1], [10, 0, 0, 1, 0]]]
    np.testing.assert_allclose(
        normalise_tensor(scaling.normaliser, torch.tensor(vectors)), expected, atol=1e-6
    )
    np.testing.assert_allclose(scaling.normalise(torch.tensor(vectors)), expected, atol=1e-6)


def test_reward_factor_follows_its_formula_and_survives_a_change_of_n_step():
    scaling, resumed = RewardScaling("auto", 0.99, n_step=5), RewardScaling("auto", 0.99, n_step=1)
    scaling.observe(np.array([1.0, 7.0]))
    resumed.set_state(scaling.get_state())
    assert [scaling.factor, resumed.factor] == pytest.approx([1 / (5 * 2)] * 2)


@pytest.mark.parametrize("seed", range(5))
def test_extremes_do_not_depend_on_how_the_rows_are_split(seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_cauchy((200, 3)).astype(np.float32)
    extremes = Extremes(rows[:0])
    for part in np.split(rows, np.sort(rng.integers(200, size=60))):
        extremes.add_rows(part)
    np.testing.assert_equal(extremes.values, np.sort(rows, axis=0)[[0, 1, 2, -3, -2, -1]])


@pytest.mark.parametrize(("usual", "expected"), [([-1, 1], [-42, 42]), ([0, 0], [-20, 20])])
def test_large_reward_is_clipped_and_reported_until_its_third_occurrence(usual, expected):
    events = []
    monitor = OutlierMonitor(lambda *event: events.append(event), n_step=2)

    def find_bounds(step_count, *rewards_by_shard):
        vectors = np.zeros((6, 1), np.float32)
        columns = [np.array([*usual * 3, *rewards], np.float32)[:, None] for rewards in rewards_by_shard]
        sources = [{"vector": vectors, "reward": Extremes(rows).values} for rows in columns]
        return monitor.update_bounds(sources, step_count)

    assert find_bounds(0, [9], []) == {}
    for step_count, rewards_by_shard in ((1000, ([500], [])), (2000, ([500], [500])), (3000, ([500], [500]))):
        assert find_bounds(step_count, *rewards_by_shard)["reward"].ravel().tolist() == expected
    assert find_bounds(4000, [500], [500, 500]) == {}
    assert find_bounds(5000, [-9e4], []) and not find_bounds(5100, [-9e4] * 3, [])
    assert not find_bounds(6000, [-9e4] * 3, [])
    assert [(kind, message[:16]) for kind, message in events] == [("outliers", "A reward was 500")]


def test_shard_from_a_checkpoint_without_extremes_rebuilds_them():
    shard, restored = make_shard(), make_shard()
    shard.add(Streams().chunk(20))
    state = shard.get_state()
    del state["store"]["extremes"]
    restored.put_page(shard.page(*state["unsaved"][0]))
    np.testing.assert_equal(restored.set_state(state).extremes, shard.status().extremes)


@pytest.mark.parametrize(("name", "overrides"), [("td3", {}), ("sac", {"replay.mirror": True}), ("ppo", {})])
def test_one_outlier_is_reported_and_the_task_is_still_learned(name, overrides, tmp_path):
    run = train(name, "puzzles:GlitchingAim", 5000, tmp_path, overrides)
    assert run.summary["events"] == {"outliers": 2}
    assert distrl.evaluate(run, {"env.id": "toys:Aim"})["metrics"]["miss"] < 0.35


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_rare_large_reward_is_learned(name, tmp_path):
    run = train(name, "puzzles:Jackpot", 6000, tmp_path)
    assert distrl.load_policy(run).act(np.zeros(1, np.float32)) == 1
