"""From ticks to the rows of `positions`, with no Python object for any row.

Text is in dictionaries throughout. Rows are sorted so that a unit's follow each other, which is what makes them small.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from squadsense.archive.schema import POSITIONS
from squadsense_models.ticks import TickBatch, TickHeader, starts_of

STRETCH_S = 120
"""A match's rows are in stretches of this length, so that a reader can skip to a time."""

STEPS_A_METRE, STEPS_A_DEGREE = 4096, 16
"""Numbers are rounded to these. A power of two leaves the low bytes zero, and millimetres can still be told."""

_IDS = ("round", "team", "squad_id", "unit_id")


def positions_of(ticks: TickBatch, alone: bool) -> pa.Table:
    """Return a row for each unit of each tick. `alone` says that each tick came as one player's position."""
    numbers: dict[TickHeader, int] = {}
    number_of_tick = np.array([numbers.setdefault(header, len(numbers)) for header in ticks.headers], np.int32)
    headers, sizes = list(numbers), np.diff(ticks.starts)
    # Text is encoded once for each distinct header and each of its members. These say which one a row takes.
    header_of_row = number_of_tick.repeat(sizes)
    member_of_row = np.arange(len(ticks.xz)) + (starts_of(headers)[number_of_tick] - ticks.starts[:-1]).repeat(sizes)
    by_header: dict[str, list[str | None]] = {
        "match_id": [each.squad.match_id for each in headers],
        "round": [each.round for each in headers],
        "team": [each.squad.team for each in headers],
        "squad_id": [each.squad.squad_id or None for each in headers],
        "order": [each.order for each in headers],
    }
    vehicles = (vehicle for each in headers for vehicle in each.vehicles or [None] * len(each.unit_ids))
    by_member: dict[str, list[str | None]] = {
        "unit_id": [id_ for each in headers for id_ in each.unit_ids],
        "vehicle": ["true" if vehicle is True else vehicle or None for vehicle in vehicles],
    }
    columns = {
        **{name: _coded(texts).take(header_of_row) for name, texts in by_header.items()},
        **{name: _coded(texts).take(member_of_row) for name, texts in by_member.items()},
        "ts": ticks.ts.repeat(sizes),
        "x": _rounded(ticks.xz[:, 0], STEPS_A_METRE),
        "z": _rounded(ticks.xz[:, 1], STEPS_A_METRE),
        "y": _optional(ticks.y, len(ticks.xz), STEPS_A_METRE // 16),
        "yaw": _optional(ticks.yaw, len(ticks.xz), STEPS_A_DEGREE),
        "mirrored": np.array([each.mirrored for each in headers])[header_of_row],
        "alone": np.full(len(ticks.xz), alone),
    }
    return pa.table({name: columns[name] for name in POSITIONS.schema.names})


def in_order(rows: pa.Table, every_s: float) -> pa.Table:
    """Sort rows, drop exact repeats, and keep no more than one row of a unit in each `every_s`."""
    rows = rows.unify_dictionaries().combine_chunks()
    match, ts = rows["match_id"].chunk(0), rows["ts"].to_numpy()
    rank = pc.rank(match.dictionary).to_numpy().astype(np.int64)[match.indices.to_numpy()]
    unit = np.zeros(len(rows), np.int64)
    for column in (rows[name].chunk(0) for name in _IDS):
        unit = unit * (len(column.dictionary) + 1) + column.indices.fill_null(-1).to_numpy() + 1
    order = np.lexsort((ts, unit, (rank << 32) + (ts // STRETCH_S).astype(np.int64)))
    told_by = [ts // every_s] if every_s else [ts, rows["x"].to_numpy(), rows["z"].to_numpy()]
    is_new = np.any(
        [np.diff(column[order], prepend=-1 - abs(column[order[0]])) != 0 for column in (rank, unit, *told_by)], 0
    )
    return rows.take(order[is_new])


def _coded(texts: Sequence[str | None]) -> pa.DictionaryArray:
    return pa.array(texts, pa.string()).dictionary_encode()


def _rounded(values: NDArray[np.float64], steps: int) -> NDArray[np.float64]:
    return (values * steps).round() / steps


def _optional(values: NDArray[np.float64] | None, count: int, steps: int) -> pa.Array:
    if values is None:
        return pa.nulls(count, pa.float32())
    return pa.array(_rounded(values, steps).astype(np.float32), from_pandas=True)
