"""A whole match to watch: two teams of squads that cross one map and change formation as they go."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from squadsense_models.chance import Chance, Points
from squadsense_models.errors import ModelError
from squadsense_models.formations.simulation import habits
from squadsense_models.formations.simulation.march import Followers, locate, march, plan_route
from squadsense_models.formations.simulation.shapes import SHAPES, Shape
from squadsense_models.formations.steadying import NONE
from squadsense_models.ticks import Squad, Tick

TEAMS = ("blue", "red")
CALLSIGNS = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india", "juliett", "kilo")
MAP_RADIUS_M = 130.0
SLOPPY = 0.35


def simulate_match(
    match_id: str,
    *,
    squads: int,
    units: int | None,
    seconds: float,
    hz: float,
    seed: int,
    shapes: Sequence[Shape] = SHAPES,
) -> Iterator[Tick]:
    """Every squad's ticks in order of `ts`, with the true `label`, which is None while a squad re-forms.

    `units` is the size of every squad, or None for sizes from 5 to 9. Squads choose among `shapes`.
    """
    if squads < 0 or (units is not None and units < 1) or not 0 < hz < math.inf or not seconds >= 0 or seed < 0:
        raise ModelError("A match needs units and hz above 0, and squads, seconds and seed of 0 or more.")
    streams = []
    for number in range(squads):
        chance = Chance(seed, number)
        lap, callsign = divmod(number // len(TEAMS), len(CALLSIGNS))
        squad = Squad(match_id, TEAMS[number % len(TEAMS)], CALLSIGNS[callsign] + (f"-{lap + 1}" if lap else ""))
        streams.append(_squad_ticks(chance, squad, units or int(chance.integers(5, 10)), hz, shapes))
    return itertools.takewhile(lambda tick: tick.ts < seconds, heapq.merge(*streams, key=lambda tick: tick.ts))


def _squad_ticks(chance: Chance, squad: Squad, units: int, hz: float, shapes: Sequence[Shape]) -> Iterator[Tick]:
    unit_ids = tuple(f"{squad.team}-{squad.squad_id}-{i + 1}" for i in range(units))
    for step, (positions, label) in enumerate(_patrol(chance, units, 1 / hz, shapes)):
        xz = positions.view(np.float64).reshape(-1, 2).round(2)
        yield Tick(squad, round(step / hz, 6), unit_ids, xz, label)


def _patrol(chance: Chance, units: int, dt: float, shapes: Sequence[Shape]) -> Iterator[tuple[Points, str | None]]:
    """Leg after leg, each towards a new goal and in a new formation."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and serving has no use for it

    leader = chance.direction() * chance.uniform(0.4, 0.9) * MAP_RADIUS_M
    direction = -leader / abs(leader)
    standing: Points = np.empty(0, complex)
    shape: Shape | None = None
    while True:
        shape = chance.one_of([s for s in shapes if s is not shape and s.min_units <= units] or shapes[:1])
        spacing = chance.uniform(1.8, 2.6) if shape.squeezed else chance.uniform(4, 6) * min(1, 12 / units)
        if shape not in SHAPES:
            spacing = float(np.clip(spacing, *np.geomspace(*shape.spacing_m, 5)[[1, 3]]))
        slots = shape.slots(chance, units, SLOPPY) * spacing if units > 1 else np.zeros(1, complex)
        slots -= slots.mean()
        if len(standing):
            distances = np.abs(standing[:, None] - (leader + slots * direction))
            slots = slots[linear_sum_assignment(distances**2)[1]]

        steps, speed = max(2, round(chance.uniform(10, 20) / dt)), chance.uniform(2, 3.2)
        clock = np.linspace(dt, dt * steps, steps)
        route = plan_route(leader, direction, chance.disc(1) * MAP_RADIUS_M / 2, speed * clock[-1], 35.0)
        offsets = slots + habits.drift(chance, clock, units, 0.05 * spacing, 0.1 * speed)
        followers = Followers(offsets, habits.lags(chance, units, spacing / speed, SLOPPY), speed + 4, shape.bends)
        open_ground = np.empty(0, complex), np.empty(0)
        positions = march(route, speed * clock, followers, *open_ground, standing, dt)
        in_place = march(route, speed * clock, followers, *open_ground, np.empty(0, complex), dt)
        formed = np.logical_or.accumulate(np.abs(positions - in_place).max(axis=1) < 0.25 * spacing)
        name = shape.name if units >= shape.min_units else NONE
        yield from ((row, name if ready else None) for row, ready in zip(positions, formed, strict=True))
        standing, (leader, direction) = positions[-1], locate(route, speed * clock[-1])
