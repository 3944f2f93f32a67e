"""The archive's tables. A change to a column that is here makes a new `FORMAT`; a new column does not."""

from typing import Any, NamedTuple

import pyarrow as pa

FORMAT = 1

Cells = dict[str, Any]
"""One row, by column."""

_TEXT, _NUMBER, _TRUTH, _MOMENT = pa.string(), pa.float64(), pa.bool_(), pa.timestamp("ms", "UTC")
_SQUAD = {"match_id": _TEXT, "round": _TEXT, "team": _TEXT, "squad_id": _TEXT}
_STRETCH = {"id": _TEXT, **_SQUAD, "label": _TEXT, "start_ts": _NUMBER, "end_ts": _NUMBER}
_SPELL = {**_STRETCH, "confidence": _NUMBER, "model_version": _TEXT}
_ROUND = pa.struct({"round": _TEXT, "start_ts": _NUMBER, "end_ts": _NUMBER, "winner": _TEXT})


class Table(NamedTuple):
    """`time` is the column that a match's rows are in the order of. `people` are those that may name a player."""

    name: str
    schema: pa.Schema
    time: str
    people: tuple[str, ...] = ()
    file_rows: int = 250_000
    """A file grows until it has this many."""


def _table(name: str, columns: dict[str, pa.DataType], time: str, *people: str) -> Table:
    return Table(name, pa.schema(columns, {"squadsense.format": str(FORMAT)}), time, people)


def _texts(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, _TEXT)


def _numbers(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, _NUMBER)


MATCHES = _table(
    "matches",
    {
        "match_id": _TEXT,
        "began_at": _MOMENT,
        "ended_at": _MOMENT,
        **_numbers("start_ts", "end_ts"),
        "ended": _TRUTH,
        "winner": _TEXT,
        "teams": pa.list_(_TEXT),
        "rounds": pa.list_(_ROUND),
        "mirrored": _TRUTH,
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
        **dict.fromkeys(("mirrored", "alone"), _TRUTH),
    },
    "ts",
    "unit_id",
)._replace(file_rows=1_000_000)
FORMATIONS = _table("formations", {**_SPELL, "members": pa.list_(_TEXT)}, "start_ts", "members")
TACTICS = _table("tactics", {**_SPELL, **_texts("phase", "against_team", "against_squad_id", "evidence")}, "start_ts")
COMBAT = _table(
    "combat",
    {
        **_texts("match_id", "round"),
        "ts": _NUMBER,
        **_texts("kind", "attacker", "victim"),
        **_numbers("impact_x", "impact_z"),
        "event_id": _TEXT,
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
        "won": _TRUTH,
        **_texts("extras", "style_id", "style_name", "archetype_id", "archetype_name"),
        **_numbers("expected_log_score", "surprise"),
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
MARKS = _table("marks", {**_STRETCH, "kind": _TEXT, "marked_at": _MOMENT}, "marked_at")

TABLES = {table.name: table for table in (MATCHES, POSITIONS, FORMATIONS, TACTICS, COMBAT, RESULTS, ALERTS, MARKS)}
