"""What real play does to a labelled recording, while its labels stay true. Each squad's ticks must come in one run."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from squadsense_models.ticks import Tick

STRAY = "stray-"


def with_strays(ticks: Iterable[Tick], seed: int) -> Iterator[Tick]:
    """Two or three more members, 60 to 500 m away, who stand, wander, or keep pace with the rest."""
    for rng, run, places in _runs(ticks, seed):
        count, centre = int(rng.integers(2, 4)), places.mean(axis=1, keepdims=True)
        away = np.exp(rng.uniform(np.log(60), np.log(500), count) + 2j * np.pi * rng.random(count))
        seconds = np.array([tick.ts - run[0].ts for tick in run])[:, None]
        wandering = rng.uniform(0, 30, count) * np.exp(1j * seconds * rng.uniform(-0.15, 0.15, count))
        strays = np.where(rng.random(count) < 0.6, centre + wandering, centre[0]) + away * (1 + 30 / abs(away))
        ids = (*run[0].unit_ids, *(f"{STRAY}{i}" for i in range(count)))
        for tick, row in zip(run, np.hstack([places, strays]), strict=True):
            yield dataclasses.replace(tick, unit_ids=ids, xz=_xz(row))


def strafing(ticks: Iterable[Tick], seed: int, off_degrees: float, alike: bool = False) -> Iterator[Tick]:
    """Each squad goes sideways or backwards. Its `yaw` is off by so much: at random, or the same for all if `alike`."""
    for rng, run, places in _runs(ticks, seed):
        centre = places.mean(axis=1, keepdims=True)
        moved = places - centre + centre * rng.choice([1j, -1j, -1])
        shape = places.shape
        at_random = (rng.normal(size=shape[1]) + rng.normal(size=shape)) / np.sqrt(2)
        errors = off_degrees * (np.full(shape, rng.choice([-1, 1])) if alike else at_random)
        for tick, row, error in zip(run, moved, errors, strict=True):
            yield dataclasses.replace(tick, xz=_xz(row), yaw=tick.yaw + error)


def _runs(ticks: Iterable[Tick], seed: int) -> Iterator[tuple[np.random.Generator, list[Tick], NDArray[np.complex128]]]:
    """Each squad's ticks, and its positions as x + iz of shape (ticks, units)."""
    for number, (_, group) in enumerate(itertools.groupby(ticks, lambda tick: tick.squad)):
        run = list(group)
        yield np.random.default_rng([seed, number]), run, np.array([tick.xz @ [1, 1j] for tick in run])


def _xz(places: NDArray[np.complex128]) -> NDArray[np.float64]:
    return np.column_stack([places.real, places.imag])
