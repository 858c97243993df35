"""One share of the replay: a store, and a way of choosing from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from distrl.core.chunk import Chunk
from distrl.core.demand import Windows
from distrl.core.errors import InputError
from distrl.core.random_state import restore_rng, save_rng
from distrl.core.replay_messages import MirrorCursor, RowChanges
from distrl.core.spaces import Columns, Spaces
from distrl.replay import windows
from distrl.replay.store import Store
from distrl.settings import Fraction, Settings

_PAGE_BYTES = 32 << 20
_TREE_BYTES_PER_STEP = 9
_SMALLEST_ERROR = 1e-4  # So that every step keeps some chance of being drawn.

# The ids of sampled steps, and the sizes of the learner's errors on them.
Feedback = tuple[np.ndarray, np.ndarray]


class ReplaySettings(Settings):
    shards: PositiveInt = 1
    capacity: PositiveInt = 1_000_000
    memory_bytes: PositiveInt = 4_000_000_000
    folder: str = "/var/tmp"  # Unlike /tmp, it is by convention never a RAM disk.
    prioritised: bool = False
    priority_exponent: NonNegativeFloat = 0.6
    importance_exponent: Fraction = 0.5
    mirror: Literal["auto"] | bool = "auto"  # A copy on the learner's device, from which it samples.


def check_replay(
    settings: ReplaySettings, spaces: Spaces, demand: Windows, streams: int, shards_here: bool = True
) -> None:
    """Refuses a replay that could never fill a batch, or that has nowhere to go."""
    least = settings.shards * max(demand.batch_size, 4 * streams)
    if settings.capacity < least:
        raise InputError(
            f"replay.capacity should be at least {least:,} for these shards, batches and environments"
        )
    if _tree_bytes(settings) > settings.memory_bytes:
        raise InputError(
            f"replay.memory_bytes should be at least {_tree_bytes(settings):,}, as priorities stay in memory"
        )
    if shards_here:
        _make_store(settings, spaces).close()  # It touches no memory until it is filled.


def _tree_bytes(settings: ReplaySettings) -> int:
    return settings.prioritised * settings.capacity * _TREE_BYTES_PER_STEP


def _make_store(settings: ReplaySettings, spaces: Spaces) -> Store:
    memory_bytes = max(0, settings.memory_bytes - _tree_bytes(settings))
    try:
        return Store(spaces, settings.capacity, memory_bytes, settings.folder)
    except MemoryError as error:
        raise InputError(f"replay.memory_bytes is more than this machine can give ({error})") from error


@dataclass(frozen=True)
class ShardStatus:
    steps: int = 0
    mass: float = 0.0  # Shards are drawn from in proportion to it.
    held_bytes: int = 0
    disk_bytes: int = 0  # The part of them that is not in memory.
    received_bytes: int = 0  # Of all the chunks so far, unpacked...
    wire_bytes: int = 0  # ...and as they travelled.
    extremes: Columns = field(default_factory=dict, compare=False)  # `Extremes.values`, by column.


class Shard:
    """`settings` gives this shard's own capacity and memory."""

    def __init__(self, settings: ReplaySettings, spaces: Spaces, demand: Windows, seed: int) -> None:
        self._settings, self._demand = settings, demand
        self._rng = np.random.default_rng(seed)
        self._store = _make_store(settings, spaces)
        windows.load_kernels(self._store, demand)  # While the learner is being built.
        self._page_rows = min(settings.capacity, max(1, _PAGE_BYTES // Store.row_bytes(spaces)))
        self._received_bytes = self._wire_bytes = 0
        self._top_priority = 1.0
        self._tree = None
        if settings.prioritised:
            from distrl.replay.sum_tree import SumTree  # Uniform replay need not wait for numba.

            self._tree = SumTree(settings.capacity)

    def status(self) -> ShardStatus:
        store = self._store
        mass = self._tree.total if self._tree else store.steps
        sizes = store.held_bytes, store.disk_bytes, self._received_bytes, self._wire_bytes
        return ShardStatus(store.steps, mass, *sizes, store.get_extremes())

    def add(self, chunk: Chunk) -> ShardStatus:
        store, previous_end = self._store, self._store.end
        ids = store.add(chunk)
        if self._tree:
            self._tree.set(np.arange(max(previous_end, store.oldest), store.end) % store.capacity, 0.0)
            priorities = chunk.steps.get("priority", np.full(len(chunk), self._top_priority))
            held = ids >= store.oldest
            self._tree.set(ids[held] % store.capacity, priorities[held])
        self._received_bytes += chunk.nbytes
        self._wire_bytes += chunk.wire_bytes or chunk.nbytes
        return self.status()

    def sample(
        self, batches: int, size: int, feedback: Sequence[Feedback] = ()
    ) -> tuple[Columns, ShardStatus]:
        """Columns as in `windows`. Prioritised replay adds each window's
        `id` and its `importance`, which is right up to a factor that all shards share."""
        self.reprioritise(feedback)
        ids, rows = (drawn.reshape(batches, size) for drawn in self._draw(batches * size))
        columns = windows.gather(self._store, ids, rows, self._demand)
        if self._tree:
            priorities = self._tree.leaves[ids % self._store.capacity]
            importance = priorities.astype(np.float32) ** -self._settings.importance_exponent
            columns |= {"id": ids[:, None], "importance": importance[:, None]}
        return columns, self.status()

    def get_changes(self, cursor: MirrorCursor) -> tuple[RowChanges, tuple[ShardStatus, int]]:
        """Return at most one page of the rows that a mirror at `cursor` lacks, and the id where it stops."""
        changes = self._store.get_changes(cursor.generation, cursor.end, self._page_rows)
        return changes, (self.status(), changes.stop)

    def reprioritise(self, feedback: Sequence[Feedback]) -> ShardStatus:
        store = self._store
        for ids, errors in feedback:
            assert self._tree
            slots = ids % store.capacity
            usable = (ids >= store.oldest) & (ids < store.end) & np.isfinite(errors)
            usable &= self._tree.leaves[slots] > 0  # The ids may be of a shard that this one replaced.
            if usable.any():
                priorities = (errors[usable] + _SMALLEST_ERROR) ** self._settings.priority_exponent
                self._tree.set(slots[usable], priorities)
                self._top_priority = max(self._top_priority, float(priorities.max()))
        return self.status()

    def _draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids of steps, and their rows."""
        store = self._store
        if self._tree:
            ids = store.oldest + (self._tree.draw(count, self._rng) - store.oldest) % store.capacity
            return ids, store.take(ids)
        ids = self._rng.integers(store.oldest, store.end, count)
        rows = store.take(ids)
        (misses,) = (rows["next"] <= 0).nonzero()
        while len(misses):  # Rows that only close an episode are drawn again.
            ids[misses] = self._rng.integers(store.oldest, store.end, len(misses))
            rows[misses] = again = store.take(ids[misses])
            misses = misses[again["next"] <= 0]
        return ids, rows

    def get_state(self) -> dict[str, Any]:
        """All but the rows. `unsaved` lists the id ranges of the pages that changed since the last call."""
        store = self._store
        starts = range(max(store.changed_from, store.oldest), store.end, self._page_rows)
        store.changed_from = store.end
        return {
            "store": store.get_state(),
            "capacity": store.capacity,
            "oldest": store.oldest,
            "unsaved": [(start, min(start + self._page_rows, store.end)) for start in starts],
            "rng": save_rng(self._rng),
            "top_priority": self._top_priority,
            "priorities": self._tree and self._tree.leaves[: len(store)].copy(),
        }

    def page(self, start: int, stop: int) -> dict[str, Any]:
        return self._store.page(start, stop)

    def put_page(self, page: dict[str, Any]) -> None:
        self._store.put_page(page)

    def set_state(self, state: dict[str, Any]) -> ShardStatus:
        store = self._store
        store.set_state(state["store"])
        restore_rng(self._rng, state["rng"])
        self._top_priority = state["top_priority"]
        if self._tree:
            for ids, rows in store.sweep(store.oldest, store.end):
                slots = ids % store.capacity
                priorities = 1.0 if state["priorities"] is None else state["priorities"][slots]
                self._tree.set(slots, (rows["next"] > 0) * priorities)
        return self.status()

    def close(self) -> None:
        self._store.close()

    def as_chunk(self, start: int, stop: int) -> Chunk:
        """The steps among these rows, with their priorities, for another shard to add."""
        chunk, ids = self._store.as_chunk(start, stop)
        if not self._tree:
            return chunk
        return replace(chunk, steps=chunk.steps | {"priority": self._tree.leaves[ids % self._store.capacity]})
