"""The commands that train and score. Each imports what it needs, so that `--help` is instant."""

import contextlib
import ctypes
import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import distrl
from distrl.cli.arguments import Assignments, ConfigName, PolicyPath, overrides_from

AllowDataLoss = Annotated[
    bool,
    typer.Option("--allow-data-loss", help="Resume even if that discards replay or starts from step 0."),
]


@contextlib.contextmanager
def exit_on_signal() -> Iterator[None]:
    from distrl.runtime.signals import Interrupted

    try:
        yield
    except Interrupted as interruption:
        raise typer.Exit(128 + interruption.number) from None


def configs() -> None:
    """List the shipped configs."""
    from distrl.runtime.config.shipped import FOLDER, shipped_configs

    for heading, folder in (("For distrl train:", FOLDER), ("\nFor distrl sweep:", FOLDER / "sweeps")):
        print(heading)
        for name, description in shipped_configs(folder).items():
            print(f"  {name:30} {description}")


def train(
    config: ConfigName,
    assignments: Assignments = None,
    out: Annotated[Path | None, typer.Option(help="The run folder. By default, a new one in runs/.")] = None,
    resume_if_exists: Annotated[
        bool, typer.Option("--resume-if-exists", help="Continue the run in --out if there is one.")
    ] = False,
    allow_data_loss: AllowDataLoss = False,
) -> None:
    """Train a policy."""
    with exit_on_signal():
        run = distrl.train(
            config,
            overrides_from(assignments),
            out=out,
            resume_if_exists=resume_if_exists,
            allow_data_loss=allow_data_loss,
        )
    _show_next_steps(run)


def resume(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    assignments: Assignments = None,
    allow_data_loss: AllowDataLoss = False,
) -> None:
    """Continue a run from its last checkpoint."""
    with exit_on_signal():
        resumed = distrl.resume(run, overrides_from(assignments), allow_data_loss=allow_data_loss)
    _show_next_steps(resumed)


def evaluate(
    policy: PolicyPath,
    assignments: Assignments = None,
    episodes: Annotated[int, typer.Option(help="How many to play.")] = 100,
    seed: Annotated[int, typer.Option(help="Chooses the episodes.")] = 0,
    max_episode_steps: Annotated[int | None, typer.Option(help="Cut episodes at this length.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a policy without exploration."""
    from distrl.report.console import describe_scores

    with _redirect_stdout_to_stderr():  # What an environment prints is not part of the result.
        scores = distrl.evaluate(
            policy,
            overrides_from(assignments),
            episodes=episodes,
            seed=seed,
            max_episode_steps=max_episode_steps,
        )
    print(json.dumps(scores) if as_json else f"{episodes} episodes: {describe_scores(scores)}")


def list_policies(run: Annotated[Path, typer.Argument(help="A run folder.")]) -> None:
    """List a run's saved policies. Every command that takes a policy file takes these."""
    from distrl.core.snapshot import Snapshot
    from distrl.runtime.run_folder import RunFolder

    folder = RunFolder(run)
    if not folder.has_policy():
        raise distrl.InputError(f"{run} holds no policy")
    paths = [folder.best_policy, folder.latest_policy, *sorted(folder.policies.glob("*.msgpack"))]
    print(f"{'steps':>13}  {'version':>9}  {'return':>11}  {'task':18}  file")
    for path in filter(Path.exists, paths):
        try:
            snapshot = Snapshot.load(path)
        except distrl.InputError as error:
            print(error, file=sys.stderr)
            continue
        origin = snapshot.origin
        score = f"{origin['scores']['return_mean']:.5g}" if "scores" in origin else "-"
        task = origin.get("evaluation", {}).get("task", "-")
        print(f"{origin.get('steps', 0):13,}  {snapshot.version:9}  {score:>11}  {task:18}  {path}")


@contextlib.contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect the file descriptor too, since native code and child processes bypass `sys.stdout`."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)


def _show_next_steps(run: "distrl.Run") -> None:
    folder = shlex.quote(str(run.path))
    env = "" if distrl.load_policy(run.path).snapshot.origin["env"]["id"] else " env.id=..."
    print(f"Score it:    distrl eval {folder}{env}\nSee curves:  tensorboard --logdir {folder}")
