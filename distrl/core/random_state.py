"""Random generators in checkpoints. Their 128-bit integers fit JSON but not msgpack."""

import json

import numpy as np


def save_rng(rng: np.random.Generator) -> str:
    return json.dumps(rng.bit_generator.state)


def restore_rng(rng: np.random.Generator, saved: str) -> None:
    rng.bit_generator.state = json.loads(saved)


def derive_seed(*keys: int) -> int:
    """A seed that is unrelated to that of any other `keys`, unlike seed + i."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0] >> 1)
