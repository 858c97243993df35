"""The desk that writes checkpoints while the run goes on."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from distrl.runtime.checkpoints import Checkpoints
from distrl.runtime.context import Context
from distrl.runtime.replay_keeper import ReplayKeeper
from distrl.runtime.shards import ShardRole
from distrl.runtime.team import Job

# Early intervals double from this up to `checkpoint.every_seconds`, so a kill loses about half a run at most.
FIRST_CHECKPOINT_SECONDS = 2.0
_MAX_EARLY_TIME_FRACTION = 0.05  # Of the run's time, spent on checkpoints ahead of `every_seconds`.


class Checkpointing:
    """`get_state` gives all but the replay, or None while there is nothing sound to save."""

    def __init__(
        self,
        context: Context,
        checkpoints: Checkpoints,
        shards: list[ShardRole],
        get_state: Callable[[], dict[str, Any] | None],
    ) -> None:
        self._context, self._checkpoints, self._get_state = context, checkpoints, get_state
        self._keeper = ReplayKeeper(shards, checkpoints, self._on_disk)
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._under_way: Job[None] | None = None
        self._due_at: float | None = None
        self._started_at: float | None = None
        self._last_duration_seconds = 0.0
        self._has_replay_error = False

    def restore_replay(self) -> None:
        if self._keeper.restore():
            self._due_at = -math.inf  # Until then, a lost shard would find no pages of its shape.
        self._context.team.wait_until(lambda: not self._keeper.restoring)

    def launch(self) -> bool:
        """Start or continue a checkpoint that is due. Return whether one has just ended."""
        self._due_at = self._due_at or time.monotonic() + self._get_interval_seconds()
        if not self._under_way and time.monotonic() >= self._due_at:
            self._under_way = self._write()
        if self._under_way:
            try:
                next(self._under_way)
            except StopIteration:
                self._under_way = self._due_at = None
                return True
        return False

    def write_last(self) -> None:
        """The weights do not wait for a checkpoint that is under way: a grace period may be running out."""
        complete = self._context.team.complete
        checkpoint = complete(self._write_state())
        # After either failure the pages would be incomplete. A resume then uses the previous replay.
        if self._keeper.has_failed_shard:
            return
        if self._under_way:
            complete(self._under_way)
        if checkpoint and not self._has_replay_error:
            complete(self._write_replay(checkpoint))

    def close(self) -> None:
        """Nothing may be written once the run folder's lock is gone."""
        self._writer.shutdown()

    def _get_interval_seconds(self) -> float:
        self._started_at = self._started_at or time.monotonic()
        early_interval_seconds = max(
            FIRST_CHECKPOINT_SECONDS,
            time.monotonic() - self._started_at,
            self._last_duration_seconds / _MAX_EARLY_TIME_FRACTION,
        )
        return min(early_interval_seconds, self._context.config.checkpoint.every_seconds)

    def _write(self) -> Job[None]:
        started = time.monotonic()
        if checkpoint := (yield from self._write_state()):
            yield from self._write_replay(checkpoint)
            self._last_duration_seconds = time.monotonic() - started
            self._context.ledger.samples["run/checkpoint_seconds"].append(self._last_duration_seconds)

    def _write_state(self) -> Job[Path | None]:
        state = self._get_state()
        return (yield from self._on_disk(self._checkpoints.write_state, state)) if state else None

    def _write_replay(self, checkpoint: Path) -> Job[None]:
        try:
            shards = yield from self._keeper.save(checkpoint)
        except BaseException:
            self._has_replay_error = True  # The shard has already marked its unwritten rows as saved.
            raise
        keep = self._context.config.checkpoint.keep
        yield from self._on_disk(self._checkpoints.finish, checkpoint, shards, keep)

    def _on_disk(self, function: Callable[..., Any], *args: Any) -> Job[Any]:
        """In one process nothing yields, so that a checkpoint is of one instant and resumes exactly."""
        written = self._writer.submit(function, *args)
        if self._context.concurrent:
            written.add_done_callback(lambda _: self._context.team.runner.wake())
            while not written.done():
                yield
        return written.result()
