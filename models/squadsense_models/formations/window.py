"""A squad's sliding window: where its units are, how they have been moving, and which way the squad faces.

A point or a vector on the ground is the complex number x + iz.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled, inner

WINDOW_S = 0.5
"""A step's weight in a unit's velocity falls by a factor of e in this time, whatever the tick rate."""

TOP_SPEED = 80.0
"""Metres a second. A faster step is a respawn or a glitch, and the unit starts again as if it had just joined."""

JOLT, ACCELERATION = 9.0, 8.0
"""So is a step that changes a unit's velocity by more than `JOLT` m/s plus `ACCELERATION` m/s for each second."""

ROPE_M = (0.5, 5.0)
"""The shortest and longest rope, which is about how far a squad must go another way before it faces that way."""

FEW, MOST = 0.35, 0.75
"""The shares of a squad moving together at which it starts to pull the rope, and pulls it fully."""

SIZE_M = (1.0, 15.0)
"""The bounds on a squad's size when its shape change is measured. A wide one that starts to scatter must still show."""

UNIT = np.dtype([("key", "<u8"), ("position", "<c16"), ("velocity", "<c16")])
"""The velocity is NaN until a unit has been seen twice."""

Units: TypeAlias = NDArray[Any]
"""An array of `UNIT`."""

Points: TypeAlias = NDArray[np.complex128]
Keys: TypeAlias = NDArray[np.uint64]


class Window(NamedTuple):
    """The recent past of one squad, weighted towards the present.

    `heading` is in metres: a rope from a weight that the squad drags, to the squad. Only travel moves the weight, so
    the heading outlasts a halt of any length, and shuffling to and fro cancels out.

    `shape_change` is how much the latest slide changed the squad's shape or heading, as a share of its size.
    """

    ts: float
    heading: complex
    shape_change: float
    units: Units


def empty_window(heading: complex = 0j) -> Window:
    """The window of a squad that has not been seen."""
    return Window(-math.inf, heading, math.inf, np.empty(0, UNIT))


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
def length(vector: complex) -> float:
    """Several times quicker than `abs`, but infinite for coordinates past 1e154."""
    return math.sqrt(vector.real * vector.real + vector.imag * vector.imag)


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


@compiled
def slide(window: Window, ts: float, keys: Keys, positions: Points) -> Window:
    """The window after a later sight of the squad."""
    dt, count = ts - window.ts, len(keys)
    fresh = 1 - math.exp(-dt / WINDOW_S)
    units, steps = np.empty(count, UNIT), np.empty(count, np.complex128)
    tracked, travel = 0, 0j
    for i in range(count):
        unit = units[i]
        unit.key, unit.position, unit.velocity = keys[i], positions[i], complex(math.nan, math.nan)
        row = i if i < len(window.units) and window.units[i].key == keys[i] else _find(window.units, keys[i])
        if row < 0:
            continue
        step, velocity = positions[i] - window.units[row].position, window.units[row].velocity
        pace = step * (1 / dt)
        # The velocity is NaN for a unit that was new at the last look, and NaN compares as false.
        if length(pace) <= TOP_SPEED and not length(pace - velocity) > JOLT + ACCELERATION * dt:
            unit.velocity = pace if math.isnan(velocity.real) else velocity + fresh * (pace - velocity)
            steps[tracked], tracked, travel = step, tracked + 1, travel + step
    if tracked == 0:
        return Window(ts, window.heading, math.inf, units)

    travel, spread = travel * (1 / tracked), spread_of(positions)
    heading = _drag(window.heading, travel, units, spread)
    if not tracked == count == len(window.units):
        return Window(ts, heading, math.inf, units)
    reshaped = 0.0
    for step in steps:
        reshaped += length(step - travel) / count
    turned = length(heading - window.heading) / max(length(heading), ROPE_M[0])
    return Window(ts, heading, reshaped / max(SIZE_M[0], min(SIZE_M[1], spread)) + turned / 4, units)


@inner
def _find(units: Units, key: np.uint64) -> int:
    for row in range(len(units)):
        if units[row].key == key:
            return row
    return -1


@inner
def _drag(heading: complex, travel: complex, units: Units, spread: float) -> complex:
    """The heading after the units that have a velocity have moved by `travel` on average."""
    tracked, momentum, speeds, squares = 0, 0j, 0.0, 0.0
    for unit in units:
        if not math.isnan(unit.velocity.real):
            speed = length(unit.velocity)
            tracked, momentum = tracked + 1, momentum + unit.velocity
            speeds, squares = speeds + speed, squares + speed**2
    if squares == 0:
        return heading
    together = length(momentum) * speeds / squares / tracked  # k / n if k of n move as one
    pull = max(0.0, min(1.0, (together - FEW) / (MOST - FEW))) * travel
    # A wide or fast squad has a long rope. It is taken in only as the squad travels, so that those who overshoot at a
    # halt and step back do not turn it round.
    rope = max(ROPE_M[0], min(ROPE_M[1], max(spread / 4, 1.2 * speeds / tracked)))
    rope = max(rope, length(heading) - 0.3 * length(pull))
    return (heading + pull) * (rope / max(rope, length(heading + pull)))
