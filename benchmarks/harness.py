"""What the benchmarks share: training and scoring over seeds, timing, and printing against targets."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import distrl

TEST_EPISODES = 100


def distrl_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "distrl", *map(str, arguments)]


def train_and_score(
    config: str,
    seed: int,
    assignments: Sequence[str] = (),
    episodes: int = TEST_EPISODES,
    variants: Mapping[str, Mapping[str, object]] | None = None,
) -> dict[str, float]:
    """Runs `distrl train` as a user would, and scores its policy on episodes that training never saw."""
    with tempfile.TemporaryDirectory() as folder:
        command = distrl_command("train", config, *assignments, f"seed={seed}", "--out", folder)
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        wall_seconds = time.perf_counter() - started
        summary = json.loads(Path(folder, "summary.json").read_text())
        scores = distrl.evaluate(folder, episodes=episodes, seed=1000 + seed)
        for name, overrides in (variants or {}).items():  # The same policy in other forms of the task.
            other = distrl.evaluate(folder, overrides, episodes=episodes, seed=1000 + seed)["metrics"]
            scores["metrics"] |= {f"{name}_{metric}": value for metric, value in other.items()}
        policy = distrl.load_policy(folder)
    observation = next(policy.spaces.observations.unstack(policy.spaces.observations.zeros(1)))
    act_seconds = seconds_per_call(lambda: policy.act(observation), 0.2) * policy.spaces.actions.repeat
    return {
        "wall_seconds": wall_seconds,
        "seconds": summary["seconds"],
        "steps": summary["steps"],
        "solved": summary["stopped_by"] == "return",
        "return": scores["return_mean"],
        "length": scores["length_mean"],
        "parameters": sum(weights.size for weights in policy.snapshot.model.weights.values()),
        "µs_per_action": 1e6 * act_seconds,
    } | scores["metrics"]


def over_seeds(measure: Callable[[int], dict[str, float]], seeds: Iterable[int]) -> dict[str, float]:
    """Prints each seed's figures and their means and spreads, and returns the means."""
    rows = []
    for seed in seeds:
        rows.append(measure(seed))
        print(
            f"  seed {seed}: " + "  ".join(f"{name} {value:.4g}" for name, value in rows[-1].items()),
            flush=True,
        )
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    described = (f"{n} {statistics.mean(v):.4g} ± {statistics.pstdev(v):.2g}" for n, v in columns.items())
    print("  mean:   " + "  ".join(described), flush=True)
    return {name: statistics.mean(values) for name, values in columns.items()}


def seconds_of(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def seconds_per_call(function: Callable[[], object], seconds: float = 1.0, rounds: int = 5) -> float:
    """The median over rounds, after one call to warm up."""
    function()
    times = []
    for _ in range(rounds):
        calls, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds / rounds:
            function()
            calls += 1
        times.append(elapsed / calls)
    return statistics.median(times)


def report(name: str, value: float, at_least: float | None = None, at_most: float | None = None) -> None:
    """Prints a figure, and whether it meets its target."""
    verdict = ""
    if at_least is not None:
        verdict = f"  ({'meets' if value >= at_least else 'MISSES'} the target of at least {at_least:,g})"
    if at_most is not None:
        verdict = f"  ({'meets' if value <= at_most else 'MISSES'} the target of at most {at_most:,g})"
    print(
        f"{name}: {value:,.0f}{verdict}" if abs(value) >= 1000 else f"{name}: {value:.4g}{verdict}",
        flush=True,
    )


def described(values: Sequence[float], digits: int = 0) -> str:
    """The median, and the range."""
    median, low, high = (f"{summary(values):,.{digits}f}" for summary in (statistics.median, min, max))
    return f"{median} ({low} to {high})"
