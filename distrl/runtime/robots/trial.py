"""`eval.source=robot`: now and then the robots keep to one policy, without exploring, and are scored."""

from dataclasses import dataclass, replace
from statistics import fmean

from distrl.acting.episodes import Episode, summarise
from distrl.acting.evaluator import DEFAULT_MAX_EPISODE_STEPS
from distrl.core.snapshot import Exploration, Snapshot
from distrl.robot.batch import INTERRUPTED, Batch
from distrl.runtime.context import Context
from distrl.runtime.robots.history import EpisodeHistory
from distrl.runtime.robots.trial_schedule import TrialSchedule
from distrl.runtime.scoreboard import Scoreboard

_MAX_INTERRUPTIONS_PER_EPISODE = 3


@dataclass
class _SessionTotals:
    """One robot's progress through an evaluation episode."""

    next_index: int = -1
    is_scored: bool = False  # False while it finishes an episode that began on another policy.
    length: int = 0
    total_reward: float = 0.0
    override_count: int = 0


class Trials:
    """With `is_inherited`, the first policy is scored at once, so that a worse one cannot replace it."""

    def __init__(
        self, context: Context, scoreboard: Scoreboard, history: EpisodeHistory, is_inherited: bool
    ) -> None:
        self._ledger, self._settings, self._scoreboard = context.ledger, context.config.eval, scoreboard
        self._history, self._schedule = history, TrialSchedule(context)
        self._max_episode_steps = self._settings.max_episode_steps or DEFAULT_MAX_EPISODE_STEPS
        self._is_first_due = is_inherited and scoreboard.best is None
        self._offered_version: int | None = None
        self._is_offer_greedy = False
        self._subject: Snapshot | None = None
        self._episodes: list[tuple[Episode, int]] = []  # Each with its number of overridden steps.
        self._sessions: dict[int, _SessionTotals] = {}
        self._interruption_count = 0

    def to_offer(self, new: Snapshot, robot_count: int) -> Snapshot | None:
        """What robots should get next, if anything: nothing during a trial. A trial begins only with a
        version that they have not seen, so a step's version says whether it explored."""
        is_unseen = new.version != self._offered_version
        if self._subject or not (is_unseen or self._is_offer_greedy):
            return None
        self._offered_version = new.version
        self._is_offer_greedy = is_unseen and (self._is_first_due or self._is_due(robot_count))
        if not self._is_offer_greedy:
            return new
        self._subject, self._episodes, self._sessions = new, [], {}
        self._is_first_due, self._interruption_count = False, 0
        self._ledger.say(
            f"Robots keep to version {new.version} for {self._settings.episodes} episodes, to score it"
        )
        return replace(new, exploration=Exploration())

    def observe(self, batch: Batch) -> None:
        """Counts the episodes that the subject played from their start."""
        self._schedule.count_steps(len(batch), is_trial=self._subject is not None)
        if not self._subject:
            return
        endings = dict(zip(batch.endings().tolist(), batch.episodes, strict=True))
        # An episode that outlasts every recent one may never end, so it is scored in consecutive pieces.
        max_wait_steps = max(self._history.lengths, default=0)
        columns = (batch.steps["version"], batch.steps["first"], batch.steps["reward"], batch.overridden)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        totals = self._sessions.get(batch.session, _SessionTotals())
        for offset, (version, is_first, reward, is_overridden) in enumerate(rows):
            if version != self._subject.version:
                continue
            if is_first or totals.next_index != batch.index + offset:
                self._interruption_count += totals.is_scored
                totals = _SessionTotals(is_scored=is_first)
            if not totals.is_scored and totals.length >= max_wait_steps:
                totals = _SessionTotals(is_scored=True)
            totals.length += 1
            totals.total_reward += reward
            totals.override_count += is_overridden
            if totals.is_scored and (offset in endings or totals.length == self._max_episode_steps):
                self._add_episode(totals, endings.get(offset, {}))
                totals = _SessionTotals()
            totals.next_index = batch.index + offset + 1
        self._sessions[batch.session] = totals
        if len(self._episodes) >= self._settings.episodes:
            self._record_scores(self._subject, self._episodes[: self._settings.episodes])
            self._subject = None
        elif self._interruption_count > _MAX_INTERRUPTIONS_PER_EPISODE * self._settings.episodes:
            self._skip_scores(self._subject, f"{self._interruption_count} of its episodes were interrupted")
            self._subject = None

    def _is_due(self, robot_count: int) -> bool:
        lengths = self._history.lengths
        length = (
            fmean(lengths) if lengths else min(max(1, self._schedule.step_count), self._max_episode_steps)
        )
        # Each robot first finishes its current episode.
        cost_steps = (self._settings.episodes + robot_count) * length
        return bool(robot_count) and self._schedule.should_begin(
            cost_steps, self._scoreboard.best is not None
        )

    def _add_episode(self, totals: _SessionTotals, reported: Episode) -> None:
        if reported.get(INTERRUPTED):
            self._interruption_count += 1
        else:
            episode = reported | {"return": totals.total_reward, "length": totals.length}
            self._episodes.append((episode, totals.override_count))

    def _record_scores(self, subject: Snapshot, episodes: list[tuple[Episode, int]]) -> None:
        """An assisted episode counts as a failure. Leaving it out would score only the easy episodes."""
        unassisted = [episode for episode, override_count in episodes if not override_count]
        if 2 * len(unassisted) < len(episodes):
            reason = f"{len(episodes) - len(unassisted)} of its {len(episodes)} episodes had overridden steps"
            self._skip_scores(subject, reason)
            return
        failure = {name: 0.0 for episode in unassisted for name in episode if "success" in name.lower()}
        failure["return"] = min(self._history.lowest_return, *(episode["return"] for episode in unassisted))
        scored = [
            failure | {"length": episode["length"]} if count else episode for episode, count in episodes
        ]
        scores = summarise(scored)
        if override_count := sum(count for _, count in episodes):
            step_count = sum(episode["length"] for episode in scored)
            scores["metrics"]["intervention_rate"] = override_count / step_count
        self._scoreboard.record(subject, scores, [episode["return"] for episode in scored])

    def _skip_scores(self, subject: Snapshot, reason: str) -> None:
        self._ledger.event("unscored_evaluations", f"Version {subject.version} is not scored: {reason}")
