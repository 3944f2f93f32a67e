"""Where a player does best and worst by their own matches, and apart from that, what players like them do."""

from dataclasses import dataclass, field

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.player import Player
from squadsense_models.styles.rows import Rows, design, read_rows

_EACH_KIND = 3
_Z_95 = 1.96
_WORTH_SAYING = 0.05


@dataclass(frozen=True)
class Edge:
    """How much better than in their usual role, mode or map a player does in this one, in log score.

    It rests on their own matches alone. What everyone gains there is taken out, so a map that is generous to all is
    nobody's strength.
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
    median_score: float = 0.0
    """Of their matches with this choice."""
    usual_score: float = 0.0
    """The median of all their recent matches."""


@dataclass(frozen=True)
class PeerEdge:
    """How much better than in their usual role, mode or map the members of a player's style do in this one."""

    kind: str
    name: str
    effect: float
    matches: int
    """The player's own with this choice, which may be none."""


@dataclass(frozen=True)
class Coaching:
    """Up to three of each kind in each list, the largest first."""

    best: list[Edge]
    worst: list[Edge]
    """Among what the player has lately played. Their median score there is always on the side that the list says."""
    players_like_them: list[PeerEdge] = field(default_factory=list)
    """The strengths and weaknesses of their style."""


def coach(catalogue: Catalogue, player: Player, style: int | None) -> Coaching:
    """`style` is the place of the player's style in the catalogue."""
    vocabulary, rows = catalogue.vocabulary, read_rows(player.window, catalogue.scales)
    x = design(rows, len(vocabulary))
    # The prior is wider than the one for forecasts, since advice must be able to find a strength that nobody else has.
    prior = catalogue.variances.own(vocabulary)[: len(vocabulary)] + catalogue.variances.centre(vocabulary)
    prior[0] *= 100
    covariance = np.asarray(np.linalg.inv((x.T / rows.noise) @ x + np.diag(1 / prior)), float)
    weights, played = covariance @ x.T @ (rows.residual / rows.noise), (x != 0).sum(axis=0)

    best, worst, peers = [], [], []
    for kind in vocabulary.kinds[vocabulary.first_indicator :]:
        own = np.flatnonzero(vocabulary.named(kind) & (played > 0))
        edges = sorted(_edges(catalogue, rows, x, own, weights, covariance), key=lambda edge: edge.effect)
        best += [edge for edge in edges if edge.effect > 0][-_EACH_KIND:]
        worst += [edge for edge in edges if edge.effect < 0][:_EACH_KIND]
        peers += _peer_edges(catalogue, style, kind, played) if style is not None else []
    return Coaching(sorted(best, key=_by_size), sorted(worst, key=_by_size), sorted(peers, key=_by_size))


def _by_size(edge: Edge | PeerEdge) -> float:
    return -abs(edge.effect)


def _edges(catalogue: Catalogue, rows: Rows, x: Floats, own: Ints, weights: Floats, covariance: Floats) -> list[Edge]:
    """Those of the columns `own` on which the regression, the plain residuals and the plain scores all agree."""
    if len(own) < 2:
        return []
    played = x[:, own].sum(axis=0)
    contrast = np.eye(len(own)) - played / played.sum()
    effects = (contrast @ weights[own]).tolist()
    margins = (_Z_95 * np.sqrt((contrast @ covariance[np.ix_(own, own)] @ contrast.T).diagonal())).tolist()
    usual, edges = np.median(rows.log_outcome), []
    for f, effect, margin in zip(own.tolist(), effects, margins, strict=True):
        there = x[:, f] != 0
        median, lead = np.median(rows.log_outcome[there]), rows.residual[there].mean() - rows.residual.mean()
        if effect * (median - usual) > 0 and effect * lead > 0:
            bounds = round(effect, 3), round(effect - margin, 3), round(effect + margin, 3)
            scores = round(float(np.exp(median)), 1), round(float(np.exp(usual)), 1)
            kind, name = catalogue.vocabulary.features[f]
            edges.append(Edge(kind, name, int(there.sum()), *bounds, abs(effect) > margin, *scores))
    return edges


def _peer_edges(catalogue: Catalogue, style: int, kind: str, played: Ints) -> list[PeerEdge]:
    """The choices of one kind, among those that most of the style's members have played, where it clearly differs."""
    pool, edge = catalogue.styles[style].pool, catalogue.portrait(style).edge
    clear = abs(edge) > np.maximum(_WORTH_SAYING, _Z_95 / np.sqrt(pool.gram.diagonal().clip(min=1e-9)))
    columns = np.flatnonzero(catalogue.vocabulary.named(kind) & clear & (pool.played > pool.played[0] / 2))
    return [
        PeerEdge(kind, catalogue.vocabulary.features[f].name, round(float(edge[f]), 3), int(played[f]))
        for f in columns[np.argsort(-abs(edge[columns]))[:_EACH_KIND]].tolist()
    ]
