"""Holds steps trained on, per step collected, inside a band."""

from dataclasses import dataclass

from distrl.core.demand import Windows


@dataclass
class Limiter:
    """One balance, counted in batches: collecting earns them and sampling spends them."""

    demand: Windows
    collected: int = 0
    sampled: int = 0  # Batches.
    forgiven: float = 0.0  # Batches earned that will never be sampled.

    @property
    def batches_per_step(self) -> float:
        return self.demand.replay_ratio / self.demand.steps_per_batch

    @property
    def balance(self) -> float:
        """Negative during the warm-up."""
        earned = (self.collected - self.demand.warmup_steps) * self.batches_per_step
        return earned - self.sampled - self.forgiven

    @property
    def owed(self) -> int:
        return max(0, int(self.balance))

    def may_collect(self, lead: float, steps_under_way: int, lead_under_way: float) -> bool:
        """Whether simulators may begin another chunk: while less than `lead` batches are owed, and less than
        `lead_under_way` more with the chunks begun. A lead of one or more cannot deadlock, since collection
        then stops only when a batch can be sampled."""
        promised = self.balance + steps_under_way * self.batches_per_step
        return self.balance < lead and promised < lead + lead_under_way

    def cap_debt(self, batches: float) -> None:
        """Robots never wait, so what they earn beyond this is let go."""
        self.forgiven += max(0.0, self.balance - batches)
