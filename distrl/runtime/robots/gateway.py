"""Listens for robots, admits those that belong to the run, and gives each a thread."""

import hmac
import math
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from distrl.core.address import join_address, split_address
from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Spaces
from distrl.robot import protocol
from distrl.robot.channel import Channel
from distrl.robot.protocol import Refusal
from distrl.runtime.robots.identity import Identity
from distrl.runtime.robots.journal import Journal
from distrl.runtime.robots.roster import Member, Roster
from distrl.runtime.robots.settings import RobotSettings
from distrl.runtime.robots.visit import Offer, Visit

MAX_STRANGERS = 64  # Connections that have not yet shown the token.
_ACCEPT_SECONDS = 0.1
_DRAIN_SECONDS = 5.0


class Gateway:
    """Its threads call `tell` with a kind of event and a text, and `vet` with the first robot's spaces if
    the journal has none. `vet` refuses them with an InputError."""

    def __init__(
        self,
        settings: RobotSettings,
        identity: Identity,
        journal: Journal,
        vet: Callable[[Spaces], None],
        tell: Callable[[str | None, str], None],
    ) -> None:
        self.roster = Roster()
        self.last_progress_time = math.inf  # When the learner last updated, or had nothing to learn from.
        self._settings, self._identity, self._journal = settings, identity, journal
        self._vet, self._tell = vet, tell
        self._offer: Offer | None = None
        self._strangers: list[socket.socket] = []  # Oldest first.
        self._threads: list[threading.Thread] = []
        self._closing_at: float | None = None
        self._lock = threading.Lock()
        self._listener = _listen(str(settings.listen), identity.earlier_port)
        host, port = split_address(str(settings.listen))[0], self._listener.getsockname()[1]
        self.address = join_address(host, port)
        reachable = join_address(socket.gethostname(), port) if host in ("0.0.0.0", "::") else self.address
        self.advertised = settings.advertise or reachable
        identity.publish(self.address, self.advertised)
        self._acceptor = _start(self._accept)

    def offer(self, snapshot: Snapshot) -> None:
        self._offer = Offer(snapshot)
        for member in self.roster.members():
            if member.awaits_policy:
                member.wake()

    def revive(self) -> None:
        if not self._acceptor.is_alive():
            self._tell("gateway_restarts", "The gateway stopped accepting robots, and has been restarted")
            self._acceptor = _start(self._accept)

    def close(self) -> None:
        """Tells the robots that the run has ended, and gives them a moment to send what they have left."""
        self._closing_at = time.monotonic() + _DRAIN_SECONDS
        for member in self.roster.members():
            member.wake()
        self._acceptor.join()
        self._listener.close()
        self._evict_strangers(keep=0)
        for thread in self._threads:
            thread.join(self._closing_at + 2 * protocol.HEARTBEAT_SECONDS - time.monotonic())

    def _accept(self) -> None:
        while not self._closing_at:
            try:
                connection, address = self._listener.accept()
            except TimeoutError:
                continue
            except OSError as error:  # Such as too many open files, which passes.
                self._tell("robot_refusals", f"The gateway cannot accept a connection: {error}")
                time.sleep(_ACCEPT_SECONDS)
                continue
            # The oldest makes way: if the newest did, idle connections could keep every robot out.
            self._evict_strangers(keep=MAX_STRANGERS - 1)
            handle = connection.dup()  # TLS takes the original over.
            with self._lock:
                self._strangers.append(handle)
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            self._threads.append(_start(self._serve, connection, handle, address[0]))

    def _evict_strangers(self, keep: int) -> None:
        with self._lock:
            while len(self._strangers) > keep:
                with suppress(OSError), self._strangers.pop(0) as handle:
                    handle.shutdown(socket.SHUT_RDWR)

    def _release(self, handle: socket.socket) -> None:
        with self._lock, handle:
            if handle in self._strangers:
                self._strangers.remove(handle)

    def _serve(self, connection: socket.socket, handle: socket.socket, host: str) -> None:
        deadline = time.monotonic() + protocol.HANDSHAKE_SECONDS
        member = None
        try:
            with connection:
                connection.settimeout(protocol.HANDSHAKE_SECONDS)
                secured = self._identity.context.wrap_socket(connection, server_side=True)
            with closing(Channel(secured, protocol.MAX_HELLO_BYTES)) as channel:
                try:
                    name, session = self._authenticate(channel.expect(deadline))
                    self._release(handle)
                    channel.max_frame_bytes = protocol.MAX_ROBOT_FRAME_BYTES
                    self._match_spaces(channel.expect(deadline))
                    member = self.roster.enrol(name, session, channel.wake)
                    self._tell(None, f"Robot {member.name} has connected from {host}")
                    self._host(channel, member)
                except Refusal as refusal:
                    who = f"robot {member.name}" if member else f"a connection from {host}"
                    self._tell("robot_refusals", f"Refused {who}: {refusal}")
                    channel.say_last(protocol.encode("refused", reason=refusal.reason, text=str(refusal)))
        except OSError as error:
            reason = getattr(error, "reason", None) or error  # TLS errors have a short one.
            if member:
                self._tell("robot_disconnects", f"Lost robot {member.name}: {reason}")
            else:
                self._tell(
                    "robot_refusals", f"A connection from {host} did not finish its handshake: {reason}"
                )
        except Exception as error:
            self._tell("gateway_restarts", f"The gateway failed to serve {host}, and dropped it: {error!r}")
        finally:
            self._release(handle)
            if member:
                member.is_connected = member.awaits_policy = False

    def _authenticate(self, frame: bytes) -> tuple[str, int]:
        hello = protocol.decode(frame, max_array_bytes=0)
        if hello["type"] != "hello":
            raise Refusal("the first message should be a hello")
        if (version := protocol.count(hello, "protocol")) != protocol.VERSION:
            raise Refusal(f"its protocol version is {version}, not {protocol.VERSION}", "protocol")
        if not hmac.compare_digest(
            protocol.field(hello, "token", str).encode(), self._identity.token.encode()
        ):
            raise Refusal("its token is not this run's", "token")
        if not protocol.NAME.fullmatch(name := protocol.field(hello, "name", str)):
            raise Refusal(f"its name should match {protocol.NAME.pattern}")
        return name, protocol.count(hello, "session")

    def _match_spaces(self, frame: bytes) -> None:
        message = protocol.decode(frame, max_array_bytes=0)
        if message["type"] != "spaces":
            raise Refusal("the second message should be the spaces")
        spaces = protocol.read_spaces(message)
        if not self._journal.spaces:
            try:
                self._vet(spaces)
            except InputError as error:
                raise Refusal(protocol.printable(str(error)), "spaces") from error
        with self._lock:
            self._journal.spaces = agreed = self._journal.spaces or spaces
        if difference := agreed.difference(spaces.with_encoding_of(agreed)):
            raise Refusal(protocol.printable(f"its spaces are not the run's: {difference}"), "spaces")

    def _host(self, channel: Channel, member: Member) -> None:
        channel.send(protocol.encode("welcome", name=member.name))
        visit = Visit(
            channel,
            member,
            self._journal,
            lambda: self._offer,
            self._settings.policy_every_seconds,
            lambda: time.monotonic() - self.last_progress_time,
        )
        while member.is_connected and not visit.has_left and not self._closing_at:
            visit.turn()
        if self._closing_at:
            channel.send(protocol.encode("end"))
            while not visit.has_left and time.monotonic() < self._closing_at:
                visit.turn()
        if visit.has_left:
            member.is_connected = False
            self._tell(None, f"Robot {member.name} has left")


def _listen(address: str, earlier_port: int) -> socket.socket:
    """With port 0, a resumed run takes its earlier port if it can, as that is where its robots look."""
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in [port] if port else [earlier_port, 0]:
        try:
            listener = socket.create_server((host, candidate), family=family, backlog=4 * MAX_STRANGERS)
        except OSError as error:
            failure = error
        else:
            listener.settimeout(_ACCEPT_SECONDS)
            return listener
    raise InputError(f"robot.listen: cannot listen on {address}: {failure.strerror}")


def _start(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="distrl gateway", daemon=True)
    thread.start()
    return thread
