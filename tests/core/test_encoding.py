import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Tuple

from distrl.core import codec
from distrl.core.jit_cache import make_cached_jit
from distrl.core.spaces import ObservationError, Observations, Part, Spaces

UNIT = Box(-1, 1, (1,))
IMAGE = Box(0, 255, (32, 40, 3), np.uint8)
FRAMES = Box(0, 255, (2, 32, 40, 3), np.uint8)
NORTHING = Box(np.array([5e6 - 0.25, 0]), np.array([5e6 + 0.25, 1]), dtype=np.float64)
HISTORY = Box(-np.inf, np.inf, (40, 32))


def encode(space, observation):
    return Spaces.of(space, UNIT).observations.stack([observation])


@pytest.mark.parametrize(
    "space", [FRAMES, Box(0, 1, (2, 3, 32, 40)), NORTHING, HISTORY, Box(2**40, 2**40 + 5, (2,), np.int64)]
)
def test_encoding_is_lossless_and_stored(space):
    spaces = Spaces.of(space, UNIT)
    assert Spaces.from_data(codec.decode(codec.encode(spaces.to_data()))) == spaces
    space.seed(0)
    observation = space.sample()
    columns = spaces.observations.stack([observation])
    np.testing.assert_allclose(next(spaces.observations.unstack(columns)), observation, rtol=0, atol=1e-7)
    zeros = spaces.observations.zeros(1)
    assert all(
        (zeros[name].shape, zeros[name].dtype) == (one.shape, one.dtype) for name, one in columns.items()
    )


def test_stacked_frames_become_channels():
    frames = np.zeros(FRAMES.shape, np.uint8)
    frames[1, 5, 7, 2] = 9
    assert np.argwhere(encode(FRAMES, frames)["image0"]).tolist() == [[0, 5, 5, 7]]


def test_only_an_unbounded_matrix_is_a_vector():
    spaces = (HISTORY, Box(0, np.inf, (40, 32)), Box(-np.inf, np.inf, (40, 32, 1)))
    assert [Spaces.of(space, UNIT).observations.parts[0].kind for space in spaces] == [
        "box",
        "image",
        "image",
    ]


def test_offset_applies_only_to_entries_that_need_it():
    assert encode(NORTHING, [5e6 + 0.125, 0.5])["vector"].tolist() == [[0.125, 0.5]]
    for space in (Box(1000, 1100, (1,), np.float64), Box(10**6, 10**6 + 5, (1,), np.int64), IMAGE):
        assert Spaces.of(space, UNIT).to_data()["observations"][0].keys() == {
            "kind",
            "shape",
            "dtype",
            "low",
            "high",
            "path",
        }


@pytest.mark.parametrize("space", [FRAMES, NORTHING, HISTORY])
def test_original_encoding_is_adopted_only_for_the_same_space(space):
    spaces = Spaces.of(space, UNIT)
    stored = Spaces(Observations((Part.of(space),)), spaces.actions)
    assert spaces.difference(stored) and spaces.with_encoding_of(stored) == stored
    assert spaces.with_encoding_of(Spaces.of(IMAGE, UNIT)) == spaces


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (IMAGE, np.zeros((3, 32, 40), np.uint8), r"shape \(3, 32, 40\), but its space has \(32, 40, 3\)"),
        (Dict(pose=Box(0, 1, (2, 3))), {"pose": np.zeros((3, 2))}, r"observation\['pose'\] has shape"),
        (UNIT, np.zeros(2), "shape"),
        (IMAGE, np.full(IMAGE.shape, 0.5), "dtype float64"),
        (IMAGE, np.full(IMAGE.shape, 256), "dtype int64"),
        (IMAGE, np.full(IMAGE.shape, np.nan), "dtype"),
    ],
)
def test_lossy_observation_is_rejected(space, observation, message):
    with pytest.raises(ObservationError, match=message):
        encode(space, observation)


def test_unambiguous_observation_is_accepted():
    assert encode(Box(0, 9, (2, 2)), [1, 2, 3, 4])["vector"].tolist() == [[1, 2, 3, 4]]
    assert encode(UNIT, 0.5)["vector"].tolist() == [[0.5]]
    assert (encode(IMAGE, np.full((1, *IMAGE.shape), 7.25))["image0"] == 7).all()


def test_dict_with_integer_keys_is_rebuilt_as_a_dict():
    observations = Spaces.of(Tuple([Dict({0: UNIT, 1: UNIT})]), UNIT).observations
    assert list(observations.unstack(observations.stack([({0: [1], 1: [0]},)]))) == [({0: 1, 1: 0},)]


def test_compilation_falls_back_to_no_cache():
    def jit(cache=False, **options):
        if cache:
            raise RuntimeError("no locator available")
        return lambda function: (function, options)

    assert make_cached_jit(jit, nogil=True)(len) == (len, {"nogil": True})
