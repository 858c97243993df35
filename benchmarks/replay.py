"""How fast a shard samples, beside cpprb: transitions of 17 + 6 floats, on one core. About a minute.

Sections: `uniform` and `prioritised`, which also updates the priorities of what it draws.
"""

import sys

import numpy as np
from gymnasium.spaces import Box
from harness import report, seconds_per_call
from peer_runs import run_peer

from distrl.acting.chunk_writer import ChunkWriter
from distrl.core.demand import Windows
from distrl.core.spaces import Spaces
from distrl.replay.shard import ReplaySettings, Shard

OBSERVATION, ACTION = 17, 6
BATCHES, BATCH_SIZE = 32, 256
STREAMS, TURNS = 16, 625


def filled(steps: int, prioritised: bool) -> Shard:
    rng, spaces = np.random.default_rng(0), Spaces.of(Box(0, 1, (OBSERVATION,)), Box(0, 1, (ACTION,)))
    observations = {"vector": rng.random((STREAMS, OBSERVATION), np.float32)}
    step = {"action": rng.random((STREAMS, ACTION)), "reward": rng.random(STREAMS)}
    step |= dict.fromkeys(("terminated", "truncated"), np.zeros(STREAMS, bool))
    writer = ChunkWriter(np.arange(STREAMS), observations)
    for _ in range(TURNS):
        writer.add(step, 0, observations)
    chunk = writer.cut()  # Added again and again, it makes episodes of 625 steps.
    settings = ReplaySettings(capacity=steps, prioritised=prioritised)
    shard = Shard(settings, spaces, Windows(BATCH_SIZE, 1, 0, 0.99), seed=0)
    for _ in range(steps // len(chunk)):
        shard.add(chunk)
    return shard


def rate(shard: Shard, batches: int) -> float:
    errors = np.random.default_rng(0).random((batches, BATCH_SIZE), np.float32)

    def sample() -> None:
        columns, _ = shard.sample(batches, BATCH_SIZE)
        if "id" in columns:
            shard.reprioritise([(columns["id"][:, 0], errors)])

    return batches * BATCH_SIZE / seconds_per_call(sample)


if __name__ == "__main__":
    for section in sys.argv[1:] or ["uniform", "prioritised"]:
        for steps in (100_000, 10_000_000):
            job = {"steps": steps, "prioritised": section == "prioritised"}
            shard = filled(**job)
            ours, singly = rate(shard, BATCHES), rate(shard, 1)
            del shard
            job |= {"observation": OBSERVATION, "action": ACTION, "sizes": [256, 2048, BATCHES * BATCH_SIZE]}
            theirs = run_peer("cpprb_sampling.py", **job)["rate"]
            print(f"{section}, {steps:,} steps: {singly / 1e6:.2f}M steps/s one batch at a time")
            report(f"  {ours / 1e6:.2f}M steps/s over cpprb's {theirs / 1e6:.2f}M", ours / theirs, at_least=2)
