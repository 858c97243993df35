from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box
from policies import snapshot_for

import distrl
from distrl.acting.collector import Collector, CollectorPlan
from distrl.acting.env_factory import EnvFactory, EnvSettings
from distrl.acting.policy import Policy
from distrl.acting.teacher import load_teacher
from distrl.core.snapshot import Exploration, Head, Snapshot
from distrl.core.spaces import Spaces
from distrl.runtime.config.loading import load_config
from distrl.runtime.preflight import inherit_control

ECHO = "odd_envs:ActionEcho"


def make_constant_snapshot(output, exploration=None, **settings):
    snapshot = snapshot_for(EnvFactory(EnvSettings(ECHO, **settings)), exploration)
    model = replace(snapshot.model, weights={"output.value": np.float32(output)})
    return replace(snapshot, model=model, origin={"env": {"id": ECHO}})


def collect_steps(snapshot, step_count, teacher=None):
    with closing(Collector(CollectorPlan(EnvFactory(EnvSettings(ECHO)), 1, 0, teacher=teacher))) as collector:
        return collector.step(snapshot, step_count)[0].steps


def test_loaded_policy_ramps_from_resting_action_in_each_episode(tmp_path):
    make_constant_snapshot([1], max_change=0.3, action_repeat=2).save(tmp_path / "policy")
    policy = distrl.load_policy(tmp_path / "policy")
    for _ in range(2):
        policy.reset()
        actions = [policy.act([0]).item() for _ in range(10)]
        assert actions == pytest.approx([3, 3, 6, 6, 9, 9, 10, 10, 10, 10])


def test_resting_action_is_the_one_nearest_to_zero():
    spaces = Spaces.of(Box(0, 1), Box(2, 10)).with_control(0.5, None)
    policy = Policy(replace(make_constant_snapshot([1]), spaces=spaces))
    assert [policy.act([0]).item() for _ in range(5)] == [4, 6, 8, 10, 10]


def test_collector_executes_and_records_limited_actions():
    steps = collect_steps(make_constant_snapshot([-1], max_change=0.3), 10)
    assert steps["action"][:, 0] == pytest.approx([-0.3, -0.6, -0.9, -1, -1] * 2)
    assert steps["reward"] == pytest.approx([-3, -6, -9, -10, -10] * 2)


def test_teacher_actions_are_limited():
    snapshot = make_constant_snapshot([-1], Exploration(teacher_probability=1), max_change=0.4)
    steps = collect_steps(snapshot, 4, load_teacher("numpy:ones_like", snapshot.spaces))
    assert steps["reward"] == pytest.approx([1] * 4)
    steps = collect_steps(snapshot, 4, make_constant_snapshot([1]))
    assert steps["reward"] == pytest.approx([4, 8, 10, 10])


def test_limit_keeps_sample_and_log_probability():
    unlimited = make_constant_snapshot([0, 0], Exploration("policy"))
    unlimited = replace(unlimited, model=replace(unlimited.model, head=Head("gaussian")))
    expected = collect_steps(unlimited, 5)
    actual = collect_steps(replace(unlimited, spaces=unlimited.spaces.with_control(0.01, None)), 5)
    assert abs(actual["action"]).max() < 0.051 < abs(expected["action"]).max()
    assert (actual["sample"] == expected["sample"]).all()
    assert (actual["log_probability"] == expected["log_probability"]).all()


def test_previous_action_is_per_stream_and_survives_a_checkpoint():
    snapshot = make_constant_snapshot([1], max_change=0.25)
    policy, restored, ones = Policy(snapshot, 3), Policy(snapshot, 3), np.ones((3, 1), np.float32)
    policy.limit_change(ones)
    policy.limit_change(ones, only=np.array([True, True, False]))
    policy.reset(np.array([1]))
    restored.set_state(policy.get_state())
    assert restored.limit_change(ones)[:, 0].tolist() == [0.75, 0.25, 0.5]


@pytest.mark.parametrize(
    ("overrides", "expected_return"),
    [({}, 38), ({"env.max_change": 0.5}, 45), ({"env.max_change": None}, 50)],
)
def test_evaluate_applies_stored_limit_unless_overridden(overrides, expected_return, tmp_path):
    make_constant_snapshot([1], max_change=0.3).save(tmp_path / "policy")
    scores = distrl.evaluate(tmp_path / "policy", {"env.id": ECHO} | overrides, episodes=20)
    assert scores["return_mean"] == pytest.approx(expected_return)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {}),
        ({"hz": 50}, {"period_seconds": 0.02}),
        ({"max_change": 0.5, "action_repeat": 2}, {"max_change": 0.5, "period_seconds": 0.1}),
    ],
)
def test_trained_policy_stores_limit_and_period(settings, expected, tmp_path):
    overrides = {"env": {"id": "Pendulum-v1", **settings}, "runner": "local", "eval.source": "none"}
    snapshot = Snapshot.load(distrl.train("sarsa", overrides | {"stop.steps": 16}, out=tmp_path, quiet=True))
    stored = snapshot.spaces.to_data()
    assert {
        key: stored[key] for key in stored.keys() - {"observations", "actions", "action_repeat"}
    } == expected
    assert not snapshot.origin["env"].keys() & {"max_change", "hz"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"max_change": 0.5}, "needs continuous"), ({"max_change": 0}, "max_change"), ({"hz": -1}, "hz")],
)
def test_invalid_control_setting_is_rejected(settings, message, tmp_path):
    with pytest.raises(distrl.InputError, match=message):
        distrl.train("sarsa", {"env": {"id": "CartPole-v1", **settings}}, out=tmp_path)


@pytest.mark.parametrize(("settings", "expected"), [({}, (0.3, 50)), ({"max_change": 2, "hz": 10}, (2, 10))])
def test_new_run_inherits_control_from_its_starting_policy(settings, expected, tmp_path):
    make_constant_snapshot([1], max_change=0.3, hz=50).save(tmp_path / "policy")
    config = load_config("sarsa", {"env": {"id": ECHO, **settings}, "agent.start_from": tmp_path / "policy"})
    env = inherit_control(config).env
    assert (env.max_change, env.hz) == expected
