"""The rows of the small tables: making them, dropping repeats, and taking a player out."""

import time
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from squadsense.archive.tables import COMBAT, FORMATIONS, MATCHES, Cells, Table
from squadsense.events.history import MatchRow, Row, TacticSpell
from squadsense.events.outgoing import to_json
from squadsense_models.events.schema import CombatEvent


def rows_of(table: Table, rows: Sequence[Row | CombatEvent]) -> pa.Table:
    return pa.Table.from_pylist(list(map(_cells, rows)), table.schema)


def in_order(table: Table, rows: pa.Table, earlier: pa.Table | None) -> pa.Table:
    """Sorted, with each row once, and without those whose `identity` is also in `earlier`."""
    if table is MATCHES:
        rows = _joined_up(rows)
    else:
        ids, first = identity(table, rows), np.zeros(len(rows), np.bool_)
        codes = ids.dictionary_encode().indices.fill_null(-1).to_numpy()
        first[np.unique(codes, return_index=True)[1]] = True
        known = pc.is_in(ids, identity(table, earlier)).to_numpy(zero_copy_only=False) if earlier else False
        rows = rows.filter((codes < 0) | (first & np.logical_not(known)))
    return rows.sort_by([("match_id", "ascending"), (table.time, "ascending")])


def identity_columns(table: Table) -> list[str]:
    return ["match_id", "event_id" if table is COMBAT else "id"]


def identity(table: Table, rows: pa.Table) -> pa.Array:
    """Null for combat that has no `event_id`, all of which counts."""
    return pc.binary_join_element_wise(*rows.select(identity_columns(table)).columns, "\n").combine_chunks()


def names_any(table: Table, rows: pa.Table, player_ids: Collection[str]) -> bool:
    columns = (pc.list_flatten(rows[name]) if table is FORMATIONS else rows[name] for name in table.people)
    return any(pc.any(_is_among(column, player_ids)).as_py() for column in columns)


def without(table: Table, rows: pa.Table, player_ids: Collection[str]) -> pa.Table:
    """A row about one of the players goes. Combat and spells stay, without the name."""
    rows = rows.cast(table.schema)  # a dictionary would go on holding the id
    for name in table.people:
        if table is FORMATIONS:
            kept = [[id_ for id_ in members if id_ not in player_ids] for members in rows[name].to_pylist()]
            rows = _with(rows, name, pa.array(kept, rows[name].type))
        elif table is COMBAT:
            rows = _with(rows, name, pc.if_else(_is_among(rows[name], player_ids), None, rows[name]))
        else:
            rows = rows.filter(pc.invert(_is_among(rows[name], player_ids)))
    return rows


def one_match(parts: Sequence[Cells]) -> Cells:
    """A match that went idle and was then taken up again, or ended, is told of more than once."""
    rounds: dict[str | None, Cells] = {}
    for round_ in (each for part in parts for each in part["rounds"]):
        rounds[round_["round"]] = _merged([rounds.get(round_["round"], round_), round_])
    teams = sorted({team for part in parts for team in part["teams"]})
    return _merged(parts) | {"rounds": list(rounds.values()), "teams": teams}


_MERGES: dict[str, Callable[[list[Any]], Any]] = {
    **dict.fromkeys(("began_at", "start_ts"), min),
    **dict.fromkeys(("ended_at", "end_ts", "ended", "mirrored"), max),
}


def _merged(parts: Sequence[Cells]) -> Cells:
    """Of anything but those above, the last that is known."""
    known = {name: [part[name] for part in parts if part[name] is not None] or [None] for name in parts[0]}
    return {name: _MERGES.get(name, itemgetter(-1))(values) for name, values in known.items()}


def _joined_up(rows: pa.Table) -> pa.Table:
    counts = rows["match_id"].value_counts()
    repeated = pc.is_in(rows["match_id"], counts.field("values").filter(pc.greater(counts.field("counts"), 1)))
    parts: dict[str, list[Cells]] = {}
    for part in rows.filter(repeated).to_pylist():
        parts.setdefault(part["match_id"], []).append(part)
    joined = pa.Table.from_pylist(list(map(one_match, parts.values())), rows.schema)
    return pa.concat_tables([rows.filter(pc.invert(repeated)), joined])


def _cells(row: Row | CombatEvent) -> Cells:
    cells = msgspec.structs.asdict(row)
    if isinstance(row, CombatEvent) and row.impact:
        cells["impact_x"], cells["impact_z"] = row.impact
    elif isinstance(row, TacticSpell):
        cells["evidence"] = to_json(row.evidence).decode()
    elif isinstance(row, MatchRow):
        cells |= {name: datetime.fromtimestamp(cells[name] or time.time(), UTC) for name in ("began_at", "ended_at")}
        cells["rounds"] = msgspec.to_builtins(row.rounds)
        cells["start_ts"] = min((each.start_ts for each in row.rounds), default=None)
        cells["end_ts"] = max((each.end_ts for each in row.rounds), default=None)
    return cells


def _is_among(column: pa.ChunkedArray, ids: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(column, pa.array(list(ids), pa.string()))


def _with(rows: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, column)
