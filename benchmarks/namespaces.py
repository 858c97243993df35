"""A Ray cluster on one Linux machine, for root. Each node has its own network, processes and /tmp, and the
switch that joins them has no route out."""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

_NETWORK = "10.77.0"
ADDRESS = f"{_NETWORK}.1:6379"


def parts_among(processes: list[psutil.Process], part: str) -> list[psutil.Process]:
    """The living ones that are such a part of a run, such as a `Collector`."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.name().startswith(f"ray::{part}"[:15]) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


class Machine:
    """`scratch` is what it sees as /tmp, which is also its home."""

    def __init__(self, scratch: Path, token: str) -> None:
        self.scratch = scratch
        scratch.mkdir()
        # With this file and these variables, Ray contacts no metadata service and sends no statistics.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
        self._environment = os.environ | {
            "HOME": "/tmp",
            "TMPDIR": "/tmp",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
        }
        boot = 'mount --bind "$0" /tmp && ip link set lo up && echo && cat'
        self._process = subprocess.Popen(
            ["unshare", "--net", "--pid", "--kill-child", "--mount-proc", "bash", "-c", boot, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self._process.stdout.readline():
            raise SystemExit("Namespaces need Linux and root.")
        self.pid = psutil.Process(self._process.pid).children()[0].pid

    def start(self, *command: object, folder: str = "/tmp", **options) -> subprocess.Popen:
        enter = ["nsenter", f"--target={self.pid}", "--net", "--pid", "--mount", "env", f"--chdir={folder}"]
        return subprocess.Popen([*enter, *map(str, command)], env=self._environment, text=True, **options)

    def run(self, *command: object) -> None:
        process = self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate()[0]
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{output}")

    def count(self, part: str) -> int:
        return len(parts_among(psutil.Process(self.pid).children(recursive=True), part))

    def received_bytes(self) -> int:
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if "eth0:" in line)

    def close(self) -> None:
        """Every process on it is killed at once."""
        self._process.kill()
        self._process.communicate()


class Cluster:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._token = stack, secrets.token_hex(32)
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.nodes: list[Machine] = []
        self._switch = self._machine("switch")
        self._switch.run("ip", "link", "add", "switch", "up", "type", "bridge")

    def add_node(self, cpus: int) -> Machine:
        """The first is the head."""
        number = len(self.nodes)
        node, ip = self._machine(f"node{number}"), f"{_NETWORK}.{number + 1}"
        ends = ["name", f"port{number}", "netns", self._switch.pid, "type", "veth", "peer", "eth0", "netns"]
        subprocess.run(["ip", "link", "add", *map(str, [*ends, node.pid])], check=True)
        self._switch.run("ip", "link", "set", f"port{number}", "master", "switch", "up")
        node.run("ip", "address", "add", f"{ip}/24", "dev", "eth0")
        node.run("ip", "link", "set", "eth0", "up")
        joining = [f"--address={ADDRESS}"] if number else ["--head", "--include-dashboard=false"]
        sizes = [f"--num-cpus={cpus}", "--object-store-memory=300000000"]
        node.run(Path(sys.executable).with_name("ray"), "start", f"--node-ip-address={ip}", *joining, *sizes)
        self.nodes.append(node)
        return node

    def cut_off(self, node: Machine, seconds: float) -> None:
        """Its packets vanish, and neither side is told."""
        port = f"port{self.nodes.index(node)}"
        self._switch.run("ip", "link", "set", port, "nomaster")
        time.sleep(seconds)
        self._switch.run("ip", "link", "set", port, "master", "switch")

    def _machine(self, name: str) -> Machine:
        return self._stack.enter_context(closing(Machine(self._folder / name, self._token)))


@contextmanager
def ray_cluster(*cpus: int) -> Iterator[Cluster]:
    """With a node for each number of CPUs."""
    with ExitStack() as stack:
        cluster = Cluster(stack)
        for count in cpus:
            cluster.add_node(count)
        yield cluster
