"""Keeps the parallel runs of a sweep from using the same socket address."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

import psutil

from distrl.acting.env_factory import EnvFactory
from distrl.acting.simulator import make_simulator
from distrl.core.errors import InputError, RunError
from distrl.runtime.config.loading import flatten, load_env_settings
from distrl.runtime.sweeps.planning import Trial

_MIN_EVALUATION_INSTANCES = 16


def count_instances(trials: Sequence[Trial]) -> int:
    """How many values of `DISTRL_INSTANCE` one run can use, in training and in its test."""
    return max(
        collect["workers"] * collect["envs"]
        + max(collect["envs"], evaluation["envs"] or 0, _MIN_EVALUATION_INSTANCES)
        for collect, evaluation in ((trial.settings["collect"], trial.settings["eval"]) for trial in trials)
    )


def find_fixed_address(trials: Sequence[Trial]) -> str | None:
    """An address that an environment binds or connects to whatever its `DISTRL_INSTANCE` is."""
    for env in {trial.settings["env"]["id"]: trial.settings["env"] for trial in trials}.values():
        factory = EnvFactory(load_env_settings(flatten({"env": env}), {}))
        addresses = set()
        with suppress(InputError, RunError):  # The runs report it. A port may also be in TIME_WAIT.
            if addresses := _get_instance_addresses(factory, 0):
                addresses &= _get_instance_addresses(factory, 1)
        if addresses:
            return min(addresses)
    return None


def _get_instance_addresses(factory: EnvFactory, instance: int) -> set[str]:
    """For each socket that the instance opens: its peer's address, or else its own."""
    earlier_sockets = _get_socket_endpoints()
    with closing(make_simulator(factory, 1, instance)) as simulator:
        simulator.reset(0)
        addresses = [remote or local for local, remote in _get_socket_endpoints() - earlier_sockets]
    return {a if isinstance(a, str) else f"{a.ip}:{a.port}" for a in addresses if a}


def _get_socket_endpoints() -> set[tuple[Any, Any]]:
    """The local and remote address of each socket of this process and its descendants."""
    endpoints = set()
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            endpoints |= {(socket.laddr, socket.raddr) for socket in process.net_connections("all")}
    return endpoints
