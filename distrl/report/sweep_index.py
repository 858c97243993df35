"""`sweep.json`, which says what the runs in a sweep's folder are."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from distrl.core.errors import InputError
from distrl.core.files import write_atomically

_FILE = "sweep.json"
_FORMAT = 1


@dataclass(frozen=True)
class Variant:
    """One combination of settings."""

    label: str
    settings: dict[str, str]  # Those that the sweep varies.
    runs: list[str]  # A folder for each seed, within the sweep's.


def is_sweep(folder: Path) -> bool:
    return (folder / _FILE).is_file()


def write(folder: Path, variants: list[Variant], axis: str) -> None:
    """`axis` is what its runs have in common, and so what to draw their curves against."""
    index = {"format": _FORMAT, "axis": axis, "variants": [asdict(variant) for variant in variants]}
    write_atomically(folder / _FILE, json.dumps(index, indent=2).encode() + b"\n")


def read(folder: Path) -> tuple[list[Variant], str]:
    try:
        index = json.loads((folder / _FILE).read_bytes())
        if index["format"] != _FORMAT:
            raise ValueError(f"its format version is {index['format']}, and this distrl reads {_FORMAT}")
        return [Variant(**variant) for variant in index["variants"]], index["axis"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"cannot read {folder / _FILE}: {error}") from error
