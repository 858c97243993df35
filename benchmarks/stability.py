"""Trains each default config for ten times its length on three easy tasks. It takes hours.

Arguments select configs, runners or tasks by name.
"""

import itertools
import sys
import tempfile
from pathlib import Path

from harness import report

import distrl
from distrl.runtime.config.loading import load_config

DISCRETE_CONFIGS = ["dqn", "q-learning", "sarsa", "expected-sarsa", "double-q"]
CONFIGS = ["ppo", *DISCRETE_CONFIGS, "actor-critic", "ddpg", "td3", "sac", "recurrent-ddpg"]
RUNNERS = ["local", "ray"]
RANDOM_RETURNS = {"Oven": -43, "Corridor": -198, "Ridge": 20}  # Means of 200 episodes.


def measure_decline(config: str, runner: str, task: str) -> None:
    task_overrides = {"env.id": f"easy_tasks:{task}", "env.kwargs.discrete": config in DISCRETE_CONFIGS}
    step_count = 10 * load_config(config, task_overrides).stop.steps
    with tempfile.TemporaryDirectory() as run_directory:
        overrides = task_overrides | {"runner": runner, "device": "cpu", "stop.steps": step_count}
        events = distrl.train(config, overrides, out=run_directory, quiet=True).summary["events"]
        paths = (Path(run_directory, name) for name in ("policy.msgpack", "latest.msgpack"))
        best, latest = (
            distrl.evaluate(path, task_overrides, episodes=100, seed=1000)["return_mean"] for path in paths
        )
    name = f"{config}, {runner}, {task}: best {best:.4g}, latest {latest:.4g}, events {events}; progress lost"
    report(name, (best - latest) / (best - RANDOM_RETURNS[task]), at_most=0.05)


if __name__ == "__main__":
    choices = (
        [name for name in names if name in sys.argv] or names for names in (CONFIGS, RUNNERS, RANDOM_RETURNS)
    )
    for case in itertools.product(*choices):
        measure_decline(*case)
