"""Evaluation on robots, with batches of known rewards in place of a robot and a learner."""

from types import SimpleNamespace

import numpy as np
import pytest
from robot_rig import constant_policy

from distrl.robot.batch import INTERRUPTED, Batch
from distrl.runtime.config.loading import load_config
from distrl.runtime.ledger import Ledger
from distrl.runtime.robots.history import EpisodeHistory
from distrl.runtime.robots.trial import Trials


class FakeRun:
    """Publishes a version for each batch, and stands in for the scoreboard."""

    def __init__(self, settings, is_inherited=False):
        config = load_config("ddpg", {"robot.listen": "127.0.0.1:0", "eval.source": "robot"} | settings)
        self.ledger, self.history = Ledger(len), EpisodeHistory()
        self.best, self.records, self.policy, self.greedy_step_count = None, [], None, 0
        self.trials = Trials(
            SimpleNamespace(config=config, ledger=self.ledger), self, self.history, is_inherited
        )

    def record(self, snapshot, scores, returns=None):
        self.best = scores
        self.records.append((snapshot.version, scores))

    def add_steps(self, count, first=True, ends=True, reward=1.0, override_at=None, metrics=None):
        latest = constant_policy(version=self.ledger.steps, kind="gaussian", amount=0.1)
        self.policy = self.trials.to_offer(latest, robot_count=1) or self.policy
        self.greedy_step_count += count * (self.policy.exploration.kind == "greedy")
        offsets = np.arange(count)
        steps = {
            "reward": np.full(count, reward),
            "version": np.full(count, self.policy.version),
            "first": (offsets == 0) & first,
            "terminated": (offsets == count - 1) & ends,
            "truncated": np.zeros(count, bool),
            "overridden": offsets == override_at,
        }
        episodes = [{"return": count * reward, "length": count} | (metrics or {})] * ends
        batch = Batch(1, self.ledger.steps, {}, steps, episodes)
        unassisted_episodes = self.history.add_batch("arm", batch)
        self.trials.observe(batch)
        self.ledger.steps += count
        return unassisted_episodes


def test_continuing_task_is_scored_in_pieces_and_policy_updates_go_on():
    run = FakeRun({"eval.episodes": 2, "eval.max_episode_steps": 50, "eval.every_steps": 100})
    for index in range(100):
        run.add_steps(20, first=index == 0, ends=False)
    assert [(scores["return_mean"], scores["length_mean"]) for _, scores in run.records] == [(50, 50)] * 3
    assert run.policy.version > run.records[-1][0]


def test_evaluation_takes_a_bounded_fraction_and_scores_a_late_policy_before_the_stop():
    run = FakeRun({"eval.episodes": 5, "stop.steps": 10_000})
    for _ in range(100):
        run.add_steps(100)
    assert len(run.records) >= 3
    assert run.greedy_step_count <= 0.2 * 10_000 + 500
    assert run.records[-1][0] >= 9_200


def test_short_run_is_not_evaluated():
    run = FakeRun({"eval.episodes": 5, "stop.steps": 1_000})
    for _ in range(10):
        run.add_steps(100)
    assert (run.records, run.greedy_step_count) == ([], 0)


def test_inherited_policy_is_scored_first_and_then_explores():
    run = FakeRun({"eval.episodes": 2}, is_inherited=True)
    run.add_steps(10), run.add_steps(10)
    assert [version for version, _ in run.records] == [0]
    assert run.trials.to_offer(constant_policy(kind="gaussian"), 1).exploration.kind == "gaussian"


def test_assisted_episode_counts_as_a_failure_and_interrupted_one_is_repeated():
    run = FakeRun({"eval.episodes": 3}, is_inherited=True)
    run.add_steps(10, reward=0.1, metrics={"task/is_success": 0})
    run.add_steps(10, reward=50, metrics={INTERRUPTED: 1})
    run.add_steps(10, reward=9, override_at=4, metrics={"task/is_success": 1})
    run.add_steps(10, reward=0.4, metrics={"task/is_success": 1})
    assert run.best["return_mean"] == pytest.approx((1 + 1 + 4) / 3)
    assert run.best["metrics"] == pytest.approx({"is_success": 1 / 3, "intervention_rate": 1 / 30})


@pytest.mark.parametrize(("count", "fault"), [(2, {"override_at": 0}), (7, {"metrics": {INTERRUPTED: 1}})])
def test_evaluation_without_enough_unassisted_episodes_ends_unscored(count, fault):
    run = FakeRun({"eval.episodes": 2}, is_inherited=True)
    for _ in range(count):
        run.add_steps(10, **fault)
    assert (run.best, run.ledger.events) == (None, {"unscored_evaluations": 1})


def test_override_in_an_earlier_batch_and_before_a_resume_marks_only_its_own_episode():
    run = FakeRun({})
    run.add_steps(10, ends=False, override_at=3)
    run.history = EpisodeHistory(run.history.get_state())
    assert run.add_steps(10, first=False) == []
    run.add_steps(10, ends=False, override_at=3)
    assert run.add_steps(20) == [{"return": 20, "length": 20}]
    assert run.history.get_metrics("arm") == {
        "intervention_rate": 1 / 40,
        "return": 20,
        "assisted_return": 10,
    }
