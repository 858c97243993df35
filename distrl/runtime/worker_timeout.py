"""How long the driver waits for a collector's reply."""

from distrl.acting.env_factory import EnvFactory

_DURATION_MARGIN = 2.0


class WorkerTimeout:
    """A collector enforces `env.timeout_seconds` on each call itself, so this only detects a frozen process.

    The worst case grows with the number of environments, and would delay that by an hour. Measured durations
    replace it, until a call exceeds them.
    """

    def __init__(self, factory: EnvFactory, env_count: int, max_age_seconds: float) -> None:
        self._minimum = factory.decision_timeout_seconds + max_age_seconds
        self._maximum = self.seconds = factory.get_call_timeout(env_count) + max_age_seconds
        self._longest_seconds = 0.0

    def record_duration(self, seconds: float) -> None:
        self._longest_seconds = max(self._longest_seconds, seconds)
        self.seconds = min(self._maximum, self._minimum + _DURATION_MARGIN * self._longest_seconds)

    def record_failure(self, elapsed_seconds: float) -> None:
        if elapsed_seconds >= self.seconds:  # The environments may only have been slow.
            self.record_duration(self._maximum)
