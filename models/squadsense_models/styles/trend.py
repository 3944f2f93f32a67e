"""The global weights as an analyst reads them, kept from time to time so that two dates can be compared."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from squadsense_models.styles.arrays import Floats, widened, without
from squadsense_models.styles.vocabulary import Vocabulary

READINGS_KEPT = 48


@dataclass(frozen=True)
class Effects:
    """Every result has a mode, so only differences between modes can be known, and so for any kind of choice.

    A choice's effect is therefore against the usual choice of its kind, and the intercept's is the usual log outcome.
    """

    ts: float
    results: int
    effect: Floats
    """(F,)"""
    variance: Floats
    """(F,) 0 where nothing is known."""

    @classmethod
    def of(
        cls, ts: float, results: int, weights: Floats, covariance: Floats, usage: Floats, vocabulary: Vocabulary
    ) -> Self:
        kind = vocabulary.kind_of
        used = usage * (kind >= vocabulary.first_indicator)
        contrast = np.eye(len(weights)) - (kind[:, None] == kind) * used / (vocabulary.sum_by_kind(used)[kind] + 1e-12)
        contrast[0] += used
        variance = ((contrast @ covariance) * contrast).sum(axis=1).clip(min=1e-12)
        return cls(ts, results, contrast @ weights, variance * (usage > 0))

    def widened(self, features: int) -> Self:
        return replace(self, effect=widened(self.effect, features), variance=widened(self.variance, features))

    def without(self, f: int) -> Self:
        return replace(self, effect=without(self.effect, f), variance=without(self.variance, f))


def extended(trend: tuple[Effects, ...], latest: Effects) -> tuple[Effects, ...]:
    """When there are too many, one goes from where they lie thickest, allowing the recent past to lie thicker."""
    trend = (*trend, latest)
    if len(trend) <= READINGS_KEPT:
        return trend
    results = np.array([effects.results for effects in trend])
    spare = 1 + int(np.argmin((results[2:] - results[:-2]) / np.sqrt(1 + results[-1] - results[1:-1])))
    return (*trend[:spare], *trend[spare + 1 :])
