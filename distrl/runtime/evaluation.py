"""The desk that scores the latest policy in a simulator as training goes."""

import time
from functools import partial
from typing import Any, NamedTuple

from distrl.acting.env_factory import EnvFactory
from distrl.acting.evaluator import evaluation_width
from distrl.core.snapshot import Snapshot
from distrl.report.rollout_picture import Picture, PicturingEvaluator
from distrl.report.tensorboard import TensorBoard
from distrl.runtime.context import Context, Use
from distrl.runtime.learning import Learning
from distrl.runtime.runners.runner import Placement
from distrl.runtime.scoreboard import Scoreboard, TieBreak
from distrl.runtime.team import Job, Role

_SLICE_SECONDS = 0.25
_MAX_TIE_BREAK_EPISODES = 16  # A solved task ties at every evaluation, so this bounds the extra time.
_FIRST_PICTURE_SECONDS = 3.0
_PICTURES_SHARE = 0.01  # Of one core's time.


class _Result(NamedTuple):
    scores: dict[str, Any]
    returns: list[float]


class _EvaluatorLostError(Exception):
    """The evaluator failed during an evaluation, which is then abandoned."""


class ReturnsEvaluator(PicturingEvaluator):
    def get_returns(self) -> list[float]:
        return [episode["return"] for episode in self.episodes]


class Evaluation:
    """Every evaluation plays the same episodes, so that their scores compare policies and not luck.

    Only a tie, or an order that depends on an outlier, is settled on new episodes.
    """

    def __init__(
        self,
        context: Context,
        learning: Learning,
        scoreboard: Scoreboard,
        factory: EnvFactory,
        board: TensorBoard,
    ) -> None:
        self._context, self._learning, self._scoreboard = context, learning, scoreboard
        config = context.config
        envs = evaluation_width(factory, config.eval.episodes, config.collect.envs, config.eval.envs)
        first_instance = config.collect.workers * config.collect.envs
        evaluator = partial(ReturnsEvaluator, factory, envs, first_instance, config.eval.max_episode_steps)
        timeout = factory.get_call_timeout(envs) + _SLICE_SECONDS
        self._role = Role(context.team, Placement("evaluator"), lambda: evaluator, timeout_seconds=timeout)
        self._period = context.ledger.steps // config.eval.every_steps
        self._under_way: Job[None] | None = None
        self._scored_version: int | None = None
        self._board: TensorBoard | None = board  # None once a picture has failed.
        self._picture_at = time.monotonic() + _FIRST_PICTURE_SECONDS
        self._pictured_version: int | None = None

    def launch(self) -> None:
        period = self._context.ledger.steps // self._context.config.eval.every_steps
        if period > self._period and not self._under_way and self._role.idle:
            self._period = period
            self._begin()
        self._advance()

    def finish(self) -> None:
        """Scores the final policy, unless a signal comes first."""
        while self._scored_version != self._learning.latest.version and not self._context.signal():
            if not self._under_way and self._role.idle:
                self._begin()
            self._advance()
            self._context.team.wait()
        if not self._context.signal():
            self._ask_for_picture()
            self._context.team.wait_until(lambda: self._role.idle)

    def _begin(self) -> None:
        if self._scored_version != self._learning.latest.version:
            self._under_way = self._evaluate_policy(self._learning.latest, self._learning.handle)

    def _advance(self) -> None:
        if self._under_way:
            try:
                next(self._under_way)
            except (StopIteration, _EvaluatorLostError):
                self._under_way = None

    def _evaluate_policy(self, snapshot: Snapshot, handle: Any) -> Job[None]:
        context, scoreboard = self._context, self._scoreboard
        share, seed = context.team.runner.share, context.seed(Use.EVALUATION)
        episode_count = context.config.eval.episodes
        if scoreboard.policies_to_rescore:
            results = []
            for saved_policy in scoreboard.policies_to_rescore:
                results.append((yield from self._play_episodes(share(saved_policy), episode_count, seed)))
            scoreboard.record_rescores(results)
        scores, returns = yield from self._play_episodes(handle, episode_count, seed)
        tie_break: TieBreak = ((), ())
        if scoreboard.needs_tie_break(snapshot, returns):
            seed = context.seed(Use.EVALUATION, 1 + snapshot.origin["steps"])
            episode_count = min(episode_count, _MAX_TIE_BREAK_EPISODES)
            best_result = yield from self._play_episodes(share(scoreboard.best_policy), episode_count, seed)
            # The candidate is last, since the picture shows the last episodes played.
            result = yield from self._play_episodes(handle, episode_count, seed)
            tie_break = (result.returns, best_result.returns)
        self._scored_version = snapshot.version
        scoreboard.record(snapshot, scores, returns, tie_break)
        if time.monotonic() >= self._picture_at:
            self._ask_for_picture()

    def _play_episodes(self, handle: Any, episode_count: int, seed: int) -> Job[_Result]:
        yield from self._call_evaluator("begin", handle, episode_count, seed)
        while not (scores := (yield from self._call_evaluator("advance", _SLICE_SECONDS))):
            while self._context.signal():
                yield
        return _Result(scores, (yield from self._call_evaluator("get_returns")))

    def _call_evaluator(self, method: str, *args: Any) -> Job[Any]:
        replacements = self._role.replacements
        result = yield from self._role.request(method, *args)
        if self._role.failure or self._role.replacements != replacements:
            raise _EvaluatorLostError
        return result

    def _ask_for_picture(self) -> None:
        if self._board and self._pictured_version != self._scored_version:
            self._pictured_version = self._scored_version
            self._role.call("picture", then=self._show)

    def _show(self, picture: Picture | str) -> None:
        if isinstance(picture, str):
            self._context.ledger.say(f"TensorBoard gets no rollout pictures: {picture}")
            self._board = None
        elif self._board:
            self._board.picture("rollout", picture.png, picture.size, self._context.ledger.steps)
            self._picture_at = time.monotonic() + picture.seconds / _PICTURES_SHARE
