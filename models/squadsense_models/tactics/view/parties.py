"""Who is together, how they have moved, and who has fired at whom.

A party is some of one squad's units who are together, by a distance that grows with the range of the fight. A lone
unit is a party too, but only two or more can act. A squad that has split also counts whole, for it may be a ring.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import inner
from squadsense_models.formations.units import length
from squadsense_models.tactics.view.tracks import STEP_S, STEPS, Indices, Record, Table, Tracks, find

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
