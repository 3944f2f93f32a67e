"""The `squadsense` command.

Each command is a function in a file of this package, and `PANELS` lists them all. A file is imported only when one of
its commands is chosen, so `--help` is quick, and no command pays for another's imports.
"""

import ast
import sys
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Final

import typer
from typer.core import TyperCommand, TyperGroup

from squadsense import __version__
from squadsense.errors import Unavailable, UserError
from squadsense.logs import log_plainly
from squadsense_models.errors import ModelError, StateError

MARKUP: Final = "markdown"


class LazyCommand(TyperCommand):
    """Stands in for the function at `location`, which is "module.function", until the command is chosen."""

    def __init__(self, name: str, location: str) -> None:
        super().__init__(name, rich_markup_mode=MARKUP)
        self._module, self._function = location.split(".")
        del self.help  # so that the property below supplies it

    @cached_property
    def help(self) -> str | None:  # type: ignore[override]
        """The function's docstring. It is read from the source, so that listing the commands imports none of them."""
        return _read_docstrings(self._module)[self._function]

    def load(self) -> Any:
        """Import the function, and return the real command."""
        single = typer.Typer(add_completion=False, rich_markup_mode=MARKUP)
        single.command(self.name)(getattr(import_module(f"{__name__}.{self._module}"), self._function))
        return typer.main.get_command(single)

    def make_context(self, *args: Any, **kwargs: Any) -> Any:
        return self.load().make_context(*args, **kwargs)


@cache
def _read_docstrings(module: str) -> dict[str, str | None]:
    tree = ast.parse(Path(__file__).with_name(f"{module}.py").read_bytes())
    return {node.name: ast.get_docstring(node) for node in tree.body if isinstance(node, ast.FunctionDef)}


def _group(name: str, summary: str, *commands: LazyCommand) -> TyperGroup:
    return TyperGroup(name=name, help=summary, commands=commands, no_args_is_help=True, rich_markup_mode=MARKUP)


PANELS: dict[str, list[LazyCommand | TyperGroup]] = {
    "Try it": [
        LazyCommand("demo", "demo.demo"),
        LazyCommand("replay", "replay.replay"),
        LazyCommand("simulate", "simulate.simulate"),
        LazyCommand("send", "send.send"),
    ],
    "Run it": [
        LazyCommand("serve", "serve.serve"),
        LazyCommand("worker", "serve.worker"),
        LazyCommand("gateway", "serve.gateway"),
        LazyCommand("compile", "compile.compile_models"),
        LazyCommand("status", "operations.status"),
        _group(
            "rejected",
            "List the events that could not be used, and send them again.",
            LazyCommand("list", "operations.list_rejected"),
            LazyCommand("resend", "operations.resend_rejected"),
        ),
        _group(
            "state",
            "Back up, restore and rebuild the styles and players in Redis.",
            LazyCommand("export", "operations.export_state"),
            LazyCommand("import", "operations.import_state"),
            LazyCommand("rebuild", "operations.rebuild_state"),
        ),
    ],
    "Study and train": [
        _group(
            "styles",
            "Find play styles in recorded results, and report on them.",
            LazyCommand("fit", "styles.fit"),
            LazyCommand("report", "styles.report"),
        ),
        _group(
            "formations",
            "Train, adapt and evaluate the formations model.",
            LazyCommand("train", "formations.train"),
            LazyCommand("add-shape", "formations.add_shape"),
            LazyCommand("adapt", "formations.adapt"),
            LazyCommand("distil", "formations.distil"),
            LazyCommand("evaluate", "formations.evaluate"),
            LazyCommand("ablate", "formations.ablate"),
        ),
        _group(
            "tactics",
            "Train, adapt and evaluate the tactics model.",
            LazyCommand("train", "tactics.train"),
            LazyCommand("adapt", "tactics.adapt"),
            LazyCommand("evaluate", "tactics.evaluate"),
        ),
        _group(
            "matches",
            "Learn from past matches, export one, or erase a player.",
            LazyCommand("report", "matches.report"),
            LazyCommand("export", "matches.export"),
            LazyCommand("erase", "matches.erase"),
        ),
    ],
}


class _RootGroup(TyperGroup):
    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        for panel, commands in PANELS.items():
            for command in commands:
                command.rich_help_panel = panel
                self.add_command(command)


app = typer.Typer(
    cls=_RootGroup, no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False, rich_markup_mode=MARKUP
)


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
    """Run the command line. An expected error is printed as one line, with no traceback."""
    log_plainly()
    try:
        app(prog_name="squadsense")
    except (UserError, Unavailable, StateError, ModelError) as error:
        sys.exit(f"squadsense: {error}")
    except OSError as error:
        sys.exit(f"squadsense: {error.filename or 'cannot go on'}: {error.strerror or error}.")
