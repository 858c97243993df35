"""Calls to a run's parts, and their replacement when they fail."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from distrl.core.errors import InputError, RunError
from distrl.runtime.ledger import Ledger
from distrl.runtime.runners.runner import Cluster, Failure, MonitoredCluster, Placement, Runner

_FAILURES_REMEMBERED_SECONDS = 600.0  # Of work: the time that a part spends hanging does not count.
BUILD_SECONDS = 60.0  # Allowed for imports and compilation, on top of the time-out.
_CLOSE_SECONDS = 10.0
_PLACING_SECONDS = 10.0  # A part that takes longer to start is said to be waiting for a place.
_SAVE_WITHOUT_HEAD_SECONDS = 20.0  # Ray terminates the driver 60 s after it has lost the head.
_SIMULATOR_KINDS = ("collector", "evaluator")
_SETUP_METHODS = ("ping", "build", "set_state")  # Their success does not show that a node can do the work.

# Work that is done between the turns of the run's loop. It yields whenever it has to wait.
type Job[Result] = Generator[None, None, Result]


def _nothing(*_: Any) -> None:
    pass


@dataclass(eq=False)
class _Call:
    method: str
    args: tuple[Any, ...]
    then: Callable[[Any], None] = _nothing
    otherwise: Callable[[], None] = _nothing
    bulky: bool = False


class Role:
    """A job in the run, which outlives the part that does it.

    `recipe` gives a picklable function that builds the part, and `restore` brings a replacement up to date.
    """

    failure: Failure | None
    placed: bool  # Whether the part's process is running.
    moved_at: float  # When its process was last asked for, or came.
    _host: Any

    def __init__(
        self,
        team: "Team",
        placement: Placement,
        recipe: Callable[[], Callable[[], Any]],
        restore: Callable[[], None] = _nothing,
        timeout_seconds: float = math.inf,
    ) -> None:
        self.placement = placement
        self.name = (
            f"{placement.kind} {placement.number}"
            if placement.kind in ("collector", "shard")
            else placement.kind
        )
        self.replacements = 0
        self._is_simulator = placement.kind in _SIMULATOR_KINDS
        self._team, self._recipe, self._restore, self._timeout = team, recipe, restore, timeout_seconds
        self._worked_seconds = 0.0
        self._failure_times: list[float] = []  # On the clock of `_worked_seconds`.
        self._lost_nodes = team.lost_at_first
        self._calls: list[_Call] = []
        self._preparation: Iterator[_Call] | None = None
        self._held: deque[_Call] = deque()  # Until the preparation is over.
        team.roles.append(self)
        self._start()

    @property
    def idle(self) -> bool:
        """Whether it is built, in health and has no call under way."""
        return not (self._calls or self._preparation or self.failure)

    def call(
        self,
        method: str,
        *args: Any,
        then: Callable[[Any], None] = _nothing,
        otherwise: Callable[[], None] = _nothing,
        bulky: bool = False,
    ) -> None:
        """Sooner or later, either `then` gets the result or `otherwise` is called."""
        call = _Call(method, args, then, otherwise, bulky)
        if self._preparation:
            self._held.append(call)
        else:
            self._send(call)

    def request(self, method: str, *args: Any) -> Job[Any]:
        """Gives the result, which is None if the call fails."""
        answers: list[Any] = []
        self.call(method, *args, then=answers.append, otherwise=lambda: answers.append(None))
        while not answers:
            yield
        return answers[0]

    def ask(self, method: str, *args: Any) -> Any:
        """Waits for the result, which is None if the call fails."""
        return self._team.complete(self.request(method, *args))

    def prepare(self, calls: Iterator[tuple[str, Any, Callable[[Any], None]]]) -> None:
        """Makes these calls, each a method, its argument and `then`, while the run goes on. They are taken
        one at a time, so their arguments need not fit in memory together. Other calls wait for the last."""
        self._preparation = (_Call(method, (argument,), then) for method, argument, then in calls)

    def fail(self, failure: Failure) -> None:
        """Gives up on the part. The team replaces it when it next waits."""
        self.failure = self.failure or failure
        for call in self._drop_calls():
            call.otherwise()

    def attend(self, now: float) -> None:
        """Replaces the part if it has failed or hangs, and carries its preparation on."""
        if self._calls and self.placed:  # Waiting for a place on a cluster is not a hang.
            allowed = self._timeout + (BUILD_SECONDS if self._calls[0].method == "build" else 0)
            if now - self._heard_at > allowed:
                self.fail(Failure("died", RunError(f"no answer came in {allowed:g} s (env.timeout_seconds)")))
        if self.failure and (self._team.is_replacing_simulators or not self._is_simulator):
            try:
                self._replace(self.failure)
            except (InputError, RunError):
                self._team.stop_replacing_simulators()
                raise
        while self._preparation and not self._calls:
            if call := next(self._preparation, None):
                self._send(call)
            else:
                self._preparation = None
                while self._held:
                    self._send(self._held.popleft())

    def close(self, then: Callable[[Any], None]) -> None:
        """Drops the calls under way, and asks the part to close."""
        self._drop_calls()
        if self.placed:
            self._team.runner.call(self._host, "close", (), then)
        else:
            then(None)

    def stop(self) -> None:
        self._team.runner.stop(self._host)

    def _start(self) -> None:
        def placed(_: None) -> None:
            self.placed, self.moved_at = True, time.monotonic()

        self.failure, self.placed, self.moved_at = None, False, time.monotonic()
        self._has_worked = False
        self._host = self._team.runner.start(self.placement)
        self.call("ping", then=placed)
        self.call("build", self._recipe())

    def _send(self, call: _Call) -> None:
        if self.failure:
            call.otherwise()
            return
        if not self._calls:
            self._heard_at = time.monotonic()
        self._calls.append(call)
        self._team.runner.call(self._host, call.method, call.args, partial(self._replied, call), call.bulky)

    def _drop_calls(self) -> list[_Call]:
        calls = [*self._calls, *self._held]
        self._calls, self._held, self._preparation = [], deque(), None
        return calls

    def _replied(self, call: _Call, result: Any) -> None:
        if call not in self._calls:
            return
        if isinstance(result, Failure) and result.how != "lost":
            self.fail(result)
            return
        self._heard_at = time.monotonic()
        self._calls.remove(call)
        if isinstance(result, Failure):
            call.otherwise()
        else:
            if not self._has_worked and call.method not in _SETUP_METHODS:
                self._has_worked = True
                if self._team.monitor:
                    self._team.monitor.nodes.record_success(self._host, self.placement.kind)
            call.then(result)

    def _replace(self, failure: Failure) -> None:
        self._team.check_head()
        if (error := self._get_fatal_error(failure)) and not self._exclude_node():
            raise error
        if self._team.monitor and failure.how != "raised":
            self._team.monitor.nodes.avoid_unreachable_node(self._host)
        kind = self.placement.kind.replace(" ", "_")
        self._team.ledger.event(f"{kind}_restarts", f"{self.name} is being replaced: {failure.error}")
        self.replacements += 1
        self.stop()
        self._start()
        self._restore()

    def _get_fatal_error(self, failure: Failure) -> Exception | None:
        """The error that ends the run, unless the part should be restarted."""
        if isinstance(failure.error, InputError):  # It would recur.
            return failure.error
        failure_count = self._count_failure()
        # An environment may fail by chance. An exception in any other part would only come again.
        is_bug = failure.how == "raised" and not self._is_simulator
        if not is_bug and failure_count <= self._team.max_restarts:
            return None
        times = f" {failure_count} times" if failure_count > 1 else ""
        is_file_missing = self._team.monitor and "FileNotFoundError" in str(failure.error)
        hint = (
            "\ntrain.log lists the files that the nodes get: add others with ray.include"
            if is_file_missing
            else ""
        )
        return RunError(f"{self.name} failed{times}: {failure.error}{hint}")

    def _exclude_node(self) -> bool:
        """Whether the part's node is at fault, as one that lacks a library is, and is avoided from now on."""
        monitor, kind = self._team.monitor, self.placement.kind
        if not monitor or kind in ("learner", "policy server"):
            return False
        if node_name := monitor.nodes.exclude_node(self._host, kind):
            self._failure_times = []
            self._team.ledger.event(
                "node_exclusions", f"{self.name} cannot run on {node_name}, which is excluded"
            )
        return bool(node_name)

    def _count_failure(self) -> int:
        """How many it has had lately. Machines that come and go are no fault of the part's."""
        if self.placed:
            self._worked_seconds += max(0.0, self._heard_at - self.moved_at)
        since = self._worked_seconds - _FAILURES_REMEMBERED_SECONDS
        self._failure_times = [at for at in self._failure_times if at > since] + [self._worked_seconds]
        if self._team.cluster and (lost := self._team.cluster.lost_nodes()) - self._lost_nodes:
            self._lost_nodes, self._failure_times = lost, []
        return len(self._failure_times)


class Team:
    def __init__(self, runner: Runner, ledger: Ledger, max_restarts: int) -> None:
        self.runner, self.ledger, self.max_restarts = runner, ledger, max_restarts
        self.cluster = runner if isinstance(runner, Cluster) else None
        self.monitor = runner if isinstance(runner, MonitoredCluster) else None
        self.lost_at_first = self.cluster.lost_nodes() if self.cluster else frozenset()
        self.roles: list[Role] = []
        self.is_replacing_simulators = True
        self._places_checked_at = time.monotonic()
        self._first_steps = ledger.steps
        self._head_loss_time: float | None = None
        self._said_to_wait: list[Role] = []

    def wait(self, seconds: float = 0.05) -> None:
        """Lets replies arrive, then replaces the parts that failed or hang."""
        while self.monitor and self.monitor.messages:
            self.ledger.say(self.monitor.messages.pop(0))
        self.runner.wait(seconds)
        now = time.monotonic()
        if self._head_loss_time is not None and now - self._head_loss_time > _SAVE_WITHOUT_HEAD_SECONDS:
            self.check_head()  # It raises. Without the head, a dead actor is never reported.
        for role in self.roles:
            role.attend(now)
        if self.cluster and self.is_replacing_simulators and now - self._places_checked_at >= 1:
            self._places_checked_at = now
            self.check_head()
            self._check_places(self.cluster, now)

    def check_head(self) -> None:
        try:
            if self.monitor:
                self.monitor.check_head()
        except RunError:
            if self._head_loss_time is None:
                self._head_loss_time = time.monotonic()
                self.ledger.events["head_losses"] += 1
            self.stop_replacing_simulators()
            raise

    def stop_replacing_simulators(self) -> None:
        """Ignore failed collectors and evaluators from now on, so that an ending run can checkpoint."""
        self.is_replacing_simulators = False

    def wait_until(self, done: Callable[[], bool]) -> None:
        while not done():
            self.wait()

    def complete[Result](self, job: Job[Result]) -> Result:
        try:
            while True:
                next(job)
                self.wait()
        except StopIteration as end:
            return end.value

    def close(self) -> None:
        """Lets environments close themselves before their processes end."""
        closed: list[Any] = []
        for role in self.roles:
            role.close(closed.append)
        deadline = time.monotonic() + _CLOSE_SECONDS
        while len(closed) < len(self.roles) and time.monotonic() < deadline:
            self.runner.wait(0.05)
        for role in self.roles:
            role.stop()

    def _check_places(self, cluster: Cluster, now: float) -> None:
        """Says what is missing. Only a run that cannot begin gives up: one under way waits for new nodes."""
        # Ray does not tell a part with no place from one that starts slowly, so this waits for a standstill.
        still_seconds = now - max(role.moved_at for role in self.roles)
        waiting = [role for role in self.roles if not role.placed]
        if still_seconds < min(_PLACING_SECONDS, cluster.wait_seconds):
            return
        if any(role.placement.kind != "collector" and not role.placement.gpu for role in waiting):
            return
        overdue = still_seconds > cluster.wait_seconds and self.ledger.steps == self._first_steps
        for kind, count in Counter(role.placement.kind for role in waiting).items():
            total = sum(role.placement.kind == kind for role in self.roles)
            who = "the learner" if kind == "learner" else f"{count} of {total} collectors"
            if overdue and count == total:
                limit = f"{cluster.wait_seconds:g} s (ray.wait_seconds)"
                raise InputError(f"no place for {who} in {limit}: {cluster.shortage(kind)}")
            if waiting != self._said_to_wait:
                self.ledger.event("shortages", f"no place yet for {who}: {cluster.shortage(kind)}")
        self._said_to_wait = waiting
