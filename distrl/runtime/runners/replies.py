"""Brings the results of concurrent calls back to the run's own thread."""

import queue
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial


class Replies:
    """The waiting half of a concurrent `Runner`."""

    concurrent = True

    def __init__(self) -> None:
        self._finished: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def when_done(self, future: Future, deliver: Callable[[Future], None]) -> None:
        """`deliver` is called inside a later `wait`, which costs the same however many are under way."""
        future.add_done_callback(lambda done: self._finished.put(partial(deliver, done)))

    def wait(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._finished.get(timeout=seconds)()
            for _ in range(self._finished.qsize()):
                self._finished.get_nowait()()

    def wake(self) -> None:
        self._finished.put(lambda: None)
