"""A config file plus overrides, to a checked `Config` or one clear message."""

import copy
import dataclasses
import difflib
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel, ValidationError

from distrl.acting.env_factory import EnvSettings
from distrl.agents.registry import AGENTS, settings_class
from distrl.core.errors import InputError
from distrl.runtime.config import env_kwargs, yaml_text
from distrl.runtime.config.robot_defaults import get_robot_defaults
from distrl.runtime.config.schema import Config
from distrl.runtime.config.shipped import find_config, is_shipped
from distrl.runtime.config.suggestions import suggest_keys
from distrl.runtime.config.yaml_text import Entry, canonical_key
from distrl.settings import Settings

Entries = dict[str, Entry]

_LOGGER = logging.getLogger("distrl")
STOP_LIMITS = ("stop.steps", "stop.episodes", "stop.seconds")


class _EnvOnly(Settings):
    env: EnvSettings = EnvSettings()


def load_config(
    source: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    warn: Callable[[str], None] = _LOGGER.warning,
) -> Config:
    """`source` is a YAML file, a shipped name or a dict. Keys may be dotted or nested.

    `warn` receives a message for each override that drops other settings of `source`.
    """
    entries = flatten(source) if isinstance(source, Mapping) else yaml_text.read_file(find_config(source))
    # A shipped config without an environment holds only its algorithm's defaults for simulators.
    is_generic = not isinstance(source, Mapping) and is_shipped(source) and "env.id" not in entries
    generic_keys = entries.keys() if is_generic and "robot.listen" not in entries else set()
    override_entries = flatten(overrides or {})
    entries = _overridden(entries, override_entries, warn)
    tree = _nest(entries)
    name = entries.get("agent.name", Entry(None))
    if not isinstance(name.value, str):
        close = difflib.get_close_matches("agent.name", entries, n=1, cutoff=0.8)
        hint = f" ({entries[close[0]].where or 'an override'} has {close[0]})" if close else ""
        raise InputError(f"agent.name should name an algorithm, such as ddpg{hint}")
    tree["agent"]["name"] = name.value if ":" in name.value else name.value.lower()
    try:
        agent_class = settings_class(tree["agent"]["name"])
    except InputError as error:
        raise InputError(_located(name.where, f"agent.name: {error}")) from error
    for field, default in get_robot_defaults(entries, agent_class).items():
        if field not in tree["agent"] or f"agent.{field}" in generic_keys - override_entries.keys():
            tree["agent"][field] = default
    known = [
        *schema_keys(agent_class, "agent."),
        *(k for k in schema_keys(Config) if not k.startswith("agent.")),
    ]
    tree["agent"] = _validated(agent_class, tree["agent"], entries, known, "agent.")
    return _validated(Config, tree, entries, known).completed()


def load_env_settings(stored: Entries, overrides: Mapping[str, Any]) -> EnvSettings:
    """The `env` part of `stored` alone, for commands that do not train."""
    entries = {key: entry for key, entry in stored.items() if key.startswith("env.")}
    entries = _overridden(entries, flatten(overrides), _LOGGER.warning)
    return _validated(_EnvOnly, _nest(entries), entries, list(schema_keys(_EnvOnly))).env


def encode_env_settings(env: EnvSettings) -> dict[str, Any]:
    """`env` as plain data, for a policy's origin. Arguments that msgpack would alter are stored as YAML."""
    data = dataclasses.asdict(env)
    yaml_kwargs = {
        name: env_kwargs.format_kwarg(name, data["kwargs"].pop(name))
        for name, value in env.kwargs.items()
        if not env_kwargs.is_plain(value)
    }
    return data | ({"yaml_kwargs": yaml_kwargs} if yaml_kwargs else {})


def decode_env_settings(data: Mapping[str, Any]) -> Entries:
    """The inverse of `encode_env_settings`, as the entries that `load_env_settings` takes."""
    plain_data = dict(data)
    yaml_kwargs = plain_data.pop("yaml_kwargs", {})
    kwargs = {name: yaml_text.read_value(text, f"env.kwargs.{name}") for name, text in yaml_kwargs.items()}
    return flatten({"env": plain_data}) | flatten(kwargs, "env.kwargs.")


def export_config(config: Config) -> dict[str, Any]:
    """Every setting as a nested dict that `load_config` takes. `env.kwargs` keep their types."""
    without_kwargs = config.model_copy(update={"env": dataclasses.replace(config.env, kwargs={})})
    tree = without_kwargs.model_dump(mode="json", by_alias=True)
    tree["env"]["kwargs"] = dict(config.env.kwargs)
    return tree


def dump_config(config: Config) -> bytes:
    """Raises InputError unless `load_config` can read the result, since a run could not be resumed."""
    sizes = {name: len(env_kwargs.format_kwarg(name, value)) for name, value in config.env.kwargs.items()}
    data = yaml_text.dump(export_config(config))
    try:
        yaml_text.read_entries(data, "config.yaml")
    except InputError as error:
        if not sizes:
            raise
        raise InputError(
            f"env.kwargs.{max(sizes, key=sizes.__getitem__)} is too large to store ({error}): "
            "save it to a file, and pass the file's path"
        ) from error
    return data


def get_changed_keys(before: Config, after: Config) -> list[str]:
    """The dotted keys of the settings that differ, in alphabetical order."""
    old, new = (flatten(export_config(config)) for config in (before, after))
    return sorted(
        key
        for key in (old.keys() | new.keys()) - {"env.kwargs"}
        if key not in old or key not in new or not env_kwargs.is_equivalent(old[key].value, new[key].value)
    )


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Entries:
    if not isinstance(tree, Mapping):
        raise InputError(f"settings should be a dict, such as {{'seed': 1}} (got {tree!r:.60})")
    entries: Entries = {}
    for name, value in tree.items():
        key = canonical_key(f"{prefix}{name}")
        if yaml_text.is_kwarg(key):
            is_other_path = isinstance(value, os.PathLike) and not isinstance(value, Path)  # Such as a Run.
            entries[key] = Entry(os.fspath(value) if is_other_path else value)
        elif isinstance(value, Mapping) and value:
            entries |= flatten(value, f"{key}.")
        elif isinstance(value, np.ndarray | np.generic):
            entries[key] = Entry(value.tolist())
        else:
            entries[key] = Entry(os.fspath(value) if isinstance(value, os.PathLike) else value)
    return entries


def schema_keys(schema: Any, prefix: str = "") -> Iterator[str]:
    """The dotted key of every setting in a settings class."""
    if dataclasses.is_dataclass(schema):
        yield from (prefix + field.name for field in dataclasses.fields(schema))
        return
    for name, field in schema.model_fields.items():
        kinds = [kind for kind in (field.annotation, *get_args(field.annotation)) if isinstance(kind, type)]
        groups = [kind for kind in kinds if dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields")]
        yield from schema_keys(groups[0], f"{prefix}{name}.") if groups else [prefix + (field.alias or name)]


def _overridden(entries: Entries, overrides: Entries, warn: Callable[[str], None]) -> Entries:
    replaced = tuple(f"{key}." for key in overrides)
    kept = {key: entry for key, entry in entries.items() if not f"{key}.".startswith(replaced)}

    def drop_group(prefix: str, cause: str) -> None:
        dropped = {key: kept.pop(key).value for key in list(kept) if key.startswith(prefix)}
        if keys := [key for key, value in dropped.items() if value is not None]:
            warn(f"Overriding {cause} drops the config's {', '.join(keys)}")

    # A limit sets the length of the run. `stop.return` may never be reached, so it keeps the limits.
    if limits := [key for key in STOP_LIMITS if overrides.get(key, Entry(None)).value is not None]:
        drop_group("stop.", limits[0])
    old_id, new_id = (source.get("env.id", Entry(None)).value for source in (entries, overrides))
    if old_id and "env.id" in overrides and str(old_id).lower() != str(new_id).lower():
        drop_group("env.kwargs.", "env.id")  # They were meant for the other environment.
    return kept | overrides


def _nest(entries: Entries) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    # A mapping comes before the dotted keys that change its items.
    for key in sorted(
        entries, key=lambda key: sum(key[:i] in entries for i, c in enumerate(key) if c == ".")
    ):
        entry, branch = entries[key], tree
        *groups, name = key.split(".")
        for depth, text in enumerate(groups):
            group = _match_key(branch, text, depth)
            inner = branch.get(group)
            if inner is None or isinstance(inner, dict):
                branch[group] = copy.copy(inner or {})  # It may be the caller's own.
            branch = branch[group]
            if not isinstance(branch, dict):
                raise InputError(_located(entry.where, f"{key}: {group} is already given a single value"))
        is_empty_group = entry.value is None and key in (*Config.model_fields, "env.kwargs")
        if not is_empty_group:
            branch[_match_key(branch, name, len(groups))] = entry.value
    return tree


def _match_key(mapping: dict[Any, Any], text: str, depth: int) -> Any:
    """The key of `mapping` that a segment of a dotted key names: `env.kwargs.gains.1` is `gains[1]`."""
    is_inside_kwarg = depth > 2
    return int(text) if is_inside_kwarg and text not in mapping and re.fullmatch(r"-?\d+", text) else text


def _validated[Schema: BaseModel](
    schema: type[Schema], tree: Any, entries: Entries, known: list[str], prefix: str = ""
) -> Schema:
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        problems = dict(_problem(detail, entries, known, prefix) for detail in error.errors())
        raise InputError("\n".join(problems.values())) from None


def _problem(detail: Any, entries: Entries, known: list[str], prefix: str) -> tuple[str, str]:
    """The key at fault, and what is wrong with it."""
    key = (prefix + ".".join(map(str, detail["loc"]))).rstrip(".")
    # Pydantic's location goes on into list items and the members of unions.
    key = next((given for given in entries if f"{key}.".startswith(f"{given}.")), key)
    given = next((given for given in entries if f"{given}.".startswith(f"{key}.")), key)
    entry = entries.get(given, Entry(None))
    if detail["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return key, _located(entry.where, f"unknown key {given}{_suggestion(given, known)}")
    message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if detail["type"] in ("model_type", "dataclass_type"):
        message = f"should be a group of settings, such as {next(k for k in known if k.startswith(key))}"
    if detail["type"] == "tuple_type":
        message = "should be a list in brackets, such as [a, b]"
    if detail["type"] == "string_type" and isinstance(entry.value, int | float):
        message = "should be text: put it in quotes"
    found = f" (got {entry.value!r:.60})" if key in entries else ""
    return key, _located(entry.where, f"{key}: {message}{found}" if key else message)


def _suggestion(key: str, known: list[str]) -> str:
    if suggested_keys := suggest_keys(key, known):
        return f": did you mean {' or '.join(suggested_keys)}?"
    if key.startswith("agent.") and "agent.name" in known:
        names = [name for name in AGENTS if key in schema_keys(settings_class(name), "agent.")]
        return f": it is a setting only of {', '.join(names)}" if names else ""
    return ""


def _located(where: str, message: str) -> str:
    return f"{where}: {message}" if where else message
