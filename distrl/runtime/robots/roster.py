"""Which robots are connected, and what each last said of itself."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from distrl.robot import protocol
from distrl.robot.protocol import Refusal

MAX_ROBOTS = 256
_MAX_REMEMBERED = 1024


@dataclass(eq=False)
class Member:
    name: str
    session: int
    wake: Callable[[], None]
    is_connected: bool = True
    awaits_policy: bool = False
    figures: dict[str, float] = field(default_factory=dict)  # Replaced whole, as other threads read it.
    control: dict[str, float] = field(default_factory=dict)  # Its own max_change and period_seconds.


class Roster:
    def __init__(self) -> None:
        self._members: dict[str, Member] = {}
        self._lock = threading.Lock()

    def members(self) -> list[Member]:
        with self._lock:
            return list(self._members.values())

    @property
    def connected_count(self) -> int:
        return sum(member.is_connected for member in self.members())

    def enrol(self, name: str, session: int, wake: Callable[[], None]) -> Member:
        """A session's new connection replaces its old one, which may be half open. Another robot that has
        the same name gets a number."""
        with self._lock:
            for member in self._members.values():
                if member.session == session:
                    name, member.is_connected = member.name, False
                    member.wake()
            taken = {member.name for member in self._members.values() if member.is_connected}
            if len(taken) >= MAX_ROBOTS:
                raise Refusal(f"the learner already has {MAX_ROBOTS} robots", "busy")
            numbered = (f"{name[: protocol.NAME_LENGTH - 4]}-{number}" for number in itertools.count(2))
            name = next(free for free in itertools.chain([name], numbered) if free not in taken)
            earlier = self._members.get(name)
            member = self._members[name] = Member(
                name, session, wake, figures=earlier.figures if earlier else {}
            )
            if len(self._members) > _MAX_REMEMBERED:
                del self._members[next(old.name for old in self._members.values() if not old.is_connected)]
            return member
