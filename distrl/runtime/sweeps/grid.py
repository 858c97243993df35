"""What a sweep varies, as typed on a command line or kept in a file."""

import difflib
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError
from distrl.runtime.config import shipped, yaml_text
from distrl.runtime.config.loading import STOP_LIMITS

SHIPPED = shipped.FOLDER / "sweeps"
DEFAULT_SEEDS = 3
MAX_RUNS = 10_000
_FORMAT = 1


@dataclass(frozen=True)
class Grid:
    """Every combination of `values` is trained from `config`, once for each of `seeds`. The keys in
    `together` are not combined: they take their first values together, then their second ones, and so on."""

    config: str
    values: dict[str, list[Any]] = field(default_factory=dict)
    seeds: int = DEFAULT_SEEDS
    together: tuple[str, ...] = ()

    @property
    def varied(self) -> list[str]:
        """The keys that tell the combinations apart."""
        return [keys[0] for keys in self._axes if len(self.values[keys[0]]) > 1]

    @property
    def _axes(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(self.together if key in self.together else (key,) for key in self.values))

    def combinations(self) -> Iterator[dict[str, Any]]:
        if type(self.seeds) is not int or self.seeds < 1:
            raise InputError(f"seeds should be a whole number, 1 or more (got {self.seeds!r})")
        lengths = {len(self.values.get(key, ())) for key in self.together}
        if len(lengths) > 1 or 0 in lengths:
            raise InputError(f"{', '.join(self.together)} go together, so each needs equally many values")
        leading = {keys[0]: self.values[keys[0]] for keys in self._axes}
        if (runs := self.seeds * math.prod(map(len, leading.values()))) > MAX_RUNS:
            raise InputError(f"this sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}")
        for key, values in leading.items():
            if not values or len(set(map(repr, values))) < len(values):
                raise InputError(f"{key} should list one or more values, each once (got {values!r:.80})")
        for key in ("seed", "runner"):
            if len(self.values.get(key, ())) > 1:
                raise InputError(
                    f"{key} takes one value in a sweep. --seeds N trains N seeds, from `seed` up"
                )
        for places in product(*(range(len(values)) for values in leading.values())):
            yield {
                key: self.values[key][n] for keys, n in zip(self._axes, places, strict=True) for key in keys
            }


def read_grid(source: str, assignments: Sequence[str], seeds: int | None = None) -> Grid:
    """`source` is a config or a sweep, as a file or a shipped name. Assignments are `key=a,b,c`."""
    grid, typed = _read_source(source), {}
    for text in assignments:
        key, values = _read_values(text)
        if key in typed:
            raise InputError(f"{key} is given twice: list its values once, as {key}=a,b,c")
        typed[key] = values
    stops_anew = any(key in STOP_LIMITS and values != [None] for key, values in typed.items())
    kept = {
        key: values for key, values in grid.values.items() if not (stops_anew and key.startswith("stop."))
    }
    return replace(grid, values=kept | typed, seeds=grid.seeds if seeds is None else seeds)


def _read_source(source: str) -> Grid:
    names = [path.stem for path in SHIPPED.glob("*.yaml")]
    if source.lower() in names and not Path(source).is_file():
        path = SHIPPED / f"{source.lower()}.yaml"
    else:
        try:
            path = shipped.find_config(source)
        except InputError:
            for close in difflib.get_close_matches(source.lower(), names, n=1, cutoff=0.85):
                raise InputError(f"{source} is not a shipped sweep: did you mean {close}?") from None
            raise
    given = {key: entry.value for key, entry in yaml_text.read_file(path).items()}
    if "sweep" not in given and not given.keys() & {"seeds", "together"}:
        return Grid(source)
    if not given.get("sweep"):
        raise InputError(f"{path} should name the config to vary, as in `sweep: pendulum-ddpg`")
    if given.pop("format", _FORMAT) != _FORMAT:
        raise InputError(f"{path} has another format version: this distrl reads {_FORMAT}")
    config, seeds = str(given.pop("sweep")), given.pop("seeds", DEFAULT_SEEDS)
    seeds = int(seeds) if isinstance(seeds, str) and seeds.isdecimal() else seeds
    beside = path.parent / config
    values = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
    together = tuple(dict.fromkeys(yaml_text.canonical_key(str(key)) for key in values.pop("together", ())))
    return Grid(str(beside) if beside.is_file() else config, values, seeds, together)


def _read_values(text: str) -> tuple[str, list[Any]]:
    """Commas inside brackets or quotes belong to a value. An apostrophe inside a word opens no quote."""
    key = yaml_text.read_assignment(text.partition("=")[0] + "=" * ("=" in text))[0]
    pieces, depth = [""], 0
    for token in re.findall(r"""(?<!\w)(?:'[^']*'|"[^"]*")|.""", text.partition("=")[2], re.S):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    if depth and "," in text:
        raise InputError(f"{text!r} has unbalanced brackets: put a value that contains one in quotes")
    if not all(piece.strip() for piece in pieces):
        raise InputError(f"{text!r} has an empty value: write null for none")
    return yaml_text.canonical_key(key), [yaml_text.read_assignment(f"{key}={p.strip()}")[1] for p in pieces]
