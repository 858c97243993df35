"""`distrl.evaluate`."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from distrl.acting.env_factory import EnvFactory
from distrl.acting.evaluator import Evaluator, evaluation_width
from distrl.core.errors import InputError
from distrl.core.snapshot import Snapshot
from distrl.runtime.config import yaml_text
from distrl.runtime.config.loading import decode_env_settings, flatten, load_env_settings
from distrl.runtime.run_folder import RunFolder

_ORDINARY_ENVS = 16
_MAX_EPISODES = 10_000_000
_MAX_ENVS = 100_000
_EVAL_KEYS = ("eval.envs", "eval.max_episode_steps")


def open_policy(path: str | Path, overrides: Mapping[str, Any] | None = None) -> tuple[Snapshot, EnvFactory]:
    """A run's or a file's policy, and the environment that it was trained in, with `env.` overrides."""
    path, overrides = Path(path), overrides or {}
    snapshot = Snapshot.load(path)
    if _has_config(path):
        stored = yaml_text.read_file(RunFolder(path).config)
    else:
        stored = decode_env_settings(snapshot.origin.get("env", {}))
        env_id = str(stored["env.id"].value) if "env.id" in stored else ""
        # A policy file may come from anyone, and the name of a module in it would be code to run.
        if ":" in env_id and "env.id" not in flatten(overrides):
            raise InputError(f"{path} was trained in {env_id}: to import and run that, add env.id={env_id}")
    settings = load_env_settings(stored, overrides)
    if "env.max_change" in flatten(overrides):  # Otherwise the policy's own limit applies.
        unlimited = replace(snapshot.spaces, actions=replace(snapshot.spaces.actions, max_change=None))
        snapshot = replace(snapshot, spaces=settings.apply_control(unlimited))
    return snapshot, EnvFactory.create_in_scope(settings)


def evaluate(
    path: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    max_episode_steps: int | None = None,
) -> dict[str, Any]:
    """Scores a run's best policy, or a policy file, without exploration."""
    _check_integer("episodes", episodes, 1, _MAX_EPISODES)
    _check_integer("seed", seed, 0)
    env_overrides = {key: entry.value for key, entry in flatten(overrides or {}).items()}
    given = {key: env_overrides.pop(key) for key in _EVAL_KEYS if key in env_overrides}
    stored = _read_eval_settings(Path(path))
    snapshot, factory = open_policy(path, env_overrides)
    if factory.name != snapshot.origin.get("env", {}).get("id"):
        stored.pop("eval.max_episode_steps", None)  # It was chosen for the other environment.
    settings = stored | given
    if max_episode_steps is None:
        max_episode_steps = settings.get("eval.max_episode_steps")
    if max_episode_steps is not None:
        _check_integer("max_episode_steps", max_episode_steps, 1)
    if (env_count := settings.get("eval.envs")) is not None:
        _check_integer("eval.envs", env_count, 1, _MAX_ENVS)
    default_count = (
        1 if factory.settings.isolate else min(_ORDINARY_ENVS, settings.get("collect.envs") or math.inf)
    )
    envs = evaluation_width(factory, episodes, int(default_count), env_count)
    with threadpool_limits(1), closing(Evaluator(factory, envs, 0, max_episode_steps)) as evaluator:
        evaluator.begin(snapshot, episodes, seed)
        scores = evaluator.advance()
    assert scores
    return scores


def _has_config(path: Path) -> bool:
    return path.is_dir() and RunFolder(path).config.exists()


def _read_eval_settings(path: Path) -> dict[str, Any]:
    """The run's limits on episode length and on simultaneous instances, by dotted key."""
    if _has_config(path):
        entries = yaml_text.read_file(RunFolder(path).config)
        return {key: entries[key].value for key in (*_EVAL_KEYS, "collect.envs") if key in entries}
    stored = Snapshot.load(path).origin.get("eval", {})
    return {"collect.envs" if name == "collect_envs" else f"eval.{name}": stored[name] for name in stored}


def _check_integer(name: str, value: Any, minimum: int, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        limit = f" and at most {maximum:,}" if maximum < math.inf else ""
        raise InputError(f"{name} ({value!r}) should be an integer of at least {minimum}{limit}")
