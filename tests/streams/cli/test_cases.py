"""Inputs after public bug reports: each gives its clean form's events, or a message that names the cause."""

import csv
import re
import shlex

import pytest
from typer.testing import CliRunner

from squadsense.cli import app
from tests.conftest import SHARED_DATA
from tests.game import from_lines

ROWS = [
    row | {"file": table.with_name(row["file"])}
    for table in sorted(SHARED_DATA.parent.glob("cases*/cases.tsv"))
    for row in csv.DictReader(table.read_text().splitlines(), delimiter="\t")
]

COMPARED = ("type", "squad_id", "player_id", "label", "rule", "state", "expected_log_score", "surprise")


def replayed(file, *flags):
    """What the events say, their times, and all that the user is told besides."""
    done = CliRunner().invoke(app, ["replay", str(file), *flags])
    events = from_lines(done.stdout)
    rejections = [event["reason"] for event in events if event["type"] == "rejected"]
    said = [tuple(map(event.get, COMPARED)) for event in events]
    return said, [event.get("ts") for event in events], [*rejections, str(done.exception or "")]


@pytest.mark.skipif(not ROWS, reason="the cases are not in ../shared/cases")
@pytest.mark.parametrize("case", ROWS or [None], ids=lambda case: case and case["file"].name)
def test_it_is_read_rightly_or_the_cause_is_named(case, caplog):
    file = case["file"]
    said, times, messages = replayed(file, *shlex.split(case["flags"]))
    told = " ".join([*caplog.messages, *messages]).replace(str(file), "").strip()
    expected, expected_times, _ = replayed(file.with_suffix(".clean.jsonl"))
    assert expected
    if not (case["or_names"] and re.search(case["or_names"], told, re.IGNORECASE)):
        assert said == expected
        assert times == pytest.approx(expected_times, abs=0.3)
        assert not told
