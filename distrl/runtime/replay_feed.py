"""Feeds a learner from the shards, at the replay ratio, with batches fetched ahead of need."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from distrl.acting.collector import ChunkReport
from distrl.core.demand import Windows
from distrl.core.outliers import OutlierMonitor
from distrl.core.random_state import restore_rng, save_rng
from distrl.core.replay_messages import MirrorCursor, MirrorRequest, ReplayRequest
from distrl.replay.limiter import Limiter
from distrl.replay.store import Store
from distrl.runtime.context import Context, Use
from distrl.runtime.feed import ROBOTS
from distrl.runtime.learning import Learning
from distrl.runtime.shards import ShardRole, Shards
from distrl.runtime.trainer import TrainReport

# A call to a concurrent learner should be long beside its own cost, yet keep policies fresh: both in time,
# for robots' sake, and in updates, as stale experience slows learning.
CALL_SECONDS, _CALL_SECONDS_WITH_ROBOTS = 0.1, 0.03
MOST_UPDATES_PER_CALL = 128
_CALLS_IN_FLIGHT = 3
INITIAL_UPDATES_PER_CALL = 32
_CALL_BYTES, _MIRROR_CALL_BYTES = 48 << 20, 512 << 20


@dataclass
class _Call:
    """One call to the learner, while the shards deliver."""

    batch_count: int
    rng_state: Any  # From before the call.
    shard_count: int = 0
    mirror: MirrorRequest | None = None
    deliveries: dict[int, Any] = field(default_factory=dict)  # By shard index.


class ReplayFeed:
    def __init__(self, context: Context, learning: Learning, demand: Windows) -> None:
        self._context, self._learning, self._demand = context, learning, demand
        self.shards = Shards(context, demand)
        self._limiter = Limiter(demand)
        self._rng = np.random.default_rng(context.seed(Use.FEED))
        self._outliers = OutlierMonitor(context.ledger.event, demand.n_step)
        self._batch_bytes = (
            Store.row_bytes(context.spaces) * (demand.length + 1) * demand.batch_size * demand.frames
        )
        replay = context.config.replay
        can_mirror = context.config.agent.accepts_tensors and not replay.prioritised
        self._uses_mirror = can_mirror and (
            learning.device == "cuda" if replay.mirror == "auto" else replay.mirror
        )
        self._is_mirror_behind = False
        self._batches = min(
            demand.batches_per_call or INITIAL_UPDATES_PER_CALL, self._most_batches
        )  # Per call.
        self._call_seconds = _CALL_SECONDS_WITH_ROBOTS if context.config.robot.enabled else CALL_SECONDS
        self._batches_per_second = self._batches / self._call_seconds  # While the learner is busy.
        self._calls = self._steps_arriving = 0
        self._chunk_seconds = context.config.collect.max_age_seconds  # Longer where a single step is.

    def steps_wanted(self, steps_under_way: int) -> int:
        lead, lead_under_way = self._batches, 0.0
        if self._context.concurrent:
            # Chunks under way must cover what the learner uses while the slowest of them is collected.
            lead, lead_under_way = 2 * self._batches, self._chunk_seconds * self._batches_per_second
        if (
            self._limiter.may_collect(lead, steps_under_way + self._steps_arriving, lead_under_way)
            or self._empty
        ):
            return math.ceil(self._batches / self._limiter.batches_per_step)
        return 0

    def add(self, chunk: Any, report: ChunkReport, worker: int) -> None:
        def held() -> None:
            self._steps_arriving -= report.steps
            balance = self._limiter.balance
            self._limiter.collected += report.steps
            if worker == ROBOTS:
                self._limiter.cap_debt(max(balance, self._context.config.robot.max_debt))

        self._steps_arriving += report.steps
        self._chunk_seconds = max(report.busy_seconds, self._context.config.collect.max_age_seconds)
        shard = (
            self.shards.robots
            if worker == ROBOTS
            else self.shards.for_worker(worker, self._limiter.collected)
        )
        assert shard
        shard.add(chunk, held)

    def launch(self) -> None:
        if self._context.concurrent:
            for _ in range(_CALLS_IN_FLIGHT - self._calls):
                self._launch_call()
            return
        # Nothing may be collected while the mirror catches up, or a resumed run would differ.
        while self._launch_call() and self._is_mirror_behind and not self._context.signal():
            pass

    @property
    def drained(self) -> bool:
        return not (self._calls or self._steps_arriving) and (self._empty or not self._limiter.owed)

    def metrics(self) -> dict[str, float]:
        statuses = [shard.status for shard in self.shards.all]
        steps, held = sum(status.steps for status in statuses), sum(status.held_bytes for status in statuses)
        wire = sum(status.wire_bytes for status in statuses)
        learning_steps = max(1, self._limiter.collected - self._demand.warmup_steps)
        return {
            "replay/steps": steps,
            "replay/megabytes": held / 1e6,
            "replay/disk_megabytes": sum(status.disk_bytes for status in statuses) / 1e6,
            "replay/bytes_per_step": held / max(1, steps),
            "replay/wire_compression": sum(status.received_bytes for status in statuses) / wire
            if wire
            else 1.0,
            "replay/ratio": self._limiter.sampled * self._demand.steps_per_batch / learning_steps,
            "replay/batches_owed": self._limiter.owed,
        }

    def get_state(self) -> dict[str, Any]:
        limiter = self._limiter
        return {
            "limiter": {
                "collected": limiter.collected,
                "sampled": limiter.sampled,
                "forgiven": limiter.forgiven,
            },
            "balance": limiter.balance,
            "rng": save_rng(self._rng),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._limiter = Limiter(self._demand, **state["limiter"])
        if min(state["balance"], self._limiter.balance) >= 0 or self._limiter.sampled:
            # A changed ratio holds from now on, and is not made up for by a burst or a pause.
            self._limiter.forgiven += self._limiter.balance - state["balance"]
        restore_rng(self._rng, state["rng"])
        self._outliers.is_resuming = self._limiter.sampled > 0

    @property
    def _empty(self) -> bool:
        """As it is after a lost shard, whatever the limiter says."""
        return not self._steps_arriving and not any(shard.status.steps for shard in self.shards.all)

    @property
    def _most_batches(self) -> int:
        return max(1, (_MIRROR_CALL_BYTES if self._uses_mirror else _CALL_BYTES) // self._batch_bytes)

    def _launch_call(self) -> bool:
        """Request one call's batches from the shards if they are due, and return whether they were."""
        batch_count, batch_size = min(self._limiter.owed, self._batches), self._demand.batch_size
        # A busy learner is better served by a full call a little later.
        if not batch_count or (self._calls and batch_count < self._batches):
            return False
        if not (allocation := self.shards.allocate_tables(batch_size)):
            return False
        self._calls += 1
        self._limiter.sampled += batch_count
        self._is_mirror_behind = False
        call = _Call(batch_count, save_rng(self._rng) if self._uses_mirror else None)
        if self._uses_mirror:
            capacities = tuple(shard.settings.capacity for shard in self.shards.all)
            call.mirror = MirrorRequest(
                capacities, tuple(allocation), batch_count, int(self._rng.integers(1 << 62))
            )
            call.shard_count = len(self.shards.all)
            for shard in self.shards.all:
                shard.fetch_changes(partial(self._delivered, call, shard))
        else:
            shares = self.shards.share_out(batch_size, self._rng)
            call.shard_count = len(shares)
            for shard, size in shares:
                shard.sample(batch_count, size, partial(self._delivered, call, shard))
        return True

    def _delivered(self, call: _Call, shard: ShardRole, delivery: Any) -> None:
        call.deliveries[shard.index] = delivery
        if len(call.deliveries) < call.shard_count:
            return
        if any(delivery is None for delivery in call.deliveries.values()):
            self._calls -= 1
            return
        bounds = self._outliers.update_bounds(
            [shard.status.extremes for shard in self.shards.all], self._limiter.collected
        )
        has_successor = self._calls > 1 and self._learning.device == "cuda"
        request = ReplayRequest(tuple(call.deliveries), bounds, call.mirror, has_successor)
        self._learning.train([request, *call.deliveries.values()], partial(self._trained, call))

    def _trained(self, call: _Call, report: TrainReport | None) -> None:
        self._calls -= 1
        if report is None:
            return
        for shard_index, feedback in report.feedback:
            self.shards.all[shard_index].give_feedback(feedback)
        if call.mirror and not report.updates:
            self._repeat_call(call, report.mirror_cursors)
        elif self._context.concurrent:
            self._batches_per_second = (self._batches_per_second + report.updates / report.busy_seconds) / 2
            fitting = round(self._batches_per_second * self._call_seconds)
            limit = min(self._most_batches, self._demand.batches_per_call or MOST_UPDATES_PER_CALL)
            self._batches = max(1, min(fitting, 2 * self._batches, limit))

    def _repeat_call(self, call: _Call, cursors: list[MirrorCursor] | None) -> None:
        """Make the call's batches due again, after the learner's mirror could not supply them."""
        self._limiter.sampled -= call.batch_count
        self._is_mirror_behind = True
        if call.rng_state and not self._context.concurrent:
            restore_rng(self._rng, call.rng_state)
        if cursors is None and self._uses_mirror:
            self._context.ledger.say(
                "The replay buffer does not fit on the GPU, so the shards sample its batches"
            )
            self._uses_mirror = False
            self._batches = min(self._batches, self._most_batches)
        for shard, cursor in zip(self.shards.all, cursors or (), strict=False):
            is_current = cursor.generation == shard.cursor.generation
            shard.cursor = cursor if is_current else MirrorCursor(shard.cursor.generation)
