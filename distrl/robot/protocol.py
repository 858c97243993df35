"""The messages of the robot link, and their limits. `docs/protocol.md` is the specification."""

import math
import re
from typing import Any

import msgpack
import numpy as np

from distrl.core import codec
from distrl.core.spaces import UNBOUNDED, Part, Spaces

VERSION = 1

MAX_HELLO_BYTES = 1 << 10
MAX_ROBOT_FRAME_BYTES = 16 << 20
MAX_ROBOT_ARRAY_BYTES = 64 << 20  # Of one message, unpacked.
MAX_LEARNER_BYTES = 256 << 20  # Of one message, packed or unpacked.
MAX_OBSERVATION_BYTES = 4 << 20
MAX_DEPTH = 12
MAX_VALUES = 200_000
HANDSHAKE_SECONDS = 10.0
HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 10.0

COUNT_LIMIT = 1 << 62
NAME_LENGTH = 40
NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9_.-]{{0,{NAME_LENGTH - 1}}}")
STATUS_COUNTS = ("backlog", "missed_deadlines", "dropped_steps", "limited_steps")
OPTIONAL_STATUS_COUNTS = ("stalls", "overridden_steps")
STATUS_CONTROL = ("max_change", "period_seconds")

_MAP_MARKERS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_LIST_MARKERS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])

Message = dict[str, Any]


class Refusal(Exception):
    """Ends a connection. `reason` is for programs, and the text for people."""

    def __init__(self, text: str, reason: str = "malformed") -> None:
        super().__init__(text)
        self.reason = reason


def encode(kind: str, **fields: Any) -> bytes:
    return codec.encode({"type": kind} | fields)


def decode(frame: bytes, max_array_bytes: int) -> Message:
    """Raises nothing but Refusal, whatever the bytes."""
    try:
        _check_structure(frame)
        message = codec.decode(frame, max_array_bytes)
    except (ValueError, IndexError, msgpack.UnpackException) as error:
        raise Refusal(f"a frame cannot be decoded: {printable(str(error))}") from error
    field(message, "type", str)
    return message


def field(message: Any, name: str, kind: type) -> Any:
    value = message.get(name) if isinstance(message, dict) else None
    if type(value) is not kind:
        raise Refusal(f"{name} is missing, or is not of type {kind.__name__}")
    return value


def count(message: Any, name: str) -> int:
    value = field(message, name, int)
    if not 0 <= value < COUNT_LIMIT:
        raise Refusal(f"{name} is negative or too large")
    return value


def read_positive_number(message: Message, name: str) -> float:
    value = message[name]
    if type(value) not in (float, int) or not 0 < value < UNBOUNDED:
        raise Refusal(f"{name} must be a number above 0")
    return float(value)


def printable(text: str, length: int = 500) -> str:
    """A peer's text, made fit for a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:length])


def read_spaces(data: Any) -> Spaces:
    """Accepts only what `Spaces.of` could have given."""
    parts = field(data, "observations", list)
    for part in [*parts, field(data, "actions", dict)]:
        _check_part(part)
    if not count(data, "action_repeat"):
        raise Refusal("action_repeat should be at least 1", "spaces")
    spaces = Spaces.from_data(data | {"max_change": None, "period_seconds": None})  # `status` has these.
    action = spaces.actions.part
    bounded = all(abs(bound) < UNBOUNDED for bound in action.low + action.high)
    if not parts or action.kind == "image" or action.path or not bounded:
        raise Refusal("there should be an observation, and one bounded array of actions", "spaces")
    if observation_bytes(spaces) > MAX_OBSERVATION_BYTES:
        raise Refusal(f"an observation is over the limit of {MAX_OBSERVATION_BYTES:,} bytes", "spaces")
    return spaces


def observation_bytes(spaces: Spaces) -> int:
    return sum(math.prod(part.shape) * stored_type(part).itemsize for part in spaces.observations.parts)


def stored_type(part: Part) -> np.dtype:
    return np.dtype(np.uint8 if part.kind == "image" and part.dtype == "uint8" else np.float32)


def _check_part(part: Any) -> None:
    kind, dtype = (field(part, name, str) for name in ("kind", "dtype"))
    shape, low, high, path = (field(part, name, list) for name in ("shape", "low", "high", "path"))
    part = {"offset": [], "env_shape": []} | part
    offset, env_shape = (field(part, name, list) for name in ("offset", "env_shape"))
    is_sound = (
        kind in ("box", "discrete", "image")
        and re.fullmatch(r"bool|float(16|32|64)|u?int(8|16|32|64)", dtype)
        and len(shape) in ((2, 3) if kind == "image" else range(8))
        and all(type(length) is int and length > 0 for length in shape)
        and all(type(key) in (str, int) for key in path)
        and all(type(bound) in (float, int) for bound in low + high)
        and len(low) == len(high) == (1 if kind == "image" else math.prod(shape))
        and (not offset or (kind == "box" and len(offset) == len(low)))
        and all(type(value) in (float, int) and math.isfinite(value) for value in offset)
        and all(type(length) is int and length > 0 for length in env_shape)
        and (not env_shape or (kind, len(env_shape), math.prod(env_shape)) == ("image", 4, math.prod(shape)))
        and all(a <= b for a, b in zip(low, high, strict=True))
        and (kind != "discrete" or all(abs(bound) < 1 << 24 and bound % 1 == 0 for bound in low + high))
    )
    if not is_sound:
        raise Refusal("a part of the spaces is ill-formed", "spaces")


def _check_structure(frame: bytes) -> None:
    """Counts values and depth before anything is built: one byte of msgpack can cost sixty of memory."""
    reader = msgpack.Unpacker(max_buffer_size=len(frame))
    reader.feed(frame)
    values, unread = 1, [1]  # For each open container, the values that are still to come.
    while unread:
        if not unread[-1]:
            unread.pop()
            continue
        unread[-1] -= 1
        marker = frame[reader.tell()]
        if marker in _MAP_MARKERS:
            unread.append(2 * reader.read_map_header())
        elif marker in _LIST_MARKERS:
            unread.append(reader.read_array_header())
        else:
            reader.skip()
            continue
        values += unread[-1]
        if len(unread) > MAX_DEPTH + 1:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if values > MAX_VALUES:
            raise ValueError(f"it has more than {MAX_VALUES:,} values")
