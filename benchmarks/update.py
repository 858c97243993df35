"""One DDPG update, replay sampling included, beside Stable-Baselines3 and SBX. About 3 minutes.

Sections: `peers` and `ray`, the share of its stand-alone rate that the learner keeps under Ray.
"""

import itertools
import math
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from harness import described, report, seconds_per_call
from peer_runs import run_peer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distrl
from distrl.acting.collector import Collector, CollectorPlan
from distrl.core.demand import Rollouts
from distrl.core.replay_messages import ReplayRequest
from distrl.core.snapshot import Snapshot
from distrl.replay.shard import Shard
from distrl.runtime import preflight
from distrl.runtime.config.loading import load_config
from distrl.runtime.trainer import Trainer

SHAPES = [(32, [200, 200]), (256, [64, 64]), (256, [256, 256])]
BATCHES, ROUNDS = 32, 3


def settings(batch: int, hidden: list[int]) -> dict[str, object]:
    return {
        "env.id": "distrl/Dribbling-v0",
        "agent": {
            "name": "ddpg",
            "batch_size": batch,
            "network.hidden": hidden,
            "n_step": 1,
            "replay_ratio": 32,
        },
        "collect.envs": 64,
        "device": "cpu",
    }


def make_trainer_and_shard(given: dict[str, object], is_concurrent: bool = False) -> tuple[Trainer, Any]:
    """The shard holds steps of the trainer's first policy. An on-policy learner gets one rollout instead."""
    config = load_config(given)
    factory, spaces = preflight.probe(config)
    trainer = Trainer(config.agent, spaces, 0, config.device, config.threads, is_concurrent)
    demand = config.agent.demand()
    snapshot = Snapshot(spaces, trainer.model(), config.agent.exploration_at(0, 0, warming_up=False))
    with closing(Collector(CollectorPlan(factory, config.collect.envs, 0))) as collector:
        chunk, _ = collector.step(snapshot, demand.steps if isinstance(demand, Rollouts) else 20_000)
    if isinstance(demand, Rollouts):
        return trainer, chunk
    shard = Shard(config.replay, spaces, demand, 0)
    shard.add(chunk)
    return trainer, shard


def filled(given: dict[str, object]) -> tuple[Trainer, Callable[[int], list[object]]]:
    """A trainer, and a function from a batch count to the deliveries for one call of it."""
    trainer, source = make_trainer_and_shard(given)
    if not isinstance(source, Shard):
        return trainer, lambda _: [source]
    batch_size = load_config(given).agent.batch_size
    return trainer, lambda batch_count: [ReplayRequest((0,)), source.sample(batch_count, batch_size)[0]]


def update_seconds(given: dict[str, object], with_sampling: bool = True) -> float:
    trainer, sample = filled(given)
    ready = sample(BATCHES)
    return (
        seconds_per_call(lambda: trainer.step(0, 0, *(sample(BATCHES) if with_sampling else ready)), 1.5)
        / BATCHES
    )


def steady_rates(given: dict[str, object], seconds: float) -> dict[str, float]:
    """Of a whole run, over so many seconds once it has settled. Concurrent calls lengthen at first."""
    settling = 0.5 if load_config(given).runner == "local" else 1.5
    with tempfile.TemporaryDirectory() as folder:
        overrides = {"stop.seconds": settling + seconds, "log.every_seconds": 0.25}
        distrl.train(given, overrides, out=folder, quiet=True)
        events = EventAccumulator(folder).Reload()
    points = zip(events.Scalars("run/seconds"), events.Scalars("run/updates"), strict=True)
    table = [(clock.value, clock.step, updates.value) for clock, updates in points if clock.value >= settling]
    elapsed, steps, updates = np.subtract(table[-2], table[0])  # The last report follows the stop.
    return {"steps_per_second": steps / elapsed, "updates_per_second": updates / elapsed}


def updates_per_second(given: dict[str, object], seconds: float = 10) -> float:
    """Collection and evaluation included."""
    return steady_rates(given | {"eval.every_steps": 100_000}, seconds)["updates_per_second"]


def peers() -> None:
    for batch, hidden in SHAPES:
        job = {"task": "update", "batch": batch, "hidden": hidden}
        times: dict[tuple[str, int], list[float]] = defaultdict(list)
        for _, threads in itertools.product(range(ROUNDS), (1, 2)):
            times["distrl", threads].append(
                1e6 * update_seconds(settings(batch, hidden) | {"threads": threads})
            )
            for library in ("sbx", "stable_baselines3"):
                figures = run_peer("baselines.py", library=library, threads=threads, **job)
                times[library, threads].append(1e6 * figures["update_seconds"])
        print(f"batch {batch}, {hidden}, µs")
        best: dict[str, float] = {}
        for (library, threads), values in sorted(times.items()):
            print(f"  {library} on {threads}: {described(values)}")
            best[library] = min(best.get(library, math.inf), statistics.median(values))
        report("  SBX's best over ours", best["sbx"] / best["distrl"], at_least=1)
        report("  Stable-Baselines3's best over ours", best["stable_baselines3"] / best["distrl"], at_least=2)


def ray() -> None:
    for batch, hidden in SHAPES:
        alone = 1 / update_seconds(settings(batch, hidden), with_sampling=False)
        under_ray = updates_per_second(settings(batch, hidden))
        name = f"batch {batch}, {hidden}: {under_ray:,.0f} updates/s under Ray, of {alone:,.0f} alone"
        report(name, under_ray / alone, at_least=0.85)


if __name__ == "__main__":
    for section in sys.argv[1:] or ["peers", "ray"]:
        {"peers": peers, "ray": ray}[section]()
