"""The gateway, as a client of another make finds it."""

import json
import random
import socket
import stat
import struct
from contextlib import ExitStack, closing

import pytest
from commands import wait_until
from independent_robot import Connection, array, batch, box
from robot_rig import Learner, constant_policy, journalled

from distrl import InputError
from distrl.robot import channel, protocol
from distrl.runtime.robots import gateway, journal, roster

COUNTING = box([0.0] * 3, [1e6] * 3), box([-1.0], [1.0])


@pytest.fixture(autouse=True)
def patient_refusals(monkeypatch):
    monkeypatch.setattr(channel, "_FAREWELL_SECONDS", 60)


def one_step(index=0, reward=1.0):
    return batch(1, index, [[0.0] * 3] * 2, [[0.0]], [reward])


def assert_serves(learner):
    with Connection(learner.pairing) as robot:
        assert robot.greet(*COUNTING)["type"] == "welcome"
        robot.send(one_step())
        assert robot.receive("ack") == {"type": "ack", "session": 1, "end": 1}
    assert journalled(learner.run)["reward"].tolist() == [1]


def connect_plainly(learner):
    return socket.create_connection(("127.0.0.1", int(learner.gateway.address.split(":")[1])), timeout=120)


@pytest.mark.parametrize(
    ("spaces", "changes", "reason", "text"),
    [
        (COUNTING, {"token": "guess"}, "token", "its token is not this run's"),
        (COUNTING, {"protocol": 2}, "protocol", "its protocol version is 2, not 1"),
        (COUNTING, {"name": "\x1b[2J"}, "malformed", "its name should match"),
        (COUNTING, {"padding": "x" * 1024}, "malformed", "over the limit of 1,024"),
        (
            (COUNTING[0], box([-2.0], [2.0])),
            {},
            "spaces",
            "its actions are box of shape (1,) from [-2.] to [2.]",
        ),
    ],
)
def test_a_wrong_greeting_is_refused_with_its_reason(learner, spaces, changes, reason, text):
    with Connection(learner.pairing) as stranger:
        answer = stranger.greet(*spaces, **changes)
    assert (answer["type"], answer["reason"]) == ("refused", reason)
    assert text in answer["text"]
    assert any(text in line for line in learner.news)
    assert_serves(learner)


def test_nothing_is_taken_or_given_before_the_token(learner):
    for message in one_step(reward=5.0), {"type": "fetch"}:
        with Connection(learner.pairing) as stranger:
            stranger.send(message)
            assert stranger.receive("policy")["type"] == "refused"
    assert_serves(learner)


def test_garbage_costs_only_its_connection(learner):
    rng = random.Random(0)
    infinite = one_step()
    infinite["observations"]["vector"] = array("float32", [2, 3], [float("inf")] * 6)
    with Connection(learner.pairing) as bystander:
        bystander.greet(*COUNTING, session=2)
        for garbage in [
            infinite,
            one_step(reward=float("nan")),
            {"type": "?"},
            b"",
            *map(rng.randbytes, range(1, 9)),
        ]:
            with Connection(learner.pairing) as robot:
                robot.greet(*COUNTING)
                robot.send(garbage)
                assert robot.receive("ack")["reason"] == "malformed"
            bystander.send({"type": "pong", "number": 0})
        with Connection(learner.pairing) as robot:
            robot.greet(*COUNTING)
            robot.socket.sendall(struct.pack(">I", (16 << 20) + 1))
            assert "over the limit" in robot.receive("ack")["text"]
        with connect_plainly(learner) as browser:
            browser.sendall(b"GET / HTTP/1.0\r\n\r\n")
            wait_until(lambda: any("did not finish its handshake" in line for line in learner.news))
        bystander.send({"type": "fetch"})
        assert bystander.receive("policy")["version"] == 0
    assert_serves(learner)
    assert not any("failed" in line for line in learner.news)


def test_idle_strangers_cannot_keep_a_robot_out(learner, monkeypatch):
    monkeypatch.setattr(protocol, "HANDSHAKE_SECONDS", 1000)
    with ExitStack() as stack:
        idle = [stack.enter_context(connect_plainly(learner)) for _ in range(gateway.MAX_STRANGERS + 5)]
        assert_serves(learner)
        assert [stranger.recv(1) for stranger in idle[:6]] == [b""] * 6


def test_stalled_peers_are_dropped(learner, monkeypatch):
    with Connection(learner.pairing) as stalled:
        stalled.greet(*COUNTING)
        stalled.socket.sendall(struct.pack(">I", 100) + b"half")
        monkeypatch.setattr(protocol, "HANDSHAKE_SECONDS", 0.1)
        monkeypatch.setattr(protocol, "SILENCE_SECONDS", 0.1)
        with connect_plainly(learner) as mute:
            assert mute.recv(1) == b""
        wait_until(lambda: any("Lost robot cpp: nothing came" in line for line in learner.news))
    monkeypatch.undo()
    assert_serves(learner)


def test_a_new_connection_replaces_a_half_open_one_and_a_namesake_gets_a_number(learner, monkeypatch):
    monkeypatch.setattr(protocol, "SILENCE_SECONDS", 1000)
    monkeypatch.setattr(roster, "MAX_ROBOTS", 2)
    with ExitStack() as stack:
        old, new, namesake, extra = (stack.enter_context(Connection(learner.pairing)) for _ in range(4))
        assert [one.greet(*COUNTING)["name"] for one in (old, new)] == ["cpp", "cpp"]
        assert namesake.greet(*COUNTING, session=2)["name"] == "cpp-2"
        assert extra.greet(*COUNTING, session=3)["reason"] == "busy"
        old.stream.read()
        assert [member.is_connected for member in learner.gateway.roster.members()] == [True, True]


def test_a_policy_is_sent_only_when_fetched_and_is_then_the_newest(learner):
    with Connection(learner.pairing) as robot:
        robot.greet(*COUNTING)
        for version in (1, 2):
            learner.offer(constant_policy(version=version))
        robot.send({"type": "fetch"})
        assert robot.receive("policy")["version"] == 2
        robot.send({"type": "fetch"})
        learner.offer(constant_policy(version=3))
        assert robot.receive("policy")["version"] == 3


def test_what_cannot_be_written_is_not_acknowledged(learner, monkeypatch):
    class FullDisk(journal.FileIO):
        def write(self, data):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(journal, "FileIO", FullDisk)
    with Connection(learner.pairing) as robot:
        robot.greet(*COUNTING)
        robot.receive("ping")
        robot.send(one_step())
        assert robot.receive("ack") is None
    with pytest.raises(OSError, match="No space left"):
        learner.journal.check()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_dead_acceptor_is_brought_back(learner, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(learner.gateway, "_evict_strangers", None)
        with connect_plainly(learner):
            wait_until(lambda: learner.gateway.revive() or any("restarted" in line for line in learner.news))
    assert_serves(learner)


def test_the_pairing_is_private_and_outlasts_a_restart(tmp_path):
    pairings = []
    for settings in {}, {}, {"advertise": "tunnel.example:9000"}:
        with closing(Learner(tmp_path, **settings)) as learner:
            pairings.append(json.loads(learner.pairing.read_text()))
    assert pairings[0] == pairings[1] == pairings[2] | {"address": pairings[0]["address"]}
    assert pairings[2]["address"] == "tunnel.example:9000"
    for path in learner.pairing, *(tmp_path / "robots/secrets").iterdir():
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_port_in_use_is_bad_input(learner, tmp_path):
    with pytest.raises(InputError, match="cannot listen on"):
        Learner(tmp_path / "other", listen=learner.gateway.address)
