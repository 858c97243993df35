"""`runner=processes`. Its recovery from failures is tested beside Ray's, in survival/."""

import json
import subprocess
import sys
import threading

import gymnasium as gym
import psutil
import pytest
from commands import ENVIRONMENT, curves, is_alive, start_distrl, wait_until
from gymnasium.envs.registration import EnvSpec
from survivors import SMALL_DDPG, SMALL_SARSA, checkpoints_of, config_file
from toys import Aim

import distrl

SCRIPT = """
import sys, distrl, gymnasium, psutil
from toys import Aim

class Chatty(Aim):
    def close(self):
        print("closed")

gymnasium.register("OnlyHere-v0", entry_point=Chatty)
overrides = {"env.id": "OnlyHere-v0", "collect.workers": 2, "replay.shards": 2, "replay.prioritised": True}
overrides |= {"runner": "processes", "device": "cpu", "stop.steps": 15_000, "eval.envs": 3}
distrl.train("pendulum-ddpg", overrides, out=sys.argv[1], quiet=True)
assert "ray" not in sys.modules and not psutil.Process().children()
"""


def test_a_script_with_no_main_guard_learns_at_the_ratio_and_closes_every_environment(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "run"]
    printed = subprocess.check_output(command, env=ENVIRONMENT, text=True)
    assert printed.count("closed") == 1 + 2 * 16 + 3  # The probe, the workers' and the evaluator's.
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["updates"] * 128 / (summary["steps"] - 800) == pytest.approx(32, rel=0.01)
    assert summary["best"]["metrics"]["miss"] < 0.3


@pytest.mark.parametrize(
    "settings",
    [
        SMALL_SARSA,
        {"env.id": "CartPole-v1", "agent.name": "ppo", "agent.rollout_steps": 256, "agent.epochs": 1},
    ],
    ids=["sarsa", "ppo"],
)
def test_an_on_policy_run_goes_on_under_another_runner(settings, tmp_path):
    first = distrl.train(settings, {"runner": "processes", "stop.steps": 1500}, out=tmp_path, quiet=True)
    second = distrl.resume(first, {"runner": "local", "stop.steps": 3000}, quiet=True)
    assert 0 < first.summary["updates"] < second.summary["updates"] and not second.summary["events"]


def test_a_quick_learner_publishes_at_least_every_128_updates(tmp_path):
    settings = {"env.id": "toys:Aim", "runner": "processes", "agent.capture": True, "agent.replay_ratio": 64}
    run = distrl.train(SMALL_DDPG, settings | {"stop.steps": 3000}, out=tmp_path, quiet=True)
    assert run.summary["updates"] / curves(run)["policy/version"][-1][1] <= 128


def test_a_chunk_that_arrives_during_the_last_evaluation_is_not_counted(tmp_path):
    settings = {"env.id": "survivors:SlowAim", "runner": "processes", "collect.workers": 2, "stop.seconds": 2}
    settings |= {"eval.source": "simulator", "eval.episodes": 300, "agent.replay_ratio": 0.01}
    run = distrl.train(SMALL_DDPG, settings, out=tmp_path, quiet=True)
    saved_steps = checkpoints_of(run).newest_state()["ledger"]["steps"]
    assert run.summary["steps"] == curves(run)["eval/return_mean"][-1][0] == saved_steps


def test_an_environments_error_comes_with_its_traceback(tmp_path):
    settings = {"env.id": "toys:Faulty", "runner": "processes", "max_restarts": 1}
    with pytest.raises(distrl.RunError, match=r"(?s)collector 0 failed 2 times.*toys\.py.*gearbox jammed"):
        distrl.train(SMALL_DDPG, settings, out=tmp_path, quiet=True)


def test_an_environment_that_cannot_travel_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    lock = threading.Lock()
    monkeypatch.setitem(gym.registry, "Locked-v0", EnvSpec("Locked-v0", lambda: lock and Aim()))
    with pytest.raises(distrl.InputError, match=r"Locked-v0 cannot be sent to another process.*lock"):
        distrl.train(SMALL_DDPG, {"env.id": "Locked-v0", "runner": "processes"}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_nothing_outlives_a_run_that_is_killed(tmp_path):
    config = config_file(tmp_path, SMALL_SARSA | {"runner": "processes", "collect.workers": 2})
    with start_distrl("train", config, "--out", tmp_path / "run") as process:
        try:
            wait_until(lambda: len(psutil.Process(process.pid).children()) == 2)
            children = psutil.Process(process.pid).children()
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_alive, children)), seconds=30)
