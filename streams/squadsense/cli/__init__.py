"""The `squadsense` command.

Each command is a function in a file of this package, and `PANELS` lists them all. A file is imported only when one of
its commands is chosen, so `--help` is quick, and no command pays for another's imports.
"""

import ast
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Final

import typer
from typer.core import TyperCommand, TyperGroup

from squadsense import __version__

MARKUP: Final = "markdown"


class LazyCommand(TyperCommand):
    """Stands in for a function until its command is chosen. `add_shape` is `add-shape`, and `import_` is `import`."""

    def __init__(self, module: str, function: str) -> None:
        super().__init__(function.rstrip("_").replace("_", "-"), rich_markup_mode=MARKUP)
        self._module, self._function = module, function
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


def _group(module: str, summary: str, functions: str) -> TyperGroup:
    commands = [LazyCommand(module, function) for function in functions.split()]
    return TyperGroup(name=module, help=summary, commands=commands, no_args_is_help=True, rich_markup_mode=MARKUP)


PANELS: dict[str, list[LazyCommand | TyperGroup]] = {
    "Try it": [LazyCommand(name.rstrip("_"), name) for name in ("open_", "demo", "replay", "simulate", "send")],
    "Run it": [
        *(LazyCommand("serve", name) for name in ("serve", "worker", "gateway")),
        LazyCommand("compile", "compile_"),
        LazyCommand("status", "status"),
        _group("rejected", "List the events that could not be used, and send them again.", "list_ resend"),
        _group("state", "Back up, restore and rebuild the styles and players in Redis.", "export import_ rebuild"),
    ],
    "Study and train": [
        _group("styles", "Find play styles in recorded results, and report on them.", "fit report"),
        _group(
            "formations",
            "Learn your game's formations, and train and evaluate the model.",
            "learn evaluate adapt add_shape train distil ablate",
        ),
        _group("tactics", "Train, adapt and evaluate the tactics model.", "train adapt evaluate"),
        _group("fights", "Fit the forecast of fights to your game, and score it.", "learn evaluate"),
        _group(
            "matches", "Review or export a match, learn from many, or erase a player.", "review report export erase"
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
