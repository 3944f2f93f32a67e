"""Warnings about input that is valid, but does not look like people moving and playing.

Each warning names the flag or field to change. `InputSample` checks a short run of events, and `SanityChecker` takes
such samples from a stream.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from squadsense_models.events.schema import PositionEvent, TickEvent, Unit, as_event
from squadsense_models.records import MatchResult
from squadsense_models.ticks import TickBatch

InputWarning = tuple[str, str]
"""A word for the kind of warning, and its text."""

UNGROUPED: InputWarning = (
    "groups",
    "There is no squad_id, so groups are being found within each team. "
    "If the input names its squads in another field, pass --column squad_id=NAME.",
)

_SCALE_FIX = "pass --profile (unreal for centimetres, source for inches, unity for metres) or --units-per-metre"

# A slow walk in centimetres is as fast as a truck in metres. What tells them apart is that people in a truck are
# close together, whereas in centimetres even a huddle is tens of "metres" across.
_TOO_FAST_M_S, _TOO_FAR_APART_M = 30.0, 30.0
_TOO_FAR_APART_AT_REST_M = 150.0
_TOO_SLOW_M_S, _TOO_CLOSE_M = 0.3, 0.35
_TOO_LONG_S = 2 * 86_400
_MIN_EVIDENCE = 8
_LARGE_SHARE = 0.8
SAMPLED_SQUADS, _POINTS, _POINTS_AT_FIRST_CHECK = 4, 1_500, 200  # in a sample
_LONGEST_SAMPLE, _LONGEST_PAUSE, _STEP = 20_000, 100_000, 100  # events


class _Point(NamedTuple):
    ts: float
    at: Unit | PositionEvent


_SquadInRound = tuple[str, str | None, str | None, str | None]
"""A match, round, team and squad."""
_Track = list[_Point]
"""Where one unit was, in the order of arrival."""


class InputSample:
    """A short run of the input: a few squads, and some results. `room` is how many more positions it wants."""

    def __init__(self) -> None:
        self.room = _POINTS
        self._squads: dict[_SquadInRound, list[TickEvent | PositionEvent]] = {}
        self._matches: set[str] = set()
        self._results: list[MatchResult] = []

    def add(self, events: Iterable[object]) -> int:
        """Add events until the sample is full, and return how much room they took."""
        room = self.room
        for event in events:
            if isinstance(event, TickEvent | PositionEvent):
                squad = event.match_id, event.round, event.team, event.squad_id
                if self.wants_squad(squad):
                    self._squads.setdefault(squad, []).append(event)
                    self._matches.add(event.match_id)
                    self.room -= len(event.units) + 1 if isinstance(event, TickEvent) else 1
            elif isinstance(event, MatchResult):
                self._results.append(event)
                self.room -= 4
            if self.room <= 0:
                break
        return room - self.room

    def wants_squad(self, squad: _SquadInRound) -> bool:
        return squad in self._squads or len(self._squads) < SAMPLED_SQUADS

    def wants_match(self, match_id: str) -> bool:
        return len(self._squads) < SAMPLED_SQUADS or match_id in self._matches

    @property
    def is_ungrouped(self) -> bool:
        return any(squad[-1] is None for squad in self._squads)

    def warnings(self, shortest_match_s: float) -> Iterator[InputWarning]:
        yield from [UNGROUPED] if self.is_ungrouped else []
        squads = [_split_into_tracks(events) for events in self._squads.values()]
        tracks = [track for squad in squads for track in squad]
        yield from _check_axes(squads)
        yield from _check_ids(list(self._squads.values()), squads)
        yield from _check_clock(tracks)
        yield from _check_scale(squads, tracks)
        yield from _check_yaw(tracks)
        yield from _check_durations([result.duration_s for result in self._results], shortest_match_s)


class SanityChecker:
    """Samples a stream at longer and longer intervals, so that checking it costs next to nothing."""

    def __init__(self, shortest_match_s: float) -> None:
        self._shortest_match_s = shortest_match_s
        self._sample = InputSample()
        self._seen = self._next_sample_at = 0

    def check(self, events: Sequence[object]) -> Sequence[InputWarning]:
        """Count these events, sample them if a sample is due, and return any warnings."""
        self._seen += len(events)
        if self._seen <= self._next_sample_at:
            return ()
        sample, room = self._sample, self._sample.room
        sample.add(events)
        if sample.room <= 0 or self._seen > self._next_sample_at + _LONGEST_SAMPLE:
            return self.finish_sample()
        if not self._next_sample_at and sample.room <= _POINTS - _POINTS_AT_FIRST_CHECK < room:
            return list(sample.warnings(self._shortest_match_s))  # someone's first try may never fill a sample
        return [UNGROUPED] if sample.is_ungrouped else ()

    def check_run(self, events: Sequence[object], ticks: TickBatch | None) -> Sequence[InputWarning]:
        """Check a run of a file, where each None stands for the next of `ticks`. A long run gives several samples."""
        if self._seen + len(events) <= self._next_sample_at:
            return self.check(events)
        warnings: list[InputWarning] = []
        indices = iter(range(len(ticks or ())))
        for start in range(0, len(events), _STEP):
            some = events[start : start + _STEP]
            if ticks:
                some = [event or self._unpack_if_wanted(ticks, next(indices)) for event in some]
            warnings += self.check(some)
        return warnings

    def _unpack_if_wanted(self, ticks: TickBatch, index: int) -> TickEvent | None:
        header = ticks.headers[index]
        match_id, team, squad_id = header.squad
        due = self._seen + _STEP > self._next_sample_at
        if not (due and self._sample.wants_squad((match_id, header.round, team, squad_id or None))):
            return None
        tick = as_event(ticks.tick(index))
        for unit, y in zip(tick.units, [] if ticks.y is None else ticks.y[ticks.starts[index] :], strict=False):
            unit.y = None if math.isnan(y) else float(y)
        return tick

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
        self._seen = 0 if restart else self._seen
        self._next_sample_at = self._seen + min(2 * self._seen, _LONGEST_PAUSE)
        return list(sample.warnings(self._shortest_match_s))


def _split_into_tracks(events: list[TickEvent | PositionEvent]) -> list[_Track]:
    tracks = defaultdict(list)
    for event in events:
        if isinstance(event, TickEvent):
            for unit in event.units:
                tracks[unit.id].append(_Point(event.ts, unit))
        elif event.alive:
            tracks[event.player_id].append(_Point(event.ts, event))
    return list(tracks.values())


def _check_axes(squads: list[list[_Track]]) -> Iterator[InputWarning]:
    """Compare how far each axis varies. On a hillside height varies too, but by less than the ground does."""
    across = along = up = 0.0
    for tracks in squads:
        places = [(at.x, at.z, at.y) for track in tracks for _, at in (track[0], track[-1]) if at.y is not None]
        if len(tracks) >= 3 and places:
            x, z, y = (max(axis) - min(axis) for axis in zip(*places, strict=True))
            across, along, up = across + max(x, z), along + min(x, z), up + y
    if up > 4 * along and up > across / 2 and across + up > 0:
        fix = "Pass the engine's --profile, or name the ground axes, as in --axes x,y."
        yield "axes", f"One ground axis hardly varies while height does, so the axes may be the wrong ones. {fix}"


def _check_ids(events: list[list[TickEvent | PositionEvent]], squads: list[list[_Track]]) -> Iterator[InputWarning]:
    for squad, tracks in zip(events, squads, strict=True):
        lone = [event.units[0].id for event in squad if isinstance(event, TickEvent) and len(event.units) == 1]
        times = {event.ts for event in squad}
        never_repeats = len(tracks) >= 5 * _MIN_EVIDENCE and max(map(len, tracks)) == 1
        if never_repeats and len(times) > 3 and max(times) - min(times) > 1:
            fix = "Name the players' with --column id=NAME."
            yield "ids", f"No unit's id ever repeats, so it may number the rows. {fix}"
        elif sum(one != other for one, other in pairwise(lone)) >= max(_MIN_EVIDENCE, len(squad) / 2):
            cause = "Ticks of one unit take turns under one squad_id, so the squad never has more than one member."
            fix = 'Put all its units in each tick, or send each player\'s as a position event ("type": "position").'
            yield "turns", f"{cause} {fix}"


def _check_clock(tracks: list[_Track]) -> Iterator[InputWarning]:
    steps = still = behind = 0
    for track in tracks:
        seen, latest = set(), -math.inf
        for ts, at in track:
            if (ts, at.x, at.z) not in seen:  # what is sent again is no fault of the clock's
                seen.add((ts, at.x, at.z))
                steps, still, behind = steps + 1, still + (ts == latest), behind + (ts < latest)
                latest = max(latest, ts)
    if still >= max(_MIN_EVIDENCE, steps / 4):
        precision = "in fractions of a second, and in a double, since a float is too coarse for Unix time"
        fix = f"Send ts with more precision: {precision}."
        yield "still", f"The clock stands still while units move, and ticks with a repeated ts are ignored. {fix}"
    elif behind >= max(_MIN_EVIDENCE, steps / 4):
        fix = "Send them oldest first by ts, and give each round its own round."
        yield "backwards", f"The clock runs backwards or starts again, and late ticks are ignored. {fix}"


def _check_scale(squads: list[list[_Track]], tracks: list[_Track]) -> Iterator[InputWarning]:
    steps = [(b.ts - a.ts, _distance(a, b)) for track in tracks for a, b in pairwise(track) if b.ts > a.ts]
    if len(steps) < 2 * _MIN_EVIDENCE or not (gaps := [gap for squad in squads for gap in _neighbour_distances(squad)]):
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
    """Compare yaw with the way of travel, since people mostly look where they go. An engine's 0 is 0° or 90° here."""
    angles = [
        (b.at.yaw, math.degrees(math.atan2(b.at.x - a.at.x, b.at.z - a.at.z)))
        for track in tracks
        for a, b in pairwise(track)
        if b.at.yaw is not None and _distance(a, b)
    ]
    for zero in (0, 90):
        if len(angles) >= 2 * _MIN_EVIDENCE and all(abs(_wrap_degrees(yaw - zero)) <= math.tau for yaw, _ in angles):
            as_degrees = median(abs(_wrap_degrees(yaw - course)) for yaw, course in angles)
            as_radians = median(
                abs(_wrap_degrees(zero + math.degrees(_wrap_degrees(yaw - zero)) - course)) for yaw, course in angles
            )
            if as_radians + 20 < as_degrees and as_radians < 45:
                yield "yaw", "Units look where they go only if yaw is in radians. Send degrees, or a facing vector."


def _check_durations(durations: list[float | None], shortest_s: float) -> Iterator[InputWarning]:
    most = max(_MIN_EVIDENCE, _LARGE_SHARE * len(durations))
    if len(short := [seconds for seconds in durations if seconds is not None and seconds <= shortest_s]) >= most:
        cause = f"duration_s is about {median(short):g}, and must be over {shortest_s:g}"
        fix = "Send seconds, leave it out if it is not known, or set styles.min_duration_s."
        yield "duration", f"Most results are too short to count: {cause}. {fix}"
    elif len(long := [seconds for seconds in durations if seconds is not None and seconds > _TOO_LONG_S]) >= most:
        fix = "send duration_s as a number of seconds. Parquet keeps a column of time spans in a smaller unit"
        yield "duration", f"Most matches last about {median(long) / 86_400:,.0f} days. If they do not, {fix}."


def _wrap_degrees(degrees: float) -> float:
    return (degrees + 180) % 360 - 180


def _neighbour_distances(tracks: list[_Track]) -> list[float]:
    """Return the distance from each unit's last place to its nearest neighbour's."""
    last = [track[-1] for track in tracks[:16]]
    return [min(_distance(one, other) for other in last if other is not one) for one in last if len(last) > 1]


def _distance(one: _Point, other: _Point) -> float:
    return math.hypot(one.at.x - other.at.x, one.at.z - other.at.z)
