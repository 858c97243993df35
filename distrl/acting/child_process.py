"""A process that serves its parent over a private connection."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from distrl.core.errors import RunError
from distrl.core.source_snapshot import install_source_snapshot

_CLOSE_SECONDS = 5.0
_MAX_POLL_SECONDS = 2e6  # The system call takes milliseconds as a 32-bit integer.


class ChildProcess:
    """The child gets the connection's descriptor as its last argument, and should end when it closes."""

    def __init__(
        self, name: str, command: Sequence[str], variables: dict[str, str], timeout_seconds: float | None
    ) -> None:
        self._name, self._timeout = name, timeout_seconds and min(timeout_seconds, _MAX_POLL_SECONDS)
        self._responsive = True
        self._connection, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [*command, str(far_end.fileno())],
                pass_fds=[far_end.fileno()],
                stdin=subprocess.PIPE,
                env=os.environ | variables,
                start_new_session=True,  # Ctrl-C is for the run, which then closes its environments.
            )

    def send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):  # A dead process is reported by `receive`.
            self._connection.send_bytes(message)

    def receive(self) -> bytes:
        if not self._connection.poll(self._timeout):
            self._responsive = False
            raise RunError(f"{self._name} did not answer in {self._timeout:g} s (env.timeout_seconds)")
        try:
            return self._connection.recv_bytes()
        except (EOFError, OSError):
            raise RunError(f"the process of {self._name} ended with {self._process.wait()}") from None

    def kill(self) -> None:
        """Also kills any simulator that it launched, even one in a process group of its own."""
        descendants = _list_descendants(self._process.pid) if self._process.poll() is None else []
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for process_id in descendants:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(process_id, signal.SIGKILL)

    def close(self) -> None:
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_SECONDS if self._responsive else 0)
        self.kill()
        self._process.communicate()


def _list_descendants(process_id: int) -> list[int]:
    """Empty where there is no /proc."""
    parent_ids = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):  # The process has ended.
            parent_ids[int(path.parent.name)] = int(path.read_bytes().rpartition(b")")[2].split()[1])
    family = [process_id]
    for member in family:
        family += [child for child, parent in parent_ids.items() if parent == member]
    return family[1:]


def python_child(
    name: str, module_and_arguments: Sequence[str], variables: dict[str, str], timeout_seconds: float | None
) -> ChildProcess:
    """It can import what this process can. The module begins with `connect_to_parent`."""
    variables = variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return ChildProcess(name, [sys.executable, "-m", *module_and_arguments], variables, timeout_seconds)


def connect_to_parent() -> Connection:
    install_source_snapshot()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    return Connection(int(sys.argv[-1]))


def _end_with_parent() -> None:
    """Standard input closes when the parent dies, however it dies, and even if this process's work hangs."""
    os.read(0, 1)
    time.sleep(_CLOSE_SECONDS)
    os.killpg(0, signal.SIGKILL)
