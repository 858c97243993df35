"""Takes steps from the control loop without making it wait, and spools them from a thread of its own."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distrl.acting.episodes import Episode
from distrl.core.chunk import concatenate
from distrl.core.spaces import Columns, Spaces
from distrl.robot import protocol
from distrl.robot.batch import Batch
from distrl.robot.lull import Lull
from distrl.robot.protocol import Refusal
from distrl.robot.spool import Spool

_FLUSH_SECONDS = 0.1
_BATCH_STEPS = 500
_BATCH_BYTES = 4 << 20
_QUEUED_BATCHES = 32  # Held in memory while the disk stalls.

log = logging.getLogger(__name__)


class Step(NamedTuple):
    number: int
    before: Columns
    decision: Columns
    after: Columns
    values: dict[str, Any]  # One of each column that is not in the decision.
    episode: Episode | None
    timestamp: float


class Recorder:
    """`spooled` is called after each flush, and `fail` with whatever ends the thread."""

    def __init__(
        self,
        get_spaces: Callable[[], Spaces],
        session: int,
        spool: Spool,
        lull: Lull,
        spooled: Callable[[], None],
        fail: Callable[[Exception], None],
    ) -> None:
        self.dropped_steps = self._reported_drops = 0
        self._get_spaces, self._session, self._spool = get_spaces, session, spool
        self._lull, self._spooled, self._fail = lull, spooled, fail
        self._update_batch_steps()
        self._reward_counts: set[int] = set()
        self._queue: deque[Step] = deque()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="distrl recorder", daemon=True)
        self._thread.start()

    def add(self, step: Step) -> None:
        if len(self._queue) < _QUEUED_BATCHES * self._batch_steps:
            self._queue.append(step)
        else:
            self.dropped_steps += 1

    def close(self) -> None:
        """Returns when every step is in the spool."""
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._closing.wait(_FLUSH_SECONDS):
                self._flush()
            self._flush()
            self._spool.sync()
        except Exception as error:
            self._fail(error)

    def _update_batch_steps(self) -> None:
        """The first policy can change how observations are encoded."""
        spaces = self._get_spaces()
        step_bytes = 2 * protocol.observation_bytes(spaces) + 8 * spaces.actions.size
        self._batch_steps = max(1, min(_BATCH_STEPS, _BATCH_BYTES // step_bytes))

    def _flush(self) -> None:
        self._update_batch_steps()
        self._spool.sync()
        steps: list[Step] = []
        for _ in range(len(self._queue)):
            step = self._queue.popleft()
            if steps and (len(steps) == self._batch_steps or step.number != steps[-1].number + 1):
                self._spool_batch(steps)
                steps = []
            steps.append(step)
        if steps:
            self._spool_batch(steps)
        if self.dropped_steps > self._reported_drops:
            self._reported_drops = self.dropped_steps
            log.warning("The disk cannot keep up: %d steps have been dropped", self.dropped_steps)

    def _spool_batch(self, steps: list[Step]) -> None:
        self._lull.wait()
        rows: list[Columns] = []
        for step in steps:
            rows += [step.before, step.after] if step.values["first"] or not rows else [step.after]
        decisions = [step.decision for step in steps]
        if any("sample" in decision for decision in decisions):
            undrawn = {"log_probability": np.full(1, np.nan), "sample": np.zeros_like(decisions[0]["action"])}
            decisions = [undrawn | decision for decision in decisions]
        self._reward_counts |= {len(step.values.get("reward_vector", ())) for step in steps}
        if len(self._reward_counts) > 1:
            raise Refusal("reward_vector should be given with every step, and always be equally long")
        columns = concatenate(decisions)
        columns |= {name: np.array([step.values[name] for step in steps]) for name in steps[0].values}
        columns |= {name: c.astype(np.float32) for name, c in columns.items() if c.dtype == np.float64}
        episodes = [step.episode for step in steps if step.episode]
        timestamps = np.array([step.timestamp for step in steps])
        batch = Batch(self._session, steps[0].number, concatenate(rows), columns, episodes, timestamps)
        batch.check(self._get_spaces())  # One that the learner refused would block the spool for good.
        self._spool.add(batch)
        self._spooled()
