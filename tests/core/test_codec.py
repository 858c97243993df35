import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from distrl.core import codec
from distrl.core.errors import InputError
from distrl.core.files import FileFormat

DTYPES = st.sampled_from(["bool", "uint8", "int32", "uint64", "float32", ">f8"])


@given(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=12)))
def test_arrays_come_back_equal(array):
    decoded = codec.decode(codec.encode({"x": [array.T]}))["x"][0]
    np.testing.assert_array_equal(decoded, array.T)
    assert (decoded.shape, decoded.dtype.name) == (array.T.shape, array.dtype.name)


def test_compression_is_used_only_where_it_pays():
    noise, flags = np.random.default_rng(0).random(10_000, np.float32), np.zeros(10_000, bool)
    assert "raw" in msgpack.unpackb(codec.encode(noise))
    assert len(codec.encode(flags)) < 200


@given(st.data())
def test_damaged_bytes_decode_or_are_refused(data):
    encoded = bytearray(codec.encode({"zeros": np.zeros(500), "few": np.arange(3), "name": "x"}))
    encoded[data.draw(st.integers(0, len(encoded) - 1))] = data.draw(st.integers(0, 255))
    try:
        decoded = codec.decode(bytes(encoded), max_array_bytes=5000)
    except InputError as error:
        assert "malformed" in str(error)
    else:
        assert sum(getattr(value, "nbytes", 0) for value in decoded.values()) <= 5000


@pytest.mark.parametrize(
    "bomb",
    [b"\xdc\x27\x10" * 3000, msgpack.packb({"$array": "uint8", "shape": [10**9], "lz4": b"\x00" * 6})],
)
def test_declared_sizes_are_not_trusted(bomb):
    tracemalloc.start()
    with pytest.raises(InputError):
        codec.decode(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000


def test_a_file_says_why_it_cannot_be_read(tmp_path):
    path, notes = tmp_path / "file", FileFormat("notes", 1)
    notes.write(path, {"x": np.arange(9)})
    assert notes.read(path)["x"].sum() == 36
    with pytest.raises(InputError, match="other kind"):
        FileFormat("policy", 1).read(path)
    with pytest.raises(InputError, match="version is 1"):
        FileFormat("notes", 0).read(path)
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(InputError, match="damaged"):
        notes.read(path)
