"""Simulate a fight among bystanders, as the ticks and combat events that a game would send, with the true tactics."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Chance, Points
from squadsense_models.records import Combat
from squadsense_models.tactics.labels import NONE, TACTICS
from squadsense_models.tactics.scripts import PAST_S, SCRIPTS, Fight, Troop, Volley, wander
from squadsense_models.tactics.window import COMBAT_KINDS
from squadsense_models.ticks import Floats, Indices, Squad, Tick

TEAMS = ("blue", "red")
SQUADS = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india", "juliet", "kilo", "lima")
LONGEST_S = 240
DOUBT = -1


@dataclass(frozen=True)
class Telemetry:
    """How well a game reports. `detail` is the commonest kind of combat event that it sends."""

    hz: float = 2
    detail: str = "shot"
    yaw: bool = True
    impacts: bool = True
    whole_metres: bool = False
    lost: float = 0.0
    """The share of events that never come."""
    bystanders: int = 1
    """Squads that have no part in the fight."""
    loners: int = 0
    """Lone soldiers who roam round the fight and shoot at each other."""
    past_s: float = 0
    """The ticks begin so long before the script. If they do, the match has already seen combat."""

    @classmethod
    def draw(cls, chance: Chance) -> Self:
        return cls(
            hz=chance.one_of((1, 1, 1, 1, 0.5, 1 / 3, 0.2, 0.2)),
            detail=chance.one_of(("shot", "shot", "hit", "hit", "kill")),
            yaw=chance.happens(0.65),
            impacts=chance.happens(0.6),
            whole_metres=chance.happens(0.3),
            lost=chance.uniform(0, 0.3) * chance.happens(0.3),
            bystanders=chance.one_of((0, 0, 1, 1, 2, 4)),
            loners=chance.one_of((0, 0, 0, 3, 8, 16)),
            past_s=chance.uniform(20, PAST_S) * chance.happens(0.6),
        )


def simulate_fight(
    match_id: str, seed: int, telemetry: Telemetry | None = None, script: str | None = None, range_m: float = 0
) -> list[Tick | Combat]:
    """Return one match's ticks and combat, in time order. A tick has its true `tactic`, unless that is in doubt.

    Args:
        match_id: The id that the events carry.
        seed: The same seed gives the same fight. Whatever is not given below is drawn from it.
        telemetry: How well the game reports.
        script: What happens: a key of `SCRIPTS`, such as "ambush", "flank" or "travel".
        range_m: About how far apart the two sides fight.

    >>> events = simulate_fight("m1", seed=1, script="flank")
    >>> "flank" in {event.tactic for event in events if isinstance(event, Tick)}
    True
    """
    chance = Chance(seed, 7)
    telemetry = telemetry or Telemetry.draw(chance)
    range_m = range_m or chance.between(12, 500)
    fight = Fight(chance, range_m, min(chance.between(1.3, 7), max(1.3, range_m / 8)))
    weights = np.array([weight for weight, _ in SCRIPTS.values()])
    SCRIPTS[script or chance.choice(list(SCRIPTS), p=weights / weights.sum())][1](fight)
    seconds = min(fight.seconds, LONGEST_S)
    _add_bystanders(fight, telemetry.bystanders)
    _add_loners(fight, telemetry.loners, seconds)
    recorder = _Recorder(match_id, fight, telemetry, seconds)
    events: list[Tick | Combat] = [event for volley in fight.volleys for event in recorder.combat(volley)]
    events += [Combat(match_id, 0, telemetry.detail)] * bool(telemetry.past_s)
    events += recorder.ticks()
    kept = [event for event in events if event.ts >= 0 and not (telemetry.lost and chance.happens(telemetry.lost))]
    return sorted(kept, key=attrgetter("ts"))


def _add_bystanders(fight: Fight, count: int) -> None:
    """Add other squads, and members of the fighting ones who are somewhere else."""
    chance, seconds, cast = fight.chance, fight.seconds, list(fight.troops)

    def somewhere() -> complex:
        return chance.direction() * (chance.between(3, 15) * fight.range_m + 40 * fight.speed + 100)

    strays = [troop for troop in cast if troop.size > 1 and chance.happens(0.15)]
    for troop in [fight.add_troop(0, somewhere(), 1, of) for of in strays for _ in range(chance.integers(1, 4))]:
        troop.is_plain = True
        wander(fight, troop, seconds)
    for _ in range(count):
        wander(fight, fight.add_troop(int(chance.integers(2)), somewhere()), seconds)


def _add_loners(fight: Fight, count: int, seconds: float) -> None:
    chance, loners = fight.chance, list[Troop]()
    for n in range(count):
        side = n % 2
        at = chance.direction() * (fight.range_m + 20) * chance.between(1, 6) + (1 - 2 * side) * fight.range_m
        loners.append(fight.add_troop(side, at, 1, loners[n - 2] if n > 1 and chance.happens(0.7) else None))
        wander(fight, loners[-1], seconds)
    for _ in range(count // 2):
        one, other, start = chance.one_of(loners[::2]), chance.one_of(loners[1::2]), chance.uniform(-PAST_S, seconds)
        fight.trade_fire(one, other, start, start + chance.between(1, 20))


class _Recorder:
    """Turns a fight into events, on a map that is turned, shifted and perhaps mirrored at random."""

    def __init__(self, match_id: str, fight: Fight, telemetry: Telemetry, seconds: float) -> None:
        chance = self._chance = fight.chance
        self._match_id, self._fight, self._telemetry, self._seconds = match_id, fight, telemetry, seconds
        self._turn, self._origin = chance.direction(), 3000 * complex(chance.disc(1)[0])
        self._mirrored, self._jitter_m = chance.happens(0.5), chance.between(0.01, 0.5)
        self._past_s, self._hits = round(telemetry.past_s), telemetry.detail == "hit" or chance.happens(0.65)
        self._grid = np.arange(-PAST_S, seconds + 3, 2.0)
        self._centres = {troop: troop.course(self._grid).mean(axis=1) for troop in fight.troops}
        numbers = iter(range(1, 10**6))
        self._ids = {troop: [f"u{next(numbers)}" for _ in range(troop.size)] for troop in fight.troops}

    def combat(self, volley: Volley) -> Iterator[Combat]:
        """Fire comes in bursts. Those who are killed leave the ticks, but never so many that the tactic is undone."""
        chance, (by, at, start, end) = self._chance, volley
        span, detail = max(min(end, self._seconds) - start, 0), COMBAT_KINDS.index(self._telemetry.detail)
        bursts = start + np.append(0, chance.uniform(0, span, chance.poisson(span * chance.between(0.1, 1.5))))
        times = np.sort(np.append(start, bursts[:, None] + chance.uniform(0, 1, (len(bursts), 2))))
        accuracy, deadliness = chance.between(0.08, 0.6), chance.between(0.03, 0.3)
        aims, scatter = at.course(times), chance.between(0.005, 0.12) * self._fight.range_m
        for n, ts in enumerate(times[times < self._seconds].tolist() if span else ()):
            shooters, targets = (np.flatnonzero(troop.deaths > ts) for troop in (by, at))
            shooter, target = chance.one_of(shooters.tolist()), chance.one_of(targets.tolist())
            attacker, victim, when = self._ids[by][shooter], self._ids[at][target], round(ts + self._past_s, 2)
            hits = chance.happens(0.6 if n == 0 else accuracy)
            if detail == 2:
                impact = self._to_map(aims[n, target] + scatter * chance.blob(1))[0].tolist()
                landed = (impact[0], impact[1]) if self._telemetry.impacts else None
                yield Combat(self._match_id, when, "shot", attacker, None, landed)
            if hits and detail >= 1 and self._hits:
                yield Combat(self._match_id, when, "hit", attacker, victim)
            spare = np.isinf(at.deaths).sum() > max(2, at.size // 2) and math.isinf(at.deaths[target])
            if hits and spare and chance.happens(0.5 if n == 0 and detail == 0 else deadliness):
                at.deaths[target] = ts + 0.01
                yield Combat(self._match_id, when, "kill", attacker, victim)

    def ticks(self) -> Iterator[Tick]:
        squads: dict[tuple[int, int], list[Troop]] = defaultdict(list)
        for troop in self._fight.troops:
            squads[troop.squad].append(troop)
        hz, staggered = self._telemetry.hz, self._chance.happens(0.5)
        for number, ((side, _), troops) in enumerate(squads.items()):
            times = (np.arange(int((self._past_s + self._seconds) * hz)) + staggered * self._chance.random()) / hz
            name = SQUADS[number % len(SQUADS)] + "2" * (number // len(SQUADS))
            yield from self._ticks_of(Squad(self._match_id, TEAMS[side], name), troops, times - self._past_s)

    def _ticks_of(self, squad: Squad, troops: list[Troop], times: Floats) -> Iterator[Tick]:
        courses = [troop.course(times) for troop in troops]
        xz = self._to_map(np.hstack([course + self._jitter(times, course.shape[1]) for course in courses]))
        gazes = np.hstack([self._gazes(troop, course, times) for troop, course in zip(troops, courses, strict=True)])
        gazes = (gazes.conjugate() if self._mirrored else gazes) * self._turn
        yaw = np.degrees(np.arctan2(gazes.real, gazes.imag)).round() % 360
        alive = times[:, None] < np.concatenate([troop.deaths for troop in troops])
        ids = np.array([id_ for troop in troops for id_ in self._ids[troop]])
        each = np.array([self._true_tactics(troop, times) for troop in troops])
        truth = np.where(each.max(axis=0) > 0, each.max(axis=0), each.min(axis=0))
        has_yaw = self._telemetry.yaw or self._fight.needs_yaw
        for n, ts in enumerate((times + self._past_s).round(2).tolist()):
            tactic, phase = (None, None) if truth[n] == DOUBT else TACTICS[truth[n]]
            unit_ids, yaws = tuple(ids[alive[n]].tolist()), yaw[n, alive[n]] if has_yaw else None
            yield Tick(squad, ts, unit_ids, xz[n, alive[n]], yaw=yaws, tactic=tactic, phase=phase)

    def _to_map(self, points: Points) -> Floats:
        """Return the points on the map, with x and z along a new last axis."""
        points = (points.conjugate() if self._mirrored else points) * self._turn + self._origin
        return np.stack([points.real, points.imag], axis=-1).round(0 if self._telemetry.whole_metres else 2)

    def _jitter(self, times: Floats, size: int) -> Points:
        """Return small offsets for each unit, since nobody keeps quite still."""
        chance, knots = self._chance, np.arange(-PAST_S, self._seconds + 8, self._chance.uniform(3, 8))
        shifts = chance.blob(len(knots) * size).reshape(size, -1) * chance.between(0.03, 0.8)
        shifts[0] *= chance.one_of((1, 1, 8)) if size > 3 else 1  # one may be restless
        jitter = chance.blob(len(times) * size).reshape(-1, size) * self._jitter_m / max(1.0, self._telemetry.hz)
        fidgets: Points = np.stack([np.interp(times, knots, shift) for shift in shifts], axis=1) + jitter
        return fidgets

    def _gazes(self, troop: Troop, course: Points, times: Floats) -> Points:
        """People look where they last went, unless they have something to look at."""
        chance, step = self._chance, troop.course(times + 1) - course
        moving = abs(step) > 0.3
        last = np.maximum.accumulate(np.where(moving, np.arange(len(times))[:, None], 0))
        gazes = np.take_along_axis(step, last, axis=0) + 0.01 * chance.direction()
        firing = [(v.start, v.end, v.at) for v in self._fight.volleys if v.by is troop]
        for start, end, gaze in (*troop.gazes, *firing):
            if isinstance(gaze, Troop):
                towards = np.interp(times, self._grid, self._centres[gaze])[:, None] - course
            elif gaze == "anywhere":
                towards = np.broadcast_to(chance.blob(troop.size), course.shape)
            else:
                towards = (course - course.mean(axis=1, keepdims=True)) * (1 if gaze == "out" else -1)
            during = ((start <= times) & (times <= end))[:, None] & (~moving | chance.happens(0.4))
            gazes = np.where(during, towards, gazes)
        error = chance.uniform(0.05, 0.45)
        looks: Points = gazes * np.exp(1j * error * (chance.normal(size=troop.size) + chance.normal(size=course.shape)))
        return looks

    def _true_tactics(self, troop: Troop, times: Floats) -> Indices:
        truth = np.full(len(times), TACTICS.index(NONE))
        if troop.size < 2:
            return truth
        if not troop.is_plain:
            truth[np.interp(times, self._grid, self._may_be_lurking(troop)) > 0] = DOUBT
        for tactic, start, end in (*troop.marks, (None, -PAST_S, -0.01)):
            truth[(start <= times) & (times <= end)] = DOUBT if tactic is None else TACTICS.index(tactic)
        return truth

    def _may_be_lurking(self, troop: Troop) -> NDArray[np.bool_]:
        """Whoever stands quietly near an enemy's path has set an ambush, whether they meant to or not."""
        centre, grid = self._centres[troop], self._grid
        quiet = abs(np.gradient(centre, grid)) < 0.4
        for volley in self._fight.volleys:
            if troop in (volley.by, volley.at):
                quiet &= (grid < volley.start + 2) | (grid > volley.end + 20)
        ranges = [abs(other - centre) for enemy, other in self._centres.items() if enemy.squad[0] != troop.squad[0]]
        lurking: NDArray[np.bool_] = quiet & np.any([(r < 600) & (np.gradient(r, grid) < -0.2) for r in ranges], axis=0)
        return lurking
