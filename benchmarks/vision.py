"""Images, memory and the replay's budget. Run it from the repository's root.

Sections, with their lengths on two cores: `navigation` (4 minutes), `baselines` (8), `pendulum` (2),
`size` (1), `disk` (1), `prefetch` (2), `policy` (a few seconds) and `atari` (1), which
needs ale-py and opencv-python-headless.
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import psutil
from harness import over_seeds, report, seconds_per_call, train_and_score
from peer_runs import run_peer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from threadpoolctl import threadpool_limits

import distrl
from distrl.acting.collector import Collector, CollectorPlan
from distrl.acting.policy import Policy
from distrl.core.snapshot import Snapshot
from distrl.replay.shard import Shard
from distrl.runtime import preflight
from distrl.runtime.config.loading import load_config
from distrl.runtime.replay_feed import INITIAL_UPDATES_PER_CALL

SEEDS = range(3)
LOCAL = ["runner=local", "device=cpu"]
QUIET = {"runner": "local", "device": "cpu", "eval.source": "none"}
NAVIGATION = ("navigation-recurrent", {})
VECTORS = (
    "td3",
    {"env.id": "distrl/Dribbling-v0", "collect.envs": 128, "agent.replay_ratio": 32, "agent.n_step": 3},
)


def navigate(config: str, *assignments: str) -> dict[str, float]:
    print(config, *assignments)
    return over_seeds(lambda seed: train_and_score(config, seed, [*LOCAL, *assignments], 200), SEEDS)


def navigation() -> None:
    means = navigate("navigation-recurrent")
    report("success", means["success"], at_least=0.8)
    report("minutes", means["wall_seconds"] / 60, at_most=30)


def baselines() -> None:
    navigate("navigation-recurrent", "env.kwargs.obstacles=moving")
    navigate("navigation-basic")
    navigate("navigation-recurrent", "agent.network.encoder=examples.blind:encoder")


def pendulum() -> None:
    task = [*LOCAL, "env.id=examples.hidden_velocity:pendulum", "stop.steps=15000"]
    means = over_seeds(partial(train_and_score, "recurrent-ddpg", assignments=task), range(5))
    report("recurrent-ddpg: return", means["return"], at_least=-220)
    report("recurrent-ddpg: seconds", means["wall_seconds"], at_most=120)
    report("ddpg: return", over_seeds(partial(train_and_score, "ddpg", assignments=task), range(5))["return"])


def trained(config: str, overrides: dict[str, object]) -> dict[str, float]:
    """A run's summary, with the bytes per step in its replay at the end."""
    with tempfile.TemporaryDirectory() as folder:
        summary = distrl.train(config, QUIET | overrides, out=folder, quiet=True).summary
        sizes = EventAccumulator(folder).Reload().Scalars("replay/bytes_per_step")
    return summary | {"bytes_per_step": sizes[-1].value}


def size() -> None:
    step_bytes = trained("navigation-recurrent", {})["bytes_per_step"]
    report("navigation replay: MB per million steps", step_bytes, at_most=600)
    report("  times smaller than the raw frames alone", 60 * 80 / step_bytes, at_least=10)


def disk() -> None:
    """A shard alone, filled to ten times its budget."""
    for name, overrides, capacity in ((*NAVIGATION, 2_000_000), (*VECTORS, 10_000_000)):
        config = load_config(name, overrides | {"replay.capacity": capacity})
        factory, spaces = preflight.probe(config)
        demand, model = config.agent.demand(), config.agent.build(spaces, 0, "cpu").model()
        with closing(Collector(CollectorPlan(factory, config.collect.envs, 0))) as collector:
            exploration = config.agent.exploration_at(0, 0, warming_up=False)
            chunk, _ = collector.step(Snapshot(spaces, model, exploration), 10_000)
        budget = config.replay.memory_bytes
        for place in ("memory", "a file that the system has cached"):
            before = psutil.Process().memory_info().rss
            shard = Shard(config.replay.model_copy(update={"memory_bytes": budget}), spaces, demand, 0)
            for _ in range(capacity // len(chunk)):
                status = shard.add(chunk)
            batch_count = demand.batches_per_call or INITIAL_UPDATES_PER_CALL
            sample = partial(shard.sample, batch_count, demand.batch_size)
            to_ms = 1e3 / batch_count
            report(f"{name}: ms to sample a batch from {place}", to_ms * seconds_per_call(sample))
            if status.disk_bytes:
                report(
                    "  and once it is dropped from the cache",
                    to_ms * uncached_seconds(sample, config.replay.folder),
                )
                grown = (psutil.Process().memory_info().rss - before) / 1e6
                sizes = f"{status.held_bytes / 1e6:,.0f} MB of replay in a budget of {budget / 1e6:,.0f}"
                report(f"  {sizes}: MB by which the process grew", grown, at_most=budget // 10**6 + 50)
            budget = status.held_bytes // 10
            shard.close()
            del shard, sample


def prefetch() -> None:
    """Whole runs under Ray, with a full replay in memory and then with nine tenths of it on disk."""
    for name, overrides in (NAVIGATION, VECTORS):
        overrides = overrides | {"runner": "ray", "replay.capacity": 30_000, "agent.warmup_steps": 30_000}
        overrides |= {"stop.seconds": 20}
        in_memory = trained(name, overrides)
        on_disk = trained(
            name, overrides | {"replay.memory_bytes": round(3_000 * in_memory["bytes_per_step"])}
        )
        rates = [run["updates"] / run["seconds"] for run in (in_memory, on_disk)]
        report(f"{name}: {rates[1]:,.0f} updates/s over {rates[0]:,.0f}", rates[1] / rates[0], at_least=0.85)


def uncached_seconds(sample: partial, folder: str) -> float:
    for link in Path("/proc/self/fd").iterdir():
        if link.resolve().parent == Path(folder):
            os.fsync(int(link.name))
            os.posix_fadvise(int(link.name), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    sample()
    return time.perf_counter() - started


def policy() -> None:
    observation, _ = gymnasium.make("distrl/Navigation-v0").reset(seed=0)
    for name in ("navigation-recurrent", "navigation-recurrent-thesis"):
        config = load_config(name, {"env.action_repeat": 1})  # So that every call runs the network.
        _, spaces = preflight.probe(config)
        act = Policy(Snapshot(spaces, config.agent.build(spaces, 0, "cpu").model())).act
        with threadpool_limits(1):
            report(f"{name}: ms per step", 1e3 * seconds_per_call(partial(act, observation)), at_most=1)


def atari() -> None:
    """Pong with the Nature network, and a batch of 32 for every four steps."""
    job = {"steps": 1_600, "warmup_steps": 200, "envs": 8}
    network = {
        "frames": 4,
        "convolutions": [[32, 8, 4], [64, 4, 2], [64, 3, 1]],
        "encoding": 512,
        "hidden": [],
    }
    agent = {"network": network, "batch_size": 32, "replay_ratio": 8, "n_step": 1, "double_q": False}
    agent |= {"warmup_steps": job["warmup_steps"], "batches_per_call": 8}
    ours = {"env.id": "examples.atari:game", "agent": agent, "collect.envs": job["envs"]}
    for threads in (1, 2):
        runs = {
            "distrl": trained("dqn", ours | {"stop.steps": job["steps"], "threads": threads}),
            "Stable-Baselines3": run_peer("atari.py", threads=threads, **job),
        }
        for name, run in runs.items():
            rate, step_bytes = run["steps"] / run["seconds"], run["bytes_per_step"]
            print(f"{name}, {threads} threads: {rate:,.0f} steps/s, {step_bytes:,.0f} bytes per step")


if __name__ == "__main__":
    sections = [navigation, baselines, pendulum, size, disk, prefetch, policy, atari]
    by_name = {section.__name__: section for section in sections}
    for chosen in sys.argv[1:] or by_name:
        by_name[chosen]()
