"""The commands that compare, show and export. Each imports what it needs, so that `--help` is instant."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from distrl.cli.arguments import Assignments, PolicyPath, overrides_from
from distrl.cli.training import exit_on_signal
from distrl.core.errors import InputError, RunError

Seed = Annotated[int, typer.Option(min=0, help="Chooses the episode.")]
EpisodeSteps = Annotated[int, typer.Option(min=1, max=10_000, help="Cut an episode at this length.")]
Axis = Literal["steps", "episodes", "seconds"]
Format = Literal["png", "pdf", "svg"]


def sweep(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A config or a sweep: a file or a name.")],
    out: Annotated[Path, typer.Option(help="The sweep's folder. The same command again continues it.")],
    assignments: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=A,B,C", help="Values to try.", show_default=False)
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="Runs of each combination.  [default: 3]")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many to test each run on.")] = 100,
    parallel: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Runs at a time.  [default: one per core]")
    ] = None,
) -> None:
    """Train a grid of settings over seeds, and compare them."""
    from distrl.runtime.sweeps.grid import read_grid

    grid = read_grid(config, assignments or [], seeds)
    from distrl.runtime.sweeps.sweep import sweep

    with exit_on_signal():
        try:
            results = sweep(grid, out, episodes, parallel, say=lambda line: print(line, flush=True))
        except KeyboardInterrupt:
            print("\nStopped. The same command continues the sweep.")
            raise
    print(f"\nMean ± standard deviation over seeds, each tested on {episodes} new episodes:\n")
    print(f"{results.table()}\n\nWrote {out / 'results.csv'}\nWrote {out / 'runs.csv'}")
    if results.failures < results.runs:
        _plot_curves([out], None, out / "curves.png")
    if results.failures:
        raise RunError(f"{results.failures} of {results.runs} runs failed. The same command tries them again")


def plot(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="RUN", help="Runs or sweeps, or one policy file; then any env.KEY=VALUE."),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the figures.  [default: the run's, or this one]")
    ] = None,
    x: Annotated[Axis | None, typer.Option(case_sensitive=False, help="The curves' horizontal axis.")] = None,
    seed: Seed = 0,
    max_episode_steps: EpisodeSteps = 1000,
    suffix: Annotated[Format, typer.Option("--format", case_sensitive=False)] = "png",
) -> None:
    """Draw learning curves, and for one run an episode too."""
    from distrl.core.snapshot import POLICY_FILE

    assignments = [text for text in arguments if "=" in text and not Path(text).exists()]
    paths = [Path(text) for text in arguments if text not in assignments]
    for path in paths:
        if not path.exists():
            raise InputError(f"there is no run, sweep or policy file at {path}")
    has_policy = len(paths) == 1 and (paths[0].is_file() or (paths[0] / POLICY_FILE).exists())
    if not paths or (assignments and not has_policy):
        raise InputError(f"{assignments[0]} is no folder, and a setting needs exactly one run or policy file")
    out = out or (paths[0] if len(paths) == 1 and paths[0].is_dir() else Path())
    if not has_policy or paths[0].is_dir():
        _plot_curves(paths, x, out / f"curves.{suffix}")
    if has_policy:
        _plot_episode(paths[0], assignments, seed, max_episode_steps, out, suffix)


def record(
    policy: PolicyPath,
    assignments: Assignments = None,
    out: Annotated[Path | None, typer.Option(help="The GIF.  [default: policy.gif in the run]")] = None,
    episodes: Annotated[int, typer.Option(min=1, max=100, help="How many to play.")] = 1,
    seed: Seed = 0,
    max_episode_steps: EpisodeSteps = 1000,
    fps: Annotated[
        float | None, typer.Option(min=0.1, max=10_000, help="Steps a second.  [default: 25, or real time]")
    ] = None,
    width: Annotated[int | None, typer.Option(min=16, max=4096, help="In pixels.")] = None,
) -> None:
    """Make a GIF of a policy."""
    from distrl.core.files import write_atomically
    from distrl.report import recording
    from distrl.report.console import describe_scores
    from distrl.runtime.scoring import open_policy

    snapshot, factory = open_policy(policy, overrides_from(assignments))
    out = _output_file(
        out or (policy / "policy.gif" if policy.is_dir() else policy.with_suffix(".gif")), ".gif"
    )
    with _writing_to(out.parent):
        gif, scores = recording.record(snapshot, factory, episodes, seed, max_episode_steps, fps, width)
        write_atomically(out, gif.to_bytes())
    print(f"Wrote {out}: {gif.frames} frames, {describe_scores(scores)}")


def export(
    policy: PolicyPath, onnx: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")]
) -> None:
    """Write a policy as one ONNX file."""
    from distrl.core.files import write_atomically
    from distrl.core.snapshot import Snapshot
    from distrl.export.policy import to_onnx

    snapshot = Snapshot.load(policy)
    graph = to_onnx(snapshot)
    with _writing_to(_output_file(onnx, ".onnx").parent):
        write_atomically(onnx, graph.to_bytes())
    print(f"Wrote {onnx}\n{graph.describe()}")


def _plot_curves(folders: list[Path], axis: str | None, path: Path) -> None:
    from distrl.report.curves import plot_curves, read_groups

    groups, usual_axis = read_groups(folders)
    with _writing_to(path.parent):
        plot_curves(groups, axis or usual_axis, path)
    print(f"Wrote {path}")


def _plot_episode(
    policy: Path, assignments: list[str], seed: int, steps: int, out: Path, suffix: str
) -> None:
    from distrl.report.episode_plot import play, plot_episode, plot_paths
    from distrl.runtime.scoring import open_policy

    try:
        trace, title = play(*open_policy(policy, overrides_from(assignments)), seed, steps)
    except InputError as error:
        if assignments or policy.is_file():
            raise
        print(f"No episode is drawn: {error}")  # A robot's run has curves, but may have no simulator.
        return
    with _writing_to(out):
        plot_episode(trace, title, episode := out / f"episode.{suffix}")
        print(f"Wrote {episode}")
        if plot_paths(trace, title, paths := out / f"paths.{suffix}"):
            print(f"Wrote {paths}")


def _output_file(path: Path, suffix: str) -> Path:
    """The suffix also keeps a slip of the hand from overwriting a policy."""
    if path.suffix.lower() != suffix:
        raise InputError(f"{path} should be the name of a file that ends in {suffix}")
    return path


@contextlib.contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from error
