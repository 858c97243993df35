"""Whatever a peer sends, decoding gives a sound value or a Refusal, in bounded memory."""

import copy
import pickle
import random
import tracemalloc
from contextlib import suppress

import gymnasium as gym
import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from robot_rig import SPACES

from distrl.core import codec
from distrl.core.demand import Windows
from distrl.replay.shard import ReplaySettings, Shard
from distrl.robot import Spaces, protocol
from distrl.robot.batch import Batch
from distrl.robot.protocol import Refusal

SEEDED = settings(max_examples=100, derandomize=True, database=None, deadline=None)
MIXED = Spaces.of(
    gym.spaces.Dict(
        {"camera": gym.spaces.Box(0, 255, (32, 32), np.uint8), "gear": gym.spaces.Discrete(3, start=-1)}
    ),
    gym.spaces.Discrete(4),
)
ODD_VALUES = [None, True, -1, 0, 2**63, 1.5, float("nan"), "", "x", b"x", [], [[]], {}, {"a": 1}]
ODD_VALUES += [
    np.zeros(0),
    np.zeros((), bool),
    np.full((3, 1), np.inf, np.float32),
    np.zeros((3, 0), np.float32),
]


def make_batch(first=(True, False, False), spaces=SPACES, **columns):
    first, count = np.array(first), len(first)
    steps = {
        "action": np.zeros((count, 1), np.float32),
        "reward": np.arange(count, dtype=np.float32),
        "terminated": np.append(first[1:], False),
        "truncated": np.zeros(count, bool),
        "first": first,
        "version": np.zeros(count, np.int64),
    }
    episodes = [{"return": 1.0, "length": 1}] * int(first[1:].sum())
    observations = spaces.observations.zeros(count + 1 + len(episodes))
    return Batch(7, 0, observations, steps | columns, episodes)


def accept(frame, spaces=SPACES):
    batch = Batch.of(protocol.decode(frame, protocol.MAX_ROBOT_ARRAY_BYTES))
    batch.check(spaces)
    return batch


def with_one_value_changed(message, rng):
    message = holder = copy.deepcopy(message)
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.8):
            break
        holder = holder[key]
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD_VALUES)
    return message


@SEEDED
@given(st.lists(st.booleans(), min_size=1, max_size=30))
def test_a_batch_survives_the_wire_and_links_its_steps(first):
    sent = make_batch(first)
    sent.observations["vector"][:, 0] = np.arange(len(sent.observations["vector"]))
    chunk = accept(sent.encode()).chunk()
    assert np.array_equal(chunk.observations["vector"], sent.observations["vector"])
    assert np.array_equal(chunk.steps["reward"], sent.steps["reward"])
    assert chunk.successors().tolist() == [-1 if new else n + 1 for n, new in enumerate([*first[1:], True])]
    assert chunk.steps["after"][-1] == chunk.rows - 1


@SEEDED
@given(st.binary(max_size=200))
def test_arbitrary_bytes_are_refused(frame):
    with pytest.raises(Refusal):
        accept(frame)


@pytest.mark.parametrize("spaces", [SPACES, MIXED])
def test_damaged_batches_are_refused_or_fit_for_a_replay(spaces):
    extras = {"sample": np.zeros((3, 1), np.float32), "log_probability": np.zeros(3, np.float32)}
    sound = make_batch((False, True, False), spaces, reward_vector=np.ones((3, 2), np.float32), **extras)
    shard = Shard(ReplaySettings(capacity=100), spaces, Windows(4, 1, 0, 0.9), seed=0)
    rng, accepted = random.Random(0), 0
    for _ in range(2000):
        frame = bytearray(sound.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(frame))
            frame[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
        for damaged in (
            bytes(frame),
            codec.encode(with_one_value_changed({"type": "steps"} | vars(sound), rng)),
        ):
            with suppress(Refusal):
                shard.add(accept(damaged, spaces).chunk())
                accepted += 1
                assert all(np.isfinite(column).all() for column in shard.sample(1, 4)[0].values())
    assert 0 < accepted < 1000


@pytest.mark.parametrize(
    "changes", [{"offset": [1.0, 2.0]}, {"offset": ["x"] * 3}, {"env_shape": [1, 2, 3, 4]}]
)
def test_invalid_optional_keys_of_a_part_are_refused(changes):
    data = codec.decode(codec.encode(SPACES.to_data()))
    data["observations"][0] |= changes
    with pytest.raises(Refusal, match="ill-formed"):
        protocol.read_spaces(data)


def test_damaged_spaces_are_refused_or_usable():
    rng, accepted = random.Random(0), 0
    data = codec.decode(codec.encode(MIXED.to_data()))
    assert protocol.read_spaces(data) == MIXED
    for _ in range(2000):
        with suppress(Refusal):
            spaces = protocol.read_spaces(with_one_value_changed(data, rng))
            accepted += 1
            assert spaces.observations.zeros(1)["vector"].shape == (1, len(spaces.observations.categories))
            MIXED.difference(spaces)
    assert 0 < accepted < 500


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"reward": np.float32([0, np.nan, 0])}, "reward holds a value that is NaN"),
        ({"reward": np.float32([0, 1e30, 0])}, "beyond"),
        ({"reward": np.zeros(3)}, "should be float32"),
        ({"action": np.full((3, 1), 1.5, np.float32)}, "outside ±1"),
        ({"action": np.float32([[2], [2], [0]]), "overridden": np.array([True, False, False])}, "outside ±1"),
        ({"action": np.zeros((3, 2), np.float32)}, "of shape"),
        ({"truncated": np.array([True, False, False])}, "not marked first"),
        ({"truncated": np.array([False, False, True])}, "episodes should have"),
        ({"overridden": np.uint8([0, 2, 0]).view(bool)}, "neither 0 nor 1"),
        ({"priority": np.ones(3, np.float32)}, "may have"),
    ],
)
def test_a_refusal_names_the_fault(columns, reason):
    with pytest.raises(Refusal, match=reason):
        accept(make_batch(**columns).encode())


def test_discrete_values_have_to_be_among_their_choices():
    with pytest.raises(Refusal, match="action is not one of"):
        accept(make_batch(spaces=MIXED, action=np.full((3, 1), 4, np.float32)).encode(), MIXED)
    batch = make_batch(spaces=MIXED)
    batch.observations["vector"][1] = 2
    with pytest.raises(Refusal, match="discrete observation"):
        accept(batch.encode(), MIXED)


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (b"\x91" * 5000 + b"\x00", "nested more than 12"),
        (b"\xdd\x00\x10\x00\x00" + b"\x90" * (1 << 20), "more than 200,000 values"),
        (b"\xdf\xff\xff\xff\xff", "cannot be decoded"),
        (msgpack.packb({"$array": "uint8", "shape": [1 << 30], "lz4": b"\0"}), "over the limit"),
        (msgpack.packb({"$array": "object", "shape": [1], "raw": b"\0" * 8}), "unknown array type"),
        (pickle.dumps(print), "cannot be decoded"),
    ],
    ids=["deep", "wide", "promised", "inflating", "objects", "pickle"],
)
def test_costly_frames_are_refused_before_they_cost(frame, reason):
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match=reason):
            accept(frame)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(frame) + 2_000_000
    finally:
        tracemalloc.stop()
