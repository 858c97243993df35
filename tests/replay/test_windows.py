"""Sampled batches against a plain record of the experience."""

import numpy as np
import pytest
from streams import IMAGES, VECTORS, Streams, drawn, images_of, make_shard

TIERS = {
    "vectors": {"spaces": VECTORS},
    "vectors partly on disk": {"spaces": VECTORS, "memory_bytes": 1500},
    "images": {"spaces": IMAGES},
    "images on disk": {"spaces": IMAGES, "memory_bytes": 1},
    "prioritised": {"spaces": VECTORS, "prioritised": True},
}


def filling(seed, tier, demand, capacity=90):
    """Yields after each chunk, while the ring goes round several times."""
    streams = Streams(seed, spaces=TIERS[tier]["spaces"])
    shard = make_shard(demand=demand, capacity=capacity, **TIERS[tier])
    for turns in np.random.default_rng(seed).integers(1, 9, 25):
        shard.add(streams.chunk(turns))
        yield streams, shard
    shard.close()


def each_window(shard):
    batches, _ = shard.sample(2, 12)
    serials = batches["vector"][..., 0].astype(int)
    if "image0" in batches:
        assert np.array_equal(batches["image0"], images_of(serials))
    for batch, n in np.ndindex(2, 12):
        yield serials[batch, :, n].tolist(), {name: column[batch, :, n] for name, column in batches.items()}


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("n_step", [1, 2, 5])
def test_transitions_match_the_record_across_seams_and_the_write_pointer(tier, n_step):
    endings = set()
    for streams, shard in filling(n_step, tier, {"n_step": n_step}):
        for serials, window in each_window(shard):
            path = streams.path(serials[0], n_step)
            assert serials[1] == path[-1]
            assert (window["reward"][0], window["discount"][0]) == streams.discounted(path)
            assert np.array_equal(window["action"][0], streams.steps[serials[0]].action)
            endings.add(float(window["discount"][0]))
    assert endings == {0.0} | {0.5**steps for steps in range(1, n_step + 1)}


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize(("length", "burn_in", "n_step"), [(6, 2, 3), (4, 0, 1), (3, 2, 5)])
def test_sequences_match_the_record(tier, length, burn_in, n_step):
    for streams, shard in filling(length, tier, {"length": length, "burn_in": burn_in, "n_step": n_step}):
        for serials, window in each_window(shard):
            path = streams.path(serials[0], length)
            assert serials == path + [path[-1]] * (length + 1 - len(path))
            opens = streams.steps[path[0]].first
            trained = [t < len(path) - 1 and (opens or t >= burn_in) for t in range(length)]
            assert window["weight"].tolist() == trained
            assert np.isfinite(window["reward"]).all()
            for t in range(len(path) - 1):
                ahead = path[t : t + n_step + 1]
                assert (window["reward"][t], window["discount"][t]) == streams.discounted(ahead)
                assert serials[window["bootstrap"][t]] == ahead[-1]
                assert np.array_equal(window["action"][t], streams.steps[path[t]].action)


def test_every_step_of_an_episode_is_trained_despite_burn_in():
    streams, shard = Streams(gap=0), make_shard(demand={"length": 5, "burn_in": 4})
    shard.add(streams.chunk(30))
    batches, _ = shard.sample(1, 4000)
    assert set(batches["vector"][0, :-1, :, 0][batches["weight"][0] > 0]) == set(streams.steps)


@pytest.mark.parametrize("length", [1, 3])
def test_stacks_hold_the_latest_frames_of_their_own_episode(length):
    streams = Streams(spaces=IMAGES)
    shard = make_shard(IMAGES, demand={"frames": 4, "length": length, "n_step": 2})
    for _ in range(10):
        shard.add(streams.chunk(3))
    batches, _ = shard.sample(2, 50)
    serials = batches["vector"][..., 0].astype(int)
    assert serials.shape == (2, length + 1, 50 * 4)
    assert np.array_equal(batches["image0"], images_of(serials))
    for stack in serials.reshape(-1, 4).tolist():
        assert stack[:-1] == [streams.preceding.get(serial, serial) for serial in stack[1:]]


def test_a_lost_chunk_is_never_bridged():
    streams, shard = Streams(ending=0, gap=0), make_shard(demand={"n_step": 4})
    before, _, after = (streams.chunk(3) for _ in range(3))
    shard.add(before)
    shard.add(after)
    for serials, _ in each_window(shard):
        assert (serials[0] < 9) == (serials[1] < 12)
        assert serials[1] in streams.path(serials[0], 3)


@pytest.mark.parametrize("prioritised", [False, True])
def test_the_newest_steps_are_held_and_drawn_evenly(prioritised):
    streams, shard = Streams(count=1), make_shard(capacity=40, prioritised=prioritised)
    for turns in (7, 100, 3, 11):  # One of them is larger than the whole ring.
        status = shard.add(streams.chunk(turns))
        serials, counts = np.unique(drawn(shard, 20_000), return_counts=True)
        assert serials.tolist() == sorted(streams.steps)[-status.steps :]
        assert counts == pytest.approx(20_000 / status.steps, rel=0.2)
        assert status.mass == status.steps


@pytest.mark.parametrize("other_step_count", [17, 30])
def test_stream_that_paused_until_its_last_row_is_evicted_keeps_its_next_step(other_step_count):
    paused, busy = (Streams(seed, count=1, ending=0, gap=0) for seed in range(2))
    shard, other_chunk = make_shard(capacity=20), busy.chunk(other_step_count)
    other_chunk.steps["stream"][:] = 1
    other_chunk.observations["vector"] += 1000
    for chunk in (paused.chunk(3), other_chunk, paused.chunk(2)):
        shard.add(chunk)
    assert {serial for serial in drawn(shard, 500) if serial < 1000} == {3, 4}
