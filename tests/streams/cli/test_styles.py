import json
from dataclasses import asdict

import pytest
from typer.testing import CliRunner

from squadsense.cli import app
from squadsense.errors import UserError
from squadsense.settings import load_settings
from squadsense.store.connection import open_store
from squadsense.store.players import replace_styles, styles_paused
from squadsense_models.styles import StyleModel
from tests.models.styles.lobby import STYLES, Game, roster

RESULTS = Game().play(roster({name: STYLES[name] for name in ("star", "medic")}, 12), 60)


def styles(*arguments):
    return CliRunner().invoke(app, ["styles", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [json.dumps(asdict(result)) for result in RESULTS]
    (tmp_path / "results.jsonl").write_text("\n".join([*lines, "nonsense"]))
    (tmp_path / "few.jsonl").write_text(lines[0])
    (tmp_path / "junk.jsonl").write_text('{"score": "lots"}')
    return tmp_path


def test_fit_prints_the_hold_out_table_and_saves_a_start_for_the_report(folder):
    done = styles("fit", "results.jsonl", "--save", "start")
    assert "Results: 1,440. Players: 24. Features: 15." in done.stdout
    assert {"mean", "full", "clustered"} <= {line.split()[0] for line in done.stdout.splitlines() if line.strip()}
    assert "Rejected: 1, first at results.jsonl, line 1441" in done.stderr
    assert [style.size for style in StyleModel.load("start").styles()] == [12, 12]

    styles("report", "--snapshot", "start")
    page = (folder / "styles.html").read_text("utf-8")
    assert [style.name in page for style in StyleModel.load("start").styles()] == [True, True]


def test_report_learns_from_files_and_exports_tables(folder):
    styles("report", "results.jsonl", "--out", "page.html", "--csv", "tables", "--player", "star-7")
    assert "star-7" in (folder / "page.html").read_text("utf-8")
    assert len((folder / "tables" / "players.csv").read_text("utf-8").splitlines()) == 25


def test_report_reads_live_redis(folder, redis):
    model, store = StyleModel(), open_store(load_settings(redis=redis.url, prefix="styles-report"))
    model.learn_many(RESULTS)
    with styles_paused(store) as token:
        replace_styles(store, model, token, 0)

    styles("report", "--redis", redis.url, "--prefix", "styles-report", "--csv", "live")
    styles("report", "results.jsonl", "--csv", "learned")
    assert (folder / "live" / "players.csv").read_bytes() == (folder / "learned" / "players.csv").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit missing.jsonl", "no file missing.jsonl"),
        ("fit junk.jsonl", "no match results.*junk.jsonl, line 1"),
        ("fit results.jsonl --ridge 0", "ridge must be"),
        ("fit results.jsonl --save nowhere/start", "no folder nowhere"),
        ("report", "Name some files"),
        ("report few.jsonl", "no styles yet.*score over 100.*styles.min_score"),
        ("report few.jsonl --out .", "is a folder"),
        ("report few.jsonl --player nobody", "'nobody'"),
        ("report few.jsonl --redis redis://127.0.0.1:1", "not both"),
    ],
)
def test_a_mistake_is_told_with_its_cause(arguments, message):
    with pytest.raises(UserError, match=message):
        styles(*arguments.split())
