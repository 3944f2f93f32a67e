"""How people differ from scripted agents: they misjudge, drift, lag, change pace and halt."""

import math

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Chance, Points


def pace(chance: Chance, steps: int, sloppy: float, halts: bool) -> NDArray[np.float64]:
    """The leader's speed at each step as a share of the usual, of shape (steps,). It is 0 during a halt."""
    shares = 1 + 0.3 * sloppy * np.sin(chance.uniform(0.2, 1) * np.arange(steps) + chance.uniform(0, 7))
    if halts:
        halt = chance.integers(2, steps - 2)
        shares[halt : halt + chance.integers(2, 3 * steps)] = 0
    return shares


def drift(chance: Chance, clock: NDArray[np.float64], units: int, reach: float, speed: float) -> Points:
    """Smooth wandering about each slot, of shape (steps, units), by about `reach` metres along each axis.

    `clock` (steps,) is in seconds, and may stand still. `speed` is how fast the wandering typically is.
    """
    if reach == 0 or speed == 0:
        return np.zeros((len(clock), units), np.complex128)
    # Three circular motions of random sizes and rates look like a random walk, but have no kinks.
    rates = chance.normal(0, min(speed / reach / math.sqrt(2), 2.0), (units, 3))
    sizes = chance.blob(3 * units).reshape(units, 3) * reach / math.sqrt(3)
    wandering: Points = (sizes * np.exp(1j * rates * clock[:, None, None])).sum(axis=2)
    return wandering


def misjudgements(chance: Chance, slots: Points, slack: complex, sloppy: float) -> Points:
    """How far from `slots` (units,) people believe their places to be, in spacings. `slack` is as in `Shape`."""
    errors: Points = chance.blob(len(slots))
    if chance.happens(0.4):  # each takes their place from a neighbour, and inherits that neighbour's mistake
        end_to_end = np.argsort(slots.real if np.ptp(slots.imag) < 1 else slots.imag)
        inherited = 0.6 * np.cumsum(errors)
        errors[end_to_end] = inherited - inherited.mean()
    if len(slots) >= 5 and chance.happens(0.25):  # and someone is not paying attention
        errors[chance.integers(len(slots))] += 3.5 * chance.direction()
    return np.asarray(sloppy * (errors.real * slack.real + 1j * errors.imag * slack.imag), np.complex128)


def swing(chance: Chance, clock: NDArray[np.float64], reach: float, sloppy: float) -> Points:
    """Turns of shape (steps, 1), as a squad that is `reach` metres in radius corrects which way it faces."""
    radians = chance.uniform(0, 0.45) * sloppy
    rate = min(1.0, chance.uniform(0, 4) / (radians * reach + 1e-9))  # the flank can run only so fast
    turns: Points = np.exp(1j * radians * np.sin(rate * clock + chance.uniform(0, 7)))[:, None]
    return turns


def lags(chance: Chance, units: int, gap_s: float, sloppy: float) -> NDArray[np.float64]:
    """Each follower's reaction time, of shape (units,). People who walk only `gap_s` apart pay closer attention."""
    return 0.1 + chance.random(units) * sloppy * min(1.5, 0.5 * gap_s)
