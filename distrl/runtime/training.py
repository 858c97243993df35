"""`distrl.train` and `distrl.resume`."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError
from distrl.runtime import resuming
from distrl.runtime.attempt import Attempt, check_config, open_attempt, run_attempt
from distrl.runtime.config.loading import get_changed_keys, load_config
from distrl.runtime.config.schema import Config
from distrl.runtime.run_folder import RunFolder


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a path can."""

    path: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    config: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    resume_if_exists: bool = False,
    allow_data_loss: bool = False,
    quiet: bool = False,
) -> Run:
    """Trains from a YAML file, a shipped config's name or a dict, with `overrides` by dotted key.

    Raises InputError for bad settings and RunError for a failure. A signal saves the run, and then raises
    a KeyboardInterrupt.
    """
    settings = load_config(config, overrides)
    name = settings.agent.name.rpartition(":")[2] if isinstance(config, Mapping) else Path(config).stem
    path = Path(out) if out else _unused_folder(name)
    folder = RunFolder(path.absolute())  # An environment may change the working directory.
    source_description = resuming.describe_source(config)
    if resume_if_exists and folder.is_resumable():
        with open_attempt(folder, quiet, source_description) as attempt:
            derive_config = partial(
                resuming.apply_source_edits,
                folder=folder,
                source_description=source_description,
                requested_config=settings,
                overrides=overrides,
            )
            return Run(path, _resume(attempt, derive_config, allow_data_loss))
    _refuse_existing(folder)
    setup = check_config(settings, state=None)
    with open_attempt(folder, quiet, source_description) as attempt:
        _refuse_existing(folder)  # Another process may have come first.
        return Run(path, run_attempt(setup, attempt))


def resume(
    run: str | Path | Run,
    overrides: Mapping[str, Any] | None = None,
    *,
    allow_data_loss: bool = False,
    quiet: bool = False,
) -> Run:
    """Continues a run from its newest valid checkpoint.

    Raises InputError if that would discard replay or start from step 0, unless `allow_data_loss` is true.
    """
    folder = RunFolder(Path(run).absolute())
    if not folder.is_resumable():
        raise InputError(f"{Path(run)} holds no run to resume")
    with open_attempt(folder, quiet, source_description=None) as attempt:
        derive_config = partial(resuming.apply_overrides, overrides=overrides)
        return Run(Path(run), _resume(attempt, derive_config, allow_data_loss))


def _unused_folder(name: str) -> Path:
    path = first = Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
    number = 1
    while path.exists():
        number += 1
        path = Path(f"{first}-{number}")
    return path


def _refuse_existing(folder: RunFolder) -> None:
    if folder.holds_run():
        raise InputError(f"{folder.path} already holds a run: resume it, or choose another folder")


def _resume(
    attempt: Attempt, derive_config: Callable[[Config], Config], allow_data_loss: bool
) -> dict[str, Any]:
    folder, ledger, checkpoints = attempt.folder, attempt.ledger, attempt.checkpoints
    attempt.state = checkpoints.newest_state()
    resuming.repair_config_file(folder, ledger)
    attempt.previous_config = stored_config = resuming.load_stored_config(folder)
    config = derive_config(stored_config)
    resuming.check_fixed_settings(stored_config, attempt.state, config)
    if attempt.state:
        ledger.set_state(attempt.state["ledger"])
        resuming.check_replay_loss(config, checkpoints, allow_data_loss, ledger)
    else:
        if not allow_data_loss:
            is_requeued = attempt.source_description is not None
            resuming.check_start_without_checkpoint(folder, checkpoints, is_requeued)
        ledger.say("There is no checkpoint: training starts from step 0, and saved policies are kept")
    setup = check_config(config, attempt.state)
    if changed_keys := get_changed_keys(stored_config, config):
        ledger.say(f"Changed settings: {', '.join(changed_keys)}")
    return run_attempt(setup, attempt)
