"""Many machines, and runs that survive: python benchmarks/cluster.py SECTION...

quality     three nodes against one machine, over five seeds                      3 minutes, as root
nodes       a node is killed, one joins, one is cut off, a second run shares      4 minutes, as root
faults      a node lacks a library, a shard pauses, a node and the head die      5 minutes, as root
weights     bytes that reach a node for each policy version                       1 minute, as root
roles       each part of a run is killed in turn                                  1 minute
kills       the whole run is killed at 20 random moments                          4 minutes
checkpoint  the longest pause in training while a large replay is saved           1 minute
workers     16 workers against one, with an environment that sleeps               2 minutes
memory      growth over half an hour with a full replay                           32 minutes
"""

import argparse
import json
import random
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import psutil
from harness import TEST_EPISODES, distrl_command, over_seeds, report, train_and_score
from namespaces import ADDRESS, Machine, parts_among, ray_cluster
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distrl

HERE = Path(__file__).parent
SOLVED = -200
SLOW = "env.id=slow_pendulum:make"
LIBRARY_TASK = """
import sys, slow_pendulum

def make():
    sys.path.append("/tmp/site-packages")
    import simulator_library
    return slow_pendulum.make()
"""


class Training:
    """`distrl train pendulum-ddpg`, here or on a cluster's head, where only it can see the environment."""

    def __init__(self, folder: Path, *assignments: str, head: Machine | None = None) -> None:
        self.path = folder / "run"
        folder.mkdir(exist_ok=True)
        shutil.copy(HERE / "slow_pendulum.py", folder)
        command = distrl_command("train", "pendulum-ddpg", *assignments, "--out=run", "--resume-if-exists")
        if head:
            command.append(f"ray.address={ADDRESS}")
            self.process = head.start(*command, folder=f"/tmp/{folder.name}", stdout=subprocess.DEVNULL)
        else:
            self.process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        self._entered = bool(head)

    def family(self) -> list[psutil.Process]:
        """The driver comes first."""
        process = psutil.Process(self.process.pid)
        return [process, *process.children(recursive=True)][self._entered :]

    def curve(self, tag: str) -> list:
        if not self.path.exists():
            return []
        events = EventAccumulator(str(self.path), size_guidance={"scalars": 0}).Reload()
        return events.Scalars(tag) if tag in events.Tags()["scalars"] else []

    def last(self, tag: str) -> float:
        return max((point.value for point in self.curve(tag)), default=0)

    def wait_until(self, condition: Callable[[], object], every_seconds: float = 0.5) -> None:
        while not condition():
            if self.process.poll() is not None:
                raise SystemExit(f"The run ended early, with {self.process.returncode}.")
            time.sleep(every_seconds)

    def learn(self, updates: int) -> None:
        goal = self.last("run/updates") + updates
        self.wait_until(lambda: self.last("run/updates") >= goal)

    def end(self, by: signal.Signals | None = None) -> dict:
        if by:
            self.family()[0].send_signal(by)
        if self.process.wait() != (128 + by if by else 0):
            raise SystemExit(f"The run ended with {self.process.returncode}.")
        return json.loads((self.path / "summary.json").read_text())

    def score(self, seed: int = 0) -> float:
        """Of the last policy: the best might be from before whatever the run has been through."""
        policy, plain = self.path / "latest.msgpack", {"env.id": "Pendulum-v1"}
        return distrl.evaluate(policy, plain, episodes=TEST_EPISODES, seed=1000 + seed)["return_mean"]


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def quality() -> None:
    shape = ["collect.workers=3", "collect.envs=6", "replay.shards=3"]

    def on_nodes(seed: int) -> dict[str, float]:
        run = Training(head.scratch / f"seed{seed}", *shape, f"seed={seed}", head=head)
        seconds = run.end()["seconds"]
        scores = distrl.evaluate(run.path, episodes=TEST_EPISODES, seed=1000 + seed)
        return {"seconds": seconds, "return": scores["return_mean"]}

    print("One machine")
    alone = over_seeds(lambda seed: train_and_score("pendulum-ddpg", seed, shape), range(5))["return"]
    print("Three nodes")
    with ray_cluster(1, 1, 1) as cluster:
        head = cluster.nodes[0]
        together = over_seeds(on_nodes, range(5))["return"]
    report("Return on three nodes, less that on one machine", together - alone, at_least=-10)


def nodes() -> None:
    def show(moment: str) -> None:
        places = [(node.count("Collector"), node.count("Shard")) for node in living]
        print(f"  {time.monotonic() - started:3.0f} s  {moment}; (collectors, shards) by node: {places}")

    shape = [SLOW, "collect.workers=6", "collect.envs=2", "replay.shards=3", "eval.source=none"]
    with ray_cluster(2, 2, 2) as cluster:
        head, second, third = living = list(cluster.nodes)
        started = time.monotonic()
        endless = ["stop.steps=1000000000", "agent.exploration.steps=9600", "checkpoint.every_seconds=5"]
        run = Training(head.scratch / "first", *shape, *endless, head=head)
        run.learn(500)
        show("training")
        report("Nodes that hold a shard", sum(node.count("Shard") > 0 for node in living), at_least=3)
        living.remove(third)
        third.close()
        run.wait_until(lambda: run.last("events/shortages"))
        run.learn(500)
        show("the third node was killed")
        living.append(joiner := cluster.add_node(4))
        run.wait_until(lambda: joiner.count("Collector") == 2)
        run.learn(500)
        show("a node joined")
        other = Training(head.scratch / "second", SLOW, "stop.steps=2000", "eval.source=none", head=head)
        show(f"a second run took {other.end()['steps']} steps beside it")
        cluster.cut_off(second, 30)
        run.wait_until(lambda: sum(node.count("Collector") for node in living) == 6)
        run.learn(2000)
        show("the second node was cut off for 30 s")
        print(f"  events: {run.end(signal.SIGTERM)['events']}")
        report("Return after all that", run.score(), at_least=SOLVED)


def faults() -> None:
    def add_node(cpus: int, has_library: bool = True) -> Machine:
        node = cluster.add_node(cpus)
        if has_library:
            (node.scratch / "site-packages").mkdir()
            (node.scratch / "site-packages/simulator_library.py").touch()
        return node

    def find_shard() -> psutil.Process:
        processes = [child for node in workers for child in psutil.Process(node.pid).children(recursive=True)]
        return parts_among(processes, "Shard")[0]

    shape = ["env.id=library_task:make", "collect.workers=2", "collect.envs=2", "agent.replay_ratio=2"]
    shape += ["eval.source=none", "stop.steps=1000000000", "checkpoint.every_seconds=3600"]
    with ray_cluster(0) as cluster:
        head, driver_node, workers = cluster.nodes[0], add_node(0), [add_node(1)]
        (directory := driver_node.scratch / "a").mkdir()
        (directory / "library_task.py").write_text(LIBRARY_TASK)
        run = Training(directory, *shape, head=driver_node)
        run.learn(10)
        add_node(1, has_library=False)
        run.wait_until(lambda: run.last("events/node_exclusions"))
        workers.append(add_node(2))
        run.wait_until(lambda: workers[1].count("Collector"))
        run.learn(10)
        print("  training continued after a node without the library joined")

        (shard := find_shard()).suspend()
        time.sleep(75)
        shard.resume()
        run.learn(10)
        report("Shard restarts after a pause of 75 s", run.last("events/shard_restarts"), at_most=0)

        collector_restarts = run.last("events/collector_restarts")
        workers.pop(0).close()
        run.wait_until(lambda: run.last("events/shard_restarts") and workers[0].count("Collector") == 2)
        run.learn(10)
        restart_count = (
            run.last("events/collector_restarts") - collector_restarts + run.last("events/shard_restarts")
        )
        report("Restarts for the collector and the shard of a killed node", restart_count, at_most=2)

        head.close()
        kill_time, exit_code = time.monotonic(), run.process.wait()
        summary = json.loads((run.path / "summary.json").read_text())
        print(f"  without its head, the run exited with {exit_code}; events: {summary['events']}")
        report("Seconds from the head's loss to the exit", time.monotonic() - kill_time, at_most=55)
        checkpoint_count = len(list(run.path.glob("checkpoints/*/replay.msgpack")))
        report("Complete checkpoints", checkpoint_count, at_least=1)


def weights() -> None:
    large = ["agent.network.hidden=[512,512]", "agent.warmup_steps=200", "agent.replay_ratio=1"]
    with ray_cluster(0, 4) as cluster:
        head, node = cluster.nodes
        run = Training(head.scratch / "a", SLOW, *large, "collect.workers=4", "stop.seconds=15", head=head)
        run.end()
        latest = run.path / "latest.msgpack"
        # The shard, and so the learner's batches, leave this node; only weights and calls arrive.
        copies = node.received_bytes() / latest.stat().st_size / run.last("policy/version")
        report("Copies of each version that reach a node with four workers", copies, at_most=1.1)


def roles() -> None:
    shape = [SLOW, "env.kwargs.step_seconds=0.001", "collect.workers=2", "replay.shards=2"]
    with scratch() as folder:
        run = Training(folder, *shape, "stop.steps=64000", "checkpoint.every_seconds=2", "eval.episodes=4")
        run.wait_until(lambda: any(run.path.glob("checkpoints/*/replay.msgpack")))
        for name in ("Collector", "Shard", "PolicyServer", "Evaluator", "Learner"):
            run.learn(100)
            parts_among(run.family(), name)[0].kill()
        print(f"  events: {run.end()['events']}")
        report("Return after each part was killed", run.score(), at_least=SOLVED)


def kills() -> None:
    def newest() -> Path | None:
        return max(run.path.glob("checkpoints/0*"), default=None)

    def unfinished() -> bool:
        return not (newest() / "replay.msgpack").exists()

    chance, amid_checkpoint = random.Random(0), 0
    shape = [SLOW, "env.kwargs.step_seconds=0.001", "stop.steps=64000", "checkpoint.every_seconds=0.3"]
    shape += ["eval.source=none", "log.every_seconds=0.2"]
    with scratch() as folder:
        for kill in range(20):
            run = Training(folder, *shape, f"collect.workers={chance.randint(1, 2)}")
            before = newest()
            if kill % 5 == 4:
                time.sleep(chance.uniform(0, 6))  # While it starts and restores.
            else:
                run.wait_until(lambda before=before: newest() != before, 0.01)
                time.sleep(chance.uniform(0, 1.5))
                if kill % 2:
                    run.wait_until(unfinished, 0.0005)
            for process in run.family():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            run.process.wait()
            amid_checkpoint += newest() != before and unfinished()
        run = Training(folder, *shape)
        summary = run.end()
        curve = run.curve("policy/version")
        print(f"  {amid_checkpoint} of 20 kills fell within a checkpoint; events: {summary['events']}")
        report("Steps back in the curves", sum(a.step > b.step for a, b in pairwise(curve)), at_most=0)
        report("Return after 20 kills", run.score(), at_least=SOLVED)


def checkpoint() -> None:
    shape = ["env.id=slow_pendulum:wide", "agent.replay_ratio=0.25", "replay.capacity=250000"]
    shape += ["eval.source=none", "log.every_seconds=0.05", "agent.observation_scale=none"]
    with scratch() as folder:
        run = Training(folder, *shape, "stop.steps=1000000000", "checkpoint.every_seconds=30")
        run.wait_until(lambda: any(run.path.glob("checkpoints/*/replay.msgpack")))
        megabytes = sum(page.stat().st_size for page in run.path.glob("checkpoints/pages/*")) / 1e6
        time.sleep(3)
        signalled = time.monotonic()
        run.end(signal.SIGTERM)
        exit_seconds = time.monotonic() - signalled
        saved = run.curve("run/checkpoint_seconds")[0]
        during = [
            p for p in run.curve("run/updates") if -saved.value - 0.2 <= p.wall_time - saved.wall_time <= 0
        ]
        advances = [b.wall_time for a, b in pairwise(during) if b.value > a.value]
        edges = [during[0].wall_time, *advances, saved.wall_time]
        report("Megabytes of replay saved", megabytes)
        report("Seconds that the checkpoint took", saved.value)
        report("Longest pause in updates meanwhile, in seconds", max(b - a for a, b in pairwise(edges)))
        report("Seconds from SIGTERM, 3 s later, to the exit", exit_seconds)


def workers() -> None:
    def steps_per_second(count: int) -> float:
        shape = [SLOW, f"collect.workers={count}", "collect.envs=1", "eval.source=none"]
        with scratch() as folder:
            run = Training(folder, *shape, "stop.seconds=40")
            run.end()
            # Past the start, when not every worker is up yet.
            first, *_, last = [point for point in run.curve("run/seconds") if point.value > 15]
            return (last.step - first.step) / (last.value - first.value)

    rates = {count: steps_per_second(count) for count in (1, 16)}
    report("Steps/s of one worker", rates[1])
    report("Steps/s of 16 workers", rates[16])
    report("Their ratio", rates[16] / rates[1], at_least=14)


def memory() -> None:
    def megabytes() -> float:
        """Pages that processes share count once. Files' pages are the kernel's cache, and do not count."""
        files = [Path(f"/proc/{process.pid}/smaps_rollup") for process in run.family()]
        lines = [line.split() for file in files for line in file.read_text().splitlines()]
        return sum(int(line[1]) for line in lines if line[0] in ("Pss_Anon:", "Pss_Shmem:")) / 1e3

    shape = [SLOW, "env.kwargs.step_seconds=0.004", "collect.workers=2", "collect.envs=4"]
    shape += ["replay.capacity=10000", "agent.replay_ratio=4", "eval.every_steps=50000", "eval.episodes=4"]
    with scratch() as folder:
        run = Training(folder, *shape, "stop.seconds=3600", "checkpoint.every_seconds=30")
        run.wait_until(lambda: run.last("replay/steps") > 9_900)
        sizes = []
        for _ in range(60):
            time.sleep(30)
            sizes.append(megabytes())
        run.end(signal.SIGTERM)
    first, last = statistics.mean(sizes[:2]), statistics.mean(sizes[-2:])
    report("Megabytes in all its processes, once the replay is full", first)
    report("Growth in 30 minutes, %", 100 * (last / first - 1), at_most=2)


if __name__ == "__main__":
    sections = {
        f.__name__: f for f in (quality, nodes, faults, weights, roles, kills, checkpoint, workers, memory)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="+", choices=sections)
    for name in parser.parse_args().sections:
        sections[name]()
