"""The control loop for a robot that is a Gymnasium environment."""

import logging
import math
import threading
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import gymnasium as gym

from distrl.acting.hardware import find_hold, is_hardware
from distrl.acting.repeat import RepeatedEnv
from distrl.core.errors import InputError
from distrl.core.spaces import Part
from distrl.robot.client import Robot

_POLL_SECONDS = 0.01
_REPORT_SECONDS = 5.0
_PACING_SAMPLE_COUNT = 5
_MIN_BLOCKING_SECONDS = 0.0005  # A step() that returns sooner has not waited for a reading.

log = logging.getLogger(__name__)


def check_hz(hz: float | None) -> None:
    if hz is not None and not hz > 0:
        raise InputError("hz should be above 0")


class Pace:
    """Ticks at a fixed rate. After a delay it does not hurry to catch up."""

    def __init__(self, hz: float) -> None:
        check_hz(hz)
        self._period, self._due = 1 / hz, -math.inf

    def wait(self) -> int:
        """Sleeps until the next tick, and returns how many had already passed."""
        late = time.monotonic() - self._due
        if late < 0:
            time.sleep(-late)
            self._due += self._period
            return 0
        self._due = time.monotonic() + self._period
        return 1 + int(late / self._period) if math.isfinite(late) else 0


def drive(
    env: gym.Env,
    robot: Robot,
    hz: float | None = None,
    steps: int | None = None,
    go_ahead: Callable[[Callable[[], bool]], bool] | None = None,
) -> None:
    """Steps `env`, at `hz` or at its own pace, until `steps` are done or the robot may not go on.

    It calls the environment's `hold()` first, and whenever it stops, waits or stalls. `go_ahead` is asked
    before each reset, and is given a function that says when to stop waiting for an answer. On the main
    thread, a stop signal ends it with SystemExit.
    """
    check_hz(hz)
    watchdog, hold = robot.watchdog, find_hold(env)
    robot.is_hardware = is_hardware(env) or (robot.is_hardware and not hold)
    if robot.is_hardware and not (hold or watchdog.hold_functions or robot.options.allow_no_hold):
        raise InputError(
            f"{type(env.unwrapped).__name__} is hardware but has no hold(), so nothing can stop it: "
            "add one, or set allow_no_hold (--allow-no-hold) if it stops by itself"
        )
    with watchdog.drive():
        if robot.is_hardware or hold:
            watchdog.protect_hardware(hold)
        _ControlLoop(env, robot, hz, steps).run(go_ahead)
    if watchdog.signal_number and threading.current_thread() is threading.main_thread():
        raise SystemExit(128 + watchdog.signal_number)


class _SubstepReporter(gym.Wrapper):
    """Goes inside RepeatedEnv, so that an override or a stall in any repetition is seen."""

    def __init__(self, env: gym.Env, robot: Robot) -> None:
        super().__init__(env)
        self._robot = robot

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, not self._robot.add_substep(info) or truncated, info


class _ControlLoop:
    def __init__(self, env: gym.Env, robot: Robot, hz: float | None, steps: int | None) -> None:
        self._env, self._robot = env, robot
        if isinstance(env, RepeatedEnv):
            self._env = RepeatedEnv(_SubstepReporter(env.env, robot), robot.spaces.actions.repeat)
        if (part := Part.of(env.action_space)).shape == robot.overrides.part.shape:
            robot.overrides.part = part
        self._last_step = math.inf if steps is None else robot.steps + steps
        self._set_rate(hz)

    def run(self, go_ahead: Callable[[Callable[[], bool]], bool] | None) -> None:
        robot, reported_at = self._robot, -math.inf
        seed = robot.options.seed
        robot.abandon_episode()
        while robot.state in ("ready", "waiting") and robot.steps < self._last_step:
            if not self._may_move():
                robot.abandon_episode()
                time.sleep(_POLL_SECONDS)
                continue
            if robot.is_hardware:
                robot.period.check_policy_period(robot.policy_period_seconds)
            if go_ahead and not go_ahead(lambda: not self._may_move()) and self._may_move():
                return
            if self._may_move():
                episodes = robot.episodes
                try:
                    with robot.watchdog.allow_interrupt():
                        self._play_episode(seed)
                finally:
                    robot.abandon_episode()
                seed = None
                if robot.last_episode and robot.episodes > episodes:
                    reported_at = _report(robot, robot.last_episode["return"], reported_at)

    def _set_rate(self, hz: float | None) -> None:
        self._pace = Pace(hz) if hz and hz < math.inf else None
        self._robot.period.restart(hz, is_simulator=not self._robot.is_hardware)
        # Whether step() blocks shows only when it runs, so the first few are timed.
        self._step_durations: list[float] | None = [] if self._robot.is_hardware and not hz else None

    def _may_move(self) -> bool:
        robot = self._robot
        return robot.state == "ready" and robot.steps < self._last_step and not robot.watchdog.has_tripped

    def _play_episode(self, seed: int | None) -> None:
        env, robot = self._env, self._robot
        robot.watchdog.set_long_deadline("reset()")
        observation, info = env.reset(seed=seed)
        action, is_first = robot.step(observation, info=info), True
        while action is not None and self._may_move():
            if self._pace:
                missed = self._pace.wait()
                robot.missed_deadlines += 0 if is_first else missed  # A reset takes as long as it takes.
                if not self._may_move():
                    return
            outcome = env.step(action) if self._step_durations is None else self._time_step(action)
            action, is_first = robot.step(*outcome), False

    def _time_step(self, action: Any) -> tuple[Any, ...]:
        """Step, and check that the environment paces the loop."""
        durations, start_time = self._step_durations, time.monotonic()
        outcome = self._env.step(action)
        assert durations is not None
        durations.append((time.monotonic() - start_time) / self._robot.spaces.actions.repeat)
        if len(durations) == _PACING_SAMPLE_COUNT:
            self._step_durations = None
            if median(durations) < _MIN_BLOCKING_SECONDS:
                if not (period_seconds := self._robot.policy_period_seconds):
                    raise InputError(
                        f"the hardware's step() returns after {1e6 * median(durations):.0f} µs, so nothing "
                        "paces the robot: give its control rate as hz (--hz), or inf to run unthrottled"
                    )
                log.info("Stepping at the policy's %.4g Hz, as step() does not block", 1 / period_seconds)
                self._set_rate(1 / period_seconds)
        return outcome


def _report(robot: Robot, episode_return: float, reported_at: float) -> float:
    if time.monotonic() - reported_at < _REPORT_SECONDS:
        return reported_at
    log.info("Episode %d returned %.5g; %s", robot.episodes, episode_return, describe(robot))
    return time.monotonic()


def describe(robot: Robot) -> str:
    counts = {"steps": robot.steps} | robot.status()
    return ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in counts.items())
