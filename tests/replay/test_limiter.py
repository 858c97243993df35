"""The rate limiter's balance, in batches."""

from distrl.core.demand import Windows
from distrl.replay.limiter import Limiter


def test_cap_debt_skips_only_the_batches_beyond_the_limit():
    limiter = Limiter(
        Windows(batch_size=8, replay_ratio=2, warmup_steps=20, discount=0.9), collected=100, sampled=5
    )
    assert limiter.owed == 15
    limiter.cap_debt(40)
    assert limiter.owed == 15
    limiter.cap_debt(4)
    limiter.collected += 8
    assert limiter.owed == 6
