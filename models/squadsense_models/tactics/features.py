"""Measure a match's last minute as each squad sees it. The rules, the network and the evidence all read the result.

`measure_pairs` does it in three steps:

1. It follows each unit back through the minute, at even steps from the unit's own latest position.
2. It divides each squad into parties: units who are together, by a distance that grows with the range of the fight.
   A lone unit is a party, but only two or more can act. A squad that has split also counts whole, as it may be a ring.
3. It pairs each party that can act with its likeliest enemies, and measures `FACTS` and `SPAN`s of each pair.

It also measures a `CONTACT` of every two enemy squads, however small, from which fights are forecast.

A point or a vector on the ground is the complex number x + iz. Lengths are in metres, and speeds in metres a second.
Fire is an integer with a bit for each second ago. The time since something that has not happened is `NEVER_S`.
"""

import cmath
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled_as_one, inner, length
from squadsense_models.fights.forecast import CONTACT
from squadsense_models.fights.tracker import NOBODY
from squadsense_models.tactics.labels import EVIDENCE, Tactic
from squadsense_models.tactics.window import SILENT_S, WINDOW_S, Columns

Records: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
Indices: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]

_int64: Any = np.int64
"""Arguments are cast with this, since numba would compile one more copy of a helper for each literal or width."""

STEP_S = 2
STEPS = WINDOW_S // STEP_S
LATELY, LONGER = 3, 8
"""The numbers of steps over which speeds are taken."""

NEVER_S, FAR_M = 90.0, 1500.0

MAX_UNITS = 2048
"""In one match. Those that were heard from longest ago are left out."""

RESPAWN_M, ON_FOOT_SPEED, MOUNTED_SPEED = 20.0, 25.0, 80.0
"""A unit that goes this much further than its top speed allows has respawned, and its path begins there."""

TOGETHER_SHARE, TOGETHER_MIN_M, TOGETHER_MAX_M = 0.5, 30.0, 80.0
"""Units are together within this share of the distance to their nearest enemy, kept between these limits."""

APART_M, VEHICLE_M, DRIVING_SPEED = 0.2, 8.0, 9.0
"""Units that are closer than the first, or than the second while they ride, share a vehicle and count as one."""

STILL_M, STILL_SHARE = 2.5, 0.7
"""A party has been still for as long as this share of its units have stayed this near to where they are."""

NEAR_MISS_M, NEAR_MISS_SHARE = 10.0, 0.15
"""A shot is at an enemy if it lands this near, and this share of its range more."""

MAX_ENEMIES, FURTHEST_M = 3, 700.0
"""A party is paired with this many enemies at most, who are no further away. With none, it has one pair by itself."""

RING_INNER, RING_OUTER = 0.5, 1.8
"""Friends are in a ring with the party if they are from this to this times as far from the enemy."""

RING_DEG = 160
"""A squad that has split is taken whole only against an enemy of whose circle it covers this much."""

WAITING_S = 8
"""Friends lie in wait once they have been still for this long."""

SPAN_STEPS = (0, 1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25, 30)
"""The minute is cut into spans at these steps, more finely near the present."""
SPANS = len(SPAN_STEPS) - 1

_OWN_FACTS = (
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
    "detail",  # the commonest kind of combat that the match sends: 0 for none, 1 kills, 2 hits, 3 shots
)
_ENEMY_FACTS = (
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
_FRIEND_FACTS = (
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
FACTS = np.dtype([(name, "<f4") for name in (*_OWN_FACTS, *_ENEMY_FACTS, *_FRIEND_FACTS)])

_OWN_SPAN = "known", "pace", "unevenness", "same_movers", "spread"
_ENEMY_SPAN = "closing", "crossing", "enemy_closing", "enemy_crossing", "range", "off_friends"
_FIRE_SPAN = "fired", "fired_on", "friends_fire", "other_fire", "enemy_other_fire"
SPAN = np.dtype([(name, "<f4") for name in (*_OWN_SPAN, *_ENEMY_SPAN, *_FIRE_SPAN)])
"""One span of the minute. `spread` and `range` are relative to the present, and fire is a share of the seconds."""

_ABOUT = ("squad", "<u4"), ("enemy", "<u4"), ("at", "<c16"), ("threat", "<f8")
PAIR = np.dtype([*_ABOUT, ("facts", FACTS), ("spans", SPAN, (SPANS,))])
"""`threat` is the forecast of a kill between the squads, where this one is the likelier to strike first."""

_UNIT = np.dtype(
    [
        ("path", "<c16", (STEPS + 1,)),  # the newest first
        ("known", "<i8"),  # how many points of the path are known; the rest repeat the last of those
        ("ts", "<f8"),
        ("earliest", "<c16"),  # the oldest position that has been read so far
        ("earliest_ts", "<f8"),
        ("gaze", "<c16"),  # a unit vector, or 0 if the game does not say
        ("enemy_m", "<f8"),  # to its nearest enemy
        ("reach", "<f8"),  # how far away another unit may be, and be with it
        ("party", "<i8"),
        ("squad", "<u4"),
        ("side", "<u4"),
        ("mounted", "?"),
        ("present", "?"),  # it is in its squad's latest tick, and that is recent
        ("spawned", "?"),  # its path goes back no further
    ],
    align=True,
)
_PARTY = np.dtype(
    [
        ("centre", "<c16", (STEPS + 1,)),  # a unit that joins or leaves does not move it
        ("known", "<i8"),
        ("first", "<i8"),  # its range of the members
        ("last", "<i8"),
        ("whole", "<i8"),  # the party that is all of its squad, which may be itself
        ("people", "<i8"),
        ("still_s", "<f8"),
        ("fired", "<i8"),
        ("fired_on", "<i8"),
        ("squad", "<u4"),
        ("side", "<u4"),
        ("scattered", "?"),  # it is the whole of a squad that has split
    ],
    align=True,
)


def extract_evidence(tactic: Tactic, facts: Record) -> dict[str, float]:
    """Return the facts that go with a tactic, rounded, and without those that were not there to measure."""
    names = {"people": "people", "range_m": "range_m"} | EVIDENCE[tactic]
    measured = {name: float(facts[fact]) for name, fact in names.items()}
    return {
        name: round(value, 1) if name.endswith("_m_s") else round(value)
        for name, value in measured.items()
        if value != (NEVER_S if name.endswith("_ago") else FAR_M)
    }


@compiled_as_one
def measure_pairs(minute: Columns, second: int, detail: int, reach_m: float) -> tuple[Records, Records]:
    """Return the `PAIR`s at `second`, squad by squad, and the `CONTACT`s within `reach_m`."""
    units, by_key = _follow_units(minute, second)
    parties, members = _form_parties(units)
    fire = _attribute_fire(minute.fire, second, units, by_key, parties)
    pairs, count = np.empty(MAX_ENEMIES * len(parties), PAIR), 0
    for p, party in enumerate(parties):
        if party.people < 2:
            continue
        enemies, nearest_m = _choose_enemies(parties, members, fire, p)
        if not len(enemies):
            continue
        alone = np.zeros(1, PAIR)
        alone[0].squad, alone[0].at, alone[0].facts.detail = party.squad, party.centre[0], detail
        _measure_own_facts(alone[0].facts, party, members[party.first : party.last])
        _measure_own_spans(alone[0].spans, party, members[party.first : party.last])
        for e in enemies:
            pairs[count] = alone[0]
            pair, count = pairs[count], count + 1
            if e >= 0:
                enemy, at_them, at_us = parties[e], fire[p, e], fire[e, p]
                pair.enemy = enemy.squad
                pair.facts.nearest = nearest_m / (length(enemy.centre[0] - party.centre[0]) + 0.1)
                _measure_ring(pair.facts, party, enemy, members)
                _measure_enemy(pair.facts, party, enemy, members, at_them, at_us)
                friends_fire = _measure_friends(pair, parties, fire, p, e)
                _measure_enemy_spans(pair.spans, party, enemy, at_them, at_us, friends_fire)
    return pairs[:count], _measure_contacts(parties[: len(parties) * (reach_m > 0)], members, fire, reach_m)


# Step 1: the units' paths


@inner
def _follow_units(minute: Columns, second: int) -> tuple[Records, Indices]:
    """Return the units, with a squad's present ones next to each other, and a hash table from key to unit."""
    samples, keys, positions, yaw, mounted, _ = minute
    units, count, end = np.empty(min(len(keys), MAX_UNITS), _UNIT), 0, 0
    by_key, squads = np.full((2 * len(units) + 1, 2), -1), np.full((2 * len(samples) + 1, 2), -1)
    for sample in samples:
        start, end, slot = end, end + sample.size, _find_slot(squads, sample.squad)
        is_present, squads[slot, 0] = squads[slot, 0] < 0 and second - sample.ts <= SILENT_S, sample.squad
        for row in range(start, end):
            slot = _find_slot(by_key, keys[row])
            if by_key[slot, 0] >= 0:
                _extend_path(units[by_key[slot, 1]], sample.ts, positions[row], mounted[row])
            elif count < len(units) and keys[row] != NOBODY:
                unit, radians = units[count], math.radians(yaw[row])
                unit.squad, unit.side, unit.mounted, unit.present = sample.squad, sample.side, mounted[row], is_present
                unit.gaze = complex(math.sin(radians), math.cos(radians)) if math.isfinite(yaw[row]) else 0j
                unit.ts = unit.earliest_ts = sample.ts
                unit.path[0] = unit.earliest = positions[row]
                unit.known, unit.party, unit.spawned = 1, -1, False
                by_key[slot, 0], by_key[slot, 1], count = keys[row], count, count + 1
    for unit in units[:count]:
        for step in range(unit.known, STEPS + 1):
            unit.path[step] = unit.path[step - 1]
    return units[:count], by_key


@inner
def _find_slot(table: Indices, key: int) -> int:
    """Return the row of a hash table that has a 32-bit key, or is free for it. A row has a key and a value, or -1."""
    slot = key * len(table) >> 32
    while table[slot, 0] >= 0 and table[slot, 0] != key:
        slot = (slot + 1) % len(table)
    return slot


@inner
def _extend_path(unit: Record, ts: float, position: complex, mounted: bool) -> None:
    """Interpolate a unit's path back to an older position."""
    seconds, moved = unit.earliest_ts - ts, position - unit.earliest
    top_speed = MOUNTED_SPEED if unit.mounted or mounted else ON_FOOT_SPEED
    unit.spawned |= length(moved) > RESPAWN_M + top_speed * abs(seconds) or seconds > 2 * SILENT_S
    if unit.spawned or seconds <= 0:
        return
    while unit.known <= STEPS and unit.ts - STEP_S * unit.known >= ts:
        unit.path[unit.known] = unit.earliest + moved * ((unit.earliest_ts - unit.ts + STEP_S * unit.known) / seconds)
        unit.known += 1
    unit.earliest, unit.earliest_ts = position, ts


# Step 2: parties, and the fire between them


@inner
def _form_parties(units: Records) -> tuple[Records, Records]:
    """Return the parties, and their members: a copy of the present units, in the order of the parties."""
    _set_reaches(units)
    parties, members = np.empty(len(units) + len(units) // 2, _PARTY), np.empty(len(units), _UNIT)
    count = placed = start = 0
    while start < len(units):
        end = start + 1
        while end < len(units) and units[end].present and units[end].squad == units[start].squad:
            end += 1
        earlier = count
        for seed in range(start, end):
            if units[seed].present and units[seed].party < 0:
                party = parties[count]
                party.first, party.scattered, units[seed].party = placed, False, count
                party.last = placed = _flood_party(units[seed:end], members, placed)
                count += 1
        if count > earlier + 1:
            parties[count].first, parties[count].last, parties[count].scattered = parties[earlier].first, placed, True
            count += 1
        for party in parties[earlier:count]:
            party.whole, party.squad, party.side = count - 1, units[start].squad, units[start].side
            party.fired = party.fired_on = 0
            _trace_party(party, members[party.first : party.last])
        start = end
    return parties[:count], members[:placed]


@inner
def _set_reaches(units: Records) -> None:
    # Plain columns let the loop over all pairs of units use vector instructions.
    x, z, side, squares = np.empty(len(units)), np.empty(len(units)), np.empty(len(units)), np.empty(len(units))
    for u in range(len(units)):
        x[u], z[u], side[u], squares[u] = units[u].path[0].real, units[u].path[0].imag, units[u].side, math.inf
    for other in units:
        if other.present:
            at, team = other.path[0], float(other.side)
            for u in range(len(units)):
                square = (x[u] - at.real) * (x[u] - at.real) + (z[u] - at.imag) * (z[u] - at.imag)
                squares[u] = square if (square < squares[u]) & (side[u] != team) else squares[u]
    for u in range(len(units)):
        units[u].enemy_m = math.sqrt(squares[u])
        units[u].reach = min(TOGETHER_MAX_M, max(TOGETHER_MIN_M, TOGETHER_SHARE * units[u].enemy_m))


@inner
def _flood_party(units: Records, members: Records, placed: int) -> int:
    """Append the first of `units` to `members`, with all that a chain of neighbours leads to. Return the new end."""
    members[placed] = units[0]
    visited, placed = placed, placed + 1
    while visited < placed:
        member, visited = members[visited], visited + 1
        for unit in units:
            if unit.party < 0 and length(member.path[0] - unit.path[0]) <= max(member.reach, unit.reach):
                unit.party, members[placed] = member.party, unit
                placed += 1
    return placed


@inner
def _trace_party(party: Record, members: Records) -> None:
    """Count a party's people, and follow its centre back through the minute."""
    party.centre[0] = party.people = party.known = 0
    for i in range(len(members)):
        unit, at, alone = members[i], members[i].path[0], True
        rides = unit.mounted or length(at - unit.path[LATELY]) > LATELY * STEP_S * DRIVING_SPEED
        for j in range(i):
            alone &= length(members[j].path[0] - at) > (VEHICLE_M if rides else APART_M)
        party.centre[0] += at * (1 / len(members))
        party.people, party.known = party.people + alone, max(party.known, unit.known)
    for step in range(1, STEPS + 1):
        known, moved = 0, 0j
        for unit in members:
            if step < unit.known:
                known, moved = known + 1, moved + unit.path[step] - unit.path[step - 1]
        party.centre[step] = party.centre[step - 1] + moved * (1 / max(known, 1))
    party.still_s = _seconds_still(members, _int64(0))


@inner
def _attribute_fire(shots: Records, second: int, units: Records, by_key: Indices, parties: Records) -> Indices:
    """Mark each party's fire, and return that between them, with shape (attackers, victims)."""
    _assign_absent_units(units, parties)
    fire = np.zeros((len(parties), len(parties)), np.int64)
    for shot in shots:
        attacker = by_key[_find_slot(by_key, shot.attacker), 1]
        victim = by_key[_find_slot(by_key, shot.victim), 1]
        if shot.attacker == NOBODY or (attacker >= 0 and victim >= 0 and units[attacker].side == units[victim].side):
            continue
        by, at = units[attacker].party if attacker >= 0 else -1, units[victim].party if victim >= 0 else -1
        bit, step = 1 << (second - shot.second), _step_at(float(second - shot.second))
        if by >= 0 and shot.victim == NOBODY:
            at = _guess_target(parties, parties[by].side, units[attacker].path[step], shot.impact, step)
        if by >= 0:
            parties[by].fired |= bit
            parties[parties[by].whole].fired |= bit
        if at >= 0:
            parties[at].fired_on |= bit
            parties[parties[at].whole].fired_on |= bit
        if by >= 0 and at >= 0:
            fire[by, at] |= bit
            fire[parties[by].whole, at] |= bit
            fire[by, parties[at].whole] |= bit
    return fire


@inner
def _assign_absent_units(units: Records, parties: Records) -> None:
    """Put each of the dead with the party of its squad that it fell beside, so that its fire still counts."""
    for unit in units:
        if unit.party < 0:
            step, nearest = _step_at(units[0].ts - unit.ts), TOGETHER_MAX_M
            for p in range(len(parties)):
                if parties[p].squad == unit.squad and not parties[p].scattered:
                    distance = length(parties[p].centre[step] - unit.path[0])
                    if distance < nearest:
                        unit.party, nearest = p, distance


@inner
def _guess_target(parties: Records, side: int, origin: complex, impact: complex, step: int) -> int:
    """Return the enemy party nearest to the impact, or to the origin if that is unknown. A wild shot gives -1."""
    blind = math.isnan(impact.real)
    found, nearest = -1, 600.0 if blind else NEAR_MISS_M + NEAR_MISS_SHARE * length(impact - origin)
    for e in range(len(parties)):
        if parties[e].side != side and not parties[e].scattered:
            distance = length(parties[e].centre[step] - (origin if blind else impact)) - 2.0 * parties[e].people
            if distance < nearest:
                found, nearest = e, distance
    return found


# Step 3: the pairs


@inner
def _choose_enemies(parties: Records, members: Records, fire: Indices, p: int) -> tuple[Indices, float]:
    """Return the enemies to pair a party with, and the distance to the very nearest.

    They are the nearest, where fire makes one seem nearer. A party with none gets -1. A scattered squad gets only those
    that it surrounds.
    """
    party, chosen, ranks = parties[p], np.full(MAX_ENEMIES, -1), np.full(MAX_ENEMIES, math.inf)
    nearest_m, count = math.inf, 0
    for e, enemy in enumerate(parties):
        metres = length(enemy.centre[0] - party.centre[0])
        if enemy.side == party.side or enemy.scattered or metres > FURTHEST_M:
            continue
        heat = 4.0 if fire[p, e] | fire[e, p] else 1.5 if enemy.fired | enemy.fired_on else 1.0
        nearest_m, count = min(nearest_m, metres), min(count + 1, MAX_ENEMIES)
        rank, candidate = metres / heat / (1.5 if enemy.people > 1 else 1.0), e
        for i in range(MAX_ENEMIES):
            if rank < ranks[i]:
                ranks[i], chosen[i], rank, candidate = rank, candidate, ranks[i], chosen[i]
    if not party.scattered:
        return chosen[: max(count, 1)], nearest_m
    trial, surrounded = np.zeros(MAX_ENEMIES, PAIR), 0
    for i in range(count):
        _measure_ring(trial[i].facts, party, parties[chosen[i]], members)
        if trial[i].facts.arc_deg >= RING_DEG:
            chosen[surrounded], surrounded = chosen[i], surrounded + 1
    return chosen[:surrounded], nearest_m


@inner
def _measure_own_facts(facts: Record, party: Record, members: Records) -> None:
    """Measure the party itself, and fill in the other facts as for a party that has no enemy."""
    now, size = _int64(0), len(members)
    facts.people, facts.still_s = party.people, party.still_s
    facts.speed = length(_velocity(party, now, now + LATELY))
    facts.speed_longer = length(_velocity(party, now, now + LONGER))
    facts.spread_m, facts.any_fire_s = _spread(members, now), _since_last(party.fired | party.fired_on)
    least: float = np.float64(facts.spread_m)
    innermost, bearings = math.inf, np.empty(size)
    for step in range(2, party.known, 2):
        least = min(least, _spread(members, step))
    for i in range(size):
        unit, out = members[i], members[i].path[0] - party.centre[0]
        innermost, bearings[i] = min(innermost, length(out)), cmath.phase(out)
        facts.mounted += unit.mounted / size
        facts.has_yaw += (unit.gaze != 0) / size
        facts.outward += _cosine(unit.gaze, out) / size
    facts.spread_growth, facts.hollow = (facts.spread_m + 1) / (least + 1), innermost / (facts.spread_m + 0.1)
    facts.gap_deg = _measure_gaps(bearings)[0]
    facts.turns, facts.left_behind = _count_turns(members), _unevenness(members, now, now + 12)

    facts.range_m = facts.range_then_m = facts.miss_m = facts.friends_range_m = facts.wait_m = FAR_M
    facts.fired_s = facts.fired_on_s = facts.opened_s = facts.enemy_opened_s = facts.friends_fire_s = NEVER_S
    facts.other_fire_s, facts.wait_off_deg = facts.any_fire_s, 180


@inner
def _measure_ring(facts: Record, party: Record, enemy: Record, members: Records) -> None:
    """Measure the party's range, and how far it surrounds the enemy with friends who are at about that range."""
    ranges, bearings = np.empty(party.last - party.first), np.empty(len(members))
    for i in range(len(ranges)):
        ranges[i] = length(members[party.first + i].path[0] - enemy.centre[0])
    _sort(ranges)
    facts.range_m = ranges[len(ranges) // 2]
    facts.enemy_spread_m = _spread(members[enemy.first : enemy.last], _int64(0))
    inner_m, outer_m = max(RING_INNER * facts.range_m, 1.5 * facts.enemy_spread_m), RING_OUTER * facts.range_m
    count = still = 0
    for unit in members:
        out, is_friend = unit.path[0] - enemy.centre[0], unit.side == party.side
        metres = length(out)
        if metres > outer_m:
            continue
        if is_friend and metres >= inner_m:
            bearings[count], count = cmath.phase(out), count + 1
            still += length(unit.path[0] - unit.path[LATELY]) < 0.8 * STEP_S * LATELY
        elif is_friend or metres >= inner_m:
            facts.others_about += 1
    if count:
        widest, facts.covered_deg = _measure_gaps(bearings[:count])
        facts.arc_deg, facts.ring_people, facts.ring_still = 360 - widest, count, still / count


@inner
def _measure_enemy(facts: Record, party: Record, enemy: Record, members: Records, at_them: int, at_us: int) -> None:
    now, own = _int64(0), members[party.first : party.last]
    facts.enemies, facts.enemy_still_s = enemy.people, enemy.still_s
    for unit in own:
        facts.facing += _cosine(unit.gaze, enemy.centre[0] - unit.path[0]) / len(own)
    for unit in members[enemy.first : enemy.last]:
        facts.enemy_mounted += unit.mounted / (enemy.last - enemy.first)

    ours, theirs = _approach(party, enemy, now, now + LATELY), _approach(enemy, party, now, now + LATELY)
    facts.closing, facts.crossing = ours.real, abs(ours.imag)
    facts.enemy_speed, facts.enemy_closing = length(theirs), theirs.real
    facts.closing_longer = _approach(party, enemy, now, now + LONGER).real
    facts.enemy_closing_longer = _approach(enemy, party, now, now + LONGER).real
    facts.miss_m = facts.range_m * (abs(theirs.imag) / length(theirs) if theirs.real > 0 else 1.0)

    facts.fired_s, facts.fired_on_s = _since_last(at_them), _since_last(at_us)
    facts.opened_s, facts.enemy_opened_s = _since_first(at_them), _since_first(enemy.fired)
    facts.other_fire_s = _since_last((party.fired & ~at_them) | (party.fired_on & ~at_us))
    if at_them:
        then = min(int(facts.opened_s / STEP_S) + 1, STEPS - LATELY)
        facts.waited_s, facts.range_then_m = _seconds_still(own, then), length(enemy.centre[then] - party.centre[then])
        facts.enemy_speed_then = length(_velocity(enemy, then, then + LATELY))


@inner
def _measure_friends(pair: Record, parties: Records, fire: Indices, p: int, e: int) -> int:
    """Measure the friends who keep the enemy busy, or lie in wait. Return all friends' fire with the enemy."""
    facts, us, them = pair.facts, parties[p].centre, parties[e].centre
    busiest, most, traded = -1, 0.0, 0
    for f, friend in enumerate(parties):
        if friend.side != parties[p].side or friend.scattered or f == p or friend.whole == p:
            continue
        exchange, at = fire[f, e] | fire[e, f], friend.centre[0]
        traded |= exchange
        busy = NEVER_S - _since_last(exchange) + _since_first(exchange)
        if exchange and busy > most:
            busiest, most = f, busy
        waits = friend.people > 1 and friend.still_s >= WAITING_S
        if waits and length(at - them[0]) > 0.6 * facts.range_m and length(at - us[0]) < facts.wait_m:
            off = _angle_between(at - them[0], us[0] - them[0])
            if off < 60:
                facts.wait_m, facts.wait_off_deg = length(at - us[0]), off
    facts.friends_fire_s = _since_last(traded)
    if busiest >= 0:
        base = parties[busiest].centre
        line = base[0] - them[0]
        facts.friends_range_m, facts.off_friends_deg = length(line), _angle_between(line, us[0] - them[0])
        for step in range(1, STEPS + 1):
            facts.swept_deg = max(facts.swept_deg, facts.off_friends_deg - _angle_between(line, us[step] - them[0]))
        for n in range(SPANS):
            step = SPAN_STEPS[n]
            pair.spans[n].off_friends = _angle_between(base[step] - them[step], us[step] - them[step]) / 90
    return traded


@inner
def _measure_own_spans(spans: Records, party: Record, members: Records) -> None:
    """`same_movers` is 1 if those who moved most also did when the party last moved unevenly, and -1 if others did."""
    size, spread_now, was_uneven = len(members), _spread(members, _int64(0)), False
    lead, last_uneven = np.empty(size), np.empty(size)
    for n in range(SPANS):
        span, start, end = spans[n], SPAN_STEPS[n], SPAN_STEPS[n + 1]
        span.known, span.unevenness = end < party.known, _unevenness(members, start, end)
        span.spread = math.log((_spread(members, end) + 1) / (spread_now + 1))
        span.other_fire = _fire_share(party.fired | party.fired_on, start, end)
        for i in range(size):
            lead[i] = length(members[i].path[start] - members[i].path[end]) / (STEP_S * (end - start))
            span.pace += lead[i] / size
        for i in range(size):
            lead[i] = (lead[i] - span.pace) / (span.pace + 0.3)
            last_uneven[i] = last_uneven[i] if was_uneven else lead[i]
            span.same_movers += lead[i] * last_uneven[i] / size
        was_uneven |= span.unevenness > 0.4


@inner
def _measure_enemy_spans(spans: Records, party: Record, enemy: Record, at_them: int, at_us: int, friends: int) -> None:
    range_now = length(enemy.centre[0] - party.centre[0])
    other_fire = (party.fired & ~at_them) | (party.fired_on & ~at_us)
    enemy_other_fire = (enemy.fired | enemy.fired_on) & ~(at_them | at_us | friends)
    for n in range(SPANS):
        span: Record = spans[n]
        start, end = SPAN_STEPS[n], SPAN_STEPS[n + 1]
        ours, theirs = _approach(party, enemy, start, end), _approach(enemy, party, start, end)
        span.closing, span.crossing = ours.real, abs(ours.imag)
        span.enemy_closing, span.enemy_crossing = theirs.real, abs(theirs.imag)
        span.range = math.log((length(enemy.centre[end] - party.centre[end]) + 3) / (range_now + 3))
        span.fired, span.fired_on = _fire_share(at_them, start, end), _fire_share(at_us, start, end)
        span.friends_fire, span.other_fire = _fire_share(friends, start, end), _fire_share(other_fire, start, end)
        span.enemy_other_fire = _fire_share(enemy_other_fire, start, end)


@inner
def _measure_contacts(parties: Records, members: Records, fire: Indices, reach_m: float) -> Records:
    """Measure every two enemy squads by the two of their people who are nearest to each other."""
    squads = [p for p in range(len(parties)) if parties[p].whole == p]
    contacts, count = np.empty((len(squads) * len(squads) // 2, 2), CONTACT), 0
    for n, p in enumerate(squads):
        for e in squads[:n]:
            if parties[p].side == parties[e].side:
                continue
            ours, theirs, least = _int64(0), _int64(0), math.inf
            for i in range(parties[p].first, parties[p].last):
                for j in range(parties[e].first, parties[e].last):
                    apart = members[i].path[0] - members[j].path[0]
                    square = apart.real * apart.real + apart.imag * apart.imag
                    if square < least:
                        ours, theirs, least = i, j, square
            if least <= reach_m * reach_m:
                _measure_contact(contacts[count, 0], ours, members[theirs], parties, members, fire)
                _measure_contact(contacts[count, 1], theirs, members[ours], parties, members, fire)
                count += 1
    return contacts[:count].copy()


@inner
def _measure_contact(contact: Record, i: int, enemy: Record, parties: Records, members: Records, fire: Indices) -> None:
    unit, party = members[i], parties[members[i].party]
    squad, towards = parties[party.whole], enemy.path[0] - unit.path[0]
    contact.squad, contact.at, contact.mounted = unit.squad, unit.path[0], unit.mounted
    contact.range_m, contact.enemy_m = length(towards), unit.enemy_m
    contact.people, contact.party_people = squad.last - squad.first, party.people
    contact.still_s = _seconds_still(members[i : i + 1], _int64(0))
    contact.moved_m = length(unit.path[0] - unit.path[LATELY])
    contact.gained_m = _cosine(unit.path[0] - unit.path[2 * LONGER], towards)
    contact.fired_s = _since_last(party.fired)
    contact.fired_at_them_s = _since_last(fire[unit.party, parties[enemy.party].whole])
    contact.facing, contact.party_facing = _cosine(unit.gaze, towards), 0
    for other in members[party.first : party.last]:
        contact.party_facing += _cosine(other.gaze, enemy.path[0] - other.path[0]) / (party.last - party.first)


# Small measures


@inner
def _velocity(party: Record, start: int, end: int) -> complex:
    """Return the velocity between two steps back, or over as much of that as is known."""
    last = max(start + 1, min(end, party.known - 1))
    moved: complex = party.centre[start] - party.centre[last]
    return moved * (1 / (STEP_S * (last - start)))


@inner
def _approach(party: Record, other: Record, start: int, end: int) -> complex:
    """Return the party's velocity, turned so that its real part is towards the other."""
    towards: complex = other.centre[(start + end) // 2] - party.centre[(start + end) // 2]
    return _velocity(party, start, end) * towards.conjugate() * (1 / (length(towards) + 0.1))


@inner
def _seconds_still(members: Records, since: int) -> float:
    """Return how long the members had been still at the step `since`."""
    for step in range(since + 1, STEPS + 1):
        known = stayed = 0
        for unit in members:
            if step < unit.known:
                known, stayed = known + 1, stayed + (length(unit.path[step] - unit.path[since]) <= STILL_M)
        if known == 0 or stayed < STILL_SHARE * known:
            return float(STEP_S * (step - 1 - since))
    return float(STEP_S * (STEPS - since))


@inner
def _spread(members: Records, step: int) -> float:
    """Return the members' root mean square distance from their centre."""
    total, squares = 0j, 0.0
    for unit in members:
        offset = unit.path[step] - members[0].path[step]
        total, squares = total + offset, squares + offset.real**2 + offset.imag**2
    return math.sqrt(max(0.0, squares / len(members) - (length(total) / len(members)) ** 2))


@inner
def _unevenness(members: Records, start: int, end: int) -> float:
    """Return the standard deviation of how far the members went between two steps, as a share of the mean."""
    mean = squares = 0.0
    for unit in members:
        metres = length(unit.path[start] - unit.path[end])
        mean, squares = mean + metres / len(members), squares + metres**2 / len(members)
    return math.sqrt(max(0.0, squares - mean**2)) / (mean + 0.3 * STEP_S * (end - start))


@inner
def _count_turns(members: Records) -> int:
    """Count how often in the last 40 s those who moved and those who stood have changed places."""
    size, turns = len(members), 0
    before, now = np.full(size, 0.0), np.empty(size)
    for step in range(20):
        fastest = 0.0
        for i in range(size):
            now[i] = length(members[i].path[step] - members[i].path[step + 1])
            fastest = max(fastest, now[i])
        if fastest <= 0.8 * STEP_S:
            continue
        decided = moving = agreement = 0.0
        for i in range(size):
            now[i] = 1.0 if now[i] > 0.6 * fastest else -1.0 if now[i] < 0.3 * fastest else 0.0
            decided, moving, agreement = decided + abs(now[i]), moving + (now[i] > 0), agreement + now[i] * before[i]
        if min(moving, decided - moving) >= 0.2 * size:
            turns += agreement <= -0.5 * size
            before, now = now, before
    return turns


@inner
def _measure_gaps(bearings: Floats) -> tuple[float, float]:
    """Sort the bearings. Return their widest gap in degrees, and the gaps' sum with none over a right angle."""
    _sort(bearings)
    widest = covered = 0.0
    for i in range(len(bearings)):
        gap = bearings[i] - bearings[i - 1] + (2 * math.pi if i == 0 else 0.0)
        widest, covered = max(widest, gap), covered + min(gap, math.pi / 2)
    return math.degrees(widest), math.degrees(covered)


@inner
def _sort(values: Floats) -> None:
    """Sort by insertion. numba's own sort takes a second to compile, and these are short."""
    for i in range(1, len(values)):
        value, j = values[i], i
        while j > 0 and values[j - 1] > value:
            values[j], j = values[j - 1], j - 1
        values[j] = value


@inner
def _angle_between(one: complex, other: complex) -> float:
    return math.degrees(abs(cmath.phase(one * other.conjugate())))


@inner
def _cosine(gaze: complex, vector: complex) -> float:
    return (gaze.real * vector.real + gaze.imag * vector.imag) / (length(vector) + 0.1)


@inner
def _step_at(seconds_ago: float) -> int:
    return max(0, min(STEPS, int(seconds_ago / STEP_S)))


@inner
def _since_last(fire: int) -> float:
    return math.log2(fire & -fire) if fire else NEVER_S


@inner
def _since_first(fire: int) -> float:
    return float(math.floor(math.log2(fire))) if fire else NEVER_S


@inner
def _fire_share(fire: int, start: int, end: int) -> float:
    """Return from 0.5 for fire in one of a span's seconds to 1 for all, or 0. A game that sends only kills has few."""
    seconds, count = STEP_S * (end - start), 0
    bits = fire >> STEP_S * start & ((1 << seconds) - 1)
    while bits:
        bits, count = bits & (bits - 1), count + 1
    return 0.5 + 0.5 * count / seconds if count else 0.0
