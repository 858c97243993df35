"""The thin wrapper that holds one plain part of a run, such as a collector or a shard."""

import signal
import traceback
from collections.abc import Callable
from typing import Any

from threadpoolctl import threadpool_limits

from distrl.core.errors import InputError, RunError
from distrl.core.importing import garbage_collection_paused
from distrl.runtime.runners.runner import Failure

# With these, glibc reuses the memory of one call's batches for the next, instead of taking new pages.
MALLOC_VARIABLES = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

# Slurm, systemd and a closing terminal send these to every process at once, and the driver has yet to save.
DRIVER_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


class Host:
    def __init__(self) -> None:
        self._part: Any = None

    def call(self, method: str, bulky: bool, *args: Any) -> Any:
        """Calls the part's method, or `ping`, `build` or `close` here. An exception becomes a Failure."""
        try:
            return getattr(self if method in ("ping", "build", "close") else self._part, method)(*args)
        except (InputError, RunError) as error:
            # A subclass may take other arguments, or be unknown to the driver.
            error_class = InputError if isinstance(error, InputError) else RunError
            failure = Failure("raised", error_class(str(error)))
        except Exception:
            failure = Failure("raised", RunError(traceback.format_exc()))
        return failed(failure, bulky)

    def ping(self) -> None:
        pass

    def build(self, recipe: Callable[[], Any]) -> None:
        with garbage_collection_paused():
            self._part = recipe()

    def close(self) -> None:
        part, self._part = self._part, None
        if hasattr(part, "close"):
            part.close()


def failed(failure: Failure, bulky: bool) -> Any:
    """A bulky call gives a pair, whatever happens."""
    return (None, failure) if bulky else failure


def outcome(result: Any, bulky: bool) -> Any:
    """What a reply gets: the result of `Host.call`, or its bare Failure."""
    return result[1] if bulky and isinstance(result[1], Failure) else result


def dedicate_process() -> None:
    """Readies a process that holds nothing but one host."""
    for number in DRIVER_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # Simulators that it launches inherit nohup's.
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, DRIVER_SIGNALS)  # For simulators that it launches.
    threadpool_limits(1)  # Workers that each take every core slow each other many times over.
