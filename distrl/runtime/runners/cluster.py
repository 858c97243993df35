"""A Ray cluster that someone else started: joining it, and running actors on it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray._private.worker import global_worker
from ray.exceptions import RpcError

from distrl.core.errors import InputError, RunError
from distrl.runtime.config.schema import Config
from distrl.runtime.runners.embedded_ray import init_ray
from distrl.runtime.runners.nodes import NodeSelector
from distrl.runtime.runners.parcel import describe_archive, pack
from distrl.runtime.runners.ray_actors import RayRunner
from distrl.runtime.runners.runner import Kind, Placement
from distrl.runtime.runners.settings import RaySettings

# Ray terminates the driver after 60 s without its head. The rest of that time is for the checkpoint.
_HEAD_ATTEMPT_COUNT = 4
_HEAD_ATTEMPT_SECONDS = 5.0


@contextmanager
def joined(settings: RaySettings) -> Iterator[None]:
    """A connection that the caller made is used as it is, and left open."""
    if ray.is_initialized():
        if settings.address not in ("auto", theirs := ray.get_runtime_context().gcs_address):
            raise InputError(f"this process already uses the Ray at {theirs}: set ray.address=auto")
        yield
        return
    try:
        init_ray(address=settings.address)
    except (ConnectionError, RuntimeError) as error:
        raise InputError(
            f"ray.address: cannot join {settings.address}: {error.__cause__ or error}\n"
            "Run the command on one of its nodes, with its token and its versions of Python and Ray."
        ) from error
    try:
        yield
    finally:
        ray.shutdown()


class ClusterRunner(RayRunner):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config, self.wait_seconds = config, config.ray.wait_seconds
        self.nodes = NodeSelector(config.ray.worker_cpus)
        archive = pack(config.ray.exclude, config.ray.include)
        self._parcel = ray.put(archive)
        self.messages = [describe_archive(archive)]
        self._learner_reservation: Any = None
        self._has_started_learner = self._is_head_lost = False
        self._wait_for_shard_nodes()

    def start(self, placement: Placement) -> Any:
        if placement.kind == "learner" and not self._has_started_learner:  # It starts before the collectors.
            self._has_started_learner = True
            config = self._config
            self._learner_reservation = self.nodes.reserve_learner_cpus(
                config.threads, config.collect.workers
            )
        return super().start(placement)

    def stop(self, host: Any) -> None:
        if not self._is_head_lost:  # The call would block.
            super().stop(host)

    def close(self) -> None:
        """The connection may be the caller's, and outlive the run."""
        if self._learner_reservation and not self._is_head_lost:
            ray.util.remove_placement_group(self._learner_reservation)

    def has_gpu(self) -> bool:
        """With `device=cuda`, a busy or absent GPU is waited for, since an autoscaler may bring it."""
        is_found, messages = self.nodes.find_usable_gpu()
        if is_found or self._config.device != "cuda":
            self.messages += messages
            return is_found
        gpu_node_count = sum(node["Alive"] and "GPU" in node["Resources"] for node in ray.nodes())
        if messages and len(messages) == gpu_node_count:
            raise InputError(f"device=cuda, but {messages[0]}")
        self.messages += messages
        return True

    def shortage(self, kind: Kind) -> str:
        name, needed = ("GPU", 1.0) if kind == "learner" else ("CPU", self._config.ray.worker_cpus)
        sizes = [node["Resources"].get(name, 0) for node in ray.nodes() if node["Alive"]]
        need = f"each needs {needed:g} {name} (ray.worker_cpus)" if name == "CPU" else "it needs 1 GPU"
        if 0 < max(sizes) < needed:
            return f"{need}, and the cluster's largest node has {max(sizes):g}"
        excluded_count = self.nodes.count_excluded_nodes(kind)
        note = f", counting {excluded_count} excluded node(s)" if excluded_count else ""
        free_count = ray.available_resources().get(name, 0)
        return f"{need}, and the cluster has {free_count:g} free of {sum(sizes):g}{note}"

    def lost_nodes(self) -> frozenset[str]:
        return frozenset(node["NodeID"] for node in ray.nodes() if not node["Alive"])

    def check_head(self) -> None:
        for _ in range(0 if self._is_head_lost else _HEAD_ATTEMPT_COUNT):
            deadline = time.monotonic() + _HEAD_ATTEMPT_SECONDS
            with suppress(RpcError):
                global_worker.gcs_client.check_alive([], _HEAD_ATTEMPT_SECONDS)  # type: ignore[attr-defined]
                return
            time.sleep(max(0.0, deadline - time.monotonic()))
        self._is_head_lost = True
        raise RunError(
            f"the cluster's head did not answer in {_HEAD_ATTEMPT_COUNT * _HEAD_ATTEMPT_SECONDS:g} s: "
            "start the cluster again, and resume the run"
        )

    def _place(self, placement: Placement) -> dict[str, Any]:
        return self.nodes.get_actor_options(placement)

    def _wait_for_shard_nodes(self) -> None:
        """A shard never moves, so all would stay on the first node of a cluster that is starting."""
        config = self._config
        node_count = min(config.replay.shards, config.collect.workers)
        is_too_small = ray.cluster_resources().get("CPU", 0) < config.collect.workers * config.ray.worker_cpus
        if node_count > 1 and is_too_small and len(self.nodes.get_worker_node_ids("shard")) < node_count:
            # The pending group is also what makes an autoscaler add the nodes.
            demand = ray.util.placement_group([{"CPU": config.ray.worker_cpus}] * node_count, "STRICT_SPREAD")
            try:
                demand.wait(math.ceil(self.wait_seconds))
            finally:
                ray.util.remove_placement_group(demand)
