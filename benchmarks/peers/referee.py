"""Evaluates, times and stops every peer's training in the same way."""

import time

import numpy as np
from copies import make_copies

EVALUATION_SEED = 12345
UNTIMED_CYCLES = 3  # Those with the first updates, in which a peer may compile.


def make_referee(job, act):
    """`act` gives greedy actions for a batch of observations, as `Copies` has both.

    Call `start` just before the first step, and `finished(steps, updates)` with the totals after each cycle
    of collecting and updating. Once that is true, `figures` holds the result.
    """
    return RateReferee(job) if job["target"] is None else TargetReferee(job, act)


class TargetReferee:
    def __init__(self, job, act):
        self._job, self._act = job, act
        self._copies = make_copies(job, job["episodes"])
        self._evaluations, self._best = 0, None

    def start(self):
        self._started = time.perf_counter()

    def finished(self, steps, updates):
        if (due := steps // self._job["every_steps"]) > self._evaluations:
            self._evaluations, score = due, self._mean_return()
            self._best = score if self._best is None else max(self._best, score)
        solved = self._best is not None and self._best >= self._job["target"]
        seconds = time.perf_counter() - self._started
        self.figures = {"seconds": seconds, "steps": steps, "solved": solved, "return": self._best}
        return solved or seconds >= self._job["max_seconds"]

    def _mean_return(self):
        observations, playing, total = self._copies.reset(EVALUATION_SEED), np.arange(self._copies.count), 0
        while len(playing):
            observations, rewards, terminated, truncated = self._copies.step(self._act(observations), playing)
            total += float(rewards.sum())
            going_on = ~(terminated | truncated)
            observations, playing = observations[going_on], playing[going_on]
        return total / self._copies.count


class RateReferee:
    def __init__(self, job):
        self._seconds = job["max_seconds"]

    def start(self):
        self._cycles = 0

    def finished(self, steps, updates):
        self._cycles += updates > 0
        now = np.array([time.perf_counter(), steps, updates])
        if self._cycles <= UNTIMED_CYCLES:
            self._origin = now
            return False
        seconds, steps, updates = (now - self._origin).tolist()
        self.figures = {"steps_per_second": steps / seconds, "updates_per_second": updates / seconds}
        return seconds >= self._seconds
