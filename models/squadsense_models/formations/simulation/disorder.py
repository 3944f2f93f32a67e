"""A few seconds of a squad that is in no formation."""

import cmath
import math
from dataclasses import replace

import numpy as np

from squadsense_models.chance import Chance, Points
from squadsense_models.formations.coincidence import HUDDLE_RADIUS_M
from squadsense_models.formations.simulation.scene import Scene, walk
from squadsense_models.formations.simulation.shapes import ARROW, CLUSTER, COLUMN, LINE, WEDGE


def in_disorder(chance: Chance, scene: Scene) -> Points:
    """Positions of shape (steps, units), for one of the ways of being in no formation."""
    ways = 6 * [_scattered] + 4 * [_split] + 5 * [_mob] + [_crabwise, _breaking_up]
    return chance.one_of(ways)(chance, scene)


def _scattered(chance: Chance, scene: Scene) -> Points:
    """Everyone goes their own way, or stands."""
    radius = _beyond_a_huddle(chance, scene.units)
    places = _stretched(chance, chance.disc(scene.units), 3.0) * radius
    speeds = scene.speed * chance.uniform(0.4, 1.4, scene.units) * (chance.random(scene.units) > chance.random() ** 2)
    bearings = chance.uniform(0, 2 * np.pi, scene.units)
    if chance.happens(0.25):  # closing on a fight, or fleeing it
        bearings = np.angle(places * chance.one_of((1, -1))) + chance.normal(0, 0.4, scene.units)
    bearings = bearings + np.cumsum(chance.normal(0, 0.25 * scene.dt**0.5, (scene.steps, scene.units)), axis=0)
    positions: Points = places + np.cumsum(speeds * np.exp(1j * bearings) * scene.dt, axis=0)
    return positions


def _split(chance: Chance, scene: Scene) -> Points:
    """Two or three parties, each with its own errand."""
    largest = chance.integers(max(2, scene.units // 3), max(2, int(0.76 * scene.units)) + 1)
    second = chance.integers(1, scene.units - largest + 1)
    radius = _beyond_a_huddle(chance, scene.units) * 1.5
    parties, side = [], chance.direction()
    for size in filter(None, (largest, second, scene.units - largest - second)):
        party = replace(scene, units=int(size), speed=scene.speed * chance.one_of((0.01, 0.6, 1.0, 1.0)))
        spacing = max(1.0, radius * chance.between(0.02, 0.3))
        positions = walk(chance, party, chance.blob(party.units) * spacing / 2, spacing)
        parties.append((positions - positions.mean()) * chance.direction() + side * radius * chance.uniform(0.6, 1))
        side *= cmath.exp(1j * chance.uniform(1.8, 2.6))
    return np.concatenate(parties, axis=1)


def _mob(chance: Chance, scene: Scene) -> Points:
    """Everyone goes the same way, in no order. Three or four who do that are often in a formation by chance."""
    if scene.units <= 4 and not scene.halts and chance.happens(0.8):
        return _scattered(chance, scene)
    radius = _beyond_a_huddle(chance, scene.units)
    slots = _stretched(chance, chance.disc(scene.units), 1.5) * radius
    return walk(chance, scene, slots, radius / math.sqrt(scene.units))


def _crabwise(chance: Chance, scene: Scene) -> Points:
    """A formation's outline that travels the wrong way, such as a slanting row or a wedge in reverse."""
    shape, degrees = chance.one_of(((LINE, (42, 52)), (WEDGE, (120, 180))))
    spacing = chance.between(2 * CLUSTER.spacing_m[1], COLUMN.spacing_m[1])
    slots = shape.slots(chance, scene.units, scene.sloppy) * cmath.exp(1j * math.radians(chance.uniform(*degrees)))
    return walk(chance, scene, slots * spacing, spacing)


def _breaking_up(chance: Chance, scene: Scene) -> Points:
    """The outline of a formation is still there, but everyone is running off in a direction of their own."""
    shape = chance.one_of([shape for shape in (WEDGE, LINE, COLUMN, ARROW) if shape.min_units <= scene.units])
    slots = shape.slots(chance, scene.units, scene.sloppy) * chance.between(6, 100)
    bearings = 2 * np.pi * (chance.permutation(scene.units) / scene.units + chance.random())
    velocities = chance.uniform(2, 6, scene.units) * np.exp(1j * (bearings + chance.normal(0, 0.4, scene.units)))
    positions: Points = slots + velocities * scene.dt * np.arange(scene.steps)[:, None]
    return positions


def _beyond_a_huddle(chance: Chance, units: int) -> float:
    return math.sqrt(units) * HUDDLE_RADIUS_M * chance.between(1.8, chance.one_of((8, 8, 60, 60, 800)))


def _stretched(chance: Chance, points: Points, most: float) -> Points:
    stretched: Points = (points.real * chance.between(1, most) + 1j * points.imag) * chance.direction()
    return stretched
