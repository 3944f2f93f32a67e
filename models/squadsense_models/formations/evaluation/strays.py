"""A test for slots: squads that keep an ordered formation, and the same ticks with one member out of place."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from squadsense_models.formations.simulation.chance import Chance
from squadsense_models.formations.tick import Squad, Tick

ORDERS = ("wedge", "line", "column", "arrow")
SPACINGS = 3.0


def ordered_runs(ticks: Iterable[Tick]) -> Iterator[list[Tick]]:
    """Each stretch in which a squad holds a formation, as a squad of its own that has been told to."""
    by_squad = sorted(ticks, key=lambda tick: str(tick.squad))
    for number, ((_, label), run) in enumerate(groupby(by_squad, lambda tick: (tick.squad, tick.label))):
        if label in ORDERS:
            yield [replace(tick, squad=Squad(str(number), None, "alpha"), order=label) for tick in run]


def with_stray(run: list[Tick], chance: Chance, after_s: float) -> tuple[list[Tick], str]:
    """From `after_s` on, one member stands `SPACINGS` from their place, in any direction. Also gives their id."""
    unit, way = int(chance.integers(len(run[0].unit_ids))), chance.direction()
    points = np.array([tick.xz for tick in run]) @ [1, 1j]
    gaps = np.sort(np.abs(points[:, :, None] - points[:, None]), axis=2)[:, :, 1]
    away = SPACINGS * gaps.mean() * np.outer(np.arange(points.shape[1]) == unit, [way.real, way.imag])
    moved = [replace(tick, xz=tick.xz + away) if tick.ts >= run[0].ts + after_s else tick for tick in run]
    return moved, run[0].unit_ids[unit]
