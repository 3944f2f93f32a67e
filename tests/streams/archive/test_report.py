import random
from itertools import product

import duckdb
import pytest

from benchmarks.archive.season import write_season
from squadsense.archive.history_writer import HistoryWriter
from squadsense.archive.report import compare_matches, render_page
from squadsense.archive.storage import Archive
from squadsense.archive.writer import GIVE_UP_S
from squadsense.events.outputs import ResultRow
from tests.game import ambush, end, replay, result, skirmish, squadsense
from tests.test_docs import blocks


def findings(archive, matches, **options):
    write_season(str(archive), matches, **options)
    overall, *parts = compare_matches(Archive(str(archive)), ["map", "mode"]).sections
    clear = [{(f.topic, f.name): f.difference > 0 for f in part.figures if f.is_clear} for part in (overall, *parts)]
    return overall, clear


def test_planted_effects_are_found_overall_and_on_each_map(tmp_path):
    _, (overall, *by_map) = findings(tmp_path, 400, planted=True)
    planted = {("formation use", "wedge"), ("tactic after", "flank"), ("archetype share", "Medic")}
    planted |= {("fight formation", "line")}
    assert planted <= {what for what, helps in overall.items() if helps}
    assert not [what for what in overall if what[0] == "tactic use"]
    assert [found["tactic after", "flank"] for found in by_map] == [True, True]


@pytest.mark.parametrize("seed", range(3))
def test_with_none_planted_none_is_found(tmp_path, seed):
    overall, clear = findings(tmp_path, 150, seed=seed)
    assert sum(figure.margin is not None for figure in overall.figures) > 20
    assert clear == [{}, {}, {}]


def test_what_wins_fights_is_found_in_a_few_dozen_matches(tmp_path):
    _, (overall, *_) = findings(tmp_path, 30, planted=True)
    assert overall["fight formation", "line"]


@pytest.mark.parametrize("newcomers", ["are found later", "never come back"])
def test_players_who_are_not_known_yet_are_no_finding(tmp_path, newcomers):
    """Every side has one player in each role, but the winners' tank is often too new to have an archetype."""
    writer, chance = HistoryWriter(Archive(str(tmp_path), create=True)), random.Random(0)
    for n, won, role in product(range(200), (True, False), ("Tank", "Healer", "Scout")):
        is_new = won and role == "Tank" and n < 190 and chance.random() < 0.5
        player = f"stranger{n}" if is_new and newcomers == "never come back" else f"{role}{won}"
        row = ResultRow(f"{n}{player}", f"m{n}", player, n, 1, None, (), None, None, None, str(won), won, "{}")
        row.archetype_id = row.archetype_name = None if is_new else role
        writer.add_row(row, 0)
    writer.flush(GIVE_UP_S)
    (overall,) = compare_matches(Archive(str(tmp_path)), []).sections
    shares = [figure for figure in overall.figures if figure.topic == "archetype share"]
    assert [figure.difference for figure in shares] == [0, 0, 0]
    assert (shares[0].matches == 200) == (newcomers == "are found later")


def test_the_documented_query_gives_the_shares_on_the_page(tmp_path):
    overall, _ = findings(tmp_path, 5, planted=True)
    (query,) = blocks("docs/reviews.md", "sql")
    shares = {
        (label, won): share for label, won, share in duckdb.sql(query.replace("'archive/", f"'{tmp_path}/")).fetchall()
    }
    on_page = [figure for figure in overall.figures if figure.topic == "formation use"]
    assert len(on_page) == 4
    assert shares == pytest.approx(
        {(f.name, won): share for f in on_page for won, share in ((True, f.one), (False, f.other))}
    )


def test_a_few_matches_cannot_tell_however_large_the_effect(tmp_path):
    overall, _ = findings(tmp_path, 6, planted=True)
    assert {figure.margin for figure in overall.figures} == {None}


def test_the_page_calls_its_figures_associations_and_keeps_a_games_text_as_text(tmp_path):
    maps = {"m1": "<script>a", "m2": "metro"}
    games = [
        [*ambush(id_), result(id_, "b1", team="blue", map=map_), end(id_, winner="blue")] for id_, map_ in maps.items()
    ]
    replay([event for game in games for event in game], "--archive", tmp_path / "archive")
    assert squadsense("matches", "report", tmp_path / "archive", "-o", tmp_path / "page.html").returncode == 0
    page = (tmp_path / "page.html").read_text()
    for words in ("association", "ambush sprung", "Cannot tell: too few matches", "&lt;script&gt;a"):
        assert words in page
    for fault in ("<script", "1 matches", "`", "\N{MINUS SIGN}0.0<", "\N{MINUS SIGN}0.00"):
        assert fault not in page


def test_a_table_that_is_empty_names_what_is_lacking(tmp_path):
    replay([*skirmish(), end(winner="blue")], "--archive", tmp_path, "--tactics", "off")
    page = " ".join(render_page(compare_matches(Archive(str(tmp_path)), [])).split())
    assert "Tactics that winners use:</b> nothing to show. No tactic was found" in page
    assert "1 match, of which 1 has a winner" in page


def test_an_empty_archive_has_a_page_that_says_so(tmp_path):
    Archive(str(tmp_path), create=True)
    assert squadsense("matches", "report", tmp_path, "-o", tmp_path / "page.html").returncode == 0
    assert "nothing to show" in (tmp_path / "page.html").read_text()


def test_a_damaged_file_is_named_without_a_traceback(tmp_path):
    write_season(str(tmp_path), 3)
    file = max(tmp_path.glob("formations/*/*.parquet"), key=lambda path: path.stat().st_size)
    file.write_bytes(file.read_bytes()[:300])
    done = squadsense("matches", "report", tmp_path, "-o", tmp_path / "page.html")
    assert done.returncode
    assert file.name in done.stderr.decode()
    assert b"Traceback" not in done.stderr
