"""The learner's replay mirror against the shards that it copies."""

import numpy as np
import pytest
import torch
from learners import DEVICES
from streams import IMAGES, VECTORS, Streams, make_shard

from distrl.agents.deep.batch_source import DeviceBatchSource
from distrl.agents.deep.replay_mirror import ReplayMirror
from distrl.core.replay_messages import MirrorCursor, MirrorRequest, ReplayRequest
from distrl.replay import windows

CAPACITY = 90


def make_mirror(shard, spaces=VECTORS, device="cpu"):
    """The shard is the second of two, so that its slots have an offset."""
    return ReplayMirror(spaces, shard._demand, [7, CAPACITY], torch.device(device))


def get_step_ids(shard):
    ids = np.arange(shard._store.oldest, shard._store.end)
    return ids[shard._store.take(ids)["next"] > 0]


def assert_equal_batches(mirror, shard, device="cpu"):
    ids = np.stack([get_step_ids(shard), get_step_ids(shard)[::-1]])
    expected = windows.gather(shard._store, ids, shard._store.take(ids), shard._demand)
    actual = mirror.gather_windows(torch.tensor(7 + ids % CAPACITY, device=device))
    assert actual.keys() == expected.keys()
    for name, column in expected.items():
        np.testing.assert_array_equal(actual[name].numpy(force=True), column, err_msg=name, strict=True)


@DEVICES
@pytest.mark.parametrize("spaces", [VECTORS, IMAGES])
@pytest.mark.parametrize(
    "demand",
    [
        {},
        {"n_step": 2},
        {"n_step": 5, "frames": 3},
        {"length": 6, "burn_in": 2, "n_step": 3},
        {"length": 3, "frames": 2},
    ],
)
def test_batches_equal_the_shards_while_the_ring_wraps(spaces, demand, device):
    streams, shard = Streams(spaces=spaces), make_shard(spaces, demand=demand, capacity=CAPACITY)
    mirror, rng = make_mirror(shard, spaces, device), np.random.default_rng(0)
    for _ in range(20):
        for turn_count in rng.integers(1, 16, rng.integers(1, 4)):
            shard.add(streams.chunk(turn_count))
        while not mirror.apply_changes(1, shard._store.get_changes(0, mirror.cursors[1].end, 40)):
            pass
        assert_equal_batches(mirror, shard, device)


def test_repeated_reordered_and_missing_changes_never_corrupt_the_mirror():
    streams, shard = Streams(), make_shard(demand={"n_step": 3}, capacity=CAPACITY)
    mirror, changes, cursor = make_mirror(shard), [], MirrorCursor()
    for _ in range(3):
        shard.add(streams.chunk(4))
        changes.append(shard.get_changes(cursor)[0])
        cursor = MirrorCursor(0, changes[-1].stop)
    results = [mirror.apply_changes(1, changes[index]) for index in (0, 2, 1, 2, 0, 1)]
    assert results == [True, False, True, True, True, True]
    assert_equal_batches(mirror, shard)


def test_replaced_shard_empties_its_part_of_the_mirror():
    old, new = (make_shard(capacity=CAPACITY) for _ in range(2))
    old.add(Streams(0).chunk(20))
    new.add(Streams(1).chunk(2))
    mirror, old_changes = make_mirror(old), old.get_changes(MirrorCursor(0))[0]
    assert mirror.apply_changes(1, old_changes)
    assert mirror.apply_changes(1, new.get_changes(MirrorCursor(1))[0])
    assert not mirror.apply_changes(1, old_changes)
    slots = mirror.sample_slots(range(2), (1, 500), torch.Generator().manual_seed(0))
    assert set(slots.flatten().tolist()) == set((7 + get_step_ids(new)).tolist())


@DEVICES
def test_each_table_supplies_its_windows_uniformly(device):
    shards = [make_shard(capacity=CAPACITY) for _ in range(3)]
    for index, (shard, turn_count) in enumerate(zip(shards, (3, 12, 5), strict=True)):
        chunk = Streams(index).chunk(turn_count)
        chunk.observations["vector"] += 1000 * index
        shard.add(chunk)
    request = MirrorRequest((CAPACITY,) * 3, ((range(2, 3), 10), (range(2), 90)), batch_count=200, seed=0)
    changes = [shard.get_changes(MirrorCursor())[0] for shard in shards]
    source = DeviceBatchSource(VECTORS, shards[0]._demand, device)
    bounds = {"reward": np.array([[-2], [3]], np.float32)}
    batches = source.load_batches(ReplayRequest((0, 1, 2), bounds, request), changes)
    if device == "cuda":
        torch.cuda.synchronize()
    serials = batches["vector"][:, 0, :, 0].numpy(force=True)
    assert (serials[:, :10] >= 2000).all() and (serials[:, 10:] < 2000).all()
    counts = np.unique(serials[:, 10:], return_counts=True)[1]
    assert len(counts) == 45 and counts == pytest.approx(400, rel=0.25)
    assert (batches["reward"].min(), batches["reward"].max()) == (-2, 3)
