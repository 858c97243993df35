"""The learning loop: experience in, a model out."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from distrl.agents.agent import AgentSettings, Message, Update
from distrl.core.chunk import Chunk, concatenate
from distrl.core.demand import Windows
from distrl.core.replay_messages import MirrorCursor, ReplayRequest
from distrl.core.snapshot import Model
from distrl.core.spaces import Columns, Spaces
from distrl.replay.shard import Feedback


@dataclass(frozen=True)
class TrainReport:
    updates: int  # 0 if the mirror could not supply the batches.
    metrics: dict[str, float]
    feedback: list[tuple[int, Feedback]]  # With the index of its shard, if replay is prioritised.
    busy_seconds: float
    messages: Sequence[Message] = ()
    mirror_cursors: list[MirrorCursor] | None = None


class Trainer:
    def __init__(
        self,
        agent: AgentSettings,
        spaces: Spaces,
        seed: int,
        device: str,
        threads: int,
        is_concurrent: bool = False,
    ) -> None:
        # Torch's pool alone gets the threads: two pools that wait by spinning would starve each other.
        threadpool_limits({"openmp": threads, "blas": 1})
        self._agent, self._device = agent, device
        with agent.translate_errors():
            self._learner: Any = agent.build(spaces, seed, device)
        if tuning := getattr(self._learner, "tuning", None):
            tuning.is_reproducible = not is_concurrent
        self._device_source = None
        if agent.accepts_tensors and isinstance(demand := agent.demand(), Windows):
            from distrl.agents.deep.batch_source import DeviceBatchSource  # Linear learners need no torch.

            self._device_source = DeviceBatchSource(spaces, demand, device)
        # The sampled ids by shard index, and a function that waits for their errors.
        self._unfinished_call: tuple[dict[int, np.ndarray], Callable[[], np.ndarray]] | None = None

    def step(self, steps: int, episodes: int, *deliveries: Any) -> tuple[Model, TrainReport]:
        """Learn from chunks, or from a `ReplayRequest` and what each of its shards delivered."""
        started = time.perf_counter()
        self._agent.anneal(self._learner, steps, episodes)
        with self._agent.translate_errors():
            if isinstance(deliveries[0], Chunk):
                update, feedback = self._learner.update(Chunk.join(deliveries)), []
            else:
                update = self._learn_from_replay(deliveries[0], deliveries[1:])
                feedback = self._collect_feedback(update, deliveries[0], deliveries[1:])
        model = update.model or self._learner.model()
        cursors = self._device_source.cursors if self._device_source else None
        seconds = time.perf_counter() - started
        return model, TrainReport(update.count, update.metrics, feedback, seconds, update.messages, cursors)

    def model(self) -> Model:
        return self._learner.model()

    def start_from(self, model: Model) -> None:
        self._learner.start_from(model)

    def get_state(self) -> dict[str, Any] | None:
        """None if the learner has diverged, so that a sound checkpoint is never replaced by a ruined one."""
        return self._learner.get_state() if self._learner.model().is_finite() else None

    def set_state(self, state: dict[str, Any]) -> None:
        self._learner.set_state(state)

    def _learn_from_replay(self, request: ReplayRequest, deliveries: Sequence[Any]) -> Update:
        if self._device_source and (request.mirror or self._device != "cpu"):
            tensors = self._device_source.load_batches(request, deliveries)
            return self._learner.update(tensors, request.has_successor) if tensors else Update(0, {})
        batches: Columns = concatenate(deliveries, axis=2) if deliveries[1:] else deliveries[0]
        return self._learner.update(
            batches | {name: batches[name].clip(*bounds) for name, bounds in request.bounds.items()}
        )

    def _collect_feedback(
        self, update: Update, request: ReplayRequest, deliveries: Sequence[Any]
    ) -> list[tuple[int, Feedback]]:
        """Return the feedback of the previous call if that returned early, and of this one unless it does."""
        feedback = []
        if self._unfinished_call:
            (ids, wait_for_errors), self._unfinished_call = self._unfinished_call, None
            feedback = _split_errors(ids, wait_for_errors())
        if update.wait_for_errors or update.errors is not None:
            ids = {
                index: one["id"][:, 0].copy()
                for index, one in zip(request.shard_indices, deliveries, strict=True)
            }
            if update.wait_for_errors:
                self._unfinished_call = ids, update.wait_for_errors
            elif update.errors is not None:
                feedback += _split_errors(ids, update.errors)
        return feedback


def _split_errors(ids: dict[int, np.ndarray], errors: np.ndarray) -> list[tuple[int, Feedback]]:
    parts = np.split(errors, np.cumsum([one.shape[1] for one in ids.values()])[:-1], axis=1)
    return list(zip(ids, zip(ids.values(), parts, strict=True), strict=True))
