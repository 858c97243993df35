"""Every part in this process, called in turn, so that one seed gives one result."""

import sys
import threading
from typing import Any

from distrl.runtime.runners.host import Host, outcome
from distrl.runtime.runners.runner import Placement, Reply


def has_gpu() -> bool:
    torch = sys.modules.get("torch")  # A learner that can use a GPU has imported it.
    return bool(torch and torch.cuda.is_available())


class LocalRunner:
    concurrent = False
    has_gpu = staticmethod(has_gpu)

    def __init__(self) -> None:
        self._activity = threading.Event()

    def start(self, placement: Placement) -> Host:
        return Host()

    def call(self, host: Host, method: str, args: tuple[Any, ...], reply: Reply, bulky: bool = False) -> None:
        self._activity.set()
        reply(outcome(host.call(method, bulky, *args), bulky))

    def share(self, value: Any) -> Any:
        return value

    def stop(self, host: Host) -> None:
        host.call("close", False)

    def wait(self, seconds: float) -> None:
        self._activity.wait(seconds)
        self._activity.clear()

    def wake(self) -> None:
        self._activity.set()
