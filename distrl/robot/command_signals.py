"""The command's own signal handling, which also covers the time before and after its Robot exists."""

import logging
import os
import time

_REPEAT_SECONDS = 1.0

log = logging.getLogger(__name__)


class CommandSignals:
    """A stop signal waits for the environment's constructor, as only a built environment can hold."""

    is_held = True

    def __init__(self) -> None:
        self.number = 0
        self.is_building = True
        self._first_time = 0.0

    def request_stop(self, number: int) -> None:
        if not self.number:
            self.number, self._first_time = number, time.monotonic()
            if self.is_building:
                log.warning(
                    "Stopping once the environment is built, to hold it. Repeat the signal to exit now"
                )
        elif self.is_building and time.monotonic() - self._first_time > _REPEAT_SECONDS:
            os._exit(128 + number)

    def handle_on_main_thread(self, number: int) -> bool:
        self.request_stop(number)
        return True

    def request_hold(self) -> None:
        """The watchdog holds."""

    def set_suspended(self, is_suspended: bool) -> None:
        """The watchdog holds."""
