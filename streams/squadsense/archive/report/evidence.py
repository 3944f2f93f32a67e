"""From the archive to a few sums for each match, which is the unit that the report resamples.

DuckDB does the work within a fixed amount of memory, by the statements in `evidence.sql`. Positions are never read.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive.folder import Folder
from squadsense.archive.tables import COMBAT, TABLES, Table
from squadsense_models.tables import database

_SPELL = ["match_id", "round", "team", "squad_id", "label", "start_ts", "end_ts"]
_GROUPS = ["style_id", "style_name", "archetype_id", "archetype_name"]
_COLUMNS = {
    "matches": ["match_id", "winner", "rounds"],
    "formations": [*_SPELL, "members"],
    "tactics": [*_SPELL, "phase"],
    "combat": ["match_id", "round", "ts", "kind", "attacker", "victim"],
    "results": ["match_id", "ts", "team", "won", "map", "mode", "extras", *_GROUPS],
}


class Evidence(NamedTuple):
    """`sums` has a row for each match and figure: `topic`, `name`, the match's number `n`, `one`, `other`, `weight`.

    The figure is the difference between `one` and `other`, each summed and divided by the sum of the weights.
    """

    matches: int
    decided: int
    sums: pa.Table
    fields: dict[str, dict[str, list[int]]]
    """By a field and its value, the numbers of the matches that have it."""


def gather(folder: Folder, by: Sequence[str]) -> Evidence:
    with TemporaryDirectory() as spill, database(spill) as db:
        for name, columns in _COLUMNS.items():
            empty = TABLES[name].schema.empty_table().select(columns)
            db.from_arrow(empty).create(name)
            for rows in _files(folder, TABLES[name], empty.schema):
                db.from_arrow(rows).insert_into(name)
        db.execute(Path(__file__).with_suffix(".sql").read_text())
        [(matches, decided)] = db.execute("SELECT count(*), count(*) FILTER (decided) FROM numbered").fetchall()
        sums = db.sql("SELECT * EXCLUDE (match_id, decided) FROM sums JOIN numbered USING (match_id)")
        return Evidence(matches, decided, sums.to_arrow_table(), {field: _values(db, field) for field in by})


def _files(folder: Folder, table: Table, schema: pa.Schema) -> Iterator[pa.Table]:
    for path in folder.paths(table):
        rows = folder.read(path, schema.names)
        yield (rows.filter(pc.field("kind") == "kill") if table is COMBAT else rows).cast(schema)


def _values(db: Any, field: str) -> dict[str, list[int]]:
    """A match's value is the commonest among its results."""
    query = """
        SELECT regexp_replace(value, '^(-?\\d+)\\.0$', '\\1'), list(n) FROM (
            SELECT n, mode(CASE $field WHEN 'map' THEN map WHEN 'mode' THEN mode ELSE extras ->> $path END) AS value
            FROM results JOIN numbered USING (match_id) GROUP BY n
        ) WHERE value IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1"""
    return dict(db.execute(query, {"field": field, "path": f"$.{json.dumps(field)}"}).fetchall())
