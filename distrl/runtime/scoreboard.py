"""Decides what `policy.msgpack` and `latest.msgpack` hold. Nothing else writes them."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from distrl.core.snapshot import Snapshot
from distrl.runtime.config.loading import encode_env_settings
from distrl.runtime.config.schema import Config
from distrl.runtime.context import Context
from distrl.runtime.policy_history import PolicyHistory, get_task, read_policy
from distrl.runtime.ranking import compare_returns, find_outlier, remove_outlier
from distrl.runtime.reporting import Reporting

_MIN_EPISODES_TO_REPORT_OUTLIER = 3
_SCORE_KEYS = ("episodes", "return_mean")

# The returns of a candidate and of the best policy on the same new episodes.
TieBreak = tuple[Sequence[float], Sequence[float]]


def get_task_id(config: Config) -> str:
    """Return the evaluation source and a hash of the settings that determine what a return means."""
    settings = encode_env_settings(config.env) | {"max_episode_steps": config.eval.max_episode_steps}
    ignored_names = ["isolate", "timeout_seconds"]
    if config.eval.source == "robot":
        ignored_names += ["id", "kwargs", "yaml_kwargs"]  # They describe the simulator.
    task = {name: value for name, value in settings.items() if value and name not in ignored_names}
    return f"{config.eval.source}-{zlib.crc32(json.dumps(task, sort_keys=True).encode()):08x}"


class Scoreboard:
    """Policy files hold their own scores and training progress, as they can be newer than any checkpoint.

    `previous_config` is the config before a resume. It identifies the task of a file that stores none.
    """

    def __init__(self, context: Context, reporting: Reporting, previous_config: Config | None) -> None:
        self._context, self._reporting = context, reporting
        config, folder = context.config, context.folder
        self._warn = partial(context.ledger.event, "damaged_policies")
        self._history = PolicyHistory(folder.policies, config.checkpoint.keep_policies, self._warn)
        self._task = get_task_id(config)
        self.target_reached = False
        # Adds what only the source of the steps knows, such as the robots' limits, to each saved policy.
        self.annotate_snapshot: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot
        # The simulator's settings, code or seed may have changed since a stored score was measured.
        self.policies_to_rescore: list[Snapshot] = []
        self._latest = self._recover_latest()
        self._best = self._recover_best()
        is_unscored = self._best and "scores" not in self._best.origin
        self._unscored_step_count = self._best.origin.get("steps", 0) if self._best and is_unscored else 0
        if self._best:
            self._adopt_best(self._best, get_task_id(previous_config or config))
            self._select_competitors(self._best)
        if self._latest and (step_count := self._latest.origin.get("steps", 0)) > context.ledger.steps:
            context.ledger.say(
                f"latest.msgpack is from step {step_count:,}, and stays until training passes it"
            )

    @property
    def best(self) -> dict[str, Any] | None:
        """The scores of `policy.msgpack`, unless they are from another task than the one being evaluated."""
        is_current = self.best_policy or self._context.config.eval.source == "none"
        return self._best.origin.get("scores") if self._best and is_current else None

    @property
    def best_policy(self) -> Snapshot | None:
        """The policy that candidates compete with."""
        return self._best if self._best and get_task(self._best) == self._task else None

    def get_max_version(self) -> int:
        """Return the highest version of any saved policy, or -1."""
        versions = [policy.version for policy in (self._best, self._latest) if policy]
        return max([self._history.get_max_version(), *versions])

    def needs_tie_break(self, snapshot: Snapshot, returns: Sequence[float]) -> bool:
        best = self.best_policy
        if best is None or best.version == snapshot.version:
            return False
        return not compare_returns(returns, _get_returns(best)).is_conclusive

    def record(
        self,
        snapshot: Snapshot,
        scores: dict[str, Any],
        returns: Sequence[float] | None = None,
        tie_break: TieBreak = ((), ()),
    ) -> None:
        """`scores` are from `distrl.acting.episodes.summarise`, and `returns` has one value per episode."""
        returns = returns or [scores["return_mean"]]
        scored = _attach_scores(self.annotate_snapshot(snapshot), scores, self._task, returns)
        is_best = not self._is_far_behind_unscored_policy(snapshot)
        if best := self.best_policy:
            candidate_returns, best_returns = [*returns, *tie_break[0]], [*_get_returns(best), *tie_break[1]]
            is_best = compare_returns(candidate_returns, best_returns).is_better
            # Robots play no tie-break, and a few episodes often tie: more training is the only evidence left.
            if self._context.config.eval.source == "robot" and _is_trained_as_much(snapshot, best):
                is_best = not compare_returns(best_returns, candidate_returns).is_better
        if is_best:
            self._save_best(scored)
        self._history.add_policy("step", scored)

        mean_return = scores["return_mean"]
        if len(returns) >= _MIN_EPISODES_TO_REPORT_OUTLIER and (outlier := find_outlier(returns)) is not None:
            inlier_mean = fmean(remove_outlier(returns))
            mean_return = min(mean_return, inlier_mean)
            self._context.ledger.event(
                "evaluation_outliers",
                f"one evaluation episode has return {outlier:.5g}, and the others average {inlier_mean:.5g}: "
                "it does not decide the best policy or stop.return",
            )
        target = self._context.config.stop.return_
        self.target_reached |= target is not None and mean_return >= target
        self._reporting.evaluation(scores, is_best)

    def record_rescores(self, results: Sequence[tuple[dict[str, Any], Sequence[float]]]) -> None:
        """Take the scores and returns of each of `policies_to_rescore` in this run's simulator."""
        best, *others = (
            _attach_scores(policy, scores, self._task, returns)
            for policy, (scores, returns) in zip(self.policies_to_rescore, results, strict=True)
        )
        for other in others:
            best = other if compare_returns(_get_returns(other), _get_returns(best)).is_better else best
        self.policies_to_rescore = []
        saved = self.best_policy
        if saved and all(saved.origin["scores"][key] == best.origin["scores"][key] for key in _SCORE_KEYS):
            self._best = best  # The file is still right, and stays as it is.
        else:
            mean_return = best.origin["scores"]["return_mean"]
            self._context.ledger.say(
                f"The saved policy of version {best.version} now scores {mean_return:.5g}"
            )
            self._save_best(best)

    def save_latest(self, snapshot: Snapshot) -> None:
        """Without a score, `snapshot` replaces only an unscored policy that has had no more training."""
        folder, best = self._context.folder, self._best
        snapshot = self.annotate_snapshot(snapshot)
        is_protected = self.policies_to_rescore or (best and "scores" in best.origin)
        if not is_protected and _is_trained_as_much(snapshot, best):
            snapshot.save(folder.best_policy)
            self._best = snapshot
        if _is_trained_as_much(snapshot, self._latest):
            snapshot.save(folder.latest_policy)
            self._latest = snapshot
        self._history.add_policy("step", snapshot)

    def _is_far_behind_unscored_policy(self, snapshot: Snapshot) -> bool:
        """After a start from step 0, a first score on robots must not displace a trained, unscored policy."""
        return 2 * snapshot.origin.get("steps", 0) < self._unscored_step_count

    def _save_best(self, scored: Snapshot) -> None:
        # The copy is first, so that it is never older than the file that it backs up.
        self._history.set_best(self._task, scored)
        scored.save(self._context.folder.best_policy)
        self._best = scored

    def _recover_latest(self) -> Snapshot | None:
        path = self._context.folder.latest_policy
        latest = read_policy(path, self._warn)
        if latest is None and (latest := self._history.read_most_trained()):
            latest.save(path)
        return latest

    def _recover_best(self) -> Snapshot | None:
        path = self._context.folder.best_policy
        is_missing, history = not path.exists(), self._history
        if best := read_policy(path, self._warn):
            return best
        if best := history.read_newest_best() or history.read_highest_scored(self._task) or self._latest:
            best.save(path)
            if is_missing:
                self._warn(f"{path} is missing")
            self._context.ledger.say(f"Restored {path} from the saved policy of version {best.version}")
        return best

    def _adopt_best(self, best: Snapshot, previous_task: str) -> None:
        """Back up the policy that a resume found."""
        self._history.add_policy("resumed", best)
        if not (scores := best.origin.get("scores")):
            return
        task = get_task(best)
        if task is None:  # Release 0.1.0 stored neither the task nor the returns.
            copy = self._history.read_newest_best()
            task = (get_task(copy) if copy and copy.version == best.version else None) or previous_task
            self._best = best = _attach_scores(
                best, scores, task, [scores["return_mean"]] * scores["episodes"]
            )
        if not self._history.read_best(task):
            self._history.set_best(task, best)

    def _select_competitors(self, best: Snapshot) -> None:
        say, source, task = self._context.ledger.say, self._context.config.eval.source, get_task(best)
        earlier_best = None
        if task and source == "none":
            say("With eval.source=none, policy.msgpack stays the best evaluated policy: see latest.msgpack")
        elif task and task != self._task:
            say(f"The evaluation task has changed. The previous best policy is policies/best-{task}.msgpack")
            earlier_best = self._history.read_best(self._task)
        if source == "simulator":
            self.policies_to_rescore = [
                policy
                for policy in (best, earlier_best)
                if policy and not policy.spaces.difference(self._context.spaces)
            ]
        elif earlier_best:
            self._save_best(earlier_best)


def _attach_scores(
    snapshot: Snapshot, scores: dict[str, Any], task: str, returns: Sequence[float]
) -> Snapshot:
    evaluation = {"task": task, "returns": list(returns)}
    return dataclasses.replace(
        snapshot, origin=snapshot.origin | {"scores": scores, "evaluation": evaluation}
    )


def _get_returns(snapshot: Snapshot) -> list[float]:
    return snapshot.origin["evaluation"]["returns"]


def _is_trained_as_much(snapshot: Snapshot, saved: Snapshot | None) -> bool:
    """A resume from an old checkpoint lowers both counts. A restart of the learner lowers only `updates`."""
    return saved is None or all(
        snapshot.origin.get(name, 0) >= saved.origin.get(name, 0) for name in ("steps", "updates")
    )
