"""Images between the collector and the learner."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from streams import IMAGES, Streams, images_of

from distrl.core import codec
from distrl.core.chunk import Chunk
from distrl.core.errors import InputError
from distrl.core.frames import Frames


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", [(0, 32, 32), (5, 60, 80), (3, 96, 96, 3)])
def test_frames_come_back_exactly(shape, dtype):
    rng = np.random.default_rng(0)
    images = rng.uniform(0, 255, shape).astype(dtype)[:, ::-1]
    images[::2] = 7
    frames = Frames.from_data(codec.decode(codec.encode(Frames.pack(images).to_data())))
    assert frames.unpack().dtype == dtype
    assert np.array_equal(frames.unpack(), images)
    wanted = rng.random(len(images)) < 0.5
    assert np.array_equal(frames.where(wanted).unpack(), images[wanted])


def test_chunks_travel_compressed_and_are_joined_unpacked():
    streams = Streams(spaces=IMAGES)
    chunks = [pickle.loads(pickle.dumps(streams.chunk(20))) for _ in range(2)]
    assert all(list(chunk.observations) == ["vector"] for chunk in chunks)
    assert all(chunk.wire_bytes < 0.7 * chunk.nbytes for chunk in chunks)
    for joined in (Chunk.join(chunks), Chunk.join(chunks[:1])):
        assert np.array_equal(joined.observations["image0"], images_of(joined.observations["vector"][:, 0]))


@pytest.mark.parametrize(
    "damage",
    [
        {"shape": (32, 31)},
        {"shape": (32, 33)},
        {"shape": (2**40, 2**40)},
        {"shape": (32, -32)},
        {"shape": 5},
        {"dtype": "object"},
        {"sizes": np.array([-5, 5], np.int32)},
        {"sizes": np.ones((2, 2), np.int32)},
        {"data": np.zeros(3, np.uint8)},
        {"data": "text"},
    ],
)
def test_malformed_frames_are_refused(damage):
    chunk = Streams(spaces=IMAGES).chunk(2)
    data = replace(chunk, frames={"image0": replace(chunk.frames["image0"], **damage)}).to_bytes()
    with pytest.raises(InputError):
        Chunk.from_bytes(data, max_bytes=10**6).unpacked()


def test_the_size_limit_counts_images_unpacked():
    chunk = Chunk(
        {"vector": np.zeros((100, 1)), "image0": np.zeros((100, 99, 99), np.uint8)}, {}
    ).compressed()
    assert len(chunk.to_bytes()) < 20_000
    with pytest.raises(InputError, match="over the limit"):
        Chunk.from_bytes(chunk.to_bytes(), max_bytes=500_000)


def test_damaged_blocks_give_an_error_or_frames_of_the_right_size():
    rng, frames, refused = np.random.default_rng(0), Frames.pack(images_of(range(4))), 0
    for _ in range(300):
        data = frames.data.copy()
        data[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
        try:
            assert replace(frames, data=data).unpack().shape == (4, 32, 32)
        except InputError:
            refused += 1
    assert refused
