"""The flags that commands share, and the decorators that give a command the flags of its settings."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from squadsense.events import Profile
from squadsense.settings import Device, TacticsMode, load_settings

Command = Callable[..., None]

_SERVICES, _INPUT, _MODELS = "Services", "Input", "Models"

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Recordings, JSON, tables, or folders of them. A dash is standard input."),
]
OutFile = Annotated[Path | None, typer.Option("--out", "-o", help="A file, or .gz, not standard output.")]
OutPage = Annotated[Path, typer.Option("--out", "-o", help="The page to write.")]
Archive = Annotated[
    str | None,
    typer.Option(
        "--archive", metavar="DIR_OR_URL", help="Where past matches are kept, as Parquet.", rich_help_panel=_SERVICES
    ),
]
OutFolder = Annotated[Path, typer.Option(help="The folder to write the model to.")]
TestFiles = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Labelled ticks to score before and after, and not learn from. Repeat for more."),
]
Resume = Annotated[bool, typer.Option("--resume", help="Carry on from the checkpoint in --out.")]
Sheet = Annotated[Path, typer.Option(help="Where to draw the mistakes: a PNG, SVG or PDF.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads for torch.", show_default="every core")]
Seed = Annotated[int, typer.Option(min=0, max=2**32, help="The same seed gives the same result on one machine.")]
Steps = Annotated[int, typer.Option(min=1, help="Batches to train on.")]


def _flag(kind: Any, name: str, about: str, panel: str | None = None, metavar: str | None = None) -> Any:
    option = typer.Option(name, metavar=metavar, help=about, rich_help_panel=panel, case_sensitive=False)
    return Annotated[kind | None, option]


FLAGS = {
    "host": _flag(str, "--host", "The address to listen on; loopback if not given."),
    "port": _flag(int, "--port", "The port to listen on; 8080 if not given, any if 0."),
    "metrics_port": _flag(int, "--port", "For /metrics and the probes; 9101, 9102 or 9103, by its kind, if free."),
    "config": _flag(Path, "--config", "A TOML file of settings. SQUADSENSE_CONFIG names one too."),
    "kafka": _flag(str, "--kafka", "Brokers, with commas between.", _SERVICES, "HOST:PORT"),
    "redis": _flag(str, "--redis", "Such as redis://127.0.0.1:6379.", _SERVICES, "URL"),
    "prefix": _flag(str, "--prefix", "Begins each topic and Redis key, one for each game.", _SERVICES),
    "archive": Archive,
    "model": _flag(Path, "--model", "A folder from `formations learn`, `adapt`, `add-shape` or `train`.", _MODELS),
    "device": _flag(Device, "--device", "auto takes CUDA if torch and a GPU are there.", _MODELS),
    "tactics": _flag(
        TacticsMode,
        "--tactics",
        "auto starts at a match's first combat event. Only on can warn of its first ambush.",
        _MODELS,
    ),
    "tactics_model": _flag(Path, "--tactics-model", "A folder from `tactics train` or `adapt`.", _MODELS),
    "fights_model": _flag(Path, "--fights-model", "A folder from `fights learn`.", _MODELS),
    "profile": _flag(Profile, "--profile", "The engine, for its axes and units.", _INPUT),
    "axes": _flag(
        str, "--axes", "The ground axes: to the right, and up the map. With x,-y, y runs down it.", _INPUT, "x,y"
    ),
    "units_per_metre": _flag(float, "--units-per-metre", "In place of the profile's.", _INPUT, "N"),
    "tick_rate": _flag(float, "--tick-rate", "Times count frames, N to a second.", _INPUT, "N"),
    "column": _flag(
        list[str],
        "--column",
        'Where a field is, as in score="player score" or id=player.id. Repeat it; several may feed roles.',
        _INPUT,
        "FIELD=COLUMN",
    ),
    "set": _flag(
        list[str], "--set", "A field that the input lacks, such as match_id. Repeat it.", _INPUT, "FIELD=VALUE"
    ),
}
"""Each flag's type and help, by the name of its setting."""

SERVICES = "kafka", "redis", "prefix"
MODELS = "model", "device", "tactics", "tactics_model", "fights_model"
INPUT = "profile", "axes", "units_per_metre", "tick_rate", "column", "set"


def with_settings(*names: str, **own_flags: Any) -> Callable[[Command], Command]:
    """Give a command `--config` and the flags of the named settings, and pass it the loaded `settings`.

    `own_flags` are for settings whose flag differs from the one in `FLAGS`.
    """
    flags = own_flags | {name: FLAGS[name] for name in names}
    return lambda command: _replace_parameter(command, "settings", flags, load_settings)


def with_flags(*names: str) -> Callable[[Command], Command]:
    """Like `with_settings`, but pass the dict `flags`, for a command that must know which flags were given."""
    return lambda command: _replace_parameter(command, "flags", {name: FLAGS[name] for name in names}, dict)


def _replace_parameter(command: Command, name: str, flags: dict[str, Any], combine: Callable[..., object]) -> Command:
    """Show Typer the flags in place of one parameter, which then receives `combine(**flags_that_were_given)`."""

    @wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {flag: value for flag in (*flags, "config") if (value := arguments.pop(flag)) is not None}
        command(**arguments, **{name: combine(**given)})

    def declare(flag: str, annotation: Any) -> Parameter:
        return Parameter(flag, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    parameters = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in signature(command).parameters.values()]
    at = [each.name for each in parameters].index(name)
    parameters[at : at + 1] = [declare(*flag) for flag in flags.items()]
    parameters.append(declare("config", FLAGS["config"]))
    wrapper.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper
