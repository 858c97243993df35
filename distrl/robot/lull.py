"""The time just after a step, when other threads can use the interpreter without delaying the next."""

import threading

_PATIENCE_SECONDS = 0.005  # In a loop that is slower than this, a moment's delay does not matter.


class Lull:
    def __init__(self) -> None:
        self._is_awaited = False
        self._condition = threading.Condition()

    def begin(self) -> None:
        if self._is_awaited:
            with self._condition:
                self._is_awaited = False
                self._condition.notify_all()

    def wait(self) -> None:
        with self._condition:
            self._is_awaited = True
            self._condition.wait(_PATIENCE_SECONDS)
