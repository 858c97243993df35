"""A sweep's test scores, as a table for the terminal and as CSV files."""

import csv
import io
import math
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from distrl.core.files import write_atomically
from distrl.report.sweep_index import Variant

Figures = dict[str, float]

SUM_PREFIX = "task_sum/"  # Of the episode sums, which only the CSV files have room for.


class Results:
    def __init__(self, rows: list[tuple[Variant, list[Figures | None]]]) -> None:
        """Each variant with the figures of each of its runs, or None for one that failed."""
        self._rows = rows
        runs = [run for _, of_variant in rows for run in of_variant]
        self.runs, self.failures = len(runs), runs.count(None)
        self._quantities = list(dict.fromkeys(name for run in runs for name in run or ()))
        other_columns = {"seeds", "failed", "run", "finished", *self._quantities}
        other_columns |= {f"{name}_{statistic}" for name in self._quantities for statistic in ("mean", "std")}
        self._settings = [f"setting/{n}" if n in other_columns else n for n in rows[0][0].settings]

    def table(self) -> str:
        quantities = [name for name in self._quantities if not name.startswith(SUM_PREFIX)]
        lines = [[*self._settings, "seeds", *quantities]]
        for variant, runs in self._rows:
            finished = len(runs) - runs.count(None)
            seeds = str(finished) if finished == len(runs) else f"{finished} of {len(runs)}"
            cells = [_rounded(*_mean_and_spread(runs, name)) for name in quantities]
            lines.append([*variant.settings.values(), seeds, *cells])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def write_csv(self, folder: Path) -> None:
        """`results.csv` has a row for each variant, and `runs.csv` one for each run."""
        spreads = [f"{name}_{statistic}" for name in self._quantities for statistic in ("mean", "std")]
        by_variant: list[list[Any]] = [[*self._settings, "seeds", "failed", *spreads]]
        by_run: list[list[Any]] = [[*self._settings, "run", "finished", *self._quantities]]
        for variant, runs in self._rows:
            settings, failed = list(variant.settings.values()), runs.count(None)
            figures = [figure for name in self._quantities for figure in _mean_and_spread(runs, name)]
            by_variant.append([*settings, len(runs) - failed, failed, *figures])
            for name, run in zip(variant.runs, runs, strict=True):
                by_run.append([*settings, name, int(bool(run)), *map((run or {}).get, self._quantities)])
        _write_csv(folder / "results.csv", by_variant)
        _write_csv(folder / "runs.csv", by_run)


def _mean_and_spread(runs: list[Figures | None], name: str) -> tuple[float | None, float | None]:
    values = [run[name] for run in runs if run and name in run]
    if not all(map(math.isfinite, values)):
        return sum(values), None
    return statistics.fmean(values) if values else None, statistics.stdev(values) if values[1:] else None


def _rounded(mean: float | None, spread: float | None) -> str:
    """To three digits of the larger."""
    if mean is None:
        return "-"
    if not math.isfinite(mean):
        return str(mean)
    decimals = max(0, 2 - math.floor(math.log10(max(abs(mean), spread or 0) or 1)))
    return f"{mean:,.{decimals}f}" + (f" ± {spread:,.{decimals}f}" if spread else "")


def _write_csv(path: Path, rows: Iterable[list[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    write_atomically(path, text.getvalue().encode(errors="replace"))


def _inert(cell: Any) -> Any:
    """A spreadsheet would take some text for a formula, and run it."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[-+=@]|[\t\r]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", cell) else cell
