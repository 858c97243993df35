"""A run's counters, its clock, and the measurements that wait to be reported."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from distrl.acting.collector import ChunkReport
from distrl.acting.episodes import Episode


class Ledger:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say
        self.steps = self.updates = self.episodes = 0
        self.events: Counter[str] = Counter()
        # These three are emptied by each report.
        self.finished: list[Episode] = []
        self.samples: defaultdict[str, list[float]] = defaultdict(list)  # Reported as their means.
        self.sums: defaultdict[str, float] = defaultdict(float)  # Reported per second.
        self._earlier_seconds = 0.0
        self._started_at: float | None = None

    @property
    def seconds(self) -> float:
        """Since the first collected step, added up across resumes."""
        return self._earlier_seconds + (time.monotonic() - self._started_at if self._started_at else 0.0)

    def count_chunk(self, report: ChunkReport, latest_version: int) -> None:
        self._started_at = self._started_at or time.monotonic() - report.busy_seconds
        self.steps += report.steps
        self.episodes += len(report.episodes)
        self.finished += report.episodes
        self.sums["rate/steps_per_second"] += report.steps
        self.samples["train/reward_per_step"].append(report.reward / report.steps)
        self.samples["policy/lag_versions"].append(max(0, latest_version - report.version))

    def event(self, kind: str, message: str) -> None:
        """Logs and counts something that went wrong."""
        self.events[kind] += 1
        self.say(message)

    def get_state(self) -> dict[str, Any]:
        counts = {"steps": self.steps, "updates": self.updates, "episodes": self.episodes}
        return counts | {"seconds": self.seconds, "events": dict(self.events)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.steps, self.updates, self.episodes = state["steps"], state["updates"], state["episodes"]
        self._earlier_seconds = state["seconds"]
        self.events.update(state["events"])
