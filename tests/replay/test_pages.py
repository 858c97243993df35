"""Saving a shard a page at a time, bringing it back, and moving its steps to another."""

import numpy as np
import pytest
from streams import IMAGES, VECTORS, Streams, drawn, images_of, make_shard

from distrl.core import codec

KINDS = [
    {"spaces": VECTORS},
    {"spaces": VECTORS, "prioritised": True},
    {"spaces": IMAGES},
    {"spaces": IMAGES, "memory_bytes": 150_000},
]


def through_bytes(value):
    return codec.decode(codec.encode(value))


def save(shard, pages):
    """Adds what changed to `pages`, drops what was evicted, and returns the state."""
    state = shard.get_state()
    pages[:] = [page for page in pages if page["start"] + len(page["vectors"]) > state["oldest"]]
    pages += [through_bytes(shard.page(*ids)) for ids in state["unsaved"]]
    return through_bytes(state)


def restored(state, pages, **settings):
    shard = make_shard(seed=99, **settings)
    for page in pages:
        shard.put_page(page)
    shard.set_state(state)
    return shard


def assert_true_to(streams, shard):
    batch, _ = shard.sample(1, 500)
    serials = batch["vector"][0, :, :, 0].astype(int)
    if "image0" in batch:
        assert np.array_equal(batch["image0"][0], images_of(serials))
    for path in serials.T.tolist():
        distinct = list(dict.fromkeys(path))
        assert len(distinct) > 1
        assert distinct == streams.path(path[0], len(distinct) - 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_restored_shard_goes_on_exactly_as_the_original(kind):
    settings = kind | {"capacity": 400, "demand": {"length": 4, "burn_in": 1}}
    streams, shard, pages = Streams(count=10, spaces=kind["spaces"]), make_shard(**settings), []
    for turns in np.random.default_rng(0).integers(1, 16, 12):
        shard.add(streams.chunk(turns))
        if kind.get("prioritised"):
            ids = shard.sample(1, 30)[0]["id"][0, 0]
            shard.reprioritise([(ids, ids % 7.0)])
        twin = restored(save(shard, pages), pages, **settings)
        chunk = streams.chunk(2)
        ours, theirs = twin.add(chunk), shard.add(chunk)
        assert (ours.steps, ours.mass) == (theirs.steps, theirs.mass)
        np.testing.assert_equal(twin.sample(2, 50)[0], shard.sample(2, 50)[0])
        twin.close()
    shard.close()


def test_only_what_changed_is_saved_again_and_images_stay_compressed():
    streams, shard, pages = Streams(spaces=IMAGES), make_shard(IMAGES), []
    shard.add(streams.chunk(100))
    save(shard, pages)
    save(shard, pages)
    shard.add(streams.chunk(2))
    save(shard, pages)
    whole, change = pages
    assert len(change["vectors"]) < 20
    assert whole["frames"]["image0"]["data"].nbytes < 0.6 * len(whole["vectors"]) * 32 * 32


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lost", [0, 2, -1])
def test_a_lost_page_costs_its_steps_and_invents_none(kind, lost):
    settings = kind | {"capacity": 300, "demand": {"length": 4, "burn_in": 2}}
    streams, shard, pages = Streams(spaces=kind["spaces"]), make_shard(**settings), []
    for _ in range(9):
        status = shard.add(streams.chunk(20))
        state = save(shard, pages)
    del pages[lost]
    twin = restored(state, pages, **settings)
    assert status.steps - 70 < twin.status().steps < status.steps
    assert_true_to(streams, twin)
    twin.add(streams.chunk(5))
    assert_true_to(streams, twin)


@pytest.mark.parametrize("turns_meanwhile", [5, 200])
def test_pages_read_after_more_steps_arrived_are_sound(turns_meanwhile):
    settings = {"spaces": IMAGES, "capacity": 200, "demand": {"length": 3}}
    streams, shard = Streams(spaces=IMAGES), make_shard(**settings)
    shard.add(streams.chunk(55))
    state = shard.get_state()
    shard.add(streams.chunk(turns_meanwhile))
    twin = restored(state, [through_bytes(shard.page(*ids)) for ids in state["unsaved"]], **settings)
    assert (twin.status().steps > 100) if turns_meanwhile == 5 else (twin.status().steps == 0)
    twin.add(streams.chunk(2))
    assert_true_to(streams, twin)


@pytest.mark.parametrize("kind", KINDS)
def test_steps_move_to_a_shard_of_another_size(kind):
    streams, old = Streams(spaces=kind["spaces"]), make_shard(capacity=100, **kind)
    new = make_shard(demand={"length": 3}, **kind)
    old.add(streams.chunk(50))
    if kind.get("prioritised"):
        old.reprioritise([(np.arange(200), np.arange(200.0))])
    state = old.get_state()
    for start in range(state["oldest"], state["store"]["end"], 25):
        status = new.add(old.as_chunk(start, start + 25))
    assert status.steps == old.status().steps
    assert status.mass == pytest.approx(old.status().mass)
    assert set(drawn(new, 3000)) == set(drawn(old, 3000))
    assert_true_to(streams, new)
