"""The one loop of a run, under either runner. Each desk launches what is due, and replies come back to it."""

import signal
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from distrl.core.demand import Windows
from distrl.core.errors import InputError, RunError
from distrl.core.snapshot import Snapshot
from distrl.runtime.checkpointing import Checkpointing
from distrl.runtime.checkpoints import Checkpoints
from distrl.runtime.collection import Collection
from distrl.runtime.config.schema import Config
from distrl.runtime.context import Context
from distrl.runtime.evaluation import Evaluation
from distrl.runtime.feed import Feed
from distrl.runtime.learning import Learning
from distrl.runtime.preflight import Plan
from distrl.runtime.replay_feed import ReplayFeed
from distrl.runtime.reporting import Reporting
from distrl.runtime.resuming import get_fixed_settings
from distrl.runtime.rollout_feed import RolloutFeed
from distrl.runtime.scoreboard import Scoreboard

if TYPE_CHECKING:
    from distrl.runtime.robots.desk import Robots

_SAVE_POLICY_SECONDS = 10.0


class Conductor:
    def __init__(
        self,
        context: Context,
        plan: Plan,
        reporting: Reporting,
        checkpoints: Checkpoints,
        state: dict[str, Any] | None,
        robots: "Robots | None",
        previous_config: Config | None,
        lock_lost: threading.Event,
    ) -> None:
        """Starts every part, without waiting for any."""
        self._context, self._reporting = context, reporting
        self._state, self._robots = state, robots
        self._lock_lost = lock_lost
        self._saved_snapshot: Snapshot | None = None
        self.scoreboard = Scoreboard(context, reporting, previous_config)
        checkpoint_version = state["learning"]["snapshot"]["version"] if state else -1
        max_saved_version = max(checkpoint_version, self.scoreboard.get_max_version())
        self.learning = learning = Learning(context, plan.start_from, max_saved_version)
        demand = context.config.agent.demand()
        self._feed: Feed = (
            ReplayFeed(context, learning, demand)
            if isinstance(demand, Windows)
            else RolloutFeed(context, learning, demand)
        )
        shards = self._feed.shards.simulated if isinstance(self._feed, ReplayFeed) else []
        self._checkpointing = Checkpointing(context, checkpoints, shards, self._get_state)
        built = state["collection"]["built"] if state else 0
        self._collection = Collection(context, learning, self._feed, plan.collector, built)
        self._evaluation = None
        if plan.factory and context.config.eval.source == "simulator":
            self._evaluation = Evaluation(context, learning, self.scoreboard, plan.factory, reporting.board)
        reporting.gauges += [self._feed.metrics, self._policy_metrics]

    def begin(self) -> None:
        """Brings the parts to where the checkpoint left off."""
        state, self._state = self._state or {}, None
        self.learning.begin(state.get("learning"))
        self._context.signal.listen()  # An environment in this process may have set handlers of its own.
        if state:
            self._feed.set_state(state["feed"])
            self._collection.set_state(state["collection"])
            self._checkpointing.restore_replay()
        if self._robots:
            self._robots.begin(self._context, self.learning, self._feed, self.scoreboard, state.get("robots"))
            self._reporting.gauges.append(self._robots.metrics)

    def run(self) -> str:
        """Trains until a stop is reached, saves, and returns the stop's name."""
        if not hasattr(self.learning, "latest"):
            return self._signal_name()
        try:
            reason = self._train_and_checkpoint()
            if self._evaluation and reason != "return":
                self._evaluation.finish()
            self.learning.release_versions()
            return reason
        except BaseException:
            if not self._lock_lost.is_set():
                with suppress(OSError):  # The first error is the one to show.
                    self._save_policy()
            raise
        finally:
            self._checkpointing.close()

    def _train_and_checkpoint(self) -> str:
        try:
            reason = self._train()
            if reason in ("steps", "episodes"):
                self._drain()
            self._collection.halt()
            self._reporting.report(final=True)
            self._save_policy()
            self._checkpointing.write_last()
        except (Exception, SystemExit):
            self._checkpoint_after_error()
            raise
        self._save_policy()  # Updates in flight may have ended during the checkpoint.
        return reason

    def _checkpoint_after_error(self) -> None:
        if self.learning.has_failed or self._lock_lost.is_set():
            return
        team, ledger = self._context.team, self._context.ledger
        self._collection.halt()
        team.stop_replacing_simulators()
        # The team would raise the error of a failed shard or policy server again at each wait.
        all_roles, team.roles = team.roles, [role for role in team.roles if not role.failure]
        try:
            self._checkpointing.write_last()
            ledger.say(f"Saved a checkpoint at {ledger.steps:,} steps, after an error")
        except (OSError, InputError, RunError) as error:
            ledger.say(f"Could not complete a checkpoint after an error: {error}")
        finally:
            team.roles = all_roles

    def _save_policy(self) -> None:
        if (snapshot := self.learning.snapshot_to_save) is not self._saved_snapshot:
            self.scoreboard.save_latest(snapshot)
            self._saved_snapshot = snapshot
        self._policy_saved_at = time.monotonic()

    def _train(self) -> str:
        context = self._context
        self._reporting.restart_clock()
        self._policy_saved_at = time.monotonic()
        if (reason := self._stop_reason()) and not context.signal():
            context.ledger.say(f"stop.{reason} is already reached: raise it to train further")
        while not (reason := self._stop_reason()):
            if self._lock_lost.is_set():
                raise RunError(f"the lease on {context.folder.path} was lost to another process")
            if self._robots:
                self._robots.launch()
            self._collection.launch()
            self._feed.launch()
            if self._evaluation:
                self._evaluation.launch()
            if self._reporting.due:
                self._reporting.report()
            has_new_checkpoint = self._checkpointing.launch()
            if has_new_checkpoint or time.monotonic() - self._policy_saved_at >= _SAVE_POLICY_SECONDS:
                self._save_policy()
            context.team.wait()
        return reason

    def _stop_reason(self) -> str | None:
        stop, ledger = self._context.config.stop, self._context.ledger
        if self._context.signal():
            return self._signal_name()
        if self.scoreboard.target_reached:
            return "return"
        for name in ("steps", "episodes", "seconds"):
            limit = getattr(stop, name)
            if limit and getattr(ledger, name) >= limit:
                return name
        return None

    def _signal_name(self) -> str:
        return signal.Signals(self._context.signal.number or signal.SIGINT).name

    def _drain(self) -> None:
        """Learns from what was collected. In one process nothing is under way, and stopping as things stand
        lets a resumed run continue exactly."""
        context = self._context
        while context.concurrent and not context.signal():
            if self._feed.drained and not self._collection.steps_under_way:
                return
            self._feed.launch()
            context.team.wait()

    def _get_state(self) -> dict[str, Any] | None:
        context, learning = self._context, self.learning.get_state()
        return learning and {
            "spaces": context.spaces.to_data(),
            "learning": learning,
            "collection": self._collection.get_state(),
            "feed": self._feed.get_state(),
            "robots": self._robots and self._robots.get_state(),
            "ledger": context.ledger.get_state(),
            "fixed_settings": get_fixed_settings(context.config),
        }

    def _policy_metrics(self) -> dict[str, float]:
        latest = self.learning.latest
        metrics = {"policy/version": latest.version, "policy/exploration": latest.exploration.amount}
        if self._context.config.agent.teacher:
            metrics["policy/teacher_probability"] = latest.exploration.teacher_probability
        return metrics
