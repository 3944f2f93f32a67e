import pytest

from benchmarks.archive.season import write_season
from squadsense.archive.report import estimate_sections, summarize_matches
from squadsense.archive.storage import Archive
from tests.game import ambush, end, replay, result, squadsense


def findings(archive, matches, **options):
    write_season(str(archive), matches, **options)
    overall, *parts = estimate_sections(summarize_matches(Archive(str(archive)), ["map", "mode"]))
    clear = [{(f.topic, f.name): f.difference > 0 for f in part.figures if f.is_clear} for part in (overall, *parts)]
    return overall, clear


def test_planted_effects_are_found_overall_and_on_each_map(tmp_path):
    _, (overall, *by_map) = findings(tmp_path, 400, planted=True)
    planted = {("formation use", "wedge"), ("tactic after", "flank"), ("archetype share", "Medic")}
    assert planted <= {what for what, helps in overall.items() if helps}
    assert not [what for what in overall if what[0] == "tactic use"]
    assert [found["tactic after", "flank"] for found in by_map] == [True, True]


@pytest.mark.parametrize("seed", range(3))
def test_with_none_planted_none_is_found(tmp_path, seed):
    overall, clear = findings(tmp_path, 150, seed=seed)
    assert sum(figure.margin is not None for figure in overall.figures) > 20
    assert clear == [{}, {}, {}]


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
    assert "<script" not in page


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
