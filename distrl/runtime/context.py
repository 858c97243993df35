"""What all the desks of a run share."""

from dataclasses import dataclass
from enum import IntEnum

from distrl.core.random_state import derive_seed
from distrl.core.spaces import Spaces
from distrl.runtime.config.schema import Config
from distrl.runtime.ledger import Ledger
from distrl.runtime.run_folder import RunFolder
from distrl.runtime.signals import StopSignal
from distrl.runtime.team import Team


class Use(IntEnum):
    """Each use of randomness has a seed of its own."""

    LEARNER = 0
    COLLECTOR = 1
    SHARD = 2
    FEED = 3
    EVALUATION = 4


@dataclass(frozen=True)
class Context:
    config: Config
    spaces: Spaces
    folder: RunFolder
    ledger: Ledger
    team: Team
    signal: StopSignal

    @property
    def concurrent(self) -> bool:
        return self.team.runner.concurrent

    def seed(self, use: Use, number: int = 0) -> int:
        return derive_seed(self.config.seed, use, number)
