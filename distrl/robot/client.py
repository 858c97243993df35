"""The robot as a control loop sees it: observations go in, actions come out, and nothing waits."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from distrl.acting.episodes import Episode
from distrl.acting.exploration import GREEDY
from distrl.core.errors import InputError, RunError
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import UNBOUNDED, Columns, Spaces
from distrl.robot import batch
from distrl.robot.gil_monitor import get_time
from distrl.robot.options import Options
from distrl.robot.overrides import EXECUTED_ACTION, Overrides
from distrl.robot.period import ControlPeriod
from distrl.robot.pilot import Pilot
from distrl.robot.protocol import Refusal
from distrl.robot.readings import FreezeDetector, RangeCheck
from distrl.robot.recorder import Step
from distrl.robot.totals import EpisodeTotals
from distrl.robot.uplink import Uplink
from distrl.robot.watchdog import Hold, Watchdog

_SIGNAL_DRAIN_SECONDS = 3.0

# It acts only while `ready`. It never leaves the last three.
State = Literal["waiting", "ready", "link down", "run ended", "failed"]

log = logging.getLogger(__name__)


class _Pending(NamedTuple):
    """An action whose outcome is still to come."""

    before: Columns
    decision: Columns
    command: list[float]  # In the environment's units, and a copy, as an environment may change its own.
    version: int
    first: bool
    time: float


class Robot:
    """Learns from the run that wrote the `pairing` file, or only runs the saved `policy`.

    Call `step` from one thread at a time. `close` sends what is left, and raises what made it fail, if
    anything did. `hold` stops the motors: it is called now, whenever stepping stops, and from the watchdog's
    thread if `step` is not called in time.
    """

    def __init__(
        self,
        spaces: Spaces,
        pairing: str | Path | None = None,
        *,
        policy: str | Path | None = None,
        options: Options | None = None,
        hold: Hold | None = None,
    ) -> None:
        if (pairing is None) == (policy is None):
            raise InputError("give either a pairing file or a policy")
        if not (hold is None or callable(hold)):
            raise InputError(f"hold must be a function that stops the motors, not {hold!r}")
        self.options = options = options or Options()
        self.steps = self.episodes = 0
        self.missed_deadlines = 0  # Counted by whoever keeps the pace, and shown by the learner.
        self.last_episode: Episode | None = None
        self.is_hardware = hold is not None  # If so, its rate and its readings are checked.
        self.period, self.overrides = ControlPeriod(options), Overrides(spaces.actions, options.range_margin)
        self.spaces, self._pilot = spaces, Pilot(spaces, options)
        self._pending: _Pending | None = None
        # The latest step waits here for the next, so that a stall can still mark it as truncated.
        self._unrecorded: deque[Step] = deque()
        self._failure: Exception | None = None
        self._has_timed_out = self._is_closed = self._has_frozen = False
        self._stall_count = 0
        self._warnings: set[str] = set()
        self._unix_time_offset = time.time() - get_time()  # Fixed, as the wall clock can jump.
        self._uplink = None
        self.watchdog = Watchdog(options, self._save_steps, self._fail)
        try:
            if hold:
                self.watchdog.protect_hardware(hold)
            if policy is not None:
                self._offer_policy(replace(Snapshot.load(policy), exploration=GREEDY))
            elif pairing is not None:
                self._uplink = Uplink(
                    Path(pairing),
                    lambda: self.spaces,
                    options,
                    self._offer_policy,
                    self._get_report,
                    self._fail,
                )
        except BaseException:
            self.watchdog.close()
            raise

    def __enter__(self) -> "Robot":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def state(self) -> State:
        if self._failure:
            return "failed"
        if self._is_closed or self.watchdog.signal_number or (self._uplink and self._uplink.link.run_ended):
            return "run ended"
        silence_seconds = self._get_silence_seconds()
        if self._has_timed_out or silence_seconds > self.options.link_timeout_seconds:
            self._has_timed_out = not self.options.rejoin
            return "waiting" if self.options.rejoin else "link down"
        if self.watchdog.is_suspended or (
            silence_seconds > self.options.offline_seconds and not self._pending
        ):
            return "waiting"
        return "ready" if self._pilot.has_policy else "waiting"

    @property
    def policy_period_seconds(self) -> float | None:
        """The control period that the policy was trained at, if it stores one."""
        return self._pilot.policy_period_seconds

    def status(self) -> dict[str, int]:
        """The counts that the learner is sent."""
        return self._counts() | (self._uplink.get_spool_counts() if self._uplink else {})

    def step(
        self,
        observation: Any,
        reward: Any = 0.0,
        terminated: Any = False,
        truncated: Any = False,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """Takes the outcome of the last action, as `Env.step` gives it, and returns the next action.

        None means that the robot has to hold still: the episode is over, or `state` is not `ready`. The
        next call then begins an episode. It never raises, so that its caller always gets to stop the motors.
        """
        try:
            action = self._step(observation, reward, bool(terminated), bool(truncated), info or {})
        except Exception as error:
            self._fail(error)
            action = None
        if action is None:
            self.abandon_episode()
        if self._uplink:
            self._uplink.lull.begin()
        return action

    def add_substep(self, info: Mapping[str, Any]) -> bool:
        """Take the `info` of one repetition of the last action, and return whether to go on repeating it."""
        try:
            if self._pending:
                self.overrides.add_substep(info.get(EXECUTED_ACTION), self._pending.command)
        except Refusal as error:
            self._fail(error)
        return not (self._failure or self.watchdog.has_tripped)

    def abandon_episode(self) -> None:
        """For a pause: holds, and discards the last action's outcome. The next `step` begins an episode."""
        pending, self._pending = self._pending, None
        is_stalled = pending is not None and self._is_stalled(get_time())
        self.watchdog.hold()
        self.overrides.clear()
        self._flush_step(is_interrupted=is_stalled)
        if pending and is_stalled:
            self._stall_count += 1
            message = "A stall or signal truncated the episode, %.3g s after its last action (timeout %.3g s)"
            log.warning(message, get_time() - pending.time, self.period.timeout_seconds)

    def close(self, give_up: Callable[[], bool] = bool) -> None:
        """Holds, then waits for the spool to drain, until the link times out or `give_up` says so."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self.abandon_episode()
            self.watchdog.release_hardware()
            if self._uplink:
                self._uplink.close(lambda: self._should_stop_draining() or give_up())
        finally:
            self.watchdog.close()
        if isinstance(self._failure, InputError | RunError):
            raise self._failure
        if self._failure:
            cause = self._failure if isinstance(self._failure, Refusal) else repr(self._failure)
            raise RunError(f"the robot was stopped after {self.steps:,} steps: {cause}") from self._failure

    def _step(
        self, observation: Any, reward: Any, terminated: bool, truncated: bool, info: Mapping[str, Any]
    ) -> Any:
        pending, now, period = self._pending, get_time(), self.period
        if pending and period.seconds is None:
            period.add_interval(now - pending.time)
            if self.is_hardware:
                period.check_policy_period(self.policy_period_seconds)
        is_ready = self.state == "ready"
        if self._failure or self._is_stalled(now) or not (pending or is_ready):
            return None
        columns = self.spaces.observations.stack([observation])
        self._range_check.check_observation(columns)
        if self.is_hardware and self._freeze_detector.add_observation(columns, now) and self._handle_freeze():
            return None
        if pending:
            outcome = self._rewards(reward, info) | {"terminated": terminated, "truncated": truncated}
            self._record(pending, columns, outcome, info, now)
        if terminated or truncated or not is_ready:
            return None
        if not pending:
            self._begin_episode(info.get(EXECUTED_ACTION))
        decision = self._pilot.decide(columns, self._get_silence_seconds() <= self.options.offline_seconds)
        action = self.spaces.actions.to_env(decision["action"])[0]
        version = self._pilot.snapshot.version
        self._pending = _Pending(columns, decision, action.ravel().tolist(), version, not pending, now)
        if self._is_stalled(now := get_time()):  # The policy itself was too slow, so its action is stale.
            return None
        self.watchdog.set_deadline(now + period.timeout_seconds)
        return action

    def _offer_policy(self, snapshot: Snapshot) -> None:
        """A policy from an earlier release may need that release's encoding of the observations."""
        if not self._pilot.has_policy:
            self.spaces = self.spaces.with_encoding_of(snapshot.spaces)
            self._range_check = RangeCheck(self.spaces, self.options)
            self._freeze_detector = FreezeDetector(self.spaces, self.options)
        self._pilot.offer(snapshot)

    def _is_stalled(self, now: float) -> bool:
        return now > self.watchdog.deadline or self.watchdog.has_tripped

    def _begin_episode(self, resting: Any) -> None:
        self._totals, self._has_frozen = EpisodeTotals(), False
        self._pilot.begin_episode(None if resting is None else self.overrides.convert_resting_action(resting))
        if self.is_hardware:
            self.period.check_policy_period(self.policy_period_seconds)
        if not (self.watchdog.is_hardware or self.watchdog.has_been_driven or self.options.allow_no_hold):
            self._warn_once("Nothing stops the motors if step() is not called: pass hold= to Robot")
        if not self._uplink and self._pilot.is_limit_untrained:
            self._warn_once(
                f"The policy was not trained under this robot's max_change ({self.options.max_change:g}), "
                "so it may score less here: train and evaluate it with that env.max_change"
            )

    def _handle_freeze(self) -> bool:
        """Return whether to end the episode. A robot that is only stuck reads differently after a reset."""
        seconds = self.options.frozen_seconds
        message = f"the observation has not changed for more than frozen_seconds ({seconds:g})"
        if self._has_frozen:
            raise Refusal(f"{message}, nor after a reset: check the sensors")
        if not (self._pending and self._pilot.is_commanding_motion):
            return False
        if not self._freeze_detector.has_ever_changed:  # The task may have a constant observation.
            self._warn_once("The observation has never changed, although the robot is commanded to move")
            return False
        log.warning("The episode is truncated: %s", message)
        self._has_frozen = True
        self._flush_step(is_interrupted=True)
        return True

    def _rewards(self, reward: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        if not abs(reward) < UNBOUNDED:
            raise Refusal(f"the reward is {reward}")
        if "reward_vector" not in info:
            return {"reward": reward}
        vector = np.array(info["reward_vector"], np.float32).reshape(-1)
        batch.check_values("reward_vector", vector)
        return {"reward": reward, "reward_vector": vector}

    def _record(
        self, pending: _Pending, after: Columns, outcome: dict[str, Any], info: Mapping[str, Any], now: float
    ) -> None:
        if executed := self.overrides.pop_actions(info.get(EXECUTED_ACTION), pending.command):
            self._pilot.apply_override(pending.decision, *executed)
        self._totals.add_step(outcome, info)
        episode = None
        if outcome["terminated"] or outcome["truncated"]:
            episode = self.last_episode = self._totals.get_episode(info)
            self.episodes += 1
        if self._uplink:
            self._flush_step()
            values = outcome | {
                "first": pending.first,
                "version": pending.version,
                "overridden": bool(executed),
            }
            timestamp = now + self._unix_time_offset
            self._unrecorded.append(
                Step(self.steps, pending.before, pending.decision, after, values, episode, timestamp)
            )
        self.steps += 1

    def _flush_step(self, is_interrupted: bool = False) -> None:
        """Pass the latest step to the recorder. The watchdog's thread may call this too."""
        try:
            step = self._unrecorded.pop()
        except IndexError:
            return
        if is_interrupted and not step.episode:
            episode = self._totals.get_episode({}) | {batch.INTERRUPTED: 1.0}
            step = step._replace(values=step.values | {"truncated": True}, episode=episode)
        assert self._uplink
        self._uplink.recorder.add(step)

    def _save_steps(self) -> None:
        if self._uplink:
            self._flush_step(is_interrupted=True)
            self._uplink.save_steps()

    def _get_silence_seconds(self) -> float:
        return time.monotonic() - self._uplink.link.heard_at if self._uplink else 0.0

    def _should_stop_draining(self) -> bool:
        is_link_down = self._has_timed_out or self._get_silence_seconds() > self.options.link_timeout_seconds
        return is_link_down or get_time() - self.watchdog.signal_time > _SIGNAL_DRAIN_SECONDS

    def _counts(self) -> dict[str, int]:
        counts = {"missed_deadlines": self.missed_deadlines, "limited_steps": self._pilot.limited_steps}
        counts |= {"stalls": self._stall_count, "overridden_steps": self._pilot.overridden_step_count}
        with suppress(AttributeError):  # It has not acted yet.
            counts["version"] = self._pilot.snapshot.version
        return counts

    def _get_report(self) -> dict[str, float]:
        """The counts, and the limit and period that the learner stores in its policy files."""
        report: dict[str, float] = {**self._counts()}
        if self.options.max_change < math.inf and not self.spaces.actions.discrete:
            report["max_change"] = float(self.options.max_change)
        if self.period.seconds and (self.is_hardware or self.period.is_declared):
            report["period_seconds"] = self.period.seconds
        return report

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning("%s", message)

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
