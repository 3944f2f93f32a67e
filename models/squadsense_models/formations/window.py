"""A squad's sliding window: how its units move, which of them are its main body, and which way that body faces.

A point or a vector on the ground is the complex number x + iz. `next_window` makes one update in four steps, which come
in this order below: follow the units, find the main body, measure its march, and turn its heading.
"""

import cmath
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled, inner, length

Records: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
"""A numpy structured array, and one of its rows. Compiled code reads their fields as attributes."""

MIN_UNITS = 3
"""Fewer units than this are in no formation."""

HUDDLE_RADIUS_M = 1.9
"""A cluster's members stand within this, times the root of their number, of its centre: 5 m for seven."""

ON_FOOT, UNNAMED_VEHICLE = 0, 1
SIGHTING = np.dtype(
    [
        ("key", "<u8"),  # a hash of the unit's id
        ("position", "<c16"),
        ("yaw", "<f8"),
        ("vehicle", "<i4"),  # `ON_FOOT`, `UNNAMED_VEHICLE`, or a higher number that stands for an id within the tick
        ("detached", "?"),  # filled in by the model
    ],
    align=True,
)
"""What one tick says of one unit."""

NEWCOMER, IN_BODY, DETACHED = range(3)
UNIT = np.dtype(
    [
        ("key", "<u8"),
        ("position", "<c16"),
        ("velocity", "<c16"),  # NaN until the unit has been seen twice
        ("drift", "<c8"),  # its velocity over a longer time, in which shuffling and rounding cancel out
        ("crew", "<i4"),  # the same for those who share a vehicle: the row of one of them
        ("role", "<u2"),  # `NEWCOMER`, `IN_BODY` or `DETACHED`
        ("aboard", "?"),  # the tick says that it is in a vehicle
        ("fast", "?"),  # it moves as if it were
    ]
)
"""What a window remembers of one unit."""

SHAPE_SCALE_M = (1.0, 15.0)
"""The bounds on a squad's size when its shape change is measured. A wide one that starts to scatter must still show."""


class Window(NamedTuple):
    """The recent past of one squad, weighted towards the present. All but `units` describes its main body."""

    ts: float
    heading: complex
    shape_change: float
    """How much the latest update changed the body's shape or heading, as a share of its size."""
    units: Records
    gaze: complex = 0j
    """The running mean of the directions in which the units look."""
    displacement: complex = 0j
    """How far the body's centre has moved lately."""
    marched_m: float = 0.0
    """How far the body has travelled in step."""
    outnumbered_s: float = 0.0
    """For how long another part of the squad has been larger, times its lead in units."""
    oriented: bool = False
    """The heading has come from real travel, or from where the units look."""


def empty_window(heading: complex = 0j) -> Window:
    """Return the window of a squad that has not been seen."""
    return Window(-math.inf, heading, math.inf, np.empty(0, UNIT))


@inner
def next_window(old: Window, ts: float, sightings: Records, close_m: float) -> Window:
    """Return the window after a later sighting of the squad. No gap of up to `close_m` divides it."""
    dt = ts - old.ts
    units, steps = _follow_units(old.units, sightings, dt)
    has_marched = old.marched_m > 0 and body_size(old.units) >= MIN_UNITS
    body, outnumbered_s = _find_body(units, sightings, has_marched, close_m, old.outnumbered_s, dt)
    stayed = _count_incumbents(units, body)
    _assign_roles(units, body)

    heading, gaze, oriented = old.heading, old.gaze, old.oriented
    displacement, marched_m = old.displacement, old.marched_m
    if stayed == 0:  # what is remembered is about other people, or another place
        heading, gaze, oriented = 0j, 0j, False
    if stayed < min(len(body), MIN_UNITS):
        displacement, marched_m = 0j, 0.0 if len(old.units) else HEAD_START_M
    gaze = _update_gaze(gaze, units, sightings, dt if stayed else math.inf)

    tracked, travel, spread = _measure_travel(units, steps)
    if tracked:
        together, speed = _measure_pace(units)
        displacement = _update_displacement(displacement, travel, together, dt)
        marched_m = _update_march(marched_m, displacement, units, steps, body, dt)
        heading = _drag_heading(heading, _turn_forward(travel, gaze), together, speed, spread)
    heading = _turn_to_gaze(heading, gaze)
    oriented = oriented or max(marched_m, length(displacement)) >= LASTING_MARCH_M or _gaze_weight(gaze) == 1

    shape_change = math.inf
    if 0 < tracked == stayed == len(body) == body_size(old.units):
        turned = length(heading - old.heading) / max(length(heading), ROPE_M[0])
        scale = max(SHAPE_SCALE_M[0], min(SHAPE_SCALE_M[1], spread))
        shape_change = _measure_reshaping(units, steps, travel) / tracked / scale + turned / 4
    return Window(ts, heading, shape_change, units, gaze, displacement, marched_m, outnumbered_s, oriented)


@compiled
def slide(old: Window, ts: float, sightings: Records) -> Window:
    """Call `next_window` from Python."""
    return next_window(old, ts, sightings, 0.0)


@compiled
def slide_whole(old: Window, ts: float, sightings: Records) -> Window:
    """Slide with everyone in the body. The networks learn from such windows, so they cope if a straggler is left in."""
    units, steps = _follow_units(old.units, sightings, ts - old.ts)
    for i in range(len(units)):
        units[i].role = IN_BODY
    tracked, travel, spread = _measure_travel(units, steps)
    together, speed = _measure_pace(units)
    heading = _drag_heading(old.heading, travel, together, speed, spread) if tracked else old.heading
    return Window(ts, heading, math.inf, units, 0j, 0j, 0.0, 0.0, False)


@inner
def write_pose(window: Window, mirrored: bool, position: Points, velocity: Points) -> tuple[int, complex]:
    """Write the body as the networks see it, with left and right as the players do. Return its size and heading.

    Each vehicle's crew counts as one unit if that leaves enough for a formation, and the seats of a lone vehicle make
    no shape. A unit whose velocity is not known yet stands still.
    """
    units, members, crews, aboard = window.units, 0, 0, 0
    for i in range(len(units)):
        if units[i].role == IN_BODY:
            members, crews, aboard = members + 1, crews + (units[i].crew == i), aboard + units[i].aboard
    by_crew, one_vehicle = MIN_UNITS <= crews < members, crews == 1 and aboard == members
    count, momentum = 0, 0j
    for i in range(len(units)):
        unit = units[i]
        if unit.role == IN_BODY and (unit.crew == i or not by_crew):
            alone = unit.position, _known_velocity(unit)
            position[count], velocity[count] = _average_crew(units, unit.crew) if by_crew or one_vehicle else alone
            count, momentum = count + 1, momentum + velocity[count]
    motion = momentum * (1 / max(count, 1))
    heading = _square_with_motion(window.heading, motion, window.gaze)
    strafing = motion - _turn_forward(motion, window.gaze)
    for i in range(count):
        velocity[i] -= strafing
        if mirrored:
            position[i], velocity[i] = position[i].conjugate(), velocity[i].conjugate()
    return count, heading.conjugate() if mirrored else heading


@inner
def centroid(points: Points) -> complex:
    total = 0j
    for point in points:
        total += point
    return total * (1 / len(points))


@inner
def spread_of(points: Points) -> float:
    """Return the root mean square distance from the centroid."""
    centre, squares = centroid(points), 0.0
    for point in points:
        squares += length(point - centre) ** 2
    return math.sqrt(squares / len(points))


@inner
def _ramp(value: float, low: float, high: float) -> float:
    """Rise from 0 at `low` to 1 at `high`."""
    return max(0.0, min(1.0, (value - low) / (high - low)))


VELOCITY_S, DRIFT_S = 0.5, 2.0
"""A step's weight in a unit's velocity, and in its drift, falls by a factor of e in this time at any tick rate."""

TOP_SPEED = 80.0
"""Metres a second. A faster step is a respawn or a glitch, and the unit's velocity starts again."""

JOLT, ACCELERATION = 9.0, 8.0
"""So is a step that changes a unit's velocity by more than `JOLT` m/s plus `ACCELERATION` m/s for each second."""

RESPAWN_M = 25.0
"""After such a step of this length, the unit is a newcomer."""

RIDING_SPEED, WALKING_SPEED = 10.0, 6.0
"""A unit is taken to be in a vehicle once its drift passes the first, and until it is under the second."""


@inner
def _follow_units(before: Records, sightings: Records, dt: float) -> tuple[Records, Points]:
    """Return the units `dt` seconds after `before`, and the step that each has taken if it is tracked."""
    weight, drift_weight = 1 - math.exp(-dt / VELOCITY_S), 1 - math.exp(-dt / DRIFT_S)
    units, steps = np.empty(len(sightings), UNIT), np.empty(len(sightings), np.complex128)
    for i in range(len(sightings)):
        unit, seen = units[i], sightings[i]
        unit.key, unit.position, unit.velocity, unit.drift = seen.key, seen.position, complex(math.nan, math.nan), 0j
        unit.crew, unit.role, unit.aboard, unit.fast = i, NEWCOMER, seen.vehicle != ON_FOOT, False
        row = find_unit(before, seen.key, i)
        if row < 0:
            continue
        old = before[row]
        steps[i] = seen.position - old.position
        pace = steps[i] * (1 / dt)
        # The velocity is NaN for a unit that was new at the last update, and NaN compares as false.
        if length(pace) <= TOP_SPEED and not length(pace - old.velocity) > JOLT + ACCELERATION * dt:
            unit.velocity = old.velocity + weight * (pace - old.velocity) if _is_tracked(old) else pace
            unit.drift = old.drift + drift_weight * (pace - old.drift) if _is_tracked(old) else pace
            unit.role, unit.fast = old.role, length(unit.drift) > (WALKING_SPEED if old.fast else RIDING_SPEED)
        elif length(steps[i]) < RESPAWN_M:
            unit.role, unit.fast = old.role, old.fast
    return units, steps


@inner
def find_unit(units: Records, key: np.uint64, likely_row: int) -> int:
    """Return the row that has `key`, or -1."""
    if likely_row < len(units) and units[likely_row].key == key:
        return likely_row
    for row in range(len(units)):
        if units[row].key == key:
            return row
    return -1


@inner
def is_riding(unit: Record) -> bool:
    return unit.aboard or unit.fast  # type: ignore[no-any-return]


@inner
def _is_tracked(unit: Record) -> bool:
    return not math.isnan(unit.velocity.real)


@inner
def _known_velocity(unit: Record) -> complex:
    return unit.velocity if _is_tracked(unit) else 0j


@inner
def _average_crew(units: Records, crew: int) -> tuple[complex, complex]:
    """Return the mean position and velocity of those who share a vehicle."""
    count, position, velocity = 0, 0j, 0j
    for i in range(len(units)):
        if units[i].crew == crew:
            count, position, velocity = count + 1, position + units[i].position, velocity + _known_velocity(units[i])
    return position * (1 / count), velocity * (1 / count)


# Finding the main body: the largest part of the squad that stays together.
#
# Units are joined by their minimum spanning tree. In the order in which Prim's algorithm reaches them, every
# single-linkage cluster is a run of neighbours, so a part is a slice of the links, and is cut at its longest one.
# A pair of limits is for joining the body and for staying in it, so that nobody flaps at the edge.

LINK = np.dtype([("row", "<i8"), ("to", "<i8"), ("metres", "<f8"), ("same_vehicle", "?"), ("cut", "?")], align=True)
"""A unit's row, and its link `to` the nearest of those before it."""

CLOSE_M = (8.0, 10.0)
"""A link this short always holds."""

BREAKING_RATIO, USUAL_SHARE = (4.0, 5.5), 0.6
"""A longer one breaks at this many times the part's usual link, which more than `USUAL_SHARE` of its links reach."""

NEAR_M = (25.0, 30.0)
"""A part with a longer link is wide, and holds only if it travels as one."""

CLEARANCE_LINKS, FURTHEST_M = 3.0, 400.0
"""Of many who are scattered, three will be going one way. So a wide part must be this many links from all the rest."""

SAME_VEHICLE_M = 3.0
"""Riders who are this close share a vehicle, unless both name theirs."""

AS_ONE_SHARE, AS_ONE_SPEED = 0.7, 0.5
"""The share of a wide part that must go the same way, and its least speed in metres a second."""

TAKEOVER_S = 5.0
"""Another part becomes the main body once it has had one unit more for this long, or two more for half as long."""


@inner
def _find_body(
    units: Records, sightings: Records, has_marched: bool, close_m: float, outnumbered_s: float, dt: float
) -> tuple[Records, float]:
    """Return the body's links, and how long it has now been outnumbered. A wide body that `has_marched` may halt."""
    links = _build_spanning_tree(units, sightings)
    largest = home = links[:0]  # `home` is the part that has most of the last body
    start = most_stayed = 0
    while start < len(links):
        end = start + 1
        while end < len(links) and not links[end].cut:
            end += 1
        while _longest_m(links[start:end]) > close_m and not _holds_together(units, links, start, end, has_marched):
            end = start + _find_longest_link(links[start:end])
            links[end].cut = True
        part, start = links[start:end], end
        if len(part) > len(largest) or (len(part) == len(largest) and _longest_m(part) < _longest_m(largest)):
            largest = part
        stayed = _count_incumbents(units, part)
        if stayed > most_stayed or (stayed == most_stayed and len(part) > len(home)):
            home, most_stayed = part, stayed

    outnumbered_s = outnumbered_s + dt * (len(largest) - len(home)) if len(largest) > len(home) else 0.0
    if most_stayed == 0 or outnumbered_s >= TAKEOVER_S or len(home) < MIN_UNITS <= len(largest):
        return largest, 0.0
    return home, outnumbered_s


@inner
def _build_spanning_tree(units: Records, sightings: Records) -> Records:
    links = np.empty(len(units), LINK)
    for i in range(len(links)):
        links[i].row, links[i].to, links[i].metres = i, 0, math.inf  # squared, until the unit is reached
    for reached in range(len(links)):
        link, nearest = links[reached], reached + 1
        unit = units[link.row]
        link.metres, link.cut = math.sqrt(link.metres), False
        vehicle, theirs = sightings[link.row].vehicle, sightings[link.to].vehicle
        both_named = vehicle > UNNAMED_VEHICLE and theirs > UNNAMED_VEHICLE
        shared = vehicle == theirs if both_named else link.metres <= SAME_VEHICLE_M
        link.same_vehicle = shared and is_riding(unit) and is_riding(units[link.to])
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
def _holds_together(units: Records, links: Records, start: int, end: int, has_marched: bool) -> bool:
    part = links[start:end]
    metres = _longest_m(part)
    if metres <= CLOSE_M[0]:
        return True
    cut = _find_longest_link(part)
    staying = 1 if _count_incumbents(units, part[:cut]) > 0 and _count_incumbents(units, part[cut:]) > 0 else 0
    if metres <= CLOSE_M[staying]:
        return True
    passengers = usual = untracked = 0
    for i in range(len(part)):
        passengers += i > 0 and part[i].same_vehicle
        usual += i > 0 and part[i].metres * BREAKING_RATIO[staying] >= metres
        untracked += not _is_tracked(units[part[i].row])
    gaps = len(part) - 1 - passengers  # a convoy is as even as its vehicles are
    if usual <= USUAL_SHARE * (gaps if gaps > 1 else len(part) - 1):
        # A body that stretches on the march has not split, though one who drops behind it has left.
        return staying == 1 and metres <= NEAR_M[1] and 1 < cut < len(part) - 1 and _travels_as_one(units, part)
    if metres <= NEAR_M[staying]:
        return True
    if gaps < MIN_UNITS - 1 or metres > FURTHEST_M:
        return False
    if staying and has_marched:
        return True
    clearance = min(links[start].metres, links[end].metres if end < len(links) else math.inf)
    return clearance >= CLEARANCE_LINKS * metres and (untracked == len(part) or _travels_as_one(units, part))


@inner
def _travels_as_one(units: Records, part: Records) -> bool:
    tracked, momentum, speeds, squares = 0, 0j, 0.0, 0.0
    for i in range(len(part)):
        unit = units[part[i].row]
        if _is_tracked(unit):
            speed = length(unit.drift)
            tracked, momentum, speeds, squares = tracked + 1, momentum + unit.drift, speeds + speed, squares + speed**2
    return length(momentum) > AS_ONE_SPEED * tracked and length(momentum) * speeds >= AS_ONE_SHARE * squares * tracked


@inner
def _find_longest_link(part: Records) -> int:
    longest = 1
    for i in range(2, len(part)):
        if part[i].metres > part[longest].metres:
            longest = i
    return longest


@inner
def _longest_m(part: Records) -> float:
    return part[_find_longest_link(part)].metres if len(part) > 1 else 0.0


@inner
def _count_incumbents(units: Records, part: Records) -> int:
    """Count the units of a part that were in the body at the last update."""
    count = 0
    for i in range(len(part)):
        count += units[part[i].row].role == IN_BODY
    return count


@inner
def _assign_roles(units: Records, body: Records) -> None:
    """Give each unit its role, and riders their crew. Those who are only fast are no crew while others run close by."""
    in_a_crowd = False
    for i in range(1, len(body)):
        in_a_crowd |= not body[i].same_vehicle and body[i].metres < 1.5 * SAME_VEHICLE_M
    for i in range(len(units)):
        units[i].role = DETACHED
    for i in range(len(body)):
        units[body[i].row].role = IN_BODY
        if i and body[i].same_vehicle and (units[body[i].row].aboard or not in_a_crowd):
            units[body[i].row].crew = units[body[i].to].crew


@inner
def body_size(units: Records) -> int:
    count = 0
    for unit in units:
        count += unit.role == IN_BODY
    return count


# Measuring the body's march. People fall into shapes by chance: five who stand at their spawn like the five on a die
# are no arrow. So a body is in a formation only once it has travelled in step.

FORMING_MARCH_M, LASTING_MARCH_M, LONGEST_MARCH_M = 1.5, 3.0, 30.0
"""The march that a formation needs, the march that outlasts a halt, and the most that is remembered."""

HEAD_START_M = FORMING_MARCH_M - 0.01
"""A squad that is in step when it is first seen has probably been so before."""

OUT_OF_STEP, IN_STEP = 0.4, 0.65
"""How alike neighbours' drifts are, from -1 to 1. It is neighbours that count, because a file may round a bend."""

SLOWEST_DRIFT = 0.1
"""Metres a second. Slower units are not in step, however alike they drift."""

DISPLACING_SHARE, DISPLACEMENT_S = (0.34, 0.55), 20.0
"""A body that re-forms as it goes is not in step, but its centre moves. A move counts towards the displacement as the
share who go together rises through this range, and fades with this time constant."""

WIDE_DECAY_SPEED = 0.5
"""Metres a second by which a wide body's march wears off while it is not travelling, besides what its units move."""


@inner
def _update_displacement(displacement: complex, travel: complex, together: float, dt: float) -> complex:
    return displacement * math.exp(-dt / DISPLACEMENT_S) + _ramp(together, *DISPLACING_SHARE) * travel


@inner
def _update_march(
    metres: float, displacement: complex, units: Records, steps: Points, body: Records, dt: float
) -> float:
    """Return how far the body has marched, once its units have taken `steps`."""
    likeness = _compare_neighbours(units, body)
    if _longest_m(body) > NEAR_M[1]:
        if not _travels_as_one(units, body):
            return max(0.0, metres - dt * (WIDE_DECAY_SPEED + measure_relative_speeds(units)[1]))
    elif likeness < IN_STEP:
        if length(displacement) >= LASTING_MARCH_M:
            return max(metres, LASTING_MARCH_M)
        return metres if metres >= LASTING_MARCH_M or likeness > OUT_OF_STEP else 0.0
    for i in range(len(body)):
        unit = units[body[i].row]
        if length(unit.drift) > 0:
            metres += (steps[body[i].row] * unit.drift.conjugate()).real / length(unit.drift) / len(body)
    return max(0.0, min(LONGEST_MARCH_M, metres))


@inner
def _compare_neighbours(units: Records, body: Records) -> float:
    """Return how alike the drifts of linked units are, from -1 to 1."""
    products = squares = 0.0
    for i in range(1, len(body)):
        one, other = units[body[i].row].drift, units[body[i].to].drift
        products += (one * other.conjugate()).real
        squares += (length(one) ** 2 + length(other) ** 2) / 2
    return products / squares if squares > SLOWEST_DRIFT**2 * len(body) else 0.0


@inner
def measure_relative_speeds(units: Records) -> tuple[float, float]:
    """Return the mean speed of the body's units relative to the body, by their velocities and by their drifts."""
    tracked, velocity, drift = 0, 0j, 0j
    for unit in units:
        if unit.role == IN_BODY and _is_tracked(unit):
            tracked, velocity, drift = tracked + 1, velocity + unit.velocity, drift + unit.drift
    share, now, lately = 1 / max(tracked, 1), 0.0, 0.0
    for unit in units:
        if unit.role == IN_BODY and _is_tracked(unit):
            now += length(unit.velocity - share * velocity)
            lately += length(unit.drift - share * drift)
    return share * now, share * lately


@inner
def measure_body(window: Window) -> tuple[float, float]:
    """Return the speed of the body's centre, and the log of its depth over its width.

    The speed is the lesser by velocities and by drifts, so that neither a twitch nor a march that is over counts.
    """
    count, centre, velocity, drift = 0, 0j, 0j, 0j
    for unit in window.units:
        if unit.role == IN_BODY:
            count, centre = count + 1, centre + unit.position
            velocity, drift = velocity + _known_velocity(unit), drift + unit.drift
    share, depth, width = 1 / max(count, 1), 1e-30, 1e-30
    for unit in window.units:
        if unit.role == IN_BODY:
            place = (unit.position - share * centre) * window.heading.conjugate()
            depth, width = depth + place.real**2, width + place.imag**2
    return share * min(length(velocity), length(drift)), math.log((depth + width / 1000) / (width + depth / 1000)) / 2


@inner
def _measure_travel(units: Records, steps: Points) -> tuple[int, complex, float]:
    """Return how many of the body are tracked, their mean step, and the body's spread about its centre."""
    count, tracked, total, travel, squares = 0, 0, 0j, 0j, 0.0
    for i in range(len(units)):
        if units[i].role == IN_BODY:
            count, total = count + 1, total + units[i].position
            if _is_tracked(units[i]):
                tracked, travel = tracked + 1, travel + steps[i]
    if tracked == 0:
        return 0, 0j, 0.0
    for unit in units:
        if unit.role == IN_BODY:
            squares += length(unit.position - total * (1 / count)) ** 2
    return tracked, travel * (1 / tracked), math.sqrt(squares / count)


@inner
def _measure_pace(units: Records) -> tuple[float, float]:
    """Return the share of the body that moves together, which is k / n if k of n move as one, and its mean speed."""
    tracked, momentum, speeds, squares = 0, 0j, 0.0, 0.0
    for unit in units:
        if unit.role == IN_BODY and _is_tracked(unit):
            speed = length(unit.velocity)
            tracked, momentum = tracked + 1, momentum + unit.velocity
            speeds, squares = speeds + speed, squares + speed**2
    return (length(momentum) * speeds / squares / tracked, speeds / tracked) if squares else (0.0, 0.0)


@inner
def _measure_reshaping(units: Records, steps: Points, travel: complex) -> float:
    """Return the metres that the body's units have moved relative to it, in all."""
    metres = 0.0
    for i in range(len(units)):
        if units[i].role == IN_BODY:
            metres += length(steps[i] - travel)
    return metres


# Turning the heading: to where the units look, if they agree, and otherwise to where the body has been going.
#
# A heading is in metres: a rope from a weight that the squad drags, to the squad. Only travel moves the weight, so the
# heading outlasts a halt of any length, and shuffling to and fro cancels out.

ROPE_M = (0.5, 5.0)
"""The shortest and longest rope, which is about how far a squad must go another way before it faces that way."""

PULLING_SHARE = (0.35, 0.75)
"""The shares of a squad moving together at which it starts to pull the rope, and pulls it fully."""

GAZE_S = 0.7
"""The time constant of the gaze, so that a glance counts for little."""

GAZE_AGREEMENT = (0.6, 0.8)
"""The lengths of the gaze at which it starts to count, and counts fully. Looks that vary by 40 degrees give 0.8."""

GAZE_ERROR = math.radians(25)
"""People go forwards, backwards or sideways while they look up to this far from where they mean to face."""


@inner
def _drag_heading(heading: complex, travel: complex, together: float, speed: float, spread: float) -> complex:
    """Return the heading after the body's units have moved by `travel` on average."""
    pull = _ramp(together, *PULLING_SHARE) * travel
    # A wide or fast squad has a long rope. It is taken in only as the squad travels, so that those who overshoot at a
    # halt and step back do not turn it round.
    rope = max(ROPE_M[0], min(ROPE_M[1], max(spread / 4, 1.2 * speed)))
    rope = max(rope, length(heading) - 0.3 * length(pull))
    return (heading + pull) * (rope / max(rope, length(heading + pull)))


@inner
def _update_gaze(gaze: complex, units: Records, sightings: Records, dt: float) -> complex:
    """Add where the body's units look to the running mean. It fades if under half of them have a `yaw`."""
    members, with_yaw, total = 0, 0, 0j
    for i in range(len(units)):
        if units[i].role == IN_BODY:
            members += 1
            if math.isfinite(sightings[i].yaw):
                radians = math.radians(sightings[i].yaw)
                with_yaw, total = with_yaw + 1, total + complex(math.sin(radians), math.cos(radians))
    if with_yaw == 0 and gaze == 0:
        return 0j
    return gaze + (1 - math.exp(-dt / GAZE_S)) * (total * (1 / max(with_yaw, members / 2, 1)) - gaze)


@inner
def _gaze_weight(gaze: complex) -> float:
    """Return how far the gaze stands in for the direction of travel, from 0 to 1."""
    return _ramp(length(gaze), *GAZE_AGREEMENT)


@inner
def _turn_to_gaze(heading: complex, gaze: complex) -> complex:
    weight = _gaze_weight(gaze)
    if weight == 0:
        return heading
    return heading + weight * (gaze * (max(length(heading), ROPE_M[0]) / length(gaze)) - heading)


@inner
def _turn_forward(motion: complex, gaze: complex) -> complex:
    """Turn a motion of the whole body to where the units look, since strafing changes no formation."""
    weight = _gaze_weight(gaze)
    return motion if weight == 0 else motion + weight * (gaze * (length(motion) / length(gaze)) - motion)


@inner
def _square_with_motion(heading: complex, motion: complex, gaze: complex) -> complex:
    """Turn the heading half way to square with the body's motion, if it nearly is. Either may be the better guide."""
    weight = _gaze_weight(gaze) * min(1.0, length(motion))
    if weight == 0:
        return heading
    askew = cmath.phase((motion * heading.conjugate()) ** 4) / 4
    return heading * cmath.rect(1.0, askew / 2 * weight * (1 - _ramp(abs(askew), GAZE_ERROR, math.pi / 4)))
