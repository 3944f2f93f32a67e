"""A test for slots: squads that keep an ordered formation, and the same ticks with one member out of place."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from squadsense_models.chance import Chance
from squadsense_models.formations import FormationModel
from squadsense_models.formations.classifier import Classifier
from squadsense_models.ticks import Squad, Tick

ORDERS = ("wedge", "line", "column", "arrow")
SPACINGS = 3.0
SHORTEST_RUN_S, SETTLING_S, LEAVES_AT_S = 10.0, 2.0, 4.0
"""Good ticks count from when the squad has had time to show its heading."""

Out = dict[float, set[str]]
"""Who is out of position, by `ts`."""


class Blame(NamedTuple):
    stray_alone: float
    """The share of the ticks with a stray in which it, and nobody else, is out."""
    good_ticks_blamed: float


def blame(runs: Iterable[list[Tick]], judge: Callable[[list[Tick]], Out], seed: int) -> Blame:
    chance, alone, blamed = Chance(seed), list[bool](), list[bool]()
    for run in runs:
        moved, stray = with_stray(run, chance, LEAVES_AT_S)
        alone += [out == {stray} for ts, out in judge(moved).items() if ts >= run[0].ts + LEAVES_AT_S]
        blamed += [bool(out) for ts, out in judge(run).items() if ts >= run[0].ts + SETTLING_S]
    return Blame(float(np.mean(alone)), float(np.mean(blamed)))


def out_by(ensemble: Classifier, run: list[Tick]) -> Out:
    readings = FormationModel(ensemble).observe_many(run)
    return {tick.ts: {slot.id for slot in read.slots if slot.out} for tick, read in zip(run, readings, strict=True)}


def ordered_runs(ticks: Iterable[Tick]) -> Iterator[list[Tick]]:
    """Each stretch in which a squad holds a formation, as a squad of its own that has been told to."""
    by_squad = sorted(ticks, key=lambda tick: str(tick.squad))
    for number, ((_, label), run) in enumerate(groupby(by_squad, lambda tick: (tick.squad, tick.label))):
        ordered = [replace(tick, squad=Squad(str(number), None, "alpha"), order=label) for tick in run]
        if label in ORDERS and ordered[-1].ts - ordered[0].ts >= SHORTEST_RUN_S:
            yield ordered


def with_stray(run: list[Tick], chance: Chance, after_s: float) -> tuple[list[Tick], str]:
    """From `after_s` on, one member stands `SPACINGS` from their place, in any direction. Also gives their id."""
    unit, way = int(chance.integers(len(run[0].unit_ids))), chance.direction()
    points = np.array([tick.xz for tick in run]) @ [1, 1j]
    gaps = np.sort(np.abs(points[:, :, None] - points[:, None]), axis=2)[:, :, 1]
    away = SPACINGS * gaps.mean() * np.outer(np.arange(points.shape[1]) == unit, [way.real, way.imag])
    moved = [replace(tick, xz=tick.xz + away) if tick.ts >= run[0].ts + after_s else tick for tick in run]
    return moved, run[0].unit_ids[unit]
