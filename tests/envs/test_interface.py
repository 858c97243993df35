"""What every task promises, whatever its physics."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

VARIANTS = [
    ("Dribbling", {}),
    ("Dribbling", {"fault_penalty": 2}),
    ("Kick", {}),
    ("Kick", {"model": "basic"}),
    ("Coin", {}),
    ("Coin", {"coin": "random"}),
    ("Coin", {"drive": "differential"}),
    ("Coin", {"coin": "random", "drive": "differential"}),
    ("Navigation", {}),
    ("Navigation", {"model": "pan", "reward": "penalty"}),
    ("Navigation", {"model": "basic"}),
    ("Navigation", {"obstacles": "moving"}),
]
METRICS = {
    "Dribbling": {"success", "v_avg", "fault_rate"},
    "Kick": {"success", "distance_error", "angle_error"},
    "Coin": {"success"},
    "Navigation": {"success", "v_avg"},
}
every_variant = pytest.mark.parametrize(("task", "options"), VARIANTS, ids=str)
every_task = pytest.mark.parametrize("task", METRICS)


def row(observations, index):
    if isinstance(observations, dict):
        return {name: values[index] for name, values in observations.items()}
    return observations[index]


def random_steps(batch, count):
    """Everything that a batch returns under random actions, with ended episodes started again."""
    batch.action_space.seed(0)
    results = []
    for _ in range(count):
        step = batch.step(batch.action_space.sample())
        results.append((step, batch.reset(options={"reset_mask": step[2] | step[3]})))
    return results


@every_variant
@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_passes_check_env(task, options):
    env = gymnasium.make(f"distrl/{task}-v0", render_mode="rgb_array", **options)
    check_env(env.unwrapped)
    assert env.spec.max_episode_steps is None


@every_variant
def test_single_environment_equals_the_first_of_a_batch(make, task, options):
    batch, single = make(task, 3, seed=7, **options), gymnasium.make(f"distrl/{task}-v0", **options)
    single.reset(seed=7)
    batch.action_space.seed(0)
    ended = False
    while not ended:
        actions = batch.action_space.sample()
        *batched, batch_info = batch.step(actions)
        *alone, info = single.step(actions[0])
        assert data_equivalence(row(batched[0], 0), alone[0], exact=True)
        assert [column[0] for column in batched[1:]] == alone[1:]
        ended = alone[2] or alone[3]
        assert set(info) - {"reward_vector"} == (METRICS[task] if ended else set())
    for name in METRICS[task]:
        assert type(info[name]) is float
        assert info[name] == batch_info[name][0]


@every_variant
def test_steps_keep_to_their_spaces_and_mask_their_metrics(make, task, options):
    batch = make(task, 8, **options)
    endings = 0
    for (observations, rewards, terminated, truncated, info), (restarted, _) in random_steps(batch, 520):
        assert observations in batch.observation_space
        assert restarted in batch.observation_space
        assert rewards.dtype == np.float32
        ended = terminated | truncated
        endings += ended.sum()
        for name in METRICS[task]:
            assert np.array_equal(info[f"_{name}"], ended) if ended.any() else name not in info
    assert endings or task == "Dribbling"
    assert batch.metadata["autoreset_mode"] == AutoresetMode.DISABLED


@every_variant
def test_state_restores_a_batch_bit_for_bit(make, task, options):
    batch = make(task, 4, **options)
    random_steps(batch, 30)
    state = batch.get_state()
    expected = batch.reset(options={"reset_mask": np.zeros(4, bool)}), random_steps(batch, 100), batch.reset()

    twin = gymnasium.make_vec(f"distrl/{task}-v0", 4, **options)
    twin.set_state(state)
    actual = twin.reset(options={"reset_mask": np.zeros(4, bool)}), random_steps(twin, 100), twin.reset()
    assert data_equivalence(actual, expected, exact=True)
    assert all(column.dtype.names is None for column in state.values())


@every_task
def test_a_masked_reset_leaves_the_others_alone(make, task):
    batch = make(task, 2)
    before = batch.step(batch.action_space.high)[0]
    after, _ = batch.reset(options={"reset_mask": np.array([True, False])})
    assert not data_equivalence(row(before, 0), row(after, 0))
    assert data_equivalence(row(before, 1), row(after, 1), exact=True)


@every_task
def test_actions_out_of_bounds_are_clipped(make, task):
    within, beyond = make(task), make(task)
    for _ in range(10):
        expected = within.step(within.action_space.high)
        assert data_equivalence(beyond.step(beyond.action_space.high * np.inf), expected)


def test_neighbouring_seeds_share_no_streams(make):
    starts = np.concatenate([make("Dribbling", 64, seed).get_state()["robot.x"] for seed in range(3)])
    assert len(np.unique(starts)) == len(starts)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("Kick", {"model": "fancy"}, "extended, basic"),
        ("Coin", {"drive": 3}, "holonomic, differential"),
        ("Coin", {"coin": "hidden"}, "centre, random"),
        ("Navigation", {"obstacles": "flying"}, "static, moving"),
        ("Navigation", {"reward": None}, "progress, penalty"),
        ("Navigation", {"collision_penalty": float("nan")}, "collision_penalty"),
        ("Dribbling", {"fault_penalty": -1}, "0 or more"),
        ("Dribbling", {"fault_penalty": "high"}, "0 or more"),
        ("Dribbling", {"penalty": 1}, "takes fault_penalty"),
        ("Dribbling", {"render_mode": "human"}, "rgb_array"),
        ("Dribbling", {"num_envs": 0}, "1 or more"),
    ],
)
def test_bad_options_name_the_choices(make, task, options, message):
    with pytest.raises(ValueError, match=message):
        make(task, **options)


def test_options_ignore_letter_case(make):
    assert make("Kick", model="BASIC").single_observation_space.shape == (3,)


def test_misuse_is_refused(make):
    fresh = gymnasium.make_vec("distrl/Coin-v0", 2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        fresh.step(np.zeros((2, 2)))
    with pytest.raises(gymnasium.error.ResetNeeded):
        fresh.reset(options={"reset_mask": [True, False]})
    batch = make("Coin", 2)
    with pytest.raises(ValueError, match="shape"):
        batch.step(np.zeros((1, 2)))
    with pytest.raises(ValueError, match="NaN"):
        batch.step(np.full((2, 2), np.nan))
    with pytest.raises(ValueError, match="shape"):
        batch.reset(options={"reset_mask": [True]})
    for stranger in (make("Coin", 1), make("Kick", 2)):
        with pytest.raises(ValueError, match="not the state"):
            batch.set_state(stranger.get_state())


@every_task
def test_pictures_follow_the_episode(make, task):
    batch = make(task, 2)
    first = batch.render()
    for _ in range(5):
        batch.step(batch.action_space.high)
    assert first.dtype == np.uint8
    assert first.shape[2] == 3
    assert batch.render().shape == first.shape
    assert not np.array_equal(batch.render(), first)


def test_registration_and_the_segmenter_load_nothing_heavy():
    script = "import sys, distrl.envs.segmenter, distrl.envs.soccer.scene; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"numba", "PIL", "torch"}.isdisjoint(loaded.stdout.split())
