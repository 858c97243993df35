"""When robots evaluate a policy. Their steps are scarce, and they cannot evaluate after the run's stop."""

import math

from distrl.runtime.context import Context

_FINAL_MARGIN = 1.2  # Episode lengths and step rates vary.


class TrialSchedule:
    """Step counts are the robots' own since the run was started or resumed, except `eval.every_steps`."""

    def __init__(self, context: Context) -> None:
        self.step_count = 0
        self._config, self._ledger = context.config, context.ledger
        self._trial_step_count = self._step_count_at_version = 0
        self._due_step = self._ledger.steps + self._config.eval.every_steps
        self._initial_progress = self._get_progress()
        self._has_begun_final = False

    def count_steps(self, step_count: int, is_trial: bool) -> None:
        self.step_count += step_count
        if is_trial:
            self._trial_step_count += step_count
            self._due_step = self._ledger.steps + self._config.eval.every_steps

    def should_begin(self, cost_steps: float, has_score: bool) -> bool:
        """Decide, once per policy version, on an evaluation that is expected to take `cost_steps`."""
        version_steps, self._step_count_at_version = (
            self.step_count - self._step_count_at_version,
            self.step_count,
        )
        remaining_steps = self._estimate_remaining_steps()
        if self._has_begun_final or remaining_steps < cost_steps:
            return False
        if remaining_steps - version_steps <= _FINAL_MARGIN * cost_steps:
            # A short run keeps its steps for training, and then its latest policy is its best.
            self._has_begun_final = has_score or 2 * cost_steps <= self.step_count
            return self._has_begun_final
        allowed_steps = self._config.robot.eval_fraction * (self.step_count + cost_steps)
        return (
            self._ledger.steps >= self._due_step
            and self._trial_step_count + cost_steps <= allowed_steps
            # Leave time for the final evaluation, which needs a later version.
            and remaining_steps - version_steps > 2 * _FINAL_MARGIN * cost_steps
        )

    def _estimate_remaining_steps(self) -> float:
        progress = self._get_progress()
        if progress <= self._initial_progress:
            return math.inf
        return self.step_count * (1 - progress) / (progress - self._initial_progress)

    def _get_progress(self) -> float:
        stop, ledger = self._config.stop, self._ledger
        pairs = ((ledger.steps, stop.steps), (ledger.episodes, stop.episodes), (ledger.seconds, stop.seconds))
        return max((done / limit for done, limit in pairs if limit), default=0.0)
