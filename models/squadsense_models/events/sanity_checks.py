"""What a sample of the input shows: an overview, and warnings where it does not look like people moving and playing.

Each warning names the flag or field to change. `InputSample` checks a short run of events, and `SanityChecker` takes
such samples from a stream.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from squadsense_models.events.reorder import LONGEST_WAIT_S
from squadsense_models.events.schema import CombatEvent, PositionEvent, TickEvent, Unit, as_event
from squadsense_models.records import MatchResult
from squadsense_models.ticks import Floats, TickBatch

InputWarning = tuple[str, str]
"""A word for the kind of warning, and its text."""

_SCALE_FIX = "pass --profile (unreal for centimetres, source for inches, unity for metres) or --units-per-metre"
_WARNINGS = {
    "groups": "There is no squad_id, so groups are being found within each team. "
    "If the input names its squads in another field, pass --column squad_id=NAME.",
    "axes": "One ground axis hardly varies while height does, so the axes may be the wrong ones. "
    "Pass the engine's --profile, or name the ground axes, as in --axes x,y.",
    "ids": "No unit's id ever repeats, so it may number the rows. Name the players' with --column id=NAME.",
    "partial": "Units keep leaving their squad's ticks and coming back, as when a tick has only those that changed, or "
    "is split between packets. Put all its units in each tick, or send each player's as a position event.",
    "empty": "Every squad is empty from the start. If its units are not dead, alive or health means something else.",
    "origin": "Units stand at the origin (0, 0), far from their squad. If they are dead, send alive: false.",
    "silent": "Some players have stopped sending, and the silent leave their squad. Keep sending the positions of "
    "those who stand still, and send alive: false for the dead.",
    "late": f"Some players' positions come over {LONGEST_WAIT_S:g} s behind their squad's, and may be ignored. "
    "Send them on the match's clock and in time order, or in smaller batches.",
    "lagging": "Some squads' ticks come seconds behind the others', so tactics see them late. "
    "Send all of a match's events in time order, by ts, and not in a batch for each squad or team.",
    "still": "The clock stands still while units move, and ticks with a repeated ts are ignored. Send ts with more "
    "precision: in fractions of a second, and in a double, since a float is too coarse for Unix time.",
    "backwards": "The clock runs backwards, is set back or starts again, and late ticks are ignored. "
    "Send them oldest first by ts, and give each round its own round.",
    "attacker": "No attacker in combat is the id of a unit. Send ids, not names, or pass --column attacker=NAME.",
    "victim": "No victim in combat is the id of a unit. Send ids, not names, or pass --column victim=NAME.",
    "shared": "Units of two teams or squads have the same id, so combat cannot tell them apart. Make each id unique.",
    "killed": "Units that were killed are still listed, and count. Leave the dead out, or send alive: false.",
    "teams": "There is combat, but no squad has a team, so none has an enemy. Pass --column team=NAME.",
}
UNGROUPED: InputWarning = "groups", _WARNINGS["groups"]

# A slow walk in centimetres is as fast as a truck in metres. What tells them apart is that people in a truck are
# close together, whereas in centimetres even a huddle is tens of "metres" across.
_TOO_FAST_M_S, _TOO_FAR_APART_M = 30.0, 30.0
_TOO_FAR_APART_AT_REST_M = 150.0
_TOO_SLOW_M_S, _TOO_CLOSE_M = 0.3, 0.35
_TOO_LONG_S = 2 * 86_400
_LONG_SILENCE_S, _OUT_OF_TURN_S = 5.0, 3.0
_MIN_EVIDENCE, _MIN_COMBAT = 8, 4
_LARGE_SHARE = 0.8
_YAW_FITS = 30.0  # degrees
_LONGEST_SIDESTEP_S = 8.0
SAMPLED_SQUADS, _POINTS, _POINTS_AT_FIRST_CHECK = 4, 1_500, 200  # in a sample
_LONGEST_SAMPLE, _LONGEST_PAUSE, _STEP = 20_000, 100_000, 100  # events

_Movement = TickEvent | PositionEvent


class _Point(NamedTuple):
    ts: float
    at: Unit | PositionEvent


_Track = list[_Point]
"""Where one unit was, in the order of arrival."""


@dataclass(slots=True)
class _Sighting:
    """Where a unit was last seen, since when it has not moved, and how often its squad has changed."""

    squad: tuple[str | None, str | None]
    point: _Point
    still_since: float
    transfers: int = 0


class InputSample:
    """A short run of the input: a few squads, their matches' combat, and some results.

    `room` is how many more positions it wants. Of the other squads it keeps only each unit's last sighting.
    """

    def __init__(self) -> None:
        self.room = _POINTS
        self.combat: list[tuple[CombatEvent, float]] = []
        """Each event, and for how long its attacker had then been silent."""
        self._squads: dict[tuple[str | None, ...], list[_Movement]] = {}
        self._units: dict[str, dict[str, _Sighting]] = {}
        self._results: list[MatchResult] = []
        self._newest: dict[tuple[str | None, ...], float] = {}
        self._lagging_ticks = 0

    @property
    def is_full(self) -> bool:
        return self.room <= 0 and not 0 < len(self.combat) < 2 * _MIN_COMBAT

    @property
    def is_ungrouped(self) -> bool:
        return any(squad[-1] is None for squad in self._squads)

    def add(self, events: Iterable[object]) -> int:
        """Add events until the sample is full, and return how much room they took."""
        room = self.room
        for event in events:
            if isinstance(event, _Movement) and self.wants_match(event.match_id):
                self._add_movement(event)
            elif isinstance(event, CombatEvent) and event.match_id in self._units:
                seen = self._units[event.match_id].get(event.attacker or "")
                self.combat.append((event, event.ts - seen.point.ts if seen else 0.0))
            elif isinstance(event, MatchResult) and self.room > 0:
                self._results.append(event)
                self.room -= 4
            if self.is_full:
                break
        return room - self.room

    def wants_match(self, match_id: str) -> bool:
        return len(self._squads) < SAMPLED_SQUADS or match_id in self._units

    def warnings(self, shortest_match_s: float) -> Iterator[InputWarning]:
        squads = [_split_into_tracks(events) for events in self._squads.values()]
        tracks = [track for squad in squads for track in squad]
        kinds = ["groups"] * self.is_ungrouped + ["axes"] * _has_flat_axis(squads)
        for events, squad in zip(self._squads.values(), squads, strict=True):
            kinds += _check_members(events, squad)
        openings = [events[:_MIN_EVIDENCE] for events in self._squads.values() if len(events) >= _MIN_EVIDENCE]
        kinds += ["silent"] * any(self._count_silent(match_id) >= 2 for match_id in self._units)
        kinds += ["empty"] * (bool(openings) and not any(_living(event) for events in openings for event in events))
        kinds += [*_check_clock(tracks), *self._check_combat()]
        yield from ((kind, _WARNINGS[kind]) for kind in dict.fromkeys(kinds))
        yield from _check_scale(squads, tracks)
        yield from _check_yaw(tracks)
        yield from _check_durations([result.duration_s for result in self._results], shortest_match_s)

    def motion(self) -> tuple[float, float, float]:
        """Return the usual samples in a second, speed on the move, and distance to a neighbour, or 0 for any."""
        squads = [_split_into_tracks(events) for events in self._squads.values()]
        steps = _steps([track for squad in squads for track in squad])
        rates, speeds = [1 / seconds for seconds, _ in steps], [metres / seconds for seconds, metres in steps if metres]
        return median(rates or [0]), median(speeds or [0]), median(_neighbour_distances(squads) or [0])

    def _add_movement(self, event: _Movement) -> None:
        squad, seen = (event.team, event.squad_id), self._units.setdefault(event.match_id, {})
        key, units = (event.match_id, event.round, *squad), _living(event)
        if self.room > 0 and (key in self._squads or len(self._squads) < SAMPLED_SQUADS):
            self._squads.setdefault(key, []).append(event)
            self.room -= len(units) + isinstance(event, TickEvent) or 1
        if isinstance(event, TickEvent) and units:
            newest = self._newest[key[:2]] = max(event.ts, self._newest.get(key[:2], event.ts))
            before = seen.get(units[0][0])
            self._lagging_ticks += (before.point.ts if before else -math.inf) < event.ts < newest - _OUT_OF_TURN_S
        if isinstance(event, PositionEvent) and not event.alive:
            seen.pop(event.player_id, None)
        for id_, point in units:
            last = seen.get(id_) or seen.setdefault(id_, _Sighting(squad, point, event.ts))
            last.still_since = event.ts if _distance(last.point, point) else last.still_since
            last.squad, last.point, last.transfers = squad, point, last.transfers + (squad != last.squad)

    def _count_silent(self, match_id: str) -> int:
        """Count the players who have stopped sending positions, though nothing says that they died."""
        points = {
            id_: unit.point for id_, unit in self._units[match_id].items() if isinstance(unit.point.at, PositionEvent)
        }
        heard_until = max((point.ts for point in points.values()), default=0) - 3 * _LONG_SILENCE_S
        killed = {event.victim for event, _ in self.combat if event.kind == "kill"}
        return sum(point.ts < heard_until and id_ not in killed for id_, point in points.items())

    def _check_combat(self) -> Iterator[str]:
        if not self.combat:
            return
        if any(unit.transfers >= _MIN_EVIDENCE for units in self._units.values() for unit in units.values()):
            yield "shared"
        if self._lagging_ticks >= _MIN_EVIDENCE:
            yield "lagging"
        if all(team is None for _, _, team, _ in self._squads):
            yield "teams"
        for role in ("attacker", "victim"):
            named = [(id_, event.match_id) for event, _ in self.combat if (id_ := getattr(event, role))]
            if len(named) >= _MIN_COMBAT and not any(id_ in self._units[match_id] for id_, match_id in named):
                yield role
        if sum(silence > _LONG_SILENCE_S for _, silence in self.combat) >= max(_MIN_COMBAT, len(self.combat) / 3):
            yield "silent"
        for event, _ in self.combat:
            seen = self._units[event.match_id].get(event.victim or "")
            if event.kind == "kill" and seen and seen.still_since - 2 < event.ts < seen.point.ts - _LONG_SILENCE_S:
                yield "killed"


class SanityChecker:
    """Samples a stream at longer and longer intervals, so that checking it costs next to nothing."""

    def __init__(self, shortest_match_s: float) -> None:
        self._shortest_match_s = shortest_match_s
        self._sample = InputSample()
        self._seen = self._next_sample_at = 0
        self._has_seen_combat = False

    def check(self, events: Sequence[object], ticks: TickBatch | None = None) -> Sequence[InputWarning]:
        """Count these events, sample them if it is time, and return any warnings. A None is the next of `ticks`."""
        if not self._has_seen_combat and CombatEvent in map(type, events):
            self._has_seen_combat, self._next_sample_at = True, min(self._next_sample_at, self._seen)
        if self._seen + len(events) <= self._next_sample_at:
            self._seen += len(events)
            return ()
        warnings: list[InputWarning] = []
        indices = iter(range(len(ticks or ())))
        for start in range(0, len(events), _STEP):
            some = [next(indices) if event is None else event for event in events[start : start + _STEP]]
            self._seen += len(some)
            if self._seen > self._next_sample_at:
                warnings += self._add(
                    self._unpack(ticks, each) if ticks and type(each) is int else each for each in some
                )
        return warnings

    def skip(self, match_id: str, count: int) -> bool:
        """Count so many of a match's ticks unseen, or return False if they are needed for the sample."""
        sampled = self._seen + count - self._next_sample_at
        if sampled > 0 and (sampled > _LONGEST_SAMPLE or self._sample.wants_match(match_id)):
            return False
        self._seen += count
        return True

    def finish_sample(self, *, restart: bool = False) -> list[InputWarning]:
        """Return the sample's warnings, and plan the next. With `restart`, it begins at once, as for a new file."""
        sample, self._sample = self._sample, InputSample()
        self._seen, self._has_seen_combat = (0, False) if restart else (self._seen, self._has_seen_combat)
        self._next_sample_at = self._seen + min(2 * self._seen, _LONGEST_PAUSE)
        return list(sample.warnings(self._shortest_match_s))

    def _add(self, events: Iterable[object]) -> list[InputWarning]:
        sample, room = self._sample, self._sample.room
        sample.add(events)
        if sample.is_full or self._seen > self._next_sample_at + _LONGEST_SAMPLE:
            return self.finish_sample()
        if not self._next_sample_at and sample.room <= _POINTS - _POINTS_AT_FIRST_CHECK < room:
            return list(sample.warnings(self._shortest_match_s))  # someone's first try may never fill a sample
        return [UNGROUPED] * sample.is_ungrouped

    def _unpack(self, ticks: TickBatch, index: int) -> TickEvent | None:
        return unpack_tick(ticks, index) if self._sample.wants_match(ticks.squads[index].match_id) else None


def unpack_tick(ticks: TickBatch, index: int) -> TickEvent:
    tick = as_event(ticks.tick(index))
    for unit, y in zip(tick.units, [] if ticks.y is None else ticks.y[ticks.starts[index] :], strict=False):
        unit.y = None if math.isnan(y) else float(y)
    return tick


def _living(event: _Movement) -> list[tuple[str, _Point]]:
    if isinstance(event, TickEvent):
        return [(unit.id, _Point(event.ts, unit)) for unit in event.units]
    return [(event.player_id, _Point(event.ts, event))] * event.alive


def _split_into_tracks(events: list[_Movement]) -> list[_Track]:
    tracks = defaultdict(list)
    for id_, point in (each for event in events for each in _living(event)):
        tracks[id_].append(point)
    return list(tracks.values())


def _has_flat_axis(squads: list[list[_Track]]) -> bool:
    """Compare how far each axis varies. On a hillside height varies too, but by less than the ground does."""
    across = along = up = 0.0
    for tracks in squads:
        places = [(at.x, at.z, at.y) for track in tracks for _, at in (track[0], track[-1]) if at.y is not None]
        if len(tracks) >= 3 and places:
            x, z, y = (max(axis) - min(axis) for axis in zip(*places, strict=True))
            across, along, up = across + max(x, z), along + min(x, z), up + y
    return up > 4 * along and up > across / 2 and across + up > 0


def _check_members(events: list[_Movement], tracks: list[_Track]) -> Iterator[str]:
    """Check how one squad's units come and go."""
    times, ticks = [event.ts for event in events], [event for event in events if isinstance(event, TickEvent)]
    never_repeats = len(tracks) >= 5 * _MIN_EVIDENCE and max(map(len, tracks)) == 1
    if never_repeats and len(set(times)) > 3 and max(times) - min(times) > 1:
        yield "ids"
    members = [{unit.id for unit in tick.units} for tick in ticks]
    arrivals = Counter(id_ for one, other in pairwise(members) for id_ in other - one)
    if arrivals.total() - len(arrivals) >= max(_MIN_EVIDENCE, len(ticks) / 3):
        yield "partial"
    parked = [track for track in tracks if track[-1].at.x == track[-1].at.z == 0]
    if any(track[-2].at.x == track[-2].at.z == 0 for track in parked if track[1:]):
        others = [_distance(parked[0][-1], track[-1]) for track in tracks if track not in parked]
        yield from ["origin"] * (min(others, default=0) > _TOO_FAR_APART_M)
    if not ticks:
        rests = [(b.ts - a.ts, _distance(a, b)) for track in tracks for a, b in pairwise(track)]
        usual = median([seconds for seconds, _ in rests] or [0])
        if sum(seconds > max(_LONG_SILENCE_S, 4 * usual) and metres < 4 for seconds, metres in rests) >= 2:
            yield "silent"
        if sum(one - other > LONGEST_WAIT_S for one, other in pairwise(times)) >= 3:
            yield "late"


def _check_clock(tracks: list[_Track]) -> Iterator[str]:
    steps = still = behind = 0
    for track in tracks:
        seen, latest = set(), -math.inf
        for ts, at in track:
            if (ts, at.x, at.z) not in seen:  # what is sent again is no fault of the clock's
                seen.add((ts, at.x, at.z))
                steps += 1
                still += ts == latest
                behind += ts < latest - _OUT_OF_TURN_S * isinstance(at, PositionEvent)
                latest = max(latest, ts)
    if still >= max(_MIN_EVIDENCE, steps / 4):
        yield "still"
    elif behind >= max(_MIN_EVIDENCE, steps / 20):
        yield "backwards"


def _check_scale(squads: list[list[_Track]], tracks: list[_Track]) -> Iterator[InputWarning]:
    if len(steps := _steps(tracks)) < 2 * _MIN_EVIDENCE or not (gaps := _neighbour_distances(squads)):
        return
    speeds = sorted(metres / seconds for seconds, metres in steps if metres)
    gap, moving = median(gaps), len(speeds) > len(steps) / 2
    brisk = speeds[len(speeds) * 9 // 10] if speeds else 0.0
    travel = sum(_distance(track[0], track[-1]) for track in tracks)
    straight = travel > max(0.7 * sum(metres for _, metres in steps), 0.5 * len(tracks))
    pace = [speed for speed in speeds if speed > 1]
    if len(pace) >= _MIN_EVIDENCE and pace[len(pace) // 5] > _TOO_FAST_M_S and gap > _TOO_FAR_APART_M:
        yield "scale", f"Units move at about {median(pace):.0f} m/s, {gap:.0f} m apart. If they do not, {_SCALE_FIX}."
    elif not speeds and len(gaps) >= 4 and min(gaps) > _TOO_FAR_APART_AT_REST_M:
        yield "scale", f"Units stand about {gap:.0f} m from their nearest neighbours. If they do not, {_SCALE_FIX}."
    elif moving and brisk < _TOO_SLOW_M_S and 0 < gap < _TOO_CLOSE_M:
        yield "scale", f"Units move at {brisk:.2g} m/s at most, {gap:.2g} m apart. If they do not, {_SCALE_FIX}."
    elif moving and brisk < _TOO_SLOW_M_S and straight and all(ts % 1 == 0 for track in tracks for ts, _ in track):
        cause = f"Units creep along at {brisk:.2g} m/s and every ts is a whole number"
        fix = "If so, pass --tick-rate with the number of them in a second."
        yield "frames", f"{cause}, so it may count frames or milliseconds. {fix}"


def _check_yaw(tracks: list[_Track]) -> Iterator[InputWarning]:
    """Compare yaw with the way of travel, since people mostly look where they go."""
    angles = [
        (b.at.yaw, math.degrees(math.atan2(b.at.x - a.at.x, b.at.z - a.at.z)))
        for track in tracks
        for a, b in pairwise(track)
        if b.at.yaw is not None and _distance(a, b)
    ]
    if len(angles) < 2 * _MIN_EVIDENCE:
        return
    yaws, courses = np.array(angles).T

    def error(bearings: Floats) -> float:
        return float(abs(_wrap_degrees(bearings - courses)).mean())

    # A squad may sidestep for a while, but not for long, nor whichever way it goes.
    is_winding = abs(np.exp(1j * np.radians(courses)).mean()) < _LARGE_SHARE
    is_long = max(track[-1].ts - track[0].ts for track in tracks) >= _LONGEST_SIDESTEP_S
    readings, units = {}, [("", "", yaws)]  # the engines' own come first, since a straight march fits several
    for zero in (0, 90):  # where the profile in force has put the game's 0
        if abs(turns := _wrap_degrees(yaws - zero)).max() <= math.tau + 0.01:
            if zero == 0:
                readings["in radians, anticlockwise. Pass --profile luanti"] = -np.degrees(turns)
                readings["in radians, from -z. Pass --profile godot"] = 180 + np.degrees(turns)
            readings["in radians. Send degrees"] = zero + np.degrees(turns)
            units.append(("in radians, and ", "Send degrees. ", zero + np.degrees(turns)))
    for unit, unit_fix, degrees in units:
        readings[f"{unit}of the other sign. {unit_fix}Negate it"] = -degrees
        for turn, way in ((90, "clockwise"), (-90, "anticlockwise")) if is_winding or is_long else ():
            readings[f"{unit}a quarter turn off. {unit_fix}Turn it 90 degrees {way}"] = degrees + turn
        for turn in (90, 180, 270) if is_winding else ():
            readings[f"{unit}mirrored. {unit_fix}Subtract it from {turn} degrees"] = turn - degrees
    errors = {reading: error(bearings) for reading, bearings in readings.items()}
    best = next(reading for reading in errors if errors[reading] <= min(errors.values()) + 1)
    as_it_is = min(error(yaws), error(yaws + 180))  # backing away is no mistake
    if errors[best] < min(_YAW_FITS, as_it_is - _YAW_FITS / 2):
        yield "yaw", f"Units look where they go only if yaw is {best}, or send a facing vector."


def _check_durations(durations: list[float | None], shortest_s: float) -> Iterator[InputWarning]:
    most = max(_MIN_EVIDENCE, _LARGE_SHARE * len(durations))
    if len(short := [seconds for seconds in durations if seconds is not None and seconds <= shortest_s]) >= most:
        cause = f"duration_s is about {median(short):g}, and must be over {shortest_s:g}"
        fix = "Send seconds, leave it out if it is not known, or set styles.min_duration_s."
        yield "duration", f"Most results are too short to count: {cause}. {fix}"
    elif len(long := [seconds for seconds in durations if seconds is not None and seconds > _TOO_LONG_S]) >= most:
        days = median(long) / 86_400
        yield "duration", f"Most matches last about {days:,.0f} days. If not, send duration_s in seconds."


def _wrap_degrees(degrees: Floats) -> Floats:
    return (degrees + 180) % 360 - 180


def _steps(tracks: list[_Track]) -> list[tuple[float, float]]:
    """Return the seconds and the metres from each sample to the next."""
    return [(b.ts - a.ts, _distance(a, b)) for track in tracks for a, b in pairwise(track) if b.ts > a.ts]


def _neighbour_distances(squads: list[list[_Track]]) -> list[float]:
    """Return the distance from each unit's last place to its nearest neighbour's."""
    lasts = [[track[-1] for track in tracks[:16]] for tracks in squads if len(tracks) > 1]
    return [min(_distance(one, other) for other in last if other is not one) for last in lasts for one in last]


def _distance(one: _Point, other: _Point) -> float:
    return math.hypot(one.at.x - other.at.x, one.at.z - other.at.z)
