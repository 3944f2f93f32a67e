"""What a sample of the input shows: an overview, and warnings where it does not look like people moving and playing.

Each warning names the flag or field to change. `InputSample` checks a short run of events, and `SanityChecker` takes
such samples from a stream.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, pairwise
from statistics import median
from typing import Protocol

import msgspec
import numpy as np

from squadsense_models.events.assembler import LONGEST_WAIT_S
from squadsense_models.events.normalize import Warn
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, TickEvent, unpack_tick
from squadsense_models.records import MIN_DURATION_S, MIN_SCORE, MatchResult
from squadsense_models.ticks import NO_TICKS, Floats, TickBatch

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
    "parked": "Units stand far from their squad, at the origin (0, 0) or at a spot such as (-9999, -9999). "
    "If they are dead, send alive: false.",
    "silent": "Some players have stopped sending, and the silent leave their squad. Keep sending the positions of "
    "those who stand still, and send alive: false for the dead.",
    "late": f"Some players' positions come over {LONGEST_WAIT_S:g} s behind their squad's, and may be ignored. "
    "Send them on the match's clock and in time order, or in smaller batches.",
    "lagging": "Combat, or some squads' ticks, come seconds behind the other ticks, so tactics see them late. "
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
_TOO_FAST_M_S, _TOO_FAR_APART_M, _TOO_FAST_AT_ANY_SPACING_M_S = 30.0, 30.0, 100.0
_TOO_FAR_APART_AT_REST_M, _OFF_THE_MAP_M = 150.0, 1000.0
_TOO_SLOW_M_S, _TOO_CLOSE_M = 0.3, 0.35
_TOO_LONG_S = 2 * 86_400
_LONG_SILENCE_S, _OUT_OF_TURN_S = 5.0, 3.0
_MIN_EVIDENCE, _MIN_COMBAT = 8, 4
_LARGE_SHARE = 0.8
_YAW_FITS = 30.0  # degrees
_LONGEST_SIDESTEP_S = 8.0
SAMPLED_SQUADS, _POINTS, _POINTS_AT_FIRST_CHECK = 4, 1_500, 200  # in a sample
_LONGEST_SAMPLE, _LONGEST_PAUSE = 20_000, 100_000  # events


class _Point(msgspec.Struct, gc=False):
    """Where a unit was. `at` is z + xj, so its phase is a bearing."""

    ts: float
    at: complex
    y: float | None
    yaw: float | None
    is_position: bool


class _Squad(msgspec.Struct):
    """In the order of arrival: its events' times, its ticks' members, and each unit's points."""

    times: list[float] = []
    members: list[set[str]] = []
    tracks: dict[str, list[_Point]] = {}


class _Sighting(msgspec.Struct):
    """Where a unit was last seen, since when it has not moved, and how often its squad has changed."""

    squad: object
    point: _Point
    still_since: float
    transfers: int = 0


class ResultSettings(Protocol):
    """What the reader needs of a `StyleConfig`."""

    @property
    def categorical(self) -> Sequence[str]: ...
    @property
    def min_duration_s(self) -> float: ...
    @property
    def min_score(self) -> float: ...


class InputSample:
    """A short run of the input: a few squads, their matches' combat, and some results.

    `room` is how many more positions it wants. Of the other squads it keeps only each unit's last sighting.
    """

    def __init__(self) -> None:
        self.room, self.is_ungrouped = _POINTS, False
        self._squads: dict[tuple[object, ...], _Squad] = {}
        self._units: dict[str, dict[str, _Sighting]] = {}
        self._combat: list[CombatEvent] = []
        self._results: list[MatchResult] = []
        self._newest: dict[object, float] = {}
        self._ends = Counter[str]()  # after which a clock may start again
        self._lagging_ticks = self._lagging_combat = self._silent_attackers = 0

    @property
    def is_full(self) -> bool:
        return self.room <= 0 and not 0 < len(self._combat) < 2 * _MIN_COMBAT

    def add(self, events: Iterable[object]) -> int:
        """Add events until the sample is full, and return how much room they took."""
        room = self.room
        for event in events:
            if isinstance(event, TickEvent | PositionEvent) and self.wants_match(event.match_id):
                self._add_movement(event)
            elif isinstance(event, CombatEvent) and event.match_id in self._units:
                seen = self._units[event.match_id].get(event.attacker or "")
                self._silent_attackers += seen is not None and event.ts - seen.point.ts > _LONG_SILENCE_S
                self._lagging_combat += event.ts < self._newest.get(self._run_of(event), -math.inf) - _OUT_OF_TURN_S
                self._combat.append(event)
            elif isinstance(event, EndEvent) and event.match_id in self._units:
                self._ends[event.match_id] += 1
            elif isinstance(event, MatchResult) and self.room > 0:
                self._results.append(event)
                self.room -= 4
            if self.is_full:
                break
        return room - self.room

    def wants_match(self, match_id: str) -> bool:
        return len(self._squads) < SAMPLED_SQUADS or match_id in self._units

    def warnings(self, styles: ResultSettings | None) -> Iterator[InputWarning]:
        squads = list(self._squads.values())
        tracks = [track for squad in squads for track in squad.tracks.values()]
        lively = [any(s.members[:_MIN_EVIDENCE] or s.tracks) for s in squads if len(s.times) >= _MIN_EVIDENCE]
        kinds = ["groups"] * self.is_ungrouped + ["axes"] * _has_flat_axis(squads)
        kinds += [kind for squad in squads for kind in _check_members(squad)]
        kinds += ["empty"] * (bool(lively) and not any(lively))
        kinds += [*_check_clock(tracks), *self._check_sightings()]
        yield from ((kind, _WARNINGS[kind]) for kind in dict.fromkeys(kinds))
        yield from _check_scale(tracks, self._neighbour_distances())
        yield from _check_yaw(tracks)
        yield from _check_results(self._results, styles)

    def motion(self) -> tuple[float, float, float]:
        """Return the usual samples in a second, speed on the move, and distance to a neighbour, or 0 for any."""
        steps = _steps(track for squad in self._squads.values() for track in squad.tracks.values())
        rates, speeds = [1 / seconds for seconds, _ in steps], [metres / seconds for seconds, metres in steps if metres]
        return median(rates or [0]), median(speeds or [0]), median(self._neighbour_distances() or [0])

    def _neighbour_distances(self) -> list[float]:
        squads = [[track[-1] for track in squad.tracks.values()][:16] for squad in self._squads.values()]
        return [min(abs(a.at - b.at) for b in lasts if b is not a) for lasts in squads if lasts[1:] for a in lasts]

    def _run_of(self, event: TickEvent | PositionEvent | CombatEvent) -> tuple[str, str | None, int]:
        return event.match_id, event.round, self._ends[event.match_id]

    def _add_movement(self, event: TickEvent | PositionEvent) -> None:
        ts, seen = event.ts, self._units.setdefault(event.match_id, {})
        key, is_position = (run := self._run_of(event), event.team, event.squad_id), isinstance(event, PositionEvent)
        units = event.units if isinstance(event, TickEvent) else [event.as_unit()] * event.alive
        points = {unit.id: _Point(ts, complex(unit.z, unit.x), unit.y, unit.yaw, is_position) for unit in units}
        if self.room > 0 and (key in self._squads or len(self._squads) < SAMPLED_SQUADS):
            squad = self._squads.setdefault(key, _Squad())
            squad.times.append(ts)
            squad.members += [] if is_position else [set(points)]
            for id_, point in points.items():
                squad.tracks.setdefault(id_, []).append(point)
            self.room -= 1 if is_position else 1 + len(units)
            self.is_ungrouped |= event.squad_id is None
        if units and not is_position:
            newest = self._newest[run] = max(ts, self._newest.get(run, ts))
            before = seen.get(units[0].id)
            self._lagging_ticks += (before.point.ts if before else -math.inf) < ts < newest - _OUT_OF_TURN_S
        if isinstance(event, PositionEvent) and not units:
            seen.pop(event.player_id, None)
        for id_, point in points.items():
            last = seen.get(id_) or seen.setdefault(id_, _Sighting(key[1:], point, ts))
            last.still_since = ts if last.point.at != point.at else last.still_since
            last.squad, last.point, last.transfers = key[1:], point, last.transfers + (key[1:] != last.squad)

    def _check_sightings(self) -> Iterator[str]:
        """Check every unit of the sampled matches against their combat."""
        kills = [event for event in self._combat if event.kind == "kill"]
        for units in self._units.values():
            heard = {id_: unit.point.ts for id_, unit in units.items() if unit.point.is_position}
            long_ago = max(heard.values(), default=0) - 3 * _LONG_SILENCE_S
            if len({id_ for id_, ts in heard.items() if ts < long_ago} - {kill.victim for kill in kills}) >= 2:
                yield "silent"
            if self._combat and any(unit.transfers >= _MIN_EVIDENCE for unit in units.values()):
                yield "shared"
        if self._combat:
            yield from ["lagging"] * (self._lagging_ticks >= _MIN_EVIDENCE or self._lagging_combat >= _MIN_COMBAT)
            yield from ["teams"] * all(team is None for _, team, _ in self._squads)
        for role in ("attacker", "victim"):
            named = [event for event in self._combat if getattr(event, role) or event.kind != "shot"]
            known = [getattr(event, role) in self._units[event.match_id] for event in named]
            if len(known) >= _MIN_COMBAT and not any(known):
                yield role
        if self._silent_attackers >= max(_MIN_COMBAT, len(self._combat) / 3):
            yield "silent"
        for kill in kills:
            seen = self._units[kill.match_id].get(kill.victim or "")
            if seen and seen.still_since - 2 < kill.ts < seen.point.ts - _LONG_SILENCE_S:
                yield "killed"


class SanityChecker:
    """Samples a stream at longer and longer intervals, so that checking it costs next to nothing."""

    def __init__(self, styles: ResultSettings | None, warn: Warn) -> None:
        self._styles, self._warn, self._sample = styles, warn, InputSample()
        self._seen = self._next_sample_at = 0
        self._has_seen_combat = False

    def check(self, events: Sequence[object], ticks: TickBatch = NO_TICKS) -> None:
        """Count these events, and sample them if it is time. A None is the next of `ticks`."""
        if not self._has_seen_combat and CombatEvent in map(type, events):
            self._has_seen_combat, self._next_sample_at = True, min(self._next_sample_at, self._seen)
        if self._seen + len(events) <= self._next_sample_at:
            self._seen += len(events)
            return
        indices = count()
        for event in events:
            self._seen, index = self._seen + 1, next(indices) if event is None else 0
            sample, room = self._sample, self._sample.room
            if self._seen <= self._next_sample_at:
                continue
            if event or sample.wants_match(ticks.squads[index].match_id):
                sample.add([event or unpack_tick(ticks, index)])
            if sample.is_full or self._seen > self._next_sample_at + _LONGEST_SAMPLE:
                self.finish_sample()
            elif not self._next_sample_at and sample.room <= _POINTS - _POINTS_AT_FIRST_CHECK < room:
                self._report()  # someone's first try may never fill a sample
        if self._sample.is_ungrouped:
            self._warn(_WARNINGS["groups"], "groups")

    def skip(self, match_id: str, count: int) -> bool:
        """Count so many of a match's ticks unseen, or return False if they are needed for the sample."""
        sampled = self._seen + count - self._next_sample_at
        if sampled > 0 and (sampled > _LONGEST_SAMPLE or self._sample.wants_match(match_id)):
            return False
        self._seen += count
        return True

    def finish_sample(self, *, restart: bool = False) -> None:
        """Give the sample's warnings, and plan the next. With `restart`, it begins at once, as for a new file."""
        self._report()
        self._seen, self._has_seen_combat = (0, False) if restart else (self._seen, self._has_seen_combat)
        self._sample, self._next_sample_at = InputSample(), self._seen + min(2 * self._seen, _LONGEST_PAUSE)

    def _report(self) -> None:
        for kind, text in self._sample.warnings(self._styles):
            self._warn(text, kind)


def _has_flat_axis(squads: list[_Squad]) -> bool:
    """Compare how far each axis varies. On a hillside height varies too, but by less than the ground does."""
    across = along = up = 0.0
    for squad in squads:
        ends = [end for track in squad.tracks.values() for end in (track[0], track[-1]) if end.y is not None]
        if len(squad.tracks) >= 3 and ends:
            x, z, y = np.ptp(np.array([(end.at.imag, end.at.real, end.y) for end in ends]), axis=0).tolist()
            across, along, up = across + max(x, z), along + min(x, z), up + y
    return up > 4 * along and up > across / 2 and across + up > 0


def _check_members(squad: _Squad) -> Iterator[str]:
    """Check how one squad's units come and go."""
    times, tracks = squad.times, list(squad.tracks.values())
    never_repeats = len(tracks) >= 5 * _MIN_EVIDENCE and max(map(len, tracks)) == 1
    if never_repeats and len(set(times)) > 3 and max(times) - min(times) > 1:
        yield "ids"
    arrivals = Counter(id_ for one, other in pairwise(squad.members) for id_ in other - one)
    if arrivals.total() - len(arrivals) >= max(_MIN_EVIDENCE, len(squad.members) / 3):
        yield "partial"
    at_rest = {track[-1].at for track in tracks if track[1:] and track[-1].at == track[-2].at}
    unlikely = (at for at in at_rest if abs(at.real) == abs(at.imag) or not at.real * at.imag)
    for spot in (at for at in unlikely if not 2 < abs(at) < _OFF_THE_MAP_M):
        if min((abs(track[-1].at - spot) for track in tracks if track[-1].at != spot), default=0) > _TOO_FAR_APART_M:
            yield "parked"
    if not squad.members:
        rests = _steps(tracks)
        usual = median([seconds for seconds, _ in rests] or [0])
        if sum(seconds > max(_LONG_SILENCE_S, 4 * usual) and metres < 4 for seconds, metres in rests) >= 2:
            yield "silent"
        if sum(one - other > LONGEST_WAIT_S for one, other in pairwise(times)) >= 3:
            yield "late"


def _check_clock(tracks: list[list[_Point]]) -> Iterator[str]:
    steps = still = behind = 0
    for track in tracks:
        latest = -math.inf
        for point in {(each.ts, each.at): each for each in track}.values():  # a repeat is no fault of the clock's
            steps, still = steps + 1, still + (point.ts == latest)
            behind, latest = behind + (point.ts < latest - _OUT_OF_TURN_S * point.is_position), max(latest, point.ts)
    if still >= max(_MIN_EVIDENCE, steps / 4):
        yield "still"
    elif behind >= max(_MIN_EVIDENCE, steps / 20):
        yield "backwards"


def _check_scale(tracks: list[list[_Point]], gaps: list[float]) -> Iterator[InputWarning]:
    if len(steps := _steps(tracks)) < 2 * _MIN_EVIDENCE or not gaps:
        return
    speeds = sorted(metres / seconds for seconds, metres in steps if metres)
    gap, moving = median(gaps), len(speeds) > len(steps) / 2
    brisk = speeds[len(speeds) * 9 // 10] if speeds else 0.0
    travel = sum(abs(track[-1].at - track[0].at) for track in tracks)
    straight = travel > max(0.7 * sum(metres for _, metres in steps), 0.5 * len(tracks))
    pace = [speed for speed in speeds if speed > 1]
    if len(pace) >= _MIN_EVIDENCE and pace[len(pace) // 5] > _TOO_FAST_M_S and gap > _TOO_FAR_APART_M:
        yield "scale", f"Units move at about {median(pace):.0f} m/s, {gap:.0f} m apart. If they do not, {_SCALE_FIX}."
    elif len(pace) >= _MIN_EVIDENCE and pace[len(pace) // 5] > _TOO_FAST_AT_ANY_SPACING_M_S:
        yield "scale", f"Units move at about {median(pace):.0f} m/s. If they do not, check ts and any --tick-rate."
    elif not speeds and len(gaps) >= 4 and min(gaps) > _TOO_FAR_APART_AT_REST_M:
        yield "scale", f"Units stand about {gap:.0f} m from their nearest neighbours. If they do not, {_SCALE_FIX}."
    elif moving and brisk < _TOO_SLOW_M_S and 0 < gap < _TOO_CLOSE_M:
        yield "scale", f"Units move at {brisk:.2g} m/s at most, {gap:.2g} m apart. If they do not, {_SCALE_FIX}."
    elif moving and brisk < _TOO_SLOW_M_S and straight and all(p.ts % 1 == 0 for track in tracks for p in track):
        cause = f"Units creep along at {brisk:.2g} m/s and every ts is a whole number"
        fix = "If so, pass --tick-rate with the number of them in a second."
        yield "frames", f"{cause}, so it may count frames or milliseconds. {fix}"


def _check_yaw(tracks: list[list[_Point]]) -> Iterator[InputWarning]:
    """Compare yaw with the way of travel, since people mostly look where they go."""
    moves = [(b.yaw, b.at - a.at) for track in tracks for a, b in pairwise(track) if b.yaw is not None and a.at != b.at]
    if len(moves) < 2 * _MIN_EVIDENCE:
        return
    yaws, courses = np.array([yaw for yaw, _ in moves]), np.angle([step for _, step in moves], deg=True)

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


def _check_results(results: list[MatchResult], styles: ResultSettings | None) -> Iterator[InputWarning]:
    shortest_s, lowest = (styles.min_duration_s, styles.min_score) if styles else (MIN_DURATION_S, MIN_SCORE)
    most = max(_MIN_EVIDENCE, _LARGE_SHARE * len(results))
    if len(low := [result.score for result in results if result.score <= lowest]) >= most:
        cause = f"score is about {median(low):g}, and must be over {lowest:g}"
        yield "score", f"Most results score too little to count: {cause}. If that is usual, lower styles.min_score."
    moments = Counter(key[:3] for key in {(each.match_id, each.player_id, each.ts, each.score) for each in results})
    if moments.total() - len(moments) > 1:
        yield "repeats", "Players have several scores at one ts, and only the first counts. Give each its own match_id."
    durations = [result.duration_s for result in results if result.duration_s is not None]
    if len(short := [seconds for seconds in durations if seconds <= shortest_s]) >= most:
        cause = f"duration_s is about {median(short):g}, and must be over {shortest_s:g}"
        fix = "Send seconds, leave it out if it is not known, or set styles.min_duration_s."
        yield "duration", f"Most results are too short to count: {cause}. {fix}"
    elif len(long := [seconds for seconds in durations if seconds > _TOO_LONG_S]) >= most:
        days = median(long) / 86_400
        yield "duration", f"Most matches last about {days:,.0f} days. If not, send duration_s in seconds."


def _wrap_degrees(degrees: Floats) -> Floats:
    return (degrees + 180) % 360 - 180


def _steps(tracks: Iterable[list[_Point]]) -> list[tuple[float, float]]:
    """Return the seconds and the metres from each sample to the next."""
    return [(b.ts - a.ts, abs(b.at - a.at)) for track in tracks for a, b in pairwise(track) if b.ts > a.ts]
