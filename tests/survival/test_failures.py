"""Parts that crash, hang, diverge or are killed."""

import signal
import time

import numpy as np
import psutil
import pytest
from commands import curves, start_distrl, wait_until
from survivors import SMALL_DDPG, checkpoints_of, config_file, summary_of, whole_checkpoints

import distrl
from distrl.core.snapshot import Snapshot

FAULTY = SMALL_DDPG | {"env.id": "toys:Faulty", "stop.steps": 400}


@pytest.mark.parametrize(
    ("fault", "isolation"),
    [("raise", {}), ("nan-observation", {}), ("exit", {"env.isolate": True, "collect.envs": 1})],
)
def test_a_collector_that_fails_once_is_replaced(fault, isolation, tmp_path):
    kwargs = {"env.kwargs": {"fault": fault, "once": str(tmp_path / "failed")}}
    run = distrl.train(FAULTY, kwargs | isolation, out=tmp_path / "run", quiet=True)
    assert run.summary["events"] == {"collector_restarts": 1}
    assert run.summary["stopped_by"] == "steps"
    assert curves(run)["events/collector_restarts"][-1][1] == 1
    assert "collector 0 is being replaced" in (run.path / "train.log").read_text()


def test_a_collector_that_keeps_failing_ends_the_run_with_its_traceback(tmp_path):
    with pytest.raises(distrl.RunError, match=r"(?s)collector 0 failed 3 times.*toys\.py.*gearbox jammed"):
        distrl.train(FAULTY, {"max_restarts": 2}, out=tmp_path, quiet=True)
    assert summary_of(tmp_path)["stopped_by"] == "error"


def test_a_replacement_has_a_fresh_seed(tmp_path):
    seeds = tmp_path / "seeds"
    settings = {"env.id": "survivors:NotingSeeds", "env.kwargs": {"file": str(seeds)}}
    with pytest.raises(distrl.RunError):
        distrl.train(FAULTY, settings, out=tmp_path / "run", quiet=True)
    assert len(set(seeds.read_text().split())) == 4 * 4  # Environments, and the collectors that held them.


def test_a_diverged_learner_publishes_nothing_and_ruins_no_checkpoint(tmp_path):
    poison = tmp_path / "poison"
    diverging = {"env.id": "toys:Aim", "agent.name": "diverging:Diverging", "agent.poison": str(poison)}
    run = distrl.train(SMALL_DDPG | diverging, {"stop.steps": 300}, out=tmp_path / "run", quiet=True)
    poison.touch()
    run = distrl.resume(run, {"stop.steps": 600}, quiet=True)
    assert run.summary["events"] == {"learner_restarts": 1}

    poison.touch()
    worse = {"stop.steps": 9000, "agent.incurable": True, "checkpoint.every_seconds": 1e-6}
    with pytest.raises(distrl.RunError, match="no longer finite"):
        distrl.resume(run, worse, quiet=True)
    assert Snapshot.load(run.path / "latest.msgpack").model.is_finite()
    tensors = checkpoints_of(run).newest_state()["learning"]["learner"]["tensors"]
    assert all(np.isfinite(tensor).all() for tensor in tensors.values())


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("runner", "parts"),
    [
        ("ray", ["collector", "shard", "policy_server", "evaluator", "learner"]),
        ("processes", ["collector", "shard", "evaluator"]),
    ],
)
def test_each_part_comes_back_and_the_run_still_learns(runner, parts, tmp_path):
    def newest(tag):
        time.sleep(0.25)  # Reading the curves without pause would starve the run.
        return max((value for _, value in curves(run).get(tag, [])), default=0)

    def wait_for(condition):
        wait_until(lambda: process.poll() is not None or condition(), 200)
        assert process.poll() is None, process.stderr.read()

    def strike(name, how):
        title = f"ray::{name.title().replace('_', '')}"[:15]
        family = psutil.Process(process.pid).children(recursive=True)
        next(part for part in family if part.name().startswith(title) or name in part.cmdline()).send_signal(
            how
        )

    def recover_from(name, harm, *args):
        restarts = newest(f"events/{name}_restarts")
        harm(*args)
        wait_for(lambda: newest(f"events/{name}_restarts") > restarts)
        number = int(max(whole_checkpoints(run)).name)
        wait_for(lambda: int(max(whole_checkpoints(run)).name) > number + 1)

    run, poison = tmp_path / "run", tmp_path / "poison"
    settings = SMALL_DDPG | {
        "runner": runner,
        "env": {"id": "survivors:SlowAim", "timeout_seconds": 5},
        "agent.name": "diverging:Diverging",
        "agent.poison": str(poison),
        "agent.replay_ratio": 4,
        "agent.policy_learning_rate": 3e-3,
        "agent.critic_learning_rate": 1e-2,
        "replay.capacity": 1_000_000,
        "eval": {"source": "simulator", "episodes": 4, "every_steps": 200},
        "checkpoint.every_seconds": 0.3,
        "log.every_seconds": 0.5,
        "max_restarts": 10,
        "stop.steps": 10**9,
        "agent.exploration.steps": 2000,
    }
    del settings["eval.source"]
    config = config_file(tmp_path, settings)
    with start_distrl("train", config, "--out", run, stdout=None) as process:
        try:
            wait_for(lambda: whole_checkpoints(run) and newest("replay/steps") > 500)
            for name in parts:
                recover_from(name, strike, name, signal.SIGKILL)
            recover_from("collector", strike, "collector", signal.SIGSTOP)
            recover_from("learner", poison.touch)
            wait_for(lambda: newest("run/updates") > 1500)
            for member in [driver := psutil.Process(process.pid), *driver.children(recursive=True)]:
                member.terminate()  # All at once, as Slurm and systemd do it.
            assert process.wait(120) == 128 + signal.SIGTERM
        finally:
            process.kill()

    summary, seen = summary_of(run), curves(run)
    restarts = [
        summary["events"].get(f"{name}_restarts", 0) for name in ("shard", "policy_server", "learner")
    ]
    assert restarts == [1, "policy_server" in parts, 1 + ("learner" in parts)]
    assert checkpoints_of(run).newest_state()["ledger"]["steps"] == summary["steps"]
    versions = [version for _, version in seen["policy/version"]]
    assert versions == sorted(versions)
    assert seen["replay/steps"][-1][1] > summary["steps"] - 500  # The shard did not come back empty.
    assert distrl.evaluate(run / "latest.msgpack", {"env.id": "toys:Aim"})["metrics"]["miss"] < 0.75
