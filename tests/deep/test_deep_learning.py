"""Every deep algorithm learns, through the whole pipeline."""

import numpy as np
import pytest
from commands import curves
from puzzles import train

import distrl

SMALL_EYES = {"agent.network.convolutions": [[4, 8, 8]], "agent.network.encoding": 16, "agent.batch_size": 32}


def hasty(name):
    rates = ["learning_rate"] if name in ("dqn", "ppo") else ["policy_learning_rate", "critic_learning_rate"]
    return {f"agent.{rate}": 0.01 for rate in rates} | ({} if name == "ppo" else {"agent.target_rate": 0.2})


def score(run, **options):
    return distrl.evaluate(run, episodes=48, **options)["return_mean"]


@pytest.mark.parametrize("name", ["ddpg", "td3", "sac", "ppo"])
def test_aims_within_lopsided_bounds(name, tmp_path):
    # Always acting in the middle misses by 1.5.
    assert score(train(name, "toys:Aim", 5000, tmp_path)) > -0.3


@pytest.mark.parametrize("name", ["sac", "ppo"])
@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_the_unit_of_reward_does_not_matter(name, unit, tmp_path):
    run = train(name, "toys:Aim", 5000, tmp_path, {"env.kwargs.reward_unit": unit})
    assert score(run) > -0.3 * unit


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("dqn", {}),
        ("dqn", {"agent.joint_actions": False, "replay.prioritised": True}),
        ("dqn", {"agent.double_q": False, "agent.optimiser": "RMSProp"}),
        ("dqn", {"agent.exploration.kind": "softmax", "agent.target_rate": 1, "agent.target_period": 20}),
        ("ppo", {"agent.entropy_bonus": 0.01}),
    ],
)
def test_sets_two_dials(name, overrides, tmp_path):
    assert score(train(name, "puzzles:Match", 2000, tmp_path, overrides)) == 1


@pytest.mark.parametrize("discrete", [False, True])
def test_ppo_reads_a_picture(discrete, tmp_path):
    task = {"env.kwargs": {"image": True, "discrete": discrete}}
    assert score(train("ppo", "cues:Cue", 1500, tmp_path, task | SMALL_EYES)) > 0.7


@pytest.mark.parametrize("name", ["ddpg", "td3", "sac", "dqn", "ppo"])
def test_a_time_limit_does_not_end_the_value(name, tmp_path):
    """Were the limit of two steps a termination, no value would pass 1.8."""
    settings = {
        "env.kwargs": {"limit": 2, "discrete": name == "dqn"},
        "agent.discount": 0.8,
        "agent.reward_scale": 1,
    }
    run = train(name, "toys:Steady", 8000 if name == "ppo" else 4000, tmp_path, settings | hasty(name))
    assert curves(run)["learner/target_value"][-1][1] == pytest.approx(1 / (1 - 0.8), rel=0.05)


def test_sac_tunes_its_temperature_to_the_target_entropy(tmp_path):
    settings = {"agent.target_entropy": 0, "agent.temperature_learning_rate": 0.02}
    entropies = curves(train("sac", "toys:Aim", 6000, tmp_path, settings))["learner/entropy"]
    assert np.mean([entropy for _, entropy in entropies[-10:]]) == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_task_that_never_ends_is_trained_reported_and_evaluated(name, tmp_path):
    scoring = {"eval.source": "simulator", "eval.episodes": 1, "eval.every_steps": 1500}
    run = train(name, "puzzles:Lever", 2000, tmp_path, scoring | {"eval.max_episode_steps": 50})
    logged = curves(run)
    assert run.summary["episodes"] == 0
    assert logged["train/reward_per_step"][0][1] < 0.7 < logged["train/reward_per_step"][-1][1]
    assert logged["eval/return_mean"][-1][1] == score(run, max_episode_steps=50) == 50
    assert distrl.evaluate(run, episodes=1)["length_mean"] == 50


@pytest.mark.parametrize(
    ("name", "env", "overrides", "complaint"),
    [
        ("dqn", "toys:Aim", {}, "needs discrete actions"),
        ("sac", "puzzles:Match", {}, "needs continuous"),
        ("ppo", "toys:Aim", {"agent.network.lstm": 8}, "no memory"),
        ("ppo", "toys:Aim", {"agent.network.frames": 2}, "no memory"),
        ("ppo", "toys:Aim", {"agent.exploration.kind": "epsilon"}, "explores by policy"),
        ("sac", "toys:Aim", {"agent.target_entropy": 1}, "target_entropy"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(name, env, overrides, complaint, tmp_path):
    with pytest.raises(distrl.InputError, match=complaint):
        train(name, env, 100, tmp_path / "run", overrides)
    assert not (tmp_path / "run").exists()


def test_ppo_on_ray_learns_beside_a_teacher_and_stays_within_its_lag(tmp_path):
    teacher = {"policy": "puzzles:aims_well", "steps": 2000}
    run = train(
        "ppo", "toys:Aim", 9000, tmp_path, {"runner": "ray", "collect.workers": 2, "agent.teacher": teacher}
    )
    logged = curves(run)
    assert logged["train/return_mean"][0][1] > -0.5
    assert max(lag for _, lag in logged["policy/lag_versions"]) <= 1
    assert score(run) > -0.3
