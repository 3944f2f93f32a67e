"""Ticks with their numbers packed into bytes, since an object for each unit costs more than its label does."""

import math
from array import array
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.events.schema import TickEvent
from squadsense_models.ticks import Squad, Tick, TickBatch, TickHeader, starts_of


class PackedTick(msgspec.Struct, gc=False):
    """The numbers are 64-bit floats, in the order of `unit_ids`. `y` and `yaw` have NaN for a gap, or are empty."""

    outline: TickHeader
    ts: float
    xz: bytes
    y: bytes
    yaw: bytes


def pack(tick: TickEvent) -> PackedTick:
    units = tick.units
    xz = array("d", [axis for unit in units for axis in (unit.x, unit.z)]).tobytes()
    y, yaw = _packed([unit.y for unit in units]), _packed([unit.yaw for unit in units])
    return PackedTick(outline_of(tick), tick.ts, xz, y, yaw)


def unpack(tick: PackedTick) -> Tick:
    outline, xz = tick.outline, np.frombuffer(tick.xz).reshape(-1, 2)
    told = outline.round, outline.order, outline.mirrored, np.frombuffer(tick.yaw) if tick.yaw else None
    return Tick(outline.squad, tick.ts, outline.unit_ids, xz, None, *told, outline.vehicles)


def outline_of(tick: TickEvent) -> TickHeader:
    squad, vehicles = Squad(tick.match_id, tick.team, tick.squad_id or ""), [unit.vehicle for unit in tick.units]
    ids = tuple([unit.id for unit in tick.units])
    return TickHeader(squad, tick.round, tick.order, tick.mirrored, ids, tuple(vehicles) if any(vehicles) else None)


def tick_columns(ticks: Sequence[PackedTick]) -> TickBatch:
    """The arrays cost the same for few ticks as for many, so pass all there are."""
    outlines = [tick.outline for tick in ticks]
    unit_ids = [outline.unit_ids for outline in outlines]
    return TickBatch(
        outlines,
        np.array([tick.ts for tick in ticks], np.float64),
        starts_of(outlines),
        np.frombuffer(b"".join([tick.xz for tick in ticks])).reshape(-1, 2),
        yaw=unit_column([tick.yaw for tick in ticks], unit_ids),
    )


def unit_column(packed: Sequence[bytes], unit_ids: Sequence[Sequence[str]]) -> NDArray[np.float64] | None:
    """Some ticks' `y` or `yaw`, with an entry for each unit. None if all are empty."""
    if not any(packed):
        return None
    return np.frombuffer(b"".join([each or _NAN * len(ids) for each, ids in zip(packed, unit_ids, strict=True)]))


_NAN = array("d", [math.nan]).tobytes()


def _packed(values: list[float | None]) -> bytes:
    if not (gaps := values.count(None)) < len(values):
        return b""
    return array("d", [math.nan if value is None else value for value in values] if gaps else values).tobytes()  # type: ignore[type-var]
