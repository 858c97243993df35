"""A random generator small enough to live in each environment's state: SplitMix64 (Steele et al., 2014)."""

import math

import numpy as np

from distrl.envs.compiled import Record, helper, record

GENERATOR = record(counter=np.uint64)


def seed_counters(seed: int | None, count: int) -> np.ndarray:
    """Unrelated starting points for `count` generators. The first ones do not depend on `count`."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64)


@helper
def uniform(rng: Record, low: float, high: float) -> float:
    """A draw from [low, high)."""
    rng.counter += np.uint64(0x9E3779B97F4A7C15)
    bits = rng.counter
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * (bits >> np.uint64(11)) * 2.0**-53


@helper
def normal(rng: Record, mean: float, deviation: float) -> float:
    """A Gaussian draw, by Box and Muller's transform."""
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(rng, 0.0, 1.0)))
    return mean + deviation * radius * math.cos(uniform(rng, 0.0, math.tau))


@helper
def random_sign(rng: Record) -> float:
    return 1.0 if uniform(rng, 0.0, 1.0) < 0.5 else -1.0
