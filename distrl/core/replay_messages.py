"""What accompanies the shards' deliveries to a learner, and the rows that keep its replay mirror current."""

from dataclasses import dataclass, field

import numpy as np

from distrl.core.frames import Frames
from distrl.core.spaces import Columns


@dataclass(frozen=True, order=True)
class MirrorCursor:
    """How much of one shard a mirror holds."""

    generation: int = 0  # It rises when the shard is replaced, as row ids then start again.
    end: int = 0  # The id of the first row that the mirror lacks.


@dataclass(frozen=True)
class RowChanges:
    """The rows with ids from `start` to `stop`, followed by the older rows that they turned into steps."""

    generation: int
    oldest: int  # These three describe the whole shard.
    end: int
    step_count: int
    start: int
    stop: int
    ids: np.ndarray
    rows: Columns
    vectors: np.ndarray  # Of the rows from `start` to `stop` only, like `frames`.
    frames: dict[str, Frames]

    def unpack_observations(self) -> Columns:
        return {"vector": self.vectors} | {name: frames.unpack() for name, frames in self.frames.items()}


@dataclass(frozen=True)
class MirrorRequest:
    """The batches to sample from the mirror, once it has applied the `RowChanges` of every shard."""

    capacities: tuple[int, ...]
    allocation: tuple[tuple[range, int], ...]  # Shard indices, and how many windows of a batch they supply.
    batch_count: int
    seed: int


@dataclass(frozen=True)
class ReplayRequest:
    shard_indices: tuple[int, ...]  # The source of each delivery.
    # For each column that has outliers: the lowest and highest values to train on, [2, entries].
    bounds: Columns = field(default_factory=dict)
    mirror: MirrorRequest | None = None
    has_successor: bool = (
        False  # Another call follows at once, so this one may return before it has finished.
    )
