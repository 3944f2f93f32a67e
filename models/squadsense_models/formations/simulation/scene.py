"""A few seconds of one party on the march, with a route, obstacles and habits drawn by chance."""

from dataclasses import dataclass

import numpy as np

from squadsense_models.chance import Chance, Points
from squadsense_models.formations.simulation import habits
from squadsense_models.formations.simulation.march import Followers, Route, locate, march, plan_route


@dataclass(frozen=True, slots=True)
class Scene:
    """The conditions of one recording: `steps` ticks that are `dt` seconds apart. `sloppy` runs from 0 to 1."""

    units: int
    steps: int
    dt: float
    speed: float
    sloppy: float
    halts: bool = False


def walk(chance: Chance, scene: Scene, slots: Points, spacing: float, in_file: bool = False) -> Points:
    """Positions of shape (steps, units) for a party that keeps to `slots`, which are in metres."""
    shares = habits.pace(chance, scene.steps, scene.sloppy, scene.halts)
    if in_file:  # the last unit starts where the route does
        slots = slots - slots.real.min()
    else:  # a body turns about its middle, or swings behind its leader so that the rear moves sideways
        slots = slots - slots.mean()
        slots -= chance.one_of((0, slots.real.max()))
    progress = np.cumsum(shares) * scene.speed * scene.dt
    route = _route(chance, scene, slots, progress[-1], in_file)

    fidget = chance.one_of((0.0, 0.05, 0.3, 0.8))
    clock = np.cumsum(np.maximum(shares, fidget)) * scene.dt
    wobble = max(scene.speed, min(spacing / 3, 2.0)) * scene.sloppy * chance.uniform(0.05, 0.7)
    offsets = slots + habits.drift(chance, clock, scene.units, 0.12 * scene.sloppy * spacing, wobble)
    if not in_file and chance.happens(0.4):
        offsets *= habits.swing(chance, clock, np.abs(slots).max(), scene.sloppy)
    lags = habits.lags(chance, scene.units, spacing / scene.speed, scene.sloppy)

    distances = chance.uniform(0, progress[-1], chance.integers(3))
    obstacles = np.array([locate(route, distance)[0] for distance in distances], complex)
    obstacles += chance.disc(len(obstacles)) * np.abs(slots).max()
    radii = chance.uniform(0.1, 0.4, len(obstacles)) * min(spacing, 12.0)
    followers = Followers(offsets, lags, 2 * scene.speed + 3, in_file)
    positions: Points = march(route, progress, followers, obstacles, radii, np.empty(0, complex), scene.dt)
    return positions


def _route(chance: Chance, scene: Scene, slots: Points, distance: float, in_file: bool) -> Route:
    """A way to three goals. A file can round a hairpin, but a wide body must wheel gently for its flank to keep up."""
    depth, width = np.abs(slots.real).max(), np.abs(slots.imag).max()
    length = distance + (depth if in_file else 0)
    tightest = max(0.25 * depth if in_file else max(0.8 * depth, 1.3 * width), scene.speed * max(1.0, 1.5 * scene.dt))
    turn_radius = tightest * chance.between(1, chance.one_of((2, 8)))
    bends = chance.normal(0, chance.one_of((0.05, 0.4, 1.5, 2.0) if in_file else (0.05, 0.3, 1.0)), 3)
    goals = np.cumsum(np.exp(1j * np.cumsum(bends)) * (1.5 * turn_radius + length * chance.uniform(0, 0.5, 3)))
    route: Route = plan_route(0j, 1 + 0j, goals, length, turn_radius)
    return route
