"""Node selection on a mock cluster, and the loss of a real head on loopback."""

import json
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from commands import ENVIRONMENT
from survivors import SMALL_SARSA, summary_of, whole_checkpoints

from distrl.runtime.runners.runner import Placement

# Ray counts a GPU that torch cannot use. The environment kills the head's GCS in the middle of training.
HEAD_LOSS_SCRIPT = """
import json, os, sys
import psutil, distrl
from toys import Counting
from distrl.runtime.config.loading import load_config
from distrl.runtime.runners.embedded_ray import embedded_ray

os.environ |= {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}
os.environ["RAY_AUTH_TOKEN"] = "users"
with embedded_ray(cpus=2):
    import gymnasium, ray
    from distrl.runtime.runners import cluster

    settings = json.loads(sys.argv[1])
    runner = cluster.ClusterRunner(load_config(settings))
    assert not runner.has_gpu() and "torch cannot use the GPU" in runner.messages[-1]
    (gcs_pid,) = (child.pid for child in psutil.Process().children() if child.name() == "gcs_server")

    class HeadKillingEnv(Counting):
        step_count = 0

        def step(self, action):
            self.step_count += 1
            if self.step_count == 500:
                (learner_reservation,) = ray.util.placement_group_table().values()
                assert learner_reservation["state"] == "CREATED"
                os.kill(gcs_pid, 9)
            return super().step(action)

    gymnasium.register("HeadKilling-v0", HeadKillingEnv)
    cluster._HEAD_ATTEMPT_SECONDS = 1.0
    try:
        distrl.train(settings, out="run")
    except distrl.RunError as error:
        print(error)
print("token:", ray._raylet.AuthenticationTokenLoader.instance().get_raw_token(ignore_auth_mode=True))
"""


@pytest.fixture
def selector(monkeypatch):
    """The driver is on the first of three nodes with two CPUs. An actor's id is its node's."""
    from distrl.runtime.runners import nodes

    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        ports = {
            "a": listener.getsockname()[1],
            "b": listener.getsockname()[1],
            "c": closed_socket.getsockname()[1],
        }
        common = {"Alive": True, "Resources": {"CPU": 2}, "NodeManagerAddress": "127.0.0.1"}
        table = [
            common | {"NodeID": n, "NodeManagerHostname": n, "NodeManagerPort": p} for n, p in ports.items()
        ]
        mock_ray = SimpleNamespace(
            nodes=lambda: table,
            get_runtime_context=lambda: SimpleNamespace(get_node_id=lambda: "a"),
            util=SimpleNamespace(
                placement_group=lambda bundles, **_: SimpleNamespace(wait=bool, bundles=bundles)
            ),
        )
        mock_state = SimpleNamespace(
            actors=lambda actor_id: {"Address": {"NodeID": actor_id}},
            available_resources_per_node=lambda: {node_id: {"CPU": 2} for node_id in ports},
        )
        monkeypatch.setattr(nodes, "ray", mock_ray)
        monkeypatch.setattr(nodes, "state", mock_state)
        monkeypatch.setattr(nodes, "NodeAffinitySchedulingStrategy", lambda node_id, *_, **__: node_id)
        yield nodes.NodeSelector(worker_cpus=1)


def make_actor(node_id):
    return SimpleNamespace(_actor_id=SimpleNamespace(hex=lambda: node_id))


def get_assignment(selector, kind):
    options = [selector.get_actor_options(Placement(kind, index)) for index in range(3)]
    return "".join(option["scheduling_strategy"] for option in options), options[0]["label_selector"]


def test_node_is_excluded_only_for_kind_that_never_worked_there(selector):
    selector.record_success(make_actor("a"), "collector")
    assert selector.exclude_node(make_actor("a"), "collector") is None
    assert selector.exclude_node(make_actor("b"), "collector") == "the node b (127.0.0.1)"
    assert get_assignment(selector, "collector") == ("aca", {"ray.io/node-id": "!in(b)"})
    assert get_assignment(selector, "shard") == ("abc", None)


def test_last_node_is_never_excluded(selector):
    assert [bool(selector.exclude_node(make_actor(n), "shard")) for n in "abc"] == [True, True, False]


def test_replacement_avoids_only_unreachable_node(selector):
    for node_id in "bc":
        selector.avoid_unreachable_node(make_actor(node_id))
    assert get_assignment(selector, "shard") == ("aba", {"ray.io/node-id": "!in(c)"})


def test_learner_reserves_cpus_unless_collectors_need_them(selector):
    assert selector.reserve_learner_cpus(2, worker_count=4).bundles == [{"CPU": 2}]
    assert selector.reserve_learner_cpus(2, worker_count=5) is None
    assert selector.reserve_learner_cpus(3, worker_count=1) is None


def test_head_loss_ends_run_with_checkpoint_and_log(tmp_path):
    settings = SMALL_SARSA | {"runner": "ray", "ray.address": "auto", "env.id": "HeadKilling-v0"}
    settings |= {"collect.envs": 1, "ray.wait_seconds": 200, "max_restarts": 0}
    command = [sys.executable, "-c", HEAD_LOSS_SCRIPT, json.dumps(settings)]
    result = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert "head did not answer" in (tmp_path / "run/train.log").read_text()
    summary = summary_of(tmp_path / "run")
    assert (summary["stopped_by"], summary["events"]) == ("error", {"head_losses": 1})
    assert summary["steps"] > 400 and whole_checkpoints(tmp_path / "run")
    assert "token: users" in result.stdout  # A later run can join the user's cluster.


def test_retried_shard_call_runs_once_and_unavailable_shard_is_not_dead(monkeypatch):
    from ray.exceptions import ActorUnavailableError

    from distrl.runtime.runners import ray_actors

    monkeypatch.setattr(ray_actors, "dedicate_process", lambda: None)
    host = ray_actors.ActorHost(None)
    host.build(lambda: [1, 2, 3])
    assert [host.call_once(call_id, 0, "pop") for call_id in (0, 1, 0, 1, 2)] == [3, 2, 3, 2, 1]
    host.call_once(3, 3, "copy")
    assert list(host._results) == [3]
    error = ActorUnavailableError("ping timeout", None)
    assert [ray_actors._failure(error, is_shard).how for is_shard in (True, False)] == ["lost", "died"]
