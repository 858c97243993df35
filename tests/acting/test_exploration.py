import math

import numpy as np
import pytest
from gymnasium.spaces import Box, MultiDiscrete

from distrl.acting.exploration import GREEDY, Chooser, indices_of, levels_of
from distrl.core.snapshot import Exploration, Head
from distrl.core.spaces import Spaces

CONTINUOUS = Spaces.of(Box(0, 1), Box(-1, 1, (2,))).actions
DISCRETE = Spaces.of(Box(0, 1), MultiDiscrete([2, 3])).actions
SCORES = Head("scores", choices=(2, 3))
NOISE = np.random.default_rng(0).standard_normal((2, 1, 2), np.float32)  # Of a chooser's first two calls.


def choose(actions, output, head, exploration=GREEDY, row_count=1):
    chooser = Chooser(actions, row_count, np.random.default_rng(0))
    return chooser.choose(np.float32([output] * row_count), head, exploration)


def get_frequencies(column):
    return np.bincount(column.astype(int)) / len(column)


def test_greedy_action_is_clipped_or_squashed():
    assert choose(CONTINUOUS, [-3, 0.5], Head("action"))["action"].tolist() == [[-1, 0.5]]
    squashed = choose(CONTINUOUS, [3, 0.5, 9, 9], Head("gaussian", squash=True))
    assert squashed.keys() == {"action"}
    assert squashed["action"][0] == pytest.approx([math.tanh(3), math.tanh(0.5)])


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize(("log_std", "clipped_log_std"), [([-1, 0.5], [-1, 0.5]), ([9, -9], [2, -5])])
def test_gaussian_sample_has_its_density(log_std, clipped_log_std, squash):
    mean, std = np.array([0.9, -0.2]), np.exp(clipped_log_std)
    decision = choose(CONTINUOUS, [*mean, *log_std], Head("gaussian", squash), Exploration("policy"))
    sample = mean + std * NOISE[0, 0]
    density = np.exp(-((sample - mean) ** 2) / (2 * std**2)) / (std * math.sqrt(2 * math.pi))
    assert decision["sample"][0] == pytest.approx(sample, rel=1e-5)
    assert decision["log_probability"][0] == pytest.approx(math.log(density.prod()), rel=1e-5)
    assert decision["action"][0] == pytest.approx(np.tanh(sample) if squash else sample.clip(-1, 1), rel=1e-5)


def test_gaussian_noise_is_added_after_squashing():
    action = choose(CONTINUOUS, [1, 0], Head("action", squash=True), Exploration("gaussian", 0.1))["action"]
    np.testing.assert_allclose(action, np.tanh([1, 0]) + 0.1 * NOISE[0], rtol=1e-5)


def test_ornstein_uhlenbeck_noise_follows_its_recurrence():
    chooser, exploration = (
        Chooser(CONTINUOUS, 1, np.random.default_rng(0)),
        Exploration("ou", 0.1, theta=0.25),
    )
    actions = [
        chooser.choose(np.float32([[0.2, 0.2]]), Head("action"), exploration)["action"] for _ in range(2)
    ]
    np.testing.assert_allclose(
        actions, [0.2 + 0.1 * NOISE[0], 0.2 + 0.075 * NOISE[0] + 0.1 * NOISE[1]], rtol=1e-5
    )


def test_epsilon_replaces_whole_continuous_actions():
    action = choose(CONTINUOUS, [0.5, 0.5], Head("action"), Exploration("epsilon", 0.3), 10_000)["action"]
    is_random = action != 0.5
    assert (is_random[:, 0] == is_random[:, 1]).all() and is_random.mean() == pytest.approx(0.3, abs=0.02)
    assert np.quantile(action[is_random], [0, 0.5, 1]) == pytest.approx([-1, 0, 1], abs=0.05)


def test_best_choice_per_dimension_and_jointly():
    assert choose(DISCRETE, [0, 1, 5, 2, 3], SCORES)["action"].tolist() == [[1, 0]]
    assert choose(CONTINUOUS, [1, 0, 0, 2, 1], SCORES)["action"].tolist() == [[-1, 0]]
    joint = Head("scores", choices=(2, 3), joint=True)
    assert choose(DISCRETE, [0, 0, 0, 0, 1, 0], joint)["action"].tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("exploration", "expected"),
    [
        (Exploration("epsilon", 0.3), [0.1, 0.1, 0.8]),
        (Exploration("softmax", 0.5), [1 / 14, 4 / 14, 9 / 14]),
        (Exploration("policy", 0.5), [1 / 6, 2 / 6, 3 / 6]),
    ],
)
def test_choices_have_their_probabilities(exploration, expected):
    action = choose(DISCRETE, np.log([1, 3, 1, 2, 3]), SCORES, exploration, 10_000)["action"]
    assert get_frequencies(action[:, 1]) == pytest.approx(expected, abs=0.015)


def test_log_probability_of_choices_is_that_of_their_combination():
    decision = choose(DISCRETE, np.log([1, 3, 1, 2, 3]), SCORES, Exploration("policy"), 50)
    first, second = decision["sample"].astype(int).T
    assert (decision["sample"] == decision["action"]).all()
    expected = np.array([1 / 4, 3 / 4])[first] * np.array([1 / 6, 2 / 6, 3 / 6])[second]
    np.testing.assert_allclose(np.exp(decision["log_probability"]), expected, rtol=1e-5)


def test_levels_are_evenly_spaced_and_actions_map_to_the_nearest():
    head = Head("scores", choices=(2, 5))
    assert levels_of(np.array([[0, 1], [1, 4]]), head).tolist() == [[-1, -0.5], [1, 1]]
    assert indices_of(np.array([[-0.1, -0.3], [0.1, 0.8]]), head, CONTINUOUS).tolist() == [[0, 1], [1, 4]]
    assert indices_of(np.array([[1.0, 2.0]]), head, DISCRETE).tolist() == [[1, 2]]
