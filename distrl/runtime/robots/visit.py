"""The learner's end of one admitted robot's connection."""

import math
import time
from collections.abc import Callable
from functools import cached_property

from distrl.core.snapshot import Snapshot
from distrl.robot import protocol
from distrl.robot.batch import Batch
from distrl.robot.channel import Channel
from distrl.robot.protocol import Message, Refusal
from distrl.runtime.robots.journal import Journal
from distrl.runtime.robots.roster import Member
from distrl.runtime.robots.segment import Record

_FRAMES_PER_TURN = 64


class Offer:
    """A snapshot for robots. It is encoded when the first one fetches it, as most are never fetched."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    @cached_property
    def frame(self) -> bytes:
        data = self.snapshot.to_data()
        del data["origin"]
        return protocol.encode("policy", **data)


class Visit:
    def __init__(
        self,
        channel: Channel,
        member: Member,
        journal: Journal,
        offer: Callable[[], Offer | None],
        policy_every_seconds: float,
        get_blocked_seconds: Callable[[], float],
    ) -> None:
        self.has_left = False
        self._channel, self._member, self._journal = channel, member, journal
        self._offer, self._policy_every_seconds = offer, policy_every_seconds
        self._get_blocked_seconds = get_blocked_seconds
        self._sent: Offer | None = None
        self._wants_policy = False
        self._policy_due = self._ping_due = 0.0
        self._acknowledgements: list[bytes] = []

    def turn(self) -> None:
        """Answers what has come, sends what is due, and waits for more of either."""
        channel = self._channel
        try:
            for _ in range(_FRAMES_PER_TURN):
                if (frame := channel.take()) is None:
                    break
                self._handle(protocol.decode(frame, protocol.MAX_ROBOT_ARRAY_BYTES), frame)
        finally:
            self._acknowledge()
        if not self.has_left:
            due = min(self._send_ping(), self._send_policy())
            channel.wait(due - time.monotonic())

    def _handle(self, message: Message, frame: bytes) -> None:
        member = self._member
        match message["type"]:
            case "steps":
                assert self._journal.spaces
                batch = Batch.of(message)
                batch.check(self._journal.spaces)
                self._journal.check_rewards(batch)
                self._journal.append(Record(batch.session, batch.index, len(batch), member.name, frame))
                ack = protocol.encode("ack", session=batch.session, end=batch.index + len(batch))
                self._acknowledgements.append(ack)
            case "fetch":
                self._wants_policy = True
            case "status":
                names = (*protocol.STATUS_COUNTS, *message.keys() & protocol.OPTIONAL_STATUS_COUNTS)
                figures = {name: protocol.count(message, name) for name in names}
                member.control = {
                    name: protocol.read_positive_number(message, name)
                    for name in message.keys() & protocol.STATUS_CONTROL
                }
                if "version" in message and (offer := self._offer()):
                    figures["policy_lag"] = max(
                        0, offer.snapshot.version - protocol.count(message, "version")
                    )
                member.figures = member.figures | figures
            case "pong":
                microseconds = _microseconds() - protocol.count(message, "number")
                member.figures = member.figures | {"round_trip_ms": max(0, microseconds) / 1000}
            case "bye":
                self.has_left = True
            case other:
                raise Refusal(f"a message of type {protocol.printable(other, 40)!r} was not expected")

    def _acknowledge(self) -> None:
        acknowledgements, self._acknowledgements = self._acknowledgements, []
        if acknowledgements:
            self._journal.sync()
        for frame in acknowledgements:
            self._channel.send(frame)

    def _send_ping(self) -> float:
        """Returns when the next is due, as `_send_policy` does."""
        if time.monotonic() >= self._ping_due:
            fields = {"number": _microseconds()}
            if (blocked_seconds := self._get_blocked_seconds()) > protocol.HEARTBEAT_SECONDS:
                fields["blocked_milliseconds"] = int(1000 * blocked_seconds)
            self._channel.send(protocol.encode("ping", **fields))
            self._ping_due = time.monotonic() + protocol.HEARTBEAT_SECONDS
        return self._ping_due

    def _send_policy(self) -> float:
        """A robot asks for each, so policies never queue up on a slow link."""
        if time.monotonic() < self._policy_due:
            return self._policy_due
        self._member.awaits_policy = self._wants_policy
        offer = self._offer()
        if self._wants_policy and offer and offer is not self._sent and self._channel.is_flushed:
            self._channel.send(offer.frame)
            self._sent, self._wants_policy, self._member.awaits_policy = offer, False, False
            self._policy_due = time.monotonic() + self._policy_every_seconds
        return math.inf


def _microseconds() -> int:
    return time.monotonic_ns() // 1000
