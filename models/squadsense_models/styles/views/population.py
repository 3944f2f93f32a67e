"""The whole population: what each choice is worth to the average player, and how that has moved."""

import math
from dataclasses import dataclass

import numpy as np

from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.trend import Effects
from squadsense_models.styles.vocabulary import Vocabulary

_Z_95 = 1.96
_CLEAR = 3.0  # standard errors, since dozens of choices are compared at once
_SMALLEST_MOVE = 0.03


@dataclass(frozen=True)
class Effect:
    """In log score, with a 95% interval from `low` to `high`.

    A choice's is against the usual choice of its kind, and a number's is for one standard deviation of it. Kind
    `intercept` is the log score of a usual match, and kind `length` is what a match twice as long adds.
    """

    kind: str
    name: str
    effect: float
    low: float
    high: float
    usage: float
    """The share of recent results that have it."""


@dataclass(frozen=True)
class Move:
    """How an effect changed, beyond the median change of its kind. `low` to `high` is a 95% interval."""

    kind: str
    name: str
    change: float
    low: float
    high: float
    clear: bool
    """Whether it is three standard errors from zero, and 3% or more."""


@dataclass(frozen=True)
class Comparison:
    before: float | str
    after: float | str
    """Two times, or two values of a field."""
    moves: list[Move]
    """The clear ones first, and the largest of those first."""


def effects(catalogue: Catalogue) -> list[Effect]:
    """In order of kind, and the most generous of each kind first."""
    if not catalogue.results:
        return []
    now, vocabulary, lengths, found = catalogue.effects, catalogue.vocabulary, catalogue.lengths, []
    usage = catalogue.variances.usage.round(4).tolist()
    for f in np.lexsort((-now.effect, vocabulary.kind_of)):
        if now.variance[f]:
            kind, name = vocabulary.features[f]
            found.append(Effect(kind, name, *_interval(now.effect[f], now.variance[f]), usage[f]))
    if lengths.information > 1:
        doubling = _interval(lengths.slope * math.log(2), math.log(2) ** 2 / lengths.information)
        found.insert(1, Effect("length", "twice as long", *doubling, 1.0))
    return found


def between(catalogue: Catalogue, since: float | None, until: float | None) -> Comparison | None:
    """From the last reading at or before each time. By default, from a tenth of the way in until now."""
    trend = catalogue.trend
    if len(trend) < 2:
        return None

    def reading(ts: float) -> Effects:
        return next((effects for effects in reversed(trend) if effects.ts <= ts), trend[0])

    settled = next((effects for effects in trend[:-1] if effects.results >= catalogue.results / 10), trend[-2])
    before, after = settled if since is None else reading(since), trend[-1] if until is None else reading(until)
    return Comparison(before.ts, after.ts, moves(before, after, catalogue.vocabulary))


def moves(before: Effects, after: Effects, vocabulary: Vocabulary) -> list[Move]:
    """A cut to one role also lowers the usual role that all are measured by, so the median change is taken out."""
    known, found = (before.variance > 0) & (after.variance > 0), []
    change, variance = after.effect - before.effect, after.variance + before.variance
    for kind in range(vocabulary.first_indicator, len(vocabulary.kinds)):
        if (columns := known & (vocabulary.kind_of == kind)).any():
            weights = 1 / np.sqrt(variance[columns] + 1e-4)
            change[columns] -= np.quantile(change[columns], 0.5, weights=weights, method="inverted_cdf")
    for f in np.flatnonzero(known).tolist():
        clear = abs(change[f]) > max(_CLEAR * math.sqrt(variance[f]), _SMALLEST_MOVE)
        found.append(Move(*vocabulary.features[f], *_interval(change[f], variance[f]), bool(clear)))
    return sorted(found, key=lambda move: (not move.clear, -abs(move.change)))


def _interval(mean: float, variance: float) -> tuple[float, float, float]:
    margin = _Z_95 * math.sqrt(variance)
    return round(float(mean), 4), round(float(mean - margin), 4), round(float(mean + margin), 4)
