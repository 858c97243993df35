"""What policy.msgpack, latest.msgpack and the policy history hold."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from scripted import SCRIPTED, read_action
from typer.testing import CliRunner

import distrl
from distrl.cli.main import app
from distrl.core.snapshot import Snapshot
from distrl.runtime.config.loading import load_config
from distrl.runtime.ledger import Ledger
from distrl.runtime.run_folder import RunFolder
from distrl.runtime.scoreboard import Scoreboard

pytestmark = pytest.mark.usefixtures("no_early_checkpoints")

IMPROVING = {"agent.action": -0.5, "agent.drift": 0.01}
WORSENING = {"agent.action": 0.5, "agent.drift": -0.01}
ROBOTS = {"robot.listen": "127.0.0.1:0", "collect.workers": 0, "eval.source": "robot"}


def train(run_directory, overrides=None):
    return distrl.train(SCRIPTED, overrides, out=run_directory, quiet=True)


def resume(run, overrides=None, **options):
    return distrl.resume(run, overrides, quiet=True, **options)


def read_latest_action(run):
    return read_action(run.path / "latest.msgpack")


def open_scoreboard(run, overrides):
    """Return a scoreboard as a resume with `overrides` makes it, without a run around it."""
    config = load_config(SCRIPTED, overrides)
    spaces = Snapshot.load(run).spaces
    context = SimpleNamespace(config=config, folder=RunFolder(run.path), ledger=Ledger(print), spaces=spaces)
    return Scoreboard(context, SimpleNamespace(evaluation=print), config)


def record_return(scoreboard, snapshot, version, mean_return):
    scoreboard.record(replace(snapshot, version=version), {"episodes": 1, "return_mean": mean_return})


@pytest.mark.parametrize("change", [{}, {"eval.source": "none"}, {"seed": 1}, {"env.kwargs.offset": 10.0}])
def test_worse_policy_does_not_replace_best_after_resume(change, tmp_path):
    run = resume(train(tmp_path), {"agent.action": -0.5, "stop.steps": 192} | change)
    assert (read_action(run), read_latest_action(run)) == (0.5, -0.5)
    assert run.summary["best"]["return_mean"] == change.get("env.kwargs.offset", 0)


def test_resume_on_same_task_leaves_best_file_unchanged(tmp_path):
    path = train(tmp_path).path / "policy.msgpack"
    expected = path.read_bytes()
    resume(tmp_path, {"stop.steps": 192})  # Every later policy ties.
    assert path.read_bytes() == expected


def test_unscored_policy_is_scored_before_it_competes(tmp_path):
    run = train(tmp_path, {"eval.source": "none"})
    run = resume(run, {"eval.source": "simulator", "agent.action": 0.0, "stop.steps": 192})
    assert (read_action(run), run.summary["best"]["return_mean"]) == (0.5, 0)


def test_each_task_keeps_its_own_best_policy(tmp_path):
    second_task = {"env.kwargs.target": -0.5, "env.kwargs.offset": -10.0, "agent.action": -0.5}
    run = resume(train(tmp_path), second_task | {"stop.steps": 192})
    assert (read_action(run), run.summary["best"]["return_mean"]) == (-0.5, -10)
    assert sorted(map(read_action, tmp_path.glob("policies/best-simulator-*"))) == [-0.5, 0.5]
    assert read_action(resume(run, {"env.kwargs": {}, "stop.steps": 288})) == 0.5


def test_robot_scores_compete_only_with_robot_scores(tmp_path):
    run = train(tmp_path)
    simulator_best = Snapshot.load(run)
    scoreboard = open_scoreboard(run, ROBOTS)
    assert scoreboard.best is None
    record_return(scoreboard, simulator_best, 1000, -50.0)
    assert Snapshot.load(run).version == 1000

    scoreboard = open_scoreboard(run, ROBOTS | {"env.kwargs.target": 0.0})  # Only the simulator changes.
    record_return(scoreboard, simulator_best, 1001, -60.0)
    assert (Snapshot.load(run).version, scoreboard.best["return_mean"]) == (1000, -50)
    assert Snapshot.load(next(tmp_path.glob("policies/best-simulator-*"))).version == simulator_best.version

    assert resume(run).summary["best"]["return_mean"] == 0
    assert open_scoreboard(run, ROBOTS).best["return_mean"] == -50


def test_tie_on_robots_goes_to_more_trained_policy(tmp_path):
    run = train(tmp_path)
    scoreboard, snapshot = open_scoreboard(run, ROBOTS), Snapshot.load(run)
    for version, step_count in [(1000, 200), (1001, 300), (1002, 250)]:
        record_return(scoreboard, replace(snapshot, origin={"steps": step_count}), version, 1.0)
    assert Snapshot.load(run).version == 1001


def test_robot_score_from_release_without_task_ids_still_competes(tmp_path):
    run = train(tmp_path)
    best = Snapshot.load(run)
    del best.origin["evaluation"]
    best.save(tmp_path / "policy.msgpack")
    shutil.rmtree(tmp_path / "policies")
    record_return(open_scoreboard(run, ROBOTS), best, 1000, -50.0)
    assert Snapshot.load(run).version == best.version


def test_first_robot_score_after_start_from_zero_keeps_trained_policy(tmp_path):
    run = train(tmp_path, {"eval.source": "none"})
    trained = Snapshot.load(run)
    record_return(open_scoreboard(run, ROBOTS), replace(trained, origin={"steps": 8}), 1000, -50.0)
    assert Snapshot.load(run).version == trained.version


@pytest.mark.parametrize(("schedule", "is_latest_best"), [(IMPROVING, True), (WORSENING, False)])
def test_tie_is_broken_on_new_episodes(schedule, is_latest_best, tmp_path):
    run = train(tmp_path, schedule | {"env.id": "scripted:TiedOnFirstSeed"})
    actions = [read_action(path) for path in sorted(tmp_path.glob("policies/step-*"))]
    assert len(set(actions)) >= 3 and run.summary["best"]["return_mean"] == -1
    assert read_action(run) == actions[-1 if is_latest_best else 0]


@pytest.mark.parametrize("episode_count", [1, 4])
@pytest.mark.parametrize(("outlier", "evaluation_index"), [(65535.0, 0), (-1e7, 2)])
def test_one_outlier_does_not_decide_best_policy(outlier, evaluation_index, episode_count, tmp_path):
    kwargs = {"outlier": outlier, "outlier_step": 1 + evaluation_index * episode_count}
    overrides = {"env.id": "scripted:OneOutlier", "env.kwargs": kwargs, "eval.episodes": episode_count}
    run = train(tmp_path, IMPROVING | overrides)
    assert read_action(run) == read_latest_action(run)
    assert run.summary["events"] == ({"evaluation_outliers": 1} if episode_count > 1 else {})


def test_outlier_does_not_reach_stop_return(tmp_path):
    overrides = {"env.id": "scripted:OneOutlier", "env.kwargs": {"outlier": 65535.0, "outlier_step": 1}}
    assert train(tmp_path, IMPROVING | overrides | {"stop.return": 1}).summary["stopped_by"] == "steps"


def test_older_checkpoint_does_not_replace_more_trained_policy(tmp_path):
    run = train(tmp_path / "run", IMPROVING | {"eval.source": "none", "stop.steps": 48})
    old_checkpoints = shutil.copytree(run.path / "checkpoints", tmp_path / "old")
    expected = read_action(resume(run, {"stop.steps": 96}))
    shutil.rmtree(run.path / "checkpoints")
    old_checkpoints.rename(run.path / "checkpoints")
    assert resume(run, {"stop.steps": 48}).summary["steps"] == 48
    assert read_action(run) == read_latest_action(run) == expected
    assert read_action(resume(run, {"stop.steps": 104})) > expected


def test_restarted_learner_does_not_replace_more_trained_policy(tmp_path):
    run = train(tmp_path, IMPROVING | {"eval.source": "none"})
    expected = read_action(run)
    shutil.rmtree(tmp_path / "checkpoints")
    # With no checkpoint, the learner starts again every 48 updates while the steps pass the saved policy's.
    run = resume(run, {"agent.diverge_at_update": 48, "stop.steps": 128}, allow_data_loss=True)
    assert run.summary["events"]["learner_restarts"] == 2
    assert read_action(run) == read_latest_action(run) == expected


def test_last_policy_before_divergence_is_not_saved(tmp_path):
    run = train(tmp_path, {"eval.source": "none"})
    with pytest.raises(distrl.RunError, match="no longer finite"):
        resume(run, {"agent.action": -1.0, "agent.diverge_at_update": 120, "stop.steps": 1000})
    assert read_action(run) == read_latest_action(run) == 0.5


@pytest.mark.parametrize(
    "patterns",
    [["policy.msgpack"], ["latest.msgpack"], ["policy.msgpack", "policies/best-*"]],
    ids=" and ".join,
)
def test_corrupt_policy_file_is_reported_and_restored(patterns, tmp_path):
    run = train(tmp_path, WORSENING)
    expected = read_action(run), read_latest_action(run)
    paths = [next(tmp_path.glob(pattern)) for pattern in patterns]
    for path in paths:
        path.write_bytes(path.read_bytes()[:-1])
    run = resume(run)
    assert (read_action(run), read_latest_action(run)) == expected
    assert run.summary["events"] == {"damaged_policies": len(paths)}
    assert all(str(path) in (tmp_path / "train.log").read_text() for path in paths)


def test_history_is_bounded_spans_run_and_is_selectable(tmp_path):
    overrides = {
        "stop.steps": 320,
        "eval.every_steps": 8,
        "checkpoint.keep_policies": 4,
        "agent.drift": -0.004,
    }
    run = train(tmp_path, overrides)
    paths = sorted(tmp_path.glob("policies/step-*"))
    step_counts = [Snapshot.load(path).origin["steps"] for path in paths]
    assert len(paths) == 4 and step_counts[0] < 160 and step_counts[-1] == run.summary["steps"]
    scores = distrl.evaluate(paths[1], {"env.id": "scripted:Target"}, episodes=1)
    assert scores["return_mean"] == pytest.approx(read_action(paths[1]) - 0.5)

    lines = CliRunner().invoke(app, ["policies", str(tmp_path)]).stdout.splitlines()
    (row,) = [line.split() for line in lines if line.endswith(paths[1].name)]
    assert (int(row[0]), float(row[2])) == (step_counts[1], pytest.approx(scores["return_mean"], abs=1e-4))


def test_history_keeps_unscored_policy_that_resume_found(tmp_path):
    run = train(tmp_path, {"eval.source": "none", "checkpoint.keep_policies": 2})
    resume(run, {"agent.action": -1.0, "stop.steps": 400, "checkpoint.every_seconds": 1e-9})
    assert [read_action(path) for path in tmp_path.glob("policies/resumed-*")] == [0.5]
