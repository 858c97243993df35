"""Enforces `env.timeout_seconds` on each call of each environment instance, inside a worker process."""

import faulthandler
import signal
import threading
from typing import Any

_SIGNAL = signal.SIGVTALRM  # Simulators use SIGALRM and the user signals.
_POLLS_PER_TIMEOUT = 8
_EXIT_DELAY_SECONDS = 5.0
_BUILD_SECONDS = 60.0  # Added to the timeout of a constructor, for imports and compilation.


class CallWatchdog:
    """Simulators increment `call_count` before each call. While `is_armed`, a call that exceeds the timeout
    gets a TimeoutError. If native code cannot be interrupted, the process prints its stack and exits.

    It does nothing until `start`.
    """

    def __init__(self) -> None:
        self.call_count = 0
        self.is_armed = False
        self.is_building = True
        self._stalled_call: int | None = None
        self._stopped = threading.Event()

    def start(self, timeout_seconds: float) -> None:
        if threading.current_thread() is threading.main_thread():
            self._timeout_seconds = timeout_seconds
            signal.signal(_SIGNAL, self._raise_timeout)
            threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        poll_seconds = min(1.0, self._timeout_seconds / _POLLS_PER_TIMEOUT)
        last_call, stalled_seconds = -1, 0.0
        while True:
            timeout_seconds = self._timeout_seconds + self.is_building * _BUILD_SECONDS
            if not self.is_armed or self.call_count != last_call:
                last_call, stalled_seconds = self.call_count, 0.0
                # This timer runs without the GIL, which a hung native call may hold.
                exit_seconds = min(timeout_seconds + _EXIT_DELAY_SECONDS, 1e9)
                faulthandler.dump_traceback_later(exit_seconds, exit=True, file=2)
            elif stalled_seconds >= timeout_seconds and self._stalled_call != last_call:
                self._stalled_call = last_call
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            if self._stopped.wait(poll_seconds):
                faulthandler.cancel_dump_traceback_later()
                return
            stalled_seconds += poll_seconds

    def _raise_timeout(self, *_: Any) -> None:
        if self.is_armed and self.call_count == self._stalled_call:
            raise TimeoutError(
                f"the call did not return in {self._timeout_seconds:g} s (env.timeout_seconds)"
            )
