"""Frames over one TLS connection, for either end."""

import selectors
import socket
import ssl
import struct
import time
from collections import deque
from contextlib import ExitStack, suppress

from distrl.robot import protocol
from distrl.robot.protocol import Refusal

_LENGTH = struct.Struct(">I")
_READ_BYTES = 1 << 16
_READS_PER_TURN = 16
_FAREWELL_SECONDS = 1.0


class Channel:
    """One thread uses it, and any may `wake` it. Sending only queues, so both directions always move."""

    def __init__(self, connection: ssl.SSLSocket, max_frame_bytes: int) -> None:
        self.max_frame_bytes = max_frame_bytes
        self.heard_at = self._moved_at = time.monotonic()
        self._connection = connection
        self._incoming = bytearray()
        self._outgoing: deque[memoryview] = deque()
        with ExitStack() as stack:
            stack.enter_context(connection)
            self._bell, self._ear = map(stack.enter_context, socket.socketpair())
            self._selector = stack.enter_context(selectors.DefaultSelector())
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for end in (connection, self._bell, self._ear):
                end.setblocking(False)
            for end in (connection, self._ear):
                self._selector.register(end, selectors.EVENT_READ)
            self.close = stack.pop_all().close

    @property
    def is_flushed(self) -> bool:
        return not self._outgoing

    def send(self, frame: bytes) -> None:
        if not self._outgoing:
            self._moved_at = time.monotonic()
        self._outgoing.append(memoryview(_LENGTH.pack(len(frame)) + frame))
        self._write()

    def take(self) -> bytes | None:
        """The next frame, if all of it has come."""
        if not (end := self._frame_end()):
            return None
        frame = bytes(self._incoming[_LENGTH.size : end])
        del self._incoming[:end]
        return frame

    def expect(self, deadline: float) -> bytes:
        """Waits for the next frame of the handshake."""
        while (frame := self.take()) is None:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the handshake took more than {protocol.HANDSHAKE_SECONDS:g} s")
            self.wait(deadline - time.monotonic())
        return frame

    def wait(self, seconds: float) -> None:
        """Moves bytes both ways, once some can move. Raises OSError if the peer is gone or stalled."""
        writing = selectors.EVENT_WRITE if self._outgoing else 0
        self._selector.modify(self._connection, selectors.EVENT_READ | writing)
        if self._frame_end():
            self.heard_at = time.monotonic()  # Reading on before it is taken would pile frames up in memory.
        else:
            if any(key.fileobj is self._ear for key, _ in self._selector.select(seconds)):
                self._ear.recv(_READ_BYTES)
            self._read()
        self._write()
        now, patience = time.monotonic(), protocol.SILENCE_SECONDS
        if now - self.heard_at > patience:
            raise TimeoutError(f"nothing came for {patience:g} s")
        if self._outgoing and now - self._moved_at > patience:
            raise TimeoutError(f"nothing could be sent for {patience:g} s")

    def wake(self) -> None:
        with suppress(OSError):  # It is closed, or already woken.
            self._bell.send(b"!")

    def say_last(self, frame: bytes) -> None:
        """Lets the peer close first: closing on unread bytes resets the connection, and loses the frame."""
        deadline = time.monotonic() + _FAREWELL_SECONDS
        with suppress(OSError):
            self.send(frame)
            while time.monotonic() < deadline:
                self._incoming.clear()
                self.wait(deadline - time.monotonic())

    def _frame_end(self) -> int:
        """Where the next frame ends, or 0 if it has not all come."""
        if len(self._incoming) < _LENGTH.size:
            return 0
        (length,) = _LENGTH.unpack_from(self._incoming)
        if length > self.max_frame_bytes:
            raise Refusal(f"a frame of {length:,} bytes is over the limit of {self.max_frame_bytes:,}")
        return _LENGTH.size + length if len(self._incoming) >= _LENGTH.size + length else 0

    def _read(self) -> None:
        with suppress(ssl.SSLWantReadError, ssl.SSLWantWriteError):
            for turn in range(_READS_PER_TURN):
                data = self._connection.recv(_READ_BYTES)
                if not data and turn:
                    return  # What came before the end is handed over first.
                if not data:
                    raise ConnectionError("the other end closed the connection")
                self._incoming += data
                self.heard_at = time.monotonic()

    def _write(self) -> None:
        with suppress(ssl.SSLWantReadError, ssl.SSLWantWriteError):
            while self._outgoing:
                self._outgoing[0] = self._outgoing[0][self._connection.send(self._outgoing[0]) :]
                self._moved_at = time.monotonic()
                if not self._outgoing[0]:
                    self._outgoing.popleft()
