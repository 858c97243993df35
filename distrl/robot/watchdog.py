"""Calls `hold()` when the control loop stalls or a signal arrives, and ends the process if the loop stays
blocked."""

import atexit
import logging
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from distrl.robot import signals
from distrl.robot.gil_monitor import DEADLINE, HANDLED_DEADLINE, NEXT_ACTION_TIME, GilMonitor, get_time
from distrl.robot.options import Options

Hold = Callable[[], Any]

_STALL_EXIT_SECONDS = 2.0
_SIGNAL_HOLD_SECONDS = 0.1  # Lets a running step finish, so that hold() is rarely concurrent with it.
_SIGNAL_INTERRUPT_SECONDS = 0.25
_POLL_SECONDS, _BUSY_POLL_SECONDS = 0.05, 0.005
_EXIT_STAGE_SECONDS = 1.0  # The timeout for each of hold(), the spool and the log, before an exit.

log = logging.getLogger(__name__)


class _Interrupt(BaseException):
    """Not an Exception, so that an environment's own handlers let it pass."""


class Watchdog:
    """The control thread calls `set_deadline` before each command, and `hold` when it stops commanding.

    `save_steps` writes the steps in memory to the spool, and `fail` gets any exception of a hold function.
    """

    def __init__(
        self, options: Options, save_steps: Callable[[], None], fail: Callable[[Exception], None]
    ) -> None:
        self.hold_functions: list[Hold] = []
        self.is_hardware = False  # Otherwise a stall only truncates the episode.
        self.has_been_driven = False  # Whether `drive`, and not the user's code, commands the robot.
        self.deadline = math.inf
        self.has_tripped = False  # Whether the last command was, or is about to be, cut short by a hold.
        self.is_suspended = False
        self.signal_number = 0
        self.signal_time = math.inf
        self._options, self._save_steps, self._fail = options, save_steps, fail
        self._activity = "step()"
        self._is_moving = False  # Since the control thread's last hold: a stalled step may still command.
        self._needs_hold = False  # Since the last hold on any thread.
        self._hold_time = self._suspend_time = math.inf
        self._is_signal_handled = self._is_interruptible = self._should_interrupt = False
        self._driving_thread: threading.Thread | None = None
        self._control_thread_id = threading.get_ident()
        self._hold_lock, self._start_lock = threading.Lock(), threading.RLock()
        self._monitor = GilMonitor()
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._hold_thread: threading.Thread | None = None
        self._process_id = os.getpid()
        signals.add_listener(self)

    @property
    def is_held(self) -> bool:
        return not (self._needs_hold or self._hold_lock.locked() or self._is_hold_thread_alive)

    def protect_hardware(self, hold: Hold | None) -> None:
        """Start watching, and hold at once: an earlier program may have left the motors running."""
        if not signals.add_listener(self) and not self.is_hardware:
            log.warning("Signals will not hold this robot: create the Robot on the main thread")
        if not self.is_hardware:
            self.is_hardware = True
            atexit.register(self._hold_at_exit)
            self._monitor.start(signals.get_read_descriptor())
            self._start_thread()
        if hold and hold not in self.hold_functions:
            self.hold_functions = [*self.hold_functions, hold]
            self.hold(force=True)

    def set_deadline(self, deadline: float, activity: str = "step()") -> None:
        self._activity, self._control_thread_id = activity, threading.get_ident()
        self._monitor.values[DEADLINE] = self.deadline = deadline
        self._is_moving = self._needs_hold = True

    def set_long_deadline(self, activity: str) -> None:
        """For a call that may take much longer than a control period."""
        self.set_deadline(get_time() + self._options.reset_timeout_seconds, activity)

    def hold(self, force: bool = False) -> None:
        """Hold on the calling thread, if the robot may be moving, and clear the deadline."""
        if self._is_moving or force:
            self.set_long_deadline("hold()")
            with self._hold_lock:
                self._call_hold_functions()
                self._is_moving = self._needs_hold = False
                if self.has_been_driven and not (self.is_suspended or self.signal_number):
                    self._hold_time = math.inf
            self._monitor.values[DEADLINE] = self.deadline = math.inf
        self.has_tripped = False

    @contextmanager
    def drive(self) -> Iterator[None]:
        """Within this, a stop signal raises no SystemExit on this thread: the loop polls `signal_number`."""
        hold_functions, self._driving_thread = self.hold_functions, threading.current_thread()
        self.has_been_driven = True
        try:
            yield
        finally:
            self.hold()
            self.hold_functions, self._driving_thread = hold_functions, None
            self._is_signal_handled = bool(self.signal_number)

    @contextmanager
    def allow_interrupt(self) -> Iterator[None]:
        """End the block by force if it outlasts a stop signal, as a long reset or a blocked step does."""
        try:
            try:
                self._is_interruptible = True
                yield
            finally:
                self._is_interruptible = False
        except _Interrupt:
            pass

    def request_hold(self) -> None:
        self.has_tripped |= self._is_moving
        self._schedule_hold()

    def request_stop(self, number: int) -> None:
        if not self.signal_number:
            self.signal_time, self.signal_number = get_time(), number
            self._schedule_hold()

    def set_suspended(self, is_suspended: bool) -> None:
        if is_suspended:
            self._suspend_time = get_time()
        else:
            self.has_tripped |= self._is_moving
            if not self._needs_hold:
                self._hold_time = math.inf
            self._monitor.values[DEADLINE] = self.deadline = self.deadline + get_time() - self._suspend_time
        self.is_suspended = is_suspended

    def handle_on_main_thread(self, number: int) -> bool:
        self.request_stop(number)
        if self._driving_thread is not threading.main_thread():
            self._is_signal_handled |= self._driving_thread is None
            return False
        if self._should_interrupt and self._is_interruptible:
            self._is_interruptible = False
            raise _Interrupt
        return True

    def release_hardware(self) -> None:
        """Hold for the last time, as the hardware may be closed next."""
        self.hold(force=bool(self.hold_functions) and not self.has_been_driven)
        self.hold_functions = []

    def close(self) -> None:
        self.release_hardware()
        atexit.unregister(self._hold_at_exit)
        with self._start_lock:
            self._closing.set()
        if self._thread:
            self._thread.join()
        self._monitor.close()
        signals.remove_listener(self)

    @property
    def _is_hold_thread_alive(self) -> bool:
        return self._hold_thread is not None and self._hold_thread.is_alive()

    def _schedule_hold(self) -> None:
        # Between episodes, a program with its own loop may move the robot itself.
        self._needs_hold |= not self.has_been_driven
        self._hold_time = min(self._hold_time, get_time() + _SIGNAL_HOLD_SECONDS)
        self._monitor.values[NEXT_ACTION_TIME] = 0
        self._start_thread()

    def _start_thread(self) -> None:
        with self._start_lock:
            if not self._thread and not self._closing.is_set():
                self._thread = threading.Thread(target=self._run, name="distrl watchdog", daemon=True)
                self._thread.start()

    def _call_hold_functions(self) -> None:
        for hold in self.hold_functions:
            try:
                hold()
            except Exception as error:
                log.exception("hold() failed, so the robot may still be moving")
                self._fail(error)

    def _hold_at_exit(self) -> None:
        if os.getpid() == self._process_id:
            self.release_hardware()
            self._save_steps()
            self.close()

    def _start_hold_thread(self) -> None:
        """A thread of its own, as hold() may block too."""

        def hold() -> None:
            with self._hold_lock:
                self.has_tripped |= self._is_moving
                self._call_hold_functions()

        self.has_tripped |= self._is_moving
        self._hold_thread = threading.Thread(target=hold, name="distrl hold", daemon=True)
        self._hold_thread.start()
        self._needs_hold = False

    def _run(self) -> None:
        handled_deadline = stall_exit_time = math.inf
        poll_seconds = min(_POLL_SECONDS, self._options.step_timeout_seconds or math.inf)
        wait_seconds = 0.0
        while not self._closing.wait(wait_seconds):
            self._monitor.send_heartbeat(self._control_thread_id)
            deadline, now = self.deadline if self.is_hardware else math.inf, get_time()
            if now <= deadline or self.is_suspended:
                stall_exit_time = math.inf
            elif deadline != handled_deadline:
                # Counted from now, not from the deadline, in case the whole process was stopped.
                stall_exit_time = now + (_STALL_EXIT_SECONDS if self._activity == "step()" else 0)
                handled_deadline, self._hold_time = deadline, now
            if now >= self._hold_time:
                if self._needs_hold and not self._hold_lock.locked():
                    self._start_hold_thread()
                if not self.is_suspended:
                    self._hold_time = math.inf
            if now >= stall_exit_time:
                self._exit_process(1, self._describe_stall())
            next_time = min(self._hold_time, stall_exit_time, self._enforce_stop(now))
            if self._is_hold_thread_alive or self.is_suspended:
                next_time = 0
            values = self._monitor.values
            values[NEXT_ACTION_TIME], values[HANDLED_DEADLINE] = next_time, handled_deadline
            next_time = min(next_time, math.inf if deadline == handled_deadline else deadline)
            wait_seconds = min(poll_seconds, next_time - now if next_time > now else _BUSY_POLL_SECONDS)

    def _enforce_stop(self, now: float) -> float:
        """Escalate a stop signal that the program has not acted on. Return when to call this again."""
        if not self.signal_number or self._is_signal_handled:
            return math.inf
        interrupt_time = self.signal_time + _SIGNAL_INTERRUPT_SECONDS
        if now < interrupt_time:
            return interrupt_time
        main_thread = threading.main_thread()
        if self._driving_thread is main_thread and self._is_interruptible and not self._should_interrupt:
            self._should_interrupt = True
            signal.pthread_kill(main_thread.ident or 0, self.signal_number)
        if now >= interrupt_time + _STALL_EXIT_SECONDS:
            reason = (
                f"the program is still blocked {_STALL_EXIT_SECONDS:g} s after signal {self.signal_number}"
            )
            self._exit_process(128 + self.signal_number, reason)
        return interrupt_time + _STALL_EXIT_SECONDS

    def _describe_stall(self) -> str:
        if self._activity == "step()":
            reason = f"no step within {_STALL_EXIT_SECONDS:g} s after its deadline (see step_timeout_seconds)"
        else:
            reason = (
                f"{self._activity} exceeded reset_timeout_seconds ({self._options.reset_timeout_seconds:g})"
            )
        frame = sys._current_frames().get(self._control_thread_id)
        stack = "".join(traceback.format_stack(frame, limit=8)) if frame else "  (it has ended)"
        return f"{reason}. The control thread is at:\n{stack}"

    def _exit_process(self, exit_code: int, reason: str) -> None:
        """The control thread cannot be unwound, so this skips all cleanup but the hold and the spool."""
        self._monitor.values[NEXT_ACTION_TIME] = 0
        self._fail(TimeoutError(reason))

        def wait_for_hold() -> None:
            while self._is_hold_thread_alive:
                time.sleep(_BUSY_POLL_SECONDS)

        def report_error() -> None:
            log.error("error: the watchdog ends the process: %s", reason)
            time.sleep(_POLL_SECONDS)  # The command's log is written by another thread.

        try:
            for stage in (wait_for_hold, self._save_steps, report_error):
                thread = threading.Thread(target=stage, name="distrl exit", daemon=True)
                thread.start()
                deadline = get_time() + _EXIT_STAGE_SECONDS
                while thread.is_alive() and get_time() < deadline:
                    self._monitor.send_heartbeat(self._control_thread_id)
                    thread.join(_BUSY_POLL_SECONDS)
        finally:
            os._exit(exit_code)
