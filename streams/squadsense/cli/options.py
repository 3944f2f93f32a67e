"""The arguments and options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from squadsense.events import Profile
from squadsense.settings import Device, TacticsMode

_SERVICES, _INPUT, _MODEL = "Services", "Input", "Models"

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="JSON Lines, JSON, CSV, TSV or Parquet. A dash is standard input."),
]
Config = Annotated[
    Path | None, typer.Option("--config", help="A TOML file of settings. SQUADSENSE_CONFIG names one too.")
]

Kafka = Annotated[
    str | None,
    typer.Option("--kafka", metavar="HOST:PORT", help="Brokers, with commas between.", rich_help_panel=_SERVICES),
]
Redis = Annotated[
    str | None,
    typer.Option("--redis", metavar="URL", help="Such as redis://127.0.0.1:6379.", rich_help_panel=_SERVICES),
]
Prefix = Annotated[
    str | None,
    typer.Option("--prefix", help="Begins each topic and Redis key, one for each game.", rich_help_panel=_SERVICES),
]
Host = Annotated[str | None, typer.Option("--host", help="The address to listen on; loopback if not given.")]
Port = Annotated[int | None, typer.Option("--port", help="The port to listen on; 8080 if not given, any if 0.")]

EngineProfile = Annotated[
    Profile | None, typer.Option("--profile", help="The engine, for its axes and units.", rich_help_panel=_INPUT)
]
_Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="FIELD=COLUMN",
        help='Where a field is, as in score="player score" or id=player.id. Repeat it; several may feed roles.',
        rich_help_panel=_INPUT,
    ),
]


def _input(kind: Any, flag: str, metavar: str, about: str) -> Any:
    return Annotated[kind | None, typer.Option(flag, metavar=metavar, help=about, rich_help_panel=_INPUT)]


Reading = dict[str, Any]
"""The settings that `reads_input` has flags for."""
_READING = {
    "profile": EngineProfile,
    "axes": _input(str, "--axes", "x,y", "The ground axes: to the right, and up the map. With x,-y, y runs down it."),
    "units_per_metre": _input(float, "--units-per-metre", "N", "In place of the profile's."),
    "tick_rate": _input(float, "--tick-rate", "N", "Times count frames, N to a second."),
    "column": _Columns,
    "set": _input(list[str], "--set", "FIELD=VALUE", "A field that the input lacks, such as match_id. Repeat it."),
}

Model = Annotated[
    Path | None,
    typer.Option("--model", help="A folder from `formations train`, not the shipped one.", rich_help_panel=_MODEL),
]
TacticsModel = Annotated[
    Path | None,
    typer.Option("--tactics-model", help="A folder from `tactics train` or `adapt`.", rich_help_panel=_MODEL),
]
Tactics = Annotated[
    TacticsMode | None,
    typer.Option(
        "--tactics",
        help="auto starts at a match's first combat event. Only on can warn of its first ambush.",
        rich_help_panel=_MODEL,
    ),
]
Archive = Annotated[
    str | None,
    typer.Option(
        "--archive", metavar="DIR_OR_URL", help="Where past matches are kept, as Parquet.", rich_help_panel=_SERVICES
    ),
]
OnDevice = Annotated[
    Device | None,
    typer.Option("--device", help="auto takes CUDA if torch and a GPU are there.", rich_help_panel=_MODEL),
]


def reads_input(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags that say how to read a game's events, gathered in its parameter `reading`."""

    @wraps(command)
    def gathering(**flags: Any) -> None:
        reading = {name: flags.pop(name) for name in _READING}
        command(reading=reading, **flags)

    own = [parameter for name, parameter in signature(command).parameters.items() if name != "reading"]
    added = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=flag) for name, flag in _READING.items()]
    gathering.__signature__ = Signature(own + added)  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return gathering
