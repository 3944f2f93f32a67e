"""Finds who moves together in a team that has no squads. A point or a vector is the complex number x + iz.

Each pair of units has a bond, in seconds, that grows while they are near and move alike, and wanes otherwise. Near is
relative to their own nearest companions, so the same rule serves at arm's length and across a field. A group splits
where no bond holds it. Two groups join only once they have gone the same way for a while, the longer the older they
are, which is what lets them cross. The team's own pace sets the scale for those who have halted, or are fighting.
"""

import math
from collections.abc import Sequence
from typing import Self, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.errors import ModelError
from squadsense_models.formations.arrays import Record, Records, clamp
from squadsense_models.formations.tracking import CLOCK, MARKS, UPDATE_EVERY_S, Timing, advance_clock, record_interval
from squadsense_models.formations.window import TOP_SPEED
from squadsense_models.ticks import Floats, Indices

VELOCITY_S = 3.0
"""The time constant of a unit's velocity."""

UNITS_ALIKE, GROUPS_ALIKE = (0.33, 0.33), (0.18, 0.12)
"""Velocities are alike if they differ by less than this share of the greater, or this speed. A group's is steadier."""

YOUNG_S = 8.0
"""Until this age a group may be only a piece of one, so its velocity is judged as a unit's."""

REACH, REACH_S, REACH_M = 3.0, 2.5, (2.0, 75.0)
"""Near is within this many times the gap to a nearest companion, or this many seconds of travel, within bounds."""

STILL_M_S, STILL_REACH_M = 0.3, 15.0
"""To stand still at the same time says little, so strangers who do must be this near."""

MATES_REACH = 1.7
"""The members of a group stay near for this many times as far."""

HUDDLE_M, HUDDLE_S = 3.0, 1.5
"""Within this distance, or this many seconds at the team's pace, the members of a group may move as they like."""

PACE_S = 120.0
"""A team's pace is the speed of those who travel. When they slow down, it falls by a factor of e in this time."""

PROBATION_S, SURE_SIZE, OPENING_S = 12.0, 4, 30.0
"""A pair becomes a group once it has kept together this long, since most soon join another or part. Three take a third
of that. `SURE_SIZE` or more do not wait, nor does anyone in a team's opening seconds."""

LONGEST_BOND_S, PARTING_S = 10.0, 4.0
"""The longest that two groups must travel together to join, and the longest that a bond outlasts their parting."""

JOINING_S, JOINING_S_PER_M = 0.4, 0.05
"""The bond that a lone unit needs. More strangers are far than near, so it takes longer from further away."""

JOINING_AGES = 0.6
"""Two groups need a bond of this share of the younger's age."""

MISSING_S = 2.0
"""A unit that is left out of the ticks keeps its place in its group for this long."""

ALONE = 0
"""The group of a unit that is in none."""

MEMBER = np.dtype(
    [
        ("position", "<c16"),
        ("velocity", "<c16"),
        ("seen", "<f8"),  # when an update last found it
        ("tracked_s", "<f8"),  # for how long its velocity has been measured, or -1 before its first update
        ("group", "<i8"),
        ("since", "<f8"),  # when that group formed, or when the unit was last on its own
    ]
)
TEAM = np.dtype([("clock", CLOCK), ("updated", "<f8"), ("groups_made", "<i8"), ("pace", "<f8"), ("marks", MARKS)])
TEAM_HEAD = 64
"""The first release reads so many bytes of a `TEAM`. The rest are stored after the bonds, where it ignores them."""

Matrix: TypeAlias = NDArray[np.float32]
Flags: TypeAlias = NDArray[np.bool_]
_Snapshot: TypeAlias = tuple[list[str], bytes, bytes, bytes, bytes]


class Groups:
    """Finds the groups that move together in one team, for a game that has no squads.

    The groups depend on the team's ticks and their order, and on nothing else.

    >>> groups = Groups()
    >>> for ts in range(4):
    ...     found = groups.observe(ts, "abcde", np.array([[0, ts], [2, ts], [90, -ts], [92, -ts], [300, 0]]))
    >>> found
    {1: [0, 1], 2: [2, 3]}
    """

    def __init__(self) -> None:
        self._team: Records = np.zeros(1, TEAM)
        self._team["updated"] = -math.inf
        self._rows: dict[str, int] = {}
        self._members: Records = np.zeros(0, MEMBER)
        self._bonds: Matrix = np.zeros((0, 0), np.float32)

    def observe(self, ts: float, unit_ids: Sequence[str], xz: NDArray[np.float64]) -> dict[int, list[int]] | None:
        """Take in a tick of the whole team, and return each group's number with its members' indices in the tick.

        A number is never used again once its group has ended. A group begins with two members or more, and outlasts
        their deaths while one is left. For a moment they may be missing from the ticks, and are then not listed.
        A tick that is late or repeated gives None.

        Args:
            ts: The tick's time in seconds.
            unit_ids: The team's living units, each named once.
            xz: Their ground positions in metres, of shape (units, 2).
        """
        positions = np.array(xz, np.float64, order="C").reshape(-1).view(np.complex128)
        if len(positions) != len(unit_ids) or len(set(unit_ids)) < len(unit_ids):
            raise ValueError("Each of `unit_ids` must be distinct, and needs one row of `xz`.")
        due = _check_clock(self._team, self._members, float(ts), positions.sum())
        if due < 0:
            return None
        if due:
            self._update_roster(ts, unit_ids)
            rows = np.array([self._rows[unit] for unit in unit_ids], np.int64)
            _update_groups(self._team, self._members, self._bonds, float(ts), rows, positions)
        group_of = self._members["group"].tolist()
        groups: dict[int, list[int]] = {group: [] for group in sorted(set(group_of) - {ALONE})}
        for n, unit in enumerate(unit_ids):
            if (row := self._rows.get(unit)) is not None and group_of[row] != ALONE:
                groups[group_of[row]].append(n)
        return groups

    def forget(self, unit_id: str) -> bool:
        """Drop a unit. Return whether it was known."""
        known = unit_id in self._rows
        if known:
            self._rebuild([unit for unit in self._rows if unit != unit_id], [])
        return known

    def snapshot(self) -> bytes:
        """Return all that `restore` needs to carry on exactly. Only the pairs that have a bond are stored."""
        pairs, team = np.flatnonzero(np.triu(self._bonds)).astype("<u4"), self._team.tobytes()
        bonds = self._bonds.flat[pairs].astype("<f4").tobytes() + team[TEAM_HEAD:]
        parts = list(self._rows), team[:TEAM_HEAD], self._members.tobytes(), pairs.tobytes(), bonds
        return msgspec.msgpack.encode(parts)

    @classmethod
    def restore(cls, data: bytes) -> Self:
        """Carry on from a snapshot. Raise ModelError if it is damaged."""
        groups = cls()
        try:
            ids, team, members, pairs, bonds = msgspec.msgpack.decode(data, type=_Snapshot)
            team += bonds[len(pairs) :] or bytes(TEAM.itemsize - TEAM_HEAD)
            groups._team = np.frombuffer(team, TEAM).reshape(1).copy()
            groups._rows = {unit: row for row, unit in enumerate(ids)}
            groups._members = np.frombuffer(members, MEMBER).reshape(len(groups._rows)).copy()
            upper = np.zeros((len(ids), len(ids)), np.float32)
            upper.flat[np.frombuffer(pairs, "<u4")] = np.frombuffer(bonds, "<f4", len(pairs) // 4)
        except (msgspec.DecodeError, ValueError, IndexError) as error:
            raise ModelError(f"This snapshot of a team's groups is damaged ({error}). Discard it.") from error
        groups._bonds = np.ascontiguousarray(upper + upper.T)
        return groups

    def _update_roster(self, ts: float, unit_ids: Sequence[str]) -> None:
        """Take in those who are new, and drop those who have been missing too long, or outnumber the rest."""
        present = set(unit_ids)
        if present != self._rows.keys():
            seen = self._members["seen"].tolist()
            recent = [unit for unit, row in self._rows.items() if unit in present or 0 <= ts - seen[row] <= MISSING_S]
            new = sorted(present - self._rows.keys())
            if not present or len(recent) + len(new) > 2 * len(present) + 16:
                recent = [unit for unit in recent if unit in present]
            if new or len(recent) < len(self._rows):
                self._rebuild(recent, new)

    def _rebuild(self, known: list[str], new: list[str]) -> None:
        rows, count = np.array([self._rows[unit] for unit in known], np.int64), len(known) + len(new)
        members, bonds = np.zeros(count, MEMBER), np.zeros((count, count), np.float32)
        members["tracked_s"] = -1
        members[: len(rows)], bonds[: len(rows), : len(rows)] = self._members[rows], self._bonds[np.ix_(rows, rows)]
        self._rows = {unit: row for row, unit in enumerate(known + new)}
        self._members, self._bonds = members, bonds


@compiled
def _check_clock(teams: Records, members: Records, ts: float, place: complex) -> int:
    """Check a tick against the team's clock. Return -1 if it is stale, 1 if an update is due, and otherwise 0."""
    team = teams[0]
    timing = advance_clock(team, ts, team.updated, place)
    if timing == Timing.STALE:
        return -1
    if timing != Timing.FOLLOWS:
        for member in members:
            member.tracked_s, member.group = -1, ALONE
    elif ts - team.updated < UPDATE_EVERY_S:
        return 0
    else:
        record_interval(team.clock, ts - team.updated)
    return 1


@compiled
def _update_groups(
    teams: Records, members: Records, bonds: Matrix, ts: float, rows: Indices, positions: Points
) -> None:
    team = teams[0]
    seconds, team.updated = ts - team.updated, ts
    measured, speeds, squares = np.zeros(len(members), np.bool_), 0.0, 0.0
    for n, row in enumerate(rows):
        measured[row] = _track_member(members[row], ts, positions[n])
        if not measured[row]:
            bonds[row, :] = bonds[:, row] = 0
        speeds, squares = speeds + length(members[row].velocity), squares + length(members[row].velocity) ** 2
    team.pace = max(team.pace * math.exp(-seconds / PACE_S), squares / (speeds + 1e-6))
    distances = _update_bonds(members, bonds, measured, ts, seconds, team.pace)
    _number_groups(team, members, _find_parts(members, bonds, distances, ts), ts)


@inner
def _track_member(member: Record, ts: float, position: complex) -> bool:
    """Move a unit, and return whether it has a velocity. One that is new, or has respawned, starts alone."""
    seconds, step = ts - member.seen, position - member.position
    member.position, member.seen = position, ts
    if member.tracked_s < 0 or length(step - member.velocity * seconds) > TOP_SPEED * seconds:
        member.velocity, member.tracked_s, member.group = 0j, 0.0, ALONE
        return False
    member.tracked_s += seconds
    fresh = math.expm1(-seconds / VELOCITY_S) / math.expm1(-member.tracked_s / VELOCITY_S)
    member.velocity += fresh * (step * (1 / seconds) - member.velocity)
    return True


@inner
def _update_bonds(members: Records, bonds: Matrix, measured: Flags, ts: float, seconds: float, pace: float) -> Matrix:
    """Let `seconds` pass for each pair that was measured. Return the distances of the pairs that are together."""
    distances, gaps = _find_companions(members, measured)
    courses, spacings = _average_groups(members, gaps)
    for i in range(len(members)):
        for j in range(i):
            if not (measured[i] and measured[j]) or (distances[i, j] == math.inf and bonds[i, j] == 0):
                continue
            one, other = members[i], members[j]
            speeds = length(courses[i]), length(courses[j])
            reach = clamp(max(REACH * math.sqrt(spacings[i] * spacings[j]), REACH_S * min(*speeds)), *REACH_M)
            if _are_mates(one, other):
                huddled = distances[i, j] <= max(HUDDLE_M, HUDDLE_S * pace)
                reach = MATES_REACH * max(reach, min(REACH_M[1], REACH_S * pace))
                rate = 1.0 if huddled or _are_alike(one.velocity, other.velocity, UNITS_ALIKE) else -1.0
            elif max(*speeds) < STILL_M_S:  # two groups that halt side by side are slow to join
                reach, rate = min(reach, STILL_REACH_M), 1.0 if one.group == ALONE or other.group == ALONE else 0.25
            elif one.group == ALONE or other.group == ALONE or ts - max(one.since, other.since) < YOUNG_S:
                rate = 1.0
            else:
                rate = 1.0 if _are_alike(courses[i], courses[j], GROUPS_ALIKE) else -1.0
            if distances[i, j] > reach:
                distances[i, j], rate = math.inf, -LONGEST_BOND_S / PARTING_S
            bonds[i, j] = bonds[j, i] = clamp(bonds[i, j] + rate * seconds, 0.0, LONGEST_BOND_S)
    return distances


@inner
def _find_companions(members: Records, measured: Flags) -> tuple[Matrix, Floats]:
    """Return the distance of each pair that is in one group or moves alike, and each unit's least such distance.

    Only the matrix's lower triangle is filled in.
    """
    distances, gaps = np.empty((len(members), len(members)), np.float32), np.empty(len(members))
    for i in range(len(members)):
        gaps[i] = math.inf
        for j in range(i):
            distances[i, j] = math.inf
            one, other = members[i], members[j]
            distance = length(one.position - other.position)
            in_range = measured[i] and measured[j] and distance <= MATES_REACH * REACH_M[1]
            if in_range and (_are_mates(one, other) or _are_alike(one.velocity, other.velocity, UNITS_ALIKE)):
                distances[i, j] = distance
                gaps[i], gaps[j] = min(gaps[i], distance), min(gaps[j], distance)
    return distances, gaps


@inner
def _are_mates(one: Record, other: Record) -> bool:
    return one.group == other.group != ALONE  # type: ignore[no-any-return]


@inner
def _are_alike(one: complex, other: complex, tolerance: tuple[float, float]) -> bool:
    return length(one - other) <= max(tolerance[0] * max(length(one), length(other)), tolerance[1])


@inner
def _average_groups(members: Records, gaps: Floats) -> tuple[Points, Floats]:
    """Return for each unit its group's mean velocity, and the mean of its finite gaps. A lone unit has its own."""
    courses, spacings = np.empty(len(members), np.complex128), np.empty(len(members))
    for i in range(len(members)):
        velocity, size, total, finite = 0j, 0, 0.0, 0
        for j in range(len(members)):
            if j == i or _are_mates(members[i], members[j]):
                velocity, size = velocity + members[j].velocity, size + 1
                total, finite = (total + gaps[j], finite + 1) if gaps[j] < math.inf else (total, finite)
        courses[i], spacings[i] = velocity * (1 / size), total / finite if finite else math.inf
    return courses, spacings


@inner
def _find_parts(members: Records, bonds: Matrix, distances: Matrix, ts: float) -> Indices:
    """Divide the team into parts by its bonds. Return for each unit the first unit of its part."""
    count = len(members)
    parts, hosts, host_distances = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count)
    for i in range(count):
        parts[i], hosts[i], host_distances[i] = i, -1, math.inf
        for j in range(i):
            one, other, distance = members[i], members[j], distances[i, j]
            if bonds[i, j] == 0 or bonds[i, j] < _bond_needed(one, other, distance, ts):
                continue
            lone, host = (i, j) if one.group == ALONE else (j, i)
            if (one.group == ALONE) == (other.group == ALONE):
                _unite(parts[: i + 1], i, j)
            elif distance < host_distances[lone]:
                hosts[lone], host_distances[lone] = host, distance
    for lone in range(count):
        may_join = hosts[lone] >= 0
        for i in range(count if may_join else 0):  # it joins one group only, or it would be a bridge between two
            may_join &= parts[i] != parts[lone] or members[i].group == ALONE
        if may_join:
            _unite(parts, lone, hosts[lone])
    return parts


@inner
def _bond_needed(one: Record, other: Record, distance: float, ts: float) -> float:
    if _are_mates(one, other):
        return 0.0
    age = 0.0 if one.group == ALONE or other.group == ALONE else ts - max(one.since, other.since)
    return max(JOINING_S + JOINING_S_PER_M * distance, min(LONGEST_BOND_S, JOINING_AGES * age))


@inner
def _unite(parts: Indices, i: int, j: int) -> None:
    kept, dropped = min(parts[i], parts[j]), max(parts[i], parts[j])
    for unit in range(len(parts) if kept != dropped else 0):
        parts[unit] = kept if parts[unit] == dropped else parts[unit]


@inner
def _number_groups(team: Record, members: Records, parts: Indices, ts: float) -> None:
    """Put each unit in its part's group. A part that inherits no number gets one once its probation is over."""
    sizes, waited, watched_s = np.zeros(len(members), np.int64), np.zeros(len(members)), 0.0
    for i, member in enumerate(members):
        sizes[parts[i]] += 1
        waited[parts[i]] += (member.group == ALONE) * (ts - member.since)
        watched_s = max(watched_s, member.tracked_s)
    numbers, since = _inherit_numbers(members, parts, sizes, team.groups_made)
    for i, member in enumerate(members):
        part, size = parts[i], sizes[parts[i]]
        if numbers[part] == ALONE:
            since[part] = ts
            is_sure = size >= SURE_SIZE or watched_s < OPENING_S or waited[part] * (size - 1) >= 2 * PROBATION_S
            if size > 1 and is_sure:
                numbers[part] = team.groups_made = team.groups_made + 1
            elif size > 1 and member.group == ALONE:
                continue
        member.group, member.since = numbers[part], since[part]


@inner
def _inherit_numbers(members: Records, parts: Indices, sizes: Indices, newest: int) -> tuple[Indices, Floats]:
    """Give each old group's number and age to the part that has most of its members, or to its last survivor."""
    count = len(members)
    claims, numbers, since = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count)
    for i in range(count):
        mates = share = 0
        for j in range(count):
            if _are_mates(members[i], members[j]):
                mates, share = mates + 1, share + (parts[j] == parts[i])
        if share and (sizes[parts[i]] > 1 or mates == 1):
            claims[i] = share * (newest + 1) - members[i].group  # the older group wins a tie
    while claims.any():
        heir = claims.argmax()
        numbers[parts[heir]], since[parts[heir]] = members[heir].group, members[heir].since
        for i in range(count):
            if parts[i] == parts[heir] or members[i].group == members[heir].group:
                claims[i] = 0
    return numbers, since
