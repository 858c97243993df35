"""What a learner asks to be fed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Windows:
    """Batches of windows drawn from replay. A transition is a window of length one."""

    batch_size: int
    replay_ratio: float  # Steps trained on per step collected.
    warmup_steps: int
    discount: float
    n_step: int = 1
    length: int = 1  # Steps in a window, burn-in included.
    burn_in: int = 0  # Leading steps that only warm up recurrent state.
    batches_per_call: int | None = None  # The most between two published policies. None: the run decides.
    frames: int = 1  # Each observation comes stacked on the `frames` - 1 before it.

    @property
    def steps_per_batch(self) -> int:
        return self.batch_size * (self.length - self.burn_in)


@dataclass(frozen=True)
class Rollouts:
    """Every step once, in each stream's own order."""

    steps: int  # Per update.
    max_lag: int  # How many updates collection may run ahead of the published policy.
    accepts_fewer: bool = False  # Whether to learn from what has arrived instead of waiting for `steps`.


Demand = Windows | Rollouts
