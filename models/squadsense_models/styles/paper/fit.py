"""The whole of the paper's analysis: the clustering, its members, and the hold-out table."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.names import Portrait
from squadsense_models.styles.paper.coefficients import Coefficients
from squadsense_models.styles.paper.refinement import Clustering, refine
from squadsense_models.styles.paper.season import Season
from squadsense_models.styles.result import MatchResult
from squadsense_models.styles.standing import sticky_and_hybrid
from squadsense_models.styles.views.summaries import Weight, weights_of

RIDGE = 10.0
_NEARLY_ALL = 0.9  # of a cluster's members, who must have played a choice that it is named for


@dataclass(frozen=True)
class HeldOut:
    model: str
    rmse: float
    parameters: int


@dataclass(frozen=True)
class Cluster:
    name: str
    size: int
    weights: list[Weight]


@dataclass(frozen=True)
class Member:
    cluster: str
    sticky: bool
    hybrid: bool
    visited: int
    """Distinct clusters in the ten passes."""


@dataclass(frozen=True)
class PaperFit:
    clusters: list[Cluster]
    """Largest first."""
    members: dict[str, Member]
    global_weights: list[Weight]
    held_out: list[HeldOut]
    """From a second fit, to nine tenths of each player's matches. Empty if nobody has five."""
    config: StyleConfig
    season: Season = field(repr=False)
    shared: Floats = field(repr=False)
    clustering: Clustering = field(repr=False)


def fit_paper(results: Iterable[MatchResult], config: StyleConfig | None = None, *, ridge: float = RIDGE) -> PaperFit:
    """Run the batch method. `ridge` holds players' coefficients towards zero with the weight of so many matches."""
    if not (math.isfinite(ridge) and ridge >= 1e-6):
        raise ValueError(f"the ridge must be 1e-6 or more, not {ridge}: most players have too few matches without one")
    config = config or StyleConfig()
    season, rng = Season.of(results, config), np.random.default_rng(config.seed)
    held_out = _hold_out(season, ridge, rng)
    coefficients = Coefficients.fit(season, np.arange(len(season.y)), ridge)
    clustering = refine(coefficients, rng)

    sizes, usage = np.bincount(clustering.cluster), np.asarray((season.x != 0).mean(axis=0))
    noise, clusters = max(clustering.rmse[-1] ** 2, 1e-4), dict[int, Cluster]()
    for k in np.argsort(-sizes, kind="stable").tolist():
        played = (coefficients.gram.diagonal(axis1=1, axis2=2)[clustering.cluster == k] > 0).mean(axis=0)
        played *= played >= _NEARLY_ALL
        portrait = Portrait(clustering.centres, k, season.vocabulary, usage, noise, played, sizes[k] / sizes.sum())
        name, _ = portrait.name({cluster.name for cluster in clusters.values()})
        clusters[k] = Cluster(name, int(sizes[k]), weights_of(clustering.centres[k], season.vocabulary))
    sticky, hybrid = sticky_and_hybrid(clustering.draws)
    members = {
        player_id: Member(clusters[clustering.cluster[j]].name, bool(sticky[j]), bool(hybrid[j]), len(set(draws)))
        for j, (player_id, draws) in enumerate(zip(season.player_ids, clustering.draws, strict=True))
    }
    shared = weights_of(coefficients.shared, season.vocabulary)
    return PaperFit(list(clusters.values()), members, shared, held_out, config, season, coefficients.shared, clustering)


def _hold_out(season: Season, ridge: float, rng: np.random.Generator) -> list[HeldOut]:
    train, test = _split(season.player, rng)
    if not len(test):
        return []
    coefficients = Coefficients.fit(season, train, ridge)
    clustering = refine(coefficients, rng)
    x, y, player = season.x[test], season.y[test], season.player[test]
    features = int(np.count_nonzero(abs(season.x[train]).sum(axis=0)))

    def forecast(weights: Floats) -> Floats:
        return np.asarray(x @ coefficients.shared + x.multiply(weights[player]).sum(axis=1))

    forecasts = {
        "mean": (np.full(len(y), season.y[train].mean()), 1),
        "full": (forecast(coefficients.own), coefficients.parameters),
        "clustered": (forecast(clustering.centres[clustering.cluster]), len(clustering.centres) * features),
    }
    return [
        HeldOut(name, float(np.sqrt(np.mean((y - guess) ** 2))), count) for name, (guess, count) in forecasts.items()
    ]


def _split(player: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Rows to train on, and a random tenth of each player's to test on."""
    order = np.lexsort((rng.random(len(player)), player))
    matches = np.bincount(player)
    place = np.arange(len(player)) - (matches.cumsum() - matches)[player[order]]
    held = place < (matches[player[order]] + 5) // 10
    return order[~held], order[held]
