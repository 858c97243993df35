"""The desk that turns the ledger into curves and progress lines."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from distrl.acting.episodes import Episode, means
from distrl.report.console import Console
from distrl.report.tensorboard import TensorBoard
from distrl.runtime.config.loading import export_config, flatten
from distrl.runtime.config.yaml_text import format_value
from distrl.runtime.context import Context

_POINTS_PER_CURVE = 100  # At least, so that a run of a few seconds has curves too.
_WINDOW_EPISODES = 100


class Reporting:
    """`gauges` are read at each report."""

    def __init__(self, context: Context, console: Console, board: TensorBoard) -> None:
        self._ledger, self._config, self._console, self.board = context.ledger, context.config, console, board
        self.gauges: list[Callable[[], dict[str, float]]] = []
        self._recent_episodes: deque[Episode] = deque(maxlen=_WINDOW_EPISODES)
        self._reported_at, self._reported_steps = time.monotonic(), self._ledger.steps
        self._every_steps = (self._config.stop.steps or math.inf) / _POINTS_PER_CURVE
        self._every_episodes = (self._config.stop.episodes or math.inf) / _POINTS_PER_CURVE
        settings = flatten(export_config(self._config))
        board.settings({key: _to_hparam(entry.value) for key, entry in settings.items()}, self._ledger.steps)

    def restart_clock(self) -> None:
        self._reported_at = time.monotonic()

    @property
    def due(self) -> bool:
        is_time = time.monotonic() - self._reported_at >= self._config.log.every_seconds
        steps, episodes = self._ledger.steps - self._reported_steps, len(self._ledger.finished)
        return is_time or steps >= self._every_steps or episodes >= self._every_episodes

    def report(self, final: bool = False) -> None:
        ledger, now = self._ledger, time.monotonic()
        scalars = {name: sum(values) / len(values) for name, values in ledger.samples.items()}
        scalars |= {name: total / (now - self._reported_at) for name, total in ledger.sums.items()}
        for busy, waiting in (("learner", "learner_for_data"), ("collectors", "collectors_for_learner")):
            if f"busy/{busy}" in scalars:
                scalars[f"waiting/{waiting}"] = max(0.0, 1 - scalars.pop(f"busy/{busy}"))
        if ledger.finished:
            self._recent_episodes.extend(ledger.finished)
            episodes = list(self._recent_episodes)
            scalars |= {_episode_tag(name): value for name, value in means(episodes).items()}
            scalars["train/return_std"] = float(np.std([episode["return"] for episode in episodes]))
        scalars |= {f"events/{kind}": count for kind, count in ledger.events.items()}
        scalars |= {
            "run/updates": ledger.updates,
            "run/episodes": ledger.episodes,
            "run/seconds": ledger.seconds,
        }
        for gauge in self.gauges:
            scalars |= gauge()
        self.board.scalars(_add_last_value_tags(scalars), ledger.steps)
        self._console.progress(ledger.steps, self._share_done(), scalars, final)
        ledger.samples.clear()
        ledger.finished.clear()
        ledger.sums.update(dict.fromkeys(ledger.sums, 0.0))
        self._reported_at, self._reported_steps = now, ledger.steps

    def evaluation(self, scores: dict[str, Any], is_best: bool) -> None:
        scalars = {f"eval/{name}": scores[name] for name in ("return_mean", "return_std", "length_mean")}
        scalars |= {f"eval/task/{name}": value for name, value in scores["metrics"].items()}
        scalars |= {f"eval/task_sum/{name}": value for name, value in scores.get("metric_sums", {}).items()}
        self.board.scalars(_add_last_value_tags(scalars), self._ledger.steps)
        self._console.evaluation(self._ledger.steps, scores, is_best)

    def _share_done(self) -> float | None:
        stop, ledger = self._config.stop, self._ledger
        pairs = ((ledger.steps, stop.steps), (ledger.episodes, stop.episodes), (ledger.seconds, stop.seconds))
        return max((min(1.0, done / limit) for done, limit in pairs if limit), default=None)


def _episode_tag(name: str) -> str:
    return f"train/{name}_mean" if name in ("return", "length") else f"train/{name}"


def _to_hparam(value: Any) -> str | float:
    """TensorBoard's hyperparameter view takes only numbers and text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if type(value) in (bool, int, float, str) else format_value(value)


def _add_last_value_tags(scalars: dict[str, float]) -> dict[str, float]:
    """`task_last/NAME` repeats `task/NAME` under a name that distinguishes it from `task_sum/NAME`."""
    return scalars | {
        tag.replace("/task/", "/task_last/", 1): value
        for tag, value in scalars.items()
        if tag.startswith(("train/task/", "eval/task/"))
    }
