"""Each unit's path through the last minute, at even steps back from its own latest position.

A point or a vector on the ground is the complex number x + iz.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import inner
from squadsense_models.formations.units import length
from squadsense_models.tactics.minute import MINUTE_S, NOBODY

STEP_S = 2
STEPS = MINUTE_S // STEP_S

SILENT_S = 12
"""A squad that has sent nothing for longer is no longer there."""

RESPAWN_M, ON_FOOT_SPEED, MOUNTED_SPEED = 20.0, 25.0, 80.0
"""A unit that goes this much further than its top speed allows has respawned, and its path begins there."""

MOST_UNITS = 2048
"""Of one match. Those that were heard from longest ago are left out."""

TRACK = np.dtype(
    [
        ("earliest", "<c16"),
        ("earliest_ts", "<f8"),
        ("ts", "<f8"),
        ("known", "<i8"),  # how many points of its path are known; the rest repeat the last of those
        ("squad", "<u4"),
        ("side", "<u4"),
        ("yaw", "<f4"),
        ("mounted", "?"),
        ("present", "?"),  # it is in its squad's latest tick, and that is recent
        ("begun", "?"),  # its path goes back no further
    ],
    align=True,
)

Table: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
Indices: TypeAlias = NDArray[np.int64]


class Tracks(NamedTuple):
    """The present units of a squad are next to each other."""

    units: Table
    paths: NDArray[np.complex128]
    """Shape (units, `STEPS` + 1), the newest first."""
    by_key: Indices
    """A hash table for `find`: each row has a key and a unit."""


@inner
def follow(rows: Table, second: int) -> Tracks:
    """`rows` are the `ROW`s of a minute, the newest first."""
    room = 16
    while room < 2 * min(len(rows), MOST_UNITS):
        room *= 2
    units, paths = np.empty(room // 2, TRACK), np.empty((room // 2, STEPS + 1), np.complex128)
    index, squads = np.full((room, 2), -1), np.full((room, 2), -1)
    count = heard = 0
    for r in range(len(rows)):
        row = rows[r]
        place = _place(index, row.key)
        if index[place, 0] >= 0:
            _extend(units[index[place, 1]], paths[index[place, 1]], row)
        elif max(count, heard) < len(units):
            squad = _place(squads, row.squad)
            if squads[squad, 0] < 0:
                squads[squad, 0], squads[squad, 1], heard = row.squad, r, heard + 1
            if row.key != NOBODY:
                _begin(units[count], paths[count], row)
                units[count].present = row.ts == rows[squads[squad, 1]].ts and second - row.ts <= SILENT_S
                index[place, 0], index[place, 1], count = row.key, count, count + 1
    for u in range(count):
        for step in range(units[u].known, STEPS + 1):
            paths[u, step] = paths[u, step - 1]
    return Tracks(units[:count], paths[:count], index)


@inner
def find(tracks: Tracks, key: int) -> int:
    """The unit that has `key`, or -1."""
    return tracks.by_key[_place(tracks.by_key, key), 1]  # type: ignore[no-any-return]


@inner
def _place(table: Indices, key: int) -> int:
    place = key & (len(table) - 1)
    while table[place, 0] >= 0 and table[place, 0] != key:
        place = (place + 1) & (len(table) - 1)
    return place


@inner
def _begin(unit: Record, path: Table, row: Record) -> None:
    unit.squad, unit.side, unit.yaw, unit.mounted = row.squad, row.side, row.yaw, row.mounted
    unit.ts = unit.earliest_ts = row.ts
    unit.earliest = path[0] = row.position
    unit.known, unit.begun = 1, False


@inner
def _extend(unit: Record, path: Table, row: Record) -> None:
    seconds, step = unit.earliest_ts - row.ts, row.position - unit.earliest
    top_speed = MOUNTED_SPEED if unit.mounted or row.mounted else ON_FOOT_SPEED
    unit.begun |= length(step) > RESPAWN_M + top_speed * abs(seconds) or seconds > 2 * SILENT_S
    if unit.begun or seconds <= 0:
        return
    while unit.known <= STEPS and unit.ts - STEP_S * unit.known >= row.ts:
        path[unit.known] = unit.earliest + step * ((unit.earliest_ts - unit.ts + STEP_S * unit.known) / seconds)
        unit.known += 1
    unit.earliest, unit.earliest_ts = row.position, row.ts
