"""A squad's sliding window: where its units are, how they have been moving, and which of them are its main body."""

import math
from typing import NamedTuple

import numpy as np

from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations.body import MIN_UNITS, enrol, find_body, incumbents
from squadsense_models.formations.coincidence import HEAD_START_M, LASTS_M, journey_on, trek_on
from squadsense_models.formations.heading import (
    ROPE_M,
    agreement,
    as_if_forward,
    drag,
    face,
    look_about,
    pace_of,
    squared_up,
)
from squadsense_models.formations.units import IN_BODY, UNIT, Points, Sights, Units, follow, is_tracked

SIZE_M = (1.0, 15.0)
"""The bounds on a squad's size when its shape change is measured. A wide one that starts to scatter must still show."""


class Window(NamedTuple):
    """The recent past of one squad, weighted towards the present. All but `units` is about its main body."""

    ts: float
    heading: complex
    shape_change: float
    """How much the latest slide changed the body's shape or heading, as a share of its size."""
    units: Units
    facing: complex = 0j
    journey: complex = 0j
    trek: float = 0.0
    rivalry_s: float = 0.0
    oriented: bool = False
    """The heading has come from a real journey, or from where the units look."""


def empty_window(heading: complex = 0j) -> Window:
    """The window of a squad that has not been seen."""
    return Window(-math.inf, heading, math.inf, np.empty(0, UNIT))


@compiled
def slide(was: Window, ts: float, sights: Sights) -> Window:
    """The window after a later sight of the squad."""
    dt = ts - was.ts
    units, steps = follow(was.units, sights, dt)
    body, rivalry_s = find_body(units, sights, was.trek > 0 and body_size(was.units) >= MIN_UNITS, was.rivalry_s, dt)
    stayed = incumbents(units, body)
    enrol(units, body)

    heading, facing, journey, trek, oriented = was.heading, was.facing, was.journey, was.trek, was.oriented
    if stayed == 0:  # what is remembered is about other people, or another place
        heading, facing, oriented = 0j, 0j, False
    if stayed < min(len(body), MIN_UNITS):
        journey, trek = 0j, 0.0 if len(was.units) else HEAD_START_M
    facing = look_about(facing, units, sights, dt if stayed else math.inf)

    tracked, travel, spread = _motion(units, steps)
    if tracked:
        together, speed = pace_of(units)
        journey = journey_on(journey, travel, together, dt)
        trek = trek_on(trek, journey, units, steps, body, dt)
        heading = drag(heading, as_if_forward(travel, facing), together, speed, spread)
    heading = face(heading, facing)
    oriented = oriented or max(trek, length(journey)) >= LASTS_M or agreement(facing) == 1

    shape_change = math.inf
    if 0 < tracked == stayed == len(body) == body_size(was.units):
        turned = length(heading - was.heading) / max(length(heading), ROPE_M[0])
        shape_change = _reshaping(units, steps, travel) / tracked / max(SIZE_M[0], min(SIZE_M[1], spread)) + turned / 4
    return Window(ts, heading, shape_change, units, facing, journey, trek, rivalry_s, oriented)


@compiled
def slide_whole(was: Window, ts: float, sights: Sights) -> Window:
    """`slide` with everyone in the body. The networks learn from these, so they cope if a straggler is left in."""
    units, steps = follow(was.units, sights, ts - was.ts)
    for i in range(len(units)):
        units[i].role = IN_BODY
    tracked, travel, spread = _motion(units, steps)
    together, speed = pace_of(units)
    heading = drag(was.heading, travel, together, speed, spread) if tracked else was.heading
    return Window(ts, heading, math.inf, units, 0j, 0j, 0.0, 0.0, False)


@compiled
def pose_of(window: Window, mirrored: bool, position: Points, velocity: Points) -> tuple[int, complex]:
    """Write the body as the networks see it, with left and right as the players do. Returns its size and heading.

    Each crew is one unit if that leaves enough for a formation, and the seats of a lone vehicle make no shape. A unit
    whose velocity is not known yet stands still.
    """
    units, crews = window.units, 0
    for i in range(len(units)):
        crews += units[i].role == IN_BODY and units[i].crew == i
    by_crew = MIN_UNITS <= crews < body_size(units)
    one_vehicle = crews == 1 and _all_said_to_ride(units)
    count, momentum = 0, 0j
    for i in range(len(units)):
        if units[i].role == IN_BODY and (units[i].crew == i or not by_crew):
            alone = units[i].position, _velocity(units, i)
            position[count], velocity[count] = _crew(units, units[i].crew) if by_crew or one_vehicle else alone
            count, momentum = count + 1, momentum + velocity[count]
    motion = momentum * (1 / max(count, 1))
    heading = squared_up(window.heading, motion, window.facing)
    strafing = motion - as_if_forward(motion, window.facing)
    for i in range(count):
        velocity[i] -= strafing
        if mirrored:
            position[i], velocity[i] = position[i].conjugate(), velocity[i].conjugate()
    return count, heading.conjugate() if mirrored else heading


@inner
def body_size(units: Units) -> int:
    count = 0
    for unit in units:
        count += unit.role == IN_BODY
    return count


@inner
def _all_said_to_ride(units: Units) -> bool:
    said = 0
    for unit in units:
        said += unit.role == IN_BODY and unit.aboard
    return said == body_size(units)


@inner
def _velocity(units: Units, row: int) -> complex:
    return units[row].velocity if is_tracked(units[row]) else 0j


@inner
def _crew(units: Units, crew: int) -> tuple[complex, complex]:
    """The mean position and velocity of those who share a vehicle."""
    count, position, velocity = 0, 0j, 0j
    for i in range(len(units)):
        if units[i].crew == crew:
            count, position, velocity = count + 1, position + units[i].position, velocity + _velocity(units, i)
    return position * (1 / count), velocity * (1 / count)


@inner
def _motion(units: Units, steps: Points) -> tuple[int, complex, float]:
    """How many of the body are tracked, their mean step, and the body's root mean square distance from its centre."""
    count, tracked, total, travel, squares = 0, 0, 0j, 0j, 0.0
    for i in range(len(units)):
        if units[i].role == IN_BODY:
            count, total = count + 1, total + units[i].position
            if is_tracked(units[i]):
                tracked, travel = tracked + 1, travel + steps[i]
    if tracked == 0:
        return 0, 0j, 0.0
    for unit in units:
        if unit.role == IN_BODY:
            squares += length(unit.position - total * (1 / count)) ** 2
    return tracked, travel * (1 / tracked), math.sqrt(squares / count)


@inner
def _reshaping(units: Units, steps: Points, travel: complex) -> float:
    metres = 0.0
    for i in range(len(units)):
        if units[i].role == IN_BODY:
            metres += length(steps[i] - travel)
    return metres
