"""Derives a resumed run's config, and rejects a resume that would lose or misread what the run stores."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError
from distrl.core.files import write_atomically
from distrl.runtime.checkpoints import Checkpoints
from distrl.runtime.config import yaml_text
from distrl.runtime.config.loading import export_config, flatten, load_config
from distrl.runtime.config.schema import Config
from distrl.runtime.config.shipped import find_config
from distrl.runtime.ledger import Ledger
from distrl.runtime.run_folder import RunFolder

# What a checkpoint's weights and steps mean depends on these.
_FIXED_ON_RESUME = (
    "agent.name",
    "agent.network.",
    "agent.features.",
    "agent.critics",
    "agent.bounding",
    "agent.observation_scale",
    "agent.optimiser",
    "agent.decentralised",
    "agent.action_levels",
    "agent.state_learning_rate",
    "robot.seed_from",
    "agent.joint_actions",
)
_FLAG = "--allow-data-loss (in Python, allow_data_loss=True)"

FlatSettings = dict[str, Any]  # Values by dotted key.


def get_fixed_settings(config: Config) -> FlatSettings:
    return {key: value for key, value in _flatten_config(config).items() if key.startswith(_FIXED_ON_RESUME)}


def repair_config_file(folder: RunFolder, ledger: Ledger) -> None:
    """Restore a missing or truncated config.yaml from its backup. Any other difference is an edit."""
    backup_text, text = (
        path.read_bytes() if path.exists() else b"" for path in (folder.config_backup, folder.config)
    )
    if backup_text.startswith(text) and backup_text.strip() != text.strip():
        write_atomically(folder.config, backup_text)
        ledger.event("damaged_config", f"{folder.config} was missing or truncated: restored from its backup")


def load_stored_config(folder: RunFolder) -> Config:
    try:
        return load_config(folder.config)
    except InputError as error:
        if folder.config_backup.exists() and folder.config_backup.read_bytes() != folder.config.read_bytes():
            raise InputError(f"{error}\nTo restore the last settings used, delete {folder.config}") from error
        raise


def apply_overrides(stored_config: Config, overrides: Mapping[str, Any] | None) -> Config:
    return load_config(_remove_derived_values(stored_config), overrides)


def describe_source(source: str | Path | Mapping[str, Any]) -> bytes:
    """Return the keys and values that a config file or dict gives, to detect a later edit."""
    entries = flatten(source) if isinstance(source, Mapping) else yaml_text.read_file(find_config(source))
    return json.dumps({key: repr(entry.value) for key, entry in entries.items()}).encode()


def apply_source_edits(
    stored_config: Config,
    folder: RunFolder,
    source_description: bytes,
    requested_config: Config,
    overrides: Mapping[str, Any] | None,
) -> Config:
    """Apply the keys that were edited in the source since its last use, so that earlier overrides stay."""
    current = json.loads(source_description)
    try:
        previous = dict(json.loads(folder.source_description.read_bytes()))
    except (OSError, ValueError, TypeError):  # Release 0.1.0 did not write it.
        previous = current
    edited_keys = [key for key in previous.keys() | current.keys() if previous.get(key) != current.get(key)]

    def is_edited(key: str) -> bool:
        return any(
            f"{key}.".startswith(f"{edited}.") or edited.startswith(f"{key}.") for edited in edited_keys
        )

    stored, requested = _remove_derived_values(stored_config), _flatten_config(requested_config)
    return load_config(
        {key: value for key, value in stored.items() if not is_edited(key)}
        | {key: value for key, value in requested.items() if is_edited(key)},
        overrides,
        warn=lambda _: None,  # Loading `requested_config` has reported the same.
    )


def check_fixed_settings(stored_config: Config, state: dict[str, Any] | None, config: Config) -> None:
    """Compare with the checkpoint's values where it has them, as config.yaml may have been edited."""
    stored, current = get_fixed_settings(stored_config), get_fixed_settings(config)
    # A setting that another release added or removed is in only one of the two copies.
    stored |= {key: value for key, value in (state or {}).get("fixed_settings", {}).items() if key in stored}
    for key in sorted(stored.keys() | current.keys()):
        if stored.get(key) != current.get(key):
            raise InputError(
                f"{key} cannot change in a run: start a new one, with this as agent.teacher.policy"
            )


def check_start_without_checkpoint(folder: RunFolder, checkpoints: Checkpoints, is_requeued: bool) -> None:
    """`is_requeued` marks a scheduler's command, which must survive a kill before the first checkpoint."""
    if checkpoints.has_damage:
        problem = f"every checkpoint in {folder.checkpoints} is damaged"
    elif folder.has_policy() and not (is_requeued and checkpoints.is_before_first()):
        problem = f"{folder.path} has a policy but no checkpoint"
    else:
        return
    raise InputError(
        f"{problem}, so training would start again from step 0. To do so, add {_FLAG}. To continue from "
        f"the policy, train in another directory with agent.start_from={folder.path}"
    )


def check_replay_loss(
    config: Config, checkpoints: Checkpoints, allow_data_loss: bool, ledger: Ledger
) -> None:
    """Without simulator workers nothing is lost, as each checkpoint passes the saved replay on."""
    shards = checkpoints.newest_replay() if config.collect.workers else []
    row_count = sum(shard["store"]["end"] - shard["oldest"] for shard in shards)
    lost_row_count = row_count - config.replay.capacity
    # Each shard's capacity is rounded up, so a full replay may exceed an unchanged total.
    if lost_row_count < len(shards):
        return
    description = (
        f"replay.capacity={config.replay.capacity} discards {lost_row_count:,} of the checkpoint's "
        f"{row_count:,} replay rows"
    )
    if not allow_data_loss:
        raise InputError(f"{description}. To do so, add {_FLAG}")
    ledger.say(description)


def _flatten_config(config: Config) -> FlatSettings:
    return {key: entry.value for key, entry in flatten(export_config(config)).items()}


def _remove_derived_values(config: Config) -> FlatSettings:
    """Omit the defaults that depend on other settings, so that they follow a change of those."""
    derived_keys = config.list_derived_keys()
    return {key: value for key, value in _flatten_config(config).items() if key not in derived_keys}
