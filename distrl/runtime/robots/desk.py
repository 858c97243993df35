"""The desk that joins robots to a run: policies go out, and steps come from the journal to the feed."""

import itertools
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any

from distrl.acting.collector import ChunkReport
from distrl.core.chunk import Chunk
from distrl.core.demand import Windows
from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot
from distrl.core.spaces import Spaces
from distrl.robot.batch import Batch
from distrl.runtime.config.schema import Config
from distrl.runtime.context import Context
from distrl.runtime.feed import ROBOTS, Feed
from distrl.runtime.learning import Learning
from distrl.runtime.ledger import Ledger
from distrl.runtime.replay_feed import ReplayFeed
from distrl.runtime.robots.gateway import Gateway
from distrl.runtime.robots.history import EpisodeHistory
from distrl.runtime.robots.identity import Identity
from distrl.runtime.robots.journal import START, Journal, Position
from distrl.runtime.robots.segment import Record
from distrl.runtime.robots.trial import Trials
from distrl.runtime.run_folder import RunFolder
from distrl.runtime.scoreboard import Scoreboard
from distrl.runtime.signals import StopSignal

_INTAKE_SECONDS = 0.02  # Batches that come closer together than this share one call to the shard.
_PARCEL_BATCHES = 256
_PARCEL_BYTES = 16 << 20
_BYTES_IN_FLIGHT = 64 << 20
_NEWS_HELD = 10_000
_LINES_PER_KIND, _LINES_SECONDS = 20, 60.0  # Strangers at the port must not fill the log.


class Robots:
    """All of it runs on the loop's thread. A backlog waits in the journal, on disk, and not in memory."""

    def __init__(self, config: Config, folder: RunFolder, ledger: Ledger, spaces: Spaces | None) -> None:
        self._config, self._ledger = config, ledger
        self._news: deque[tuple[str | None, str]] = deque(maxlen=_NEWS_HELD)
        self._said_at: dict[str | None, deque[float]] = {}
        self._has_damage = False
        self._journal = journal = Journal(folder.path, self._report_damage)
        journal.spaces = _agreed(spaces, journal.spaces, "the run's journal")
        if config.robot.seed_from:
            if not isinstance(config.agent.demand(), Windows):
                raise InputError(f"robot.seed_from needs a replay, and {config.agent.name} has none")
            seeded = journal.seed_spaces(Path(config.robot.seed_from))
            journal.spaces = _agreed(journal.spaces, seeded, "robot.seed_from")
        self._gateway = None
        self._is_announced = False
        if config.robot.listen:
            self._identity = Identity(folder.path)
            self._gateway = Gateway(config.robot, self._identity, journal, config.agent.check, self._tell)

    def wait_for_spaces(self, signal: StopSignal) -> Spaces | None:
        """None if a signal comes before the first robot."""
        if not self._journal.spaces:
            self._announce()
            self._ledger.say("Waiting for the first robot, to learn its observations and actions")
        while not self._journal.spaces and not signal():
            self._tend()
            time.sleep(_INTAKE_SECONDS)
        return self._journal.spaces

    def begin(
        self,
        context: Context,
        learning: Learning,
        feed: Feed,
        scoreboard: Scoreboard,
        state: dict[str, Any] | None,
    ) -> None:
        """The steps before the checkpoint's position go back into the replay. Those after it are new to the
        ledger and the limiter, and come by the usual way."""
        self._context, self._learning, self._feed = context, learning, feed
        self._position: Position = (state["position"][0], state["position"][1]) if state else START
        self._steps_taken_in: int = state["steps"] if state else 0
        self._journal.advance_past(self._position)
        self._history = EpisodeHistory(state.get("history") if state else None)
        self._trials = None
        if self._config.eval.source == "robot":
            is_trained = bool(self._config.agent.start_from or self._ledger.updates)
            is_inherited = is_trained and not self._steps_taken_in
            self._trials = Trials(context, scoreboard, self._history, is_inherited)
        if self._has_damage:
            self._steps_taken_in = sum(
                record.steps for record, _ in self._journal.read(START, self._position)
            )
        self._offered_version: int | None = None
        self._update_count = -1
        self._control: dict[str, float] = state.get("control", {}) if state else {}
        scoreboard.annotate_snapshot = self._add_control
        self._intake_due = 0.0
        self._bytes_in_flight = 0
        self._shard = feed.shards.robots if isinstance(feed, ReplayFeed) else None
        self._announce()
        if self._shard:
            self._shard.refill = self._refill
            self._refill()

    def launch(self) -> None:
        self._tend()
        if self._gateway and (self._ledger.updates != self._update_count or self._feed.drained):
            self._gateway.last_progress_time, self._update_count = time.monotonic(), self._ledger.updates
        if self._trials or self._learning.latest.version != self._offered_version:
            self._offer(self._learning.latest)
        if self._position < self._journal.end and time.monotonic() >= self._intake_due:
            self._take_in()

    def metrics(self) -> dict[str, float]:
        members = self._gateway.roster.members() if self._gateway else []
        steps = self._journal.steps.copy()
        metrics: dict[str, float] = {
            "robots/connected": sum(member.is_connected for member in members),
            "robots/steps": steps.total(),
            "robots/waiting_steps": steps.total() - self._steps_taken_in,
            "robots/missing_steps": self._journal.missing_steps,
        }
        for member in members:
            figures = {"connected": int(member.is_connected), "steps": steps[member.name]} | member.figures
            figures |= self._history.get_metrics(member.name)
            metrics |= {f"robots/{member.name}/{name}": value for name, value in figures.items()}
        return metrics | {f"robots/{name}": value for name, value in self._history.get_metrics().items()}

    def get_state(self) -> dict[str, Any]:
        self._journal.save_manifest()
        return {
            "position": self._position,
            "steps": self._steps_taken_in,
            "history": self._history.get_state(),
            "control": self._control,
        }

    def close(self) -> None:
        if self._gateway:
            self._gateway.close()
        self._journal.close()
        self._relay_news()

    def _add_control(self, snapshot: Snapshot) -> Snapshot:
        """Store the robots' limit and period, so that a saved policy acts everywhere as it did on them."""
        members = self._gateway.roster.members() if self._gateway else []
        controls = [member.control for member in members if self._journal.steps[member.name]]
        if controls:
            limits = [control["max_change"] for control in controls if "max_change" in control]
            periods = [control["period_seconds"] for control in controls if "period_seconds" in control]
            self._control = {
                "max_change": min(limits, default=0),
                "period_seconds": median_low(periods or [0]),
            }
        actions = snapshot.spaces.actions
        limit = (
            None
            if actions.discrete
            else min(filter(None, (self._control.get("max_change"), actions.max_change)), default=None)
        )
        return replace(
            snapshot, spaces=snapshot.spaces.with_control(limit, self._control.get("period_seconds"))
        )

    def _offer(self, new: Snapshot) -> None:
        if not self._gateway:
            return
        if (
            snapshot := self._trials.to_offer(new, self._gateway.roster.connected_count)
            if self._trials
            else new
        ):
            self._gateway.offer(snapshot)
            self._offered_version = new.version

    def _take_in(self) -> None:
        end = self._journal.end
        parcel = next(_parcels(self._unread(end)), [])
        if not parcel or self._position == end:
            self._position, self._intake_due = end, time.monotonic() + _INTAKE_SECONDS
        # Without a replay, each batch is judged stale or fresh by itself.
        for group in [parcel] if self._shard and parcel else [[entry] for entry in parcel]:
            episodes = []
            for robot, batch in group:
                episodes += self._history.add_batch(robot, batch)
                if self._trials:
                    self._trials.observe(batch)
            chunk = _chunk([batch for _, batch in group])
            report = ChunkReport.of(chunk, episodes)
            self._ledger.count_chunk(report, self._learning.latest.version)
            # Assisted and interrupted episodes count towards stop.episodes, but are in no training curve.
            self._ledger.episodes += sum(len(batch.episodes) for _, batch in group) - len(episodes)
            self._feed.add(chunk, report, ROBOTS)
            self._bytes_in_flight += chunk.nbytes
        if self._shard and self._bytes_in_flight > _BYTES_IN_FLIGHT:
            self._bytes_in_flight = 0
            self._shard.role.ask("status")  # Its answer comes after all that it was given.

    def _unread(self, end: Position) -> Iterator[Record]:
        for record, position in self._journal.read(self._position, end, self._report_damage):
            self._position = position
            self._steps_taken_in += record.steps
            yield record

    def _refill(self) -> None:
        """Fills an empty shard. If that is lost meanwhile, its replacement has had a refill of its own."""
        assert self._shard
        source = self._config.robot.seed_from
        records = itertools.chain(
            self._journal.seed(Path(source)) if source else [],
            (record for record, _ in self._journal.read(START, self._position, self._report_damage)),
        )
        steps = 0
        for parcel in _parcels(records):
            batches = [batch for _, batch in parcel]
            status = None if self._context.signal() else self._shard.role.ask("add", _chunk(batches))
            if status is None:
                return
            self._shard.status, steps = status, steps + sum(map(len, batches))
        if steps:
            self._ledger.say(f"Put {steps:,} steps from robots' journals into the replay")

    def _announce(self) -> None:
        if self._gateway and not self._is_announced:
            self._is_announced = True
            self._ledger.say(
                f"Robots can join at {self._gateway.advertised}: copy {self._identity.pairing_file} to each, "
                "and there run python -m distrl.robot pairing.json --env MODULE:FACTORY"
            )

    def _tend(self) -> None:
        self._journal.check()
        if self._gateway:
            self._gateway.revive()
        self._relay_news()

    def _tell(self, kind: str | None, text: str) -> None:
        """For any thread. Without a kind, it is nothing that went wrong."""
        self._news.append((kind, text))

    def _report_damage(self, text: str) -> None:
        self._has_damage = True
        self._tell("damaged_journal", text)

    def _relay_news(self) -> None:
        while self._news:
            kind, text = self._news.popleft()
            said_at = self._said_at.setdefault(kind, deque([-math.inf], _LINES_PER_KIND))
            if kind and time.monotonic() - said_at[0] < _LINES_SECONDS:
                self._ledger.events[kind] += 1
                continue
            said_at.append(time.monotonic())
            if kind:
                self._ledger.event(kind, text)
            else:
                self._ledger.say(text)


def _agreed(ours: Spaces | None, theirs: Spaces | None, source: str) -> Spaces | None:
    if ours and theirs and (difference := ours.difference(theirs)):
        raise InputError(f"{source} has steps of another environment: {difference}")
    return ours or theirs


def _parcels(records: Iterable[Record]) -> Iterator[list[tuple[str, Batch]]]:
    """Yield groups of batches, each batch with its robot's name."""
    parcel, size = [], 0
    for record in records:
        batch = record.batch()
        parcel.append((record.robot, batch))
        size += batch.nbytes
        if len(parcel) == _PARCEL_BATCHES or size >= _PARCEL_BYTES:
            yield parcel
            parcel, size = [], 0
    if parcel:
        yield parcel


def _chunk(batches: list[Batch]) -> Chunk:
    chunks = [batch.chunk() for batch in batches]
    # Steps of another run may have a reward_vector of another length. The replay stores only the reward.
    if len({chunk.steps["reward_vector"].shape[1] for chunk in chunks if "reward_vector" in chunk.steps}) > 1:
        chunks[0].steps.pop("reward_vector", None)
    return Chunk.join(chunks).compressed()
