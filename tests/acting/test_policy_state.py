"""Recurrent state, exploration noise and teachers, across episodes, streams and checkpoints."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box
from policies import snapshot_for

from distrl.acting.env_factory import EnvFactory, EnvSettings
from distrl.acting.evaluator import Evaluator
from distrl.acting.policy import Policy
from distrl.acting.teacher import load_teacher
from distrl.core import codec, network
from distrl.core.errors import InputError, RunError
from distrl.core.snapshot import Exploration, Head, Model, Snapshot
from distrl.core.spaces import Spaces

ECHO = EnvFactory(EnvSettings("odd_envs:ActionEcho"))
ZEROS = {"vector": np.zeros((2, 1), np.float32)}
# With all gates at 1/2 and a candidate of 0.8, the cell is 0.4, 0.6, 0.7, ... and the output tanh(cell) / 2.
EPISODE_ACTIONS = (np.tanh([0.4, 0.6, 0.7, 0.75, 0.775]) / 2).tolist()


def make_recurrent_snapshot(factory=ECHO, exploration=None):
    snapshot = snapshot_for(factory, exploration)
    weights = {
        "memory.weight_ih_l0": np.zeros((4, len(snapshot.spaces.observations.low)), np.float32),
        "memory.weight_hh_l0": np.zeros((4, 1), np.float32),
        "memory.bias_ih_l0": np.float32([0, 0, np.arctanh(0.8), 0]),
        "memory.bias_hh_l0": np.zeros(4, np.float32),
    }
    return replace(
        snapshot, model=Model((network.lstm("memory", "vector", 1),), weights, Head("action"), None)
    )


def make_gaussian_snapshot(exploration):
    snapshot = snapshot_for(ECHO, exploration)
    weights = {"output.value": np.zeros(2, np.float32)}
    return replace(snapshot, model=replace(snapshot.model, weights=weights, head=Head("gaussian")))


def test_collector_resets_recurrent_state_of_only_the_ended_stream(make_collector):
    factory = EnvFactory(EnvSettings("odd_envs:Uneven"))  # Episodes of 1 step, and of 21.
    snapshot, collector = make_recurrent_snapshot(factory), make_collector(factory, 2)
    # New weights between the chunks must keep the state.
    actions = np.concatenate([collector.step(snapshot, count)[0].steps["action"] for count in (4, 6)])
    assert actions[0::2, 0] == pytest.approx([EPISODE_ACTIONS[0]] * 5)
    assert actions[1::2, 0] == pytest.approx(EPISODE_ACTIONS)


def test_collector_resets_the_teachers_recurrent_state(make_collector):
    collector = make_collector(ECHO, teacher=make_recurrent_snapshot())
    chunk, _ = collector.step(snapshot_for(ECHO, Exploration(teacher_probability=1)), 10)
    assert chunk.steps["action"][:, 0] == pytest.approx(EPISODE_ACTIONS * 2)


def test_evaluator_resets_recurrent_state_and_does_not_explore():
    with closing(Evaluator(ECHO, 1)) as evaluator:
        evaluator.begin(make_recurrent_snapshot(exploration=Exploration("gaussian", 1)), episodes=3, seed=0)
        assert evaluator.advance(max_seconds=0) is None
        evaluator.advance()
    assert [one["return"] for one in evaluator.episodes] == pytest.approx([10 * sum(EPISODE_ACTIONS)] * 3)


def test_only_the_teachers_actions_lose_their_log_probability(make_collector):
    snapshot = make_gaussian_snapshot(Exploration("policy", teacher_probability=0.25))
    teacher = load_teacher("numpy:ones_like", snapshot.spaces)  # 1 in the environment's units of ±10.
    steps = make_collector(ECHO, 4, teacher=teacher).step(snapshot, 2000)[0].steps
    teacher_mask = steps["action"][:, 0] == np.float32(0.1)
    assert teacher_mask.mean() == pytest.approx(0.25, abs=0.03)
    assert (np.isnan(steps["log_probability"]) == teacher_mask).all()
    assert (steps["action"] == steps["sample"].clip(-1, 1))[~teacher_mask].all()


def test_masked_stream_keeps_its_recurrent_state_and_noise():
    policy, exploration = Policy(make_recurrent_snapshot(), 2, seed=0), Exploration("ou", 0.1)
    policy.decide(ZEROS)
    policy.decide(ZEROS, exploration, only=np.array([True, False]))
    assert (policy.get_state()["drift"][:, 0] != 0).tolist() == [True, False]
    assert policy.decide(ZEROS)["action"][:, 0] == pytest.approx([EPISODE_ACTIONS[2], EPISODE_ACTIONS[1]])
    policy.reset(np.array([0]))
    assert not policy.get_state()["drift"].any()


def test_restored_policy_continues_exactly():
    snapshot, exploration = make_recurrent_snapshot(), Exploration("ou", 0.1)
    policy, restored = Policy(snapshot, 2, seed=0), Policy(snapshot, 2, seed=1)
    policy.decide(ZEROS, exploration)
    restored.set_state(codec.decode(codec.encode(policy.get_state())))
    np.testing.assert_equal(restored.decide(ZEROS, exploration), policy.decide(ZEROS, exploration))


def test_act_advances_state_once_per_repeat_and_reset_restarts_both():
    policy = Policy(make_recurrent_snapshot(EnvFactory(replace(ECHO.settings, action_repeat=2))))
    for _ in range(2):
        policy.reset()
        assert [policy.act([0]).item() / 10 for _ in range(5)] == pytest.approx(
            np.repeat(EPISODE_ACTIONS, 2)[:5]
        )


def test_non_finite_output_and_wrong_observation_are_errors():
    snapshot = snapshot_for(ECHO)
    with pytest.raises(InputError, match="does not fit"):
        Policy(snapshot).act([0, 0])
    snapshot.model.weights["output.value"][:] = np.inf
    with pytest.raises(RunError, match="non-finite"):
        Policy(snapshot).act([0])


def test_evaluator_rejects_a_policy_for_other_spaces():
    snapshot = Snapshot(Spaces.of(Box(-1, 1), Box(-1, 1)), snapshot_for(ECHO).model)
    with closing(Evaluator(ECHO, 1)) as evaluator, pytest.raises(InputError, match="its actions are"):
        evaluator.begin(snapshot, 1, 0)


def test_chunk_and_report_have_versions_streams_and_indices(make_collector):
    factory = EnvFactory(EnvSettings("toys:Counting"))
    collector, snapshot = make_collector(factory, 2, first_stream=10), snapshot_for(factory)
    collector.step(snapshot, 4)
    chunk, report = collector.step(replace(snapshot, version=7), 3)
    assert [chunk.steps[name].tolist() for name in ("stream", "index", "version")] == [
        [10, 11, 10, 11],
        [2, 2, 3, 3],
        [7] * 4,
    ]
    assert (report.steps, report.reward, report.version) == (4, 3 + 3 + 4 + 4, 7)
    assert (
        len(collector.step(None, 1000, max_seconds=0)[0])
        == len(collector.step(None, 1000, interrupted=lambda: True)[0])
        == 2
    )


def test_instances_collectors_and_episodes_get_different_seeds(make_collector):
    factory = EnvFactory(EnvSettings("toys:Aim"))

    def collect_targets(seed):
        chunk, _ = make_collector(factory, 3, seed).step(snapshot_for(factory), 6)
        return chunk.observations["vector"][chunk.steps["before"], 0].tolist()

    assert collect_targets(0) == collect_targets(0)
    assert len({*collect_targets(0), *collect_targets(1)}) == 12


def test_restored_collector_continues_exactly(make_collector):
    factory = EnvFactory(EnvSettings("distrl/Coin-v0", max_change=0.2))
    snapshot = snapshot_for(factory, Exploration("ou", 0.3, teacher_probability=0.5))
    original, restored = (make_collector(factory, 4, seed, teacher=snapshot) for seed in (0, 1))
    original.step(snapshot, 40)
    restored.set_state(codec.decode(codec.encode(original.get_state(snapshot))), snapshot)
    (expected, expected_report), (actual, actual_report) = (
        one.step(None, 1000) for one in (original, restored)
    )
    np.testing.assert_equal((actual.steps, actual.observations), (expected.steps, expected.observations))
    assert actual_report.episodes and actual_report.episodes == expected_report.episodes


@pytest.mark.parametrize(
    ("function", "message"),
    [("numpy:zeros", "failed"), ("builtins:print", "NaN action"), ("numpy:modf", "returned")],
)
def test_invalid_teacher_action_is_named(function, message):
    with pytest.raises(RunError, match=f"teacher {function}.*{message}"):
        load_teacher(function, snapshot_for(ECHO).spaces).decide(ZEROS)
