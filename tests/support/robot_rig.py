"""A gateway with no learner behind it, and a link that misbehaves on demand."""

import json
import os
import selectors
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from toys import Counting

from distrl.core import network
from distrl.core.snapshot import Exploration, Head, Model, Snapshot
from distrl.robot import Spaces
from distrl.runtime.robots.gateway import Gateway
from distrl.runtime.robots.identity import Identity
from distrl.runtime.robots.journal import Journal, read_journal
from distrl.runtime.robots.settings import RobotSettings

SPACES = Spaces.of(Counting.observation_space, Counting.action_space)
# On a loaded machine, any step can take long enough to be dropped as a stall.
NO_STALLS = ("--step-timeout-seconds", 600)


def constant_policy(output=0.25, spaces=SPACES, version=0, head="action", **exploration):
    bias = np.array(output, np.float32).reshape(-1)
    weights = {
        "out.weight": np.zeros((len(spaces.observations.low), len(bias)), np.float32),
        "out.bias": bias,
    }
    choices = (len(bias),) if head == "scores" else ()
    model = Model((network.dense("out", "vector", len(bias)),), weights, Head(head, choices=choices), None)
    return Snapshot(spaces, model, Exploration(**exploration), version)


class Learner:
    def __init__(self, run, spaces=SPACES, **settings):
        self.run, self.pairing, self.news = run, run / "pairing.json", []
        self.journal = Journal(run, self.news.append)
        self.journal.spaces = spaces
        settings = RobotSettings(**{"listen": "127.0.0.1:0", "policy_every_seconds": 0.001} | settings)
        self.gateway = Gateway(
            settings, Identity(run), self.journal, bool, lambda _, text: self.news.append(text)
        )
        self.offer = self.gateway.offer

    def close(self):
        self.gateway.close()
        self.journal.close()


def journalled(run):
    """Every step's columns, with the vectors that it began and ended on as `before` and `after`."""
    tables = []
    for record in read_journal(run):
        chunk = record.batch().chunk()
        vectors = {end: chunk.observations["vector"][chunk.steps[end]] for end in ("before", "after")}
        tables.append(chunk.steps | vectors)
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def counted(steps, length=5):
    """The episode and step that `Counting` observes after each of its first steps."""
    return [[step // length, step % length + 1] for step in range(steps)]


class Relay:
    """Stands between robots and a gateway. It cuts each connection after `budget()` bytes, and passes
    nothing while `is_frozen`."""

    def __init__(self, learner, budget=lambda: 1 << 60):
        self.budget, self.is_frozen, self.connections = budget, False, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._target = ("127.0.0.1", int(learner.gateway.address.rpartition(":")[2]))
        self.pairing = edited_pairing(learner.pairing, address=f"127.0.0.1:{self._listener.getsockname()[1]}")
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.is_frozen = False
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._pump, args=self._listener.accept()[:1], daemon=True).start()

    def _pump(self, near):
        self.connections += 1
        left = self.budget()
        with (
            suppress(OSError),
            near,
            socket.create_connection(self._target) as far,
            selectors.DefaultSelector() as ready,
        ):
            ready.register(near, selectors.EVENT_READ, far)
            ready.register(far, selectors.EVENT_READ, near)
            while True:
                for key, _ in ready.select():
                    while self.is_frozen:
                        time.sleep(0.01)
                    if not (data := key.fileobj.recv(min(left, 1 << 16))):
                        return
                    key.data.sendall(data)
                    left -= len(data)


def edited_pairing(pairing, **changes):
    edited = pairing.with_name("edited.json")
    edited.write_text(json.dumps(json.loads(pairing.read_text()) | changes))
    edited.chmod(0o600)
    return edited


@contextmanager
def robot_process(*arguments, python=sys.executable, **options):
    command = [python, "-m", "distrl.robot", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    with subprocess.Popen(
        command, text=True, stderr=subprocess.PIPE, **{"env": environment} | options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_robot(*arguments, **options):
    """Its exit code and what it said."""
    with robot_process(*arguments, **options) as process:
        said = process.communicate(timeout=240)[1]
    return process.returncode, said
