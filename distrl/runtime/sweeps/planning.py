"""From a grid to its runs, each checked before any is started."""

import logging
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError, RunError
from distrl.report.sweep_index import Variant
from distrl.runtime import preflight
from distrl.runtime.config.loading import dump_config, export_config, get_changed_keys, load_config
from distrl.runtime.config.schema import Config
from distrl.runtime.config.yaml_text import format_value
from distrl.runtime.run_folder import RunFolder
from distrl.runtime.sweeps.grid import Grid

_LONGEST_NAME = 100


@dataclass(frozen=True)
class Trial:
    """One run of a sweep."""

    settings: dict[str, Any]  # A whole config. As plain data, it travels safely to the run's process.
    folder: Path
    episodes: int  # To test its policy on.

    @property
    def name(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"


def plan(grid: Grid, out: Path, episodes: int) -> list[tuple[Variant, list[Trial]]]:
    planned, probed = [], {}
    names = _short_names(grid.varied)
    counts = {key: Counter(map(_shown, grid.values[key])) for key in names}
    warn_once = cache(logging.getLogger("distrl").warning)
    directories: set[Path] = set()
    for combination in grid.combinations():
        shown = {name: _format_distinctly(combination[key], counts[key]) for key, name in names.items()}
        label = " ".join(f"{name}={value}" for name, value in shown.items())
        with _blamed_on(label):
            # A sweep fills the cores with whole runs, so each stays in one process and repeats exactly.
            config = load_config(grid.config, combination | {"runner": "local"}, warn_once)
            dump_config(config)
            _refuse_unsuitable(config)
            if (environment := repr((config.env, config.device))) not in probed:
                probed[environment] = preflight.probe(config)
            if found := probed[environment]:
                preflight.make_plan(config, *found, False)
        folder = out / _folder_name(label or Path(grid.config).stem)
        if folder in directories:  # The labels "a b" and "a,b" have the same name.
            folder = folder.with_name(f"{folder.name}_{zlib.crc32(ascii(combination).encode()):08x}")
        directories.add(folder)
        settings = export_config(config)
        trials = [
            Trial(settings | {"seed": seed}, folder / f"seed-{seed}", episodes)
            for seed in range(config.seed, config.seed + grid.seeds)
        ]
        for trial in trials:
            _refuse_other_settings(trial, config)
        planned.append((Variant(label or Path(grid.config).stem, shown, [t.name for t in trials]), trials))
    return planned


@contextmanager
def _blamed_on(label: str) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        raise type(error)(f"with {label}: {error}" if label else str(error)) from error


def _refuse_unsuitable(config: Config) -> None:
    if config.robot.listen:
        raise InputError("a sweep trains in simulators only: set robot.listen=null")
    if all(limit is None for _, limit in config.stop):
        raise InputError("nothing would end a run: set stop.steps, stop.episodes or stop.seconds")


def _refuse_other_settings(trial: Trial, config: Config) -> None:
    if (stored := RunFolder(trial.folder).config).exists():
        keys = get_changed_keys(
            load_config(stored), config.model_copy(update={"seed": trial.settings["seed"]})
        )
        if keys:
            key = min(keys, key=lambda key: not key.startswith("stop."))  # Other defaults depend on the stop.
            raise InputError(f"{trial.folder} was trained with another {key}: choose another --out")


def _short_names(keys: list[str]) -> dict[str, str]:
    """The last word of each key, unless that is ambiguous."""
    last = [key.rpartition(".")[2] for key in keys]
    return {key: word if last.count(word) == 1 else key for key, word in zip(keys, last, strict=True)}


def _format_distinctly(value: Any, label_counts: Counter[str]) -> str:
    """Text is quoted only if it would look like another value of its key, as "1" would look like 1."""
    return format_value(value) if label_counts[_shown(value)] > 1 else _shown(value)


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_shown, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _folder_name(label: str) -> str:
    """It needs no quoting, and depends on nothing but the label, so that a sweep can gain values later."""
    name = re.sub(r"[^\w.=+,-]+", "_", label.replace(" ", ",")).strip("_.-")[:_LONGEST_NAME]
    # Some file systems ignore letter case.
    is_faithful = name == label.replace(" ", ",").lower()
    return name if is_faithful else f"{name}_{zlib.crc32(label.encode(errors='replace')):08x}"
