"""Ticks as rows of `positions`, with their text dictionary-encoded and no Python object per row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from squadsense.archive.schema import POSITIONS
from squadsense_models.ticks import TickBatch, starts_of

SORT_BLOCK_S = 120
"""A match's positions are sorted in blocks of this length, so that a reader can skip to a time."""

STEPS_PER_METRE, STEPS_PER_DEGREE = 4096, 16
"""Positions are rounded to these steps. A power of two leaves the low bytes zero, which compresses well."""

CODED = POSITIONS.coded
UNIT = ["round", "team", "squad_id", "unit_id"]

Hashes = NDArray[np.uint64]


def to_positions(ticks: TickBatch, alone: NDArray[np.bool_]) -> pa.Table:
    """Return a row for each unit of each tick. `alone` says which ticks came as one player's `position` event."""
    numbers = {header: n for n, header in enumerate(dict.fromkeys(ticks.headers))}
    number_of_tick = np.fromiter(map(numbers.__getitem__, ticks.headers), np.int32)
    headers, sizes, count = list(numbers), np.diff(ticks.starts), len(ticks.xz)
    # Text is encoded once for each distinct header and each of its members. These say which one a row takes.
    header_of_row = number_of_tick.repeat(sizes)
    member_of_row = np.arange(count) + (starts_of(headers)[number_of_tick] - ticks.starts[:-1]).repeat(sizes)
    by_header: dict[str, list[str | None]] = {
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
        "x": _round(ticks.xz[:, 0], STEPS_PER_METRE, count),
        "z": _round(ticks.xz[:, 1], STEPS_PER_METRE, count),
        "y": _round(ticks.y, STEPS_PER_METRE // 16, count),
        "yaw": _round(ticks.yaw, STEPS_PER_DEGREE, count),
        "mirrored": np.array([each.mirrored for each in headers], np.bool_)[header_of_row],
        "alone": alone.repeat(sizes),
        **dict.fromkeys(("match_id", "received_at"), pa.nulls(count)),  # until their match is known
    }
    return pa.table(columns, CODED)


def identify(rows: pa.Table, every_s: float) -> tuple[Hashes, Hashes]:
    """Hash each row's unit and moment, and then those with its exact time and place. A moment lasts `every_s`."""
    ts, texts = rows["ts"].to_numpy(), (rows[name].combine_chunks() for name in UNIT)
    unit = [_spread(np.array([*map(hash, text.dictionary.to_pylist()), 0], np.int64), text) for text in texts]
    moments = _mix(*unit, ts // every_s if every_s else ts)
    return moments, _mix(moments, ts, rows["x"].to_numpy(), rows["z"].to_numpy())


def sort_for_file(rows: pa.Table) -> pa.Table:
    """Within a block of a match, each unit's rows follow one another, which is what makes the files small."""
    ts, unit = rows["ts"].to_numpy(), np.zeros(len(rows), np.int64)
    for rank in (_ranks(rows, name) for name in UNIT):
        unit = unit * (rank.max() + 1) + rank
    return rows.take(np.lexsort((ts, unit, ts // SORT_BLOCK_S, _ranks(rows, "match_id"))))


def _ranks(rows: pa.Table, name: str) -> NDArray[np.int64]:
    """Return each row's place in the alphabetical order of a text column. Null comes last."""
    text = rows[name].combine_chunks()
    return _spread(np.append(pc.rank(text.dictionary).to_numpy(), len(text.dictionary) + 1).astype(np.int64), text)


def _spread(values: NDArray[np.int64], text: pa.DictionaryArray) -> NDArray[np.int64]:
    """Give each row the value for its text. The last value is for null."""
    return np.asarray(values[text.indices.fill_null(-1).to_numpy()])


def _mix(*columns: NDArray[Any]) -> Hashes:
    """Hash columns of 64 bits, with SplitMix64's multiplier. Adding 0 makes -0.0 the same as 0.0."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed ^= (column + 0).view(np.uint64)
        for _ in range(2):
            mixed ^= mixed >> 31
            mixed *= 0xBF58476D1CE4E5B9
    return mixed


def _encode_text(texts: Sequence[str | None]) -> pa.DictionaryArray:
    return pa.array(texts, pa.string()).dictionary_encode()


def _round(values: NDArray[np.float64] | None, steps: int, count: int) -> pa.Array:
    """NaN, and a column that no unit gave, become null."""
    return pa.nulls(count) if values is None else pa.array((values * steps).round() / steps, from_pandas=True)
