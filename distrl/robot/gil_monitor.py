"""Obtains the GIL for the watchdog from a native call that does not release it. Linux only.

No Python thread can run during such a call, so this file also runs as a child process. When the watchdog is
due and is waiting for the GIL, the child signals the other threads in turn. The handler is a
ctypes callback: it runs on top of the native call, and sleeps, which releases the GIL.

That is not async-signal-safe, so it is a last resort: the handler returns only after `hold()` has.
"""

import ctypes
import gc
import math
import mmap
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

# Unlike `time.monotonic` on Linux, this clock advances while the system is suspended.
get_time = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))

# Indices of the float64 values that the two processes share.
DEADLINE, HANDLED_DEADLINE, NEXT_ACTION_TIME = range(3)
_HEARTBEAT, _IS_COLLECTING, _WATCHDOG_ID, _TARGET_ID, _THREAD_IDS = range(3, 8)
_VALUE_COUNT = 128

_POLL_SECONDS = 0.03
_SAMPLE_SECONDS = 0.02  # A thread that waits for the GIL wakes at least every 5 ms.
_MAX_HANDLER_SECONDS = 3.0
_MAX_WATCHDOG_SLEEP_SECONDS = 0.2
_KILL_SECONDS = 8.0


def _is_watchdog_due(values: Any) -> bool:
    now = get_time()
    return now > values[NEXT_ACTION_TIME] or now > values[DEADLINE] != values[HANDLED_DEADLINE]


def _get_signal_number() -> int:
    return signal.SIGRTMAX - 2


_monitors: list["GilMonitor"] = []


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _release_gil(_: int) -> None:
    """The GIL's holder is the last thread to be signalled. Earlier ones were idle, and return at once."""
    deadline, thread_id = get_time() + _MAX_HANDLER_SECONDS, threading.get_native_id()
    time.sleep(_SAMPLE_SECONDS)
    while get_time() < deadline and any(
        monitor.values[_TARGET_ID] == thread_id and _is_watchdog_due(monitor.values) for monitor in _monitors
    ):
        time.sleep(0.005)


class GilMonitor:
    """`values` is usable at once, and is replaced by shared memory in `start`."""

    def __init__(self) -> None:
        self.values: Any = [math.inf] * (NEXT_ACTION_TIME + 1) + [0.0] * (_VALUE_COUNT - NEXT_ACTION_TIME - 1)
        self._process: subprocess.Popen | None = None

    def start(self, signal_descriptor: int) -> None:
        """`signal_descriptor` is readable while a signal waits to be handled."""
        if (
            self._process
            or not Path("/proc/self/task").exists()
            or not sys.executable
            or hasattr(sys, "frozen")
        ):
            return
        install_handler = ctypes.CDLL(None).signal
        install_handler(_get_signal_number(), _release_gil)
        # On a disk, a write to the mapping could wait for the page's writeback.
        with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
            file.truncate(8 * _VALUE_COUNT)
            shared: Any = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
            for index, value in enumerate(self.values):
                shared[index] = value
            self.values = shared
            descriptors = (file.fileno(), signal_descriptor)
            arguments = (os.getpid(), *descriptors, *_list_thread_ids(os.getpid()))
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Signals from the terminal are not for it.
            )
        _monitors.append(self)
        gc.callbacks.append(self._record_collection)

    def send_heartbeat(self, control_thread_id: int) -> None:
        """Call on the watchdog's thread."""
        values = self.values
        values[_HEARTBEAT] += 1
        values[_WATCHDOG_ID] = threading.get_native_id()
        threads = [thread for thread in threading.enumerate() if not thread.name.startswith("distrl ")]
        threads.sort(key=lambda thread: thread.ident != control_thread_id)  # The likeliest holder is first.
        thread_ids = [thread.native_id or 0 for thread in threads[: _VALUE_COUNT - _THREAD_IDS - 1]]
        for index, thread_id in enumerate([*thread_ids, -1], _THREAD_IDS):
            values[index] = thread_id

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()
            _monitors.remove(self)
            gc.callbacks.remove(self._record_collection)

    def _record_collection(self, phase: str, _: object) -> None:
        """No Python code may run in the middle of a garbage collection, which ends by itself."""
        self.values[_IS_COLLECTING] = phase == "start"


def _list_thread_ids(process_id: int) -> set[int]:
    return {int(path.name) for path in Path(f"/proc/{process_id}/task").iterdir()}


class _ThreadSample(NamedTuple):
    state: str  # R: running or runnable. S, D: sleeping. T, t: stopped. Empty if it has ended.
    switch_count: int
    cpu_nanoseconds: int
    kernel_function: str


def _sample_thread(process_id: int, thread_id: int) -> _ThreadSample:
    def read_file(name: str) -> str:
        try:
            return Path(f"/proc/{process_id}/task/{thread_id}/{name}").read_text(errors="replace")
        except OSError:
            return ""

    status = dict(line.partition(":\t")[::2] for line in read_file("status").splitlines())
    # Without scheduler statistics, a runnable thread is assumed to run.
    cpu_nanoseconds = int((read_file("schedstat") or "0").split()[0]) or time.monotonic_ns()
    switch_count = int(status.get("voluntary_ctxt_switches", 0))
    return _ThreadSample(status.get("State", "")[:1], switch_count, cpu_nanoseconds, read_file("wchan"))


def _may_hold_gil(first: _ThreadSample, second: _ThreadSample) -> bool:
    """False if the thread may be waiting for the GIL: a nested wait in the handler can deadlock."""
    if second.switch_count != first.switch_count:
        return "sleep" in second.kernel_function or "poll" in second.kernel_function  # A native polling loop.
    return second.state in ("S", "D") or second.cpu_nanoseconds - first.cpu_nanoseconds > 1e6


def _run_monitor(process_id: int, memory_descriptor: int, signal_descriptor: int, *initial_ids: int) -> None:
    values = memoryview(mmap.mmap(memory_descriptor, 0)).cast("d")
    send_signal, blocked_seconds = ctypes.CDLL(None).tgkill, 0.0
    signalled_ids: list[int] = []
    listings = deque([(-1.0, set(initial_ids))], maxlen=3)  # Of all threads, at the latest heartbeats.
    while os.getppid() == process_id:
        existing_ids = _list_thread_ids(process_id)
        if listings[-1][0] != values[_HEARTBEAT]:
            listings.append((values[_HEARTBEAT], existing_ids))
        if not (_is_watchdog_due(values) or select.select([signal_descriptor], [], [], _POLL_SECONDS)[0]):
            blocked_seconds, signalled_ids = 0.0, []
            continue
        heartbeat, watchdog_id = values[_HEARTBEAT], int(values[_WATCHDOG_ID])
        thread_ids = [*map(int, values[_THREAD_IDS:]), -1]
        # A thread that began after the last heartbeat is not in its list. Older native ones are skipped.
        thread_ids = [*thread_ids[: thread_ids.index(-1)], *existing_ids - listings[0][1] - {watchdog_id}]
        first = {thread_id: _sample_thread(process_id, thread_id) for thread_id in (watchdog_id, *thread_ids)}
        time.sleep(_SAMPLE_SECONDS)
        second = {thread_id: _sample_thread(process_id, thread_id) for thread_id in first}
        watchdog = second[watchdog_id]
        if watchdog.state in ("", "T", "t") or values[_HEARTBEAT] != heartbeat:
            blocked_seconds, signalled_ids = 0.0, []
            continue
        blocked_seconds += _SAMPLE_SECONDS
        if blocked_seconds > _KILL_SECONDS:
            os.kill(process_id, signal.SIGKILL)
        # A watchdog that lacks only a CPU is runnable, and does not switch. One that sleeps for long is
        # starting a thread, which waits for the GIL.
        is_waiting = watchdog.switch_count - first[watchdog_id].switch_count >= 2 or (
            watchdog.state == "S" and blocked_seconds > _MAX_WATCHDOG_SLEEP_SECONDS
        )
        candidate_ids = [key for key in thread_ids if _may_hold_gil(first[key], second[key])]
        if is_waiting and candidate_ids and not values[_IS_COLLECTING]:
            values[_TARGET_ID] = target_id = min(candidate_ids, key=signalled_ids.count)
            signalled_ids.append(target_id)
            send_signal(process_id, target_id, _get_signal_number())


if __name__ == "__main__":
    with suppress(FileNotFoundError, ProcessLookupError):
        _run_monitor(*map(int, sys.argv[1:]))
