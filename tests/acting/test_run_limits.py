import numpy as np
import pytest
from odd_envs import make_variant

import distrl
from distrl.acting.env_factory import EnvFactory, EnvSettings
from distrl.core.snapshot import Snapshot
from distrl.runtime.worker_timeout import WorkerTimeout

LOCAL = {"runner": "local", "eval.source": "none"}


def test_evaluate_uses_the_runs_limits_for_directory_and_file(register_env, tmp_path):
    instances = []
    overrides = {"env.id": register_env(make_variant(instances.append)).name, "stop.steps": 16}
    overrides |= {"collect.envs": 2, "eval.max_episode_steps": 3}
    run = distrl.train("sarsa", LOCAL | overrides, out=tmp_path, quiet=True)

    def evaluate(path, *overrides, **options):
        instances.clear()
        return distrl.evaluate(path, *overrides, episodes=20, **options)["length_mean"], len(instances)

    assert evaluate(run) == evaluate(tmp_path / "policy.msgpack") == (3, 2)
    assert evaluate(run, {"eval.envs": 5, "eval.max_episode_steps": None}) == (5, 5)
    assert evaluate(run, max_episode_steps=4) == (4, 2)
    for options in ({"max_episode_steps": -5}, {"max_episode_steps": 0}, {"episodes": 10**12}, {"seed": 0.5}):
        with pytest.raises(distrl.InputError, match=next(iter(options))):
            distrl.evaluate(run, **options)


def test_large_chunk_stops_at_the_step_limit(tmp_path):
    overrides = {"env.id": "toys:Counting", "agent.steps_per_update": 100_000, "stop.steps": 320}
    run = distrl.train("sarsa", LOCAL | overrides | {"agent.features.bases": 2}, out=tmp_path, quiet=True)
    assert run.summary["steps"] == 320
    assert "stop.steps is less than the 100,000 steps" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize("workers", [1, 2])
def test_resume_completes_a_chunk_that_the_step_limit_cut(workers, tmp_path):
    overrides = LOCAL | {
        "env.id": "distrl/Kick-v0",
        "agent.steps_per_update": 1024,
        "agent.exploration.steps": 99,
    }
    overrides |= {"collect.workers": workers, "agent.features.bases": 3}
    expected = distrl.train("sarsa", overrides | {"stop.steps": 3072}, out=tmp_path / "a", quiet=True)
    run = distrl.train("sarsa", overrides | {"stop.steps": 1104}, out=tmp_path / "b", quiet=True)
    assert run.summary["steps"] == 1104
    run = distrl.resume(run, {"stop.steps": 3072}, quiet=True)
    assert [run.summary[key] for key in ("steps", "episodes")] == [3072, expected.summary["episodes"]]
    weights = (Snapshot.load(one.path / "latest.msgpack").model.weights for one in (run, expected))
    np.testing.assert_equal(*weights)


def test_observation_warning_reaches_the_log_once(register_env, tmp_path):
    env_class = make_variant(on_step=lambda _, result: (result[0] - 1e7, *result[1:]))
    overrides = {"env.id": register_env(env_class).name, "stop.steps": 512, "collect.workers": 2}
    run = distrl.train("sarsa", LOCAL | overrides, out=tmp_path, quiet=True)
    assert run.summary["events"]["environment_warnings"] == 1
    assert "outside its declared range" in (tmp_path / "train.log").read_text()


def test_driver_timeout_follows_measured_durations_until_one_is_exceeded():
    timeout = WorkerTimeout(EnvFactory(EnvSettings("toys:Counting", timeout_seconds=10)), 16, 1)
    assert timeout.seconds == 2 * 16 * 10 + 1
    timeout.record_duration(30)
    timeout.record_duration(2)
    timeout.record_failure(5)
    assert timeout.seconds == 10 + 1 + 2 * 30
    timeout.record_failure(72)
    timeout.record_duration(2)
    assert timeout.seconds == 2 * 16 * 10 + 1
