"""Which of a cluster's nodes each kind of actor can use, and the CPUs that the learner reserves."""

import socket
import time
from collections import defaultdict
from typing import Any

import ray
from ray._private import state
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distrl.runtime.runners.runner import Kind, Placement

_NODE_LABEL = "ray.io/node-id"
_CONNECT_SECONDS = 2.0
_AVOID_SECONDS = 60.0  # By then Ray has declared an unreachable node dead, or it is back.
_GPU_PROBE_SECONDS = 120.0
_RESERVATION_SECONDS = 5.0


class NodeSelector:
    """Only collectors and a GPU learner need resources to start. Collectors that are waiting for a CPU would
    otherwise take the one of a lost shard or learner, and the run would stand still."""

    def __init__(self, worker_cpus: float) -> None:
        self._worker_cpus = worker_cpus
        self._driver_node_id = self._learner_node_id = ray.get_runtime_context().get_node_id()
        self._excluded_ids: defaultdict[Kind, set[str]] = defaultdict(set)
        self._unreachable_times: dict[str, float] = {}
        self._working_actor_ids: defaultdict[Kind, set[str]] = defaultdict(set)

    def get_actor_options(self, placement: Placement) -> dict[str, Any]:
        """Collectors and shards are assigned round-robin in the same order, so they meet. The learner and
        the policy server stay with the driver, whose loss ends the run anyway, unless a GPU is elsewhere."""
        node_id = self._learner_node_id if placement.gpu else self._driver_node_id
        avoided_ids = set(self._excluded_ids[placement.kind])
        if placement.kind not in ("learner", "policy server"):
            node_ids = self.get_worker_node_ids(placement.kind)
            unreachable_ids = self._get_unreachable_ids()
            if reachable_ids := [i for i in node_ids if i not in unreachable_ids]:
                node_id = reachable_ids[placement.number % len(reachable_ids)]
            avoided_ids |= unreachable_ids if reachable_ids else set()
        is_collector = placement.kind == "collector"
        can_spill = is_collector or placement.gpu
        return {
            "num_cpus": self._worker_cpus if is_collector else 0,
            "memory": 1024,  # Ray ignores the affinity of an actor that asks for nothing.
            "scheduling_strategy": NodeAffinitySchedulingStrategy(
                node_id, True, _spill_on_unavailable=can_spill
            ),
            "label_selector": {_NODE_LABEL: f"!in({','.join(sorted(avoided_ids))})"} if avoided_ids else None,
        }

    def get_worker_node_ids(self, kind: Kind) -> list[str]:
        """Those that can hold a collector. First comes the learner's likely node, which so gets shard 0."""
        ranked = sorted(
            ("GPU" not in node["Resources"], node["NodeID"] != self._driver_node_id, node["NodeID"])
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU", 0) >= self._worker_cpus
        )
        return [node_id for *_, node_id in ranked if node_id not in self._excluded_ids[kind]]

    def count_excluded_nodes(self, kind: Kind) -> int:
        return len(self._excluded_ids[kind])

    def record_success(self, actor: Any, kind: Kind) -> None:
        self._working_actor_ids[kind].add(actor._actor_id.hex())

    def exclude_node(self, actor: Any, kind: Kind) -> str | None:
        """Exclude the failed actor's node for `kind`, and return its name.

        Returns None if the failure is not the node's: `kind` has worked on it, or no other node is left.
        """
        node = _get_actor_node(actor._actor_id.hex())
        if not node or not set(self.get_worker_node_ids(kind)) - {node["NodeID"]}:
            return None
        if node["NodeID"] in map(_get_actor_node_id, self._working_actor_ids[kind]):
            return None
        self._excluded_ids[kind].add(node["NodeID"])
        return _describe_node(node)

    def avoid_unreachable_node(self, actor: Any) -> None:
        """Ray takes half a minute to declare a node dead, and schedules actors on it meanwhile."""
        node = _get_actor_node(actor._actor_id.hex())
        if not node or not node["Alive"] or node["NodeID"] == self._driver_node_id:
            return
        if node["NodeID"] not in self._get_unreachable_ids():
            address = node["NodeManagerAddress"], node["NodeManagerPort"]
            try:
                socket.create_connection(address, _CONNECT_SECONDS).close()
            except OSError:
                self._unreachable_times[node["NodeID"]] = time.monotonic()

    def find_usable_gpu(self) -> tuple[bool, list[str]]:
        """Whether torch can use a free GPU, and a message for each node where it cannot.

        Ray counts GPUs through NVML, which also sees those that the installed torch does not support.
        """
        free_resources, messages = state.available_resources_per_node(), []
        nodes = [node for node in ray.nodes() if free_resources.get(node["NodeID"], {}).get("GPU", 0) >= 1]
        for node in sorted(nodes, key=lambda node: node["NodeID"] != self._driver_node_id):
            if error := _probe_gpu(node["NodeID"]):
                self._excluded_ids["learner"].add(node["NodeID"])
                messages.append(f"torch cannot use the GPU of {_describe_node(node)}: {error}")
            else:
                self._learner_node_id = node["NodeID"]
                return True, messages
        return False, messages

    def reserve_learner_cpus(self, cpu_count: int, worker_count: int) -> Any:
        """A placement group that keeps other actors off the learner's cores, or None if that would leave one
        of this run's collectors without a CPU. The learner stays outside it, and so never waits for it."""
        free_cpus = {i: free.get("CPU", 0) for i, free in state.available_resources_per_node().items()}
        free_cpus[self._learner_node_id] = free_cpus.get(self._learner_node_id, 0) - cpu_count
        collector_capacity = sum(int(count / self._worker_cpus) for count in free_cpus.values())
        if free_cpus[self._learner_node_id] < 0 or collector_capacity < worker_count:
            return None
        selector = {_NODE_LABEL: self._learner_node_id}
        group = ray.util.placement_group([{"CPU": cpu_count}], bundle_label_selector=[selector])
        group.wait(_RESERVATION_SECONDS)
        return group

    def _get_unreachable_ids(self) -> set[str]:
        oldest_time = time.monotonic() - _AVOID_SECONDS
        return {node_id for node_id, since in self._unreachable_times.items() if since > oldest_time}


def _get_actor_node_id(actor_id: str) -> str | None:
    return state.actors(actor_id).get("Address", {}).get("NodeID")


def _get_actor_node(actor_id: str) -> dict[str, Any] | None:
    node_id = _get_actor_node_id(actor_id)
    return next((node for node in ray.nodes() if node["NodeID"] == node_id), None)


def _describe_node(node: dict[str, Any]) -> str:
    return f"the node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"


def _probe_gpu(node_id: str) -> str | None:
    """The error of a small computation on the node's GPU, if there is one."""

    def run_kernel() -> str | None:
        try:
            import torch

            torch.ones(1, device="cuda").add_(1).item()
        except Exception as error:
            return str(error).strip().partition("\n")[0] or type(error).__name__
        return None

    # With max_calls=1 the process exits, and frees the GPU's memory.
    task: Any = ray.remote(num_cpus=0, num_gpus=1, max_calls=1, max_retries=0)(run_kernel)
    result = task.options(label_selector={_NODE_LABEL: node_id}).remote()
    try:
        return ray.get(result, timeout=_GPU_PROBE_SECONDS)
    except RayError as error:
        ray.cancel(result, force=True)
        return f"the test ended with {type(error).__name__}"
