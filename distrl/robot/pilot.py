"""A policy under the robot's own limits."""

import math

import numpy as np

from distrl.acting.action_limit import clip_around
from distrl.acting.exploration import GREEDY, Chooser
from distrl.acting.layers import Network
from distrl.core.errors import InputError, RunError
from distrl.core.snapshot import Exploration, Snapshot
from distrl.core.spaces import Columns, Spaces
from distrl.robot.options import Options

_SAVED_DEPARTURES = 3.0  # How many steps in a row may leave the best choice, after many that kept to it.
_MIN_MOTION = 0.1  # From the resting action, in policy units.


class Pilot:
    """Any thread may `offer` a snapshot; the control loop takes it up between steps."""

    snapshot: Snapshot

    def __init__(self, spaces: Spaces, options: Options) -> None:
        self.limited_steps = self.overridden_step_count = 0
        self._spaces, self._options = spaces, options
        self._max_noise = np.array([options.max_noise], np.float32)
        self._memory: Columns = {}
        self._chooser = Chooser(spaces.actions, 1, np.random.default_rng(options.seed))
        self._offer: tuple[Snapshot, Network, np.ndarray] | None = None
        self._departures = 0.0
        self._rest = self.previous = spaces.actions.resting_action

    @property
    def has_policy(self) -> bool:
        return self._offer is not None

    @property
    def policy_period_seconds(self) -> float | None:
        return self._offer[0].spaces.actions.period_seconds if self._offer else None

    @property
    def is_limit_untrained(self) -> bool:
        """Whether the robot limits changes more than the policy does itself."""
        actions = self.snapshot.spaces.actions
        return not actions.discrete and self._options.max_change < (actions.max_change or 2)

    @property
    def is_commanding_motion(self) -> bool:
        return bool(np.abs(self.previous - self._rest).max() > _MIN_MOTION)

    def offer(self, snapshot: Snapshot) -> None:
        if difference := self._spaces.with_encoding_of(snapshot.spaces).difference(snapshot.spaces):
            raise InputError(f"the policy is not for this robot: {difference}")
        if not snapshot.model.is_finite():
            raise InputError("the policy's weights are not finite")
        max_change = min(self._options.max_change, snapshot.spaces.actions.max_change or math.inf)
        if not max_change > 0:
            raise InputError(f"the policy's max_change ({max_change}) must be above 0")
        self._offer = snapshot, Network(snapshot.model, self._memory), np.array([max_change], np.float32)

    def begin_episode(self, resting: np.ndarray | None) -> None:
        """The first action may be only one step's change from `resting`, which by default is nearest to 0."""
        self._take_up()
        self._memory.clear()
        self._chooser.drift[:] = 0
        self.previous = self._rest if resting is None else self._clip_to_bounds(resting)

    def decide(self, observation: Columns, may_explore: bool = True) -> Columns:
        """As `Chooser` gives it. A uniformly random warm-up is never made, whatever the snapshot asks.

        A limited action keeps its `sample` and `log_probability`: like clipping to ±1, the limits are a
        deterministic function of the sample, so a policy gradient treats them as part of the environment.
        """
        if not self._options.swap_between_episodes:
            self._take_up()
        output = self._network(observation)
        among_choices = self.snapshot.model.head.kind == "scores"
        exploration = self.snapshot.exploration if may_explore else GREEDY
        decision, action = (self._choose if among_choices else self._perturb)(output, exploration)
        if not self._spaces.actions.discrete:
            action = clip_around(action, self.previous, self._max_change)
        executed = action[0].tolist()  # On so few numbers, Python is quicker than NumPy.
        if not math.isfinite(sum(output[0].tolist()) + sum(executed)):
            raise RunError(f"policy version {self.snapshot.version} gave a non-finite output")
        if executed != decision["action"][0].tolist():
            self.limited_steps += 1
            decision["action"] = action
        self.previous = action
        return decision

    def apply_override(self, decision: Columns, stored: np.ndarray, last_executed: np.ndarray) -> None:
        """The policy did not draw this action, so it has no probability under it."""
        self.overridden_step_count += 1
        self.previous, decision["action"] = self._clip_to_bounds(last_executed), stored
        if "log_probability" in decision:
            decision["log_probability"] = np.full(1, np.nan, np.float32)

    def _clip_to_bounds(self, action: np.ndarray) -> np.ndarray:
        return action if self._spaces.actions.discrete else action.clip(-1, 1)

    def _take_up(self) -> None:
        assert self._offer
        self.snapshot, self._network, self._max_change = self._offer

    def _perturb(self, output: np.ndarray, exploration: Exploration) -> tuple[Columns, np.ndarray]:
        head = self.snapshot.model.head
        best = self._chooser.choose(output, head, GREEDY)["action"]
        decision = self._chooser.choose(output, head, exploration)
        return decision, clip_around(decision["action"], best, self._max_noise)

    def _choose(self, output: np.ndarray, exploration: Exploration) -> tuple[Columns, np.ndarray]:
        """Each step earns `max_noise` of a departure from the best choice, and a whole one is spent."""
        head = self.snapshot.model.head
        best = self._chooser.choose(output, head, GREEDY)
        self._departures = min(self._departures + self._options.max_noise, _SAVED_DEPARTURES)
        if self._departures < 1:
            # Not drawing at all, rather than overruling some draws, leaves the others a fair sample.
            self.limited_steps += exploration.kind != "greedy"
            return best, best["action"]
        decision = self._chooser.choose(output, head, exploration)
        self._departures -= decision["action"].tolist() != best["action"].tolist()
        return decision, decision["action"]
