"""Our own client and control loop against a gateway, over links that fail."""

import math
import random
import socket
import threading
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from commands import wait_until
from hardware import Hardware
from robot_rig import SPACES, Learner, Relay, constant_policy, counted, edited_pairing, journalled

from distrl import InputError
from distrl.robot import Options, Robot, Spaces, drive, link, loop, protocol, recorder, spool


def ready(robot):
    wait_until(lambda: robot.state != "waiting")
    return robot


def assert_counted(run, steps):
    arrived = journalled(run)
    assert arrived["after"][:, 1:].tolist() == counted(steps)
    assert (arrived["after"] - arrived["before"]).tolist() == [[0, 0, 1]] * steps
    assert arrived["index"].tolist() == list(range(steps))
    return arrived


def test_steps_arrive_with_their_endings(learner):
    with Robot(SPACES, learner.pairing) as robot:
        drive(Hardware(), robot, math.inf, steps=23)
    arrived = assert_counted(learner.run, 23)
    flagged = {name: np.flatnonzero(arrived[name]).tolist() for name in ("first", "terminated", "truncated")}
    assert flagged == {"first": [0, 5, 10, 15, 20], "terminated": [9, 19], "truncated": [4, 14]}
    assert not list(learner.run.rglob("*.batch"))


def test_closing_in_the_middle_of_a_handshake_leaves_no_thread_in_openssl(learner, monkeypatch):
    monkeypatch.setattr(protocol, "HANDSHAKE_SECONDS", 3600)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        before = set(threading.enumerate())
        robot = Robot(SPACES, edited_pairing(learner.pairing, address=f"127.0.0.1:{mute.getsockname()[1]}"))
        with mute.accept()[0] as connection:
            assert connection.recv(1)  # The handshake has begun.
            robot.close()
            assert "distrl link" not in [thread.name for thread in set(threading.enumerate()) - before]


def test_connections_cut_at_random_bytes_lose_and_double_nothing(learner, monkeypatch):
    monkeypatch.setattr(link, "_LONGEST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(recorder, "_BATCH_STEPS", 8)
    monkeypatch.setattr(recorder, "_QUEUED_BATCHES", 1000)
    rng = random.Random(0)
    with closing(Relay(learner, budget=lambda: rng.randrange(1, 1500 * relay.connections))) as relay:
        with Robot(SPACES, relay.pairing) as robot:
            drive(Hardware(), robot, math.inf, steps=500)
        assert relay.connections > 5
    assert_counted(learner.run, 500)


def test_a_half_open_link_is_replaced_while_the_robot_goes_on(learner, monkeypatch):
    with closing(Relay(learner)) as relay, Robot(SPACES, relay.pairing) as robot:
        ready(robot)
        relay.is_frozen = True
        with monkeypatch.context() as patch:
            patch.setattr(protocol, "SILENCE_SECONDS", 0.1)
            drive(Hardware(), robot, math.inf, steps=50)
            wait_until(lambda: relay.connections > 1)
        assert wait_until(lambda: robot.status()["backlog"] == 50)
        relay.is_frozen = False
    assert_counted(learner.run, 50)


def test_the_loop_does_not_wait_for_a_stuck_disk_and_counts_what_memory_cannot_hold(learner, monkeypatch):
    stuck, freed = threading.Event(), threading.Event()
    monkeypatch.setattr(spool.Spool, "sync", lambda _: (stuck.set(), freed.wait()))
    monkeypatch.setattr(recorder, "_BATCH_STEPS", 1)
    with Robot(SPACES, learner.pairing) as robot:
        stuck.wait()
        drive(Hardware(), robot, math.inf, steps=40)
        assert robot.status()["dropped_steps"] == 8
        freed.set()
        wait_until(lambda: learner.journal.steps.total() == 32)
        drive(Hardware(), robot, math.inf, steps=2)
    assert journalled(learner.run)["index"].tolist() == [*range(32), 40, 41]
    assert learner.journal.missing_steps == 8


def test_nothing_moves_before_the_first_policy(tmp_path):
    with closing(Learner(tmp_path)) as learner, Robot(SPACES, learner.pairing) as robot:
        env = Hardware()
        driver = threading.Thread(target=drive, args=(env, robot), kwargs={"steps": 1})
        driver.start()
        wait_until(lambda: any(member.awaits_policy for member in learner.gateway.roster.members()))
        wait_until(lambda: env.calls)
        assert (env.calls, robot.state, robot.step([0, 0, 0])) == (["hold"], "waiting", None)
        learner.offer(constant_policy())
        driver.join()
    assert env.calls == ["hold", "reset", "step", "hold"]


def test_a_long_outage_holds_the_robot_and_its_next_start_sends_the_spool(learner):
    with closing(Relay(learner)) as relay:
        env = Hardware(step_seconds=0.001)
        with ready(Robot(SPACES, relay.pairing)) as robot:
            relay.is_frozen, robot.options = True, Options(link_timeout_seconds=1000)
            drive(env, robot, steps=5)
            robot.options = Options(link_timeout_seconds=0.3)
            drive(env, robot)
            assert (robot.state, env.calls[-1]) == ("link down", "hold")
        assert robot.status()["backlog"] == len(env.actions)
    Robot(SPACES, learner.pairing).close()
    assert_counted(learner.run, len(env.actions))


def test_with_rejoin_a_new_episode_begins_when_the_link_is_back(learner, monkeypatch):
    monkeypatch.setattr(protocol, "HEARTBEAT_SECONDS", 0.02)
    env = Hardware(length=10**6, step_seconds=0.002)
    options = Options(link_timeout_seconds=0.3, rejoin=True)
    with closing(Relay(learner)) as relay, Robot(SPACES, relay.pairing, options=options) as robot:
        driver = threading.Thread(target=drive, args=(env, robot), daemon=True)
        driver.start()
        wait_until(lambda: env.actions)
        relay.is_frozen = True
        wait_until(lambda: env.calls[-1] == "hold" and robot.state == "waiting")
        held_at, relay.is_frozen = len(env.calls), False
        wait_until(lambda: len(env.calls) > held_at)
        assert env.calls[held_at] == "reset"
    driver.join()


def test_the_end_of_the_run_holds_the_robot_and_drains_its_spool(learner):
    env = Hardware(step_seconds=0.001)
    with Robot(SPACES, learner.pairing) as robot:
        closer = threading.Thread(target=lambda: wait_until(lambda: env.actions) and learner.gateway.close())
        closer.start()
        drive(env, robot)
        assert (robot.state, env.calls[-1]) == ("run ended", "hold")
    closer.join()
    assert_counted(learner.run, len(env.actions))


def test_the_executed_action_is_what_is_recorded(tmp_path):
    spaces = Spaces.of(gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(-4, 4, (1,)))
    with closing(Learner(tmp_path, spaces)) as learner, Robot(spaces, learner.pairing) as robot:
        learner.offer(constant_policy([0.0, -5.0], spaces, head="gaussian", kind="policy"))
        action = ready(robot).step([0])
        robot.step([0], 1.0, info={"executed_action": action, "reward_vector": [1, 2]})
        robot.step(
            [0], 1.0, True, info={"executed_action": [-3], "reward_vector": [1, 2], "won": True, "<b>": 1}
        )
    arrived = journalled(tmp_path)
    assert arrived["action"][:, 0].tolist() == [action[0] / 4, -0.75]
    assert arrived["overridden"].tolist() == np.isnan(arrived["log_probability"]).tolist() == [False, True]
    totals = {"return": 2, "length": 2, "return/0": 2, "return/1": 4}
    assert robot.last_episode == totals | {"task/won": 1, "task_sum/won": 1}


@pytest.mark.parametrize(
    ("changes", "reason"), [({"token": "guess"}, "token is not"), ({"fingerprint": "0" * 64}, "certificate")]
)
def test_the_wrong_pairing_fails_with_its_reason(learner, changes, reason):
    env, robot = Hardware(), Robot(SPACES, edited_pairing(learner.pairing, **changes))
    drive(env, robot)
    with pytest.raises(InputError, match=reason):
        robot.close()
    assert env.calls == ["hold"]
    assert not learner.gateway.roster.members()


def test_robots_on_one_host_get_their_own_names_and_spools(learner):
    with ready(Robot(SPACES, learner.pairing)), ready(Robot(SPACES, learner.pairing)):
        first, second = (member.name for member in learner.gateway.roster.members())
        assert second == f"{first}-2"
        with pytest.raises(InputError, match="already running"):
            Robot(SPACES, learner.pairing, options=Options(name=first))


def test_the_pace_counts_missed_ticks_and_does_not_hurry_after_them(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(loop, "time", clock := Clock())
    pace, ticks = loop.Pace(hz=1), []
    for work in (0, 0.5, 0.25, 2.5, 0.5):
        clock.sleep(work)
        ticks.append((pace.wait(), clock.now))
    assert ticks == [(0, 0), (0, 1), (0, 2), (2, 4.5), (0, 5.5)]
