"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

Assignments = Annotated[
    list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings to change.", show_default=False)
]
PolicyPath = Annotated[Path, typer.Argument(metavar="RUN|POLICY", help="A run folder or a policy file.")]
ConfigName = Annotated[str, typer.Argument(metavar="CONFIG", help="A YAML file or a shipped config's name.")]


def overrides_from(assignments: list[str] | None) -> dict[str, Any]:
    from distrl.runtime.config.yaml_text import read_assignment

    return dict(map(read_assignment, assignments or []))
