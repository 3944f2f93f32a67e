"""A test set for groups: four squads of one team that pass through the same place at the same moment."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Chance, Points
from squadsense_models.formations.gamepad import DT, gamepad_sessions
from squadsense_models.formations.shapes import SHAPES
from squadsense_models.formations.simulate import drift

SQUADS = 4


class Moment(NamedTuple):
    """One tick of a whole team. `squads` has each unit's true squad."""

    ts: float
    unit_ids: tuple[str, ...]
    xz: NDArray[np.float64]
    squads: Sequence[object]


def marching(seed: int, spacing_m: float, speed: float, hz: float = 10, seconds: float = 60) -> list[Moment]:
    """Sloppy formations on straight paths, whose bearings differ by 30 degrees or more."""
    chance, clock = Chance(seed), np.arange(0, seconds, 1 / hz)
    bearings = chance.direction() * np.exp(1j * np.radians(30) * chance.choice(12, SQUADS, replace=False))
    squads = []
    for bearing in bearings:
        units = int(chance.integers(3, 9))
        shape = chance.one_of([shape for shape in SHAPES if shape.min_units <= units])
        slots = shape.slots(chance, units, 0.4) * spacing_m * chance.uniform(0.8, 1.25)
        wandering = drift(chance, clock, units, 0.1 * spacing_m, 0.15 * speed)
        travel = (clock - seconds / 2) * speed * chance.uniform(0.8, 1.25)
        squads.append((slots - slots.mean() + wandering + travel[:, None]) * bearing)
    return _moments(clock, squads)


def playing(seed: int, seconds: float = 60) -> list[Moment]:
    """Simulated gamepad players, who turn, halt and change formation as they cross."""
    steps, squads = round(seconds / DT), list[Points]()
    for session in range(100 * seed, 100 * seed + 100):
        ticks = list(gamepad_sessions(1, session))
        first = next(n for n, tick in enumerate(ticks) if tick.label not in (None, "none"))
        if len(run := ticks[first : first + steps]) == steps and all(tick.label != "none" for tick in run):
            positions = np.array([tick.xz for tick in run]) @ [1, 1j]
            squads.append(positions - positions[steps // 2].mean())
        if len(squads) == SQUADS:
            break
    return _moments(DT * np.arange(steps, dtype=np.float64), squads)


def pair_counts(truth: Sequence[object], groups: Iterable[Sequence[int]]) -> NDArray[np.int64]:
    """How many pairs of units are rightly in one group, how many are in one group, and how many in one squad."""

    def pairs(labels: Iterable[object]) -> int:
        return sum(size * (size - 1) // 2 for size in Counter(labels).values())

    members = [(number, truth[unit]) for number, group in enumerate(groups) for unit in group]
    return np.array([pairs(members), pairs(number for number, _ in members), pairs(truth)])


def _moments(clock: NDArray[np.float64], squads: list[Points]) -> list[Moment]:
    truth = [number for number, squad in enumerate(squads) for _ in range(squad.shape[1])]
    ids, xz = tuple(f"p{n}" for n in range(len(truth))), np.hstack(squads).view(np.float64)
    return [
        Moment(round(ts, 3), ids, at.reshape(-1, 2).round(2), truth) for ts, at in zip(clock.tolist(), xz, strict=True)
    ]
