"""People who do as a script says, sloppily, and the truth about what they are doing."""

import cmath
import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense_models.formations.simulation.chance import Chance, Points
from squadsense_models.tactics.labels import Tactic

Mask = NDArray[np.bool_]
Gaze = Literal["out", "in", "anywhere"]

PAST_S = 60
"""A troop has been somewhere for this long before its script begins."""

LEG_S = 6.0
"""A troop's course and its units' places in it are drawn afresh this often."""


class Mark(NamedTuple):
    """What is true from `start` to `end`. None is doubt. A later mark covers an earlier one."""

    tactic: Tactic | None
    start: float
    end: float


class Troop:
    """Some of a squad who go about together. `t` is how far its script has got, in seconds."""

    def __init__(self, chance: Chance, squad: tuple[int, int], at: complex, size: int, spacing: float) -> None:
        self.squad, self.size, self.spacing, self.t = squad, size, spacing, 0.0
        """`squad` is a side and a number."""
        self.marks: list[Mark] = []
        self.gazes: list[tuple[float, float, Troop | Gaze]] = []
        self.deaths = np.full(size, math.inf)
        self.is_plain = False
        """The script vouches for its `none`, even while it stands near a moving enemy."""
        self._chance, self._sloppiness = chance, chance.between(0.2, 1.5)
        self._astray = np.zeros(size, np.complex128)
        self.dawdling_s = chance.between(1, 9) * chance.happens(0.4)
        """How far each unit falls behind and catches up again, by stopping when it likes."""
        self._seed = int(chance.integers(2**62))
        places, seconds = at + spacing * _outline(chance, size), np.sort(chance.uniform(0, PAST_S, 3))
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

    def until(self, t: float) -> None:
        self.t = max(self.t, t)

    def wait(self, seconds: float) -> None:
        self.t += seconds

    def go(self, by: complex, speed: float, who: Mask | None = None) -> None:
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
        self._reach(leave, self.places)
        self._reach(arrive, posts)
        self.t = float(arrive.max())

    def does(self, tactic: Tactic, start: float, end: float, lead_s: float = 5, tail_s: float = 8) -> None:
        """A tactic takes `lead_s` to be beyond doubt, and `tail_s` to be plainly over."""
        self.marks += Mark(None, start - 1, end + tail_s), Mark(tactic, start + lead_s, end)

    def doubt(self, start: float, end: float = math.inf) -> None:
        self.marks.append(Mark(None, start, end))

    def look(self, gaze: "Troop | Gaze", start: float = 0, end: float = math.inf) -> None:
        self.gazes.append((start, end, gaze))

    def course(self, times: NDArray[np.float64]) -> Points:
        """Shape (times, units)."""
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
        self._reach(self.t + lag, self.places)
        for leg in legs:
            self.t += abs(leg) / (speed * chance.uniform(0.85, 1.15))
            stray = 0.4 * (chance.blob(self.size) * self._sloppiness * min(self.spacing, abs(leg) / 4) - self._astray)
            self._astray += moves * stray
            self._reach(self.t + lag, self.places + moves * (leg + stray))

    def _reach(self, times: NDArray[np.float64], places: Points) -> None:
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
    """`range_m` and `speed` set its scale."""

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

    def troop(self, side: int, at: complex, size: int | None = None, of: Troop | None = None) -> Troop:
        """A new squad, or a detachment `of` another's."""
        chance = self.chance
        size = size or chance.one_of((2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 6, 6, 7, 8, 9, 12))
        spacing = min(chance.between(1.5, 25), max(1.0, self.range_m / (2 + size)))
        self.troops.append(Troop(chance, of.squad if of else (side, len(self.troops)), at, size, spacing))
        return self.troops[-1]

    def fire(self, by: Troop, at: Troop, start: float, end: float) -> None:
        self.volleys.append(Volley(by, at, start, end))

    def trade(self, first: Troop, second: Troop, start: float, end: float) -> None:
        self.fire(first, second, start, end)
        self.fire(second, first, start + self.chance.uniform(0.3, 3), end)


def _outline(chance: Chance, size: int) -> Points:
    """A crowd, a row or a wedge, with neighbours about 1 apart."""
    rank = np.arange(size) - (size - 1) / 2
    crowd = 0.7 * math.sqrt(size) * chance.disc(size)
    shape = chance.one_of((crowd, crowd, rank + 0j, 0.7 * (rank + 1j * abs(rank))))
    places: Points = (shape + chance.uniform(0.05, 0.3) * chance.blob(size)) * chance.direction()
    return places - complex(places.mean())
