"""From a network's output to actions in policy units, with or without exploration."""

import math
from functools import reduce

import numpy as np

from distrl.core.snapshot import LOG_STD_RANGE, Exploration, Head
from distrl.core.spaces import Actions, Columns

GREEDY = Exploration()
_LOWEST, _HIGHEST = np.array(-1, np.float32), np.array(1, np.float32)


class Chooser:
    """Chooses actions for a fixed set of streams. A decision has `action`, and for `policy` exploration
    also the `sample` before clipping or squashing and its `log_probability`."""

    def __init__(self, actions: Actions, streams: int, rng: np.random.Generator) -> None:
        self.actions = actions
        self.rng = rng
        self.drift = np.zeros((streams, actions.size), np.float32)  # Ornstein-Uhlenbeck's state.

    def choose(self, output: np.ndarray, head: Head, exploration: Exploration) -> Columns:
        if head.kind == "scores":
            return self._choose_among(output, head, exploration)
        decision = {}
        mean = output[:, : self.actions.size]
        if exploration.kind == "policy":
            log_std = output[:, self.actions.size :].clip(*LOG_STD_RANGE)
            noise = self._normal()
            mean = decision["sample"] = mean + np.exp(log_std) * noise
            log_density = -0.5 * np.square(noise) - log_std - 0.5 * math.log(2 * math.pi)
            decision["log_probability"] = log_density.sum(axis=1)
        action = np.tanh(mean) if head.squash else mean
        if exploration.kind == "gaussian":
            action = action + exploration.amount * self._normal()
        elif exploration.kind == "ou":
            self.drift += exploration.amount * self._normal() - exploration.theta * self.drift
            action = action + self.drift
        elif exploration.kind == "epsilon":
            explores = self.rng.random((len(action), 1)) < exploration.amount
            action = np.where(explores, self.actions.sample(len(action), self.rng), action)
        decision["action"] = np.minimum(np.maximum(action, _LOWEST), _HIGHEST)
        return decision

    def _normal(self) -> np.ndarray:
        return self.rng.standard_normal(self.drift.shape, np.float32)

    def _choose_among(self, scores: np.ndarray, head: Head, exploration: Exploration) -> Columns:
        is_one_group = head.joint or len(head.choices) == 1
        groups = [scores] if is_one_group else np.split(scores, np.cumsum(head.choices[:-1]), axis=1)
        picks = [self._pick(group, exploration) for group in groups]
        decision = {}
        if exploration.kind == "policy":
            decision["log_probability"] = reduce(np.add, map(_log_probability, groups, picks))
        is_packed = len(picks) < len(head.choices)
        indices = np.array(np.unravel_index(picks[0], head.choices) if is_packed else picks, np.float32).T
        if exploration.kind == "policy":
            decision["sample"] = indices
        decision["action"] = indices if self.actions.discrete else levels_of(indices, head)
        return decision

    def _pick(self, scores: np.ndarray, exploration: Exploration) -> np.ndarray:
        if exploration.kind in ("softmax", "policy"):
            temperature = exploration.amount if exploration.kind == "softmax" else 1.0
            # The Gumbel-max trick samples a softmax without computing it.
            return (scores + temperature * self.rng.gumbel(size=scores.shape)).argmax(axis=1)
        best = scores.argmax(axis=1)
        if exploration.kind == "epsilon":
            explores = self.rng.random(len(best)) < exploration.amount
            places = self.rng.random(len(best), np.float32) * scores.shape[1]  # Quicker than `integers`.
            np.putmask(best, explores, places.astype(best.dtype))
        return best


def levels_of(indices: np.ndarray, head: Head) -> np.ndarray:
    """The continuous actions that a `scores` head's choices stand for."""
    return indices * (2 / (np.array(head.choices, np.float32) - 1)) - 1


def indices_of(action: np.ndarray, head: Head, actions: Actions) -> np.ndarray:
    """The choices of a `scores` head that are nearest to executed actions, [..., size]."""
    nearest = action if actions.discrete else (action + 1) / 2 * (np.array(head.choices) - 1)
    return np.rint(nearest).astype(np.int64)


def _log_probability(logits: np.ndarray, picks: np.ndarray) -> np.ndarray:
    return logits[np.arange(len(picks)), picks] - np.logaddexp.reduce(logits, axis=1)
