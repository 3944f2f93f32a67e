"""A squad's main body: the largest part of it that stays together.

Units are joined by their minimum spanning tree. In the order in which Prim's algorithm reaches them, every
single-linkage cluster is a run of neighbours, so a part is a range, and is cut in two at its longest link.
Pairs of limits are for joining the body and for staying in it, so that nobody flaps at the edge.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import inner, length
from squadsense_models.formations.units import DETACHED, IN_BODY, UNNAMED, Sights, Units, is_tracked, rides

MIN_UNITS = 3

CLOSE_M = (8.0, 10.0)
"""A link this short always holds."""

GAPS = (4.0, 5.5)
USUAL_SHARE = 0.6
"""A longer one breaks if it is `GAPS` times the part's usual link, which more than this share of its links reach."""

NEAR_M = (25.0, 30.0)
"""A part with a longer link is wide, and holds only if it travels as one."""

APART, FURTHEST_M = 3.0, 400.0
"""Of many who are scattered, three will be going one way. So a wide part must be `APART` links from all the rest."""

SEAT_M = 3.0
"""Riders who are this close share a vehicle, unless both name theirs."""

AS_ONE, SLOWEST = 0.7, 0.5
"""The share of a wide part that must go the same way, and its least speed in metres a second."""

RIVALRY_S = 5.0
"""Another part becomes the main body once it has had one unit more for this long, or two more for half as long."""

LINK = np.dtype([("row", "<i8"), ("to", "<i8"), ("metres", "<f8"), ("seat", "?"), ("cut", "?")], align=True)
"""A unit's row, and its link `to` the nearest of those before it."""

Links: TypeAlias = NDArray[Any]


@inner
def find_body(units: Units, sights: Sights, has_trekked: bool, rivalry_s: float, dt: float) -> tuple[Links, float]:
    """The body, and how long a larger part has now stood against it. A wide body that `has_trekked` may halt."""
    links = _spanning_tree(units, sights)
    largest = home = links[:0]  # `home` is the part that has most of the last body
    start = claim = 0
    while start < len(links):
        end = start + 1
        while end < len(links) and not links[end].cut:
            end += 1
        while not _holds(units, links, start, end, has_trekked):
            end = start + _longest(links[start:end])
            links[end].cut = True
        part, start = links[start:end], end
        if len(part) > len(largest) or (len(part) == len(largest) and longest_link_m(part) < longest_link_m(largest)):
            largest = part
        stayed = incumbents(units, part)
        if stayed > claim or (stayed == claim and len(part) > len(home)):
            home, claim = part, stayed

    rivalry_s = rivalry_s + dt * (len(largest) - len(home)) if len(largest) > len(home) else 0.0
    if claim == 0 or rivalry_s >= RIVALRY_S or len(home) < MIN_UNITS <= len(largest):
        return largest, 0.0
    return home, rivalry_s


@inner
def enrol(units: Units, body: Links) -> None:
    """Give each unit its role, and riders their crew."""
    for i in range(len(units)):
        units[i].role = DETACHED
    for i in range(len(body)):
        units[body[i].row].role = IN_BODY
        if i and body[i].seat:
            units[body[i].row].crew = units[body[i].to].crew


@inner
def incumbents(units: Units, part: Links) -> int:
    """How many of a part were in the body at the last look."""
    count = 0
    for i in range(len(part)):
        count += units[part[i].row].role == IN_BODY
    return count


@inner
def longest_link_m(part: Links) -> float:
    return part[_longest(part)].metres if len(part) > 1 else 0.0


@inner
def course_of(units: Units, part: Links) -> complex:
    """The direction in which a part travels as one, or 0 if it does not."""
    tracked, momentum, speeds, squares = 0, 0j, 0.0, 0.0
    for i in range(len(part)):
        unit = units[part[i].row]
        if is_tracked(unit):
            speed = length(unit.drift)
            tracked, momentum, speeds, squares = tracked + 1, momentum + unit.drift, speeds + speed, squares + speed**2
    if length(momentum) <= SLOWEST * tracked or length(momentum) * speeds < AS_ONE * squares * tracked:
        return 0j
    return momentum * (1 / length(momentum))


@inner
def _spanning_tree(units: Units, sights: Sights) -> Links:
    links = np.empty(len(units), LINK)
    for i in range(len(links)):
        links[i].row, links[i].to, links[i].metres = i, 0, math.inf  # squared, until the unit is reached
    for reached in range(len(links)):
        link, nearest = links[reached], reached + 1
        unit = units[link.row]
        link.metres, link.cut = math.sqrt(link.metres), False
        vehicle, theirs = sights[link.row].vehicle, sights[link.to].vehicle
        shared = vehicle == theirs if min(vehicle, theirs) > UNNAMED else link.metres <= SEAT_M
        link.seat = shared and rides(unit) and rides(units[link.to])
        for i in range(reached + 1, len(links)):
            offset = units[links[i].row].position - unit.position
            if offset.real**2 + offset.imag**2 < links[i].metres:
                links[i].to, links[i].metres = link.row, offset.real**2 + offset.imag**2
            if links[i].metres < links[nearest].metres:
                nearest = i
        if nearest < len(links):
            one, other = links[reached + 1], links[nearest]
            displaced = one.row, one.to, one.metres
            one.row, one.to, one.metres = other.row, other.to, other.metres
            other.row, other.to, other.metres = displaced
    return links


@inner
def _longest(part: Links) -> int:
    longest = 1
    for i in range(2, len(part)):
        if part[i].metres > part[longest].metres:
            longest = i
    return longest


@inner
def _holds(units: Units, links: Links, start: int, end: int, has_trekked: bool) -> bool:
    part = links[start:end]
    metres = longest_link_m(part)
    if metres <= CLOSE_M[0]:
        return True
    cut = _longest(part)
    staying = int(incumbents(units, part[:cut]) > 0 and incumbents(units, part[cut:]) > 0)
    if metres <= CLOSE_M[staying]:
        return True
    seats = usual = unseen = 0
    for i in range(len(part)):
        seats += i > 0 and part[i].seat
        usual += i > 0 and part[i].metres * GAPS[staying] >= metres
        unseen += not is_tracked(units[part[i].row])
    gaps = len(part) - 1 - seats  # a convoy is as even as its vehicles are
    if usual <= USUAL_SHARE * (gaps if gaps > 1 else len(part) - 1):
        # A body that stretches on the march has not split, though one who drops behind it has left.
        stretched = staying and metres <= NEAR_M[1] and 1 < cut < len(part) - 1
        return bool(stretched) and course_of(units, part) != 0
    if metres <= NEAR_M[staying]:
        return True
    if gaps < MIN_UNITS - 1 or metres > FURTHEST_M:
        return False
    if staying and has_trekked:
        return True
    clearance = min(links[start].metres, links[end].metres if end < len(links) else math.inf)
    return clearance >= APART * metres and (unseen == len(part) or course_of(units, part) != 0)
