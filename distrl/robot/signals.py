"""Delivers stopping and suspending signals to every robot in the process.

Python runs a handler only on the main thread, and not during a native call. So a thread of our own also reads
each signal from the wakeup descriptor.
"""

import ctypes
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any, Protocol
from weakref import WeakSet

_SUSPEND_SIGNALS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# These ask a program to stop, so a robot holds even if the program handles them itself.
_TERMINATION_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_OTHER_NAMES = ("USR1", "USR2", "ALRM", "VTALRM", "PROF", "XCPU", "ABRT", "POLL", "PWR", "STKFLT")
# Every signal whose default action ends the process, except those of a faulting instruction.
_STOP_SIGNALS = {
    *_TERMINATION_SIGNALS,
    *(getattr(signal, f"SIG{name}") for name in _OTHER_NAMES if hasattr(signal, f"SIG{name}")),
    *range(getattr(signal, "SIGRTMIN", 0), getattr(signal, "SIGRTMAX", -1) + 1),
}
_MAX_SUSPEND_DELAY_SECONDS = 2.0
_REPEAT_SECONDS = 1.0  # A signal to a process and to its group arrives twice, but is one request.


class Listener(Protocol):
    """The signal thread calls all but `handle_on_main_thread`."""

    @property
    def is_held(self) -> bool: ...

    def request_hold(self) -> None: ...

    def request_stop(self, number: int) -> None: ...

    def set_suspended(self, is_suspended: bool) -> None: ...

    def handle_on_main_thread(self, number: int) -> bool:
        """Return whether it ends the program itself. Otherwise SystemExit is raised."""


_listeners: WeakSet[Listener] = WeakSet()
_previous_handlers: dict[int, Any] = {}
_previous_wakeup_descriptor = -1
_exit_raised_time = -_REPEAT_SECONDS


def add_listener(listener: Listener, overrides_handlers: bool = False) -> bool:
    """Handle the signals that have no handler, and with `overrides_handlers` all termination signals.
    Return whether signals will be delivered: only the main thread can install handlers."""
    _listeners.add(listener)
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS | _SUSPEND_SIGNALS:
            handler = signal.getsignal(number)
            is_nohup = number == signal.SIGHUP and handler == signal.SIG_IGN
            is_overridden = overrides_handlers and number in _TERMINATION_SIGNALS and not is_nohup
            if is_overridden or not _get_native_handler(number):
                _previous_handlers.setdefault(number, signal.SIG_DFL if handler is None else handler)
                signal.signal(number, _handle_signal)
        _claim_wakeup_descriptor()
    return bool(_previous_handlers)


def remove_listener(listener: Listener) -> None:
    _listeners.discard(listener)
    if not _listeners and threading.current_thread() is threading.main_thread():
        _restore_handlers()


def get_read_descriptor() -> int:
    return _open_sockets()[0].fileno()


def _get_native_handler(number: int) -> int | None:
    """None for SIG_DFL. `signal.getsignal` does not see the handlers of native libraries."""
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(number)


@cache
def _open_sockets() -> tuple[socket.socket, socket.socket]:
    reader, writer = socket.socketpair()
    reader.setblocking(True)
    writer.setblocking(False)
    threading.Thread(target=_read_signals, args=(reader,), name="distrl signals", daemon=True).start()
    return reader, writer


def _claim_wakeup_descriptor() -> bool:
    """Return whether it was another's, such as asyncio's, to which signals are then forwarded."""
    global _previous_wakeup_descriptor
    writer = _open_sockets()[1].fileno()
    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    if previous != writer:
        _previous_wakeup_descriptor = previous
    return previous != writer


def _restore_handlers() -> None:
    global _previous_wakeup_descriptor
    if not _previous_handlers:
        return
    while _previous_handlers:
        number, handler = _previous_handlers.popitem()
        if signal.getsignal(number) is _handle_signal:
            signal.signal(number, handler)
    _claim_wakeup_descriptor()
    try:
        signal.set_wakeup_fd(_previous_wakeup_descriptor)
    except (OSError, ValueError):  # Its owner has closed it.
        signal.set_wakeup_fd(-1)
    _previous_wakeup_descriptor = -1


def _reset_in_child() -> None:
    """A signal to a forked worker is not one to the robot."""
    _listeners.clear()
    _restore_handlers()
    _open_sockets.cache_clear()


os.register_at_fork(after_in_child=_reset_in_child)


def _handle_signal(number: int, _: object) -> None:
    global _exit_raised_time
    if not _listeners:  # The last one was removed on another thread.
        _restore_handlers()
        signal.raise_signal(number)
        return
    if _claim_wakeup_descriptor():
        _open_sockets()[1].send(bytes([number]))
    if number in _STOP_SIGNALS:
        is_deferred = [listener.handle_on_main_thread(number) for listener in list(_listeners)]
        if not any(is_deferred) and time.monotonic() - _exit_raised_time > _REPEAT_SECONDS:
            _exit_raised_time = time.monotonic()
            raise SystemExit(128 + number)


def _read_signals(reader: socket.socket) -> None:
    # The bytes stay readable until they are handled, which tells the GIL monitor that this thread is due.
    while numbers := reader.recv(4096, socket.MSG_PEEK):
        if _previous_wakeup_descriptor >= 0:
            with suppress(OSError):
                os.write(_previous_wakeup_descriptor, numbers)
        handled = [number for number in numbers if signal.getsignal(number) is _handle_signal]
        stops = [number for number in handled if number in _STOP_SIGNALS]
        _notify_listeners(stops, (_TERMINATION_SIGNALS | _SUSPEND_SIGNALS).intersection(numbers))
        if _SUSPEND_SIGNALS.intersection(handled):
            _suspend_process()
        reader.recv(len(numbers))


def _notify_listeners(stop_numbers: list[int], hold_numbers: set[Any]) -> None:
    for listener in list(_listeners):
        if stop_numbers:
            listener.request_stop(stop_numbers[0])
        elif hold_numbers:
            listener.request_hold()


def _suspend_process() -> None:
    listeners, deadline = list(_listeners), time.monotonic() + _MAX_SUSPEND_DELAY_SECONDS
    for listener in listeners:
        listener.set_suspended(True)
    while listeners and time.monotonic() < deadline:
        time.sleep(0.02)
        if all(listener.is_held for listener in listeners):
            break
    if listeners:
        # Directed at this thread, so that it stops before it executes the next line.
        signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)
    for listener in listeners:
        listener.set_suspended(False)
