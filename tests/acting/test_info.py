import threading

import numpy as np
import pytest
import torch
from odd_envs import make_info_variant, make_vector_class
from policies import evaluate_factory

from distrl.acting.episodes import EpisodeTally, means, summarise
from distrl.acting.info import MAX_SUM_COUNT, add_to_sums, episode_metrics, extract_vector_metrics


def test_every_scalar_is_a_metric_and_nothing_else_is():
    info = {"a": 1, 2: np.float16(2), "c": np.array(3), "d": np.array([4.0]), "e": np.True_}
    info |= {"f": torch.tensor(5.0, requires_grad=True), "g": {"h": {"i": 6}}}
    info |= {
        "text": "7",
        "texts": np.array(["8"]),
        "vector": np.ones(2),
        "none": None,
        "lock": threading.Lock(),
    }
    info |= {"reward_vector": np.ones(1), "executed_action": 1}
    assert episode_metrics(info) == {"a": 1, "2": 2, "c": 3, "d": 4, "e": 1, "f": 5, "g/h/i": 6}


def test_cyclic_info_terminates():
    info = {"a": 1}
    info["b"] = info
    assert list(episode_metrics(info)) == ["a", "b/a", "b/b/a", "b/b/b/a"]


def test_vector_metrics_respect_masks():
    mask = np.array([True, False])
    info = {"a": np.array([1.0, 9.0]), "_a": mask, "b": {"c": np.array([2, 3])}, "_b": mask}
    info |= {
        "d": np.array([None, torch.tensor(4.0)], object),
        "e": torch.tensor([5.0, 6.0]),
        "f": np.ones((2, 2)),
    }
    actual = {
        name: (values.tolist(), valid.tolist())
        for name, (values, valid) in extract_vector_metrics(info, 2).items()
    }
    assert actual == {
        "a": ([1, 0], [True, False]),
        "b/c": ([2, 3], [True, True]),
        "d": ([0, 4], [False, True]),
        "e": ([5, 6], [True, True]),
    }


@pytest.mark.parametrize(
    ("kind", "action_repeat"), [("list", 1), ("list", 3), ("batched", 1), ("batched", 3), ("isolated", 3)]
)
def test_info_term_is_reported_as_sum_and_last_value(kind, action_repeat, register_env):
    def get_info(episode_index, step):
        info = {"terms": {"energy": -step}} | ({"bump": 0.5} if step == 2 else {})
        return info | ({"lock": threading.Lock()} if kind == "isolated" else {})

    env_class, settings = (
        make_info_variant(get_info),
        {"action_repeat": action_repeat, "isolate": kind == "isolated"},
    )
    vector_class = make_vector_class(env_class) if kind == "batched" else None
    factory = register_env(env_class, settings, vector_entry_point=vector_class)
    assert factory.is_batched == (kind == "batched")
    scores = evaluate_factory(factory, episodes=1 if kind == "batched" else 3, env_count=1)
    assert scores["metrics"] == {"terms/energy": -5}
    assert scores["metric_sums"] == {"terms/energy": -15, "bump": 0.5}


def test_absent_flags_and_sums_count_as_zero_but_other_metrics_do_not():
    episodes = [
        {"task/success": 1, "task/time": 30, "task_sum/cost": 6, "task/hit": 1},
        {"task/success": 0, "task/time": np.nan},
        {"task/time": 10},
        {},
    ]
    assert means(episodes) == {"task/success": 0.25, "task/time": 20, "task_sum/cost": 1.5, "task/hit": 0.25}


def test_number_of_sums_is_bounded():
    sums, tally = {}, EpisodeTally(1)
    for index in range(2 * MAX_SUM_COUNT):
        add_to_sums(sums, {index: 1})
        tally.add_metrics({str(index): np.ones(1)})
    assert len(sums) == len(tally.totals) == MAX_SUM_COUNT


def test_tally_keeps_streams_and_episodes_apart():
    tally = EpisodeTally(2)
    steps = {"reward": np.float32([1, 10]), "reward_vector": np.float32([[1, 2], [3, 4]])}
    tally.add(steps)
    tally.add(steps, stepped=np.array([True, False]))
    first = tally.finish(0, {"miss": 7})
    tally.add(steps)
    assert first == {"return": 2, "length": 2, "return/0": 2, "return/1": 4, "task/miss": 7}
    assert tally.finish(0, {}) == {"return": 1, "length": 1, "return/0": 1, "return/1": 2}
    assert tally.finish(1, {})["length"] == 2


def test_summary_has_hand_computed_statistics():
    scores = summarise([{"return": 1, "length": 4}, {"return": 5, "length": 8}])
    assert [scores[key] for key in ("episodes", "return_mean", "return_std", "length_mean")] == [2, 3, 2, 6]
