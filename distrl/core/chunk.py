"""The unit in which experience travels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distrl.core import codec
from distrl.core.errors import InputError
from distrl.core.frames import Frames
from distrl.core.spaces import Columns

STEP_COLUMNS = {
    "stream": np.int64,  # Which environment or robot took the step; unique in a run.
    "index": np.int64,  # The step's number in its stream, so that receivers notice a lost chunk.
    "before": np.int32,  # The row of `observations` that the action was chosen on.
    "after": np.int32,  # The row that followed: at an episode's end, its true final observation.
    "action": np.float32,  # [steps, size] as executed, in policy units.
    "reward": np.float32,
    "terminated": np.bool_,
    "truncated": np.bool_,
    "first": np.bool_,  # The step begins an episode.
    "gap": np.bool_,  # Mid-episode, but `before` is not the previous step's `after`.
    "version": np.int64,  # Of the snapshot that chose the action.
}


@dataclass(frozen=True)
class Chunk:
    """Consecutive steps of one or more streams, in any order that keeps each stream's own.

    Each observation is a row of `observations`, held once, in a later row than those before it in its
    stream. `steps` has `STEP_COLUMNS` and may have more, such as `log_probability` or `reward_vector`.
    In a compressed chunk, the image columns are in `frames` instead of `observations`.
    """

    observations: Columns
    steps: Columns
    wire_bytes: int = 0  # Its encoded size, if it has travelled.
    frames: dict[str, Frames] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.steps["reward"])

    @property
    def rows(self) -> int:
        return len(self.observations["vector"])

    @property
    def nbytes(self) -> int:
        """Unpacked."""
        plain = sum(column.nbytes for table in (self.observations, self.steps) for column in table.values())
        return plain + sum(len(frames) * frames.frame_bytes for frames in self.frames.values())

    def successors(self) -> np.ndarray:
        """For each step, the step of this chunk that continues its episode, or -1."""
        leaving = np.full(self.rows, -1)
        leaving[self.steps["before"]] = np.arange(len(self))
        return leaving[self.steps["after"]]

    def heads(self) -> np.ndarray:
        """The steps that continue an episode from an earlier chunk."""
        reached = np.zeros(self.rows, bool)
        reached[self.steps["after"]] = True
        return np.flatnonzero(~(reached[self.steps["before"]] | self.steps["first"] | self.steps["gap"]))

    def tails(self) -> np.ndarray:
        """The steps whose episode a later chunk may continue."""
        return np.flatnonzero((self.successors() < 0) & ~(self.steps["terminated"] | self.steps["truncated"]))

    @staticmethod
    def join(chunks: Sequence["Chunk"]) -> "Chunk":
        """One unpacked chunk with the columns that all have, and with episodes linked across the seams."""
        chunks = [chunk.unpacked() for chunk in chunks]
        if len(chunks) == 1:
            return chunks[0]
        steps = concatenate([chunk.steps for chunk in chunks])
        open_ends: dict[tuple[int, int], int] = {}
        first_row = first_step = 0
        for chunk in chunks:
            for name in ("before", "after"):
                steps[name][first_step : first_step + len(chunk)] += first_row
            for head in chunk.heads() + first_step:
                key = (steps["stream"][head], steps["index"][head] - 1)
                steps["before"][head] = open_ends.get(key, steps["before"][head])
            for tail in chunk.tails() + first_step:
                open_ends[steps["stream"][tail], steps["index"][tail]] = steps["after"][tail]
            first_row += chunk.rows
            first_step += len(chunk)
        return Chunk(concatenate([chunk.observations for chunk in chunks]), steps)

    def compressed(self) -> "Chunk":
        """With its images in the form in which they travel and are stored."""
        images = {name: Frames.pack(column) for name, column in self.observations.items() if name != "vector"}
        return replace(
            self, observations={"vector": self.observations["vector"]}, frames=self.frames | images
        )

    def unpacked(self) -> "Chunk":
        images = {name: frames.unpack() for name, frames in self.frames.items()}
        return replace(self, observations=images | self.observations, frames={})

    def to_bytes(self) -> bytes:
        frames = {name: frames.to_data() for name, frames in self.frames.items()}
        return codec.encode({"observations": self.observations, "steps": self.steps, "frames": frames})

    @classmethod
    def from_bytes(cls, data: bytes, max_bytes: float = math.inf) -> "Chunk":
        """Refuses one that would take more than `max_bytes` once unpacked."""
        fields = codec.decode(data, max_bytes)
        try:
            frames = {name: Frames.from_data(one) for name, one in fields["frames"].items()}
            chunk = cls(fields["observations"], fields["steps"], len(data), frames)
            size = chunk.nbytes
        except (KeyError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"malformed chunk ({error!r})") from error
        if size > max_bytes:
            raise InputError(f"a chunk of {size:,} bytes is over the limit")
        return chunk

    def __reduce__(self) -> tuple[Any, ...]:
        # Between processes a chunk travels in its compressed encoding.
        return Chunk.from_bytes, (self.to_bytes(),)


def concatenate(tables: Sequence[Columns], axis: int = 0) -> Columns:
    """Joins the columns that all the tables have."""
    shared = set(tables[0]).intersection(*tables)
    return {
        name: np.concatenate([table[name] for table in tables], axis) for name in tables[0] if name in shared
    }
