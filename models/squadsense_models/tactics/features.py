"""Each unit's path through the last minute, at even steps back from its own latest position.

A point or a vector on the ground is the complex number x + iz.

Who is together, how they have moved, and who has fired at whom.

A party is some of one squad's units who are together, by a distance that grows with the range of the fight. A lone
unit is a party too, but only two or more can act. A squad that has split also counts whole, for it may be a ring.

What is measured of a party and one of its enemies. The rules, the network and an event's evidence all read these.

Lengths are in metres, speeds in metres a second, and a time since something that has not happened is `NEVER_S`.

One look at a match: for each party that could act, its likeliest enemies, with the facts and the minute's spans.
"""

import cmath
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled, inner, length
from squadsense_models.tactics.window import MINUTE_S, NOBODY

STEP_S = 2
STEPS = MINUTE_S // STEP_S

SILENT_S = 12
"""A squad that has sent nothing for longer is no longer there."""

RESPAWN_M, ON_FOOT_SPEED, MOUNTED_SPEED = 20.0, 25.0, 80.0
"""A unit that goes this much further than its top speed allows has respawned, and its path begins there."""

MOST_UNITS = 2048
"""Of one match. Those that were heard from longest ago are left out."""

TRACK = np.dtype(
    [
        ("earliest", "<c16"),
        ("earliest_ts", "<f8"),
        ("ts", "<f8"),
        ("known", "<i8"),  # how many points of its path are known; the rest repeat the last of those
        ("squad", "<u4"),
        ("side", "<u4"),
        ("yaw", "<f4"),
        ("mounted", "?"),
        ("present", "?"),  # it is in its squad's latest tick, and that is recent
        ("begun", "?"),  # its path goes back no further
    ],
    align=True,
)

Table: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
Indices: TypeAlias = NDArray[np.int64]


class Tracks(NamedTuple):
    """The present units of a squad are next to each other."""

    units: Table
    paths: NDArray[np.complex128]
    """Shape (units, `STEPS` + 1), the newest first."""
    by_key: Indices
    """A hash table for `find`: each row has a key and a unit."""


@inner
def follow(rows: Table, second: int) -> Tracks:
    """`rows` are the `ROW`s of a minute, the newest first."""
    room = 16
    while room < 2 * min(len(rows), MOST_UNITS):
        room *= 2
    units, paths = np.empty(room // 2, TRACK), np.empty((room // 2, STEPS + 1), np.complex128)
    index, squads = np.full((room, 2), -1), np.full((room, 2), -1)
    count = heard = 0
    for r in range(len(rows)):
        row = rows[r]
        place = _place(index, row.key)
        if index[place, 0] >= 0:
            _extend(units[index[place, 1]], paths[index[place, 1]], row)
        elif max(count, heard) < len(units):
            squad = _place(squads, row.squad)
            if squads[squad, 0] < 0:
                squads[squad, 0], squads[squad, 1], heard = row.squad, r, heard + 1
            if row.key != NOBODY:
                _begin(units[count], paths[count], row)
                units[count].present = row.ts == rows[squads[squad, 1]].ts and second - row.ts <= SILENT_S
                index[place, 0], index[place, 1], count = row.key, count, count + 1
    for u in range(count):
        for step in range(units[u].known, STEPS + 1):
            paths[u, step] = paths[u, step - 1]
    return Tracks(units[:count], paths[:count], index)


@inner
def find(tracks: Tracks, key: int) -> int:
    """The unit that has `key`, or -1."""
    return tracks.by_key[_place(tracks.by_key, key), 1]  # type: ignore[no-any-return]


@inner
def _place(table: Indices, key: int) -> int:
    place = key & (len(table) - 1)
    while table[place, 0] >= 0 and table[place, 0] != key:
        place = (place + 1) & (len(table) - 1)
    return place


@inner
def _begin(unit: Record, path: Table, row: Record) -> None:
    unit.squad, unit.side, unit.yaw, unit.mounted = row.squad, row.side, row.yaw, row.mounted
    unit.ts = unit.earliest_ts = row.ts
    unit.earliest = path[0] = row.position
    unit.known, unit.begun = 1, False


@inner
def _extend(unit: Record, path: Table, row: Record) -> None:
    seconds, step = unit.earliest_ts - row.ts, row.position - unit.earliest
    top_speed = MOUNTED_SPEED if unit.mounted or row.mounted else ON_FOOT_SPEED
    unit.begun |= length(step) > RESPAWN_M + top_speed * abs(seconds) or seconds > 2 * SILENT_S
    if unit.begun or seconds <= 0:
        return
    while unit.known <= STEPS and unit.ts - STEP_S * unit.known >= row.ts:
        path[unit.known] = unit.earliest + step * ((unit.earliest_ts - unit.ts + STEP_S * unit.known) / seconds)
        unit.known += 1
    unit.earliest, unit.earliest_ts = row.position, row.ts


TOGETHER_SHARE, TOGETHER_M = 0.5, (30.0, 80.0)
"""Units are together within this share of the distance to their nearest enemy, kept between these limits."""

APART_M, VEHICLE_M, DRIVING_SPEED = 0.2, 8.0, 9.0
"""Units that are closer than the first, or than the second while they ride, share a vehicle and count as one."""

STILL_M, STILL_SHARE = 2.5, 0.7
"""A party has been still for as long as this share of its units have stayed this near to where they are."""

NEAR_MISS_M, NEAR_MISS_SHARE = 10.0, 0.15
"""A shot is at an enemy if it lands this near, and this share of its range more."""

PARTY = np.dtype(
    [
        ("first", "<i8"),  # its range of `Parties.members`
        ("last", "<i8"),
        ("whole", "<i8"),  # the party that is all of its squad, which may be itself
        ("people", "<i8"),
        ("known", "<i8"),
        ("still_s", "<f8"),
        ("fired", "<i8"),  # a bit for each second ago in which it fired, or was fired on
        ("fired_on", "<i8"),
        ("squad", "<u4"),
        ("side", "<u4"),
        ("scattered", "?"),  # it is the whole of a squad that has split
    ],
    align=True,
)


class Parties(NamedTuple):
    table: Table
    members: Indices
    centres: NDArray[np.complex128]
    """Shape (parties, `STEPS` + 1), the newest first. A unit that joins or leaves does not move the centre."""
    fire: Indices
    """Shape (attackers, victims), with a bit for each second ago."""


@inner
def gather(tracks: Tracks, fire: Table, second: int) -> Parties:
    units = tracks.units
    table, members = np.zeros(len(units) + len(units) // 2, PARTY), np.empty(len(units), np.int64)
    party_of, reach = np.full(len(units), -1), _reaches(tracks)
    count = placed = start = 0
    while start < len(units):
        end = start + 1
        while end < len(units) and units[end].present and units[end].squad == units[start].squad:
            end += 1
        earlier, squad_first = count, placed
        for seed in range(start, end):
            if units[seed].present and party_of[seed] < 0:
                table[count].first = placed
                placed = table[count].last = _flood(tracks, reach, seed, end, count, party_of, members, placed)
                count += 1
        if count > earlier + 1:
            table[count].first, table[count].last, table[count].scattered = squad_first, placed, True
            count += 1
        for p in range(earlier, count):
            table[p].whole, table[p].squad, table[p].side = count - 1, units[start].squad, units[start].side
        start = end

    centres = np.empty((count, STEPS + 1), np.complex128)
    parties = Parties(table[:count], members, centres, np.zeros((count, count), np.int64))
    for p in range(count):
        _trace(tracks, members_of(parties, p), table[p], centres[p])
    _adopt_the_absent(tracks, parties, party_of)
    for shot in fire:
        _attribute(tracks, parties, party_of, shot, second - int(shot.second))
    return parties


@inner
def members_of(parties: Parties, p: int) -> Indices:
    return parties.members[parties.table[p].first : parties.table[p].last]


@inner
def still_for(tracks: Tracks, members: Indices, since: int) -> float:
    """The seconds for which they had been still at the step `since`."""
    for step in range(since + 1, STEPS + 1):
        known = stayed = 0
        for u in members:
            if step < tracks.units[u].known:
                known, stayed = known + 1, stayed + (length(tracks.paths[u, step] - tracks.paths[u, since]) <= STILL_M)
        if known == 0 or stayed < STILL_SHARE * known:
            return STEP_S * (step - 1.0 - since)
    return STEP_S * (STEPS - 0.0 - since)


@inner
def _reaches(tracks: Tracks) -> NDArray[np.float64]:
    """How far from each unit another may be, and be with it."""
    units, reach = tracks.units, np.full(len(tracks.units), TOGETHER_M[1])
    for u in range(len(units)):
        for other in range(u):
            if units[other].side != units[u].side and units[other].present and units[u].present:
                near = max(TOGETHER_M[0], TOGETHER_SHARE * length(tracks.paths[u, 0] - tracks.paths[other, 0]))
                reach[u], reach[other] = min(reach[u], near), min(reach[other], near)
    return reach


@inner
def _flood(
    tracks: Tracks, reach: Table, seed: int, end: int, p: int, party_of: Indices, members: Indices, placed: int
) -> int:
    """Put `seed`, and all up to `end` that a chain of neighbours leads to, in `members` from `placed` on."""
    members[placed], party_of[seed], done, placed = seed, p, placed, placed + 1
    while done < placed:
        u, done = members[done], done + 1
        for other in range(seed + 1, end):
            if party_of[other] < 0 and length(tracks.paths[u, 0] - tracks.paths[other, 0]) <= max(
                reach[u], reach[other]
            ):
                members[placed], party_of[other], placed = other, p, placed + 1
    return placed


@inner
def _trace(tracks: Tracks, members: Indices, party: Record, centre: Table) -> None:
    centre[0] = 0
    for i in range(len(members)):
        at, alone = tracks.paths[members[i], 0], True
        rides = (
            tracks.units[members[i]].mounted or length(at - tracks.paths[members[i], 3]) > 3 * STEP_S * DRIVING_SPEED
        )
        for j in range(i):
            alone &= length(tracks.paths[members[j], 0] - at) > (VEHICLE_M if rides else APART_M)
        centre[0] += at * (1 / len(members))
        party.people, party.known = party.people + alone, max(party.known, tracks.units[members[i]].known)
    for step in range(1, STEPS + 1):
        known, moved = 0, 0j
        for u in members:
            if step < tracks.units[u].known:
                known, moved = known + 1, moved + tracks.paths[u, step] - tracks.paths[u, step - 1]
        centre[step] = centre[step - 1] + moved * (1 / max(known, 1))
    party.still_s = still_for(tracks, members, 0)


@inner
def _adopt_the_absent(tracks: Tracks, parties: Parties, party_of: Indices) -> None:
    """The fire of the dead, and at them, counts for the party of their squad that they fell beside."""
    for u in range(len(party_of)):
        if party_of[u] < 0:
            then, nearest = _step_at(tracks.units[0].ts - tracks.units[u].ts), TOGETHER_M[1]
            for p in range(len(parties.table)):
                party, distance = parties.table[p], length(parties.centres[p, then] - tracks.paths[u, 0])
                if party.squad == tracks.units[u].squad and not party.scattered and distance < nearest:
                    party_of[u], nearest = p, distance


@inner
def _attribute(tracks: Tracks, parties: Parties, party_of: Indices, shot: Record, ago: int) -> None:
    attacker, victim = find(tracks, int(shot.attacker)), find(tracks, int(shot.victim))
    if attacker >= 0 and victim >= 0 and tracks.units[attacker].side == tracks.units[victim].side:
        return
    by, at = party_of[attacker] if attacker >= 0 else -1, party_of[victim] if victim >= 0 else -1
    if by >= 0 and shot.victim == 0:
        at = _aimed_at(parties, by, tracks.paths[attacker, _step_at(ago)], shot.impact, _step_at(ago))
    elif at >= 0 and shot.attacker == 0:
        by = _aimed_at(parties, at, tracks.paths[victim, _step_at(ago)], complex(math.nan), _step_at(ago))
    table, bit = parties.table, 1 << ago
    if by >= 0:
        table[by].fired |= bit
        table[table[by].whole].fired |= bit
    if at >= 0:
        table[at].fired_on |= bit
        table[table[at].whole].fired_on |= bit
    if by >= 0 and at >= 0:
        parties.fire[by, at] |= bit
        parties.fire[table[by].whole, at] |= bit
        parties.fire[by, table[at].whole] |= bit


@inner
def _aimed_at(parties: Parties, p: int, origin: complex, impact: complex, step: int) -> int:
    """The enemy party that is nearest to the impact, or to the origin if that is not known. -1 for a wild shot."""
    blind = math.isnan(impact.real)
    found, nearest = -1, 600.0 if blind else NEAR_MISS_M + NEAR_MISS_SHARE * length(impact - origin)
    for e in range(len(parties.table)):
        enemy = parties.table[e]
        if enemy.side != parties.table[p].side and not enemy.scattered:
            distance = length(parties.centres[e, step] - (origin if blind else impact)) - 2.0 * enemy.people
            if distance < nearest:
                found, nearest = e, distance
    return found


@inner
def _step_at(seconds_ago: float) -> int:
    return max(0, min(STEPS, int(seconds_ago / STEP_S)))


NEVER_S, FAR_M = 90.0, 1500.0
LATELY, LONGER = 3, 8
"""The steps over which speeds are taken."""

RING = (0.5, 1.8)
"""Friends are in a ring with the party if they are from this to this times as far from the enemy."""

WAITING_S = 8
"""Friends lie in wait once they have been still for this long."""

_OF_ITSELF = (
    "people",
    "mounted",  # a share
    "still_s",
    "speed",
    "speed_longer",
    "spread_m",
    "spread_growth",  # over the least that it has been
    "hollow",  # how near its innermost unit is to its centre, as a share of the spread
    "gap_deg",  # the widest between its units, seen from its centre
    "has_yaw",
    "outward",  # the mean cosine between where its units look, and away from its centre
    "turns",  # how often those who moved and those who stood have changed places
    "left_behind",  # how unequally its units have advanced, from 0
    "any_fire_s",  # since it last fired, or was fired on
    "detail",
)
_OF_THE_ENEMY = (
    "enemies",
    "range_m",
    "nearest",  # the range of the nearest enemy, as a share of this one's
    "others_about",  # enemies in the ring, and friends inside it
    "enemy_spread_m",
    "enemy_mounted",
    "enemy_still_s",
    "enemy_speed",
    "enemy_closing",
    "enemy_closing_longer",
    "miss_m",  # how near the enemy will pass
    "closing",
    "closing_longer",
    "crossing",
    "facing",  # the mean cosine between where its units look, and the enemy
    "fired_s",  # since it last fired on this enemy
    "fired_on_s",
    "opened_s",  # since it first did
    "enemy_opened_s",  # since the enemy first fired on anyone
    "other_fire_s",  # since it traded fire with anyone else
    "waited_s",  # how long it had been still when it opened fire
    "range_then_m",
    "enemy_speed_then",
)
_OF_FRIENDS = (
    "friends_fire_s",  # since the enemy traded fire with its friends
    "friends_range_m",
    "off_friends_deg",  # between it and those friends, seen from the enemy
    "swept_deg",  # how much of that its own movement has made
    "arc_deg",  # how much of the circle round the enemy it covers, with friends in a ring
    "covered_deg",  # the same, with no gap counting for more than a right angle
    "ring_people",
    "ring_still",
    "wait_m",  # to friends who lie in wait behind it
    "wait_off_deg",  # between it and those, seen from the enemy
)
FACTS = np.dtype([(name, "<f4") for name in (*_OF_ITSELF, *_OF_THE_ENEMY, *_OF_FRIENDS)])


@inner
def of_itself(facts: Record, tracks: Tracks, parties: Parties, p: int) -> None:
    """This also fills in the rest, as for a party that has no enemy."""
    party, members, centre = parties.table[p], members_of(parties, p), parties.centres[p]
    facts.people, facts.still_s = party.people, party.still_s
    facts.speed, facts.speed_longer = length(velocity(parties, p, 0, LATELY)), length(velocity(parties, p, 0, LONGER))
    facts.spread_m, facts.any_fire_s = spread(tracks, members, 0), since_last(party.fired | party.fired_on)
    least, innermost, bearings = facts.spread_m, math.inf, np.empty(len(members))
    for step in range(2, party.known, 2):
        least = min(least, spread(tracks, members, step))
    for i in range(len(members)):
        unit, out = tracks.units[members[i]], tracks.paths[members[i], 0] - centre[0]
        innermost, bearings[i] = min(innermost, length(out)), cmath.phase(out)
        facts.mounted += unit.mounted / len(members)
        facts.has_yaw += math.isfinite(unit.yaw) / len(members)
        facts.outward += _looks_along(unit.yaw, out) / len(members)
    facts.spread_growth, facts.hollow = (facts.spread_m + 1) / (least + 1), innermost / (facts.spread_m + 0.1)
    facts.gap_deg = _gaps(bearings)[0]
    facts.turns, facts.left_behind = _turns(tracks, members), unevenness(tracks, members, 0, 12)

    facts.range_m = facts.range_then_m = facts.miss_m = facts.friends_range_m = facts.wait_m = FAR_M
    facts.fired_s = facts.fired_on_s = facts.opened_s = facts.enemy_opened_s = facts.friends_fire_s = NEVER_S
    facts.other_fire_s, facts.wait_off_deg = facts.any_fire_s, 180


@inner
def of_the_enemy(facts: Record, tracks: Tracks, parties: Parties, p: int, e: int) -> None:
    party, enemy, members = parties.table[p], parties.table[e], members_of(parties, p)
    us, them = parties.centres[p], parties.centres[e]
    facts.enemies, facts.enemy_still_s = enemy.people, enemy.still_s
    facts.range_m = _median_range(tracks, members, them[0])
    facts.enemy_spread_m = spread(tracks, members_of(parties, e), 0)
    for u in members:
        facts.facing += _looks_along(tracks.units[u].yaw, them[0] - tracks.paths[u, 0]) / len(members)
    for u in members_of(parties, e):
        facts.enemy_mounted += tracks.units[u].mounted / (enemy.last - enemy.first)

    ours, theirs = relative_velocity(parties, p, e, 0, LATELY), relative_velocity(parties, e, p, 0, LATELY)
    facts.closing, facts.crossing = ours.real, abs(ours.imag)
    facts.enemy_speed, facts.enemy_closing = length(theirs), theirs.real
    facts.closing_longer = relative_velocity(parties, p, e, 0, LONGER).real
    facts.enemy_closing_longer = relative_velocity(parties, e, p, 0, LONGER).real
    facts.miss_m = facts.range_m * (abs(theirs.imag) / length(theirs) if theirs.real > 0 else 1)

    at_them, at_us = parties.fire[p, e], parties.fire[e, p]
    facts.fired_s, facts.fired_on_s = since_last(at_them), since_last(at_us)
    facts.opened_s, facts.enemy_opened_s = _since_first(at_them), _since_first(enemy.fired)
    facts.other_fire_s = since_last((party.fired & ~at_them) | (party.fired_on & ~at_us))
    if at_them:
        then = min(int(facts.opened_s / STEP_S) + 1, STEPS - LATELY)
        facts.waited_s, facts.range_then_m = still_for(tracks, members, then), length(them[then] - us[then])
        facts.enemy_speed_then = length(velocity(parties, e, then, then + LATELY))


@inner
def of_friends(facts: Record, tracks: Tracks, parties: Parties, p: int, e: int) -> tuple[int, int]:
    """Returns the friend who keeps the enemy busiest, or -1, and the seconds of all friends' fire with it, as bits."""
    us, them, table = parties.centres[p], parties.centres[e], parties.table
    busiest, most, traded = -1, 0.0, 0
    for f in range(len(table)):
        if table[f].side != table[p].side or table[f].scattered or p in (f, table[f].whole):
            continue
        fire, friend = parties.fire[f, e] | parties.fire[e, f], parties.centres[f, 0]
        traded |= fire
        busy = NEVER_S - since_last(fire) + _since_first(fire)
        if fire and busy > most:
            busiest, most = f, busy
        behind = length(friend - them[0]) > 0.6 * facts.range_m and table[f].still_s >= WAITING_S
        off = angle_between(friend - them[0], us[0] - them[0])
        if behind and table[f].people > 1 and off < 60 and length(friend - us[0]) < facts.wait_m:
            facts.wait_m, facts.wait_off_deg = length(friend - us[0]), off
    facts.friends_fire_s = since_last(traded)
    if busiest >= 0:
        line = parties.centres[busiest, 0] - them[0]
        facts.friends_range_m, facts.off_friends_deg = length(line), angle_between(line, us[0] - them[0])
        for step in range(1, STEPS + 1):
            facts.swept_deg = max(facts.swept_deg, facts.off_friends_deg - angle_between(line, us[step] - them[0]))
    _ring(facts, tracks, parties, p, e)
    return busiest, traded


@inner
def velocity(parties: Parties, p: int, start: int, end: int) -> complex:
    """Between two steps back, or over as much of that as is known."""
    end = max(start + 1, min(end, parties.table[p].known - 1))
    return (parties.centres[p, start] - parties.centres[p, end]) * (1 / (STEP_S * (end - start)))  # type: ignore[no-any-return]


@inner
def relative_velocity(parties: Parties, p: int, e: int, start: int, end: int) -> complex:
    """One party's own velocity. Its real part is towards the other."""
    towards = parties.centres[e, (start + end) // 2] - parties.centres[p, (start + end) // 2]
    return velocity(parties, p, start, end) * towards.conjugate() * (1 / (length(towards) + 0.1))  # type: ignore[no-any-return]


@inner
def spread(tracks: Tracks, members: Indices, step: int) -> float:
    """The root mean square distance from their centre."""
    total, squares = 0j, 0.0
    for u in members:
        offset = tracks.paths[u, step] - tracks.paths[members[0], step]
        total, squares = total + offset, squares + offset.real**2 + offset.imag**2
    return math.sqrt(max(0.0, squares / len(members) - (length(total) / len(members)) ** 2))


@inner
def unevenness(tracks: Tracks, members: Indices, start: int, end: int) -> float:
    """The standard deviation of how far they went between two steps, as a share of the mean."""
    total = squares = 0.0
    for u in members:
        metres = length(tracks.paths[u, start] - tracks.paths[u, end])
        total, squares = total + metres / len(members), squares + metres**2 / len(members)
    return math.sqrt(max(0.0, squares - total**2)) / (total + 0.3 * STEP_S * (end - start))


@inner
def angle_between(one: complex, other: complex) -> float:
    return math.degrees(abs(cmath.phase(one * other.conjugate())))


@inner
def since_last(seconds: int) -> float:
    return math.log2(seconds & -seconds) if seconds else NEVER_S


@inner
def _since_first(seconds: int) -> float:
    return float(math.floor(math.log2(seconds))) if seconds else NEVER_S


@inner
def _median_range(tracks: Tracks, members: Indices, to: complex) -> float:
    median = math.inf
    for u in members:
        metres, nearer = length(tracks.paths[u, 0] - to), 0
        for other in members:
            nearer += length(tracks.paths[other, 0] - to) <= metres
        median = min(median, metres) if 2 * nearer > len(members) else median
    return median


@inner
def _looks_along(yaw: float, vector: complex) -> float:
    if not math.isfinite(yaw):
        return 0.0
    radians = math.radians(yaw)
    return (math.sin(radians) * vector.real + math.cos(radians) * vector.imag) / (length(vector) + 0.1)


@inner
def _gaps(bearings: Table) -> tuple[float, float]:
    """In degrees: the widest gap between some bearings, and the sum of the gaps with none over a right angle."""
    widest = covered = 0.0
    for i in range(len(bearings)):
        gap = 2 * math.pi
        for j in range(len(bearings)):
            ahead = bearings[j] - bearings[i]
            gap = min(gap, ahead if ahead > 0 or (ahead == 0 and j > i) else ahead + 2 * math.pi)
        widest, covered = max(widest, gap), covered + min(gap, math.pi / 2)
    return math.degrees(widest), math.degrees(covered)


@inner
def _ring(facts: Record, tracks: Tracks, parties: Parties, p: int, e: int) -> None:
    bearings, count, still = np.empty(len(tracks.units)), 0, 0
    inner_m = max(RING[0] * facts.range_m, 1.5 * facts.enemy_spread_m)
    for u in range(len(tracks.units)):
        out, is_friend = tracks.paths[u, 0] - parties.centres[e, 0], tracks.units[u].side == parties.table[p].side
        if not tracks.units[u].present or length(out) > RING[1] * facts.range_m:
            continue
        if is_friend and length(out) >= inner_m:
            bearings[count], count = cmath.phase(out), count + 1
            still += length(tracks.paths[u, 0] - tracks.paths[u, LATELY]) < 0.8 * STEP_S * LATELY
        elif is_friend or length(out) >= inner_m:
            facts.others_about += 1
    if count:
        widest, facts.covered_deg = _gaps(bearings[:count])
        facts.arc_deg, facts.ring_people, facts.ring_still = 360 - widest, count, still / count


@inner
def _turns(tracks: Tracks, members: Indices) -> int:
    """Over the last 40 s. Each step in which some move and others stand is compared with the one before like that."""
    before, now, turns = np.zeros(len(members)), np.empty(len(members)), 0
    for step in range(20):
        fastest = 0.0
        for i in range(len(members)):
            now[i] = length(tracks.paths[members[i], step] - tracks.paths[members[i], step + 1])
            fastest = max(fastest, now[i])
        decided = moving = agreement = 0.0
        for i in range(len(members)):
            now[i] = 1.0 if now[i] > 0.6 * fastest else -1.0 if now[i] < 0.3 * fastest else 0.0
            decided, moving, agreement = decided + abs(now[i]), moving + (now[i] > 0), agreement + now[i] * before[i]
        if fastest > 0.8 * STEP_S and min(moving, decided - moving) >= 0.2 * len(members):
            turns += agreement <= -0.5 * len(members)
            before, now = now, before
    return turns


ENEMIES, FURTHEST_M = 3, 700.0
"""A party is paired with this many enemies at most, who are no further away. With none, it has one pair by itself."""

RING_DEG = 160
"""A squad that has split is taken whole only round an enemy of whose circle it covers this much."""

SPAN_STEPS = (0, 1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25, 30)
"""The minute is cut at these steps, more finely near the present."""
SPANS = len(SPAN_STEPS) - 1

_ITSELF = "known", "pace", "unevenness", "same_movers", "spread"
_THE_ENEMY = "closing", "crossing", "enemy_closing", "enemy_crossing", "range", "off_friends"
_FIRE = "fired", "fired_on", "friends_fire", "other_fire", "enemy_other_fire"
SPAN = np.dtype([(name, "<f4") for name in (*_ITSELF, *_THE_ENEMY, *_FIRE)])
"""One frame of the sequence. `spread` and `range` are relative to the present, and fire is a share of the seconds."""

PAIR = np.dtype([("squad", "<u4"), ("enemy", "<u4"), ("facts", FACTS), ("spans", SPAN, (SPANS,))])


class Views(NamedTuple):
    """The pairs of some squads. Those of squad `i` are `pairs[starts[i]:starts[i + 1]]`, and it has one at least."""

    pairs: Table
    starts: Indices

    @classmethod
    def of(cls, looks: Sequence[Table]) -> Self:
        """From the pairs of some looks."""
        pairs = np.frombuffer(b"".join([look.tobytes() for look in looks]), PAIR)
        begins = np.ones(len(pairs) + 1, np.bool_)
        begins[1:-1] = pairs["squad"][1:] != pairs["squad"][:-1]
        begins[np.cumsum([len(look) for look in looks], dtype=np.int64)] = True
        return cls(pairs, begins.nonzero()[0])

    @property
    def numbers(self) -> NDArray[np.float32]:
        """For each pair, its facts and then its spans."""
        return self.pairs.view(np.float32).reshape(len(self.pairs), PAIR.itemsize // 4)[:, 2:]


@compiled
def look(rows: Table, fire: Table, second: int, detail: int) -> Table:
    """The `PAIR`s of a minute's rows and fire. A squad's pairs are next to each other."""
    tracks = follow(rows, second)
    parties = gather(tracks, fire, second)
    actors = [p for p in range(len(parties.table)) if parties.table[p].people > 1]
    pairs, count = np.empty(ENEMIES * len(actors), PAIR), 0
    numbers = pairs.view(np.float32).reshape(len(pairs), PAIR_NUMBERS)
    for p in actors:
        enemies, nearest_m = _enemies_of(parties, p)
        alone = np.zeros(1, PAIR)
        alone[0].squad, alone[0].enemy, alone[0].facts.detail = parties.table[p].squad, NOBODY, detail
        of_itself(alone[0].facts, tracks, parties, p)
        _own_spans(alone[0].spans, tracks, parties, p)
        for e in enemies:
            _copy(alone.view(np.float32), numbers[count])
            pair = pairs[count]
            if e >= 0:
                pair.enemy = parties.table[e].squad
                of_the_enemy(pair.facts, tracks, parties, p, e)
                pair.facts.nearest = nearest_m / (length(parties.centres[e, 0] - parties.centres[p, 0]) + 0.1)
                friend, traded = of_friends(pair.facts, tracks, parties, p, e)
                _shared_spans(pair.spans, parties, p, e, friend, traded)
            count += pair.facts.arc_deg >= RING_DEG or not parties.table[p].scattered
    return pairs[:count]


PAIR_NUMBERS = PAIR.itemsize // 4


@inner
def _copy(source: Table, target: Table) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inner
def _enemies_of(parties: Parties, p: int) -> tuple[Indices, float]:
    """The nearest, where fire makes one seem nearer, or just -1. Also the distance to the very nearest."""
    table, chosen, ranks = parties.table, np.full(ENEMIES, -1), np.full(ENEMIES, math.inf)
    nearest_m, count = math.inf, 0
    for e in range(len(table)):
        metres = length(parties.centres[e, 0] - parties.centres[p, 0])
        if table[e].side == table[p].side or table[e].scattered or metres > FURTHEST_M:
            continue
        heat = 4 if parties.fire[p, e] | parties.fire[e, p] else 1.5 if table[e].fired | table[e].fired_on else 1
        nearest_m, count = min(nearest_m, metres), min(count + 1, ENEMIES)
        rank = metres / heat / (1.5 if table[e].people > 1 else 1)
        for i in range(ENEMIES):
            if rank < ranks[i]:
                ranks[i], chosen[i], rank, e = rank, e, ranks[i], chosen[i]
    return chosen[: max(count, 1)], nearest_m


@inner
def _own_spans(spans: Table, tracks: Tracks, parties: Parties, p: int) -> None:
    """`same_movers` is 1 if those who moved most did so too when the party last split, and -1 if the others did."""
    party, members = parties.table[p], members_of(parties, p)
    present, latest, lead = spread(tracks, members, 0), np.zeros(len(members)), np.empty(len(members))
    split = False
    for n in range(SPANS):
        span, start, end = spans[n], SPAN_STEPS[n], SPAN_STEPS[n + 1]
        span.known, span.unevenness = end < party.known, unevenness(tracks, members, start, end)
        span.spread = math.log((spread(tracks, members, end) + 1) / (present + 1))
        span.other_fire = _share(party.fired | party.fired_on, start, end)
        for i in range(len(members)):
            lead[i] = length(tracks.paths[members[i], start] - tracks.paths[members[i], end]) / (STEP_S * (end - start))
            span.pace += lead[i] / len(members)
        for i in range(len(members)):
            lead[i] = (lead[i] - span.pace) / (span.pace + 0.3)
            latest[i] = latest[i] if split else lead[i]
            span.same_movers += lead[i] * latest[i] / len(members)
        split |= span.unevenness > 0.4


@inner
def _shared_spans(spans: Table, parties: Parties, p: int, e: int, friend: int, traded: int) -> None:
    us, them, at_them, at_us = parties.centres[p], parties.centres[e], parties.fire[p, e], parties.fire[e, p]
    party, enemy = parties.table[p], parties.table[e]
    for n in range(SPANS):
        span: Record = spans[n]
        start, end = SPAN_STEPS[n], SPAN_STEPS[n + 1]
        ours, theirs = relative_velocity(parties, p, e, start, end), relative_velocity(parties, e, p, start, end)
        span.closing, span.crossing = ours.real, abs(ours.imag)
        span.enemy_closing, span.enemy_crossing = theirs.real, abs(theirs.imag)
        span.range = math.log((length(them[end] - us[end]) + 3) / (length(them[0] - us[0]) + 3))
        if friend >= 0:
            span.off_friends = angle_between(parties.centres[friend, start] - them[start], us[start] - them[start]) / 90
        span.fired, span.fired_on = _share(at_them, start, end), _share(at_us, start, end)
        span.friends_fire = _share(traded, start, end)
        span.other_fire = _share((party.fired & ~at_them) | (party.fired_on & ~at_us), start, end)
        span.enemy_other_fire = _share((enemy.fired | enemy.fired_on) & ~(at_them | at_us | traded), start, end)


@inner
def _share(seconds: int, start: int, end: int) -> float:
    """From 0.5 for one of a span's seconds to 1 for all, or 0. A game that sends only kills has few."""
    count = 0
    for ago in range(STEP_S * start, STEP_S * end):
        count += seconds >> ago & 1
    return 0.5 + 0.5 * count / (STEP_S * (end - start)) if count else 0.0
