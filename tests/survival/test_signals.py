"""The command, ended from outside."""

import signal
import time

import pytest
from commands import curves, run_distrl, start_distrl, wait_until
from scripted import SCRIPTED, Target
from survivors import SMALL_SARSA, checkpoints_of, config_file, summary_of, whole_checkpoints

import distrl
from distrl.core.snapshot import Snapshot
from distrl.runtime.signals import StopSignal

ENDLESS = SMALL_SARSA | {"stop.steps": 10**12, "log.every_seconds": 0.01, "checkpoint.every_seconds": 0.05}


@pytest.fixture
def training(tmp_path):
    run = tmp_path / "run"
    with start_distrl("train", config_file(tmp_path, ENDLESS), "--out", run, stdout=None) as process:
        try:
            wait_until(lambda: whole_checkpoints(run))
            yield process, run
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_every_step_and_exits(number, training):
    process, run = training
    process.send_signal(number)
    assert process.wait() == 128 + number
    summary = summary_of(run)
    assert summary["stopped_by"] == number.name
    assert checkpoints_of(run).newest_state()["ledger"]["steps"] == summary["steps"] > 0


def test_repeated_signal_does_not_postpone_stop():
    with StopSignal() as stop:
        for _ in range(8):
            signal.raise_signal(signal.SIGTERM)
            time.sleep(0.075)
        assert stop.overdue()


def test_sighup_stays_ignored_under_nohup():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with StopSignal() as stop:
            signal.raise_signal(signal.SIGHUP)
        assert not stop()
    finally:
        signal.signal(signal.SIGHUP, previous_handler)


def test_environments_signal_handler_does_not_replace_runs(tmp_path, monkeypatch):
    def initialise_with_handler(env):
        initialise(env)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    initialise, expected_handler = Target.__init__, signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(Target, "__init__", initialise_with_handler)
    monkeypatch.setattr(Target, "compute_reward", lambda *_: signal.raise_signal(signal.SIGTERM) or 0.0)
    with pytest.raises(KeyboardInterrupt, match="SIGTERM"):
        distrl.train(SCRIPTED, out=tmp_path, quiet=True)
    assert signal.getsignal(signal.SIGTERM) == expected_handler


def test_one_writer_at_a_time_and_none_of_a_killed_one_remains(training):
    process, run = training
    second = run_distrl("resume", run)
    assert second.returncode == 2
    assert "another process is writing" in second.stderr
    wait_until(lambda: "policy/version" in curves(run))
    process.kill()
    process.wait()

    saved_steps = checkpoints_of(run).newest_state()["ledger"]["steps"]
    version = max(value for _, value in curves(run)["policy/version"])
    config = run / "config.yaml"
    resumed = distrl.train(config, {"stop.steps": saved_steps + 500}, out=run, resume_if_exists=True)
    assert resumed.summary["events"] == {}
    assert Snapshot.load(run / "latest.msgpack").version > version
    steps = [step for step, _ in curves(run)["run/updates"]]
    assert steps == sorted(steps)
    assert steps[0] <= saved_steps < steps[-1] == resumed.summary["steps"]
