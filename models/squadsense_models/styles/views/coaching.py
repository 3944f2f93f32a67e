"""Where a player does best and worst."""

from dataclasses import dataclass

import numpy as np

from squadsense_models.styles.arrays import Floats
from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.player import Player
from squadsense_models.styles.regrouping.batch import Batch
from squadsense_models.styles.rows import design
from squadsense_models.styles.verdicts import memberships

_EACH_KIND = 3
_Z_95 = 1.96


@dataclass(frozen=True)
class Edge:
    """How much better than in their usual role, mode or map a player does in this one, in log score.

    What everyone gains there is taken out, so a map that is generous to all is nobody's strength.
    """

    kind: str
    name: str
    matches: int
    effect: float
    low: float
    high: float
    """`low` to `high` is a 95% interval."""
    clear: bool
    """Whether that interval leaves out zero."""


@dataclass(frozen=True)
class Coaching:
    """Up to three of each kind in each list, the largest first, among what the player has lately played."""

    best: list[Edge]
    worst: list[Edge]


def coach(catalogue: Catalogue, player: Player) -> Coaching:
    vocabulary = catalogue.vocabulary
    x, weights, covariance = _own_regression(catalogue, player)
    played = (x != 0).sum(axis=0)
    best, worst = [], []
    for kind in range(vocabulary.first_indicator, len(vocabulary.kinds)):
        columns = np.flatnonzero((vocabulary.kind_of == kind) & (played > 0))
        if len(columns) < 2:
            continue
        contrast = np.eye(len(columns)) - played[columns] / played[columns].sum()
        effect = contrast @ weights[columns]
        margin = _Z_95 * np.sqrt((contrast @ covariance[np.ix_(columns, columns)] @ contrast.T).diagonal())
        edges = [
            Edge(*vocabulary.features[f], int(played[f]), round(e, 3), round(e - m, 3), round(e + m, 3), abs(e) > m)
            for e, m, f in sorted(zip(effect.tolist(), margin.tolist(), columns.tolist(), strict=True))
        ]
        best += [edge for edge in edges[-_EACH_KIND:] if edge.effect > 0]
        worst += [edge for edge in edges[:_EACH_KIND] if edge.effect < 0]
    return Coaching(sorted(best, key=lambda edge: -edge.effect), sorted(worst, key=lambda edge: edge.effect))


def _own_regression(catalogue: Catalogue, player: Player) -> tuple[Floats, Floats, Floats]:
    """The design (M, F) of the player's present style, and the posterior mean (F,) and covariance of their weights.

    The prior is centred on their styles. It is wider than the one for forecasts, which suits the typical player:
    advice must be able to find a strength that nobody else has.
    """
    batch, vocabulary = Batch.of(catalogue, [player]), catalogue.vocabulary
    since = slice(batch.verdicts.first[0], None)
    x, residual, noise = design(batch.rows, len(vocabulary))[since], batch.rows.residual[since], batch.rows.noise[since]
    mean = memberships(batch.verdicts.probability[0]) @ catalogue.centres
    prior = catalogue.variances.own(vocabulary) + catalogue.variances.centre(vocabulary)
    covariance = np.asarray(np.linalg.inv((x.T / noise) @ x + np.diag(1 / prior)), float)
    return x, mean + covariance @ x.T @ ((residual - x @ mean) / noise), covariance
