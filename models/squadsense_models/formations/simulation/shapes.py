"""The paper's five formations, for any squad size.

A slot is forward + i * right from the leader, in spacings. With `sloppy` above 0 (it runs to 1) a shape is drawn as
people hold it: flatter or sharper, with uneven wings and gaps.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Chance, Points


@dataclass(frozen=True, slots=True)
class Shape:
    """A formation that can be simulated. `slots(chance, units, sloppy)` has shape (units,)."""

    name: str
    slots: Callable[[Chance, int, float], Points]
    min_units: int = 3
    spacing_m: tuple[float, float] = (1.6, 120.0)
    bends: bool = False
    """Followers may keep to the leader's path, instead of turning with the leader as one body."""
    slack: complex = 0.2 + 0.2j
    """How far the sloppiest squads misjudge a slot, forward and sideways, as standard deviations in spacings."""
    squeezed: bool = False
    """The shape is meant to be small, so a squad that spreads it out is no longer in it."""
    handed: bool = False
    """Its mirror image is not the same formation."""


def paces(chance: Chance, count: int, sloppy: float) -> NDArray[np.float64]:
    """The distances of `count` followers from the head of a row, with uneven gaps of about 1."""
    return np.cumsum(np.exp(chance.normal(0, 0.55 * sloppy, count)))


def _wings(chance: Chance, count: int, sloppy: float) -> Points:
    """`count` units in two wings swept back from a tip at 0."""
    left = (count + chance.one_of((0, 1))) // 2
    if count >= 4 and chance.happens(0.3 * sloppy):
        left = max(1, left - 1)
    sweep = math.radians(45 + chance.uniform(-20, 20) * min(1, 3 * sloppy))
    wings = [
        paces(chance, size, 0.7 * sloppy) * -np.exp(1j * side * (sweep + chance.normal(0, 0.12 * sloppy)))
        for side, size in ((1, left), (-1, count - left))
    ]
    return np.concatenate(wings)


def _wedge(chance: Chance, units: int, sloppy: float) -> Points:
    return np.concatenate([[0j], _wings(chance, units - 1, sloppy)])


def _arrow(chance: Chance, units: int, sloppy: float) -> Points:
    followers = units - 1
    shaft = max(2, round(followers * (chance.uniform(0.28, 0.62) if sloppy else 1 / 3)))
    if units == 6 and sloppy and chance.happens(0.15):  # dealt out in turn: left, right, shaft, left, right
        shaft = 1
    shaft = min(shaft, followers - 2)
    stride = chance.uniform(0.7, 1.35) if sloppy else 1.0
    wings = _wings(chance, followers - shaft, sloppy)
    slots: Points = np.concatenate([[0j], wings, -stride * paces(chance, shaft, sloppy / 2)])
    slots *= max(1, 7 / units)  # five or six who stood any closer would be a ring round their leader
    return slots


def _line(chance: Chance, units: int, sloppy: float) -> Points:
    across = paces(chance, units, sloppy)
    across -= (across[0] + across[-1]) / 2
    # A long line wanders in proportion to its length. Ends that lag much would make it a wedge.
    bow = chance.uniform(-0.16, 0.25) * sloppy * across**2 / across[-1]
    slots: Points = bow + 1j * across
    return slots


def _column(chance: Chance, units: int, sloppy: float) -> Points:
    behind = paces(chance, units, 1.4 * sloppy)
    stagger = chance.uniform(0, 0.3) if chance.happens(0.4 * sloppy) else 0.0
    slots: Points = behind[0] - behind + 1j * stagger * (-1.0) ** np.arange(units)
    return slots


def _cluster(chance: Chance, units: int, sloppy: float) -> Points:
    index = np.arange(units)
    slots: NDArray[np.inexact]
    kind = chance.one_of(("block", "ring", "sunflower", "huddle", "huddle", "huddle")) if sloppy else "block"
    if kind == "block":
        files = math.ceil(math.sqrt(units))
        slots = 0.7 * (index // files + 1j * (index % files))
    elif kind == "ring":
        slots = 0.36 * math.sqrt(units) * np.exp(2j * np.pi * index / units)
        slots[0] *= units < 5 or chance.happens(0.5)  # the leader may stand in the middle
    elif kind == "sunflower":
        slots = 0.45 * np.sqrt(index) * np.exp(2.4j * index)
    else:
        slots = 0.45 * math.sqrt(units) * chance.disc(units)
    centred: Points = (slots - slots.mean()) * (chance.direction() if sloppy else 1)
    return centred


WEDGE = Shape("wedge", _wedge, slack=0.17 + 0.17j)
LINE = Shape("line", _line, spacing_m=(0.6, 120.0), slack=0.26 + 0.15j)
COLUMN = Shape("column", _column, spacing_m=(0.5, 80.0), bends=True, slack=0.15 + 0.24j)
ARROW = Shape("arrow", _arrow, min_units=5, spacing_m=(2.0, 80.0), slack=0.15 + 0.14j)
CLUSTER = Shape("cluster", _cluster, spacing_m=(0.9, 4.5), squeezed=True)

SHAPES = (WEDGE, LINE, COLUMN, ARROW, CLUSTER)
