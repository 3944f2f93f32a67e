"""A squad's sliding window: how its units move, which of them are its main body, and which way that body faces.

`slide` makes one update in four steps, which come in this order below: follow the units, find the main body, measure
its march, and turn its heading.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations.arrays import Record, Records, centroid, clamp, distances_from, spread_of, squared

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

WINDOW = np.dtype(
    [
        ("ts", "<f8"),  # minus infinity while the window is empty
        ("heading", "<c16"),
        ("shape_change", "<f8"),  # by the latest update, in the body's shape or heading, as a share of its size
        ("count", "<i4"),  # of its `UNIT`s, which are kept apart
        ("gaze", "<c16"),  # the running mean of the directions in which the units look
        ("displacement", "<c16"),  # how far the body's centre has moved lately
        ("marched_m", "<f8"),  # how far the body has travelled in step
        ("outnumbered_s", "<f8"),  # for how long another part of the squad has been larger, times its lead in units
        ("oriented", "?"),  # the heading has come from real travel, or from where the units look
    ]
)
"""The recent past of one squad's main body, weighted towards the present."""

SHAPE_SCALE_M = (1.0, 15.0)
"""The bounds on a squad's size when its shape change is measured. A wide one that starts to scatter must still show."""


class Body(NamedTuple):
    """The main body at one update. Only the units that have been seen twice have a step, a velocity and a drift."""

    positions: Points
    steps: Points
    velocities: Points
    drifts: Points
    riders: int


@inner
def slide(window: Record, before: Records, ts: float, sightings: Records, close_m: float) -> tuple[Records, Body]:
    """Update a window whose units were `before`, and return them as they are now. No gap of `close_m` divides them."""
    dt, old_heading, old_size = ts - window.ts, window.heading, 0
    for unit in before:
        old_size += unit.role == IN_BODY
    units, steps = _follow_units(before, sightings, dt)
    links = _find_body(window, units, sightings, window.marched_m > 0 and old_size >= MIN_UNITS, close_m, dt)
    stayed = _count_incumbents(units, links)
    _assign_roles(units, links)
    body = _gather_body(units, steps)

    if stayed == 0:  # what is remembered is about other people, or another place
        window.heading, window.gaze, window.oriented = 0j, 0j, False
    if stayed < min(len(links), MIN_UNITS):
        window.displacement, window.marched_m = 0j, 0.0 if len(before) else HEAD_START_M
    window.gaze = _update_gaze(window.gaze, units, sightings, dt if stayed else math.inf)
    travel = centroid(body.steps)
    if len(body.steps):
        displaced = _ramp(_share_together(body.velocities), *DISPLACING_SHARE) * travel
        window.displacement = window.displacement * math.exp(-dt / DISPLACEMENT_S) + displaced
        window.marched_m = _update_march(window, units, steps, links, body, dt)
        window.heading = _drag_heading(window.heading, _turn_forward(travel, window.gaze), body)
    window.heading = _turn_to_gaze(window.heading, window.gaze, max(length(window.heading), ROPE_M[0]))
    has_travelled = max(window.marched_m, length(window.displacement)) >= LASTING_MARCH_M
    window.oriented = window.oriented or has_travelled or _gaze_weight(window.gaze) == 1

    window.ts, window.count, window.shape_change = ts, len(units), math.inf
    if 0 < len(body.steps) == stayed == len(links) == old_size:
        turned = length(window.heading - old_heading) / max(length(window.heading), ROPE_M[0])
        scale = clamp(spread_of(body.positions), *SHAPE_SCALE_M)
        window.shape_change = distances_from(travel, body.steps)[0] / scale + turned / 4
    return units, body


@compiled
def slide_whole(heading: complex, before: Records, sightings: Records, dt: float) -> tuple[complex, Records]:
    """Return the heading and the units, with everyone in the body, so that networks learn to cope with a straggler."""
    units, steps = _follow_units(before, sightings, dt)
    for unit in units:
        unit.role = IN_BODY
    body = _gather_body(units, steps)
    return _drag_heading(heading, centroid(body.steps), body) if len(body.steps) else heading, units


@compiled
def write_pose(window: Record, units: Records, mirror: bool, position: Points, velocity: Points) -> tuple[int, complex]:
    """Write the body as the networks see it, with left and right as the players do. Return its size and heading.

    Each vehicle's crew counts as one unit if that leaves enough for a formation, and the seats of a lone vehicle make
    no shape. A unit whose velocity is not known yet stands still.
    """
    members = crews = aboard = count = 0
    for i in range(len(units)):
        if units[i].role == IN_BODY:
            members, crews, aboard = members + 1, crews + (units[i].crew == i), aboard + units[i].aboard
    by_crew, one_vehicle = MIN_UNITS <= crews < members, crews == 1 and aboard == members
    for i, unit in enumerate(units):
        if unit.role == IN_BODY and (unit.crew == i or not by_crew):
            alone = unit.position, _known_velocity(unit)
            position[count], velocity[count] = _average_crew(units, unit.crew) if by_crew or one_vehicle else alone
            count += 1
    motion = centroid(velocity[:count])
    heading = _square_with_motion(window.heading, motion, window.gaze)
    strafing = motion - _turn_forward(motion, window.gaze)
    for i in range(count):
        velocity[i] -= strafing
        if mirror:
            position[i], velocity[i] = position[i].conjugate(), velocity[i].conjugate()
    return count, heading.conjugate() if mirror else heading


@inner
def _ramp(value: float, low: float, high: float) -> float:
    """Rise from 0 at `low` to 1 at `high`."""
    return clamp((value - low) / (high - low), 0.0, 1.0)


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
def _is_riding(unit: Record) -> bool:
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
    for unit in units:
        if unit.crew == crew:
            count, position, velocity = count + 1, position + unit.position, velocity + _known_velocity(unit)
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
def _find_body(window: Record, units: Records, sightings: Records, marched: bool, close_m: float, dt: float) -> Records:
    """Return the body's links, and note how long it has been outnumbered. A wide body that has `marched` may halt."""
    links = _build_spanning_tree(units, sightings)
    largest = home = links[:0]  # `home` is the part that has most of the last body
    start = most_stayed = 0
    while start < len(links):
        end = start + 1
        while end < len(links) and not links[end].cut:
            end += 1
        while _longest_m(links[start:end]) > close_m and not _holds_together(units, links, start, end, marched):
            end = start + _find_longest_link(links[start:end])
            links[end].cut = True
        part, start = links[start:end], end
        if len(part) > len(largest) or (len(part) == len(largest) and _longest_m(part) < _longest_m(largest)):
            largest = part
        stayed = _count_incumbents(units, part)
        if stayed > most_stayed or (stayed == most_stayed and len(part) > len(home)):
            home, most_stayed = part, stayed

    lead = len(largest) - len(home)
    outnumbered_s = window.outnumbered_s + dt * lead if lead > 0 else 0.0
    takes_over = most_stayed == 0 or outnumbered_s >= TAKEOVER_S or len(home) < MIN_UNITS <= len(largest)
    window.outnumbered_s = 0.0 if takes_over else outnumbered_s
    return largest if takes_over else home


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
        link.same_vehicle = shared and _is_riding(unit) and _is_riding(units[link.to])
        for i in range(reached + 1, len(links)):
            square = squared(units[links[i].row].position - unit.position)
            if square < links[i].metres:
                links[i].to, links[i].metres = link.row, square
            if links[i].metres < links[nearest].metres:
                nearest = i
        if nearest < len(links):
            one, other = links[reached + 1], links[nearest]
            displaced = one.row, one.to, one.metres
            one.row, one.to, one.metres = other.row, other.to, other.metres
            other.row, other.to, other.metres = displaced
    return links


@inner
def _holds_together(units: Records, links: Records, start: int, end: int, marched: bool) -> bool:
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
    if staying and marched:
        return True
    clearance = min(links[start].metres, links[end].metres if end < len(links) else math.inf)
    return clearance >= CLEARANCE_LINKS * metres and (untracked == len(part) or _travels_as_one(units, part))


@inner
def _travels_as_one(units: Records, part: Records) -> bool:
    drifts, tracked = np.empty(len(part), np.complex128), 0
    for link in part:
        drifts[tracked] = units[link.row].drift
        tracked += _is_tracked(units[link.row])
    return length(centroid(drifts[:tracked])) > AS_ONE_SPEED and _share_together(drifts[:tracked]) >= AS_ONE_SHARE


@inner
def _share_together(velocities: Points) -> float:
    """Return the share that move together, which is k / n if k of n move as one."""
    speed, root_mean_square, _ = distances_from(0j, velocities)
    return length(centroid(velocities)) * speed / root_mean_square**2 if root_mean_square else 0.0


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
    for link in part:
        count += units[link.row].role == IN_BODY
    return count


@inner
def _assign_roles(units: Records, body: Records) -> None:
    """Give each unit its role, and riders their crew. Those who are only fast are no crew while others run close by."""
    in_a_crowd = False
    for link in body[1:]:
        in_a_crowd |= not link.same_vehicle and link.metres < 1.5 * SAME_VEHICLE_M
    for unit in units:
        unit.role = DETACHED
    for i, link in enumerate(body):
        units[link.row].role = IN_BODY
        if i and link.same_vehicle and (units[link.row].aboard or not in_a_crowd):
            units[link.row].crew = units[link.to].crew


@inner
def _gather_body(units: Records, steps: Points) -> Body:
    columns, size, tracked, riders = np.empty((4, len(units)), np.complex128), 0, 0, 0
    for i, unit in enumerate(units):
        if unit.role == IN_BODY:
            columns[0, size], size, riders = unit.position, size + 1, riders + _is_riding(unit)
            columns[1, tracked], columns[2, tracked], columns[3, tracked] = steps[i], unit.velocity, unit.drift
            tracked += _is_tracked(unit)
    return Body(columns[0, :size], columns[1, :tracked], columns[2, :tracked], columns[3, :tracked], riders)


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
def _update_march(window: Record, units: Records, steps: Points, links: Records, body: Body, dt: float) -> float:
    """Return how far the body has marched, once its units have taken `steps`."""
    metres: float = window.marched_m
    likeness = _compare_neighbours(units, links)
    if _longest_m(links) > NEAR_M[1]:
        if not _travels_as_one(units, links):
            return max(0.0, metres - dt * (WIDE_DECAY_SPEED + relative_speed(body.drifts)))
    elif likeness < IN_STEP:
        if length(window.displacement) >= LASTING_MARCH_M:
            return max(metres, LASTING_MARCH_M)
        return metres if metres >= LASTING_MARCH_M or likeness > OUT_OF_STEP else 0.0
    for link in links:
        drift = units[link.row].drift
        if length(drift) > 0:
            metres += (steps[link.row] * drift.conjugate()).real / length(drift) / len(links)
    return clamp(metres, 0.0, LONGEST_MARCH_M)


@inner
def _compare_neighbours(units: Records, links: Records) -> float:
    """Return how alike the drifts of linked units are, from -1 to 1."""
    products = squares = 0.0
    for link in links[1:]:
        one, other = units[link.row].drift, units[link.to].drift
        products, squares = products + (one * other.conjugate()).real, squares + (squared(one) + squared(other)) / 2
    return products / squares if squares > SLOWEST_DRIFT**2 * len(links) else 0.0


@inner
def relative_speed(velocities: Points) -> float:
    """Return the mean speed of some units relative to their centre."""
    return distances_from(centroid(velocities), velocities)[0]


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
def _drag_heading(heading: complex, travel: complex, body: Body) -> complex:
    """Return the heading after the body's units have moved by `travel` on average."""
    pull = _ramp(_share_together(body.velocities), *PULLING_SHARE) * travel
    # A wide or fast squad has a long rope. It is taken in only as the squad travels, so that those who overshoot at a
    # halt and step back do not turn it round.
    rope = clamp(max(spread_of(body.positions) / 4, 1.2 * distances_from(0j, body.velocities)[0]), *ROPE_M)
    rope = max(rope, length(heading) - 0.3 * length(pull))
    return (heading + pull) * (rope / max(rope, length(heading + pull)))


@inner
def _update_gaze(gaze: complex, units: Records, sightings: Records, dt: float) -> complex:
    """Add where the body's units look to the running mean. It fades if under half of them have a `yaw`."""
    members, with_yaw, total = 0, 0, 0j
    for i, unit in enumerate(units):
        members += unit.role == IN_BODY
        if unit.role == IN_BODY and math.isfinite(sightings[i].yaw):
            radians = math.radians(sightings[i].yaw)
            with_yaw, total = with_yaw + 1, total + complex(math.sin(radians), math.cos(radians))
    return gaze + (1 - math.exp(-dt / GAZE_S)) * (total * (1 / max(with_yaw, members / 2, 1)) - gaze)


@inner
def _gaze_weight(gaze: complex) -> float:
    """Return how far the gaze stands in for the direction of travel, from 0 to 1."""
    return _ramp(length(gaze), *GAZE_AGREEMENT)


@inner
def _turn_to_gaze(vector: complex, gaze: complex, size: float) -> complex:
    """Move a vector towards one of this `size` along the gaze, as far as the gaze counts."""
    weight = _gaze_weight(gaze)
    return vector + weight * (gaze * (size / length(gaze)) - vector) if weight else vector


@inner
def _turn_forward(motion: complex, gaze: complex) -> complex:
    """Turn a motion of the whole body to where the units look, since strafing changes no formation."""
    return _turn_to_gaze(motion, gaze, length(motion))


@inner
def _square_with_motion(heading: complex, motion: complex, gaze: complex) -> complex:
    """Turn the heading half way to square with the body's motion, if it nearly is. Either may be the better guide."""
    weight = _gaze_weight(gaze) * min(1.0, length(motion))
    if weight == 0:
        return heading
    askew = cmath.phase((motion * heading.conjugate()) ** 4) / 4
    return heading * cmath.rect(1.0, askew / 2 * weight * (1 - _ramp(abs(askew), GAZE_ERROR, math.pi / 4)))
