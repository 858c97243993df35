"""Learning curves, with a band of one standard deviation over seeds."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from distrl.core.errors import InputError
from distrl.report import sweep_index
from distrl.report.events import Curves, event_files, read_curves
from distrl.report.figures import figure_at
from distrl.report.palette import SERIES

Groups = dict[str, list[Curves]]  # For each label, its seeds.

_POINTS = 80
_MOST_COLUMNS = 5
_DASHES = ("-", "--", ":", "-.")
_SOURCES = {"eval": "evaluation", "train": "training"}


def read_groups(folders: Sequence[Path]) -> tuple[Groups, str]:
    """Each folder is a run, a sweep, or one of a sweep's variants. Also gives the axis that suits them."""
    common = os.path.commonpath([folder.resolve().parent for folder in folders])
    runs: dict[str, list[Path]] = {}
    axes = set()
    for folder in folders:
        name = os.path.relpath(folder.resolve(), common)
        if sweep_index.is_sweep(folder):
            variants, axis = sweep_index.read(folder)
            prefix = f"{name}: " if len(folders) > 1 else ""
            found = {prefix + variant.label: [folder / run for run in variant.runs] for variant in variants}
        else:
            found, axis = {name: [folder, *folder.glob("seed-*")]}, "steps"
        if not any(event_files(run) for seeds in found.values() for run in seeds):
            raise InputError(f"{folder} holds no curves: name a run's or a sweep's folder")
        runs |= found
        axes.add(axis)
    groups = {
        label: [curves for run in seeds if (curves := read_curves(run))] for label, seeds in runs.items()
    }
    return groups, axes.pop() if len(axes) == 1 else "steps"


def plot_curves(groups: Groups, axis: str, path: Path) -> None:
    """A row for evaluation and one for training, with columns for the return and the task's metrics."""
    tags = {tag for seeds in groups.values() for curves in seeds for tag in curves}
    metrics = sorted({tag.partition("/")[2] for tag in tags if tag.split("/")[1] == "task"})
    names = ["return_mean", *metrics[: _MOST_COLUMNS - 2], "length_mean"]
    sources = [source for source in _SOURCES if f"{source}/return_mean" in tags]
    if not sources:  # No episode has ended, and perhaps none ever will.
        sources, names = ["train"], ["reward_per_step"]
    width = max(8.0, 3.3 * len(names))
    legend_columns = max(1, min(len(groups), int(width / (0.8 + 0.08 * max(map(len, groups))))))
    height = 2.7 * len(sources) + 0.4 + 0.22 * math.ceil(len(groups) / legend_columns)
    styles = [
        {"color": SERIES[n % len(SERIES)], "linestyle": _DASHES[n // len(SERIES) % len(_DASHES)]}
        for n in range(len(groups))
    ]
    with figure_at(path, width, height) as figure:
        panels = figure.subplots(len(sources), len(names), sharex=True, squeeze=False)
        for source, row in zip(sources, panels, strict=True):
            for name, panel in zip(names, row, strict=True):
                panel.set_title(f"{name.removeprefix('task/').removesuffix('_mean')}, {_SOURCES[source]}")
                for seeds, style in zip(groups.values(), styles, strict=True):
                    _draw(
                        panel,
                        [_along(axis, c, f"{source}/{name}") for c in seeds if f"{source}/{name}" in c],
                        style,
                    )
        for panel in panels[-1]:
            panel.set_xlabel(axis)
            panel.set_xlim(left=0)
            panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            if panel.get_xlim()[1] >= 10_000:
                panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        counts = sorted({len(seeds) for seeds in groups.values()})
        over = " to ".join(map(str, dict.fromkeys((counts[0], counts[-1]))))
        figure.legend(
            [Line2D([], [], linewidth=2.5, **style) for style in styles],  # type: ignore[arg-type]
            list(groups),
            loc="outside upper center",
            ncols=legend_columns,
            title=f"mean ± standard deviation over {over} seeds" if counts[-1] > 1 else None,
        )


def band(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places, and the curves' mean and standard deviation there, as far as half of the curves reach."""
    thinned = [_thinned(curve) for curve in curves]
    starts, ends = (sorted(curve[0, end] for curve in thinned) for end in (0, -1))
    middle = len(curves) // 2
    places = np.linspace(starts[-1 - middle], ends[middle], 2 * _POINTS) if curves[1:] else thinned[0][0]
    rows = np.ma.masked_invalid([np.interp(places, x, y, left=np.nan, right=np.nan) for x, y in thinned])
    spread = rows.std(axis=0, ddof=1).filled(0) if curves[1:] else np.zeros(len(places))
    return places, rows.mean(axis=0).filled(np.nan), spread


def _thinned(curve: np.ndarray) -> np.ndarray:
    """Neighbouring points averaged, since a long run's single reports are mostly noise."""
    firsts = np.unique(np.linspace(0, curve.shape[1], _POINTS, endpoint=False).astype(int))
    return np.add.reduceat(curve, firsts, axis=1) / np.diff(firsts, append=curve.shape[1])


def _along(axis: str, curves: Curves, tag: str) -> np.ndarray:
    steps, values = curves[tag]
    return np.array([steps if axis == "steps" else np.interp(steps, *curves[f"run/{axis}"]), values])


def _draw(panel: Axes, curves: list[np.ndarray], style: dict) -> None:
    if curves:
        places, mean, spread = band(curves)
        panel.plot(places, mean, marker="o" if places[0] == places[-1] else "", **style)
        if spread.any():
            panel.fill_between(places, mean - spread, mean + spread, color=style["color"], alpha=0.15, lw=0)
