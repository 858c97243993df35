"""A robot that is not being commanded holds still. The robots are real processes, and get real signals."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from commands import ENVIRONMENT, is_alive, wait_until
from hardware import list_arguments, read_call_times, read_calls
from robot_rig import NO_STALLS, constant_policy, counted, journalled, robot_process, run_robot

from distrl.runtime.robots.journal import read_journal

SCRIPT_HEADER = """
import sys, threading, time
from hardware import Hardware
from distrl.robot import Robot, Spaces, drive
SPACES = Spaces.of(Hardware.observation_space, Hardware.action_space)
policy, diary = sys.argv[1:]
"""


@pytest.fixture
def policy(tmp_path):
    constant_policy().save(tmp_path / "policy.msgpack")
    return tmp_path / "policy.msgpack"


def run_concurrently(function, cases):
    """Most of each case's time is a timeout."""
    with ThreadPoolExecutor(len(cases)) as pool:
        return dict(zip(cases, pool.map(function, cases), strict=True))


@contextmanager
def start_script(source, policy, diary):
    diary.touch()
    command = [sys.executable, "-c", SCRIPT_HEADER + textwrap.dedent(source), policy, diary]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_blocked_step_holds_and_then_exits_with_1(policy, tmp_path):
    def run_case(fault):
        diary = tmp_path / fault
        code, output = run_robot("--policy", policy, "--hz", 50, *list_arguments(diary, fault=fault, at=3))
        times = read_call_times(diary)
        # The hold is well before the exit, which is 2 s after the deadline.
        is_early = times[-1] - times[-2] < 1.5 < time.monotonic() - times[-2]
        return code, read_calls(diary)[-2:], is_early, "in block" in output or fault == "gil-thread"

    results = run_concurrently(run_case, ["hang", "native", "gil", "gil-spin", "gil-thread"])
    assert results == dict.fromkeys(results, (1, ["step", "hold"], True, True))


def test_blocked_reset_hold_or_close_exits_with_1(policy, tmp_path):
    def run_case(where):
        arguments = list_arguments(tmp_path / where, fault="native", where=where, at=1)
        options = ["--hz", 50, "--steps", 1, "--reset-timeout-seconds", 1]
        code, output = run_robot("--policy", policy, *options, *NO_STALLS, *arguments)
        return code, f"{where}() exceeded reset_timeout_seconds (1)" in output, read_calls(tmp_path / where)

    assert run_concurrently(run_case, ["reset", "hold", "close"]) == {
        "reset": (1, True, ["hold", "reset", "hold"]),
        "hold": (1, True, ["hold"]),
        "close": (1, True, ["hold", "reset", "step", "hold", "close"]),
    }


def test_exit_during_a_call_that_holds_the_gil_saves_every_finished_step(learner, tmp_path):
    arguments = list_arguments(tmp_path / "diary", fault="gil", at=4)
    assert run_robot(learner.pairing, "--hz", 500, "--step-timeout-seconds", 1, *arguments)[0] == 1
    assert run_robot(learner.pairing, "--steps", 0, "--env", "toys:Counting")[0] == 0
    steps = journalled(learner.run)
    assert (steps["after"][:, 1:].tolist(), steps["truncated"].tolist()) == (counted(3), [False, False, True])


@pytest.mark.parametrize("fault", ["hang", "gil"])
def test_short_stall_truncates_the_episode_and_is_no_transition(learner, tmp_path, fault):
    arguments = list_arguments(tmp_path / "diary", fault=fault, at=3, fault_seconds=1.5, length=100)
    start_time = time.time()
    code, output = run_robot(
        learner.pairing, "--hz", 500, "--step-timeout-seconds", 0.7, "--steps", 4, *arguments
    )
    assert (code, "stalls 1," in output) == (0, True), output
    # The watchdog holds during the third step, and the loop again after it.
    expected_calls = "hold reset step step step hold hold reset step step hold close"
    assert read_calls(tmp_path / "diary") == expected_calls.split()
    steps = journalled(learner.run)
    assert steps["after"][:, 1:].tolist() == [[0, 1], [0, 2], [1, 1], [1, 2]]
    assert (steps["first"].tolist(), steps["truncated"].tolist()) == ([1, 0, 1, 0], [0, 1, 0, 0])
    timestamps = np.concatenate([record.batch().timestamps for record in read_journal(learner.run)])
    assert start_time < timestamps[0] < timestamps[1] < timestamps[2] - 1.5 < time.time()


def test_every_stop_signal_holds_and_closes(policy, tmp_path):
    def run_case(number):
        diary = tmp_path / str(number)
        with robot_process("--policy", policy, "--hz", 20, *list_arguments(diary, length=1000)) as robot:
            wait_until(lambda: "step" in read_calls(diary))
            children = psutil.Process(robot.pid).children()
            robot.send_signal(number)
            return robot.wait(60) - number, read_calls(diary)[-2:], any(map(is_alive, children))

    results = run_concurrently(
        run_case, [signal.SIGQUIT, signal.SIGUSR1, signal.SIGALRM, signal.SIGRTMIN + 3]
    )
    assert results == dict.fromkeys(results, (128, ["hold", "close"], False))


def test_stop_signal_holds_and_exits_when_the_blocked_call_ignores_it(policy, tmp_path):
    def run_case(fault):
        diary = tmp_path / fault
        arguments = list_arguments(diary, fault=fault, where="reset", at=1)
        with robot_process("--policy", policy, "--reset-timeout-seconds", 600, *arguments) as robot:
            wait_until(lambda: "reset" in read_calls(diary))
            robot.terminate()
            return robot.wait(60), read_calls(diary)

    results = run_concurrently(run_case, ["retry", "gil-spin"])
    assert results == dict.fromkeys(results, (128 + signal.SIGTERM, ["hold", "reset", "hold"]))


def test_stop_signal_during_construction_holds_and_closes(policy, tmp_path):
    diary = tmp_path / "diary"
    arguments = list_arguments(diary, fault="hang", where="init", at=1, fault_seconds=1)
    with robot_process("--policy", policy, "--hz", 1, *arguments) as robot:
        wait_until(lambda: read_calls(diary))
        robot.terminate()
        assert (robot.wait(60), read_calls(diary)[-2:]) == (128 + signal.SIGTERM, ["hold", "close"])


def test_suspension_holds_first_and_truncates_the_episode(learner, tmp_path):
    diary = tmp_path / "diary"
    with robot_process(
        learner.pairing, "--hz", 50, *NO_STALLS, *list_arguments(diary, length=10**5)
    ) as robot:
        wait_until(lambda: read_calls(diary).count("step") >= 3)
        robot.send_signal(signal.SIGTSTP)
        assert os.WIFSTOPPED(os.waitpid(robot.pid, os.WUNTRACED)[1])
        calls = read_calls(diary)
        assert calls[-1] == "hold"
        robot.send_signal(signal.SIGCONT)
        wait_until(lambda: read_calls(diary)[len(calls) :].count("step") >= 3)
        robot.terminate()
        assert robot.wait(60) == 128 + signal.SIGTERM
    steps = journalled(learner.run)
    (end_index,) = np.flatnonzero(steps["truncated"])
    assert np.flatnonzero(steps["first"]).tolist() == [0, end_index + 1]


def test_rejected_policy_still_holds_before_it_closes(tmp_path):
    constant_policy(np.nan).save(tmp_path / "policy.msgpack")
    code, _ = run_robot("--policy", tmp_path, *list_arguments(tmp_path / "diary"))
    assert (code, read_calls(tmp_path / "diary")[-2:]) == (2, ["hold", "close"])


SCRIPTS = {
    "drive": "drive(Hardware(diary, length=10**5), Robot(SPACES, policy=policy), 50)",
    "drive-in-thread": """
        arguments = Hardware(diary, length=10**5), Robot(SPACES, policy=policy), 50
        threading.Thread(target=drive, args=arguments, daemon=True).start()
        time.sleep(600)
        """,
    "callbacks": """
        env = Hardware(diary, length=10**5)
        robot = Robot(SPACES, policy=policy, hold=env.hold)
        while time.sleep(0.02) is None:
            if (action := robot.step(env.state)) is not None:
                env.step(action)
        """,
}


def test_python_programs_hold_on_sigterm(policy, tmp_path):
    def run_case(name):
        with start_script(SCRIPTS[name], policy, tmp_path / name) as process:
            wait_until(lambda: "step" in read_calls(tmp_path / name))
            process.terminate()
            return process.wait(60), read_calls(tmp_path / name)[-1]

    results = run_concurrently(run_case, list(SCRIPTS))
    assert results == dict.fromkeys(results, (128 + signal.SIGTERM, "hold"))


def test_stalled_callbacks_hold_and_exit_unless_the_pause_was_announced(policy, tmp_path):
    source = """
        env = Hardware(diary)
        robot = Robot(SPACES, policy=policy, hold=env.hold)
        env.step(robot.step(env.state))
        {}
        time.sleep(4)
        env.close()
        """

    def run_case(statement):
        with start_script(source.format(statement), policy, tmp_path / statement) as process:
            return process.wait(60), read_calls(tmp_path / statement)

    assert run_concurrently(run_case, ["pass", "robot.abandon_episode()"]) == {
        "pass": (1, ["hold", "step", "hold"]),
        "robot.abandon_episode()": (0, ["hold", "step", "hold", "close", "hold"]),
    }


def test_own_signal_handlers_and_forked_workers_are_left_alone(policy, tmp_path):
    source = """
        import multiprocessing, os, signal
        env = Hardware(diary)
        signal.signal(signal.SIGUSR1, lambda *_: env.note("handler"))
        with Robot(SPACES, policy=policy, hold=env.hold) as robot:
            worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
            worker.start()
            time.sleep(0.3)
            worker.terminate()
            worker.join()
            os.kill(os.getpid(), signal.SIGUSR1)
            time.sleep(0.3)
            assert (robot.state, worker.exitcode) == ("ready", -signal.SIGTERM)
            assert env.calls == ["hold", "handler"]
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        """
    with start_script(source, policy, tmp_path / "diary") as process:
        assert process.wait(60) == 0, process.stderr.read()
