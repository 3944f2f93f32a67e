"""A squad's units in arrays, and how each is followed from one look to the next.

A point or a vector on the ground is the complex number x + iz.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled, inner, length
from squadsense_models.ticks import TickBatch

VELOCITY_S, DRIFT_S = 0.5, 2.0
"""A step's weight in a unit's velocity, and in its drift, falls by a factor of e in this time at any tick rate."""

TOP_SPEED = 80.0
"""Metres a second. A faster step is a respawn or a glitch, and the unit's velocity starts again."""

JOLT, ACCELERATION = 9.0, 8.0
"""So is a step that changes a unit's velocity by more than `JOLT` m/s plus `ACCELERATION` m/s for each second."""

RESPAWN_M = 25.0
"""After such a step of this length, the unit is a newcomer."""

RIDING_SPEED, WALKING_SPEED = 10.0, 6.0
"""A unit is taken to be in a vehicle once its drift passes the first, and until it is under the second."""

NEWCOMER, IN_BODY, DETACHED = range(3)

SIGHT = np.dtype([("key", "<u8"), ("position", "<c16"), ("yaw", "<f8"), ("vehicle", "<i8")])
"""What a tick says of a unit. A vehicle is one of these two, or a higher number that stands for its id in the batch."""

ON_FOOT, UNNAMED = 0, 1

UNIT = np.dtype(
    [
        ("key", "<u8"),
        ("position", "<c16"),
        ("velocity", "<c16"),  # NaN until the unit has been seen twice
        ("drift", "<c8"),  # its velocity over a longer time, in which shuffling and rounding cancel out
        ("crew", "<i4"),  # the same for those who share a vehicle: the row of one of them
        ("role", "<u2"),
        ("aboard", "?"),  # the tick says that it is in a vehicle
        ("fast", "?"),  # it moves as if it were
    ]
)

Sights: TypeAlias = NDArray[Any]
Units: TypeAlias = NDArray[Any]
Points: TypeAlias = NDArray[np.complex128]
Keys: TypeAlias = NDArray[np.uint64]


def sights_of(ticks: TickBatch) -> Sights:
    """A `SIGHT` for each unit of each tick."""
    keys, positions = keys_of(ticks.unit_ids), points_of(ticks.xz)
    if not (len(keys) == len(positions) == ticks.starts[-1] and len(ticks) == len(ticks.starts) - 1 == len(ticks.ts)):
        raise ValueError("Each tick needs one `ts`, and one row of `xz` for each of its `unit_ids`.")
    sights = np.empty(len(keys), SIGHT)
    sights["key"], sights["position"] = keys, positions
    sights["yaw"] = math.nan if ticks.yaw is None else ticks.yaw
    sights["vehicle"] = ON_FOOT if ticks.vehicles is None else _numbered(ticks.vehicles)
    return sights


def _numbered(vehicles: Sequence[str | bool | None]) -> NDArray[np.int64]:
    numbers = {vehicle: number for number, vehicle in enumerate(set(vehicles), UNNAMED + 1)}
    numbers |= {None: ON_FOOT, False: ON_FOOT, True: UNNAMED}
    return np.fromiter(map(numbers.__getitem__, vehicles), np.int64, len(vehicles))


def points_of(xz: NDArray[np.float64]) -> Points:
    """From shape (units, 2) to (units,). The copy gives compiled code one kind of array, whatever came in."""
    return np.array(xz, np.float64, order="C").reshape(-1).view(np.complex128)


def keys_of(unit_ids: Sequence[Sequence[str]]) -> Keys:
    """A number for each id of each tick, which is the same in every process."""
    keys = np.empty(sum(map(len, unit_ids)), np.uint64)
    try:
        _hash_each(_joined(unit_ids), keys)
    except (TypeError, ValueError):  # an id is a number, or has the separator in it
        _hash_each(_joined([[str(unit).replace("\0", "\\0") for unit in ids] for ids in unit_ids]), keys)
    return keys


def _joined(unit_ids: Sequence[Sequence[str]]) -> NDArray[np.uint8]:
    text = "\0".join([*map("\0".join, filter(len, unit_ids)), ""])
    return np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)


@compiled
def _hash_each(text: NDArray[np.uint8], keys: Keys) -> None:
    """The 64-bit FNV-1a hash of each run of bytes that ends in a zero."""
    basis, prime = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
    done, key = 0, basis
    for byte in text:
        if byte:
            key = (key ^ np.uint64(byte)) * prime
        elif done < len(keys):
            keys[done], done, key = key, done + 1, basis
        else:
            raise ValueError


@inner
def centroid(positions: Points) -> complex:
    total = 0j
    for position in positions:
        total += position
    return total * (1 / len(positions))


@inner
def spread_of(positions: Points) -> float:
    """The root mean square distance from the centroid."""
    centre, squares = centroid(positions), 0.0
    for position in positions:
        squares += length(position - centre) ** 2
    return math.sqrt(squares / len(positions))


@inner
def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, and 1 from `high`."""
    return max(0.0, min(1.0, (value - low) / (high - low)))


@inner
def is_tracked(unit: Any) -> bool:
    return not math.isnan(unit.velocity.real)


@inner
def rides(unit: Any) -> bool:
    return bool(unit.aboard or unit.fast)


@inner
def row_of(units: Units, key: np.uint64, likely: int) -> int:
    """The row that has `key`, or -1."""
    if likely < len(units) and units[likely].key == key:
        return likely
    for row in range(len(units)):
        if units[row].key == key:
            return row
    return -1


@inner
def follow(before: Units, sights: Sights, dt: float) -> tuple[Units, Points]:
    """The units `dt` seconds after `before`, and the step that each has taken if it is tracked."""
    fresh, fresh_drift = 1 - math.exp(-dt / VELOCITY_S), 1 - math.exp(-dt / DRIFT_S)
    units, steps = np.empty(len(sights), UNIT), np.empty(len(sights), np.complex128)
    for i in range(len(sights)):
        unit, sight = units[i], sights[i]
        unit.key, unit.position, unit.velocity, unit.drift = sight.key, sight.position, complex(math.nan, math.nan), 0j
        unit.crew, unit.role, unit.aboard, unit.fast = i, NEWCOMER, sight.vehicle != ON_FOOT, False
        row = row_of(before, sight.key, i)
        if row < 0:
            continue
        was = before[row]
        steps[i] = sight.position - was.position
        pace = steps[i] * (1 / dt)
        # The velocity is NaN for a unit that was new at the last look, and NaN compares as false.
        if length(pace) <= TOP_SPEED and not length(pace - was.velocity) > JOLT + ACCELERATION * dt:
            unit.velocity = was.velocity + fresh * (pace - was.velocity) if is_tracked(was) else pace
            unit.drift = was.drift + fresh_drift * (pace - was.drift) if is_tracked(was) else pace
            unit.role, unit.fast = was.role, length(unit.drift) > (WALKING_SPEED if was.fast else RIDING_SPEED)
        elif length(steps[i]) < RESPAWN_M:
            unit.role, unit.fast = was.role, was.fast
    return units, steps
