"""distrl-client, installed by scripts/setup on Python 3.10 with NumPy 1, against a real training run."""

import subprocess

import pytest
from commands import CLIENT_PYTHON, start_distrl, wait_until
from robot_rig import run_robot

import distrl

pytestmark = pytest.mark.skipif(not CLIENT_PYTHON.exists(), reason="needs the environment of scripts/setup")


def test_policy_is_trained_through_the_client(tmp_path):
    run = tmp_path / "run"
    settings = ["runner=local", "robot.listen=127.0.0.1:0", "collect.workers=0", "stop.steps=1500"]
    settings += ["agent.warmup_steps=100", "agent.discount=0", "agent.replay_ratio=64"]
    with start_distrl("train", "pendulum-ddpg", *settings, "--out", run) as trainer:
        try:
            wait_until((run / "pairing.json").exists)
            arguments = [run / "pairing.json", "--env", "toys:Aim", "--hz", 200, "--max-change", "inf"]
            exit_code, output = run_robot(*arguments, python=CLIENT_PYTHON, cwd=tmp_path)
            assert exit_code == 0, output
            assert trainer.wait(120) == 0
        finally:
            trainer.kill()
    assert distrl.evaluate(run, {"env.id": "toys:Aim"}, episodes=50)["metrics"]["miss"] < 0.3


def test_training_with_only_the_client_names_the_missing_distribution(tmp_path):
    command = [CLIENT_PYTHON, "-c", "import distrl; distrl.train"]
    result = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    assert "distrl.train is not part of distrl-client" in result.stderr
