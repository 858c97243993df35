"""Real robots, in real time: python benchmarks/robot.py SECTION...

delivery   loss, delay, an outage and a kill of each side; every step once           2 minutes, as root
deadlines  500 Hz through an outage, beside an empty loop; start-up and memory       80 seconds, as root
weights    from a new policy at the learner to the first step on it, on loopback     1 minute
fleet      32 robots at 50 Hz on one gateway                                         90 seconds
pendulum   five robots, each alone with a learner of its own, learn Pendulum-v1      4 minutes

The first two need Debian's nftables, vde-switch and vde-wirefilter.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import psutil
from harness import TEST_EPISODES, distrl_command, over_seeds, report
from namespaces import Machine
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distrl
from distrl.robot import Options, Robot, Spaces
from distrl.robot.loop import Pace
from distrl.runtime.robots.gateway import Gateway
from distrl.runtime.robots.journal import read_journal

HERE = Path(__file__).parent
CONFIG = "robot-pendulum"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
# A learner stands for another machine here, so it gives way to the robots.
GIVING_WAY = ["chrt", "--batch", "0", "nice", "-n", "10"]
LEARNER_IP, ROBOT_IP = "10.78.0.1", "10.78.0.2"


def robot_command(pairing: object, env: str, *more: object) -> list[str]:
    return [sys.executable, "-m", "distrl.robot", str(pairing), "--env", env, *map(str, more)]


def wait_for(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("Something that was waited for did not happen.")
        time.sleep(0.05)


def curves(run: Path) -> dict[str, list[float]]:
    events = EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
    return {tag: [point.value for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


@contextmanager
def scratch() -> Iterator[tuple[Path, ExitStack]]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        yield Path(folder), stack


def spawn(stack: ExitStack, command: list[str]) -> subprocess.Popen:
    process = stack.enter_context(subprocess.Popen(command, cwd=HERE, **QUIET))
    stack.callback(process.kill)
    return process


class Wifi:
    """A learner's machine and a robot's, joined by a link that delays and loses packets both ways."""

    def __init__(self, folder: Path, stack: ExitStack, delay_ms: int, loss_percent: int) -> None:
        self.learner, self.robot, self._air = (
            stack.enter_context(closing(Machine(folder / name, "unused")))
            for name in ("learner", "robot", "air")
        )
        self.run = self.learner.scratch / "run"
        for side, (machine, ip) in enumerate([(self.learner, LEARNER_IP), (self.robot, ROBOT_IP)]):
            ends = f"port{side} netns {self._air.pid} type veth peer eth0 netns {machine.pid}"
            subprocess.run(["ip", "link", "add", "name", *ends.split()], check=True)
            self._in_air(
                f"ip link add bridge{side} up type bridge && ip tuntap add tap{side} mode tap && "
                f"for link in port{side} tap{side}; do ip link set $link master bridge{side} up; done"
            )
            machine.run("sh", "-c", f"ip address add {ip}/24 dev eth0 && ip link set eth0 up")
            rule = f"iifname eth0 numgen random mod 100 < {loss_percent} drop" if loss_percent else ""
            machine.run(
                "nft", f"table ip wifi {{ chain loss {{ type filter hook input priority 0; {rule}\n}}\n}}"
            )
        self._in_air("vde_switch --daemon --hub --tap tap0 --sock /tmp/hub </dev/null >/tmp/hub.log 2>&1")
        wire = f"sleep infinity | wirefilter -v /tmp/hub:tap://tap1 -d {delay_ms}"
        self._in_air(f"setsid -f sh -c '{wire}' </dev/null >/tmp/wire.log 2>&1")

    def train(self, *assignments: str) -> subprocess.Popen:
        settings = ["runner=local", f"robot.listen={LEARNER_IP}:7700", "stop.seconds=600", *assignments]
        command = distrl_command("train", CONFIG, *settings, "--out", "/tmp/run", "--resume-if-exists")
        learner = self.learner.start(*GIVING_WAY, *command, **QUIET)
        wait_for((self.run / "pairing.json").exists)
        shutil.copy(self.run / "pairing.json", self.robot.scratch)
        return learner

    def start_robot(self, env: str, *more: object) -> subprocess.Popen:
        return self.robot.start(*robot_command("/tmp/pairing.json", env, *more), folder=str(HERE), **QUIET)

    def black_out(self, seconds: float) -> None:
        """Packets vanish, and neither side is told."""
        self._in_air("ip link set tap0 nomaster")
        time.sleep(seconds)
        self._in_air("ip link set tap0 master bridge0")

    def _in_air(self, script: str) -> None:
        self._air.run("sh", "-c", script)


def kill(entered: subprocess.Popen) -> None:
    psutil.Process(entered.pid).children()[0].kill()
    entered.wait()


def delivery() -> None:
    with scratch() as (folder, stack):
        wifi = Wifi(folder, stack, delay_ms=100, loss_percent=5)
        log = wifi.robot.scratch / "taken"
        tally = ["robot_probes:Tally", "--hz", 50, "--offline-seconds", 60, "env.kwargs.log=/tmp/taken"]
        learner = wifi.train("checkpoint.every_seconds=10")
        robot = wifi.start_robot(*tally, "env.kwargs.life=1")
        wait_for(lambda: log.exists() and log.stat().st_size)
        time.sleep(10)
        wifi.black_out(30)
        time.sleep(10)
        kill(learner)
        time.sleep(3)  # The robot is killed too, with these seconds still in its spool.
        kill(robot)
        killed_at = time.monotonic()
        learner = wifi.train()
        exit_code = wifi.start_robot(*tally, "env.kwargs.life=2", "--steps", 750).wait(120)
        time.sleep(1)
        psutil.Process(learner.pid).children()[0].terminate()
        learner.wait()

        taken = {
            (int(life), int(n)): float(at) for life, n, at in map(str.split, log.read_text().splitlines())
        }
        chunks = [record.batch().chunk() for record in read_journal(wifi.run)]
        rows = np.concatenate([chunk.observations["vector"][chunk.steps["after"]] for chunk in chunks])
        arrived = list(map(tuple, rows.astype(int).tolist()))
        lost = taken.keys() - set(arrived)
        last_moments = {step for step in lost if step[0] == 1 and taken[step] > killed_at - 1}
        figures = curves(wifi.run)
        counted = json.loads((wifi.run / "summary.json").read_text())["steps"]
    trips = [value for tag, values in figures.items() if tag.endswith("round_trip_ms") for value in values]
    report("Median round trip, ms", statistics.median(trips))
    report("Steps taken", len(taken))
    report("Steps of the killed robot's last second that were lost", len(last_moments))
    report("Other steps lost", len(lost - last_moments), at_most=0)
    report("Steps doubled", len(arrived) - len(set(arrived)), at_most=0)
    report("Steps out of order", sum(a >= b for a, b in pairwise(arrived)), at_most=0)
    report("Journal against the run's count of steps", abs(counted - len(arrived)), at_most=0)
    report("Journal against the replay", abs(figures["replay/steps"][-1] - len(arrived)), at_most=0)
    report("The robot's exit code", exit_code, at_most=0)


def deadlines() -> None:
    hz, steps = 500, 30_000
    with scratch() as (folder, stack):
        wifi = Wifi(folder, stack, delay_ms=1, loss_percent=0)
        wifi.train("agent.replay_ratio=32")
        out = wifi.robot.scratch / "figures"
        stopwatch = ["robot_probes:Stopwatch", "--hz", hz, "--offline-seconds", 60]
        stopwatch += ["env.kwargs.out=/tmp/figures", "--steps"]
        wifi.start_robot(*stopwatch, 1).wait()  # The learner now has the spaces, and a policy.
        starts = []
        for _ in range(5):
            began = time.monotonic()
            wifi.start_robot(*stopwatch, 1).wait()
            starts.append(json.loads(out.read_text())["times"][0] - began)

        robot = wifi.start_robot(*stopwatch, steps)
        time.sleep(1)
        threading.Timer(20, wifi.black_out, [15]).start()
        pace = Pace(hz)
        empty_missed = sum(pace.wait() for _ in range(steps))
        robot.wait()
        figures = json.loads(out.read_text())
        arrived = sum(record.steps for record in read_journal(wifi.run))
    missed, shares = figures["missed_deadlines"], 1e6 * np.array(figures["shares"])
    report("Seconds from the command to the first step, the slowest of five", max(starts), at_most=1)
    report("Peak memory, MB", figures["peak_kb"] * 1024 / 1e6, at_most=80)
    print(f"Of {steps:,} deadlines, the robot missed {missed} and an empty loop beside it {empty_missed}")
    report(
        "Deadlines met, % of the empty loop's", 100 * (steps + empty_missed) / (steps + missed), at_least=99.9
    )
    report("Our share of a step, median µs", np.median(shares))
    report("Our share of a step, 99th percentile µs", np.percentile(shares, 99), at_most=200)
    report("Policies acted on", len(set(figures["versions"])))
    report("Steps that did not reach the journal", steps + 6 - arrived, at_most=0)


def weights() -> None:
    for runner in ("local", "processes", "ray"):
        delays = _policy_delays(runner)
        report(
            f"runner={runner}: ms from a new policy to a step on it or a later one, median", np.median(delays)
        )
        report(
            f"runner={runner}: the 99th percentile of {len(delays):,}", np.percentile(delays, 99), at_most=100
        )


def _policy_delays(runner: str) -> np.ndarray:
    offered_at: dict[int, float] = {}
    offer = Gateway.offer

    def timed_offer(gateway: Gateway, snapshot) -> None:
        offered_at[snapshot.version] = time.monotonic()
        offer(gateway, snapshot)

    with scratch() as (folder, stack), mock.patch.object(Gateway, "offer", timed_offer):
        pairing, out = folder / "run/pairing.json", folder / "figures"
        command = robot_command(pairing, "robot_probes:Stopwatch", "--hz", 200, f"env.kwargs.out={out}")
        robot = spawn(
            stack, ["sh", "-c", f'until [ -e {pairing} ]; do sleep 0.1; done; exec "$@"', "-", *command]
        )
        distrl.train(CONFIG, {"runner": runner, "stop.seconds": 20}, out=folder / "run", quiet=True)
        robot.wait()
        figures = json.loads(out.read_text())
    versions, times = figures["versions"], figures["times"]
    reached = [version for version in offered_at if versions[0] < version <= versions[-1]]
    return 1000 * np.array([times[np.searchsorted(versions, v)] - offered_at[v] for v in reached])


def fleet() -> None:
    count, hz, steps = 32, 50, 2500
    with scratch() as (folder, stack):
        run = folder / "run"
        settings = ["agent.replay_ratio=16", "stop.seconds=600", "log.every_seconds=1"]
        learner = spawn(stack, distrl_command("train", CONFIG, *settings, "--out", run))
        wait_for((run / "pairing.json").exists)
        command = robot_command(run / "pairing.json", "Pendulum-v1", "--hz", hz, "--steps")
        spawn(stack, [*command, "1"]).wait()
        robots = []
        for number in range(count):
            robots.append(spawn(stack, [*command, str(steps), "--name", f"robot{number}"]))
            time.sleep(0.3)
        failures = sum(robot.wait() != 0 for robot in robots)
        time.sleep(1)
        learner.terminate()
        learner.wait()
        figures, arrived = curves(run), sum(record.steps for record in read_journal(run))
    together = np.array(figures["robots/connected"]) == count
    backlog = max(max(figures[f"robots/robot{number}/backlog"]) for number in range(count))
    report("Seconds with all connected", int(together.sum()))
    report("Steps per second meanwhile", np.median(np.array(figures["rate/steps_per_second"])[together]))
    report("The largest backlog that a robot reported, in seconds of its steps", backlog / hz, at_most=1)
    report(
        "The most steps that waited in the journal", max(figures["robots/waiting_steps"]), at_most=count * hz
    )
    report("Steps that did not arrive", count * steps + 1 - arrived, at_most=0)
    report("Robots that failed", failures, at_most=0)


def pendulum() -> None:
    """The three minutes count from the learner's start, and the policy is the one that it ends with."""
    with scratch() as (folder, stack):
        began, runs = time.time(), [folder / str(seed) for seed in range(5)]
        processes = [
            spawn(stack, distrl_command("train", CONFIG, "runner=local", f"seed={seed}", "--out", run))
            for seed, run in enumerate(runs)
        ]
        for seed, run in enumerate(runs):
            wait_for((run / "pairing.json").exists)
            command = robot_command(run / "pairing.json", "Pendulum-v1", "--hz", 50, "--seed", seed)
            processes.append(spawn(stack, command))
        for process in processes:
            process.wait()

        def measure(seed: int) -> dict[str, float]:
            episodes = [one for record in read_journal(runs[seed]) for one in record.batch().episodes]
            returns = [episode["return"] for episode in episodes]
            solved = (n for n in range(10, len(returns) + 1) if statistics.mean(returns[n - 10 : n]) >= -200)
            return {
                "wall_seconds": (runs[seed] / "policy.msgpack").stat().st_mtime - began,
                "seconds_until_10_episodes_average_-200": next(solved, np.nan) * 200 / 50,
                "return": _score_within_limits(runs[seed], 1000 + seed),
            }

        means = over_seeds(measure, range(5))
    report("Seconds from the learner's start to its last policy", means["wall_seconds"], at_most=180)
    report("That policy's return, under the robot's default limits", means["return"], at_least=-200)


def _score_within_limits(run: Path, seed: int) -> float:
    env, returns = gym.make("Pendulum-v1"), []
    spaces = Spaces.of(env.observation_space, env.action_space)
    with Robot(spaces, policy=run, options=Options(allow_no_hold=True)) as robot:
        for episode in range(TEST_EPISODES):
            action = robot.step(env.reset(seed=None if episode else seed)[0])
            while action is not None:
                action = robot.step(*env.step(action))
            returns.append(robot.last_episode["return"])
    return statistics.mean(returns)


if __name__ == "__main__":
    sections = {f.__name__: f for f in (delivery, deadlines, weights, fleet, pendulum)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="+", choices=sections)
    for name in parser.parse_args().sections:
        sections[name]()
