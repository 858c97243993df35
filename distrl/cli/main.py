"""The command's entry point and exit codes."""

import gc
import importlib.metadata
import sys
from typing import Annotated

import typer

from distrl.cli import tools, training
from distrl.core.errors import InputError, RunError

app = typer.Typer(
    help="Train robot policies by reinforcement learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(training.configs)
app.command()(training.train)
app.command()(training.resume)
app.command("eval")(training.evaluate)
app.command("policies")(training.list_policies)
for command in (tools.sweep, tools.plot, tools.record, tools.export):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"distrl {importlib.metadata.version('distrl')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exits with 0 when done, 2 for bad input, 128 + the signal when stopped by one, and otherwise 1."""
    try:
        app(prog_name="distrl")
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # Or Python spends a quarter of a second on garbage as it exits.
