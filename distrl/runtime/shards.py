"""The replay's shards as the run sees them: where chunks go, and how a batch is shared out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distrl.core.demand import Windows
from distrl.core.replay_messages import MirrorCursor
from distrl.replay.shard import Feedback, ReplaySettings, Shard, ShardStatus
from distrl.runtime.context import Context, Use
from distrl.runtime.runners.runner import Placement
from distrl.runtime.team import Role

_TURNS_PER_FILL = 8


class ShardRole:
    """One shard. `refill` is set by whoever keeps the steps that a replacement should get back."""

    def __init__(self, context: Context, settings: ReplaySettings, demand: Windows, number: int) -> None:
        self.settings, self.index = settings, number
        self.cursor = MirrorCursor()  # How far its rows have been sent to the learner's mirror.
        self.status = ShardStatus()
        self._feedback: list[Feedback] = []
        self._concurrent = context.concurrent
        self.refill: Callable[[], None] = lambda: None
        self.recipe = partial(Shard, settings, context.spaces, demand, context.seed(Use.SHARD, number))
        self.role = Role(context.team, Placement("shard", number), lambda: self.recipe, self._restore)

    def add(self, chunk: Any, then: Callable[[], None] = lambda: None) -> None:
        """`then` is called once the chunk is held, or lost."""

        def added(status: ShardStatus) -> None:
            self.status = status
            then()

        self.role.call("add", chunk, then=added, otherwise=then)

    def sample(self, batches: int, size: int, then: Callable[[Any], None]) -> None:
        """`then` gets the batches' handle, or None if they were lost."""

        def sampled(result: tuple[Any, ShardStatus]) -> None:
            handle, self.status = result
            then(handle)

        feedback = self._take_feedback()
        self.role.call(
            "sample", batches, size, feedback, then=sampled, otherwise=lambda: then(None), bulky=True
        )

    def fetch_changes(self, then: Callable[[Any], None]) -> None:
        """`then` gets the handle of the rows that the mirror lacks, or None if they were lost."""
        requested = self.cursor

        def fetched(result: tuple[Any, tuple[ShardStatus, int]]) -> None:
            handle, (self.status, stop) = result
            if self.cursor >= requested:  # Otherwise it was moved back meanwhile, to resend rows.
                self.cursor = max(self.cursor, MirrorCursor(requested.generation, stop))
            then(handle)

        self.role.call("get_changes", self.cursor, then=fetched, otherwise=lambda: then(None), bulky=True)

    def give_feedback(self, feedback: Feedback) -> None:
        """In a concurrent run it saves a call by travelling with the next request for batches."""
        if self._concurrent:
            self._feedback.append(feedback)
        else:
            self.status = self.role.ask("reprioritise", [feedback]) or self.status

    def _take_feedback(self) -> list[Feedback]:
        feedback, self._feedback = self._feedback, []
        return feedback

    def _restore(self) -> None:
        self.status, self._feedback = ShardStatus(), []
        self.cursor = MirrorCursor(self.cursor.generation + 1)
        self.refill()


class Shards:
    """Robots' steps have a shard and a share of each batch to themselves, so simulators cannot drown them."""

    def __init__(self, context: Context, demand: Windows) -> None:
        config = self._config = context.config
        count = config.replay.shards if config.collect.workers else 0
        capacity = -(-config.replay.capacity // config.replay.shards)
        memory = config.replay.memory_bytes // (count + config.robot.enabled)

        def shard(number: int, capacity: int) -> ShardRole:
            settings = config.replay.model_copy(update={"capacity": capacity, "memory_bytes": memory})
            return ShardRole(context, settings, demand, number)

        self.simulated = [shard(number, capacity) for number in range(count)]
        self.robots = shard(count, config.robot.capacity) if config.robot.enabled else None
        self.all = self.simulated + ([self.robots] if self.robots else [])
        self._steps_per_turn = max(1, config.replay.capacity // _TURNS_PER_FILL // config.replay.shards)

    def for_worker(self, worker: int, steps_so_far: int) -> ShardRole:
        """A worker keeps to one shard, where its episodes stay linked. If that would fill the shards
        unevenly, all move on by one now and then."""
        uneven = self._config.collect.workers % len(self.simulated)
        turn = steps_so_far // self._steps_per_turn if uneven else 0
        return self.simulated[(worker + turn) % len(self.simulated)]

    def allocate_tables(self, batch_size: int) -> list[tuple[range, int]]:
        """Return the shard indices of robots and of simulators, each with its window count per batch."""
        has_simulated_steps = any(shard.status.steps for shard in self.simulated)
        allocation = []
        if self.robots and self.robots.status.steps:
            size = max(1, round(batch_size * self._config.robot.share)) if has_simulated_steps else batch_size
            allocation, batch_size = [(range(self.robots.index, len(self.all)), size)], batch_size - size
        if has_simulated_steps and batch_size:
            allocation.append((range(len(self.simulated)), batch_size))
        return allocation

    def share_out(self, batch_size: int, rng: np.random.Generator) -> list[tuple[ShardRole, int]]:
        """How many windows of a batch each shard gives, in proportion to its mass. Empty if none can."""
        shares: list[tuple[ShardRole, int]] = []
        for indices, size in self.allocate_tables(batch_size):
            filled = [self.all[index] for index in indices if self.all[index].status.steps]
            masses = np.array([shard.status.mass for shard in filled])
            shares += zip(filled, rng.multinomial(size, masses / masses.sum()).tolist(), strict=True)
        return [(shard, size) for shard, size in shares if size]
