"""What is measured of a party and one of its enemies. The rules, the network and an event's evidence all read these.

Lengths are in metres, speeds in metres a second, and a time since something that has not happened is `NEVER_S`.
"""

import cmath
import math

import numpy as np

from squadsense_models.compiled import inner
from squadsense_models.formations.units import length
from squadsense_models.tactics.view.parties import Parties, members_of, still_for
from squadsense_models.tactics.view.tracks import STEP_S, STEPS, Indices, Record, Table, Tracks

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
