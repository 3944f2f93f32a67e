"""The archive's tables. Changing a column needs a new `FORMAT`, but adding one does not."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa

FORMAT = 1

RowDict = dict[str, Any]
"""One row of a table, by column name."""

_TEXT, _NUMBER, _BOOL, _TIMESTAMP = pa.string(), pa.float64(), pa.bool_(), pa.timestamp("ms", "UTC")
_SQUAD = {"match_id": _TEXT, "round": _TEXT, "team": _TEXT, "squad_id": _TEXT}
_INTERVAL = {"id": _TEXT, **_SQUAD, "label": _TEXT, "start_ts": _NUMBER, "end_ts": _NUMBER}
_SPELL = {**_INTERVAL, "confidence": _NUMBER, "model_version": _TEXT}
_IDS, _PLACE = pa.list_(_TEXT), pa.struct({"x": _NUMBER, "z": _NUMBER})
_SIDE = pa.struct({"team": _TEXT, "squad_id": _TEXT, "members": _IDS, "lost": pa.int32()})
_ROUND = pa.struct({"round": _TEXT, "start_ts": _NUMBER, "end_ts": _NUMBER, "winner": _TEXT})


class TableSpec(NamedTuple):
    """A table's name and columns, and how its files are kept."""

    name: str
    schema: pa.Schema
    time_column: str
    """A match's rows are sorted by this."""
    player_columns: tuple[str, ...] = ()
    """These may name a player, so an erasure must look in them."""
    file_rows: int = 250_000
    """A file grows until it has this many rows."""


def _table(name: str, columns: dict[str, pa.DataType], time_column: str, *player_columns: str) -> TableSpec:
    return TableSpec(name, pa.schema(columns, {"squadsense.format": str(FORMAT)}), time_column, player_columns)


def _texts(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, _TEXT)


def _numbers(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, _NUMBER)


def _counts(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, pa.int32())


MATCHES = _table(
    "matches",
    {
        "match_id": _TEXT,
        "began_at": _TIMESTAMP,
        "ended_at": _TIMESTAMP,
        **_numbers("start_ts", "end_ts"),
        "ended": _BOOL,
        "winner": _TEXT,
        "teams": pa.list_(_TEXT),
        "rounds": pa.list_(_ROUND),
        "mirrored": _BOOL,
    },
    "began_at",
)
POSITIONS = _table(
    "positions",
    {
        **_SQUAD,
        "unit_id": _TEXT,
        **_numbers("ts", "x", "z"),
        **dict.fromkeys(("y", "yaw"), pa.float32()),
        **_texts("vehicle", "order"),
        **dict.fromkeys(("mirrored", "alone"), _BOOL),
    },
    "ts",
    "unit_id",
)._replace(file_rows=1_000_000)
PLAYERS = _table("players", {**_texts("id", "match_id", "player_id", "name"), "ai": _BOOL}, "player_id", "player_id")
FORMATIONS = _table(
    "formations", {**_SPELL, "members": _IDS, **_counts("ranks", "files"), "moving": _BOOL}, "start_ts", "members"
)
TACTICS = _table(
    "tactics",
    {**_SPELL, **_texts("phase", "against_team", "against_squad_id", "evidence"), "members": _IDS, "at": _PLACE},
    "start_ts",
)
FIGHTS = _table(
    "fights",
    {
        **_texts("id", "fight_id", "match_id", "round", "phase"),
        **_numbers("ts", "start_ts", "end_ts", "probability", "range_m", "kill_ts"),
        **_counts("within_s", "first_blood", "winner"),
        "at": _PLACE,
        "sides": pa.list_(_SIDE),
        "came_true": _BOOL,
        "model_version": _TEXT,
    },
    "ts",
)
COMBAT = _table(
    "combat",
    {
        **_texts("match_id", "round"),
        "ts": _NUMBER,
        **_texts("kind", "attacker", "victim"),
        **_numbers("impact_x", "impact_z"),
        **_texts("event_id", "weapon"),
    },
    "ts",
    "attacker",
    "victim",
)
RESULTS = _table(
    "results",
    {
        **_texts("id", "match_id", "player_id"),
        **_numbers("ts", "score", "rank"),
        "roles": pa.list_(_TEXT),
        **_texts("mode", "map"),
        "duration_s": _NUMBER,
        "team": _TEXT,
        "won": _BOOL,
        **_texts("extras", "style_id", "style_name", "archetype_id", "archetype_name"),
        **_numbers("expected_log_score", "surprise"),
        "name": _TEXT,
    },
    "ts",
    "player_id",
)
ALERTS = _table(
    "alerts",
    {
        "id": _TEXT,
        **_SQUAD,
        "ts": _NUMBER,
        **_texts("rule", "state", "severity", "message", "unit_id", "player_id", "style_id"),
    },
    "ts",
    "unit_id",
    "player_id",
)
MARKS = _table("marks", {**_INTERVAL, "kind": _TEXT, "marked_at": _TIMESTAMP}, "marked_at")

TABLES = {
    table.name: table
    for table in (MATCHES, POSITIONS, PLAYERS, FORMATIONS, TACTICS, FIGHTS, COMBAT, RESULTS, ALERTS, MARKS)
}

_MERGE_BY_COLUMN: dict[str, Callable[[list[Any]], Any]] = {
    **dict.fromkeys(("began_at", "start_ts"), min),
    **dict.fromkeys(("ended_at", "end_ts", "ended", "mirrored"), max),
}


def merge_match_rows(rows: Sequence[RowDict]) -> RowDict:
    """Merge one match's rows of `matches`, oldest first. A match has several if it went idle and then resumed."""
    rounds: dict[str | None, RowDict] = {}
    for round_ in (each for row in rows for each in row["rounds"]):
        rounds[round_["round"]] = _merge_columns([rounds.get(round_["round"], round_), round_])
    teams = sorted({team for row in rows for team in row["teams"]})
    return _merge_columns(rows) | {"rounds": list(rounds.values()), "teams": teams}


def _merge_columns(rows: Sequence[RowDict]) -> RowDict:
    """Merge each column's known values. A column with no rule of its own keeps the last."""
    known = {name: [row[name] for row in rows if row[name] is not None] or [None] for name in rows[0]}
    return {name: _MERGE_BY_COLUMN.get(name, itemgetter(-1))(values) for name, values in known.items()}
