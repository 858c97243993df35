"""A ring of linked rows that holds each observation once."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distrl.core.chunk import Chunk
from distrl.core.frames import Frames
from distrl.core.outliers import Extremes
from distrl.core.replay_messages import RowChanges
from distrl.core.spaces import Columns, Spaces
from distrl.replay.frame_log import PLACE, FrameLog
from distrl.replay.ring import Ring

NONE = -1

_STEP_FIELDS = ("action", "reward", "terminated", "first")
_ROWS_PER_SWEEP = 1 << 16


class Store:
    """A row is an observation and, once the `next` row is known, the step that leaves it.

    Rows have ids that count up for ever, and the newest `capacity` of them are held. A row's `next` is always
    younger than itself, so eviction never leaves a step without its outcome.
    """

    def __init__(self, spaces: Spaces, capacity: int, memory_bytes: int, folder: str) -> None:
        self.capacity = capacity
        self.end = 0  # The id that the next row will get.
        self.steps = 0  # How many of the rows held are steps.
        self.changed_from = 0  # No older row has changed since this was last set.
        images = {name: column[0] for name, column in spaces.observations.zeros(1).items()}
        vector = images.pop("vector")
        self._extremes = {
            "vector": Extremes(vector[None][:0]),
            "reward": Extremes(np.zeros((0, 1), np.float32)),
        }
        # What is read most often has the first claim on memory.
        self._row_type = _row_type(spaces)
        records = [self._row_type, np.dtype((np.float32, vector.shape)), *[PLACE] * len(images)]
        self._rings: list[Ring] = []
        for record in records:
            self._rings.append(Ring(record, capacity, memory_bytes, folder))
            memory_bytes -= self._rings[-1].memory_bytes
        self._rows, self._vectors, *places = self._rings
        self._places = dict(zip(images, places, strict=True))
        image_bytes = sum(image.nbytes for image in images.values())
        self._logs = {
            name: FrameLog(image, capacity, memory_bytes * image.nbytes // image_bytes, folder)
            for name, image in images.items()
        }
        self._paged: list[tuple[int, int]] = []  # While pages are put back: their ranges of ids.
        self._tails: dict[int, tuple[int, int]] = {}  # Stream: its next step's index, and that step's row.

    @staticmethod
    def row_bytes(spaces: Spaces) -> int:
        """With its images unpacked."""
        return _row_type(spaces).itemsize + sum(row.nbytes for row in spaces.observations.zeros(1).values())

    @property
    def oldest(self) -> int:
        return max(0, self.end - self.capacity)

    def __len__(self) -> int:
        return self.end - self.oldest

    @property
    def held_bytes(self) -> int:
        frames = sum(log.held_bytes for log in self._logs.values())
        return frames + sum(ring.held_bytes(len(self)) for ring in self._rings)

    @property
    def disk_bytes(self) -> int:
        frames = sum(log.disk_bytes for log in self._logs.values())
        return frames + sum(ring.disk_bytes(len(self)) for ring in self._rings)

    def take(self, ids: np.ndarray) -> np.ndarray:
        return self._rows.take(ids)

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._rows.locate(ids)

    def take_observations(self, ids: np.ndarray) -> Columns:
        frames = self._take_frames(ids)
        images = {name: one.unpack().reshape(*ids.shape, *one.shape) for name, one in frames.items()}
        return images | {"vector": self._vectors.take(ids)}

    def sweep(self, start: int, stop: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """These ids and their rows, a few at a time, since all might not fit in memory."""
        for first in range(start, stop, _ROWS_PER_SWEEP):
            ids = np.arange(first, min(first + _ROWS_PER_SWEEP, stop))
            yield ids, self.take(ids)

    def add(self, chunk: Chunk) -> np.ndarray:
        """Returns the id of each step. Those below `oldest` were evicted at once."""
        chunk = chunk.compressed()
        before, after = chunk.steps["before"], chunk.steps["after"]
        ids = self._continued_rows(chunk)
        continued = ids != NONE
        fresh = np.zeros(chunk.rows, bool)
        fresh[before] = fresh[after] = True
        fresh &= ~continued
        count = int(np.count_nonzero(fresh))
        ids[fresh] = np.arange(self.end, self.end + count)

        rows = np.zeros(chunk.rows, self._row_type)
        rows["next"] = rows["previous"] = NONE
        rows["previous"][continued] = self.take(ids[continued])["previous"]
        for name in _STEP_FIELDS:
            rows[name][before] = chunk.steps[name]
        step_ids = rows["previous"][after] = ids[before]
        rows["next"][before] = ids[after]

        for _, evicted in self.sweep(self.oldest, min(self.end, self.end + count - self.capacity)):
            self.steps -= int(np.count_nonzero(evicted["next"] > 0))
        self.end += count
        held = ids >= self.oldest
        self._rows.put(ids[held], rows.compress(held))
        self._put_observations(ids, fresh & held, chunk.observations["vector"], chunk.frames)
        self.steps += int(np.count_nonzero(held[before]))
        self._extremes["vector"].add_rows(chunk.observations["vector"].compress(fresh, axis=0))
        self._extremes["reward"].add_rows(chunk.steps["reward"][:, None])
        self.changed_from = min(self.changed_from, int(step_ids.min()))
        self._remember_tails(chunk, ids[after])
        return step_ids

    def page(self, start: int, stop: int) -> dict[str, Any]:
        """Those of the rows with these ids that are still held, as plain data, with images compressed."""
        start = max(start, self.oldest)
        ids = np.arange(start, stop)
        rows = self.take(ids)
        return {
            "start": start,
            "rows": {name: rows[name] for name in rows.dtype.names or ()},
            "vectors": self._vectors.take(ids),
            "frames": {name: frames.to_data() for name, frames in self._take_frames(ids).items()},
        }

    def get_changes(self, generation: int, start: int, max_row_count: int) -> RowChanges:
        """Return what a copy that has the rows before the id `start` lacks."""
        start = max(start, self.oldest)
        stop = min(self.end, start + max_row_count)
        new_ids = np.arange(start, stop)
        # An older row changes only when it gets a successor.
        previous = self.take(new_ids)["previous"]
        ids = np.concatenate([new_ids, previous[(previous >= self.oldest) & (previous < start)]])
        rows = self.take(ids)
        columns = {name: rows[name].copy() for name in rows.dtype.names or ()}
        observations = self._vectors.take(new_ids), self._take_frames(new_ids)
        return RowChanges(
            generation, self.oldest, self.end, self.steps, start, stop, ids, columns, *observations
        )

    def put_page(self, page: dict[str, Any]) -> None:
        """Pages go in from the oldest to the youngest, and then `set_state` follows."""
        start, stop = page["start"], page["start"] + len(page["vectors"])
        if start == stop:
            return
        ids, rows = np.arange(start, stop), np.zeros(stop - start, self._row_type)
        for name, values in page["rows"].items():
            rows[name] = values
        self.end = max(self.end, stop)
        self._rows.put(ids, rows)
        frames = {name: Frames.from_data(one) for name, one in page["frames"].items()}
        self._put_observations(ids, ~self._was_paged(ids), page["vectors"], frames)
        self._paged.append((start, stop))

    def as_chunk(self, start: int, stop: int) -> tuple[Chunk, np.ndarray]:
        """The steps among these rows and their ids, for a store of another size to take in."""
        ids = np.arange(start, stop)
        ids = ids[self.take(ids)["next"] > 0]
        rows = self.take(ids)
        needed, links = np.unique(np.concatenate([ids, rows["next"]]), return_inverse=True)
        steps = {name: rows[name] for name in _STEP_FIELDS}
        steps |= {"before": links[: len(ids)], "after": links[len(ids) :]}
        # Marked as cut off at both ends, the steps need no stream of their own.
        steps |= dict.fromkeys(("gap", "truncated"), np.ones(len(ids), bool))
        steps |= dict.fromkeys(("stream", "index", "version"), np.zeros(len(ids), np.int64))
        return Chunk({"vector": self._vectors.take(needed)}, steps, frames=self._take_frames(needed)), ids

    def get_state(self) -> dict[str, Any]:
        tails = np.array([(stream, *tail) for stream, tail in self._tails.items()], np.int64)
        return {"end": self.end, "tails": tails, "extremes": self.get_extremes()}

    def get_extremes(self) -> Columns:
        return {name: extremes.values for name, extremes in self._extremes.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.end = self.changed_from = state["end"]
        # Links are kept only between rows that came back: a page can be missing, or younger than the state.
        self.steps = 0
        for ids, rows in self.sweep(self.oldest, self.end):
            came_back = self._was_paged(ids)
            is_step = came_back & (rows["next"] > 0) & self._was_paged(rows["next"])
            rows["next"][~is_step] = NONE
            self._rows.put(ids, rows)
            rows["previous"][~came_back | (self.take(rows["previous"])["next"] != ids)] = NONE
            self._rows.put(ids, rows)
            self.steps += int(np.count_nonzero(is_step))
            if "extremes" not in state:
                self._extremes["vector"].add_rows(self._vectors.take(ids[came_back]))
                self._extremes["reward"].add_rows(rows["reward"][is_step, None])
        self._extremes |= {name: Extremes(values) for name, values in state.get("extremes", {}).items()}
        tails = state["tails"].reshape(-1, 3)
        self._tails = {stream: (i, row) for stream, i, row in tails[self._was_paged(tails[:, 2])].tolist()}
        self._paged = []

    def close(self) -> None:
        for ring in self._rings:
            ring.tiers.close()
        for log in self._logs.values():
            log.tiers.close()

    def _take_frames(self, ids: np.ndarray) -> dict[str, Frames]:
        return {name: log.take(self._places[name].take(ids)) for name, log in self._logs.items()}

    def _put_observations(
        self, ids: np.ndarray, wanted: np.ndarray, vectors: np.ndarray, frames: dict[str, Frames]
    ) -> None:
        ids = ids[wanted]
        self._vectors.put(ids, vectors.compress(wanted, axis=0))
        for name, log in self._logs.items():
            log.evict(self.oldest)
            self._places[name].put(ids, log.add(ids, frames[name].where(wanted)))

    def _was_paged(self, ids: np.ndarray) -> np.ndarray:
        starts, stops = np.sort(np.array(self._paged, np.int64).reshape(-1, 2), axis=0).T
        return starts.searchsorted(ids, "right") > stops.searchsorted(ids, "right")

    def _continued_rows(self, chunk: Chunk) -> np.ndarray:
        """For each of the chunk's observations, the row that already holds it, or NONE."""
        ids = np.full(chunk.rows, NONE)
        survives_from = self.end + chunk.rows - self.capacity
        heads = chunk.heads()
        columns = (chunk.steps[name][heads].tolist() for name in ("stream", "index", "before"))
        for stream, index, before in zip(*columns, strict=True):
            expected_index, row = self._tails.pop(stream, (NONE, NONE))
            if expected_index == index and row >= survives_from:
                ids[before] = row
        return ids

    def _remember_tails(self, chunk: Chunk, after: np.ndarray) -> None:
        tails = chunk.tails()
        continuations = zip((chunk.steps["index"][tails] + 1).tolist(), after[tails].tolist(), strict=True)
        self._tails.update(zip(chunk.steps["stream"][tails].tolist(), continuations, strict=True))


def _row_type(spaces: Spaces) -> np.dtype:
    # A step's fields lie side by side, so that drawing it touches one stretch of memory. A `next` above 0
    # marks a step. Zeroed memory is thus empty, and costs nothing until it is used.
    links = [("next", np.int64), ("previous", np.int64)]
    step = [("action", np.float32, (spaces.actions.size,)), ("reward", np.float32)]
    return np.dtype([*links, *step, ("terminated", bool), ("first", bool)], align=True)
