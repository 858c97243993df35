"""The robot's end of the connection: it sends the spool, fetches policies, and reconnects."""

import logging
import random
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from distrl.core.address import split_address
from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Spaces
from distrl.robot import protocol
from distrl.robot.channel import Channel
from distrl.robot.lull import Lull
from distrl.robot.pairing import Pairing, fingerprint_of
from distrl.robot.protocol import Message, Refusal
from distrl.robot.spool import Spool

_CONNECT_SECONDS = 4.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_BATCHES_PER_TURN = 32
_QUICK_FRAME_BYTES = 100  # Anything but a policy.

log = logging.getLogger(__name__)


class Link:
    """It calls `offer`, `status` and `fail` from its own thread. After `fail` it has given up."""

    def __init__(
        self,
        pairing: Pairing,
        name: str,
        session: int,
        spaces: Spaces,
        spool: Spool,
        lull: Lull,
        offer: Callable[[Snapshot], None],
        status: Callable[[], dict[str, float]],
        fail: Callable[[Exception], None],
    ) -> None:
        self.heard_at = time.monotonic()
        self.run_ended = False
        self._learner_blocked_time: float | None = None  # Since when the learner says it has been blocked.
        self._pairing, self._spool, self._lull = pairing, spool, lull
        self._offer, self._status, self._fail = offer, status, fail
        self._greeting = [
            protocol.encode(
                "hello", protocol=protocol.VERSION, token=pairing.token, name=name, session=session
            ),
            protocol.encode("spaces", **spaces.to_data()),
        ]
        self._socket: socket.socket | None = None  # From before the handshake, unlike the channel.
        self._channel: Channel | None = None
        self._last_trouble = ""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="distrl link", daemon=True)
        self._thread.start()

    @property
    def is_trying(self) -> bool:
        return self._thread.is_alive()

    def wake(self) -> None:
        if channel := self._channel:
            channel.wake()

    def close(self) -> None:
        """A thread that is in OpenSSL as the process exits would crash it, so only one that is still
        looking for the learner is not waited for."""
        self._closing.set()
        if plain := self._socket:
            if channel := self._channel:
                channel.wake()
            else:
                with suppress(OSError):
                    plain.shutdown(socket.SHUT_RDWR)
            self._thread.join()

    def _run(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while not self._closing.is_set() and not self.run_ended:
            began = time.monotonic()
            try:
                self._connect()
            except (OSError, Refusal) as error:
                self._warn_of(str(error))
            except Exception as error:
                self._fail(error)
                return
            finally:
                self._socket = self._channel = None
            was_steady = self.heard_at - began > _LONGEST_PAUSE_SECONDS
            pause = _FIRST_PAUSE_SECONDS if was_steady else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            self._closing.wait(pause * random.uniform(0.5, 1))

    def _connect(self) -> None:
        """Returns when the link is closed, and raises when it is lost."""
        with socket.create_connection(split_address(self._pairing.address), _CONNECT_SECONDS) as plain:
            self._socket = plain
            if self._closing.is_set():
                return
            with closing(self._secure(plain)) as channel:
                self._greet(channel)
                self._last_trouble = ""
                self._converse(channel)

    def _warn_of(self, trouble: str) -> None:
        if trouble != self._last_trouble and not (self.run_ended or self._closing.is_set()):
            log.warning("No link to %s (%s); trying again", self._pairing.address, trouble)
        self._last_trouble = trouble

    def _secure(self, plain: socket.socket) -> Channel:
        # The pinned fingerprint replaces authorities, names and dates: a robot's clock is often wrong.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        plain.settimeout(protocol.HANDSHAKE_SECONDS)
        connection = context.wrap_socket(plain.dup())  # Wrapping takes a socket over.
        if fingerprint_of(connection.getpeercert(binary_form=True) or b"") != self._pairing.fingerprint:
            connection.close()
            raise InputError(
                f"the certificate at {self._pairing.address} is not the one in the pairing file: "
                "each run has its own, so copy that run's pairing.json"
            )
        return Channel(connection, protocol.MAX_LEARNER_BYTES)

    def _greet(self, channel: Channel) -> None:
        for frame in self._greeting:
            channel.send(frame)
        welcome = self._read(channel.expect(time.monotonic() + protocol.HANDSHAKE_SECONDS))
        if welcome["type"] != "welcome":
            raise Refusal("the learner did not answer with a welcome")
        name = protocol.printable(protocol.field(welcome, "name", str))
        log.info("Connected to %s as %s", self._pairing.address, name)

    def _converse(self, channel: Channel) -> None:
        self._channel = channel
        self._spool.rewind()
        channel.send(protocol.encode("fetch"))
        status_due = 0.0
        control: list[float | None] = []
        while not self._closing.is_set():
            while (frame := channel.take()) is not None:
                if len(frame) > _QUICK_FRAME_BYTES:
                    self._lull.wait()
                self._handle(channel, self._read(frame))
            self.heard_at = self._learner_blocked_time or channel.heard_at
            status = self._status()
            # The learner has to know the limit and the period before it saves a policy trained under them.
            previous_control, control = control, [status.get(name) for name in protocol.STATUS_CONTROL]
            if time.monotonic() >= status_due or control != previous_control:
                channel.send(protocol.encode("status", **status))
                status_due = time.monotonic() + protocol.HEARTBEAT_SECONDS
            self._send_batches(channel)
            channel.wait(status_due - time.monotonic())
        channel.send(protocol.encode("status", **self._status()))
        channel.say_last(protocol.encode("bye"))

    def _send_batches(self, channel: Channel) -> None:
        for _ in range(_BATCHES_PER_TURN):
            if not channel.is_flushed or not (frame := self._spool.next_unsent()):
                return
            channel.send(frame)
        channel.wake()  # There may be more.

    def _read(self, frame: bytes) -> Message:
        message = protocol.decode(frame, protocol.MAX_LEARNER_BYTES)
        if message["type"] == "refused":
            reason, text = (protocol.printable(protocol.field(message, n, str)) for n in ("reason", "text"))
            if reason == "busy":
                raise Refusal(text)
            if reason == "malformed":
                self._spool.discard_refused(text)
            hint = f" (its spool is {self._spool.folder})" if reason == "malformed" else ""
            raise InputError(f"the learner refused this robot: {text}{hint}")
        return message

    def _handle(self, channel: Channel, message: Message) -> None:
        match message["type"]:
            case "ack":
                session, end = protocol.count(message, "session"), protocol.count(message, "end")
                if not self._spool.acknowledge(session, end):
                    raise Refusal("the learner acknowledged a batch out of turn")
            case "policy":
                self._offer(Snapshot.from_data(message | {"origin": {}}))
                channel.send(protocol.encode("fetch"))
            case "ping":
                self._learner_blocked_time = None
                if "blocked_milliseconds" in message:
                    blocked_seconds = protocol.count(message, "blocked_milliseconds") / 1000
                    self._learner_blocked_time = time.monotonic() - blocked_seconds
                channel.send(protocol.encode("pong", number=protocol.count(message, "number")))
            case "end":
                self.run_ended = True
