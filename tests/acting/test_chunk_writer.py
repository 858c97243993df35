import numpy as np

from distrl.acting.chunk_writer import ChunkWriter


def test_streams_with_their_own_pace_equal_a_per_stream_record():
    rng, current = np.random.default_rng(0), np.float32([1, 2, 3])
    writer = ChunkWriter(np.array([7, 8, 9]), {"vector": current[:, None].copy()})
    indices, is_first, expected, actual = [0] * 3, [True] * 3, [], []
    for version in range(60):
        stepped, terminated = rng.random(3) < 0.7, rng.random(3) < 0.2
        following, reward = rng.random((2, 3), np.float32)
        steps = {
            "action": reward[:, None],
            "reward": reward,
            "terminated": terminated,
            "truncated": np.zeros(3, bool),
        }
        writer.add(steps, version, {"vector": following[:, None]}, None if stepped.all() else stepped)
        for n in np.flatnonzero(stepped):
            expected.append((7 + n, indices[n], is_first[n], version, reward[n], current[n], following[n]))
            indices[n], is_first[n] = indices[n] + 1, terminated[n]
            current[n] = rng.random() if terminated[n] else following[n]
        writer.restart(np.flatnonzero(stepped & terminated), {"vector": current[:, None].copy()})
        assert len(writer) == len(expected) - len(actual)
        if version % 5 == 4:
            chunk = writer.cut()
            columns = [chunk.steps[name] for name in ("stream", "index", "first", "version", "reward")]
            columns += [chunk.observations["vector"][chunk.steps[name], 0] for name in ("before", "after")]
            actual += zip(*columns, strict=True)
            assert chunk.rows == len({*chunk.steps["before"], *chunk.steps["after"]})
    assert actual == expected
