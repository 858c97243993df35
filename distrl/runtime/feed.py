"""What stands between collection and learning, and sets the pace of both."""

from typing import Any, Protocol

from distrl.acting.collector import ChunkReport

ROBOTS = -1  # In place of a worker's number.


class Feed(Protocol):
    def steps_wanted(self, steps_under_way: int) -> int:
        """How large a chunk a simulator worker should begin now; 0 if it has to wait."""

    def add(self, chunk: Any, report: ChunkReport, worker: int) -> None:
        """Takes a chunk, or its handle."""

    def launch(self) -> None:
        """Starts the learning that is due."""

    @property
    def drained(self) -> bool:
        """Whether no learning is due or under way."""

    def metrics(self) -> dict[str, float]: ...

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...
