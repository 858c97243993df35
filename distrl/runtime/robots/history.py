"""Statistics of the robots' episodes, with the policy's own kept apart from those that had an override."""

import math
from collections import defaultdict, deque
from statistics import fmean
from typing import Any

import numpy as np

from distrl.acting.episodes import Episode
from distrl.robot.batch import INTERRUPTED, Batch

_WINDOW_STEPS = 1_000
_WINDOW_EPISODES = 20


class _Window:
    """The most recent steps and episodes of one robot, or of all."""

    def __init__(self) -> None:
        self.overridden: deque[bool] = deque(maxlen=_WINDOW_STEPS)
        self.returns = {name: deque[float](maxlen=_WINDOW_EPISODES) for name in ("return", "assisted_return")}


class EpisodeHistory:
    """An episode is *assisted* if any of its steps was overridden."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {}
        self.lowest_return: float = state.get("lowest_return", math.inf)  # Of unassisted episodes.
        self.lengths: deque[float] = deque(state.get("lengths", ()), _WINDOW_EPISODES)
        self._assisted_sessions = set(state.get("assisted_sessions", ()))  # In their current episode.
        self._windows: defaultdict[str | None, _Window] = defaultdict(_Window)

    def add_batch(self, robot: str, batch: Batch) -> list[Episode]:
        """Return the complete, unassisted episodes that end in `batch`."""
        windows, overridden = (self._windows[robot], self._windows[None]), batch.overridden
        for window in windows:
            window.overridden.extend(overridden.tolist())
        # For each step, the index of the latest episode start and of the latest override; -1 is "earlier".
        indices, was_assisted = np.arange(len(batch)), batch.session in self._assisted_sessions
        start_indices = np.maximum.accumulate(np.where(batch.steps["first"], indices, -1))
        override_indices = np.maximum.accumulate(np.where(overridden, indices, -1 if was_assisted else -2))
        assisted, endings = override_indices >= start_indices, batch.endings().tolist()
        self._assisted_sessions.discard(batch.session)
        if assisted[-1] and len(batch) - 1 not in endings:
            self._assisted_sessions.add(batch.session)
        unassisted_episodes = []
        for index, episode in zip(endings, batch.episodes, strict=True):
            if episode.get(INTERRUPTED):
                continue
            self.lengths.append(episode["length"])
            for window in windows:
                window.returns["assisted_return" if assisted[index] else "return"].append(episode["return"])
            if not assisted[index]:
                self.lowest_return = min(self.lowest_return, episode["return"])
                unassisted_episodes.append(episode)
        return unassisted_episodes

    def get_metrics(self, robot: str | None = None) -> dict[str, float]:
        window = self._windows[robot]
        samples: dict[str, deque] = {"intervention_rate": window.overridden, **window.returns}
        return {name: fmean(values) for name, values in samples.items() if values}

    def get_state(self) -> dict[str, Any]:
        return {
            "lowest_return": self.lowest_return,
            "lengths": list(self.lengths),
            "assisted_sessions": sorted(self._assisted_sessions),
        }
