"""Saves the simulators' shards a page at a time, and brings them back. Robots' steps have their journal."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from distrl.replay.shard import Shard
from distrl.replay.store import Store
from distrl.runtime.checkpoints import Checkpoints
from distrl.runtime.shards import ShardRole
from distrl.runtime.team import Job

_BYTES_PER_MOVE = 64 << 20
_MOVES_PER_SHARD = 32


class ReplayKeeper:
    """`on_disk` runs a function that writes, without holding up the run."""

    def __init__(
        self, shards: list[ShardRole], checkpoints: Checkpoints, on_disk: Callable[..., Job[Any]]
    ) -> None:
        self._shards, self._checkpoints, self._on_disk = shards, checkpoints, on_disk
        self._pages: list[list[Any]] = [[] for _ in shards]  # For each shard: file name, first id, end id.
        self._unused_states: list[dict[str, Any]] = []  # The saved shards, while no simulator collects.
        for number, shard in enumerate(shards):
            shard.refill = partial(self._refill, number)

    @property
    def restoring(self) -> bool:
        return not all(shard.role.idle for shard in self._shards)

    @property
    def has_failed_shard(self) -> bool:
        return any(shard.role.failure for shard in self._shards)

    def save(self, checkpoint: Path) -> Job[list[dict[str, Any]]]:
        """Gives the shards' states, each with its pages. A shard that is lost meanwhile is waited for."""
        states = []
        for number in range(len(self._shards)):
            while (state := (yield from self._save_shard(checkpoint, number))) is None:
                yield
            states.append(state)
        return states or self._unused_states

    def restore(self) -> bool:
        """Begins to fill the empty shards. Returns whether the steps had to be shared out anew."""
        saved = self._checkpoints.newest_replay()
        if not self._shards:
            self._unused_states = saved
            return False
        if self._fits(saved):
            for number, shard in enumerate(self._shards):
                shard.role.prepare(self._restoration(number, saved[number]))
            return False
        for state in saved:
            self._deal_out(state)
        return True

    def _save_shard(self, checkpoint: Path, number: int) -> Job[dict[str, Any] | None]:
        role = self._shards[number].role
        replacements = role.replacements
        state = yield from role.request("get_state")
        if state is None or role.replacements != replacements:
            return None
        unsaved = state.pop("unsaved")
        rewritten_from = unsaved[0][0] if unsaved else state["store"]["end"]
        pages = [
            page for page in self._pages[number] if page[2] > state["oldest"] and page[1] < rewritten_from
        ]
        for start, stop in unsaved:
            page = yield from role.request("page", start, stop)
            if page is not None:
                name = yield from self._on_disk(self._checkpoints.write_page, checkpoint, number, start, page)
            if page is None or role.replacements != replacements:
                return None
            pages.append([name, start, stop])
        self._pages[number] = pages
        return state | {"pages": pages}

    def _fits(self, saved: list[dict[str, Any]]) -> bool:
        return [state["capacity"] for state in saved] == [shard.settings.capacity for shard in self._shards]

    def _refill(self, number: int) -> None:
        self._pages[number] = []
        if self._fits(saved := self._checkpoints.newest_replay()):
            self._shards[number].role.prepare(self._restoration(number, saved[number]))

    def _restoration(self, number: int, state: dict[str, Any]) -> Iterator[tuple[str, Any, Callable]]:
        self._pages[number] = sound = []
        for entry in state["pages"]:
            if page := self._checkpoints.read_page(entry[0]):
                sound.append(entry)
                yield "put_page", page, bool
        yield "set_state", state, partial(setattr, self._shards[number], "status")

    def _deal_out(self, state: dict[str, Any]) -> None:
        """Rebuilds a saved shard here, and shares its steps among shards of another number or size."""
        settings, spaces, *others = self._shards[0].recipe.args
        # Large moves cut few episodes, and small ones fill the shards evenly.
        rows = max(1, min(_BYTES_PER_MOVE // Store.row_bytes(spaces), settings.capacity // _MOVES_PER_SHARD))
        with closing(
            Shard(settings.model_copy(update={"capacity": state["capacity"]}), spaces, *others)
        ) as old:
            for name, _, _ in state["pages"]:
                if page := self._checkpoints.read_page(name):
                    old.put_page(page)
            old.set_state(state)
            end = state["store"]["end"]
            for start in range(state["oldest"], end, rows):
                chunk = old.as_chunk(start, min(start + rows, end))
                shard = min(self._shards, key=lambda shard: shard.status.received_bytes)
                if len(chunk):
                    shard.status = shard.role.ask("add", chunk) or shard.status
