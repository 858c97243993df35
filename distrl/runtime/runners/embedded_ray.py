"""A private Ray for one run: on loopback only, behind a token, and in contact with nobody."""

import logging
import os
import secrets
import shutil
import signal
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from distrl.core.errors import InputError, RunError
from distrl.runtime.runners.host import DRIVER_SIGNALS, MALLOC_VARIABLES

# Ray's own processes run with other values of these. Under `PYTHONWARNINGS=error`, its agents do not start.
_REPLACED_VARIABLES = ("HOME", "PYTHONWARNINGS")
_SAVED_VARIABLE_PREFIX = "DISTRL_REAL_"

# Replay lives in the shards' own memory; only chunks and batches under way pass through the object store.
_OBJECT_STORE_BYTES = 1 << 30
# Ray's native clients may keep a token for the life of the process, so successive runs share one.
_TOKEN = secrets.token_hex(32)


@contextmanager
def embedded_ray(cpus: int) -> Iterator[None]:
    """Ray starts `cpus` processes ahead of need."""
    # Ray's socket paths must stay under about 100 bytes, which a deep TMPDIR would break.
    with tempfile.TemporaryDirectory(prefix="distrl-", dir="/tmp", ignore_cleanup_errors=True) as scratch:
        # Without this file in its home, Ray asks cloud metadata services where it is running.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
        with ExitStack() as after_environment, _environment(_private_settings()):
            import ray
            from ray._private import ray_constants, worker

            if ray.is_initialized():
                raise InputError("this process already uses a Ray: set ray.address=auto, or runner=local")
            after_environment.callback(_reload_ray_settings)  # A later run may join a cluster.
            # Ray may have been imported, and have read its variables, before they were set.
            ray_constants.ENABLE_RAY_CLUSTER = False
            _reload_ray_settings()
            earlier_children = set(psutil.Process().children())
            try:
                variables = MALLOC_VARIABLES | {"HOME": scratch, "PYTHONWARNINGS": ""}
                with _explain_start_failure(scratch), _environment(variables), _sigterm_blocked():
                    init_ray(
                        address="local",
                        num_cpus=cpus,
                        include_dashboard=False,
                        object_store_memory=min(_OBJECT_STORE_BYTES, psutil.virtual_memory().available // 8),
                        _temp_dir=scratch,
                    )
                yield
            finally:
                family = [
                    process
                    for child in set(psutil.Process().children()) - earlier_children
                    for process in _ray_family(child, scratch)
                ]
                # Ray would wait for each of the node's processes to heed a SIGTERM.
                node, worker._global_node = worker._global_node, None
                ray.shutdown()
                if node:
                    node.kill_all_processes(check_alive=False)
                _end(family)


def init_ray(**options: Any) -> None:
    """Call `ray.init` without its hook for `uv run`, which uploads the working directory and its secrets."""
    import ray
    from ray._private import ray_constants

    # Ray reads the environment variable of this name only at import, which may have happened already.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    ray.init(logging_level=logging.ERROR, **options)


def restore_user_environment() -> None:
    """In a worker of the embedded Ray, give users' code the variables that the driver has."""
    for name in _REPLACED_VARIABLES:
        if (value := os.environ.pop(_SAVED_VARIABLE_PREFIX + name, None)) is not None:
            os.environ[name] = value


def _reload_ray_settings() -> None:
    """Ray caches its variables and its token for the life of the process."""
    from ray import _raylet

    _raylet.Config.initialize("")  # type: ignore[attr-defined]
    _raylet.AuthenticationTokenLoader.instance().reset_cache()  # type: ignore[attr-defined]


@contextmanager
def _explain_start_failure(scratch: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray raises the base class for a timeout.
        log_note = ""
        with suppress(OSError):
            if log_directory := next(Path(scratch).glob("session_*/logs"), None):
                kept_directory = shutil.move(log_directory, tempfile.mkdtemp(prefix="distrl-ray-"))
                log_note = f" Ray's logs are in {kept_directory}."
        raise RunError(
            f"Ray failed to start: {str(error).strip().rstrip('.')}.{log_note} runner=processes needs no Ray"
        ) from error


def _private_settings() -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, it keeps Ray on loopback everywhere.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_task_events_report_interval_ms": "0",  # They feed only the dashboard, and fill memory.
        "RAY_worker_niceness": "0",  # At Ray's 15, any other busy program would starve the run.
        "RAY_enable_metrics_collection": "0",
        # The monitor counts the whole machine's memory, so other programs could make it kill our actors.
        "RAY_memory_monitor_refresh_ms": "0",
        f"{_SAVED_VARIABLE_PREFIX}HOME": str(Path.home()),
        f"{_SAVED_VARIABLE_PREFIX}PYTHONWARNINGS": os.environ.get("PYTHONWARNINGS", ""),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
    }


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _sigterm_blocked() -> Iterator[None]:
    """Ray's processes inherit the mask, and so outlive the driver's last checkpoint."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, DRIVER_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _ray_family(process: psutil.Process, scratch: str) -> list[psutil.Process]:
    """The process and its descendants, if it is one of this Ray's."""
    with suppress(psutil.Error):
        if scratch in " ".join(process.cmdline()):
            return [process, *process.children(recursive=True)]
    return []


def _end(processes: list[psutil.Process]) -> None:
    """Ray's own shutdown leaves its agents and workers to notice it in their own time."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
