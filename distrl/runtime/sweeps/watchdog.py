"""Applies `env.timeout_seconds` to a sweep's runs, whose environments share the run's process."""

import faulthandler
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from distrl.runtime.team import BUILD_SECONDS

_TIMEOUT_SIGNAL = signal.SIGVTALRM  # Users' code is unlikely to have a handler for it.
_MAX_SAMPLE_SECONDS = 1.0
_STDERR_DESCRIPTOR = 2


@contextmanager
def enforce_env_timeout(timeout_seconds: float, can_exit: bool) -> Iterator[None]:
    """Raise TimeoutError inside an environment's call that lasts longer than `timeout_seconds`.

    A thread samples the main thread's stack, so steps cost nothing extra. Native code cannot be interrupted:
    if `can_exit`, the process exits when such a call continues.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    watchdog = _Watchdog(timeout_seconds, can_exit)
    previous_handler = signal.signal(_TIMEOUT_SIGNAL, watchdog.raise_timeout)
    watchdog.start()
    try:
        yield
    finally:
        watchdog.stop_event.set()
        watchdog.join()
        signal.signal(_TIMEOUT_SIGNAL, previous_handler or signal.SIG_DFL)


class _Watchdog(threading.Thread):
    def __init__(self, timeout_seconds: float, can_exit: bool) -> None:
        super().__init__(name="env watchdog", daemon=True)
        self.stop_event = threading.Event()
        self._timeout_seconds, self._can_exit = timeout_seconds, can_exit
        self._main_thread_id = threading.get_ident()
        self._call: FrameType | None = None  # The reference keeps a later call from reusing its identity.

    def run(self) -> None:
        sample_seconds = min(_MAX_SAMPLE_SECONDS, self._timeout_seconds / 4)
        exit_seconds = min(2 * (self._timeout_seconds + BUILD_SECONDS), threading.TIMEOUT_MAX / 2)
        elapsed_seconds = 0.0  # Counted in samples, so time spent suspended is excluded.
        while True:
            call = _find_env_call(sys._current_frames()[self._main_thread_id])
            if call is None or call is not self._call:
                self._call = call
                elapsed_seconds = -BUILD_SECONDS if call and _is_build(call) else 0.0
                if self._can_exit:  # This timer also fires while native code holds the GIL.
                    faulthandler.dump_traceback_later(exit_seconds, exit=True, file=_STDERR_DESCRIPTOR)
            elif (elapsed_seconds := elapsed_seconds + sample_seconds) >= self._timeout_seconds:
                elapsed_seconds = 0.0
                signal.pthread_kill(self._main_thread_id, _TIMEOUT_SIGNAL)
            if self.stop_event.wait(sample_seconds):
                break
        if self._can_exit:
            faulthandler.cancel_dump_traceback_later()

    def raise_timeout(self, number: int, frame: FrameType | None) -> None:
        if frame and self._call and _find_env_call(frame) is self._call:  # It may have returned meanwhile.
            raise TimeoutError(
                f"the call did not return in {self._timeout_seconds:g} s (env.timeout_seconds)"
            )


def _find_env_call(innermost_frame: FrameType) -> FrameType | None:
    """The outermost frame in which `distrl.acting` builds, steps, resets or closes an environment."""
    is_inside_acting = False
    for frame, _ in reversed(list(traceback.walk_stack(innermost_frame))):
        module_name = str(frame.f_globals.get("__name__"))
        is_inside_acting |= module_name.startswith("distrl.acting.")
        is_env_method = frame.f_code.co_name in ("step", "reset", "close") and module_name[:7] != "distrl."
        if _is_build(frame) or (is_inside_acting and is_env_method):
            return frame
    return None


def _is_build(frame: FrameType) -> bool:
    return frame.f_code.co_qualname.startswith("EnvFactory.make")
