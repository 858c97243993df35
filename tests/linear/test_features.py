import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from textbook import dense

from distrl.acting.features import features_of
from distrl.acting.policy import Policy
from distrl.agents.linear.actor_critic import ActorCriticSettings
from distrl.agents.linear.grid import FeatureSettings
from distrl.agents.linear.values import ValueSettings
from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Spaces

LOW, HIGH, BASES = np.array([0, -2, 10]), np.array([800, 1, 11]), np.array([6, 2, 5])
BOX = Box(LOW, HIGH, dtype=np.float64)
PROFILES = {
    "rbf": lambda r: np.exp(-((3 * r) ** 2) / 2),
    "gaussian": lambda r: np.exp(-((3 * r) ** 2) / 2) * (r < 1),
    "epanechnikov": lambda r: (1 - r**2) * (r < 1),
    "cosine": lambda r: np.cos(np.pi * r / 2) * (r < 1),
    "triangular": lambda r: (1 - r) * (r < 1),
}
KINDS = ["one-hot", "tiles", "fourier", *PROFILES]
GRID = np.array(list(itertools.product(*map(range, BASES))))


def make(space=BOX, **settings):
    return features_of(FeatureSettings(**settings).layer(Spaces.of(space, Discrete(2)).observations))


def samples():
    """Observations in and out of range, and where each lies between 0 and 1."""
    for share in np.random.default_rng(0).uniform(-0.2, 1.2, (40, 3)):
        yield LOW + share * (HIGH - LOW), share.clip(0, 1)


@pytest.mark.parametrize("radius", [0.6, 1, 1.5, 2.2, 9])
@pytest.mark.parametrize("kind", PROFILES)
def test_a_kernels_window_holds_all_of_its_support(kind, radius):
    features = make(kind=kind, bases=BASES.tolist(), radius=radius)
    for observation, share in samples():
        bumps = PROFILES[kind](abs(share * (BASES - 1) - GRID) / radius).prod(axis=1)
        np.testing.assert_allclose(dense(features, observation), bumps / bumps.sum(), atol=1e-4)


@pytest.mark.parametrize("coupling", [1, 2, 3])
def test_fourier_terms_are_cosines(coupling):
    features = make(kind="fourier", bases=BASES.tolist(), coupling=coupling)
    orders = GRID[(GRID > 0).sum(axis=1) <= coupling]
    for observation, share in samples():
        terms = np.cos(np.pi * orders @ share) / np.sqrt(np.linalg.norm(orders, axis=1).clip(1))
        np.testing.assert_allclose(np.sort(dense(features, observation)), np.sort(terms), atol=1e-4)


def test_tiles_are_shared_in_proportion_to_nearness():
    features = make(kind="tiles", bases=5, tilings=8)
    start, tile = LOW + 0.3 * (HIGH - LOW), (HIGH - LOW) / 4
    for direction, eighths in itertools.product(np.eye(3), range(9)):
        moved = start + direction * tile * eighths / 8
        assert dense(features, start) @ dense(features, moved) == 8 - eighths


def test_discrete_observations_get_a_table():
    features = make(gym.spaces.Tuple([Discrete(3, start=-1), MultiDiscrete([1, 4])]))
    table = [dense(features, state) for state in itertools.product([-1, 0, 1], [0], range(4))]
    np.testing.assert_array_equal(table, np.eye(12))


@pytest.mark.parametrize("kind", ["tiles", *PROFILES])
def test_nothing_generalises_along_a_separate_entry(kind):
    features = make(kind=kind, bases=BASES.tolist(), separate=[1])
    assert dense(features, [300, -0.6, 10.5]) @ dense(features, [300, -0.4, 10.5]) == 0
    np.testing.assert_array_equal(dense(features, [300, -0.6, 10.5]), dense(features, [300, -2, 10.5]))


@pytest.mark.parametrize("kind", ["one-hot", "tiles", "gaussian", "epanechnikov", "cosine", "triangular"])
def test_sparse_features_do_no_more_work_on_a_finer_grid(kind):
    coarse, fine = (make(kind=kind, bases=bases)(HIGH[None].astype(np.float32))[0] for bases in (5, 10_000))
    assert coarse.shape == fine.shape
    assert fine.max() == make(kind=kind, bases=10_000).count - 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_policy_acts_on_the_learners_values(kind, tmp_path):
    spaces = Spaces.of(BOX, Box(np.array([0, -3]), np.array([4, 3]), dtype=np.float64))
    settings = ValueSettings(name="double-q", features={"kind": kind, "bases": 4}, action_levels=[5, 3])
    learner = settings.build(spaces, 0, "cpu")
    learner.weights[:] = np.random.default_rng(0).normal(size=learner.weights.shape)
    Snapshot(spaces, learner.model()).save(tmp_path / "policy")
    policy = Policy(Snapshot.load(tmp_path / "policy"))
    for observation, _ in samples():
        values = (dense(make(kind=kind, bases=4), observation) @ learner.weights).sum(axis=0)
        assert policy.act(observation).tolist() == [values[:5].argmax(), 3 * values[5:].argmax() - 3]
    with pytest.raises(InputError, match="NaN"), np.errstate(invalid="ignore"):
        policy.act([np.nan, 0, 10])


def test_ranges_are_in_the_environments_units_despite_an_offset():
    space = Box(5e6, 5e6 + 1, (1,), np.float64)
    features, observations = (
        make(space, kind="one-hot", bases=3, ranges=[[5e6, 5e6 + 0.5]]),
        Spaces.of(space, Discrete(2)).observations,
    )
    vector = observations.stack([[5e6], [5e6 + 0.25], [5e6 + 0.5]])["vector"]
    assert features(vector)[0].ravel().tolist() == [0, 1, 2]


def test_ranges_fill_in_unbounded_entries():
    space = Box(np.array([-1, -np.inf]), np.array([1, np.inf]), dtype=np.float64)
    with pytest.raises(InputError, match=r"entries \[1\].*ranges=\[null,\[LOW,HIGH\]\]"):
        make(space)
    features = make(space, kind="one-hot", bases=3, ranges=[None, [0, 10]])
    assert [dense(features, [1, speed]).argmax() for speed in (-1e9, 5, 1e9)] == [6, 7, 8]


@pytest.mark.parametrize(
    ("space", "given", "message"),
    [
        (BOX, {"features": {"bases": 10_000}}, "16,000,000,000,000 features × 10 outputs"),
        (Box(0, 1, (200,)), {"features": {"kind": "rbf", "bases": 1000}}, r"1.0e\+600 features"),
        (Box(0, 1, (200,)), {"features": {"kind": "fourier", "coupling": 99}}, "too large"),
        (Discrete(10**12), {}, "too large"),
        (BOX, {"features": {"bases": [3, 3]}}, "bases has 2 items, but the observation has 3"),
        (BOX, {"features": {"ranges": [[0, 1]]}}, "ranges has 1 items"),
        (BOX, {"features": {"ranges": [None, [1, 1], None]}}, "LOW below HIGH"),
        (BOX, {"features": {"separate": [3]}}, "entries are 0 to 2"),
        (BOX, {"action_levels": [3]}, "action_levels has 1 items"),
        (BOX, {"exploration": {"kind": "ou"}}, "explores by"),
        (Box(0, 255, (64, 64), np.uint8), {}, "no image"),
    ],
)
def test_settings_that_do_not_fit_are_refused(space, given, message):
    with pytest.raises(InputError, match=message):
        ValueSettings(name="sarsa", **given).check(Spaces.of(space, Box(-1, 1, (2,))))


def test_too_many_joint_actions_are_refused():
    with pytest.raises(InputError, match="244,140,625 outputs"):
        ValueSettings(name="sarsa", decentralised=False).check(Spaces.of(BOX, Box(-1, 1, (12,))))


def test_the_actor_critic_refuses_discrete_actions():
    with pytest.raises(InputError, match="continuous actions"):
        ActorCriticSettings(name="actor-critic").check(Spaces.of(BOX, Discrete(2)))


@pytest.mark.parametrize("entries", [1, 4, 8, 9, 17, 60])
def test_the_default_features_fit_in_memory(entries):
    spaces = Spaces.of(Box(0, 1, (entries,)), Box(-1, 1, (2,)))
    ValueSettings(name="sarsa").check(spaces)
    assert entries < make(Box(0, 1, (entries,))).count < 200_000
