"""A squad's units in arrays, and how each is followed from one look to the next.

A point or a vector on the ground is the complex number x + iz.

A squad's main body: the largest part of it that stays together.

Units are joined by their minimum spanning tree. In the order in which Prim's algorithm reaches them, every
single-linkage cluster is a run of neighbours, so a part is a range, and is cut in two at its longest link.
Pairs of limits are for joining the body and for staying in it, so that nobody flaps at the edge.

Which way a squad's main body faces: where its units look, if they agree, and otherwise where it has been going.

A heading is in metres: a rope from a weight that the squad drags, to the squad. Only travel moves the weight, so the
heading outlasts a halt of any length, and shuffling to and fro cancels out.

Shapes that people fall into by chance, which the networks cannot tell from one look.

A body's trek is how far it has travelled as one. Without a trek it is in no formation, whatever its outline: five who
stand at their spawn like the five on a die are no arrow. And strangers who pass each other are no cluster.

A squad's sliding window: where its units are, how they have been moving, and which of them are its main body.
"""

import cmath
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.ticks import TickBatch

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

NEWCOMER, IN_BODY, DETACHED = range(3)

SIGHT = np.dtype([("key", "<u8"), ("position", "<c16"), ("yaw", "<f8"), ("vehicle", "<i8")])
"""What a tick says of a unit. A vehicle is one of these two, or a higher number that stands for its id in the batch."""

ON_FOOT, UNNAMED = 0, 1

UNIT = np.dtype(
    [
        ("key", "<u8"),
        ("position", "<c16"),
        ("velocity", "<c16"),  # NaN until the unit has been seen twice
        ("drift", "<c8"),  # its velocity over a longer time, in which shuffling and rounding cancel out
        ("crew", "<i4"),  # the same for those who share a vehicle: the row of one of them
        ("role", "<u2"),
        ("aboard", "?"),  # the tick says that it is in a vehicle
        ("fast", "?"),  # it moves as if it were
    ]
)

Sights: TypeAlias = NDArray[Any]
Units: TypeAlias = NDArray[Any]
Keys: TypeAlias = NDArray[np.uint64]


def sights_of(ticks: TickBatch) -> Sights:
    """A `SIGHT` for each unit of each tick."""
    keys, positions = keys_of(ticks.unit_ids), points_of(ticks.xz)
    if not (len(keys) == len(positions) == ticks.starts[-1] and len(ticks) == len(ticks.starts) - 1 == len(ticks.ts)):
        raise ValueError("Each tick needs one `ts`, and one row of `xz` for each of its `unit_ids`.")
    sights = np.empty(len(keys), SIGHT)
    sights["key"], sights["position"] = keys, positions
    sights["yaw"] = math.nan if ticks.yaw is None else ticks.yaw
    sights["vehicle"] = ON_FOOT if ticks.vehicles is None else _numbered(ticks.vehicles)
    return sights


def _numbered(vehicles: Sequence[str | bool | None]) -> NDArray[np.int64]:
    numbers = {vehicle: number for number, vehicle in enumerate(set(vehicles), UNNAMED + 1)}
    numbers |= {None: ON_FOOT, False: ON_FOOT, True: UNNAMED}
    return np.fromiter(map(numbers.__getitem__, vehicles), np.int64, len(vehicles))


def points_of(xz: NDArray[np.float64]) -> Points:
    """From shape (units, 2) to (units,). The copy gives compiled code one kind of array, whatever came in."""
    return np.array(xz, np.float64, order="C").reshape(-1).view(np.complex128)


def keys_of(unit_ids: Sequence[Sequence[str]]) -> Keys:
    """A number for each id of each tick, which is the same in every process."""
    keys = np.empty(sum(map(len, unit_ids)), np.uint64)
    try:
        _hash_each(_joined(unit_ids), keys)
    except (TypeError, ValueError):  # an id is a number, or has the separator in it
        _hash_each(_joined([[str(unit).replace("\0", "\\0") for unit in ids] for ids in unit_ids]), keys)
    return keys


def _joined(unit_ids: Sequence[Sequence[str]]) -> NDArray[np.uint8]:
    text = "\0".join([*map("\0".join, filter(len, unit_ids)), ""])
    return np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)


@compiled
def _hash_each(text: NDArray[np.uint8], keys: Keys) -> None:
    """The 64-bit FNV-1a hash of each run of bytes that ends in a zero."""
    basis, prime = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
    done, key = 0, basis
    for byte in text:
        if byte:
            key = (key ^ np.uint64(byte)) * prime
        elif done < len(keys):
            keys[done], done, key = key, done + 1, basis
        else:
            raise ValueError


@inner
def centroid(positions: Points) -> complex:
    total = 0j
    for position in positions:
        total += position
    return total * (1 / len(positions))


@inner
def spread_of(positions: Points) -> float:
    """The root mean square distance from the centroid."""
    centre, squares = centroid(positions), 0.0
    for position in positions:
        squares += length(position - centre) ** 2
    return math.sqrt(squares / len(positions))


@inner
def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, and 1 from `high`."""
    return max(0.0, min(1.0, (value - low) / (high - low)))


@inner
def is_tracked(unit: Any) -> bool:
    return not math.isnan(unit.velocity.real)


@inner
def rides(unit: Any) -> bool:
    return bool(unit.aboard or unit.fast)


@inner
def row_of(units: Units, key: np.uint64, likely: int) -> int:
    """The row that has `key`, or -1."""
    if likely < len(units) and units[likely].key == key:
        return likely
    for row in range(len(units)):
        if units[row].key == key:
            return row
    return -1


@inner
def follow(before: Units, sights: Sights, dt: float) -> tuple[Units, Points]:
    """The units `dt` seconds after `before`, and the step that each has taken if it is tracked."""
    fresh, fresh_drift = 1 - math.exp(-dt / VELOCITY_S), 1 - math.exp(-dt / DRIFT_S)
    units, steps = np.empty(len(sights), UNIT), np.empty(len(sights), np.complex128)
    for i in range(len(sights)):
        unit, sight = units[i], sights[i]
        unit.key, unit.position, unit.velocity, unit.drift = sight.key, sight.position, complex(math.nan, math.nan), 0j
        unit.crew, unit.role, unit.aboard, unit.fast = i, NEWCOMER, sight.vehicle != ON_FOOT, False
        row = row_of(before, sight.key, i)
        if row < 0:
            continue
        was = before[row]
        steps[i] = sight.position - was.position
        pace = steps[i] * (1 / dt)
        # The velocity is NaN for a unit that was new at the last look, and NaN compares as false.
        if length(pace) <= TOP_SPEED and not length(pace - was.velocity) > JOLT + ACCELERATION * dt:
            unit.velocity = was.velocity + fresh * (pace - was.velocity) if is_tracked(was) else pace
            unit.drift = was.drift + fresh_drift * (pace - was.drift) if is_tracked(was) else pace
            unit.role, unit.fast = was.role, length(unit.drift) > (WALKING_SPEED if was.fast else RIDING_SPEED)
        elif length(steps[i]) < RESPAWN_M:
            unit.role, unit.fast = was.role, was.fast
    return units, steps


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


ROPE_M = (0.5, 5.0)
"""The shortest and longest rope, which is about how far a squad must go another way before it faces that way."""

FEW, MOST = 0.35, 0.75
"""The shares of a squad moving together at which it starts to pull the rope, and pulls it fully."""

FACING_S = 0.7
"""The time constant of the mean direction in which the units look, so that a glance counts for little."""

AGREEMENT = (0.6, 0.8)
"""The lengths of that mean at which it starts to count, and counts fully. Looks that vary by 40 degrees give 0.8."""

ASKEW = math.radians(25)
"""People go forwards, backwards or sideways while they look up to this far from where they mean to face."""


@inner
def look_about(facing: complex, units: Units, sights: Sights, dt: float) -> complex:
    """The running mean of the directions in which the body's units look. It fades if under half of them say."""
    members, said, total = 0, 0, 0j
    for i in range(len(units)):
        if units[i].role == IN_BODY:
            members += 1
            if math.isfinite(sights[i].yaw):
                radians = math.radians(sights[i].yaw)
                said, total = said + 1, total + complex(math.sin(radians), math.cos(radians))
    if said == 0 and facing == 0:
        return 0j
    return facing + (1 - math.exp(-dt / FACING_S)) * (total * (1 / max(said, members / 2, 1)) - facing)


@inner
def agreement(facing: complex) -> float:
    """From 0 to 1: how far `facing` stands in for the direction of travel."""
    return ramp(length(facing), *AGREEMENT)


@inner
def face(heading: complex, facing: complex) -> complex:
    """The heading, swung to where the units look as far as they agree."""
    share = agreement(facing)
    if share == 0:
        return heading
    return heading + share * (facing * (max(length(heading), ROPE_M[0]) / length(facing)) - heading)


@inner
def as_if_forward(motion: complex, facing: complex) -> complex:
    """A motion of the whole body as if it went the way that the units look, since strafing changes no formation."""
    share = agreement(facing)
    return motion if share == 0 else motion + share * (facing * (length(motion) / length(facing)) - motion)


@inner
def squared_up(heading: complex, motion: complex, facing: complex) -> complex:
    """The heading, turned half way to square with the body's motion if it nearly is. Either may be the better guide."""
    share = agreement(facing) * min(1.0, length(motion))
    if share == 0:
        return heading
    askew = cmath.phase((motion * heading.conjugate()) ** 4) / 4
    return heading * cmath.rect(1.0, askew / 2 * share * (1 - ramp(abs(askew), ASKEW, math.pi / 4)))


@inner
def pace_of(units: Units) -> tuple[float, float]:
    """The share of the body that moves together, which is k / n if k of n move as one, and its units' mean speed."""
    tracked, momentum, speeds, squares = 0, 0j, 0.0, 0.0
    for unit in units:
        if unit.role == IN_BODY and is_tracked(unit):
            speed = length(unit.velocity)
            tracked, momentum = tracked + 1, momentum + unit.velocity
            speeds, squares = speeds + speed, squares + speed**2
    return (length(momentum) * speeds / squares / tracked, speeds / tracked) if squares else (0.0, 0.0)


@inner
def drag(heading: complex, travel: complex, together: float, speed: float, spread: float) -> complex:
    """The heading after the body's units have moved by `travel` on average."""
    pull = ramp(together, FEW, MOST) * travel
    # A wide or fast squad has a long rope. It is taken in only as the squad travels, so that those who overshoot at a
    # halt and step back do not turn it round.
    rope = max(ROPE_M[0], min(ROPE_M[1], max(spread / 4, 1.2 * speed)))
    rope = max(rope, length(heading) - 0.3 * length(pull))
    return (heading + pull) * (rope / max(rope, length(heading + pull)))


FORMS_M, LASTS_M, LONGEST_M = 1.5, 3.0, 30.0
"""The trek that a formation needs, the trek that outlasts a halt, and the most that is remembered."""

HEAD_START_M = FORMS_M - 0.01
"""A squad that is in step when it is first seen has probably been so before."""

OUT_OF_STEP, IN_STEP = 0.4, 0.65
"""How alike neighbours' drifts are, from -1 to 1. It is neighbours that count, because a file may round a bend."""

SLOWEST_DRIFT = 0.1

SOME, ENOUGH = 0.34, 0.55
JOURNEY_S = 20.0
"""A body that re-forms as it goes is not in step, but its centre makes a journey. Moves count towards that as the share
who go together rises from `SOME` to `ENOUGH`, and fade with this time constant."""

WIDE_FORGETS = 0.5
"""Metres a second by which a wide body's trek wears off while it is not travelling, besides what its units move."""

HUDDLE_RADIUS_M = 1.9
"""Times the root of the squad's size, the most that a cluster's members stand from its centre: 5 m for seven."""

PASSING_SPEED = 1.0
"""Metres a second. Units that keep moving this fast relative to each other are not staying together."""

PASSING_SEEN_S = 1.5
"""With looks further apart, those who have just gathered cannot be told from those who pass."""

PROSPECTS = np.dtype([(flag, "?") for flag in ("has_body", "may_form", "huddled", "passing", "setting_out")])
Prospects: TypeAlias = Any
"""A record of `PROSPECTS`: which kinds of label a body may take. One that is `setting_out` has yet to show."""


@inner
def journey_on(journey: complex, travel: complex, together: float, dt: float) -> complex:
    return journey * math.exp(-dt / JOURNEY_S) + ramp(together, SOME, ENOUGH) * travel


@inner
def trek_on(trek: float, journey: complex, units: Units, steps: Points, body: Links, dt: float) -> float:
    """The trek after the body's units have taken `steps`."""
    if longest_link_m(body) > NEAR_M[1]:
        if course_of(units, body) == 0:
            return max(0.0, trek - dt * (WIDE_FORGETS + _restlessness(units)[1]))
    elif _likeness(units, body) < IN_STEP:
        if length(journey) >= LASTS_M:
            return max(trek, LASTS_M)
        return trek if trek >= LASTS_M or _likeness(units, body) > OUT_OF_STEP else 0.0
    for i in range(len(body)):
        unit = units[body[i].row]
        if length(unit.drift) > 0:
            trek += (steps[body[i].row] * unit.drift.conjugate()).real / length(unit.drift) / len(body)
    return max(0.0, min(LONGEST_M, trek))


@inner
def assess(prospects: Prospects, units: Units, trek: float, dt: float) -> None:
    count, centre, reach = 0, 0j, 0.0
    for unit in units:
        if unit.role == IN_BODY:
            count, centre = count + 1, centre + unit.position
    prospects.has_body, prospects.may_form = count >= MIN_UNITS, trek >= FORMS_M
    prospects.passing = dt <= PASSING_SEEN_S and min(_restlessness(units)) > PASSING_SPEED
    prospects.setting_out = HEAD_START_M <= trek < FORMS_M
    if count and not prospects.may_form:
        for unit in units:
            if unit.role == IN_BODY:
                reach = max(reach, length(unit.position - centre * (1 / count)))
        prospects.huddled = reach <= HUDDLE_RADIUS_M * math.sqrt(count)


@inner
def _likeness(units: Units, body: Links) -> float:
    products = squares = 0.0
    for i in range(1, len(body)):
        one, other = units[body[i].row].drift, units[body[i].to].drift
        products += (one * other.conjugate()).real
        squares += (length(one) ** 2 + length(other) ** 2) / 2
    return products / squares if squares > SLOWEST_DRIFT**2 * len(body) else 0.0


@inner
def _restlessness(units: Units) -> tuple[float, float]:
    """The mean speed of the body's units relative to the body, by their velocities and by their drifts."""
    tracked, velocity, drift = 0, 0j, 0j
    for unit in units:
        if unit.role == IN_BODY and is_tracked(unit):
            tracked, velocity, drift = tracked + 1, velocity + unit.velocity, drift + unit.drift
    share, now, lately = 1 / max(tracked, 1), 0.0, 0.0
    for unit in units:
        if unit.role == IN_BODY and is_tracked(unit):
            now, lately = now + length(unit.velocity - share * velocity), lately + length(unit.drift - share * drift)
    return share * now, share * lately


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
