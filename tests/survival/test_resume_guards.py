"""What a resume rejects, repairs and recomputes, and the checkpoints that it can count on."""

import errno
import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from commands import curves
from scripted import SCRIPTED, read_action
from survivors import checkpoints_of, config_file, summary_of, whole_checkpoints
from typer.testing import CliRunner

import distrl
from distrl.cli.main import app
from distrl.core.snapshot import Snapshot
from distrl.replay.shard import Shard
from distrl.runtime import checkpointing, resuming
from distrl.runtime.checkpoints import Checkpoints
from distrl.runtime.config.loading import load_config
from distrl.runtime.replay_keeper import ReplayKeeper
from distrl.runtime.trainer import Trainer

pytestmark = pytest.mark.usefixtures("no_early_checkpoints")

UNSCORED = SCRIPTED | {"eval.source": "none"}


@pytest.fixture
def run(tmp_path):
    return distrl.train(UNSCORED, out=tmp_path / "run", quiet=True)


def resume(run, overrides=None, **options):
    return distrl.resume(run, overrides, quiet=True, **options)


def read_files(run):
    return {path: path.read_bytes() for path in run.path.rglob("*.*") if path.name != "train.log"}


def read_config(run):
    return load_config(run.path / "config.yaml")


def count_replay_rows(run):
    return sum(shard["store"]["end"] - shard["oldest"] for shard in checkpoints_of(run).newest_replay())


def test_missing_checkpoints_require_flag_and_keep_policy(run):
    shutil.rmtree(run.path / "checkpoints")
    files = read_files(run)
    with pytest.raises(distrl.InputError, match=r"no checkpoint.*--allow-data-loss"):
        resume(run)
    with pytest.raises(distrl.InputError, match="--allow-data-loss"):
        distrl.train(UNSCORED, out=run, resume_if_exists=True)
    assert read_files(run) == files

    result = CliRunner().invoke(app, ["resume", str(run.path), "stop.steps=8", "--allow-data-loss"])
    assert result.exit_code == 0 and "starts from step 0" in result.stdout
    assert (summary_of(run)["steps"], read_action(run)) == (8, 0.5)


def test_resume_if_exists_survives_kill_before_first_checkpoint(run):
    for directory in run.path.glob("checkpoints/*/"):
        shutil.rmtree(directory)
    assert distrl.train(UNSCORED, out=run, resume_if_exists=True, quiet=True).summary["steps"] == 96


def test_smaller_replay_requires_flag_only_if_it_discards_rows(run):
    row_count, files = count_replay_rows(run), read_files(run)
    with pytest.raises(distrl.InputError, match=rf"discards {row_count - 32} .*--allow-data-loss"):
        resume(run, {"replay.capacity": 32})
    assert read_files(run) == files
    assert count_replay_rows(resume(run, {"replay.capacity": 1000})) == row_count
    assert count_replay_rows(resume(run, {"replay.capacity": 32}, allow_data_loss=True)) == 32
    assert count_replay_rows(resume(run, {"stop.steps": 128})) == 32


def test_simulator_replay_is_kept_while_only_robots_collect(run):
    checkpoints, row_count = checkpoints_of(run), count_replay_rows(run)
    keeper = ReplayKeeper([], checkpoints, on_disk=None)
    keeper.restore()
    for _ in range(3):
        checkpoint = checkpoints.write_state(checkpoints.newest_state())
        with pytest.raises(StopIteration) as end:
            next(keeper.save(checkpoint))
        checkpoints.finish(checkpoint, end.value.value, keep=2)
    assert count_replay_rows(run) == row_count
    assert curves(resume(run, {"stop.steps": 104}))["replay/steps"][-1][1] == 104


@pytest.mark.parametrize("is_edited_in_file", [False, True])
def test_fixed_setting_cannot_change(run, is_edited_in_file):
    if is_edited_in_file:
        path = run.path / "config.yaml"
        path.write_text(path.read_text().replace("optimiser: none", "optimiser: other"))
    with pytest.raises(distrl.InputError, match=r"agent\.optimiser cannot change"):
        resume(run, {} if is_edited_in_file else {"agent.optimiser": "other"})


def test_changed_replay_ratio_applies_only_to_new_steps(run):
    resumed = resume(run, {"agent.replay_ratio": 16.0, "stop.steps": 192})
    assert resumed.summary["updates"] - run.summary["updates"] == pytest.approx(96 * 16 / 4, abs=8)


def test_trainer_withholds_non_finite_state(run):
    trainer = Trainer(read_config(run).agent, Snapshot.load(run).spaces, 0, "cpu", 1)
    assert trainer.get_state()
    trainer._learner.action = np.nan
    assert trainer.get_state() is None


def test_override_that_breaks_learner_is_not_kept(run):
    with pytest.raises(distrl.RunError, match="no longer finite"):
        resume(run, {"agent.diverge_at_update": 100, "stop.steps": 1000})
    assert (read_config(run).agent.diverge_at_update, read_config(run).stop.steps) == (10**9, 96)
    assert resume(run, {"stop.steps": 128}).summary["events"] == {}


@pytest.mark.parametrize("runner", ["local", "processes"])
def test_failing_environment_leaves_checkpoint_and_keeps_overrides(runner, run, tmp_path):
    (failure_file := tmp_path / "failure").touch()
    kwargs = {"failure_file": str(failure_file), "failure_step": 40}
    with pytest.raises(distrl.RunError, match="simulator crashed"):
        resume(run, {"env.kwargs": kwargs, "stop.steps": 256, "max_restarts": 0, "runner": runner})
    assert checkpoints_of(run).newest_state()["ledger"]["steps"] == summary_of(run)["steps"] > 96
    assert len(whole_checkpoints(run)) == 2
    assert "simulator crashed" in (run.path / "train.log").read_text()
    failure_file.unlink()
    assert resume(run, {"runner": "local"}).summary["steps"] == 256


def test_failing_shard_leaves_weights_and_previous_replay(run, monkeypatch):
    add_chunk, call_indices, row_count = Shard.add, itertools.count(), count_replay_rows(run)
    monkeypatch.setattr(Shard, "add", lambda *args: add_chunk(*args) if next(call_indices) < 4 else 1 / 0)
    with pytest.raises(distrl.RunError, match="shard 0 failed"):
        resume(run, {"stop.steps": 256})
    assert checkpoints_of(run).newest_state()["ledger"]["updates"] > run.summary["updates"]
    assert count_replay_rows(run) == row_count


def test_failed_page_write_leaves_no_index_with_missing_rows(run, monkeypatch):
    def fail_once(*_):
        monkeypatch.setattr(Checkpoints, "write_page", write_page)
        raise OSError(errno.ENOSPC, "No space left on device")

    write_page, row_count = Checkpoints.write_page, count_replay_rows(run)
    monkeypatch.setattr(Checkpoints, "write_page", fail_once)
    with pytest.raises(distrl.RunError, match=r"cannot write to .*No space left"):
        resume(run, {"stop.steps": 192})
    assert checkpoints_of(run).newest_state()["ledger"]["steps"] == 192
    assert count_replay_rows(run) == row_count


def test_checkpoint_intervals_double_up_to_every_seconds(run, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 1000.0 + seconds)
    monkeypatch.setattr(checkpointing, "time", clock)
    monkeypatch.setattr(checkpointing, "FIRST_CHECKPOINT_SECONDS", 2.0)
    config = load_config(UNSCORED, {"checkpoint.every_seconds": 30})
    schedule = checkpointing.Checkpointing(SimpleNamespace(config=config), None, [], lambda: None)
    checkpoint_times = []
    for seconds in range(100):
        if schedule.launch():
            checkpoint_times.append(seconds)
            schedule.launch()
    assert checkpoint_times == [2, 4, 8, 16, 32, 62, 92]


@pytest.mark.parametrize("text", ["", "3\n", "1x\n", None])
def test_corrupt_version_ceiling_is_reported_and_no_version_is_reused(text, run):
    path, version = run.path / "checkpoints/version-ceiling", Snapshot.load(run).version
    path.unlink() if text is None else path.write_text(text)
    assert resume(run, {"stop.steps": 104}).summary["events"] == {"damaged_checkpoints": 1}
    assert Snapshot.load(run).version > version


@pytest.mark.parametrize("is_deleted", [False, True])
def test_truncated_config_is_restored(is_deleted, run):
    path = run.path / "config.yaml"
    text = path.read_text()
    path.unlink() if is_deleted else path.write_text(
        text[: text.index("capacity: 4096") + len("capacity: 40")]
    )
    assert resume(run).summary["events"] == {"damaged_config": 1}
    assert path.read_text() == text


def test_resume_if_exists_applies_edits_and_keeps_earlier_overrides(run):
    resume(run, {"agent.action": 0.25})
    edited = distrl.train(UNSCORED | {"stop.steps": 128}, out=run, resume_if_exists=True, quiet=True)
    assert (edited.summary["steps"], read_action(run)) == (128, 0.25)


def test_resume_if_exists_keeps_users_config_and_policy(run, tmp_path):
    (directory := tmp_path / "project").mkdir()
    config = config_file(directory, UNSCORED).rename(directory / "config.yaml")
    text, policy = config.read_text(), directory / "policy.msgpack"
    shutil.copy(run.path / "policy.msgpack", policy)
    with pytest.raises(distrl.InputError, match="a policy but no checkpoint"):
        distrl.train(config, out=directory, resume_if_exists=True)
    assert (config.read_text(), read_action(policy)) == (text, 0.5)
    policy.unlink()
    distrl.train(config, out=directory, resume_if_exists=True, quiet=True)
    assert (directory / "config.original.yaml").read_text() == text


def test_action_limit_of_starting_policy_is_inherited_and_survives_resume(tmp_path):
    first = distrl.train(UNSCORED, {"env.max_change": 0.3}, out=tmp_path / "first", quiet=True)
    second = distrl.train(UNSCORED, {"agent.start_from": first}, out=tmp_path / "second", quiet=True)
    shutil.rmtree(first.path)
    assert distrl.load_policy(resume(second, {"stop.steps": 128})).spaces.actions.max_change == 0.3


def test_derived_defaults_follow_overrides_and_chosen_values_stay():
    def apply_overrides(settings, overrides):
        return resuming.apply_overrides(load_config(base | settings), overrides)

    base = {"env.id": "Pendulum-v1", "agent.name": "sarsa", "stop.steps": 1000}
    on_robots = apply_overrides({}, {"robot.listen": "127.0.0.1:0"})
    assert (on_robots.eval.source, on_robots.eval.episodes) == ("robot", 5)
    assert apply_overrides({"eval.source": "none"}, {"robot.listen": "127.0.0.1:0"}).eval.source == "none"
    more_workers = {"collect.workers": 1000}
    assert apply_overrides({}, more_workers).collect.max_age_seconds == 2.5
    assert apply_overrides({"collect.max_age_seconds": 0.1}, more_workers).collect.max_age_seconds == 0.1

    for end, expected_steps in [(0.0, 5000), (0.1, 1000)]:
        agent = apply_overrides({"agent.learning_rate_factor.end": end}, {"stop.steps": 5000}).agent
        assert (agent.learning_rate_factor.steps, agent.exploration.steps) == (expected_steps, 300)


def test_learning_rate_that_would_vanish_in_open_ended_run_is_rejected():
    with pytest.raises(distrl.InputError, match="learning_rate_factor falls to 0"):
        load_config({"agent.name": "sarsa", "agent.learning_rate_factor.start": 1, "stop.seconds": 60})


@pytest.mark.parametrize(
    "overrides",
    [
        {"eval.episodes": 10**12},
        {"eval.max_episode_steps": 10**12},
        {"stop.steps": 10**30},
        {"threads": 10**6},
        {"collect.workers": 10_000, "collect.envs": 100_000},
        {"collect.workers": 100, "collect.envs": 100_000, "env.isolate": True},
    ],
    ids=str,
)
def test_absurd_size_is_rejected_before_anything_is_written(overrides, tmp_path):
    with pytest.raises(distrl.InputError, match=next(iter(overrides))):
        distrl.train(UNSCORED, overrides, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
