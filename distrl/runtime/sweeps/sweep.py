"""A sweep from its grid to its tables and curves."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from distrl.core.errors import InputError
from distrl.report import sweep_index
from distrl.report.results import Results
from distrl.runtime.run_folder import RunFolder
from distrl.runtime.runners.user_modules import freeze_user_sources
from distrl.runtime.sweeps.grid import Grid
from distrl.runtime.sweeps.parallel import on_ray
from distrl.runtime.sweeps.planning import Trial, plan
from distrl.runtime.sweeps.ports import find_fixed_address
from distrl.runtime.sweeps.trials import ERROR_FILE, carry_out, figures_of, note_outcome


def sweep(
    grid: Grid,
    out: Path,
    episodes: int = 100,
    parallel: int | None = None,
    say: Callable[[str], None] = print,
) -> Results:
    """Trains and tests whichever of the grid's runs `out` does not hold yet, and writes the CSV files."""
    runner = str(grid.values.get("runner", ["ray"])[0]).lower()
    if runner not in ("ray", "local"):
        raise InputError(f"runner should be ray or local (got {runner!r})")
    if "ray.address" in grid.values:
        raise InputError("a sweep uses this machine's cores, so it takes no ray.address")
    if any(out.glob("[!.]*")) and not sweep_index.is_sweep(out):
        raise InputError(f"{out} holds something other than a sweep: choose another --out")
    planned = plan(grid, out, episodes)
    trials = [trial for _, of_variant in planned for trial in of_variant]
    stop = trials[0].settings["stop"]
    with RunFolder(out).locked(), freeze_user_sources():
        variants = [variant for variant, _ in planned]
        sweep_index.write(out, variants, "episodes" if stop["episodes"] and not stop["steps"] else "steps")
        # Seed by seed, so that an unfinished sweep already compares every variant.
        left = sorted((trial for trial in trials if not figures_of(trial)), key=lambda t: t.settings["seed"])
        at_once = 1 if runner == "local" else min(len(left), parallel or _cores(trials))
        if at_once > 1 and not parallel and (address := find_fixed_address(left)):
            say(f"Every environment instance uses {address}: add DISTRL_INSTANCE to it for parallel runs")
            at_once = 1
        outcomes: Iterable[tuple[Trial, str | None]] = ((trial, carry_out(trial)) for trial in left)
        if left:
            say(f"Training {len(left)} of {len(trials)} runs in {out}, {at_once} at a time")
            outcomes = outcomes if runner == "local" else on_ray(left, at_once)
        for number, (trial, error) in enumerate(outcomes, len(trials) - len(left) + 1):
            note_outcome(trial, error)
            say(f"[{number}/{len(trials)}] {trial.name}: {_outcome(trial, error)}")
        results = Results([(variant, [figures_of(t) for t in of_variant]) for variant, of_variant in planned])
        results.write_csv(out)
    return results


def _cores(trials: list[Trial]) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // max(trial.settings["threads"] for trial in trials))


def _outcome(trial: Trial, error: str | None) -> str:
    if figures := figures_of(trial):
        return f"return {figures['return']:.5g} after {figures['seconds']:.1f} s"
    return f"FAILED: {str(error).strip().splitlines()[-1]} (see {trial.folder / ERROR_FILE})"
