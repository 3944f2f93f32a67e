"""Script simulated fights: one script for each tactic, and several for the near misses that are `none`.

A `Troop` does as its script says, sloppily, and keeps the truth about what it is doing. Side 0 does the tactic to side
1, who stand near the origin, and comes from along the positive real axis.
"""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Chance, Points
from squadsense_models.tactics import labels

Mask = NDArray[np.bool_]
Gaze = Literal["out", "in", "anywhere"]

PAST_S = 60
"""A troop has been somewhere for this long before its script begins."""

LEG_S = 6.0
"""A troop's course and its units' places in it are drawn afresh this often."""


class Troop:
    """Some of a squad who go about together. `squad` is a side and a number, and `t` is how far its script has got."""

    def __init__(self, chance: Chance, squad: tuple[int, int], at: complex, size: int, spacing: float) -> None:
        self.squad, self.size, self.spacing, self.t = squad, size, spacing, 0.0
        self.marks: list[tuple[labels.Tactic | None, float, float]] = []
        """What is true from a start to an end. None is doubt. A later mark covers an earlier one."""
        self.gazes: list[tuple[float, float, Troop | Gaze]] = []
        self.deaths = np.full(size, math.inf)
        self.is_plain = False
        """The script vouches for its `none`, even while it stands near a moving enemy."""
        self._chance, self._sloppiness = chance, chance.between(0.2, 1.5)
        self._astray = np.zeros(size, np.complex128)
        self.dawdling_s = chance.between(1, 9) * chance.happens(0.4)
        """How far each unit falls behind and catches up again, by stopping when it likes."""
        self._seed = int(chance.integers(2**62))
        places, seconds = at + spacing * _draw_outline(chance, size), np.sort(chance.uniform(0, PAST_S, 3))
        past = chance.blob(4) * chance.between(0.5, 3) * (chance.random(4) < chance.one_of((0, 0.5, 1)))
        legs = np.append(0, past * np.diff([0, *seconds, PAST_S])).cumsum()
        self._times = [np.full(size, t - PAST_S) for t in (0, *seconds, PAST_S)]
        self._places: list[Points] = [places + leg - legs[-1] for leg in legs]

    @property
    def places(self) -> Points:
        return self._places[-1]

    @property
    def at(self) -> complex:
        return complex(self.places.mean())

    def wait_until(self, t: float) -> None:
        self.t = max(self.t, t)

    def wait(self, seconds: float) -> None:
        self.t += seconds

    def move(self, by: complex, speed: float, who: Mask | None = None) -> None:
        """Move by a vector, meandering. Those who are not among `who` stay where they are."""
        chance, legs = self._chance, math.ceil(abs(by) / speed / LEG_S + 1e-9)
        bends = np.append(chance.normal(0, 0.1 * self._sloppiness, legs - 1), 0)
        self._walk([by / legs * (1 + 1j * bend) for bend in np.diff(bends, prepend=0)], speed, who)

    def circle(self, centre: complex, degrees: float, radius: float, speed: float) -> None:
        """Go round a point, to end at `radius` from it."""
        out = self.at - centre
        legs = 2 + int(abs(math.radians(degrees) * out) / speed / LEG_S)
        way = out * ((radius / abs(out)) * cmath.rect(1, math.radians(degrees / 2))) ** np.linspace(0, 1, legs + 1)
        way *= np.exp(1j * np.radians(np.linspace(0, degrees / 2, legs + 1)))
        self._walk(np.diff(way).tolist(), speed, None)

    def take_posts(self, posts: Points, speed: float) -> None:
        """Each unit goes to one of `posts` in its own time."""
        chance = self._chance
        leave = self.t + chance.uniform(0, 2 * self._sloppiness, self.size)
        arrive = leave + abs(posts - self.places) / (speed * chance.uniform(0.8, 1.2, self.size))
        self._add_waypoint(leave, self.places)
        self._add_waypoint(arrive, posts)
        self.t = float(arrive.max())

    def mark_tactic(
        self, tactic: labels.Tactic, start: float, end: float, lead_s: float = 5, tail_s: float = 8
    ) -> None:
        """A tactic takes `lead_s` to be beyond doubt, and `tail_s` to be plainly over."""
        self.marks += (None, start - 1, end + tail_s), (tactic, start + lead_s, end)

    def mark_doubt(self, start: float, end: float = math.inf) -> None:
        self.marks.append((None, start, end))

    def look(self, gaze: "Troop | Gaze", start: float = 0, end: float = math.inf) -> None:
        self.gazes.append((start, end, gaze))

    def course(self, times: NDArray[np.float64]) -> Points:
        """Return where each unit is at each time, with shape (times, units)."""
        chance, courses = Chance(self._seed), []
        for waypoints in zip(np.transpose(self._times), np.transpose(self._places), strict=True):
            knots = chance.uniform(2, 10, 70).cumsum() - PAST_S
            late = np.minimum(chance.uniform(0, self.dawdling_s, 70), np.diff(knots, prepend=knots[0]))
            own_times = np.maximum.accumulate(knots - late * (np.arange(70) % 2)) + self.dawdling_s / 4
            courses.append(np.interp(np.interp(times, knots, own_times), *waypoints))
        return np.stack(courses, axis=1)

    def _walk(self, legs: list[complex], speed: float, who: Mask | None) -> None:
        chance, moves = self._chance, np.ones(self.size) if who is None else who
        lag = chance.uniform(0, self._sloppiness, self.size)
        self._add_waypoint(self.t + lag, self.places)
        for leg in legs:
            self.t += abs(leg) / (speed * chance.uniform(0.85, 1.15))
            stray = 0.4 * (chance.blob(self.size) * self._sloppiness * min(self.spacing, abs(leg) / 4) - self._astray)
            self._astray += moves * stray
            self._add_waypoint(self.t + lag, self.places + moves * (leg + stray))

    def _add_waypoint(self, times: NDArray[np.float64], places: Points) -> None:
        self._times.append(np.maximum(times, self._times[-1] + 1e-3))
        self._places.append(places)


class Volley(NamedTuple):
    """One troop's fire at another, for as long as it lasts."""

    by: Troop
    at: Troop
    start: float
    end: float


@dataclass
class Fight:
    """The troops of one match, and their fire. `range_m` and `speed` set its scale."""

    chance: Chance
    range_m: float
    speed: float
    troops: list[Troop] = field(default_factory=list)
    volleys: list[Volley] = field(default_factory=list)
    needs_yaw: bool = False
    """Its truth could not be known without."""

    @property
    def seconds(self) -> float:
        return max(troop.t for troop in self.troops)

    def add_troop(self, side: int, at: complex, size: int | None = None, of: Troop | None = None) -> Troop:
        """Add a new squad, or a detachment `of` another's."""
        chance = self.chance
        size = size or chance.one_of((2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 8, 9, 12))
        spacing = min(chance.between(1.5, 25), max(1.0, self.range_m / (2 + size)))
        self.troops.append(Troop(chance, of.squad if of else (side, len(self.troops)), at, size, spacing))
        return self.troops[-1]

    def trade_fire(self, first: Troop, second: Troop, start: float, end: float) -> None:
        answered = start + self.chance.uniform(0.3, 3)
        self.volleys += Volley(first, second, start, end), Volley(second, first, answered, end)


def _draw_outline(chance: Chance, size: int) -> Points:
    """Return a crowd, a row or a wedge, with neighbours about 1 apart."""
    rank = np.arange(size) - (size - 1) / 2
    crowd = 0.7 * math.sqrt(size) * chance.disc(size)
    shape = chance.one_of((crowd, crowd, rank + 0j, 0.7 * (rank + 1j * abs(rank))))
    places: Points = (shape + chance.uniform(0.05, 0.3) * chance.blob(size)) * chance.direction()
    return places - complex(places.mean())


def rotation(degrees: float) -> complex:
    return cmath.rect(1, math.radians(degrees))


def meeting(fight: Fight) -> tuple[Troop, Troop, float]:
    """Two squads come upon each other, stop, and have traded fire for a while. Return them, and when it began."""
    chance, speed = fight.chance, fight.speed * fight.chance.uniform(0.4, 1)
    began = chance.uniform(4, 30)
    ways = [speed * began * rotation(chance.normal(0, 35)) * chance.happens(share) for share in (0.85, 0.7)]
    us = fight.add_troop(0, fight.range_m + ways[0])
    them = fight.add_troop(1, -ways[1], chance.one_of((1, *[None] * 7)))
    for troop, way in ((us, -ways[0]), (them, ways[1])):
        if way:
            troop.move(way, speed)
        else:
            troop.wait_until(began)
    began = max(us.t, them.t) - chance.uniform(0, 2)
    for troop, way in zip((us, them), ways, strict=True):
        if way:
            troop.mark_doubt(began - 1, began + 5)
        else:  # it was still, so it may be an ambush
            troop.mark_doubt(0, began + 22)
        troop.wait_until(began + chance.uniform(4, 20))
    them.wait_until(us.t)
    us.wait_until(them.t)
    return us, them, began


def firefight(fight: Fight) -> None:
    """They stay where they met, and shift from cover to cover. Friends may join in from one side."""
    chance, (us, them, began) = fight.chance, meeting(fight)
    end = us.t + chance.uniform(20, 70)
    fight.trade_fire(*((us, them) if chance.happens(0.5) else (them, us)), began, end)
    for troop in (us, them):
        while troop.t < end:
            step = chance.direction() * min(chance.uniform(1, 6), fight.range_m / 8)
            troop.move(step, fight.speed, chance.random(troop.size) < chance.uniform(0, 0.6))
            troop.wait(chance.between(3, 40))
    if chance.happens(0.5):
        friend = fight.add_troop(0, fight.range_m * chance.uniform(0.7, 1.4) * rotation(chance.uniform(-120, 120)))
        fight.trade_fire(friend, them, began + chance.uniform(0, 10), end)
        friend.mark_doubt(0, began + 30)


def assault(fight: Fight) -> None:
    chance, (us, them, began) = fight.chance, meeting(fight)
    start, way = us.t, (them.at - us.at) * min(chance.uniform(0.65, 1), 50 * fight.speed / fight.range_m)
    rushes = chance.one_of((1, 1, 1, 2, 3))
    for rush in range(rushes):
        us.move(way / rushes * rotation(chance.normal(0, 10)), fight.speed)
        us.wait(chance.uniform(0, 3) * (rush < rushes - 1))
    us.mark_tactic(labels.ASSAULT, start, us.t, lead_s=4, tail_s=6)
    us.wait(chance.uniform(0, 25))
    if one_way := chance.one_of(((us, them), (them, us), None, None, None)):
        fight.volleys.append(Volley(*one_way, began, us.t))
    else:
        fight.trade_fire(us, them, began, us.t)
    if chance.happens(0.3):  # friends give covering fire
        friend = fight.add_troop(0, fight.range_m * chance.uniform(0.9, 1.4) * rotation(chance.uniform(-35, 35)))
        fight.trade_fire(friend, them, began + 2, us.t)
        friend.mark_doubt(0, began + 25)


def bounding(fight: Fight) -> None:
    chance = fight.chance
    if chance.happens(0.9):
        us, them, began = meeting(fight)
        way, turns = (them.at - us.at) * chance.uniform(0.6, 0.9), int(chance.integers(4, 10))
    else:
        us, them, began = fight.add_troop(0, 0), None, 0.0
        way, turns = chance.direction() * chance.uniform(30, 200), int(chance.integers(5, 12))
    leap = way / abs(way) * min(max(abs(way) / turns * 2, 2.5 * fight.speed), 12 * fight.speed, 45)
    part, start = chance.permutation(us.size) < max(1, round(us.size * chance.uniform(0.35, 0.5))), us.t
    shorter, second, us.dawdling_s = chance.one_of((0.5, 1)), math.inf, us.dawdling_s / 5
    for turn in range(min(turns, max(4, int(2.2 * abs(way / leap))))):
        us.move(leap * chance.uniform(0.85, 1.15) * (shorter if turn == 0 else 1), fight.speed, part ^ bool(turn % 2))
        us.wait(chance.between(0.2, 3))
        second = min(second, us.t)
    us.mark_tactic(labels.BOUNDING, start, us.t, lead_s=second - start + 3, tail_s=10)
    us.wait(chance.uniform(0, 25))
    if them:
        fight.trade_fire(us, them, began, us.t)


def falling_back(fight: Fight) -> tuple[Troop, Troop, float, complex]:
    """Side 0 backs away from a meeting. Return both troops, when it sets off, and by what vector."""
    chance, (us, them, began) = fight.chance, meeting(fight)
    start, away = us.t, (us.at - them.at) / abs(us.at - them.at) * rotation(chance.normal(0, 18))
    us.move(way := away * fight.speed * chance.uniform(14, 45), fight.speed)
    quiet = start + chance.one_of((0, chance.uniform(0, 12), us.t - start))
    fight.trade_fire(*((us, them) if chance.happens(0.5) else (them, us)), began, quiet)
    if chance.happens(0.3):
        us.look(them, start, us.t)
    us.mark_doubt(start, us.t + 8)
    return us, them, start, way


def pursue(fight: Fight, troop: Troop, way: complex) -> float:
    troop.wait(fight.chance.uniform(1, 7))
    start = troop.t
    troop.move(way, fight.speed * fight.chance.uniform(0.7, 1.15))
    troop.mark_doubt(start, troop.t + 8)  # it may be an assault
    return start


def withdraw(fight: Fight) -> None:
    """The enemy may follow, and friends may be about, but none lie in wait."""
    chance, (us, them, start, way) = fight.chance, falling_back(fight)
    us.mark_tactic(labels.WITHDRAW, start, min(us.t, start + 32), lead_s=4)
    if chance.happens(0.4):
        pursue(fight, them, way * chance.uniform(0.5, 1))
    if chance.happens(0.25):
        aside = them.at + (us.at - them.at) * chance.uniform(1, 2) * rotation(chance.uniform(70, 290))
        fight.add_troop(0, aside).mark_doubt(0)
    us.wait(chance.uniform(0, 20))


def lure(fight: Fight) -> None:
    chance, (us, them, start, way) = fight.chance, falling_back(fight)
    aside = 1j * way / abs(way) * chance.normal(0, 0.2) * min(fight.range_m, abs(way))
    post = us.at - way * chance.uniform(-0.5, 0.4) + aside
    waiting = fight.add_troop(0, post, of=us if chance.happens(0.15) else None)
    waiting.mark_doubt(0)
    waiting.look(them)
    followed = pursue(fight, them, (way + fight.range_m * way / abs(way) * chance.uniform(0, 0.6)))
    us.mark_tactic(labels.LURE, start, us.t, lead_s=followed - start + 4, tail_s=15)
    fight.trade_fire(waiting, them, them.t - chance.uniform(0, 5), them.t + 15)
    them.wait(15)


def flank(fight: Fight, pinned: bool = True) -> None:
    """If the enemy is not `pinned`, it is only a walk round them."""
    chance, (base, them, began) = fight.chance, meeting(fight)
    side, first = chance.one_of((1, -1)), chance.uniform(0, 35)
    begins = fight.range_m * chance.uniform(0.9, 1.8) * rotation(side * first)
    us = fight.add_troop(0, begins, of=base if pinned and fight.range_m > 50 and chance.happens(0.2) else None)
    us.wait_until(began + chance.uniform(-5, 15))
    start, speed = us.t, max(fight.speed, min(7, fight.range_m / 40))
    last, radius = chance.uniform(65, 175), fight.range_m * chance.uniform(0.6, 1.3)
    us.circle(0, side * (55 - first), (abs(begins) + radius) / 2 * chance.uniform(0.9, 1.2), speed)
    clear = us.t
    us.circle(0, side * (last - 55), radius, speed)
    opens = us.t + chance.uniform(-3, 10)
    if chance.happens(0.7) and pinned:
        us.move(-us.at * min(chance.uniform(0.2, 0.7), 25 * speed / radius), speed)
    if pinned:
        us.mark_tactic(labels.FLANK, start, us.t + 8, lead_s=clear - start, tail_s=40)
        us.wait(chance.uniform(8, 25))
        fight.trade_fire(base, them, began, us.t)
        fight.trade_fire(us, them, opens, us.t)
        if last > 150:  # between them they may have a siege
            base.mark_doubt(clear)


def siege(fight: Fight, degrees: tuple[float, float] = (195, 340)) -> None:
    chance, radius = fight.chance, min(fight.range_m, 350) + 5
    them = fight.add_troop(1, 0, chance.one_of((1, *[None] * 9)))
    sizes = chance.one_of([chance.integers(4, 11, 1), *(chance.integers(2, 8, count) for count in (2, 2, 3, 3, 4))])
    arc = chance.uniform(*degrees)
    bearings = np.linspace(-arc / 2, arc / 2, sum(sizes))
    bearings[1:-1] += chance.normal(0, arc / sum(sizes) / 4, sum(sizes) - 2)
    ring, huddled = list[Troop](), len(sizes) > 2 and chance.happens(0.3)
    for mine in np.split(bearings, np.cumsum(sizes)[:-1]):
        middle = mine[0] if not ring else mine[-1] if len(ring) == len(sizes) - 1 else mine.mean()
        mine = middle + (mine - mine.mean()) / 5 if huddled else mine
        ranges = radius * chance.uniform(0.8, 1.25) * chance.uniform(0.85, 1.15, len(mine))
        ring.append(troop := fight.add_troop(0, rotation(mine.mean()) * radius * chance.uniform(1, 1.6), len(mine)))
        troop.wait(chance.uniform(0, 8))
        troop.take_posts((ranges * np.exp(1j * np.radians(mine))).astype(complex), max(fight.speed, radius / 25))
        troop.look(them, troop.t - 3)
    closed = max(troop.t for troop in ring)
    them.wait_until(closed + chance.uniform(25, 80))
    shooting, began = chance.happens(0.8), closed + chance.uniform(-10, 15)
    for troop in ring:
        if arc > 180:
            troop.mark_tactic(labels.SIEGE, 0, them.t, lead_s=closed + 2)
        else:
            troop.mark_doubt(began - 2, closed + 8)
        if shooting and chance.happens(0.85):
            fight.trade_fire(troop, them, max(began, 1), them.t)
    them.mark_doubt(0, closed + 25)


def halt(fight: Fight, gaze: Gaze | None = "out") -> None:
    """A squad stops and makes a ring. With no `gaze`, it stays as it marched."""
    chance = fight.chance
    us = fight.add_troop(0, 0, int(chance.integers(3, 11)))
    us.move(chance.direction() * fight.speed * chance.uniform(1, 30), fight.speed)
    start = us.t
    if gaze:
        turns = (np.arange(us.size) + chance.normal(0, chance.uniform(0.05, 0.25), us.size)) / us.size
        posts = np.exp(2j * np.pi * turns) * chance.normal(1, chance.uniform(0.03, 0.17), us.size)
        posts[0] *= 0.2 if us.size > 5 and chance.happens(0.1) else 1  # a leader in the middle
        us.take_posts(us.at + chance.direction() * posts * chance.between(3, 45 if gaze == "out" else 12), fight.speed)
    elif chance.happens(0.4):
        us.take_posts(us.places + chance.blob(us.size) * us.spacing * chance.uniform(0.2, 1), fight.speed)
    formed = us.t
    us.look(gaze or "anywhere", formed - 1, math.inf if gaze or chance.happens(0.6) else formed)
    us.wait(chance.uniform(25, 110))
    if gaze == "out":
        us.mark_tactic(labels.FORTIFY, start, us.t, lead_s=formed - start + 2, tail_s=6)
    fight.needs_yaw = gaze == "in"
    us.look("anywhere", us.t)
    us.move(chance.direction() * fight.speed * chance.uniform(0.1, 20), fight.speed)


def ambush(fight: Fight, size: int | None = None, spotted: bool = False) -> None:
    """Side 1 walks along the imaginary axis. A lone ambusher, or one who is `spotted` and fired on first, is none."""
    chance, speed = fight.chance, fight.speed * fight.chance.uniform(0.6, 1)
    speed, sprung = max(speed, 1.0), chance.uniform(35, 90)
    post = min(fight.range_m, 450) * rotation(chance.uniform(-5, 85))
    way = chance.direction() * speed * chance.uniform(2, 20) * chance.happens(0.6)
    them = fight.add_troop(1, -1j * speed * sprung, chance.one_of((1, *[None] * 9)))
    us = fight.add_troop(0, post - way, size)
    bend = chance.normal(0, 0.15) * speed * sprung
    them.move(1j * speed * sprung / 2 + bend, speed)
    them.move(1j * speed * sprung / 2 - bend, speed)
    if way:
        us.move(way, speed)
    hidden, sprung = us.t, them.t - chance.uniform(0, 2)
    us.look(them if chance.happens(0.85) else "anywhere", hidden)
    end = sprung + chance.uniform(12, 55)
    fight.trade_fire(*((them, us) if spotted else (us, them)), sprung, end)
    if size != 1:
        us.mark_tactic(labels.SET, hidden, sprung, lead_s=max(10, sprung - hidden - 28), tail_s=0)
        if spotted:
            us.mark_doubt(sprung, sprung + 3)
        else:
            us.mark_tactic(labels.SPRUNG, sprung + 1, sprung + 16, lead_s=-1, tail_s=14)
    if chance.happens(0.5):
        them.wait(chance.uniform(0, 4))
        them.move(-1j * rotation(chance.normal(0, 40)) * fight.speed * chance.uniform(3, 20), fight.speed)
        them.mark_doubt(sprung, them.t + 8)
    them.mark_doubt(sprung, sprung + 5)
    us.wait_until(end)
    if size == 1:  # the rest of the squad is elsewhere
        wander(fight, fight.add_troop(0, post + chance.direction() * chance.uniform(700, 1500), of=us))


def passing_by(fight: Fight) -> None:
    """A squad rests, and those who go by are friends, or far off, or going away, or hardly moving."""
    chance = fight.chance
    us, seconds = fight.add_troop(0, 0), chance.uniform(50, 100)
    us.look("anywhere", 0, math.inf if chance.happens(0.7) else 0)
    us.is_plain, way, near = True, fight.speed * seconds, fight.range_m
    side, start, by = chance.one_of(
        (
            (0, near - 1j * way / 2, 1j * way),
            (1, chance.uniform(560, 800) - 1j * way / 2, 1j * way),
            (1, chance.uniform(650, 800) + way, -way),
            (1, near + 0j, way * rotation(chance.uniform(-60, 60))),
            (1, near + 0j, chance.direction() * seconds * 0.15),
        )
    )
    other = fight.add_troop(side, start)
    other.move(by, abs(by) / seconds)


def wander(fight: Fight, troop: Troop, seconds: float = 0) -> None:
    """Walk, turn and rest, with nothing in mind. The troop's script ends at `seconds`, if that is given."""
    chance, end, heading = fight.chance, max(seconds, fight.seconds), fight.chance.direction()
    restless = chance.random()
    while troop.t < end:
        heading, speed = heading * rotation(chance.normal(0, 50)), fight.speed * chance.uniform(0.5, 1.2)
        if chance.happens(restless):
            troop.move(heading * speed * chance.uniform(3, 25), speed)
        else:
            troop.wait(chance.uniform(3, 30))
    troop.t = seconds or troop.t


def travel(fight: Fight) -> None:
    """Squads cross the map, and one may straggle: some stop and catch up, which is no bounding."""
    chance = fight.chance
    for side in (0, 1, chance.integers(2)):
        troop = fight.add_troop(int(side), chance.direction() * fight.range_m * chance.uniform(1, 5))
        heading, straggles = chance.direction(), chance.happens(0.4)
        while troop.t < 70:
            step, keeping_up = heading * fight.speed * chance.uniform(3, 20), np.arange(troop.size) > 0
            if straggles and troop.size > 4 and chance.happens(0.3):
                troop.move(step / 3, fight.speed, keeping_up)
                troop.take_posts(troop.places + step / 3 + step / 3 * ~keeping_up, fight.speed)
            else:
                troop.move(step, fight.speed)
            troop.wait(chance.uniform(2, 10) * chance.happens(0.3))
            heading *= rotation(chance.normal(0, 25))


def loitering(fight: Fight) -> None:
    """People hang about a base, or drift across it, each in their own time."""
    chance = fight.chance
    for side in (0, chance.happens(0.3)):
        troop = fight.add_troop(int(side), chance.direction() * (fight.range_m + 300 * side))
        drift, stride = chance.direction() * chance.uniform(0, 1.2), chance.between(3, 25)
        while troop.t < 90:
            steps = (drift + chance.blob(troop.size)) * stride * (chance.random(troop.size) < chance.uniform(0.2, 0.7))
            troop.take_posts(troop.places + steps + 0.2 * (troop.at - troop.places), fight.speed)
            troop.wait(chance.between(0.5, 12))
        troop.look("anywhere")


def melee(fight: Fight) -> None:
    """A public server: members of a squad go their own ways, meet by chance, and fight alone."""
    chance, seconds = fight.chance, fight.chance.uniform(70, 110)
    for number in range(chance.integers(2, 6)):
        home, first = chance.direction() * fight.range_m * chance.uniform(0.3, 2) + 60 * (-1) ** number, None
        for _ in range(chance.integers(3, 8)):
            troop = fight.add_troop(number % 2, home + complex(chance.blob(1)[0]) * (20 + fight.range_m), 1, first)
            first, troop.is_plain = first or troop, True
            wander(fight, troop, seconds)
    for _ in range(chance.integers(0, 10)):
        one, other, start = chance.one_of(fight.troops), chance.one_of(fight.troops), chance.uniform(0, seconds)
        if one.squad[0] != other.squad[0]:
            fight.trade_fire(one, other, start, start + chance.between(1, 15))


SCRIPTS: dict[str, tuple[float, Callable[[Fight], object]]] = {
    "ambush": (3, ambush),
    "lure": (3, lure),
    "flank": (2, flank),
    "assault": (3, assault),
    "bounding": (2.5, bounding),
    "withdraw": (3, withdraw),
    "siege": (1.5, siege),
    "fortify": (1.5, halt),
    "firefight": (2, firefight),
    "travel": (1.5, travel),
    "melee": (1.5, melee),
    "loitering": (1.5, loitering),
    "rest": (2, lambda fight: halt(fight, None)),
    "campfire": (0.4, lambda fight: halt(fight, "in")),
    "passing by": (1.5, passing_by),
    "lone ambusher": (0.3, lambda fight: ambush(fight, size=1)),
    "spotted": (0.7, lambda fight: ambush(fight, spotted=True)),
    "detour": (0.5, lambda fight: flank(fight, pinned=False)),
    "crescent": (0.8, lambda fight: siege(fight, degrees=(60, 150))),
}
"""By name: how often each is drawn, and the script."""
