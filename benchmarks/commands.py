"""Times the daily commands, whole, at their usual size and at ten times it.

python benchmarks/commands.py [SECTION ...]

Sections, with their time on two cores: help 5 s, eval 20 s, resume 30 s, export 15 s, record 1 min,
pictures 1 min, sweep 1 min.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from harness import distrl_command, report, seconds_of

import distrl
from distrl.runtime.checkpointing import Checkpointing
from distrl.runtime.evaluation import Evaluation


def seconds_for(*arguments: object, repeats: int = 1) -> float:
    run = partial(subprocess.run, distrl_command(*arguments), check=True, stdout=subprocess.DEVNULL)
    return statistics.median(seconds_of(run) for _ in range(repeats))


@contextmanager
def timing(owner: type, name: str) -> Iterator[list[float]]:
    """Gives the seconds that each call of the method takes meanwhile."""
    spent, method = [], getattr(owner, name)

    def timed(instance: object) -> None:
        spent.append(seconds_of(partial(method, instance)))

    with mock.patch.object(owner, name, timed):
        yield spent


def trained(config: str, out: str, settings: dict[str, object]) -> distrl.Run:
    return distrl.train(config, {"runner": "local"} | settings, out=out, quiet=True)


def help_text() -> None:
    report("--help, s", seconds_for("--help", repeats=11), at_most=0.5)


def evaluate() -> None:
    for config in ("pendulum-ddpg", "dribbling-ddpg"):
        run = trained(config, f"eval-{config}", {"stop.steps": 30_000})
        for episodes in (100, 1000):
            seconds = seconds_for("eval", run.path, "--episodes", episodes, repeats=3)
            report(f"eval of {episodes} episodes of {config}, s", seconds)


def resume() -> None:
    """A run's last checkpoint holds all of its replay. A later one adds only what has changed."""
    for steps in (1_000_000, 10_000_000):
        settings = {"replay.capacity": steps, "stop.steps": steps, "agent.replay_ratio": 0.05}
        with timing(Checkpointing, "write_last") as spent:
            run = trained("dribbling-ddpg", f"resume-{steps}", settings | {"eval.source": "none"})
        report(f"checkpoint of {steps:,} steps, s", spent[-1])
        report(
            "  resume, to take a few steps and save again, s",
            seconds_for("resume", run.path, f"stop.steps={steps + 1000}"),
        )


def export() -> None:
    for units in (256, 810):
        settings = {"agent.network.hidden": [units, units], "stop.steps": 16, "eval.source": "none"}
        run = trained("pendulum-ddpg", f"export-{units}", settings)
        seconds = seconds_for("export", run.path, "--onnx", "policy.onnx", repeats=3)
        report(f"export of {Path('policy.onnx').stat().st_size / 1e6:.2f} MB, s", seconds)


def record() -> None:
    run = trained("dribbling-ddpg", "record", {"stop.steps": 300_000})
    for episodes in (1, 10):
        seconds = seconds_for("record", run.path, "--episodes", episodes)
        report(
            f"record of {episodes} episodes, {(run.path / 'policy.gif').stat().st_size / 1e6:.1f} MB, s",
            seconds,
        )
    report("plot of one run, s", seconds_for("plot", run.path, repeats=3))


def sweep() -> None:
    """A sweep's cost beyond its runs' own training, and then that of plotting it."""
    for seeds in (2, 20):
        out = Path(f"sweep-{seeds}")
        arguments = ("sweep", "pendulum-ddpg", "agent.n_step=3,5", "--seeds", seeds, "--out", out)
        report(f"sweep of {2 * seeds} runs, s", seconds_for(*arguments))
        training = sum(json.loads(path.read_text())["seconds"] for path in out.glob("*/*/summary.json"))
        report("  its runs' training, added up, s", training)
        report("  the same command again, s", seconds_for(*arguments))
        report("  plot, s", seconds_for("plot", out))


def pictures() -> None:
    """The share of a run that goes into TensorBoard's pictures. Two whole runs would differ by more."""
    for config in ("pendulum-ddpg", "dribbling-ddpg"):
        with timing(Evaluation, "_ask_for_picture") as spent:
            seconds = trained(config, f"pictures-{config}", {}).summary["seconds"]
        report(
            f"{config}: pictures take {sum(spent):.3f} s of {seconds:.1f} s, in %", 100 * sum(spent) / seconds
        )


SECTIONS = {
    "help": help_text,
    "eval": evaluate,
    "resume": resume,
    "export": export,
    "record": record,
    "pictures": pictures,
    "sweep": sweep,
}

if __name__ == "__main__":
    chosen = sys.argv[1:] or SECTIONS
    if unknown := set(chosen) - set(SECTIONS):
        sys.exit(f"there is no section {', '.join(unknown)}\n{__doc__}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in chosen:
            SECTIONS[name]()
