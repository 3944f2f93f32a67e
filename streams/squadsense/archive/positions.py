"""Ticks as rows of `positions`, with their text dictionary-encoded and no Python object per row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from squadsense.archive.schema import POSITIONS
from squadsense_models.ticks import TickBatch, TickHeader, starts_of

SORT_BLOCK_S = 120
"""A match's positions are sorted in blocks of this length, so that a reader can skip to a time."""

STEPS_PER_METRE, STEPS_PER_DEGREE = 4096, 16
"""Positions are rounded to these steps. A power of two leaves the low bytes zero, which compresses well."""

CODED = pa.schema(
    field.with_type(pa.dictionary(pa.int32(), pa.string())) if field.type == pa.string() else field
    for field in POSITIONS.schema
)
UNIT = ["round", "team", "squad_id", "unit_id"]


def to_positions(ticks: TickBatch, alone: NDArray[np.bool_]) -> pa.Table:
    """Return a row for each unit of each tick. `alone` says which ticks came as one player's `position` event."""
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
        **{name: _encode_text(texts).take(header_of_row) for name, texts in by_header.items()},
        **{name: _encode_text(texts).take(member_of_row) for name, texts in by_member.items()},
        "ts": ticks.ts.repeat(sizes),
        "x": _round(ticks.xz[:, 0], STEPS_PER_METRE),
        "z": _round(ticks.xz[:, 1], STEPS_PER_METRE),
        "y": _round_optional(ticks.y, len(ticks.xz), STEPS_PER_METRE // 16),
        "yaw": _round_optional(ticks.yaw, len(ticks.xz), STEPS_PER_DEGREE),
        "mirrored": np.array([each.mirrored for each in headers], np.bool_)[header_of_row],
        "alone": alone.repeat(sizes),
        "received_at": pa.nulls(len(ticks.xz)),
    }
    return pa.table(columns, CODED)


def join(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate positions, so that each column is one array with one dictionary."""
    return pa.concat_tables(
        [table.cast(CODED) for table in tables if len(table)] or [CODED.empty_table()]
    ).combine_chunks()


def file_under(rows: pa.Table, match_id: str, received_at: int | None) -> pa.Table:
    """Return the rows as those of this match."""
    values = {"match_id": _encode_text([match_id]), "received_at": pa.array([received_at], CODED[-1].type)}
    for name, value in values.items():
        rows = rows.set_column(CODED.get_field_index(name), name, value.take(np.zeros(len(rows), np.int8)))
    return rows


def drop_repeats(new: pa.Table, old: pa.Table, every_s: float = 0, *, by_place: bool = True) -> pa.Table:
    """Keep those `new` rows of one match that are neither in `old` nor earlier in `new`.

    A row repeats another of the same unit, time and place. With `every_s`, the same step of time is enough.
    """
    if not len(new):
        return new
    rows = join([old, new])
    ts, place = rows["ts"].to_numpy(), [rows[name].to_numpy() for name in "xz"]
    keys = [ts // every_s] if every_s else [*(place if by_place else ()), ts]
    order = np.lexsort(keys := [*keys, _unit_numbers(rows)])
    is_first = np.append(True, np.any([np.diff(key[order]) != 0 for key in keys], 0))
    kept = np.sort(order[is_first]) - len(old)
    return new.take(kept[kept >= 0])


def sort_for_file(rows: pa.Table) -> pa.Table:
    """Within a block of a match, each unit's rows follow one another, which is what makes the files small."""
    ts = rows["ts"].to_numpy()
    return rows.take(np.lexsort((ts, _unit_numbers(rows), ts // SORT_BLOCK_S, ranks(rows, "match_id"))))


def ranks(rows: pa.Table, name: str) -> NDArray[np.int64]:
    """Return each row's place in the alphabetical order of a text column. Null comes last."""
    column = rows[name].chunk(0)
    places = np.append(pc.rank(column.dictionary).to_numpy(), len(column.dictionary) + 1).astype(np.int64)
    return np.asarray(places[column.indices.fill_null(-1).to_numpy()])


def _unit_numbers(rows: pa.Table) -> NDArray[np.int64]:
    numbers = np.zeros(len(rows), np.int64)
    for column in (rows[name].chunk(0) for name in UNIT):
        numbers = numbers * (len(column.dictionary) + 1) + column.indices.fill_null(-1).to_numpy() + 1
    return numbers


def _encode_text(texts: Sequence[str | None]) -> pa.DictionaryArray:
    return pa.array(texts, pa.string()).dictionary_encode()


def _round(values: NDArray[np.float64], steps: int) -> NDArray[np.float64]:
    return (values * steps).round() / steps


def _round_optional(values: NDArray[np.float64] | None, count: int, steps: int) -> pa.Array:
    if values is None:
        return pa.nulls(count, pa.float32())
    return pa.array(_round(values, steps).astype(np.float32), from_pandas=True)
