"""A few seconds of a squad that is in a formation."""

import cmath
import math
from dataclasses import replace

import numpy as np

from squadsense_models.chance import Chance, Points
from squadsense_models.formations.coincidence import HUDDLE_RADIUS_M
from squadsense_models.formations.simulation import habits
from squadsense_models.formations.simulation.scene import Scene, walk
from squadsense_models.formations.simulation.shapes import Shape


def in_formation(chance: Chance, scene: Scene, shape: Shape, spacing: float) -> Points:
    """Positions of shape (steps, units). The squad sets out along x."""
    slots = shape.slots(chance, scene.units, scene.sloppy)
    slots = (slots + habits.misjudgements(chance, slots, shape.slack, scene.sloppy)) * spacing
    if shape.squeezed:
        slots *= min(1, HUDDLE_RADIUS_M * math.sqrt(scene.units) / np.abs(slots - slots.mean()).max())
        if scene.sloppy and chance.happens(0.33):
            return _milling(chance, scene, slots) if chance.happens(0.75) else _riding(chance, scene)
    # At arm's length, the only way to follow someone is in their footsteps.
    in_file = shape.bends and scene.sloppy > 0 and (spacing < 1.2 or chance.happens(0.6))
    # Nobody faces exactly the way that the squad goes.
    askew = chance.normal(0, (0.05 if in_file else 0.17) * scene.sloppy)
    return walk(chance, scene, slots * cmath.exp(1j * askew), spacing, in_file)


def _milling(chance: Chance, scene: Scene, places: Points) -> Points:
    """A huddle that goes nowhere: some stand, some wander about in it, and all may have just run in."""
    clock = np.linspace(0, scene.dt * (scene.steps - 1), scene.steps)
    restless = chance.random(scene.units) < chance.random()
    wandering = habits.drift(chance, clock, scene.units, 0.3 * places.std(), chance.between(0.1, 2.5))
    still_to_go = np.maximum(0, chance.uniform(-0.5, 0.5) * clock[-1] - clock) * scene.speed
    positions: Points = places + restless * wandering - still_to_go[:, None]
    return positions


def _riding(chance: Chance, scene: Scene) -> Points:
    """Everyone is in one vehicle. A game reports either their seats or just the vehicle's position."""
    seat = np.arange(scene.units)
    seats = (seat // 2 * min(chance.uniform(0.5, 2), 10 / scene.units) + 1j * (seat % 2)) * chance.one_of((0, 0.8, 1.5))
    drive = replace(scene, speed=chance.between(7, 45), sloppy=0.0)
    return walk(chance, drive, seats.astype(complex), 0.1)
