"""The control period, and the step timeout that follows from it."""

from statistics import median_low

from distrl.core.errors import InputError
from distrl.robot.options import Options

_TIMEOUT_PERIODS = 3
_MIN_TIMEOUT_SECONDS = 0.1  # Shorter delays are normal on a kernel without real-time scheduling.
_DEFAULT_TIMEOUT_SECONDS = 1.0  # Before the first step of unknown length, and the minimum for a simulator.
_SAMPLE_COUNT = 16


class ControlPeriod:
    """The period is declared, or else is the median of the first step intervals. It then stays fixed, so that
    frequent stalls do not become normal."""

    def __init__(self, options: Options) -> None:
        self.seconds: float | None = None
        self.is_declared = False
        self.timeout_seconds = options.step_timeout_seconds or _DEFAULT_TIMEOUT_SECONDS
        self._options = options
        self._min_timeout_seconds = _MIN_TIMEOUT_SECONDS
        self._intervals: list[float] = []

    def restart(self, hz: float | None, is_simulator: bool) -> None:
        """With an infinite `hz`, `seconds` is 0: the period is neither measured nor checked."""
        self.seconds, self.is_declared, self._intervals = hz and 1 / hz, hz is not None, []
        self._min_timeout_seconds = _DEFAULT_TIMEOUT_SECONDS if is_simulator else _MIN_TIMEOUT_SECONDS
        self._set_timeout(
            _DEFAULT_TIMEOUT_SECONDS / _TIMEOUT_PERIODS if self.seconds is None else self.seconds
        )

    def add_interval(self, seconds: float) -> None:
        """Call while `seconds` is None."""
        self._intervals.append(seconds)
        estimate = median_low(self._intervals)
        if len(self._intervals) == _SAMPLE_COUNT:
            self.seconds = estimate
        # The first interval can be short, if a reading was already waiting.
        self._set_timeout(max(self._intervals[:2]) if len(self._intervals) < 3 else estimate)

    def check_policy_period(self, policy_seconds: float | None) -> None:
        if not (self.seconds and policy_seconds):
            return
        ratio = max(self.seconds / policy_seconds, policy_seconds / self.seconds)
        if ratio - 1 > self._options.period_tolerance:
            raise InputError(
                f"the policy was trained at {1 / policy_seconds:.4g} Hz, but the robot steps at "
                f"{1 / self.seconds:.4g} Hz: match the rate, or raise period_tolerance "
                f"({self._options.period_tolerance:g})"
            )

    def _set_timeout(self, period_seconds: float) -> None:
        timeout_seconds = max(_TIMEOUT_PERIODS * period_seconds, self._min_timeout_seconds)
        self.timeout_seconds = self._options.step_timeout_seconds or timeout_seconds
