"""Whole runs that sample from the learner's replay mirror."""

import numpy as np
import pytest
from learners import DEVICES
from survivors import SMALL_DDPG

import distrl
from distrl.agents.deep.batch_source import DeviceBatchSource
from distrl.core.snapshot import Snapshot
from distrl.replay import shard

MIRRORED = SMALL_DDPG | {"replay.mirror": True, "agent.capture": True, "env.id": "distrl/Dribbling-v0"}
AIMING = {"env.id": "toys:Aim", "agent.replay_ratio": 16, "agent.discount": 0, "stop.steps": 3000}
AIMING |= {"agent.policy_learning_rate": 0.003, "agent.critic_learning_rate": 0.01}


@DEVICES
def test_resumed_run_equals_uninterrupted_run_when_the_mirror_needs_several_calls(
    device, tmp_path, monkeypatch
):
    monkeypatch.setattr(shard, "_PAGE_BYTES", 10_000)
    settings = MIRRORED | {"device": device, "agent.name": "td3", "replay.shards": 2, "collect.workers": 2}
    distrl.train(
        settings, {"stop.steps": 3000, "agent.exploration.steps": 1000}, out=tmp_path / "a", quiet=True
    )
    distrl.train(
        settings, {"stop.steps": 1500, "agent.exploration.steps": 1000}, out=tmp_path / "b", quiet=True
    )
    distrl.resume(tmp_path / "b", {"stop.steps": 3000}, quiet=True)
    expected, actual = (Snapshot.load(tmp_path / name / "latest.msgpack").model.weights for name in "ab")
    np.testing.assert_equal(actual, expected)


def test_lost_mirror_gets_all_rows_again_and_learns(tmp_path, monkeypatch):
    load_batches, call_count = DeviceBatchSource.load_batches, 0

    def lose_mirror_once(source, request, deliveries):
        nonlocal call_count
        assert request.mirror
        if (call_count := call_count + 1) == 20:
            source._mirror = None  # As in a replaced learner.
        return load_batches(source, request, deliveries)

    monkeypatch.setattr(DeviceBatchSource, "load_batches", lose_mirror_once)
    overrides = AIMING | {"runner": "processes", "replay.shards": 2, "collect.workers": 2}
    run = distrl.train(MIRRORED, overrides, out=tmp_path, quiet=True)
    assert call_count > 20
    assert run.summary["updates"] == pytest.approx(run.summary["steps"] - 64, rel=0.02)
    assert distrl.evaluate(run)["metrics"]["miss"] < 0.3


def test_shards_sample_if_the_mirror_does_not_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(DeviceBatchSource, "_sample_mirror", lambda *_: None)
    run = distrl.train(MIRRORED, AIMING | {"stop.steps": 500}, out=tmp_path, quiet=True)
    assert "does not fit on the GPU" in (tmp_path / "train.log").read_text()
    assert run.summary["updates"] == pytest.approx(run.summary["steps"] - 64, abs=4)
