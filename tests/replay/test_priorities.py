"""The sum tree, priorities in one shard, and drawing from several shards."""

from types import SimpleNamespace

import numpy as np
import pytest
from streams import VECTORS, Streams, drawn, make_shard

from distrl.core.demand import Windows
from distrl.replay.shard import ShardStatus
from distrl.replay.sum_tree import SumTree
from distrl.runtime.config.loading import load_config
from distrl.runtime.context import Context
from distrl.runtime.ledger import Ledger
from distrl.runtime.runners.local import LocalRunner
from distrl.runtime.shards import Shards
from distrl.runtime.team import Team


@pytest.mark.parametrize("capacity", [1, 15, 16, 17, 256, 257, 5000])
def test_the_tree_inverts_the_cumulative_sum(capacity):
    rng, tree, plain = np.random.default_rng(capacity), SumTree(capacity), np.zeros(capacity)
    for seed in range(20):
        slots = rng.permutation(capacity)[: rng.integers(1, capacity + 1)]
        plain[slots] = rng.integers(0, 4, len(slots))
        plain[slots[0]] = 1
        tree.set(slots, plain[slots])
        assert tree.total == plain.sum()
        masses = np.random.default_rng(seed).random(200) * plain.sum()
        expected = plain.cumsum().searchsorted(masses, "right")
        assert np.array_equal(tree.draw(200, np.random.default_rng(seed)), expected)


def test_rounding_never_draws_an_empty_slot():
    rng, tree = np.random.default_rng(0), SumTree(5000)
    extremes = SimpleNamespace(random=lambda count: np.array([0, 1 - 2**-53, 1.0]))
    for _ in range(200):
        slots = rng.permutation(5000)[:50]
        tree.set(slots, 10 ** rng.uniform(-12, 12, 50))
        assert tree.leaves[tree.draw(3, extremes)].all()
        tree.set(slots, 0.0)
        assert tree.total == 0


def ids_by_serial(shard):
    batch, _ = shard.sample(1, 5000)
    return dict(
        zip(batch["vector"][0, 0, :, 0].astype(int).tolist(), batch["id"][0, 0].tolist(), strict=True)
    )


def test_steps_are_drawn_by_priority_and_new_ones_get_the_highest():
    streams = Streams(count=1, ending=0, gap=0)
    shard = make_shard(prioritised=True, priority_exponent=0.5)
    shard.add(streams.chunk(3))
    shard.reprioritise([(np.arange(3), np.array([1.0, 4.0, 9.0]))])
    shard.add(streams.chunk(1))
    assert np.bincount(drawn(shard, 90_000)) / 10_000 == pytest.approx([1, 2, 3, 3], rel=0.04)


def test_feedback_on_what_is_not_a_held_step_is_ignored():
    streams, shard = Streams(count=1), make_shard(capacity=50, prioritised=True)
    shard.add(streams.chunk(30))
    evicted = list(ids_by_serial(shard).values())
    for _ in range(4):
        before = shard.add(streams.chunk(20))
    held = set(ids_by_serial(shard).values())
    others = np.array(evicted + [id for id in range(min(held), max(held) + 60) if id not in held])
    feedback = [(others, np.full(len(others), 1e6)), (np.array(sorted(held)[:2]), np.array([np.nan, np.inf]))]
    assert shard.reprioritise(feedback) == before


def make_shards(overrides):
    config = load_config("ddpg", {"env.id": "toys:Aim", "runner": "local"} | overrides)
    ledger = Ledger(print)
    context = Context(config, VECTORS, None, ledger, Team(LocalRunner(), ledger, 0), None)
    return Shards(context, Windows(64, 1, 0, 0.5))


@pytest.mark.parametrize("prioritised", [False, True])
def test_unequal_shards_sample_as_one_replay_and_importance_undoes_priority(prioritised):
    settings = {"replay.shards": 3, "replay.prioritised": prioritised, "replay.importance_exponent": 1}
    shards, streams, rng = make_shards(settings), Streams(count=1), np.random.default_rng(0)
    for shard, turns, errors in zip(shards.simulated, (4, 16), ((1, 10), (0.2, 2)), strict=False):
        shard.add(streams.chunk(turns))
        if prioritised:
            shard.give_feedback((np.arange(30), rng.uniform(*errors, 30)))
    batches = []
    for shard, size in shards.share_out(400_000, rng):
        shard.sample(1, size, batches.append)
    serials = np.concatenate([batch["vector"][0, 0, :, 0] for batch in batches]).astype(int)
    counts = np.bincount(serials)[sorted(streams.steps)]
    if prioritised:
        assert counts.max() > 3 * counts.min()
        weights = np.concatenate([batch["importance"][0, 0] for batch in batches])
        counts = np.bincount(serials, weights)[sorted(streams.steps)]
    assert len(serials) == 400_000
    assert counts == pytest.approx(counts.mean(), rel=0.06)


def test_robots_keep_their_share_of_a_batch():
    shards, rng = (
        make_shards({"robot.listen": "127.0.0.1:7000", "robot.share": 0.25}),
        np.random.default_rng(0),
    )
    assert shards.share_out(64, rng) == []
    shards.robots.status = ShardStatus(steps=3, mass=3)
    assert shards.share_out(64, rng) == [(shards.robots, 64)]
    shards.simulated[0].status = ShardStatus(steps=10**6, mass=10**6)
    assert shards.share_out(64, rng) == [(shards.robots, 16), (shards.simulated[0], 48)]


@pytest.mark.parametrize(("workers", "count"), [(1, 3), (3, 2), (4, 2), (2, 4)])
def test_workers_fill_the_shards_evenly(workers, count):
    shards = make_shards({"collect.workers": workers, "replay.shards": count, "replay.capacity": 96_000})
    chosen = [shards.for_worker(w, steps) for steps in range(0, 96_000, 100) for w in range(workers)]
    assert [chosen.count(shard) for shard in shards.simulated] == [len(chosen) // count] * count


def test_feedback_sent_with_a_request_applies_before_its_sample():
    shard = make_shard(prioritised=True, priority_exponent=1)
    shard.add(Streams().chunk(5))
    ids = np.array(list(ids_by_serial(shard).values()))
    batch, _ = shard.sample(1, 20, [(ids, 1e9 * (ids == ids[3]))])
    assert (batch["id"] == ids[3]).all()
