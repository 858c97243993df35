"""The robot's own settings, which no learner can change."""

import math
from dataclasses import dataclass
from pathlib import Path

from distrl.core.errors import InputError
from distrl.robot import protocol

_POSITIVE_OPTIONS = (
    "max_change",
    "link_timeout_seconds",
    "spool_megabytes",
    "offline_seconds",
    "step_timeout_seconds",
    "reset_timeout_seconds",
    "frozen_seconds",
)


@dataclass(frozen=True)
class Options:
    """The two limits are in policy units, in which an action's range is 2 wide. `math.inf` lifts one."""

    max_noise: float = 0.3  # From the best action; among choices, the share of steps that leave the best.
    max_change: float = 0.5  # Of a continuous action, from one step to the next.
    swap_between_episodes: bool = False
    link_timeout_seconds: float = 60.0
    rejoin: bool = False  # Whether to move again when a link that timed out comes back.
    name: str | None = None  # By default, the host's.
    spool: str | Path | None = None  # By default, a folder beside the pairing file.
    spool_megabytes: float = 1000.0
    seed: int | None = None
    offline_seconds: float = 5.0  # Without a learner for this long, it stops exploring and begins no episode.
    step_timeout_seconds: float | None = None  # By default three control periods, and at least 0.1 s.
    reset_timeout_seconds: float = 10.0  # Also for hold() and close().
    range_margin: float = 5.0  # How far a reading may be outside its space, as a multiple of its range.
    frozen_seconds: float = 2.0  # How long the whole observation may stay identical.
    period_tolerance: float = 0.25  # The relative difference from the policy's control period.
    allow_no_hold: bool = False

    def __post_init__(self) -> None:
        for name in _POSITIVE_OPTIONS:
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"{name} should be above 0")
        for name in ("max_noise", "seed", "range_margin", "period_tolerance"):
            if not 0 <= (getattr(self, name) or 0) <= math.inf:
                raise InputError(f"{name} should be 0 or more")
        if self.name is not None and not protocol.NAME.fullmatch(self.name):
            raise InputError(
                f"the name should begin with a letter or digit, and have at most {protocol.NAME_LENGTH} "
                "of those, dots, dashes and underscores"
            )
