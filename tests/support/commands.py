"""Runs the `distrl` command as a user would, and reads what it leaves."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
CLIENT_PYTHON = Path(__file__).parents[2] / ".venv-client/bin/python"


def start_distrl(*arguments, **options):
    command = [sys.executable, "-m", "distrl", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **{"env": ENVIRONMENT, **pipes, **options})


def run_distrl(*arguments, **options):
    with start_distrl(*arguments, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=240)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def curves(run):
    """Each TensorBoard tag's (step, value) pairs."""
    events = EventAccumulator(os.fspath(run), size_guidance={"scalars": 0}).Reload()
    return {
        tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }
