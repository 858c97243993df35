"""Whole runs of the linear learners."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from commands import curves, run_distrl
from gymnasium.envs.registration import EnvSpec

import distrl
from distrl.acting.layers import Network
from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot

VALUE_METHODS = ["sarsa", "expected-sarsa", "q-learning", "double-q"]
METHODS = [*VALUE_METHODS, "actor-critic"]
LOCAL = {"runner": "local", "eval.source": "none"}


def train(config, out, overrides):
    return distrl.train(config, LOCAL | overrides, out=out, quiet=True)


def weights(run):
    return Snapshot.load(run).model.weights["linear.weight"]


class TwoDials(gym.Env):
    """Each dial has a reward of its own, for matching the observation or its opposite. The scalar reward
    wants the reverse of both."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, rewards=2):
        self.rewards = rewards

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.side, {}

    def step(self, action):
        parts = action * [1, -1] * (2 * self.side - 1)
        return self.side, -float(parts.sum()), True, False, {"reward_vector": np.resize(parts, self.rewards)}


@pytest.fixture
def two_dials(monkeypatch):
    monkeypatch.setitem(gym.registry, "TwoDials-v0", EnvSpec("TwoDials-v0", TwoDials))
    return {"env.id": "TwoDials-v0", "stop.steps": 2000}


@pytest.mark.parametrize("name", METHODS)
def test_the_defaults_learn_to_aim_within_lopsided_bounds(name, tmp_path):
    run = train(name, tmp_path, {"env.id": "toys:Aim", "stop.steps": 10_000})
    # Aiming at the middle misses by 1.5 on average, and the best of five levels by 0.5.
    assert distrl.evaluate(run)["metrics"]["miss"] < 0.7


def test_tabular_q_learning_finds_the_cliffs_shortest_path(tmp_path):
    run = train("cliff-walking-q-learning", tmp_path, {})
    assert distrl.evaluate(run, episodes=1, max_episode_steps=100)["return_mean"] == -13


@pytest.mark.parametrize("limit", [4, None])
@pytest.mark.parametrize("name", VALUE_METHODS)
def test_values_reach_the_endless_sum_with_a_time_limit_or_no_end(name, limit, tmp_path):
    env = {"env.id": "toys:Steady", "env.kwargs": {"limit": limit, "discrete": True}}
    run = train(name, tmp_path, env | {"agent.discount": 0.8, "stop.steps": 4000})
    values = Network(Snapshot.load(run).model, {})({"vector": np.zeros((1, 1), np.float32)})
    np.testing.assert_allclose(values, 5, atol=0.02)


@pytest.mark.parametrize("name", ["sarsa", "actor-critic"])
@pytest.mark.parametrize(
    ("decentralised", "shared", "sign"), [(True, False, 1), (True, True, -1), (False, False, -1)]
)
def test_each_dimension_follows_the_reward_that_it_is_given(
    name, decentralised, shared, sign, two_dials, tmp_path
):
    run = train(
        name, tmp_path, two_dials | {"agent.decentralised": decentralised, "agent.shared_reward": shared}
    )
    policy = distrl.load_policy(run)
    np.testing.assert_allclose([policy.act(0), policy.act(1)], sign * np.array([[-1, 1], [1, -1]]), atol=0.2)
    assert sum(tag.endswith(("return/0", "return/1")) for tag in curves(run)) >= 2


def test_a_reward_vector_of_another_length_is_refused(two_dials, tmp_path):
    with pytest.raises(InputError, match=r"agent\.shared_reward"):
        train("sarsa", tmp_path, two_dials | {"env.kwargs.rewards": 3})


def test_one_reward_outlier_does_not_ruin_a_run(tmp_path):
    task = {
        "env.id": "toys:Hallway",
        "env.kwargs.outlier_step": 5000,
        "collect.envs": 1,
        "stop.steps": 15_000,
    }
    run = train("q-learning", tmp_path, task)
    assert run.summary["events"] == {"outliers": 1}
    assert distrl.evaluate(run, {"env.kwargs.outlier_step": None})["return_mean"] > -17


def test_a_large_sparse_reward_is_learned(tmp_path):
    task = {"env.id": "toys:Hallway", "env.kwargs.goal_reward": 1e4, "stop.steps": 30_000}
    run = train("q-learning", tmp_path, task | {"agent.exploration": {"start": 1, "end": 1}})
    assert distrl.evaluate(run)["return_mean"] == 1e4


@pytest.mark.parametrize(
    "overrides",
    [
        {"agent.features.radius": 2},
        {"agent.features.coupling": 3},
        {"agent.features.kind": "rbf", "agent.features.tilings": 4},
        {"agent.features.kind": "fourier", "agent.features.separate": [0]},
        {"env.id": "FrozenLake-v1", "agent.features.tilings": 4},
        {"env.id": "FrozenLake-v1", "agent.features.bases": 4},
        {"agent.action_levels": 3},
        {"agent.exploration.theta": 0.5},
        {"agent.exploration.kind": "greedy", "agent.exploration.start": 0.9},
        {"replay.capacity": 5000},
        {"agent.steps_per_update": 10**12},
        {"agent.max_lag": 10**9},
        {"env.action_repeat": 10**9},
    ],
    ids=str,
)
def test_ineffective_or_absurd_setting_is_rejected_before_anything_is_written(overrides, tmp_path):
    with pytest.raises(InputError, match=list(overrides)[-1].rpartition(".")[2]):
        train("sarsa", tmp_path / "run", {"env.id": "toys:Hallway", "stop.steps": 16} | overrides)
    assert not (tmp_path / "run").exists()


def test_schedules_reach_the_learner(tmp_path):
    frozen = {"env.id": "toys:Aim", "agent.exploration.steps": 500}
    frozen["agent.learning_rate_factor"] = {"end": 0, "steps": 1000}
    short, long = (train("sarsa", tmp_path / str(n), frozen | {"stop.steps": n}) for n in (1000, 2000))
    assert weights(short).any()
    np.testing.assert_array_equal(weights(short), weights(long))


@pytest.mark.parametrize("name", ["sarsa", "double-q", "actor-critic"])
def test_a_resumed_run_equals_an_unbroken_one(name, tmp_path):
    task = {"env.id": "distrl/Dribbling-v0", "agent.exploration.steps": 1000}
    unbroken = train(name, tmp_path / "unbroken", task | {"stop.steps": 2048})
    broken = train(name, tmp_path / "broken", task | {"stop.steps": 1024})
    assert not np.array_equal(weights(broken), weights(unbroken))
    with pytest.raises(InputError, match=r"agent\.features\.bases cannot change"):
        distrl.resume(broken, {"agent.features.bases": 3}, quiet=True)
    distrl.resume(broken, {"stop.steps": 2048}, quiet=True)
    np.testing.assert_array_equal(weights(broken), weights(unbroken))


@pytest.mark.parametrize(("first", "second"), [("sarsa", "double-q"), ("actor-critic", "actor-critic")])
def test_a_run_starts_from_an_earlier_ones_weights(first, second, tmp_path):
    task = {"env.id": "toys:Aim", "stop.steps": 1000}
    earlier = train(first, tmp_path / "earlier", task)
    task |= {"agent.start_from": earlier.path, "agent.learning_rate_factor": {"start": 0}}
    np.testing.assert_array_equal(weights(train(second, tmp_path / "later", task)), weights(earlier))
    for other in ({"agent.features.bases": 3}, {"agent.features.ranges": [[-9, 9]]}):
        with pytest.raises(InputError, match="start_from"):
            train(second, tmp_path / "refused", task | other)


def test_training_never_imports_torch(tmp_path):
    script = (
        "import sys, distrl\n"
        "for name in ('sarsa', 'actor-critic'):\n"
        "    distrl.train(name, {'env.id': 'Pendulum-v1', 'runner': 'local', 'stop.steps': 128}, out=name)\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_unbounded_observations_are_refused_before_anything_is_written(tmp_path):
    result = run_distrl("train", "sarsa", "env.id=CartPole-v1", "--out", tmp_path / "run")
    assert result.returncode == 2
    assert "agent.features.ranges=[null,[LOW,HIGH],null,[LOW,HIGH]]" in result.stderr
    assert not (tmp_path / "run").exists()


def test_two_workers_under_ray_find_the_cliffs_shortest_path(tmp_path):
    result = run_distrl("train", "cliff-walking-q-learning", "collect.workers=2", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert distrl.evaluate(tmp_path, episodes=1, max_episode_steps=100)["return_mean"] == -13
