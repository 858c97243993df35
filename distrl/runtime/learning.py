"""The desk that runs the learner and the policy server, and holds the latest snapshot."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from distrl.core.demand import Windows
from distrl.core.errors import InputError, RunError
from distrl.core.files import write_atomically
from distrl.core.snapshot import Model, Snapshot
from distrl.runtime.config.loading import encode_env_settings
from distrl.runtime.context import Context, Use
from distrl.runtime.policy_server import PolicyServer
from distrl.runtime.runners.runner import Failure, Placement
from distrl.runtime.team import Role
from distrl.runtime.trainer import Trainer, TrainReport

# Versions are reserved on disk in blocks, so that not even a killed run hands one out twice.
_VERSION_BLOCK = 100_000


class Learning:
    latest: Snapshot

    def __init__(self, context: Context, start_from: Model | None, max_saved_version: int) -> None:
        """`max_saved_version` is the highest version in a checkpoint or policy file, or -1."""
        self._context, self._start_from = context, start_from
        config = context.config
        self._ceiling = 0
        self._next_version = self._read_ceiling(max_saved_version)
        self._saved: dict[str, Any] | None = None  # The learner's state at the last checkpoint.
        self._saved_snapshot: Snapshot | None = None  # Its snapshot, or else the run's first.
        # Unlike the ledger's count, this one goes back when the learner does.
        self._update_count = self._saved_update_count = 0
        self._diverged_version = -1
        self._handle: Any = None
        self._publishing = 0
        self.device = self._choose_device()
        seed = context.seed(Use.LEARNER)
        trainer = partial(
            Trainer, config.agent, context.spaces, seed, self.device, config.threads, context.concurrent
        )
        placement = Placement("learner", gpu=self.device == "cuda")
        self._learner = Role(context.team, placement, lambda: trainer, self._restore_learner)
        self._server = Role(context.team, Placement("policy server"), self._server_recipe)

    @property
    def handle(self) -> Any:
        """The latest snapshot as an argument for calls. It reaches each node once, however many use it."""
        if self._handle is None:
            self._handle = self._context.team.runner.share(self.latest)
        return self._handle

    @property
    def has_failed(self) -> bool:
        return self._learner.failure is not None

    @property
    def snapshot_to_save(self) -> Snapshot:
        """The latest snapshot, unless the learner diverged right after it: it may be finite but ruined."""
        if self.latest.version <= self._diverged_version and self._saved_snapshot:
            return self._saved_snapshot
        return self.latest

    def begin(self, state: dict[str, Any] | None) -> None:
        """Restores the learner, and has a first snapshot when it returns, unless a signal came."""
        if state:
            self._saved, self.latest = state["learner"], Snapshot.from_data(state["snapshot"])
            self._saved_update_count = state.get("updates", self._context.ledger.updates)
        self._restore_learner()
        team, demand = self._context.team, self._context.config.agent.demand()
        warming_up = isinstance(demand, Windows) and demand.warmup_steps > 0
        while not self._context.signal():
            team.wait()
            if self._learner.idle and self._server.idle:
                if hasattr(self, "latest"):
                    self._saved_snapshot = self.latest
                    return
                self._learner.call("model", then=lambda model: self._publish(model, bool, warming_up))

    def train(self, deliveries: list[Any], done: Callable[[TrainReport | None], None]) -> None:
        """`done` is called once the result is published, or with None if the experience was lost."""

        def trained(result: tuple[Any, TrainReport]) -> None:
            model, report = result
            self._count(report)
            self._publish(model, lambda: done(report))

        progress = (self._context.ledger.steps, self._context.ledger.episodes)
        self._learner.call(
            "step", *progress, *deliveries, then=trained, otherwise=lambda: done(None), bulky=True
        )

    def get_state(self) -> dict[str, Any] | None:
        """A learner that is lost or has diverged will come back as it was last saved, so that is kept."""
        if self._learner.placed and (learner_state := self._learner.ask("get_state")):
            self._saved, self._saved_update_count = learner_state, self._update_count
        self._saved_snapshot = self.snapshot_to_save
        return self._saved and {
            "learner": self._saved,
            "snapshot": self._saved_snapshot.to_data(),
            "updates": self._saved_update_count,
        }

    def release_versions(self) -> None:
        """At a clean end, so that a resumed run counts on without a jump."""
        self._write_ceiling(self._next_version + self._publishing)

    def _choose_device(self) -> str:
        config = self._context.config
        if config.device == "cpu" or not config.agent.uses_torch:
            return "cpu"
        if config.device == "auto" and not config.agent.is_faster_on_gpu(self._context.spaces):
            return "cpu"
        if self._context.team.runner.has_gpu():
            return "cuda"
        if config.device == "cuda":
            raise InputError("device=cuda, but there is no GPU that torch can use")
        return "cpu"

    def _server_recipe(self) -> Callable[[], PolicyServer]:
        config = self._context.config
        origin = {
            "env": encode_env_settings(config.env),
            "agent": config.agent.name,
            "eval": {
                "envs": config.eval.envs,
                "collect_envs": config.collect.envs,
                "max_episode_steps": config.eval.max_episode_steps,
            },
        }
        return partial(PolicyServer, self._context.spaces, origin, self._next_version)

    def _restore_learner(self) -> None:
        self._update_count = self._saved_update_count
        if self._saved:
            self._learner.call("set_state", self._saved)
        elif self._start_from:
            self._learner.call("start_from", self._start_from)

    def _count(self, report: TrainReport) -> None:
        ledger = self._context.ledger
        ledger.updates += report.updates
        self._update_count += report.updates
        ledger.sums["rate/updates_per_second"] += report.updates
        ledger.sums["busy/learner"] += report.busy_seconds
        for name, value in report.metrics.items():
            ledger.samples[f"learner/{name}"].append(value)
        for event_name, message in report.messages:
            if event_name:
                ledger.event(event_name, message)
            else:
                ledger.say(message)

    def _publish(self, model: Any, done: Callable[[], Any], warming_up: bool = False) -> None:
        agent, ledger = self._context.config.agent, self._context.ledger
        exploration = agent.exploration_at(ledger.steps, ledger.episodes, warming_up)
        self._publishing += 1
        replacements, update_count = self._learner.replacements, self._update_count
        if self._next_version + self._publishing > self._ceiling:
            self._write_ceiling(self._next_version + _VERSION_BLOCK)

        def lost() -> None:
            self._publishing -= 1
            done()

        def published(snapshot: Snapshot | None) -> None:
            if snapshot is None:
                if self._learner.replacements == replacements:  # Or its successor would be blamed too.
                    self._diverged_version = self.latest.version
                    self._learner.fail(Failure("died", RunError("its weights are no longer finite")))
            elif snapshot.version >= self._next_version:
                self.latest = dataclasses.replace(
                    snapshot, origin=snapshot.origin | {"updates": update_count}
                )
                self._handle, self._next_version = None, snapshot.version + 1
            lost()

        self._server.call("publish", model, exploration, ledger.steps, then=published, otherwise=lost)

    def _read_ceiling(self, max_saved_version: int) -> int:
        path = self._context.folder.version_ceiling
        text = path.read_bytes().strip() if path.exists() else None
        if text is None and max_saved_version < 0:
            return 0
        if text and text.isdigit() and int(text) > max_saved_version:
            return int(text)
        ceiling = max_saved_version + _VERSION_BLOCK
        self._context.ledger.event(
            "damaged_checkpoints", f"{path} is missing or corrupt: policy versions continue from {ceiling:,}"
        )
        return ceiling

    def _write_ceiling(self, ceiling: int) -> None:
        path = self._context.folder.version_ceiling
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, f"{ceiling}\n".encode())
        self._ceiling = ceiling
