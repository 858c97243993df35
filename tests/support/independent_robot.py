"""A robot written from docs/protocol.md with the standard library alone. It shares no code with distrl:
its MessagePack, LZ4 and network are its own, as a C++ client's would be."""

import hashlib
import json
import math
import socket
import ssl
import struct
from contextlib import suppress
from pathlib import Path

LETTERS = {"float32": "f", "float64": "d", "int64": "q", "bool": "?", "uint8": "B"}


def pack(value):
    if value is None or isinstance(value, bool):
        return {None: b"\xc0", False: b"\xc2", True: b"\xc3"}[value]
    if isinstance(value, int):
        return b"\xd3" + struct.pack(">q", value)
    if isinstance(value, float):
        return b"\xcb" + struct.pack(">d", value)
    if isinstance(value, str):
        return b"\xdb" + struct.pack(">I", len(value.encode())) + value.encode()
    if isinstance(value, bytes):
        return b"\xc6" + struct.pack(">I", len(value)) + value
    if isinstance(value, dict):
        return b"\xdf" + struct.pack(">I", len(value)) + b"".join(pack(k) + pack(v) for k, v in value.items())
    return b"\xdd" + struct.pack(">I", len(value)) + b"".join(map(pack, value))


def unpack(read):
    def number(letter):
        return struct.unpack(">" + letter, read(struct.calcsize(">" + letter)))[0]

    mark = read(1)[0]
    if mark < 0x80 or mark >= 0xE0:
        return mark if mark < 0x80 else mark - 256
    if mark in (0xC0, 0xC2, 0xC3):
        return {0xC0: None, 0xC2: False, 0xC3: True}[mark]
    if 0xCA <= mark <= 0xD3:
        return number("fdBHIQbhiq"[mark - 0xCA])
    if 0xC4 <= mark <= 0xC6:
        return read(number("BHI"[mark - 0xC4]))
    if 0xA0 <= mark <= 0xBF or 0xD9 <= mark <= 0xDB:
        return read(mark - 0xA0 if mark <= 0xBF else number("BHI"[mark - 0xD9])).decode()
    if 0x90 <= mark <= 0x9F or mark in (0xDC, 0xDD):
        return [unpack(read) for _ in range(mark - 0x90 if mark <= 0x9F else number("HI"[mark - 0xDC]))]
    return {
        unpack(read): unpack(read) for _ in range(mark - 0x80 if mark <= 0x8F else number("HI"[mark - 0xDE]))
    }


def inflate(block):
    source, out = iter(block), bytearray()

    def extended(length):
        more = 255 if length == 15 else 0
        while more == 255:
            more = next(source)
            length += more
        return length

    for token in source:
        out += bytes(next(source) for _ in range(extended(token >> 4)))
        if (low := next(source, None)) is None:
            break
        offset = low + 256 * next(source)
        for _ in range(extended(token & 15) + 4):
            out.append(out[-offset])
    return bytes(out)


def array(kind, shape, values):
    return {"$array": kind, "shape": shape, "raw": struct.pack(f"<{len(values)}{LETTERS[kind]}", *values)}


def values_of(array):
    data = array["raw"] if "raw" in array else inflate(array["lz4"])
    return list(struct.unpack(f"<{math.prod(array['shape'])}{LETTERS[array['$array']]}", data))


def box(low, high):
    return {"kind": "box", "shape": [len(low)], "dtype": "float32", "low": low, "high": high, "path": []}


def best_action(policy, observation):
    """In policy units, for a network of dense layers with continuous observations and actions."""
    weights = {name: values_of(weight) for name, weight in policy["weights"].items()}
    if scaling := policy["normaliser"]:
        rows = zip(observation, values_of(scaling["centre"]), values_of(scaling["scale"]), strict=True)
        limit = scaling["limit"]
        observation = [max(-limit, min(limit, (value - centre) * scale)) for value, centre, scale in rows]
    values = {"vector": observation}
    for layer in policy["layers"]:
        x = values[layer["inputs"][0]]
        if layer["op"] == "dense":
            weight, bias = (weights[f"{layer['name']}.{part}"] for part in ("weight", "bias"))
            x = [b + sum(v * weight[i * len(bias) + j] for i, v in enumerate(x)) for j, b in enumerate(bias)]
        else:
            x = list(map({"relu": lambda v: max(v, 0.0), "tanh": math.tanh}[layer["op"]], x))
        values[layer["name"]] = x
    mean = x[: len(policy["spaces"]["actions"]["low"])]
    return [math.tanh(v) if policy["head"]["squash"] else max(-1.0, min(1.0, v)) for v in mean]


def batch(session, index, observations, actions, rewards, version=0, first=True, terminated=False):
    """Steps of one episode, with one more observation than there are steps."""
    count = len(rewards)
    return {
        "type": "steps",
        "session": session,
        "index": index,
        "observations": {
            "vector": array(
                "float32", [count + 1, len(observations[0])], [v for row in observations for v in row]
            )
        },
        "steps": {
            "action": array("float32", [count, len(actions[0])], [v for row in actions for v in row]),
            "reward": array("float32", [count], rewards),
            "terminated": array("bool", [count], [False] * (count - 1) + [terminated]),
            "truncated": array("bool", [count], [False] * count),
            "first": array("bool", [count], [first] + [False] * (count - 1)),
            "version": array("int64", [count], [version] * count),
        },
        "episodes": [{"return": sum(rewards), "length": count}] if terminated else [],
    }


class Connection:
    def __init__(self, pairing_file):
        self.pairing = json.loads(Path(pairing_file).read_text())
        host, _, port = self.pairing["address"].rpartition(":")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        self.socket = context.wrap_socket(socket.create_connection((host, int(port)), timeout=120))
        assert hashlib.sha256(self.socket.getpeercert(True)).hexdigest() == self.pairing["fingerprint"]
        self.stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.socket.close()

    def greet(self, observation, action, **changes):
        hello = {"type": "hello", "protocol": 1, "token": self.pairing["token"], "name": "cpp", "session": 1}
        self.send(hello | changes)
        self.send({"type": "spaces", "observations": [observation], "actions": action, "action_repeat": 1})
        return self.receive("welcome")

    def send(self, message):
        frame = message if isinstance(message, bytes) else pack(message)
        self.socket.sendall(struct.pack(">I", len(frame)) + frame)

    def receive(self, kind):
        """The next message of this type, a refusal, or None if the connection ends first."""
        with suppress(ConnectionError, ssl.SSLEOFError):
            while self.stream.read(4):
                message = unpack(self.stream.read)
                if message["type"] in (kind, "refused"):
                    return message
                if message["type"] == "ping":
                    self.send({"type": "pong", "number": message["number"]})
        return None
