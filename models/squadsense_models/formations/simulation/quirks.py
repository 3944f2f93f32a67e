"""What a game does to a recording: deaths, joins, vehicles, respawns and stale positions."""

import numpy as np

from squadsense_models.chance import Chance, Points


def with_quirks(chance: Chance, positions: Points, spare: int) -> Points:
    """`positions` (steps, units) as a server might report them, with NaN where a unit is absent.

    The squad has `spare` more units than its formation needs. The label stays true whatever is done here.
    """
    steps, units = positions.shape
    positions = positions.copy()
    if spare >= 2 and chance.happens(0.08):  # a death or a late join, which leaves a gap in the shape
        when = chance.integers(steps)
        positions[slice(when, None) if chance.happens(0.7) else slice(when), chance.integers(units)] = np.nan
    elif units >= 4 and chance.happens(0.08):
        positions = np.column_stack([positions, _straggler(chance, positions)])
    if chance.happens(0.04):  # passengers, who are reported at their driver's position
        positions = np.column_stack([positions, positions[:, chance.integers(units, size=chance.integers(1, 5))]])
    if chance.happens(0.1):  # a client whose update did not arrive in time
        stale = chance.random(positions[1:].shape) < 0.2
        positions[1:][stale] = positions[:-1][stale]
    return positions


def _straggler(chance: Chance, positions: Points) -> Points:
    """One more unit well away from the rest, who follows, stands, or has just respawned there."""
    centre = positions.mean(axis=1)
    away = (np.abs(positions[0] - centre[0]).max() + 2) * chance.between(2.5, 12) * chance.direction()
    track: Points = centre.mean() + away + (centre - centre.mean()) * chance.one_of((0, 1, 1, chance.direction()))
    if chance.happens(0.2):
        track[: chance.integers(len(track))] += 1000 * chance.direction()
    return track
