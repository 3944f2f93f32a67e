"""Forecast whether two enemy squads will soon trade a kill.

A logistic regression gives each side its log odds of killing first, from the two people who are nearest to each other.
The two odds add up to those of a kill. Distances count relative to the game's own scale.
"""

import hashlib
import math
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled, inner
from squadsense_models.errors import ModelError
from squadsense_models.ticks import Floats

FORMAT = 1
SHIPPED = Path(__file__).parent / "weights"
FILE = "forecast.json"

EVERY_S = 5
"""A forecast is made this often, however fast the ticks come. Looking oftener would catch more flukes."""

WARN_AT = 0.37
"""A `likely` event needs this probability."""

REACH_M, REACH_RANGES = 700.0, 5
"""Squads get no forecast if they are further apart than both of these."""

USUAL_GAZE = 0.24
"""The mean of each input on gaze in `arma-battles`. It stands in where the ticks have no `yaw`, and the cosine is 0."""

_FACTS = (
    "range_m",  # to the nearest of the other squad
    "enemy_m",  # to the nearest enemy of any squad
    "people",
    "party_people",
    "mounted",
    "still_s",
    "facing",  # the cosine between where they look, and the enemy
    "party_facing",
    "moved_m",  # in the last 6 s
    "gained_m",  # towards the enemy, in the last 32 s
    "fired_s",  # since their party last fired
    "fired_at_them_s",
)
CONTACT = np.dtype([("at", "<c16"), ("squad", "<u4"), *((name, "<f4") for name in _FACTS)], align=True)
"""One squad's nearest person to an enemy squad. Contacts come in rows of two."""

INPUTS = 4 * len(_FACTS) - 2
Contacts = NDArray[Any]
Positive = Annotated[float, msgspec.Meta(gt=0)]


class Scale(NamedTuple):
    """Sums that show how far a match's people kill, and how far they walk."""

    kills: float = 0.0
    log_ranges: float = 0.0
    walkers: float = 0.0
    walked_m: float = 0.0

    def with_kill(self, range_m: float) -> Self:
        return self._replace(kills=self.kills + 1, log_ranges=self.log_ranges + math.log(max(range_m, 0.5)))

    def with_walkers(self, contacts: Contacts) -> Self:
        return type(self)(self.kills, self.log_ranges, *_add_walkers(contacts, self.walkers, self.walked_m))


class Forecaster(msgspec.Struct, frozen=True, dict=True):
    """A model, as it is stored. `range_m` and `pace_m` are the usual ones of the game that it learned from."""

    range_m: Positive
    pace_m: Positive
    bias: float
    weights: Annotated[list[float], msgspec.Meta(min_length=INPUTS, max_length=INPUTS)]
    learned_from: dict[str, Any] = {}
    format: Annotated[int, msgspec.Meta(le=FORMAT)] = FORMAT

    @classmethod
    def load(cls, folder: Path | str | None = None) -> Self:
        """Load a folder from `squadsense fights learn`, or the shipped model. Raise ModelError if it is unusable."""
        path = Path(folder or SHIPPED, FILE)
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            fix = "Give a folder that `squadsense fights learn` wrote, with this release or an earlier one."
            raise ModelError(f"Cannot use {path}: {getattr(error, 'strerror', error)}. {fix}") from error

    def save(self, folder: Path) -> None:
        (folder / FILE).write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")

    @cached_property
    def version(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:12]

    def unit_m(self, scale: Scale) -> float:
        """Return the length by which a match's distances are divided.

        It is the game's usual range, unless the match's ranges and pace both say that this is a game of another size.
        Smaller differences come from the map and the weapons, and following them makes forecasts worse.
        """
        ranges = (scale.log_ranges - scale.kills * math.log(self.range_m)) / (scale.kills + 1)
        pace = math.log((scale.walked_m / self.pace_m + 1) / (scale.walkers + 1))
        shift = (ranges + pace) / 2
        return self.range_m * math.exp(shift * shift**4 / (shift**4 + 1))

    def log_odds(self, contacts: Contacts, unit_m: float | Floats) -> Floats:
        """Return each side's log odds of killing first, with the shape of `contacts`."""
        inputs = make_inputs(contacts, np.full(len(contacts), unit_m)).reshape(-1, INPUTS)
        return (inputs @ self.weights + self.bias).reshape(-1, 2)


@inner
def probability_of_kill(log_odds: Floats) -> Floats:
    odds: Floats = np.exp(np.minimum(np.logaddexp(log_odds.T[0], log_odds.T[1]), 30))
    return odds / (1 + odds)


@compiled
def find_likely(contacts: Contacts, log_odds: Floats, least: float) -> list[tuple[Any, ...]]:
    """Return the two squads, their places, the first one's edge and the chance, wherever that is `least` or more."""
    return [
        (pair[0].squad, pair[1].squad, pair[0].at, pair[1].at, odds[0] - odds[1], probability_of_kill(odds))
        for pair, odds in zip(contacts, log_odds)  # noqa: B905 (numba has no `strict`)
        if probability_of_kill(odds) >= least
    ]


@compiled
def _add_walkers(contacts: Contacts, walkers: float, walked_m: float) -> tuple[float, float]:
    """Each person on foot counts by the root of how far they went, which leaves out the still at any scale."""
    for contact in contacts.ravel():
        weight = math.sqrt(contact.moved_m) * (1 - contact.mounted)
        walkers, walked_m = walkers + weight, walked_m + weight * contact.moved_m
    return walkers, walked_m


@compiled
def make_inputs(contacts: Contacts, units_m: Floats) -> Floats:
    """Return shape (rows, 2, `INPUTS`): a side's own facts and its enemy's, by themselves and times the log range."""
    inputs, half = np.empty((len(contacts), 2, INPUTS)), INPUTS // 2
    for row in range(len(contacts)):
        for side in range(2):
            contact, unit_m = contacts[row, side], units_m[row]
            range_m = contact.range_m + 0.05 * unit_m
            inputs[row, side, 0] = math.log(range_m / unit_m)
            facts = (
                math.log((contact.enemy_m + 0.05 * unit_m) / range_m),
                math.log(contact.people + 1.0),
                math.log(contact.party_people + 1.0),
                math.log(contact.still_s + 1.0),
                max(contact.facing, 0.0) ** 8 if contact.facing else USUAL_GAZE,  # only a look straight at them counts
                1.0 * contact.party_facing if contact.party_facing else USUAL_GAZE,
                1.0 * contact.mounted,
                math.asinh(10 * contact.moved_m / range_m),
                math.asinh(3 * contact.gained_m / range_m),
                math.exp(contact.fired_s / -20.0),
                math.exp(contact.fired_at_them_s / -20.0),
            )
            for n, fact in enumerate(facts):
                inputs[row, side, 1 + n] = inputs[row, 1 - side, 1 + len(facts) + n] = fact
        for side in range(2):
            for n in range(half):
                inputs[row, side, half + n] = inputs[row, side, n] * inputs[row, side, 0]
    return inputs
