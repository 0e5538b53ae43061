"""The entry point: the commands, and how their errors reach the user."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from skerry.coordinator.cli import campaigns, data, factors, mining, models, runs
from skerry.engine.errors import SkerryError

app = typer.Typer(
    help="Find readable formulas that rank and forecast, period by period.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    mining.mine,
    runs.run,
    models.predict,
    runs.score,
    factors.factors,
    models.export,
    data.inspect,
    data.prepare,
    campaigns.campaign,
    campaigns.report,
):
    app.command()(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"skerry {version('skerry')}")
        raise typer.Exit


@app.callback()
def _read_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """The options that come before a command."""


def main() -> None:
    """Run a command. A user's mistake exits with 2 and one message."""
    # Imported objects live until exit, and scanning them for cycles would take a sixth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("skerry")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        app()
    except (SkerryError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
