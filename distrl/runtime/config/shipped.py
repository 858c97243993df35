"""The configs that come with the package."""

import difflib
import os
from pathlib import Path

from distrl.core.errors import InputError

FOLDER = Path(__file__).parents[2] / "configs"


def shipped_configs(folder: Path = FOLDER) -> dict[str, str]:
    """Each name, and the first line of its opening comment."""
    paths = sorted(folder.glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: path.read_text("utf-8").splitlines()[0].lstrip("# ") for path in paths}


def find_config(name_or_path: str | Path) -> Path:
    path = Path(os.path.expanduser(name_or_path))  # noqa: PTH111  # `Path`'s raises for an unknown user.
    if path.is_file():
        return path
    name, names = str(name_or_path).lower(), list(shipped_configs())
    if name in names:
        return FOLDER / f"{name}.yaml"
    if name in shipped_configs(FOLDER / "sweeps"):
        raise InputError(f"{name} is a sweep: run it with distrl sweep")
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"did you mean {close[0]}?" if close else "`distrl configs` lists those"
    raise InputError(f"{name_or_path} is neither a file nor a shipped config: {hint}")


def is_shipped(name_or_path: str | Path) -> bool:
    return find_config(name_or_path).parent == FOLDER
