"""Runs a sweep's trials side by side, each in a Ray worker."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from distrl.acting.env_factory import INSTANCE_OFFSET_VARIABLE
from distrl.core.source_snapshot import install_source_snapshot
from distrl.runtime.runners.embedded_ray import embedded_ray, restore_user_environment
from distrl.runtime.runners.host import DRIVER_SIGNALS
from distrl.runtime.signals import Interrupted, StopSignal
from distrl.runtime.sweeps.planning import Trial
from distrl.runtime.sweeps.ports import count_instances
from distrl.runtime.sweeps.trials import carry_out

_POLL_SECONDS = 0.1
_PROCESS_DIED = (
    "its process died: a crash or a hang (env.timeout_seconds) in native code, or too little memory"
)


def on_ray(trials: Sequence[Trial], at_once: int) -> Iterator[tuple[Trial, str | None]]:
    """Each trial as it ends, with its error. On a signal, the runs under way save themselves first."""
    with StopSignal() as stop, embedded_ray(cpus=at_once):
        import ray  # Only now that Ray's variables are set.

        stop.listen()
        worker_class: Any = ray.remote(num_cpus=0)(Sweeper)
        waiting = iter(trials)
        under_way: dict[Any, tuple[Trial, Any, int, int]] = {}
        instance_count, is_stop_forwarded = count_instances(trials), False

        def hire(indices: Sequence[int]) -> list[tuple[Any, int, int]]:
            workers = {index: worker_class.remote() for index in indices}
            pids = ray.get([workers[index].prepare.remote(index * instance_count) for index in indices])
            return list(zip(workers.values(), pids, indices, strict=True))

        def occupy(worker: Any, pid: int, index: int) -> None:
            for trial in islice(waiting, 0 if stop() else 1):
                under_way[worker.carry_out.remote(trial)] = trial, worker, pid, index

        for hired in hire(range(at_once)):
            occupy(*hired)
        while under_way:
            for done in ray.wait(list(under_way), timeout=_POLL_SECONDS)[0]:
                trial, worker, pid, index = under_way.pop(done)
                try:
                    error = ray.get(done)
                except ray.exceptions.RayError:
                    error = _PROCESS_DIED
                if not (error and stop()):
                    yield trial, error
                if error and not stop():  # What broke may have left the process unfit for the next run.
                    ray.kill(worker)
                    ((worker, pid, _),) = hire([index])
                occupy(worker, pid, index)
            if stop() and not is_stop_forwarded:
                is_stop_forwarded = True
                for _, _, pid, _ in under_way.values():
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGTERM)
    if stop.number:
        raise Interrupted(stop.number)


class Sweeper:
    """Trains one run after another, so that torch is imported once."""

    def prepare(self, instance_offset: int) -> int:
        """Returns the id of its process. `instance_offset` is added to each `DISTRL_INSTANCE`."""
        restore_user_environment()
        install_source_snapshot()
        os.environ[INSTANCE_OFFSET_VARIABLE] = str(instance_offset)
        # A run catches the signal and saves. At any other time there is nothing to save.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, DRIVER_SIGNALS)  # The embedded Ray blocks them.
        return os.getpid()

    def carry_out(self, trial: Trial) -> str | None:
        try:
            return carry_out(trial, is_dedicated_process=True)
        except Interrupted as interruption:
            return f"it was stopped by {interruption}"
