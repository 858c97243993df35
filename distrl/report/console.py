"""Progress for people: a live panel on a terminal, and plain lines in a pipe and in the log file."""

import datetime
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

_LINE_SECONDS = 5.0
_PANEL_SECONDS = 0.25
_OPTIONAL_ROBOT_METRICS = {  # Shown unless they are zero.
    "dropped_steps": "  DROPPED {:,.0f}",
    "intervention_rate": "  interventions {:.0%}",
    "stalls": "  STALLS {:,.0f}",
}


def describe_scores(scores: dict[str, Any]) -> str:
    parts = [
        f"return {scores['return_mean']:.5g} ± {scores['return_std']:.5g}",
        f"length {scores['length_mean']:.4g}",
    ]
    return "  ".join(parts + [f"{name} {value:.3f}" for name, value in scores["metrics"].items()])


def _describe_robot(name: str, figures: dict[str, float]) -> str:
    extras = "".join(
        text.format(figures[key]) for key, text in _OPTIONAL_ROBOT_METRICS.items() if figures[key]
    )
    return (
        f"{name} {'connected' if figures['connected'] else 'AWAY'}  {figures['steps']:,.0f} steps  "
        f"backlog {figures['backlog']:,.0f}  lag {figures['policy_lag']:.0f}  "
        f"round trip {figures['round_trip_ms']:.0f} ms  missed {figures['missed_deadlines']:,.0f}{extras}"
    )


class Console:
    def __init__(self, log: Path, quiet: bool) -> None:
        self._log, self._quiet = log, quiet
        self._latest: dict[str, float] = {}
        self._best = "none yet"
        self._line_at = self._panel_at = time.monotonic()
        self._draw: Callable[[], Any] = str
        self._live = None
        if not quiet and sys.stdout.isatty():
            from rich.live import Live

            self._live = Live(auto_refresh=False, get_renderable=lambda: self._draw())
            self._live.start()

    def say(self, message: str, on_terminal: bool = True) -> None:
        """A lost pipe or a full disk must not end a run by way of its log."""
        with suppress(OSError), self._log.open("a", encoding="utf-8") as log:
            log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {message}\n")
        with suppress(OSError):
            if self._live and on_terminal:
                self._live.console.print(message, markup=False, emoji=False, highlight=False, soft_wrap=True)
            elif not self._live and not self._quiet:
                print(message, flush=True)

    def progress(self, steps: int, share_done: float | None, scalars: dict[str, float], final: bool) -> None:
        self._latest |= scalars
        if final and (seconds := scalars["run/seconds"]):  # The last stretch is too short to have a rate.
            self._latest["rate/steps_per_second"] = steps / seconds
            self._latest["rate/updates_per_second"] = scalars["run/updates"] / seconds
        now = time.monotonic()
        if final or now - self._line_at >= _LINE_SECONDS:
            self._line_at = now
            for line in ("  ".join(self._rows(steps).values()), *self._robots()):
                self.say(line, on_terminal=False)
        if self._live and (final or now - self._panel_at >= _PANEL_SECONDS):
            self._panel_at = now
            self._draw = partial(self._panel, steps, share_done)
            with suppress(OSError):
                self._live.refresh()

    def evaluation(self, steps: int, scores: dict[str, Any], is_best: bool) -> None:
        if is_best:
            self._best = describe_scores(scores)
        self.say(f"evaluation at {steps:,} steps: {describe_scores(scores)}{'  (best)' if is_best else ''}")

    def close(self) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def _rows(self, steps: int) -> dict[str, str]:
        latest = self._latest
        elapsed = datetime.timedelta(seconds=round(latest["run/seconds"]))
        rows = {"progress": f"{elapsed}  {steps:,} steps  {latest['run/episodes']:,} episodes"}
        if "train/return_mean" in latest:
            scores: dict[str, Any] = {
                n: latest[f"train/{n}"] for n in ("return_mean", "return_std", "length_mean")
            }
            task = {name: value for name, value in latest.items() if name.startswith("train/task/")}
            scores["metrics"] = {name.removeprefix("train/task/"): value for name, value in task.items()}
            rows["training"] = describe_scores(scores)
        elif "train/reward_per_step" in latest:  # No episode has ended, and perhaps none ever will.
            rows["training"] = f"reward per step {latest['train/reward_per_step']:.4g}"
        rates = (f"{latest.get(f'rate/{unit}_per_second', 0):,.0f} {unit}/s" for unit in ("steps", "updates"))
        return rows | {"speed": "  ".join(rates)}

    def _panel(self, steps: int, share_done: float | None) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        panel = Table.grid(padding=(0, 2))
        if share_done is not None:
            panel.add_row(Text(f"{share_done:.0%}", "bold"), ProgressBar(1, share_done, width=50))
        for name, text in (self._rows(steps) | {"best": self._best}).items():
            panel.add_row(Text(name, "bold"), Text(text))
        for robot in self._robots():
            panel.add_row(Text("robot", "bold"), Text(robot))
        return panel

    def _robots(self) -> list[str]:
        figures: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        for tag, value in self._latest.items():
            if tag.startswith("robots/") and tag.count("/") == 2:
                _, name, figure = tag.split("/")
                figures[name][figure] = value
        return [_describe_robot(name, robot) for name, robot in figures.items()]
