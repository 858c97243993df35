import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from commands import ENVIRONMENT, curves, is_alive, start_distrl, wait_until

import distrl

OWN_ENV = """
import gymnasium, odd_envs
gymnasium.register("Mine-v0", entry_point=odd_envs.AtHome)
"""


def is_loopback(address):
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def test_a_private_ray_runs_the_users_module_and_ctrl_c_leaves_only_the_run(tmp_path):
    (tmp_path / "my_robot.py").write_text(OWN_ENV)
    run, log = tmp_path / "run", tmp_path / "run" / "train.log"
    settings = ["env.id=my_robot:Mine-v0", f"env.kwargs.home={Path.home()}", "stop.seconds=600", "device=cpu"]
    stray_cluster = ENVIRONMENT | {"RAY_ADDRESS": "127.0.0.1:9"}
    with start_distrl(
        "train", "ddpg", *settings, "--out", run, cwd=tmp_path, env=stray_cluster, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: log.exists() and "evaluation at" in log.read_text("utf-8"))
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            sockets = [socket for member in family if is_alive(member) for socket in member.net_connections()]
            (server,) = (member for member in family if member.name() == "gcs_server")
            assert (
                server.environ()["RAY_AUTH_MODE"] == "token" and len(server.environ()["RAY_AUTH_TOKEN"]) == 64
            )
        finally:
            os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        assert process.wait(120) == 130, process.stderr.read()
    assert any(socket.status == "LISTEN" for socket in sockets)
    assert all(is_loopback(end.ip) for socket in sockets for end in (socket.laddr, socket.raddr) if end)
    wait_until(lambda: not any(map(is_alive, family)), seconds=10)
    assert json.loads((run / "summary.json").read_text())["stopped_by"] == "SIGINT"
    assert distrl.load_policy(run).snapshot.version > 0 and curves(run)["eval/return_mean"]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_many_workers_keep_the_ratio_get_new_weights_learn_and_contact_nobody(tmp_path):
    program = """
import sys, distrl, gymnasium, ray  # Imported first, as a user's program may.
from toys import Aim
gymnasium.register("OnlyHere-v0", entry_point=lambda: Aim())
overrides = {"env.id": "OnlyHere-v0", "collect.workers": 3, "replay.shards": 2, "replay.prioritised": True}
distrl.train("pendulum-ddpg", overrides | {"device": "cpu", "stop.steps": 30_000}, out=sys.argv[1])
"""
    trace = tmp_path / "trace"
    watch = [
        "strace",
        "-f",
        "-qq",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto",
        "-e",
        "signal=none",
        "-o",
        trace,
    ]
    subprocess.run([*watch, sys.executable, "-c", program, tmp_path / "run"], env=ENVIRONMENT, check=True)
    addresses = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text())
    assert addresses and all(map(is_loopback, addresses))

    summary, found = json.loads((tmp_path / "run" / "summary.json").read_text()), curves(tmp_path / "run")
    assert summary["updates"] * 128 / (summary["steps"] - 800) == pytest.approx(32, rel=0.01)
    assert summary["best"]["metrics"]["miss"] < 0.3
    assert found["policy/lag_versions"][-1][1] < found["policy/version"][-1][1] / 2
    assert found["replay/wire_compression"][-1][1] > 1


def test_ray_start_failure_is_one_message_and_keeps_logs(tmp_path, monkeypatch):
    from distrl.runtime.runners import embedded_ray

    def fail_to_start(_temp_dir, **options):
        variables.update(os.environ)
        Path(_temp_dir, "session_1/logs").mkdir(parents=True)
        Path(_temp_dir, "session_1/logs/raylet.err").write_text("cause")
        raise Exception("The current node timed out during startup.")

    variables = {}
    monkeypatch.setenv("PYTHONWARNINGS", "error")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(embedded_ray, "init_ray", fail_to_start)
    pattern = f"Ray failed to start: The current node timed out during startup. Ray's logs are in {tmp_path}"
    with pytest.raises(distrl.RunError, match=re.escape(pattern)), embedded_ray.embedded_ray(cpus=1):
        pass
    assert [path.read_text() for path in tmp_path.rglob("raylet.err")] == ["cause"]
    assert (variables["PYTHONWARNINGS"], variables["RAY_memory_monitor_refresh_ms"]) == ("", "0")
