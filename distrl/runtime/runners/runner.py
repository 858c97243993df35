"""What a run needs from the place where its parts live."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

Kind = Literal["collector", "evaluator", "shard", "learner", "policy server"]


@dataclass(frozen=True)
class Placement:
    kind: Kind
    number: int = 0
    gpu: bool = False


@dataclass(frozen=True)
class Failure:
    """No result came: the part `raised`, its process `died`, or an argument or the result was `lost`."""

    how: Literal["raised", "died", "lost"]
    error: Exception


Reply = Callable[[Any], None]  # Is given a result or a Failure.


class Runner(Protocol):
    """Replies run on the caller's thread: inside `call` unless `concurrent`, and otherwise inside `wait`."""

    concurrent: bool

    def start(self, placement: Placement) -> Any:
        """A new `Host`, somewhere."""

    def call(self, host: Any, method: str, args: tuple[Any, ...], reply: Reply, bulky: bool = False) -> None:
        """Calls to one host run in order. A `bulky` method returns a pair, whose first half stays put:
        the reply gets a handle in its place, which can be an argument of any later call."""

    def share(self, value: Any) -> Any:
        """A handle by which many calls can take `value` as an argument."""

    def stop(self, host: Any) -> None: ...

    def wait(self, seconds: float) -> None:
        """Returns when something has happened, or after `seconds`."""

    def wake(self) -> None:
        """Ends a `wait`. Any thread may call it."""

    def has_gpu(self) -> bool: ...


@runtime_checkable
class Cluster(Protocol):
    """A runner whose machines come and go, and may have no room."""

    wait_seconds: float  # How long a run may wait for a place before it begins.

    def shortage(self, kind: Kind) -> str:
        """What a collector or a learner on a GPU needs, and what the cluster has. Others fit anywhere."""

    def lost_nodes(self) -> frozenset[str]: ...


class Nodes(Protocol):
    """Learns from successes and failures which nodes to avoid."""

    def record_success(self, host: Any, kind: Kind) -> None: ...

    def exclude_node(self, host: Any, kind: Kind) -> str | None:
        """The name of the failed host's node, if the failure is the node's and `kind` now avoids it."""

    def avoid_unreachable_node(self, host: Any) -> None: ...


@runtime_checkable
class MonitoredCluster(Protocol):
    """A runner whose nodes may differ, and whose head may fail."""

    nodes: Nodes
    messages: list[str]  # For the run's log. The reader removes them.

    def check_head(self) -> None:
        """Raises RunError if the head is lost. Other requests to a lost head would block."""
