"""Steps per second that cpprb samples, at whichever size of call suits it best."""

import json
import statistics
import sys
import time

import cpprb
import numpy as np

job = json.loads(sys.argv[1])
rng = np.random.default_rng(0)
shapes = {
    "obs": job["observation"],
    "next_obs": job["observation"],
    "act": job["action"],
    "rew": 1,
    "done": 1,
}
kind = cpprb.PrioritizedReplayBuffer if job["prioritised"] else cpprb.ReplayBuffer
replay = kind(job["steps"], {name: {"shape": shape} for name, shape in shapes.items()})
block = {name: rng.random((10_000, shape), np.float32) for name, shape in shapes.items()}
for _ in range(job["steps"] // 10_000):
    replay.add(**block)


def rate(size: int) -> float:
    errors, steps, started = rng.random(size), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < 0.2:
        batch = replay.sample(size)
        if job["prioritised"]:
            replay.update_priorities(batch["indexes"], errors)
        steps += size
    return steps / elapsed


print(json.dumps({"rate": max(statistics.median(rate(size) for _ in range(5)) for size in job["sizes"])}))
