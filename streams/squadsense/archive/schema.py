"""The archive's tables. Changing a column needs a new `FORMAT`, but adding one does not."""

from typing import Any, NamedTuple

import pyarrow as pa

FORMAT = 2

RowDict = dict[str, Any]
"""One row of a table, by column name."""

_TEXT, _NUMBER, _COUNT = pa.string(), pa.float64(), pa.int32()
_COLUMNS_BY_TYPE = {
    _NUMBER: "ts start_ts end_ts kill_ts x z impact_x impact_z range_m confidence probability "
    "score rank duration_s expected_log_score surprise",
    _COUNT: "ranks files within_s first_blood nth",
    pa.float32(): "y yaw",
    pa.bool_(): "ended mirrored alone ai moving came_true won",
    pa.timestamp("ms", "UTC"): "began_at ended_at marked_at received_at",
    pa.list_(_TEXT): "teams members roles",
    pa.struct({"x": _NUMBER, "z": _NUMBER}): "at",
    pa.list_(pa.struct({"round": _TEXT, "start_ts": _NUMBER, "end_ts": _NUMBER, "winner": _TEXT})): "rounds",
    pa.list_(pa.struct({"team": _TEXT, "squad_id": _TEXT, "members": pa.list_(_TEXT), "lost": _COUNT})): "sides",
    pa.list_(pa.struct({"unit_id": _TEXT, "ordered_ms": pa.int64(), "in_slot_ms": pa.int64()})): "slot_times",
}
"""Every other column is text."""


class TableSpec(NamedTuple):
    """A table's name and columns, and how its files are kept."""

    name: str
    schema: pa.Schema
    time_column: str
    """A match's rows are sorted by this."""
    file_rows: int = 250_000
    """A file grows until it has this many rows."""

    @property
    def coded(self) -> pa.Schema:
        """The schema with its text dictionary-encoded, which is quicker for many rows."""
        text = pa.dictionary(pa.int32(), _TEXT)
        return pa.schema(field.with_type(text) if field.type == _TEXT else field for field in self.schema)


def _table(name: str, time_column: str, columns: str, **own_types: pa.DataType) -> TableSpec:
    types = {column: type_ for type_, names in _COLUMNS_BY_TYPE.items() for column in names.split()} | own_types
    return TableSpec(name, pa.schema((column, types.get(column, _TEXT)) for column in columns.split()), time_column)


_STRETCH = "id match_id round team squad_id label start_ts end_ts"
_SPELL = f"{_STRETCH} confidence model_version"

MATCHES = _table("matches", "began_at", "match_id began_at ended_at start_ts end_ts ended winner teams rounds mirrored")
POSITIONS = _table(
    "positions", "ts", "match_id round team squad_id unit_id ts x z y yaw vehicle order mirrored alone received_at"
)._replace(file_rows=1_000_000)
PLAYERS = _table("players", "player_id", "id match_id player_id name ai received_at")
FORMATIONS = _table("formations", "start_ts", f"{_SPELL} members ranks files moving slot_times received_at")
TACTICS = _table("tactics", "start_ts", f"{_SPELL} phase against_team against_squad_id evidence members at received_at")
FIGHTS = _table(
    "fights",
    "ts",
    "id fight_id match_id round phase ts start_ts end_ts at range_m sides first_blood winner "
    "probability within_s came_true kill_ts model_version received_at",
    winner=_COUNT,
)
COMBAT = _table(
    "combat", "ts", "match_id round ts kind attacker victim impact_x impact_z event_id weapon nth received_at"
)
RESULTS = _table(
    "results",
    "ts",
    "id match_id player_id ts score rank roles mode map duration_s team won extras "
    "style_id style_name archetype_id archetype_name expected_log_score surprise name received_at",
)
ALERTS = _table(
    "alerts",
    "ts",
    "id match_id round team squad_id ts rule state severity message unit_id player_id style_id fight_id received_at",
)
MARKS = _table("marks", "marked_at", f"{_STRETCH} kind marked_at")

TABLES = {t.name: t for t in (MATCHES, POSITIONS, PLAYERS, FORMATIONS, TACTICS, FIGHTS, COMBAT, RESULTS, ALERTS, MARKS)}
