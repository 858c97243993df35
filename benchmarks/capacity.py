"""What limits 10, 100 and 1,000 workers, from measured costs: python benchmarks/capacity.py (2 minutes)"""

import time
from collections.abc import Callable

import numpy as np
from harness import report, seconds_per_call
from namespaces import parts_among
from threadpoolctl import threadpool_limits

from cluster import SLOW, Training, scratch
from distrl.acting.collector import Collector
from distrl.core.replay_messages import ReplayRequest
from distrl.replay.shard import Shard
from distrl.runtime import preflight
from distrl.runtime.config.loading import load_config
from distrl.runtime.policy_server import PolicyServer
from distrl.runtime.replay_feed import CALL_SECONDS, MOST_UPDATES_PER_CALL
from distrl.runtime.trainer import Trainer

CONFIG = "dribbling-ddpg"
HEAVY_STEP_SECONDS = 0.01


def costs_per_step() -> dict[str, float]:
    """Seconds of one core for each collected step, with the config's replay ratio."""
    config = load_config(CONFIG)
    factory, spaces = preflight.probe(config)
    demand, plan = config.agent.demand(), preflight.make_plan(config, factory, spaces, False)
    trainer, shard = Trainer(config.agent, spaces, 0, "cpu", 1), Shard(config.replay, spaces, demand, 0)
    snapshot = PolicyServer(spaces, {}, 0).publish(
        trainer.model(), config.agent.exploration_at(0, 0, False), 0
    )
    collector, steps, batches = Collector(plan.collector), 8192, 32
    chunk = collector.step(snapshot, steps)[0]
    costs = {"collect": seconds_per_call(lambda: collector.step(None, steps)) / len(chunk)}
    adding = seconds_per_call(lambda: shard.add(chunk)) / len(chunk)
    delivery = shard.sample(batches, demand.batch_size)[0]
    served = batches * demand.batch_size / demand.replay_ratio
    costs["shard"] = adding + seconds_per_call(lambda: shard.sample(batches, demand.batch_size)) / served
    costs["learn"] = seconds_per_call(lambda: trainer.step(0, 0, ReplayRequest((0,)), delivery)) / served
    return costs


def cpu_seconds_per(tag: str, count: Callable, *assignments: str) -> dict[str, float]:
    """The CPU time of a real run's driver and shard, for each unit by which a curve advances."""

    def sample() -> np.ndarray:
        family = run.family()
        cpu = [sum(part.cpu_times()[:2]) for part in (family[0], *parts_among(family, "Shard"))]
        return np.array([time.time(), *cpu])

    with scratch() as folder:
        run = Training(folder, SLOW, "eval.source=none", "stop.seconds=25", *assignments)
        run.wait_until(lambda: run.last("run/seconds") > 8)
        before = sample()
        time.sleep(12)
        after = sample()
        run.end()
        times, counts = zip(*((point.wall_time, count(point)) for point in run.curve(tag)), strict=True)
    done = np.diff(np.interp([before[0], after[0]], times, counts))[0]
    return dict(zip(("driver", "shard"), (after - before)[1:] / done, strict=True))


if __name__ == "__main__":
    with threadpool_limits(1):
        step = costs_per_step()
    # Each chunk is one step, and learning is rare.
    tiny_chunks = ["collect.workers=8", "collect.envs=1", "collect.max_age_seconds=1e-6"]
    chunk = cpu_seconds_per("run/seconds", lambda point: point.step, *tiny_chunks, "agent.replay_ratio=0.1")
    # The learner never rests, and chunks are rare.
    busy_learner = ["env.kwargs.step_seconds=0", "agent.replay_ratio=10000"]
    version = cpu_seconds_per("policy/version", lambda point: point.value, *busy_learner)
    for name, seconds in step.items():
        report(f"µs per collected step, {name}", seconds * 1e6)
    for name in chunk:
        report(f"µs per chunk, {name}", chunk[name] * 1e6)
        report(f"µs per call to the learner, {name}", version[name] * 1e6)

    print(f"Share of one core needed, when a simulator's step takes {HEAVY_STEP_SECONDS * 1e3:g} ms")
    for workers in (10, 100, 256, 1000):
        config = load_config(CONFIG, {"collect.workers": workers})
        age = config.collect.max_age_seconds
        steps, chunks = workers / HEAVY_STEP_SECONDS, workers / age
        updates = steps * config.agent.replay_ratio / config.agent.batch_size
        calls = max(1 / CALL_SECONDS, updates / MOST_UPDATES_PER_CALL)
        loads = {
            "learner": steps * step["learn"],
            "driver": chunks * chunk["driver"] + calls * version["driver"],
            "shard": steps * step["shard"] + chunks * chunk["shard"] + calls * version["shard"],
        }
        print(f"  {workers:4} workers, chunks of {age:.2g} s:", *(f"{n} {v:.2f}" for n, v in loads.items()))
    report("Workers of the built-in task that one learner keeps busy", step["collect"] / step["learn"])
