"""How long matches last, and what a longer one adds to the outcome: the middle term of equation 1."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints, widened, without

_MEMORY = 20_000  # results
_FARTHEST = 2.0  # a match over seven times the typical length, or under a seventh, counts as that
_SLOPE_PRIOR = 0.25


@dataclass(frozen=True)
class Lengths:
    """Lengths are log seconds, and NaN where none was given. Results without a mode go under column 0."""

    sums: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    """(2, F) decayed sums of each mode's lengths, and their counts."""
    moment: float = 0.0
    information: float = 0.0

    @property
    def slope(self) -> float:
        """At 1 the outcome is in proportion to the length, and at 0 it has nothing to do with it."""
        return self.moment / (self.information + 1 / _SLOPE_PRIOR)

    @cached_property
    def typical(self) -> Floats:
        """(F,) NaN for a mode whose lengths are not known yet."""
        return np.asarray(self.sums[0] / np.where(self.sums[1] > 0, self.sums[1], np.nan))

    def effect(self, length: float, mode: int) -> float:
        """What a match adds to the log outcome by not being of its mode's typical length."""
        excess = length - self.typical.item(mode)
        return 0.0 if math.isnan(excess) else self.slope * min(max(excess, -_FARTHEST), _FARTHEST)

    def updated(self, lengths: Floats, modes: Ints, misses: Floats, noise: Floats) -> Self:
        """After M results, given the global fit's misses once the present effect of length was allowed for."""
        kept, given, features = math.exp(-len(lengths) / _MEMORY), ~np.isnan(lengths), self.sums.shape[1]
        fresh = [np.bincount(modes[given], lengths[given], features), np.bincount(modes[given], minlength=features)]
        new = replace(self, sums=kept * self.sums + fresh)
        excess, misses = new._excess(lengths, modes), misses + self.slope * self._excess(lengths, modes)
        return replace(
            new,
            moment=kept * self.moment + float(excess @ (misses / noise)),
            information=kept * self.information + float(excess @ (excess / noise)),
        )

    def widened(self, features: int) -> Self:
        return replace(self, sums=widened(self.sums, features))

    def without(self, f: int) -> Self:
        return replace(self, sums=without(self.sums, f))

    def _excess(self, lengths: Floats, modes: Ints) -> Floats:
        return np.asarray(np.nan_to_num(lengths - self.typical[modes]).clip(-_FARTHEST, _FARTHEST))
