"""Players' windows as quadratic forms in a style's centre, which can be scored and pooled in any grouping."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.arrays import Float32s, Floats, Ints
from squadsense_models.styles.pool import Pool
from squadsense_models.styles.quirks import FORM_SPANS, columns_of, integrate, scatter
from squadsense_models.styles.rows import Rows, tally


class _Grams(NamedTuple):
    """Each player's ZᵀV⁻¹Z, over just the columns that they use."""

    columns: Ints
    column_starts: Ints
    values: Float32s
    value_starts: Ints


class Misfit(NamedTuple):
    """How J players stand to one centre."""

    log_likelihood: Floats
    """(J,) equation 5."""
    level: Floats
    """(J,) how far above the centre they score, unshrunk."""
    pull: Floats
    """(J, Q) the gradient of the log likelihood with respect to the centre."""
    pull_variance: Floats
    """(J, Q) the variance that `pull` has if the centre and the model's variances are right."""


@dataclass(frozen=True)
class Members:
    """J players, with their quirks integrated out by equation 4 and their levels not yet."""

    grams: _Grams
    index: Ints
    """(J,) each player's place in `grams`."""
    moment: Floats
    """(J, Q) ZᵀV⁻¹r"""
    along: Floats
    """(J, Q) ZᵀV⁻¹u"""
    diagonal: Floats
    """(J, Q) of ZᵀV⁻¹Z"""
    squares: Floats
    """(J,) rᵀV⁻¹r + log |A|"""
    played: Floats
    """(J, F) the rows that have each feature."""

    @classmethod
    def of(cls, rows: Rows, first: Ints, last: Ints, spread: Floats) -> Self:
        """Player j has rows `first[j]` up to `last[j]`."""
        played = tallies(rows, first, last, len(spread) - len(FORM_SPANS))
        widths = np.count_nonzero(played[:, 1:], axis=1) + 1 + len(FORM_SPANS)
        column_starts, value_starts = np.append(0, widths.cumsum()), np.append(0, (widths**2).cumsum())
        grams = _Grams(
            np.empty(column_starts[-1], np.int64), column_starts, np.empty(value_starts[-1], np.float32), value_starts
        )
        return cls(grams, np.arange(len(first)), *_summarise(rows, first, last, spread, grams), played)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, chosen: Ints) -> Self:
        fields = ("index", "moment", "along", "diagonal", "squares", "played")
        return replace(self, **{name: getattr(self, name)[chosen] for name in fields})

    @property
    def level_precision(self) -> Floats:
        """(J,) uᵀV⁻¹u"""
        return self.along[:, 0] + 1e-9

    def misfit(self, centre: Floats, level_variance: float) -> Misfit:
        centre = np.append(centre, np.zeros(len(FORM_SPANS)))
        ze = self.moment - _times(self.grams, self.index, centre)
        ee, eu = self.squares - (self.moment + ze) @ centre, ze[:, 0]
        w = 1 + level_variance * self.level_precision
        shrink = level_variance / w
        return Misfit(
            -(ee - shrink * eu**2 + np.log(w)) / 2,
            eu / self.level_precision,
            ze - self.along * (shrink * eu)[:, None],
            (self.diagonal - self.along**2 * shrink[:, None]).clip(min=0),
        )

    def pool(self, share: Floats, level_variance: float, level: Floats) -> Pool:
        """Equation 9: pool `share[j]` of each player, with their level integrated out by Sherman and Morrison."""
        features, precision = self.played.shape[1], self.level_precision
        along, moment = self.along[:, :features], self.moment[:, :features]
        absorbed = along.T * (share / (precision + 1 / level_variance))
        gram = _summed(self.grams, self.index, np.ascontiguousarray(share), self.along.shape[1])
        trust = share / (level_variance + 1 / precision) ** 2
        return Pool(
            mass=float(share.sum()),
            rows=float(share @ self.played[:, 0]),
            gram=gram[:features, :features] - absorbed @ along,
            moment=share @ moment - absorbed @ moment[:, 0],
            scatter=np.array([trust @ (level**2 - 1 / precision), trust.sum()]),
            played=share @ (self.played > 0),
        )


@compiled
def tallies(rows: Rows, first: Ints, last: Ints, features: int) -> Floats:
    """(J, F) how many of each player's rows have each feature."""
    counts = np.zeros((len(first), features))
    for j in range(len(first)):
        for f, count in enumerate(tally(rows, first[j], last[j], features)):
            counts[j, f] = count
    return counts


@compiled
def _summarise(
    rows: Rows, first: Ints, last: Ints, spread: Floats, grams: _Grams
) -> tuple[Floats, Floats, Floats, Floats]:
    """Fill `grams`, and return the moment, along, diagonal and squares of `Members`."""
    shape = (len(first), len(spread))
    moment, along, diagonal, squares = np.zeros(shape), np.zeros(shape), np.zeros(shape), np.zeros(len(first))
    for j in range(len(first)):
        columns = columns_of(rows, first[j], last[j], len(spread))
        s, r = scatter(rows, first[j], last[j], columns), len(columns)
        products, log_determinant = integrate(s, s, s, spread[columns])
        squares[j] = products[r, r] + log_determinant
        own_columns, gram = _gram_of(grams, j)
        for a, f in enumerate(columns):
            own_columns[a] = f
            moment[j, f], along[j, f], diagonal[j, f] = products[a, r], products[a, 0], products[a, a]
            for b in range(r):
                gram[a, b] = products[a, b]
    return moment, along, diagonal, squares


@compiled
def _gram_of(grams: _Grams, j: int) -> tuple[Ints, Float32s]:
    columns = grams.columns[grams.column_starts[j] : grams.column_starts[j + 1]]
    return columns, grams.values[grams.value_starts[j] : grams.value_starts[j + 1]].reshape(len(columns), len(columns))


@compiled
def _times(grams: _Grams, index: Ints, centre: Floats) -> Floats:
    """(J, Q) each gram times `centre`."""
    products = np.zeros((len(index), len(centre)))
    for n, j in enumerate(index):
        columns, gram = _gram_of(grams, j)
        product = np.zeros(len(columns))
        for a, f in enumerate(columns):
            for b in range(len(columns)):
                product[b] += gram[a, b] * centre[f]
        for a, f in enumerate(columns):
            products[n, f] = product[a]
    return products


@compiled
def _summed(grams: _Grams, index: Ints, share: Floats, quirks: int) -> Floats:
    """(Q, Q) the sum of the grams, each times its share."""
    total = np.zeros((quirks, quirks))
    for n, j in enumerate(index):
        if share[n]:
            columns, gram = _gram_of(grams, j)
            for a, f in enumerate(columns):
                for b, g in enumerate(columns):
                    total[f, g] += share[n] * gram[a, b]
    return total
