"""The checks of a robot's hardware, rate, readings and overrides, on a simulated clock."""

import math
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from commands import wait_until
from hardware import Hardware, NoHold
from robot_rig import SPACES, Learner, constant_policy, journalled
from toys import Counting

from distrl import InputError, RunError
from distrl.acting.repeat import RepeatedEnv
from distrl.core.spaces import Observations, Part
from distrl.robot import Options, Robot, Spaces, client, drive, loop, period, watchdog

Box = gym.spaces.Box


@pytest.fixture
def make_robot(tmp_path):
    def make(snapshot=None, spaces=None, hold=None, **options):
        snapshot = snapshot or constant_policy()
        snapshot.save(tmp_path / "policy.msgpack")
        return Robot(spaces or snapshot.spaces, policy=tmp_path, options=Options(**options), hold=hold)

    return make


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    """The real step timeouts, on a clock that only the test advances."""
    monkeypatch.undo()
    clock = Clock()
    monkeypatch.setattr(loop, "time", clock)
    for module in (client, watchdog):
        monkeypatch.setattr(module, "get_time", clock.monotonic)
    monkeypatch.setattr(watchdog.GilMonitor, "start", lambda *_: None)
    monkeypatch.setattr(watchdog.Watchdog, "_start_thread", lambda _: None)
    return clock


class Paced(Hardware):
    def __init__(self, clock, seconds):
        super().__init__(length=1000)
        self.clock, self.seconds = clock, seconds

    def step(self, action):
        self.clock.sleep(self.seconds)
        return super().step(action)


def test_holds_at_start_and_between_episodes(make_robot):
    env = Hardware(length=2)
    with make_robot() as robot:
        drive(env, robot, math.inf, steps=4)
    assert env.calls == ["hold"] + ["reset", "step", "step", "hold"] * 2


def test_failing_hold_stops_the_robot(make_robot):
    env, robot = Hardware(fault="raise", where="hold", at=2), make_robot()
    drive(env, robot, math.inf, steps=100)
    with pytest.raises(RunError, match="gearbox"):
        robot.close()
    assert len(env.actions) == 5


def test_hardware_without_hold_needs_permission(make_robot):
    with make_robot() as robot, pytest.raises(InputError, match="NoHold is hardware but has no hold"):
        drive(NoHold(), robot, math.inf, steps=1)
    with make_robot(allow_no_hold=True) as robot:
        drive(NoHold(), robot, math.inf, steps=1)
    assert robot.steps == 1


def test_unpaced_hardware_is_stopped_unless_the_policy_stores_a_period(make_robot, clock):
    env = Paced(clock, 0)
    with make_robot() as robot, pytest.raises(InputError, match="nothing paces"):
        drive(env, robot, steps=100)
    assert (len(env.actions), env.calls[-1]) == (5, "hold")
    with make_robot(constant_policy(spaces=SPACES.with_control(None, 0.02))) as robot:
        drive(Paced(clock, 0), robot, steps=106)
    assert clock.now == pytest.approx(100 * 0.02)


def test_rate_must_match_the_stored_period(make_robot, clock):
    snapshot = constant_policy(spaces=SPACES.with_control(None, 0.02))
    env = Paced(clock, 0)
    with make_robot(snapshot) as robot, pytest.raises(InputError, match=r"at 50 Hz, but .* at 10 Hz"):
        drive(env, robot, hz=10, steps=100)
    assert env.calls == ["hold"]
    with pytest.raises(InputError, match="at 25 Hz"), make_robot(snapshot) as robot:
        drive(Paced(clock, 0.04), robot, steps=100)
    for seconds, options in ((0.022, {}), (0.04, {"period_tolerance": math.inf})):
        with make_robot(snapshot, **options) as robot:
            drive(Paced(clock, seconds), robot, steps=100)
        assert (robot.steps, robot.status()["stalls"]) == (100, 0)


@pytest.mark.parametrize(("interval", "timeout"), [(0.002, 0.1), (0.05, 0.15), (0.9, 2.7)])
def test_gap_between_callbacks_is_detected_from_the_measured_period(make_robot, clock, interval, timeout):
    with make_robot() as robot:
        for seconds in [interval] * 20 + [0.99 * timeout]:
            clock.sleep(seconds)
            assert robot.step([0, 0, 0]) is not None
        clock.sleep(1.01 * timeout)
        assert (robot.step([0, 0, 0]), robot.steps, robot.status()["stalls"]) == (None, 20, 1)
        assert robot.step([0, 0, 0]) is not None


def test_step_timeout_follows_the_declared_rate():
    control_period = period.ControlPeriod(Options())
    control_period.restart(0.001, is_simulator=False)
    assert control_period.timeout_seconds == 3000


ARM = gym.spaces.Dict(
    {"camera": Box(0, 1, (32, 32)), "force": Box(0, np.inf, (1,)), "position": Box(-1, 1, (2, 2))}
)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"position": [[0, 0], [350, 0]]},
            r"observation\['position'\]\[1\]\[0\] is 350, far outside .* -1 to 1",
        ),
        ({"camera": np.full((32, 32), 255)}, r"observation\['camera'\]\[0\]\[0\] is 255"),
        ({"force": [np.nan]}, r"NaN.*observation\['force'\]\[0\]"),
    ],
)
def test_reading_far_outside_its_space_stops_the_robot_and_is_named(make_robot, changes, expected):
    robot = make_robot(constant_policy(spaces=Spaces.of(ARM, Counting.action_space)))
    overshoot = {"camera": np.ones((32, 32)), "force": [1e9], "position": np.full((2, 2), -3)}
    assert robot.step(overshoot) is not None
    assert robot.step(overshoot | changes) is None
    with pytest.raises(RunError, match=expected):
        robot.close()


def test_frozen_readings_end_the_episode_and_stop_the_robot_if_a_reset_does_not_help(make_robot, clock):
    def count_steps_until_hold(observation):
        return next(count for count in range(999) if clock.sleep(1 / 64) or robot.step(observation) is None)

    robot = make_robot(hold=lambda: None)
    robot.step([1, 1, 1])
    assert [count_steps_until_hold([value] * 3) for value in (2, 3)] == [129, 129]
    assert (robot.step([3, 3, 3]), robot.state) == (None, "failed")
    with pytest.raises(RunError, match="has not changed"):
        robot.close()


def test_constant_readings_at_rest_are_no_fault(make_robot, clock):
    with make_robot(constant_policy(0.0), hold=lambda: None) as robot:
        robot.step([1, 1, 1])
        assert all(clock.sleep(0.05) or robot.step([2, 2, 2]) is not None for _ in range(100))


class Operated(Hardware):
    """Reports the executed actions in `overrides`, by the index of the call."""

    def __init__(self, overrides):
        super().__init__(length=1000)
        self.overrides = overrides

    def step(self, action):
        return *super().step(action)[:4], {
            "executed_action": self.overrides.get(len(self.actions) - 1, action)
        }


def record_steps(run, env, spaces, step_count):
    with closing(Learner(run, spaces)) as learner, Robot(spaces, learner.pairing) as robot:
        learner.offer(constant_policy(spaces=spaces))
        drive(env, robot, math.inf, step_count)
    return journalled(run)


def test_override_beyond_the_policys_bounds_is_stored_as_executed(tmp_path):
    env = Operated({0: [0.9]})
    steps = record_steps(tmp_path, env, Spaces.of(env.observation_space, Box(-0.05, 0.05, (1,))), 3)
    assert steps["action"][:, 0] == pytest.approx([18, 0.5, 0.25])
    assert env.actions[1] == pytest.approx(0.025)


def test_override_in_one_repetition_is_stored(tmp_path):
    spaces = Spaces.of(Counting.observation_space, Counting.action_space, repeat=4)
    steps = record_steps(tmp_path, RepeatedEnv(Operated({1: [-0.75]}), 4), spaces, 2)
    assert (steps["action"][:, 0].tolist(), steps["overridden"].tolist()) == ([0, 0.25], [True, False])


@pytest.mark.parametrize(
    ("executed", "expected"),
    [
        ([np.nan], "executed_action holds a value that is NaN"),
        ([50], r"executed_action\[0\] is 50, far outside"),
        ([0, 0], r"executed_action must have 1 numbers, but is \[0, 0\]"),
    ],
)
def test_invalid_override_stops_the_robot_within_its_repetition(make_robot, executed, expected):
    spaces = Spaces.of(Counting.observation_space, Counting.action_space, repeat=4)
    env, robot = Operated({1: executed}), make_robot(constant_policy(spaces=spaces))
    drive(RepeatedEnv(env, 4), robot, math.inf, steps=10)
    assert (env.calls[-3:], robot.steps, len(env.actions)) == (["step", "step", "hold"], 0, 2)
    with pytest.raises(RunError, match=expected):
        robot.close()


def test_discrete_override_must_be_a_choice(make_robot):
    spaces = Spaces.of(Box(0, 1, (1,)), gym.spaces.Discrete(3))
    robot = make_robot(constant_policy([0, 1, 0], spaces, head="scores"))
    assert (robot.step([0]), robot.step([0], info={"executed_action": -7})) == (1, None)
    with pytest.raises(RunError, match=r"executed_action \(\[-7.0\]\) is not a choice"):
        robot.close()


def test_without_a_learner_it_stops_exploring_and_begins_no_episode(learner):
    learner.offer(constant_policy(kind="gaussian", amount=1.0))
    with Robot(SPACES, learner.pairing, options=Options(link_timeout_seconds=10**6)) as robot:
        wait_until(lambda: robot.step([0, 0, 0]) is not None)
        assert len({robot.step([0, 0, 0])[0] for _ in range(10)}) > 1
        learner.gateway.last_progress_time = loop.time.monotonic() - 30  # The gateway still pings.
        wait_until(lambda: {robot.step([0, 0, 0])[0] for _ in range(20)} == {0.25})
        assert (robot.step([0, 0, 0], truncated=True), robot.step([0, 0, 0]), robot.state) == (
            None,
            None,
            "waiting",
        )
        learner.gateway.last_progress_time = math.inf
        wait_until(lambda: robot.state == "ready")
        learner.gateway.last_progress_time = loop.time.monotonic() - 10**7
        wait_until(lambda: robot.state == "link down")


def test_refused_batch_does_not_block_the_next_start(learner):
    def send_step(reward_count):
        with Robot(SPACES, learner.pairing) as robot:
            wait_until(lambda: robot.step([0, 0, 0]) is not None)
            robot.step([0, 0, 0], info={"reward_vector": [1] * reward_count})

    send_step(2)
    with pytest.raises(InputError, match="should have 2 entries"):
        send_step(3)
    send_step(2)
    assert (learner.journal.steps.total(), len(list(learner.run.rglob("*.refused")))) == (2, 1)


def test_run_with_the_original_observation_encoding_accepts_the_robot(tmp_path):
    space = Box(1e9, 1e9 + 1, (1,), np.float64)
    spaces = Spaces.of(space, Counting.action_space)
    original = Spaces(Observations((Part.of(space),)), spaces.actions)
    with closing(Learner(tmp_path, original)) as learner, Robot(spaces, learner.pairing) as robot:
        learner.offer(constant_policy(spaces=original))
        wait_until(lambda: robot.step([1e9]) is not None or robot.state == "failed")
        robot.step([1e9])
    assert journalled(tmp_path)["after"].tolist() == [[1e9]]
