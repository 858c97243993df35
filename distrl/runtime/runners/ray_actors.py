"""Each part in a Ray actor of its own."""

import itertools
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, ObjectLostError, RayError, RayTaskError

from distrl.core.errors import RunError
from distrl.core.source_snapshot import install_source_snapshot
from distrl.runtime.runners.embedded_ray import restore_user_environment
from distrl.runtime.runners.host import Host, dedicate_process
from distrl.runtime.runners.local import has_gpu
from distrl.runtime.runners.parcel import unpack
from distrl.runtime.runners.replies import Replies
from distrl.runtime.runners.runner import Failure, Kind, Placement, Reply


class ActorHost(Host):
    def __init__(self, parcel: bytes | None) -> None:
        super().__init__()
        if parcel:
            node = ray.get_runtime_context()
            unpack(parcel, Path(node.get_temp_dir(), node.get_session_name()))
        else:
            install_source_snapshot()
        restore_user_environment()
        dedicate_process()
        self._results: dict[int, Any] = {}

    # Replacing a shard loses its unsaved steps, so Ray retries until the actor answers or is declared dead.
    @ray.method(max_task_retries=-1)
    def call_once(self, call_id: int, oldest_pending_id: int, method: str, *args: Any) -> Any:
        """As `call`, but a retry of a call that has already run gets the first result."""
        while self._results and (first_id := next(iter(self._results))) < oldest_pending_id:
            del self._results[first_id]
        if call_id not in self._results:
            self._results[call_id] = self.call(method, False, *args)
        return self._results[call_id]


class RayRunner(Replies):
    """On one machine, where nothing is reserved and all see the same files."""

    _parcel: Any = None

    def __init__(self) -> None:
        super().__init__()
        self._call_ids = itertools.count()
        self._pending_ids: dict[Any, dict[int, None]] = {}  # For each shard, in order.

    def start(self, placement: Placement) -> Any:
        options = {"num_cpus": 0, "num_gpus": int(placement.gpu), "enable_task_events": False}
        host = _actor_class(placement.kind).options(**options | self._place(placement)).remote(self._parcel)
        if placement.kind == "shard":
            self._pending_ids[host] = {}
        return host

    def call(self, host: Any, method: str, args: tuple[Any, ...], reply: Reply, bulky: bool = False) -> None:
        bulk, pending_ids, call_id = None, self._pending_ids.get(host), next(self._call_ids)
        if bulky:
            bulk, result = host.call_bulky.remote(method, *args)
        elif pending_ids is None:
            result = host.call.remote(method, False, *args)
        else:
            pending_ids[call_id] = None
            result = host.call_once.remote(call_id, next(iter(pending_ids)), method, *args)

        def deliver(done: Future) -> None:
            if pending_ids:
                pending_ids.pop(call_id, None)
            _deliver(bulk, reply, done, is_shard=pending_ids is not None)

        self.when_done(result.future(), deliver)

    def share(self, value: Any) -> Any:
        return ray.put(value)

    def stop(self, host: Any) -> None:
        self._pending_ids.pop(host, None)
        ray.kill(host)

    def has_gpu(self) -> bool:
        return ray.cluster_resources().get("GPU", 0) > 0 and has_gpu()

    def _place(self, placement: Placement) -> dict[str, Any]:
        """Ray's options that choose the part's node."""
        return {}


@cache
def _actor_class(kind: Kind) -> Any:
    """Named after its part, which is then what `ps` and Ray's tools show."""
    name = kind.title().replace(" ", "")

    @ray.method(num_returns=2)
    def call_bulky(self: ActorHost, method: str, *args: Any) -> Any:
        return self.call(method, True, *args)

    return ray.remote(type(name, (ActorHost,), {"call_bulky": call_bulky}))


def _deliver(bulk: Any, reply: Reply, done: Future, is_shard: bool) -> None:
    try:
        result = done.result()
    except RayError as error:
        result = _failure(error, is_shard)
    reply(result if bulk is None or isinstance(result, Failure) else (bulk, result))


def _failure(error: RayError, is_shard: bool) -> Failure:
    """A host catches its part's exceptions, so a task can fail only over its arguments: they were lost with
    a node, or cannot be unpacked, as where a module is missing."""
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, ObjectLostError) or (is_shard and isinstance(error, ActorUnavailableError)):
        return Failure("lost", RunError(str(error)))
    return Failure("died" if cause is error else "raised", RunError(str(error)))
