import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from commands import curves, run_distrl, start_distrl, wait_until
from scripted import SCRIPTED

import distrl
from distrl.core.errors import InputError, RunError
from distrl.core.snapshot import Snapshot

TINY = {"runner": "local", "device": "cpu", "agent.network.hidden": [8], "agent.batch_size": 32}
TINY |= {"agent.warmup_steps": 100, "agent.replay_ratio": 4, "collect.envs": 4, "stop.steps": 1000}


def train(folder, env_id="toys:Counting", **overrides):
    return distrl.train("ddpg", TINY | {"env.id": env_id} | overrides, out=folder, quiet=True)


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "péndulo uno"
    done = run_distrl(
        "train", "pendulum-ddpg", "runner=local", "stop.return=-250", "stop.steps=50000", "--out", folder
    )
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


def test_the_pendulum_is_learned_and_scored(pendulum):
    folder, output = pendulum
    assert json.loads((folder / "summary.json").read_text())["stopped_by"] == "return"
    assert "steps/s" in output and "evaluation at" in (folder / "train.log").read_text("utf-8")
    scores = json.loads(run_distrl("eval", folder, "--episodes", 50, "--json").stdout)
    assert scores.keys() == {"episodes", "return_mean", "return_std", "length_mean", "metrics"}
    assert scores["episodes"] == 50 and scores["return_mean"] > -350


def test_a_policy_file_acts_alone_without_torch_or_ray(pendulum):
    program = """
import sys, distrl, gymnasium
policy, env = distrl.load_policy(sys.argv[1]), gymnasium.make("Pendulum-v1")
observation, _ = env.reset(seed=1)
policy.reset()
for _ in range(200):
    observation, reward, *_ = env.step(policy.act(observation))
assert reward > -0.5, "it is not upright"
assert not {"torch", "ray", "numba", "pydantic"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, pendulum[0] / "policy.msgpack"], check=True)


def test_the_best_evaluated_policy_is_kept_and_curves_are_written(tmp_path):
    run = train(
        tmp_path, "distrl/Dribbling-v0", **{"stop.steps": 6000, "eval.every_steps": 1000, "eval.episodes": 4}
    )
    found = curves(run)
    kept = Snapshot.load(run).origin["scores"]["return_mean"]
    assert kept == pytest.approx(max(value for _, value in found["eval/return_mean"]))
    expected = (
        "train/return_mean train/return_std train/length_mean train/task/v_avg eval/task/fault_rate "
        "learner/critic_loss policy/exploration policy/lag_versions replay/steps replay/wire_compression "
        "rate/steps_per_second waiting/learner_for_data waiting/collectors_for_learner"
    )
    assert set(expected.split()) <= found.keys()


def test_a_seed_gives_one_result(tmp_path):
    def weights(name, seed):
        run = train(tmp_path / name, "Pendulum-v1", seed=seed, **{"eval.source": "none"})
        return Snapshot.load(run).model.weights["output.weight"]

    first = weights("a", 1)
    assert np.array_equal(first, weights("b", 1))
    assert not np.array_equal(first, weights("c", 2))


@pytest.mark.parametrize("workers", [1, 5])
def test_the_ratio_holds_whatever_the_number_of_workers(tmp_path, workers):
    summary = train(tmp_path, **{"collect.workers": workers, "stop.steps": 20_000}).summary
    assert summary["updates"] * 32 / (summary["steps"] - 100) == pytest.approx(4, rel=0.02)


@pytest.mark.parametrize("stop", [{"episodes": 50}, {"seconds": 0.2}])
def test_other_stops(tmp_path, stop):
    ((name, limit),) = stop.items()
    summary = train(tmp_path, stop={"steps": None, name: limit}).summary
    assert summary["stopped_by"] == name and summary[name] >= limit


def test_replay_stays_within_its_capacity(tmp_path):
    run = train(tmp_path, **{"replay.capacity": 300, "stop.steps": 3000})
    assert 200 < max(steps for _, steps in curves(run)["replay/steps"]) <= 300


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.id": "Pendulum-v9"}, "did you mean Pendulum-v1"),
        ({"env.id": "no_such_module:make"}, "no module 'no_such_module'"),
        ({"env.id": None}, "set env.id"),
        ({"env.id": "CartPole-v1"}, "needs continuous"),
        ({"env.id": "odd_envs:Unbounded"}, "env.action_bounds"),
        ({"env.kwargs.lenght": 3}, "lenght"),
        ({"collect.workers": 0}, "nothing to learn from"),
        ({"replay.capacity": 10}, "replay.capacity should be at least"),
        ({"eval.source": "none", "stop.return": 1}, "needs an evaluation"),
        ({"agent.exploration.kind": "softmax"}, "explores by gaussian"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", **overrides, runner="ray")
    assert not (tmp_path / "run").exists()


def test_given_bounds_make_an_unbounded_action_usable(tmp_path):
    policy = distrl.load_policy(train(tmp_path, "odd_envs:Unbounded", **{"env.action_bounds": [2, 3]}))
    assert 2 <= policy.act([0, 0, 0]) <= 3
    with pytest.raises(InputError, match="does not fit"):
        policy.act([0, 0])
    with pytest.raises(InputError, match="NaN"):
        policy.act([0, np.nan, 0])


def test_an_existing_run_is_left_alone(pendulum):
    folder, _ = pendulum
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    refused = run_distrl("train", "pendulum-ddpg", "--out", folder)
    assert (refused.returncode, refused.stderr.count("\n")) == (
        2,
        1,
    ) and "already holds a run" in refused.stderr
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_failing_environment_ends_the_run_with_its_traceback(tmp_path):
    with pytest.raises(RunError, match=r"(?s)toys:Faulty.*toys\.py.*the gearbox jammed"):
        train(tmp_path, "toys:Faulty")
    assert json.loads((tmp_path / "summary.json").read_text())["stopped_by"] == "error"


def test_a_policy_file_cannot_name_code_to_run(tmp_path):
    policy = train(tmp_path).path / "policy.msgpack"
    with pytest.raises(InputError, match=r"add env\.id=toys:Counting"):
        distrl.evaluate(policy)
    assert distrl.evaluate(policy, {"env.id": "toys:Counting"})["return_mean"] == 15


def test_a_simulator_that_needs_its_own_process_trains_and_is_evaluated(tmp_path):
    (ports := tmp_path / "ports").mkdir()
    overrides = {"env.isolate": True, "env.kwargs.ports": ports, "collect.envs": 2, "stop.steps": 300}
    run = train(tmp_path / "run", "odd_envs:OnePerProcess", **overrides)
    assert run.summary["best"]["return_mean"] == distrl.evaluate(run, episodes=3)["return_mean"] == 15
    assert not list(ports.iterdir())


def test_ctrl_c_cuts_a_slow_chunk_short_and_keeps_the_run(tmp_path):
    slow = ["env.id=toys:Counting", "env.kwargs.step_seconds=0.05", "agent.replay_ratio=0.01"]
    with start_distrl("train", "ddpg", "runner=local", *slow, "--out", tmp_path) as process:
        wait_until((tmp_path / "checkpoints").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    assert json.loads((tmp_path / "summary.json").read_text())["stopped_by"] == "SIGINT"
    assert distrl.load_policy(tmp_path).act([0, 0, 0]).shape == (1,)


def test_eval_json_excludes_output_of_native_code(tmp_path):
    distrl.train(SCRIPTED, out=tmp_path, quiet=True)
    result = run_distrl("eval", tmp_path, "env.id=scripted:NativePrinter", "--episodes", 1, "--json")
    assert json.loads(result.stdout)["return_mean"] == 0 and "solver converged" in result.stderr
