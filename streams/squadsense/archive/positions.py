"""From ticks to the rows of `positions`, with no Python object for any row.

Text is in dictionaries throughout. Rows are sorted so that a unit's follow each other, which is what makes them small.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from squadsense.archive.schema import POSITIONS
from squadsense.events.packing import PackedTick, TickHeader, unit_column

STRETCH_S = 120
"""A match's rows are in stretches of this length, so that a reader can skip to a time."""

STEPS_A_METRE, STEPS_A_DEGREE = 4096, 16
"""Numbers are rounded to these. A power of two leaves the low bytes zero, and millimetres can still be told."""

_IDS = ("round", "team", "squad_id", "unit_id")


def positions_of(ticks: Sequence[PackedTick], alone: bool) -> pa.Table:
    """`alone` says that each is one player's position, and not a squad's tick."""
    numbers: dict[TickHeader, int] = {}
    which = np.array([numbers.setdefault(tick.outline, len(numbers)) for tick in ticks], np.int32)
    outlines, sizes = list(numbers), np.array([len(outline.unit_ids) for outline in numbers])
    counts, outline = sizes[which], which.repeat(sizes[which])
    seat = np.arange(len(outline)) + ((sizes.cumsum() - sizes)[which] - (counts.cumsum() - counts)).repeat(counts)
    of_outlines: dict[str, list[str | None]] = {
        "match_id": [each.squad.match_id for each in outlines],
        "round": [each.round for each in outlines],
        "team": [each.squad.team for each in outlines],
        "squad_id": [each.squad.squad_id or None for each in outlines],
        "order": [each.order for each in outlines],
    }
    vehicles = (vehicle for each in outlines for vehicle in each.vehicles or [None] * len(each.unit_ids))
    of_seats: dict[str, list[str | None]] = {
        "unit_id": [id_ for each in outlines for id_ in each.unit_ids],
        "vehicle": ["true" if vehicle is True else vehicle or None for vehicle in vehicles],
    }
    xz = _rounded(np.frombuffer(b"".join([tick.xz for tick in ticks])), STEPS_A_METRE)
    columns = {
        **{name: _coded(texts).take(outline) for name, texts in of_outlines.items()},
        **{name: _coded(texts).take(seat) for name, texts in of_seats.items()},
        "ts": np.array([tick.ts for tick in ticks]).repeat(counts),
        "x": xz[0::2],
        "z": xz[1::2],
        "y": _optional([tick.y for tick in ticks], ticks, len(seat), STEPS_A_METRE // 16),
        "yaw": _optional([tick.yaw for tick in ticks], ticks, len(seat), STEPS_A_DEGREE),
        "mirrored": np.array([each.mirrored for each in outlines])[outline],
        "alone": np.full(len(seat), alone),
    }
    return pa.table({name: columns[name] for name in POSITIONS.schema.names})


def in_order(rows: pa.Table, every_s: float) -> pa.Table:
    """Sorted, without exact repeats, and with no more than one row of a unit in each `every_s`."""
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


def _optional(packed: list[bytes], ticks: Sequence[PackedTick], count: int, steps: int) -> pa.Array:
    values = unit_column(packed, [tick.outline.unit_ids for tick in ticks]) if any(packed) else None
    if values is None:
        return pa.nulls(count, pa.float32())
    return pa.array(_rounded(values, steps).astype(np.float32), from_pandas=True)
