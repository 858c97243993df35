"""A `Host` in a child process."""

import pickle
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle  # It also carries classes from a user's script, which a child cannot import.

from distrl.acting.child_process import connect_to_parent, python_child
from distrl.core.errors import RunError
from distrl.runtime.runners.host import MALLOC_VARIABLES, Host, dedicate_process, failed
from distrl.runtime.runners.runner import Failure, Kind

# A child is killed once its part has closed, so what it prints must not wait in a buffer.
_VARIABLES = MALLOC_VARIABLES | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


class ChildHost:
    def __init__(self, kind: Kind) -> None:
        self._child = python_child(f"the {kind}", [__name__, kind], _VARIABLES, timeout_seconds=None)

    def call(self, method: str, bulky: bool, *args: Any) -> Any:
        """As `Host.call`. It waits without limit, since the team notices a hang."""
        self._child.send(cloudpickle.dumps((method, bulky, *args)))
        try:
            return pickle.loads(self._child.receive())
        except RunError as error:
            return failed(Failure("died", error), bulky)

    def kill(self) -> None:
        self._child.kill()

    def close(self) -> None:
        self._child.close()


def _serve(connection: Connection) -> None:
    dedicate_process()
    host = Host()
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(host.call(*connection.recv()))
    host.close()


if __name__ == "__main__":
    _serve(connect_to_parent())
