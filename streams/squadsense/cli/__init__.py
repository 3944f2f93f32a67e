"""The `squadsense` command. Each command imports what is heavy only when it runs, so that --help is quick."""

import sys
from typing import Annotated

import typer

from squadsense import __version__
from squadsense.cli import (
    formations,
    matches,
    operations,
    replay,
    send,
    serving,
    simulate,
    styles,
    tactics,
)
from squadsense.errors import Unavailable, UserError
from squadsense.logs import log_plainly
from squadsense_models.formations import ModelError
from squadsense_models.styles import StateError

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False, rich_markup_mode="markdown"
)

for command in (serving.demo, replay.replay, simulate.simulate, send.send):
    app.command(rich_help_panel="Try it")(command)
for service in (serving.serve, serving.worker, serving.gateway, operations.status):
    app.command(rich_help_panel="Run it")(service)
app.add_typer(operations.rejected, name="rejected", rich_help_panel="Run it")
app.add_typer(operations.state, name="state", rich_help_panel="Run it")
app.add_typer(styles.app, name="styles", rich_help_panel="Study and train")
app.add_typer(formations.app, name="formations", rich_help_panel="Study and train")
app.add_typer(tactics.app, name="tactics", rich_help_panel="Study and train")
app.add_typer(matches.app, name="matches", rich_help_panel="Study and train")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"squadsense {__version__}")
        raise typer.Exit


@app.callback()
def squadsense(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Live squad formations, tactics and player styles from a multiplayer game's telemetry."""


def main() -> None:
    log_plainly()
    try:
        app(prog_name="squadsense")
    except (UserError, Unavailable, StateError, ModelError) as error:
        sys.exit(f"squadsense: {error}")
    except OSError as error:
        sys.exit(f"squadsense: {error.filename or 'cannot go on'}: {error.strerror or error}.")
