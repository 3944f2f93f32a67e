"""Archives that `replay --tactics on --archive` wrote. They are never written again.

`archive-1` has `ambush()`, a result and an end. `archive-2` has `REUSED`, after which `matches erase` took out b0.
"""

import shutil
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from squadsense.archive.reader import ArchivedMatch, list_matches
from squadsense.archive.report import compare_matches
from squadsense.archive.schema import POSITIONS, TABLES, TACTICS
from squadsense.archive.storage import Archive
from squadsense.events import Reader
from tests.game import ambush, as_lines, end, march, replay, result

FOLDER = Path(__file__).parent / "archive-1"
REUSED = [*ambush(hz=1), result(), end(winner="blue"), *march("line", stop=1), end(winner="red")]


def test_its_match_is_listed_reported_on_and_exported_whole():
    folder = Archive(str(FOLDER))
    assert [(match["match_id"], match["winner"]) for match in list_matches(folder, 10)] == [("m1", "blue")]
    assert {"field map", "sides", "kills"} <= compare_matches(folder, ["map"]).found
    match = ArchivedMatch(folder, "m1")
    assert [spell["phase"] for spell in match.spells(TACTICS) if spell["team"] == "blue"] == ["set", "sprung"]
    assert [mark["label"] for mark in match.marks()] == ["line"]
    assert list(match.events()) == Reader().events(as_lines([*ambush(), end(winner="blue")]))


def test_it_is_indexed_in_place_and_then_knows_its_match_when_it_comes_again(tmp_path):
    copy = shutil.copytree(FOLDER, tmp_path / "copy")
    replay([*ambush(), end(winner="blue"), *ambush("m2", seconds=45)], "--tactics", "on", "--archive", copy)
    assert all((copy / old.relative_to(FOLDER)).read_bytes() == old.read_bytes() for old in FOLDER.rglob("*.parquet"))
    archive = Archive(str(copy))
    assert (archive.format, [match["match_id"] for match in list_matches(archive, 10)]) == (2, ["m2", "m1"])
    assert list(ArchivedMatch(archive, "m1").events()) == list(ArchivedMatch(Archive(str(FOLDER)), "m1").events())
    for table in TABLES:
        assert duckdb.sql(f"FROM '{copy}/{table}/**/*.parquet'").to_arrow_table().num_rows == sum(
            len(archive.read(path)) for path in archive.paths(TABLES[table])
        )


def test_format_2_still_knows_its_matches_and_its_erasure_when_they_come_again(tmp_path):
    copy = shutil.copytree(FOLDER.with_name("archive-2"), tmp_path / "copy")
    before = {path: path.read_bytes() for path in copy.rglob("*.parquet")}
    replay(REUSED, "--tactics", "on", "--archive", copy)
    assert {path: path.read_bytes() for path in copy.rglob("*.parquet")} == before
    matches = [ArchivedMatch(Archive(str(copy)), match_id) for match_id in ("m1", "m1~2")]
    assert [(match.summary["winner"], len(match.rows(POSITIONS))) for match in matches] == [("blue", 483), ("red", 50)]


@pytest.mark.parametrize("root", [FOLDER, FOLDER.with_name("archive-2")])
def test_every_stored_column_is_still_one_of_its_tables(root):
    folder = Archive(str(root))
    for table in TABLES.values():
        for path in folder.paths(table):
            assert all(table.schema.field(field.name).type == field.type for field in pq.read_schema(root / path))
