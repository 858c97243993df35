"""Turns SIGINT, SIGTERM and SIGHUP into a request to stop at the next safe point."""

import signal
import threading
import time
from types import FrameType
from typing import Any

_PATIENCE_SECONDS = 0.5


class Interrupted(KeyboardInterrupt):
    """A signal ended the run, after it was saved."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class StopSignal:
    """Calling it says whether a signal has come. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.number: int | None = None
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
            numbers.append(signal.SIGHUP)
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._previous: dict[int, Any] = {n: signal.getsignal(n) for n in numbers if is_main_thread}

    def __call__(self) -> bool:
        return self.number is not None

    def overdue(self) -> bool:
        """Whether work should be cut short, because no safe point has come since the signal."""
        return self.number is not None and time.monotonic() - self._came_at > _PATIENCE_SECONDS

    def __enter__(self) -> "StopSignal":
        self.listen()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def listen(self) -> None:
        """Call it again after starting a library that sets handlers of its own, as Ray does."""
        for number in self._previous:
            signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.number == number == signal.SIGINT:
            raise Interrupted(number)
        if self.number is None:  # A repeated signal must not postpone `overdue`.
            self._came_at = time.monotonic()
            self.number = number
