"""The default `td3` and `sac` configs on MuJoCo's tasks, beside published scores. It needs gymnasium[mujoco].

python benchmarks/locomotion.py [--configs td3 sac] [--tasks Hopper HalfCheetah] [--seeds 0 1 2]
"""

import argparse
import itertools
import statistics
import tempfile

from harness import report
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distrl

TASKS = ["Hopper", "HalfCheetah", "Walker2d"]
STEPS, EVERY_STEPS = 1_000_000, 50_000
# RL Baselines3 Zoo's best policy of one run, after as many steps of the tasks' v3.
PUBLISHED = {
    ("td3", "Hopper"): 3606,
    ("td3", "HalfCheetah"): 9656,
    ("td3", "Walker2d"): 4718,
    ("sac", "Hopper"): 2326,
    ("sac", "HalfCheetah"): 9535,
    ("sac", "Walker2d"): 3863,
}


def score(config: str, task: str, seed: int) -> float:
    """Prints the learning curve, and gives the best policy's return on episodes that it has not seen."""
    settings = {"env.id": f"{task}-v5", "runner": "local", "seed": seed, "stop.steps": STEPS}
    with tempfile.TemporaryDirectory() as folder:
        run = distrl.train(config, settings | {"eval.every_steps": EVERY_STEPS}, out=folder, quiet=True)
        events = EventAccumulator(folder).Reload()
        tested = distrl.evaluate(run, episodes=50, seed=1000 + seed)["return_mean"]
    print(f"{config} on {task}, seed {seed}: {tested:,.0f} after {run.summary['seconds']:.0f} s")
    for point in events.Scalars("eval/return_mean"):
        seconds = point.wall_time - events.FirstEventTimestamp()
        print(f"  {point.step:9,} steps {seconds:5.0f} s {point.value:7,.0f}", flush=True)
    return tested


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", nargs="+", default=["td3", "sac"], choices=["td3", "sac"])
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    for config, task in itertools.product(given.configs, given.tasks):
        mean = statistics.mean(score(config, task, seed) for seed in given.seeds)
        report(f"{config} on {task}, mean return", mean, at_least=PUBLISHED[config, task])
