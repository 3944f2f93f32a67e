"""What holds for every command: how little is imported to start, and how errors are shown."""

import subprocess
import sys

import pytest
from typer.core import TyperGroup

from squadsense.cli import PANELS
from tests.game import as_lines, march, result, squadsense

COMMANDS = [command for panel in PANELS.values() for command in panel]
GROUPS = [command for command in COMMANDS if isinstance(command, TyperGroup)]
LEAVES = [leaf for command in COMMANDS for leaf in (command.commands.values() if command in GROUPS else [command])]

PRINT_MODULES_AT_EXIT = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from squadsense.__main__ import main
main()
"""


def imported_by(*arguments, input=b""):
    command = [sys.executable, "-c", PRINT_MODULES_AT_EXIT, *arguments]
    return set(subprocess.run(command, input=input, capture_output=True, check=True).stderr.decode().split())


@pytest.mark.parametrize("line", ["--help", "--version", *(f"{group.name} --help" for group in GROUPS)])
def test_listing_the_commands_imports_nothing_heavy(line):
    modules = imported_by(*line.split())
    assert "squadsense.cli" in modules
    # Typer itself loads the core of pydantic to read any flag, so it is the settings that must stay out.
    assert not modules & {"numpy", "numba", "msgspec", "pydantic_settings", "squadsense.events", "squadsense.settings"}


@pytest.mark.parametrize(
    ("events", "needed", "unneeded"),
    [(march("wedge"), "formations", "styles"), ([result()], "styles", "formations")],
    ids=["ticks", "results"],
)
def test_replay_imports_only_what_its_input_needs(events, needed, unneeded):
    modules = imported_by("replay", "-", input=as_lines(events))
    assert f"squadsense_models.{needed}.model" in modules
    assert f"squadsense_models.{unneeded}.model" not in modules
    assert not modules & {"aiokafka", "confluent_kafka", "faust", "fastapi", "pyarrow"}


@pytest.mark.parametrize("command", LEAVES, ids=lambda command: command.name)
def test_each_listed_command_loads_and_has_the_help_that_is_listed(command):
    assert command.help
    assert command.load().help == command.help


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("replay nowhere.jsonl", "There is no file nowhere.jsonl"),
        ("replay - --column score", "FIELD=COLUMN"),
        ("replay - --model nowhere", "nowhere"),
        ("replay - --tactics-model nowhere", "nowhere"),
        ("replay - --warm-start nowhere", "nowhere"),
        ("replay - --config nowhere.toml", "Cannot read the settings file"),
        ("send - --kafka {closed}", "make up"),
        ("worker styles --port 0 --redis redis://:hunter2@{closed}", "--redis URL"),
        ("worker styles --port 0 --redis {closed}", "redis://HOST:6379"),
        ("send - --gateway http://{closed}x", "--gateway takes a URL"),
        ("gateway --host 0.0.0.0", "without an API key"),
    ],
)
def test_an_error_names_its_fix_and_shows_no_traceback(arguments, fix, closed_address):
    done = squadsense(*arguments.format(closed=closed_address).split())
    assert done.returncode == 1
    assert fix in done.stderr.decode()
    assert b"Traceback" not in done.stderr
    assert b"hunter2" not in done.stderr
