"""Many players at once, each weighed against every style, as a reassignment needs them."""

from typing import NamedTuple

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.compiled import compiled
from squadsense_models.styles.membership import Mixture, believe, filtered
from squadsense_models.styles.rows import Rows


class Verdicts(NamedTuple):
    """A batch of players, each weighed against every style."""

    first: Ints
    """(J,) the row at which each player's present style begins."""
    evidence: Floats
    """(J,)"""
    probability: Floats
    """(J, K, K) upper triangular."""
    level: Floats
    """(J, K) how far above each style they score, unshrunk."""
    level_precision: Floats
    """(J,)"""
    likeliest: Ints
    """(J,) the single style that is most probable."""
    pull: Floats
    """(J, F) the gradient of their log likelihood with respect to that style's centre."""
    pull_variance: Floats
    """(J, F) the variance that `pull` has if the centre and the model's variances are right."""


def memberships(probability: Floats) -> Floats:
    """(..., K) from (..., K, K): a blend belongs half to each of its styles."""
    return np.asarray((probability.sum(axis=-1) + probability.sum(axis=-2)) / 2)


def weigh(rows: Rows, first: Ints, last: Ints, home: Ints, mixture: Mixture, *, may_change: bool) -> Verdicts:
    """Weigh each player j, whose rows are `first[j]` up to `last[j]`."""
    players, styles, features = len(first), len(mixture.level_variance), len(mixture.own_variance)
    shapes = ((), (styles, styles), (styles,), (), (features,), (features,))
    evidence, probability, level, precision, pull, pull_variance = (np.zeros((players, *shape)) for shape in shapes)
    verdicts = Verdicts(first.copy(), evidence, probability, level, precision, first.copy(), pull, pull_variance)
    _weigh(rows, last, home, mixture, may_change, verdicts)
    return verdicts


@compiled
def _weigh(rows: Rows, last: Ints, home: Ints, mixture: Mixture, may_change: bool, out: Verdicts) -> None:
    u, own = len(mixture.level_variance), mixture.own_variance
    for j in range(len(last)):
        window = filtered(rows, out.first[j], last[j], mixture)
        belief = believe(window.misses, last[j] - out.first[j], mixture, home[j], may_change)
        out.first[j] += belief.first
        out.evidence[j], out.level_precision[j], k = belief.evidence, belief.products[u, u] + 1e-9, 0
        for a in range(u):
            out.level[j, a] = belief.products[a, u] / out.level_precision[j]
            for b in range(a, u):
                out.probability[j, a, b] = belief.probability[a, b]
            k = a if belief.probability[a, a] > belief.probability[k, k] else k
        out.likeliest[j] = k

        _, _, weights, variance = filtered(rows, out.first[j], last[j], mixture) if belief.first else window
        for f in range(1, len(own)):
            quirk = weights[f, k] - mixture.centres[f, k] - belief.level[k, k] * weights[f, u]
            explained = own[f] - variance[f] - belief.level_doubt[k, k] * weights[f, u] * weights[f, u]
            out.pull[j, f] = quirk / own[f]
            out.pull_variance[j, f] = explained / (own[f] * own[f]) if explained > 0 else 0.0
