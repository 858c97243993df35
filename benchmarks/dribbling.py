"""The main job. Sections: `quality` (about 3 minutes), `collection` and `start` (under a minute each)."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
from harness import distrl_command, over_seeds, report, train_and_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distrl

CONFIG = "dribbling-ddpg"


def quality() -> None:
    means = over_seeds(lambda seed: train_and_score(CONFIG, seed), range(5))
    report("seconds, start-up included", means["wall_seconds"], at_most=180)
    report("v_avg", means["v_avg"], at_least=0.90)
    report("fault_rate", means["fault_rate"], at_most=0.12)
    report("success", means["success"], at_least=0.99)


def collection() -> None:
    """A low replay ratio keeps the limiter from holding the worker back."""
    overrides = {"agent.replay_ratio": 0.05, "eval.source": "none", "stop.seconds": 10}
    with tempfile.TemporaryDirectory() as folder:
        summary = distrl.train(CONFIG, overrides, out=folder, quiet=True).summary
    report("steps/s from one worker into the shard", summary["steps"] / summary["seconds"], at_least=300_000)


def start() -> None:
    for runner, limit in (("ray", 10), ("processes", 3), ("local", 3)):
        with tempfile.TemporaryDirectory() as folder:
            started = time.time()
            # A run reports a hundred times, so a short one shows closely when updates began.
            command = distrl_command("train", CONFIG, f"runner={runner}", "stop.steps=50000", "--out", folder)
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            first = next(
                point for point in EventAccumulator(folder).Reload().Scalars("run/updates") if point.value
            )
        report(f"seconds to the first update, {runner}", first.wall_time - started, at_most=limit)
    with tempfile.TemporaryDirectory() as folder:
        run = psutil.Popen(
            distrl_command("train", CONFIG, "stop.seconds=20", "--out", folder), stdout=subprocess.DEVNULL
        )
        peak = 0
        while run.poll() is None:
            with suppress(psutil.Error):
                family = [run, *run.children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
            time.sleep(1)
    report("GB in all the run's processes, shared pages counted once", peak / 1e9, at_most=2)


if __name__ == "__main__":
    for section in sys.argv[1:] or ["quality", "collection", "start"]:
        {"quality": quality, "collection": collection, "start": start}[section]()
