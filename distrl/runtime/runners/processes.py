"""Parts side by side on this machine, without the seconds that Ray takes to start."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from distrl.runtime.runners.child_host import ChildHost
from distrl.runtime.runners.host import Host, outcome
from distrl.runtime.runners.local import has_gpu
from distrl.runtime.runners.replies import Replies
from distrl.runtime.runners.runner import Placement, Reply

# This process has imported torch already, and the learner's kernels leave Python to the other threads.
_KEPT_HERE = ("learner", "policy server")

Line = tuple[Host | ChildHost, ThreadPoolExecutor]  # A host, and the thread that makes its calls in order.


class ProcessRunner(Replies):
    has_gpu = staticmethod(has_gpu)

    def start(self, placement: Placement) -> Line:
        host = Host() if placement.kind in _KEPT_HERE else ChildHost(placement.kind)
        return host, ThreadPoolExecutor(1, placement.kind)

    def call(self, line: Line, method: str, args: tuple[Any, ...], reply: Reply, bulky: bool = False) -> None:
        def deliver(done: Future) -> None:
            if not done.cancelled():
                reply(outcome(done.result(), bulky))

        host, thread = line
        self.when_done(thread.submit(host.call, method, bulky, *args), deliver)

    def share(self, value: Any) -> Any:
        return value

    def stop(self, line: Line) -> None:
        host, thread = line
        if isinstance(host, ChildHost):
            host.kill()  # Which ends a call that hangs.
        thread.shutdown(cancel_futures=True)
        host.close()
