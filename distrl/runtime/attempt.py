"""One attempt at a run: it locks the run directory, starts the components and trains."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distrl.core.errors import InputError, RunError
from distrl.core.files import write_atomically
from distrl.core.spaces import Spaces
from distrl.report.console import Console
from distrl.report.tensorboard import TensorBoard
from distrl.runtime import preflight
from distrl.runtime.checkpoints import Checkpoints
from distrl.runtime.conductor import Conductor
from distrl.runtime.config.loading import dump_config, get_changed_keys
from distrl.runtime.config.schema import Config
from distrl.runtime.context import Context
from distrl.runtime.ledger import Ledger
from distrl.runtime.limits import check_process_count
from distrl.runtime.reporting import Reporting
from distrl.runtime.run_folder import RunFolder
from distrl.runtime.runners.opening import open_runner
from distrl.runtime.signals import Interrupted, StopSignal
from distrl.runtime.team import Team


@dataclass
class Attempt:
    """One command's exclusive use of a run directory."""

    folder: RunFolder
    lock_lost: threading.Event
    console: Console
    ledger: Ledger
    checkpoints: Checkpoints
    source_description: bytes | None  # Of the config given to `train`. None for `resume`.
    state: dict[str, Any] | None = None  # The checkpoint to continue from.
    previous_config: Config | None = None


@dataclass(frozen=True)
class Setup:
    """A config that has been checked against its environment."""

    config: Config
    config_text: bytes
    signal: StopSignal
    spaces: Spaces | None  # None if only a robot can tell them.
    plan: preflight.Plan | None


def check_config(config: Config, state: dict[str, Any] | None) -> Setup:
    """`state` is the checkpoint to continue from, if any."""
    config = config if state else preflight.inherit_control(config)
    check_process_count(config)
    config_text = dump_config(config)
    signal = StopSignal()  # It saves the caller's handlers, before an environment can replace them.
    saved_spaces = Spaces.from_data(state["spaces"]) if state else None
    factory, spaces = preflight.probe(config, saved_spaces) or (None, saved_spaces)
    if spaces and saved_spaces and (difference := saved_spaces.difference(spaces)):
        raise InputError(f"the environment is not the run's: {difference}")
    plan = preflight.make_plan(config, factory, spaces, state is not None) if spaces else None
    return Setup(config, config_text, signal, spaces, plan)


@contextmanager
def open_attempt(folder: RunFolder, quiet: bool, source_description: bytes | None) -> Iterator[Attempt]:
    with folder.locked() as lock_lost, closing(Console(folder.log, quiet)) as console:
        ledger = Ledger(console.say)
        checkpoints = Checkpoints(folder.checkpoints, partial(ledger.event, "damaged_checkpoints"))
        try:
            yield Attempt(folder, lock_lost, console, ledger, checkpoints, source_description)
        except OSError as error:
            raise RunError(
                f"cannot write to {folder.path}: {error}. Fix that, then resume the run"
            ) from error


def run_attempt(setup: Setup, attempt: Attempt) -> dict[str, Any]:
    config, spaces, signal = setup.config, setup.spaces, setup.signal
    folder, ledger = attempt.folder, attempt.ledger
    has_checkpoint = attempt.state is not None
    with ExitStack() as stack:
        stack.enter_context(signal)
        robots = None
        if config.robot.enabled:
            from distrl.runtime.robots.desk import Robots

            robots = stack.enter_context(closing(Robots(config, folder, ledger, spaces)))
            spaces = spaces or robots.wait_for_spaces(signal)
        if spaces is None:
            raise Interrupted(signal.number or 0)
        plan = setup.plan or preflight.make_plan(config, None, spaces, has_checkpoint)
        start = f" at {ledger.steps:,} steps" if has_checkpoint else ""
        ledger.say(
            f"{'Resuming' if has_checkpoint else 'Training'} {config.agent.name} in {folder.path}{start}"
        )

        runner = stack.enter_context(open_runner(config))
        signal.listen()
        team = stack.enter_context(closing(Team(runner, ledger, config.max_restarts)))
        board = stack.enter_context(closing(TensorBoard(folder.path, ledger.steps)))
        context = Context(config, spaces, folder, ledger, team, signal)
        reporting = Reporting(context, attempt.console, board)
        conductor = Conductor(
            context,
            plan,
            reporting,
            attempt.checkpoints,
            attempt.state,
            robots,
            attempt.previous_config,
            attempt.lock_lost,
        )
        attempt.state = None  # Frees its memory once the conductor has restored it.
        with _apply_config_file(setup, attempt, conductor):
            summary = _conduct(conductor, attempt)
        ledger.say(
            f"Stopped by {summary['stopped_by']} after {ledger.steps:,} steps and {ledger.seconds:.1f} s"
        )
    if signal.number:
        raise Interrupted(signal.number)
    return summary


@contextmanager
def _apply_config_file(setup: Setup, attempt: Attempt, conductor: Conductor) -> Iterator[None]:
    """Write config.yaml. Restore the previous one if the changes are the likely cause of an error."""
    folder, ledger, previous_config = attempt.folder, attempt.ledger, attempt.previous_config
    contents = dict.fromkeys([folder.config_backup, folder.config], setup.config_text)
    if attempt.source_description:
        contents[folder.source_description] = attempt.source_description
    previous_contents = {path: path.read_bytes() for path in contents if path.exists()}
    is_first_use = not folder.checkpoints.exists()
    if previous_config and is_first_use and previous_contents[folder.config] != dump_config(previous_config):
        write_atomically(folder.path / "config.original.yaml", previous_contents[folder.config])
    for path, data in contents.items():
        write_atomically(path, data)
    first_update_count = ledger.updates
    try:
        yield
    except Exception:
        changed_keys = get_changed_keys(previous_config, setup.config) if previous_config else []
        has_changed_agent = any(key.startswith("agent.") for key in changed_keys)
        is_suspect = ledger.updates == first_update_count or (
            has_changed_agent and conductor.learning.has_failed
        )
        if changed_keys and is_suspect and not attempt.lock_lost.is_set():
            with suppress(OSError):
                for path in contents.keys() - previous_contents.keys():
                    path.unlink()
                for path, data in previous_contents.items():
                    write_atomically(path, data)
                ledger.say(f"The run failed, so config.yaml keeps its previous {', '.join(changed_keys)}")
        raise


def _conduct(conductor: Conductor, attempt: Attempt) -> dict[str, Any]:
    summary: dict[str, Any] = {"format": 1, "stopped_by": "error"}
    attempt.folder.summary.unlink(missing_ok=True)
    try:
        conductor.begin()
        summary["stopped_by"] = conductor.run()
    except Interrupted as interruption:
        summary["stopped_by"] = str(interruption)
        raise
    except Exception as error:
        with closing(Console(attempt.folder.log, quiet=True)) as log:  # The caller shows it on the terminal.
            log.say(f"error: {error}")
        raise
    finally:
        summary |= attempt.ledger.get_state() | {
            "device": conductor.learning.device,
            "best": conductor.scoreboard.best,
        }
        if not attempt.lock_lost.is_set():
            with suppress(OSError):  # On a full disk, the first error is the one to show.
                attempt.folder.write_summary(summary)
    return summary
