"""The CUDA path, beside SBX and Stable-Baselines3. It needs 16 cores and MuJoCo, and takes about 15 minutes.

Sections: `small`, `large`, `ppo`, `visual`, `curves`, `devices` and `workers`.
"""

import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from contest import train_peer
from harness import described, report, train_and_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from update import make_trainer_and_shard

import distrl
from distrl.core.replay_messages import MirrorCursor, MirrorRequest, ReplayRequest
from distrl.runtime.config.loading import load_config

Job = dict[str, object]

PEER_SECONDS = 3
VISUAL = {
    "env.id": "distrl/Navigation-v0",
    "agent": {"name": "ddpg", "network.lstm": 128, "batch_size": 64, "window": 16, "replay_ratio": 32},
    "collect": {"envs": 64, "workers": 4},
    "replay": {"capacity": 200_000, "shards": 4},
    "device": "cuda",
}
PPO = {
    "env.id": "distrl/Dribbling-v0",
    "agent": {"name": "ppo", "network.hidden": [256, 256], "rollout_steps": 4096 * 24},
    "agent.batch_size": 24_576,
    "agent.epochs": 5,
    "device": "cuda",
}


def make_job(algorithm: str, batch_size: int, width: int) -> Job:
    """Return the defaults less what a peer lacks. At 4 updates a step, no library waits for environments."""
    agent = {"name": algorithm, "network.hidden": [width, width], "batch_size": batch_size, "n_step": 1}
    agent |= {"replay_ratio": 4 * batch_size, "warmup_steps": 1024, "batches_per_call": 128}
    agent |= {"dqn": {"double_q": False}}.get(algorithm, {})
    env_id = "Acrobot-v1" if algorithm == "dqn" else "HalfCheetah-v5"
    return {"env.id": env_id, "agent": agent, "device": "cuda"}


def make_call(job: Job, batch_count: int) -> Callable[[], int]:
    """Return a function that makes one call to a learner without a runner, and returns its update count."""
    trainer, shard = make_trainer_and_shard(job | {"agent.compile": job.get("agent.compile", True)}, True)
    config, seeds, cursor = load_config(job), itertools.count(), MirrorCursor()

    def call_learner() -> int:
        nonlocal cursor
        if config.device == "cpu":
            request, delivery = ReplayRequest((0,)), shard.sample(batch_count, config.agent.batch_size)[0]
        else:
            allocation = ((range(1), config.agent.batch_size),)
            mirror = MirrorRequest((config.replay.capacity,), allocation, batch_count, next(seeds))
            request, delivery = ReplayRequest((0,), {}, mirror, True), shard.get_changes(cursor)[0]
            cursor = MirrorCursor(0, delivery.stop)
        result = trainer.step(0, 0, request, delivery)[1]
        for _, message in result.messages:
            print(f"  {message}", flush=True)
        return result.updates

    return call_learner


def measure_calls(call_learner: Callable[[], int], seconds: float = 1.5) -> float:
    """Return the updates per second, after the calls that record and compile."""
    warm_up_count = 0
    while warm_up_count < 3:
        warm_up_count += call_learner() > 0
    torch.cuda.synchronize()
    started, update_count = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        update_count += call_learner()
    torch.cuda.synchronize()
    return update_count / (time.perf_counter() - started)


def measure_run(job: Job, step_count: int) -> dict[str, float]:
    """Return the rates of a run on Ray over the second half of its updates, with fused kernels."""
    overrides = {"stop.steps": step_count, "log.every_seconds": 0.25, "eval.source": "none"}
    with tempfile.TemporaryDirectory() as run_directory:
        distrl.train(job, overrides | {"agent.compile": True}, out=run_directory, quiet=True)
        events = EventAccumulator(run_directory).Reload()
    points = zip(events.Scalars("run/seconds"), events.Scalars("run/updates"), strict=True)
    table = np.array([(clock.value, clock.step, updates.value) for clock, updates in points])
    table = table[table[:, 2] >= table[-1, 2] / 2]
    seconds, steps, updates = table[-2] - table[0]  # The last report follows the stop.
    return {"steps_per_second": steps / seconds, "updates_per_second": updates / seconds}


def compare_with_peers(name: str, ours: float, job: Job, key: str, target: float) -> None:
    config = load_config(job)
    peers = {
        peer: train_peer(peer, config, 16, PEER_SECONDS, environment="gpu")[key] for peer in ("SBX", "SB3")
    }
    rates = ", ".join(f"{library} {rate:,.0f}" for library, rate in ({"distrl": ours} | peers).items())
    report(f"{name}, {key}: {rates}; over the fastest peer", ours / max(peers.values()), at_least=target)


def compare_off_policy(batch_size: int, width: int, update_count: int, target: float) -> None:
    for algorithm in ("td3", "sac", "dqn"):
        job = make_job(algorithm, batch_size, width)
        ours = measure_run(job, 1024 + update_count // 4)["updates_per_second"]
        name = f"{algorithm}, batch {batch_size:,}, {width} × {width}"
        compare_with_peers(name, ours, job, "updates_per_second", target)


def compare_ppo() -> None:
    job = PPO | {"collect": {"workers": 8, "envs": 512}}
    ours = measure_run(job, 12_000_000)["steps_per_second"]
    compare_with_peers("ppo, 4,096 environments", ours, PPO | {"collect.envs": 4096}, "steps_per_second", 2)


def measure_visual() -> None:
    alone = measure_calls(make_call(VISUAL, 64))
    report("recurrent visual DDPG, 64 windows of 16 frames: updates/s alone", alone, at_least=2 * 341)
    on_ray = measure_run(VISUAL, 150_000)["updates_per_second"]
    report(f"  {on_ray:,.0f} on Ray, as a fraction of that", on_ray / alone, at_least=0.95)


def compare_curves() -> None:
    """Train SAC with each precision. The runs share the GPU, so their times mean nothing."""
    settings = ["env.id=HalfCheetah-v5", "agent.network.hidden=[512,512]", "agent.batch_size=1024"]
    settings += [
        "agent.replay_ratio=256",
        "runner=local",
        "device=cuda",
        "eval.source=none",
        "agent.compile=false",
    ]

    def train(precision: str, seed: int) -> float:
        return train_and_score("sac", seed, [*settings, f"agent.precision={precision}"], episodes=10)[
            "return"
        ]

    with ThreadPoolExecutor(12) as pool:
        runs = {name: pool.map(train, [name] * 4, range(4)) for name in ("float32", "tf32", "bf16")}
        for name, returns in runs.items():
            print(f"{name}: return after 100,000 steps, 4 seeds: {described(list(returns))}")


def compare_devices() -> None:
    for width in (64, 128, 256):
        job = make_job("td3", 256, width) | {"agent.compile": False}
        cpu, gpu = (measure_calls(make_call(job | {"device": device}, 32)) for device in ("cpu", "cuda"))
        print(f"td3, batch 256, {width} × {width}, unfused, updates/s: CPU {cpu:,.0f}, GPU {gpu:,.0f}")


def measure_workers() -> None:
    rates = {}
    for count in (1, 12):
        overrides = {"collect.workers": count, "replay.shards": -(-count // 4), "agent.replay_ratio": 0.01}
        overrides |= {"env.id": "Pendulum-v1", "eval.source": "none", "stop.seconds": 8}
        with tempfile.TemporaryDirectory() as run_directory:
            summary = distrl.train(
                make_job("td3", 256, 256), overrides, out=run_directory, quiet=True
            ).summary
        rates[count] = summary["steps"] / summary["seconds"]
    name = f"Pendulum: {rates[12]:,.0f} steps/s from 12 workers, {rates[1]:,.0f} from one; efficiency"
    report(name, rates[12] / rates[1] / 12, at_least=0.8)


SECTIONS = {
    "small": lambda: compare_off_policy(256, 256, 60_000, target=1),
    "large": lambda: compare_off_policy(8192, 1024, 8_000, target=3),
    "ppo": compare_ppo,
    "visual": measure_visual,
    "curves": compare_curves,
    "devices": compare_devices,
    "workers": measure_workers,
}

if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
