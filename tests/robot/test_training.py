"""Whole runs with robots. The run has the main thread, and its robot another."""

import json
import math
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, Popen

import gymnasium as gym
import numpy as np
import pytest
from commands import curves, start_distrl, wait_until
from independent_robot import Connection, batch, best_action, box
from robot_rig import NO_STALLS, counted, journalled, robot_process, run_robot
from toys import Aim, Counting, Steady

import distrl
from distrl.core.snapshot import Snapshot
from distrl.robot import Options, Robot, Spaces, drive
from distrl.runtime.learning import Learning
from distrl.runtime.robots import desk
from distrl.runtime.robots.journal import read_journal
from distrl.runtime.runners.runner import Failure

ROOT = Path(__file__).parents[2]
ALONE = {"runner": "local", "robot.listen": "127.0.0.1:0", "log.every_seconds": 0.1}
SMALL = {"agent.network.hidden": [16], "agent.batch_size": 16}
REPLAY = SMALL | {"agent.warmup_steps": 20, "agent.replay_ratio": 4}


def train_with(robot, config, settings, run):
    """Calls `robot` with the pairing file while the run goes, and returns what it returned."""
    pairing, over = run / "pairing.json", threading.Event()
    pairing.unlink(missing_ok=True)

    def join():
        wait_until(lambda: pairing.exists() or over.is_set())
        try:
            return robot(pairing)
        except BaseException:
            if not over.is_set():
                os.kill(os.getpid(), signal.SIGTERM)  # Or the run would wait for steps for ever.
            raise

    with ThreadPoolExecutor() as pool:
        result = pool.submit(join)
        try:
            distrl.train(config, ALONE | settings, out=run, quiet=True, resume_if_exists=True)
        except KeyboardInterrupt:
            result.result()
            raise
        finally:
            over.set()
    return result.result()


def driving(env, steps=None, hz=None, **options):
    def robot(pairing):
        spaces = Spaces.of(env.observation_space, env.action_space)
        with Robot(spaces, pairing, options=Options(**options)) as robot:
            drive(env, robot, hz, steps)

    return robot


def summary(run):
    return json.loads((run / "summary.json").read_text())


def last(run, tag):
    return curves(run)[tag][-1][1]


@pytest.mark.parametrize(
    ("agent", "discrete", "settings"),
    [
        ("td3", False, REPLAY),
        ("sac", False, REPLAY),
        ("recurrent-ddpg", False, REPLAY),
        ("dqn", True, REPLAY),
        ("ppo", False, SMALL | {"agent.rollout_steps": 50, "agent.epochs": 1}),
        ("ppo", True, SMALL | {"agent.rollout_steps": 50, "agent.epochs": 1}),
        ("sarsa", True, {}),
        ("actor-critic", False, {}),
    ],
)
def test_every_kind_of_learner_takes_its_spaces_and_steps_from_a_robot(tmp_path, agent, discrete, settings):
    train_with(driving(Steady(discrete=discrete), 100), agent, settings | {"stop.steps": 100}, tmp_path)
    assert summary(tmp_path)["episodes"] == 25
    assert summary(tmp_path)["updates"] > 0
    assert not summary(tmp_path)["events"]


def test_a_client_that_shares_no_code_with_ours_learns_to_aim(tmp_path):
    def robot(pairing):
        rng, index = np.random.default_rng(0), 0
        with Connection(pairing) as link:
            link.greet(box([-0.75], [0.75]), box([2.0], [10.0]))
            link.send({"type": "fetch"})
            policy = link.receive("policy")
            for _ in range(30):
                for target in rng.uniform(-0.75, 0.75, 20).tolist():
                    action = float(np.clip(best_action(policy, [target])[0] + rng.normal(0, 0.3), -1, 1))
                    reward = -4 * abs(action - target)
                    link.send(
                        batch(
                            1, index, [[target]] * 2, [[action]], [reward], policy["version"], terminated=True
                        )
                    )
                    index += 1
                while link.receive("ack")["end"] < index:
                    pass
                if index < 600:
                    link.send({"type": "fetch"})
                    policy = link.receive("policy")
            assert link.receive("end")["type"] == "end"
            link.send({"type": "bye"})
        return policy

    settings = {
        "agent.warmup_steps": 10,
        "agent.replay_ratio": 256,
        "agent.batch_size": 64,
        "stop.steps": 600,
    }
    policy = train_with(robot, "robot-pendulum", settings | {"robot.policy_every_seconds": 0.001}, tmp_path)
    for target in (-0.5, 0.0, 0.5):
        assert best_action(policy, [target])[0] == pytest.approx(target, abs=0.2)


def test_images_travel_and_a_robot_unfit_for_the_agent_is_turned_away(tmp_path):
    class Camera(Steady):
        observation_space = gym.spaces.Box(0, 255, (40, 40), np.uint8)

        def reset(self, **options):
            return np.zeros((40, 40), np.uint8), super().reset(**options)[1]

        def step(self, action):
            return np.full((40, 40), self.steps + 1, np.uint8), *super().step(action)[1:]

    def robots(pairing):
        with pytest.raises(distrl.InputError, match="refused this robot"):
            driving(Steady(discrete=True))(pairing)
        driving(Camera(), 32)(pairing)

    train_with(robots, "ddpg", REPLAY | {"stop.steps": 32, "replay.capacity": 1000}, tmp_path)
    chunks = [record.batch().chunk() for record in read_journal(tmp_path)]
    seen = np.concatenate([chunk.observations["image0"][chunk.steps["after"], 7, 7] for chunk in chunks])
    assert seen.tolist() == [1, 2, 3, 4] * 8
    assert summary(tmp_path)["updates"] > 0


def test_an_on_policy_learner_skips_and_counts_stale_steps(tmp_path):
    def robot(pairing):
        with Connection(pairing) as link:
            link.greet(box([-1.0], [1.0]), box([-1.0], [1.0]))
            for index in range(0, 200, 10):  # All on the first policy, as after an outage.
                link.send(batch(1, index, [[0.0]] * 11, [[0.0]] * 10, [1.0] * 10, first=not index))
            link.receive("end")

    train_with(robot, "actor-critic", {"agent.steps_per_update": 10, "stop.steps": 200}, tmp_path)
    assert 100 < last(tmp_path, "robots/stale_steps") < 200


def test_a_resume_a_lost_shard_and_a_seeded_run_each_get_every_step_once(tmp_path, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    train_with(driving(Counting(), 60), "ddpg", REPLAY | {"stop.steps": 60}, first)
    launch = desk.Robots.launch

    def losing_the_shard_once(robots):
        launch(robots)
        if robots.get_state()["steps"] > 60:
            monkeypatch.undo()
            robots._shard.role.fail(Failure("died", RuntimeError("on purpose")))

    monkeypatch.setattr(desk.Robots, "launch", losing_the_shard_once)
    train_with(driving(Counting(), 40), "ddpg", {"stop.steps": 100}, first)
    assert (summary(first)["steps"], summary(first)["events"]) == (100, {"shard_restarts": 1})
    assert last(first, "replay/steps") == 100

    seeded = REPLAY | {"robot.seed_from": str(first), "runner": "local", "stop.steps": 50}
    with pytest.raises(distrl.InputError, match="steps of another environment"):
        distrl.train("ddpg", seeded | {"env.id": "toys:Aim"}, out=second, quiet=True)
    train_with(driving(Counting(), 50), "ddpg", seeded, second)
    first.rename(tmp_path / "gone")
    train_with(driving(Counting(), 10), "ddpg", {"stop.steps": 60}, second)
    assert (summary(second)["steps"], last(second, "replay/steps")) == (60, 160)


def test_steps_acknowledged_after_the_journal_was_deleted_reach_the_learner(tmp_path):
    train_with(driving(Counting(), 60), "ddpg", REPLAY | {"stop.steps": 60}, tmp_path)
    shutil.rmtree(tmp_path / "robots")
    train_with(driving(Counting(), 20), "ddpg", {"stop.steps": 80}, tmp_path)
    assert (summary(tmp_path)["events"], last(tmp_path, "replay/steps")) == ({"damaged_journal": 1}, 20)
    assert last(tmp_path, "robots/waiting_steps") == 0


def test_fully_overridden_policy_gets_no_score_and_no_training_curve(tmp_path):
    class Operated(Steady):
        def step(self, action):
            return *super().step(action)[:4], {"executed_action": [0.875], "is_success": True}

    settings = REPLAY | {"eval.source": "robot", "eval.episodes": 2, "stop.steps": 200}
    train_with(driving(Operated(), hz=300), "ddpg", settings, tmp_path)
    assert summary(tmp_path)["best"] is None
    assert summary(tmp_path)["episodes"] >= 50
    assert (last(tmp_path, "robots/intervention_rate"), last(tmp_path, "robots/assisted_return")) == (1, 4)
    assert "train/task/is_success" not in curves(tmp_path)


def test_saved_policy_has_the_robots_limit_and_period(tmp_path):
    settings = REPLAY | {"stop.steps": 30}
    train_with(driving(Steady(), 30, hz=400, max_change=0.25), "ddpg", settings, tmp_path)
    for name in ("policy.msgpack", "latest.msgpack"):
        actions = Snapshot.load(tmp_path / name).spaces.actions
        assert (actions.max_change, actions.period_seconds) == (0.25, 1 / 400)


def test_learner_whose_updates_stop_times_the_robot_out(tmp_path, monkeypatch):
    def run_until_timeout(pairing):
        spaces = Spaces.of(Counting.observation_space, Counting.action_space)
        with Robot(spaces, pairing, options=Options(link_timeout_seconds=600)) as robot:
            drive(Counting(), robot, steps=30)
            wait_until(is_blocked.is_set)
            robot.options = Options(link_timeout_seconds=2)
            wait_until(lambda: robot.state == "link down", 30)
        is_finished.set()

    def block_once(*arguments):
        is_blocked.set()
        is_finished.wait(60)
        return train(*arguments)

    is_blocked, is_finished, train = threading.Event(), threading.Event(), Learning.train
    monkeypatch.setattr(Learning, "train", block_once)
    train_with(run_until_timeout, "ddpg", REPLAY | {"stop.steps": 30}, tmp_path)
    assert is_finished.is_set()


def test_robots_are_scored_without_noise_when_asked_for(tmp_path):
    settings = REPLAY | {"eval.source": "robot", "eval.every_steps": 30, "eval.episodes": 3, "stop.return": 4}
    train_with(driving(Steady(), hz=300, max_change=math.inf), "ddpg", settings, tmp_path)
    best, steps = Snapshot.load(tmp_path), journalled(tmp_path)
    assert (summary(tmp_path)["stopped_by"], best.origin["scores"]["episodes"]) == ("return", 3)
    assert np.ptp(steps["action"][steps["version"] == best.version]) == 0


def test_a_policy_from_simulation_is_the_first_that_a_robot_gets(tmp_path):
    settings = REPLAY | {"env.id": "toys:Aim", "runner": "local", "stop.steps": 200}
    simulated = distrl.train("ddpg", settings, out=tmp_path / "simulated", quiet=True)
    settings = REPLAY | {"agent.start_from": str(simulated.path), "stop.steps": 10}
    train_with(driving(Aim(), 10, max_noise=0, max_change=math.inf), "ddpg", settings, tmp_path / "real")
    steps, policy = journalled(tmp_path / "real"), distrl.load_policy(simulated)
    assert 6 + 4 * steps["action"] == pytest.approx(np.array([policy.act(seen) for seen in steps["before"]]))


def test_after_moving_to_a_robot_the_best_policy_is_the_best_on_the_robot(tmp_path):
    settings = REPLAY | {"env.id": "toys:Steady", "runner": "local", "stop.steps": 100, "collect.envs": 1}
    simulated = distrl.train("ddpg", settings, out=tmp_path, quiet=True).summary
    settings = {"collect.workers": 0, "stop.steps": simulated["steps"] + 30}
    train_with(driving(Steady(limit=2), 30, hz=100), "ddpg", settings, tmp_path)
    scores = Snapshot.load(tmp_path).origin["scores"]
    assert (simulated["best"]["return_mean"], scores["return_mean"], scores["episodes"]) == (4, 2, 5)


def test_under_ray_beside_simulators_a_killed_learner_loses_and_doubles_nothing(tmp_path):
    settings = [f"{key}={value}" for key, value in (REPLAY | ALONE).items()]
    command = ["train", "ddpg", *settings, "env.id=toys:Counting", "stop.seconds=240", "--out", tmp_path]
    counting = ["--env", "toys:Counting", "--hz", 100, "--name", "arm", "--link-timeout-seconds", 600]
    counting += ["--offline-seconds", 600, *NO_STALLS]
    log = tmp_path / "train.log"

    def has_simulated_steps():
        figures = curves(tmp_path)
        return (
            "robots/arm/policy_lag" in figures and figures["replay/steps"][-1] > figures["robots/steps"][-1]
        )

    with start_distrl(*command) as learner:
        wait_until((tmp_path / "pairing.json").exists)
        with robot_process(tmp_path / "pairing.json", *counting) as robot:
            wait_until(lambda: any(read_journal(tmp_path)))
            learner.kill()
            learner.wait()
            log.write_text("")
            with start_distrl("resume", tmp_path, "runner=ray") as resumed:
                try:
                    wait_until(lambda: "backlog" in log.read_text(), 240)
                    wait_until(has_simulated_steps, 240)
                finally:
                    resumed.terminate()
                    output = "".join(resumed.communicate())
            said = robot.communicate()[1]
    assert robot.returncode == 0, said
    arrived = journalled(tmp_path)["after"][:, 1:].tolist()
    assert arrived == counted(len(arrived))
    assert f"Stopped: steps {len(arrived):,}," in said
    shown = ("connected", "steps", "backlog", "policy_lag", "round_trip_ms", "missed_deadlines")
    assert {f"robots/arm/{figure}" for figure in shown} <= curves(tmp_path).keys()

    token = json.loads((tmp_path / "pairing.json").read_text())["token"]
    holders = {
        path.name for path in tmp_path.rglob("*") if path.is_file() and token.encode() in path.read_bytes()
    }
    assert holders == {"pairing.json", "token"}
    assert token not in output + said


def test_a_run_that_is_stopped_before_its_first_robot_can_be_resumed(tmp_path):
    with start_distrl("train", "robot-pendulum", "runner=local", "--out", tmp_path) as learner:
        next(line for line in learner.stdout if "Waiting for the first robot" in line)
        learner.terminate()
        assert learner.wait() == 128 + signal.SIGTERM
    train_with(driving(Steady(), 4), "robot-pendulum", {"stop.steps": 4}, tmp_path)
    assert summary(tmp_path)["steps"] == 4


def test_the_examples_run(tmp_path):
    def arm(pairing):
        return run_robot(
            pairing, "--env", "examples.realtime_robot:Arm", "env.kwargs.hz=200", *NO_STALLS, cwd=ROOT
        )[0]

    def wheel(pairing):
        with Popen([sys.executable, ROOT / "examples/callback_robot.py", pairing], stdout=PIPE) as process:
            return process.communicate()[0]

    assert train_with(arm, "robot-pendulum", {"stop.episodes": 1}, tmp_path / "arm") == 0
    assert b"run ended" in train_with(wheel, "robot-pendulum", {"stop.episodes": 1}, tmp_path / "wheel")


@pytest.mark.parametrize(
    ("agent", "settings", "said"),
    [
        ("ddpg", {"robot.listen": "7700"}, "robot.listen: should be HOST:PORT"),
        ("ddpg", {"robot.listen": "localhost:99999"}, "should be HOST:PORT"),
        ("ddpg", {"robot.advertise": "host:0"}, "port above 0"),
        ("ddpg", {"robot.seed_from": "nowhere"}, "not a run folder with steps from robots"),
        ("ppo", {"robot.seed_from": "nowhere"}, "needs a replay"),
        ("ddpg", {"env.id": "hardware:Hardware"}, "is hardware"),
    ],
)
def test_bad_settings_are_refused(tmp_path, agent, settings, said):
    with pytest.raises(distrl.InputError, match=said):
        distrl.train(agent, ALONE | settings, out=tmp_path, quiet=True)
