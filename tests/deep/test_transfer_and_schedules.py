"""Starting from an earlier policy, learning from a teacher, and schedules that follow the whole run."""

import shutil

import numpy as np
import pytest
from commands import curves
from puzzles import train

import distrl
from distrl.agents.agent import Schedule
from distrl.core.snapshot import Snapshot
from distrl.runtime.config.loading import load_config

ALWAYS = {"agent.teacher.start": 1, "agent.teacher.end": 1}


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    return str(train("ddpg", "toys:Aim", 4000, tmp_path_factory.mktemp("expert")).path)


def values(run, tag):
    return np.array([value for _, value in curves(run)[tag]])


@pytest.mark.parametrize("name", ["ddpg", "sac", "ppo"])
def test_a_run_that_starts_from_a_good_policy_stays_good(name, tmp_path):
    first = train(name, "toys:Aim", 5000, tmp_path / "first")
    scored = {"eval.source": "simulator", "eval.every_steps": 200, "seed": 1}
    second = train(
        name, "toys:Aim", 1500, tmp_path / "second", scored | {"agent.start_from": str(first.path)}
    )
    assert values(second, "eval/return_mean").min() > -0.35
    assert values(second, "train/return_mean")[0] > 0.75 * values(first, "train/return_mean")[0]
    theirs, ours = (Snapshot.load(run).model.normaliser for run in (first, second))
    np.testing.assert_equal((ours.centre, ours.scale), (theirs.centre, theirs.scale))


def test_a_resumed_run_does_not_need_its_starting_policy(expert, tmp_path):
    shutil.copy(f"{expert}/policy.msgpack", start := tmp_path / "start.msgpack")
    run = train("ddpg", "toys:Aim", 500, tmp_path / "run", {"agent.start_from": str(start)})
    start.unlink()
    assert distrl.resume(run, {"stop.steps": 1000}, quiet=True).summary["steps"] >= 1000


@pytest.mark.parametrize("name", ["sac", "ppo"])
@pytest.mark.parametrize("teacher", ["function", "run", "file"])
def test_a_teacher_acts_from_the_first_step(name, teacher, expert, tmp_path):
    source = {"function": "puzzles:aims_well", "run": expert, "file": f"{expert}/latest.msgpack"}[teacher]
    run = train(name, "toys:Aim", 600, tmp_path, ALWAYS | {"agent.teacher.policy": source})
    assert values(run, "train/return_mean").min() > (-1e-5 if teacher == "function" else -0.3)


def test_a_linear_policy_can_teach_a_deep_learner(tmp_path):
    settings = {"env.id": "puzzles:Lever", "runner": "local", "eval.source": "none", "stop.steps": 2000}
    linear = distrl.train("q-learning", settings, out=tmp_path / "linear", quiet=True)
    run = train("dqn", "puzzles:Lever", 300, tmp_path / "deep", ALWAYS | {"agent.teacher.policy": linear})
    assert (values(run, "train/reward_per_step") == 1).all()


def test_dqn_takes_over_an_earlier_runs_values(tmp_path):
    first = train("dqn", "puzzles:Match", 2000, tmp_path / "first")
    greedy = {"agent.start_from": first.path, "agent.exploration.kind": "greedy", "seed": 1}
    assert (
        values(train("dqn", "puzzles:Match", 1000, tmp_path / "second", greedy), "train/return_mean").min()
        == 1
    )


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_bad_teacher_fades_and_is_outgrown(name, tmp_path):
    teacher = {"agent.teacher": {"policy": "puzzles:never_pulls", "steps": 2000}}
    run = train(name, "puzzles:Lever", 3000, tmp_path, teacher)
    shares, pulls = values(run, "policy/teacher_probability"), values(run, "train/reward_per_step")
    assert (np.diff(shares) <= 0).all()
    assert shares[-1] == pulls[0] == 0
    assert pulls[-1] > 0.85


@pytest.mark.parametrize("key", ["agent.start_from", "agent.teacher.policy"])
@pytest.mark.parametrize(
    ("env", "complaint"),
    [
        ("toys:Steady", r"its actions are .*\[2\.\] to \[10\.\], not"),
        ("puzzles:WiderAim", "its observations"),
    ],
)
def test_a_policy_for_other_spaces_is_refused(key, env, complaint, expert, tmp_path):
    with pytest.raises(distrl.InputError, match=complaint):
        train("ddpg", env, 100, tmp_path / "run", {key: expert})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("ddpg", {"agent.network.hidden": [16]}), ("ddpg", {"agent.network.activation": "tanh"}), ("sac", {})],
)
def test_a_starting_policy_with_another_network_is_refused(name, overrides, expert, tmp_path):
    with pytest.raises(distrl.InputError, match="has another network"):
        train(name, "toys:Aim", 100, tmp_path, overrides | {"agent.start_from": expert})


@pytest.mark.parametrize(
    ("teacher", "complaint"),
    [
        ("no/such/run", "no/such/run"),
        ("puzzles:absent", "absent"),
        ("puzzles:TINY", "not a function"),
    ],
)
def test_a_missing_teacher_is_refused(teacher, complaint, tmp_path):
    with pytest.raises(distrl.InputError, match=complaint):
        train("ddpg", "toys:Aim", 100, tmp_path, {"agent.teacher.policy": teacher})


def test_a_teacher_without_simulators_is_refused():
    robots_only = {
        "collect.workers": 0,
        "robot.listen": "127.0.0.1:0",
        "agent.teacher.policy": "puzzles:aims_well",
    }
    with pytest.raises(distrl.InputError, match="only in simulators"):
        load_config("ddpg", robots_only)


@pytest.mark.parametrize(
    ("env", "teacher", "complaint"),
    [
        ("toys:Aim", "stumbles", "the map is upside down"),
        ("toys:Aim", "answers_nan", "answers_nan returned a NaN"),
        ("toys:Aim", "answers_twice", "answers_twice returned .* but the actions are"),
        ("puzzles:Lever", "answers_half", "answers_half returned .* but the actions are"),
    ],
)
def test_a_failing_teacher_is_named(env, teacher, complaint, tmp_path):
    with pytest.raises(distrl.RunError, match=complaint):
        train("ppo", env, 100, tmp_path, {"agent.teacher.policy": f"puzzles:{teacher}"})


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("unit", "length"), [("steps", 2000), ("episodes", 1000)])
def test_a_schedule_follows_the_whole_run(workers, unit, length, tmp_path):
    settings = {
        "env.kwargs.limit": 2,
        "collect.workers": workers,
        "agent.exploration": {"start": 1, "end": 0, unit: length},
    }
    logged = curves(train("dqn", "puzzles:Lever", 2600, tmp_path, settings))
    for step, epsilon in logged["policy/exploration"]:
        assert step < 500 or epsilon == pytest.approx(max(0, 1 - step / 2000), abs=0.1)
    assert logged["train/reward_per_step"][-1][1] == 1


def test_a_later_stop_does_not_raise_exploration_again(tmp_path):
    run = train("dqn", "puzzles:Lever", 1000, tmp_path)
    distrl.resume(run, {"stop.steps": 5000}, quiet=True)
    epsilons = values(run, "policy/exploration")
    assert (np.diff(epsilons) <= 0).all()
    assert epsilons[-1] == pytest.approx(0.05)


def test_decay_goes_on_past_its_end_only_down_to_a_floor():
    thesis = Schedule(start=1, end=0.1, floor=0.005, decay="exponential", episodes=100)
    assert [thesis.at(0, n) for n in (0, 100, 200, 300)] == pytest.approx([1, 0.1, 0.01, 0.005])
    plain = Schedule(start=1, end=0.2, steps=100)
    assert [plain.at(n, 0) for n in (0, 50, 100, 900)] == pytest.approx([1, 0.6, 0.2, 0.2])


def test_exponential_decay_is_geometric_between_start_and_end():
    schedule = Schedule(start=0.8, end=0.2, decay="exponential", steps=100)
    assert [schedule.at(step_count, 0) for step_count in (0, 50, 100)] == pytest.approx([0.8, 0.4, 0.2])
