"""The batch method of Normoyle and Jensen, "Bayesian Clustering of Player Styles for Multiplayer Games" (2015).

A finished set of results as the paper's X and Y.

Equations 1 and 2 solved together: Y = X [β_global | β_player 1 | ... | β_player N].

The paper's algorithm 1: k-means, then sampling passes under a Dirichlet process prior.

The whole of the paper's analysis: the clustering, its members, and the hold-out table.

From a batch fit to an online model that carries on where the season ends.

The global weights under two values of a field, such as two patches.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans

from squadsense_models.records import MatchResult
from squadsense_models.styles.analysis import Comparison, Weight, moves, weights_of
from squadsense_models.styles.archetypes import with_result
from squadsense_models.styles.births import FEWEST_MEMBERS, MOST_STYLES
from squadsense_models.styles.catalogue import Catalogue, Style, named, new_style_key
from squadsense_models.styles.config import Skip, StyleConfig, log_length, log_outcome, number
from squadsense_models.styles.features import (
    FARTHEST,
    SHORTEST_ROW,
    Floats,
    Ints,
    Vocabulary,
    encode_choices,
    encode_row,
    steps,
    unit_of,
)
from squadsense_models.styles.membership import Pool
from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.naming import Portrait
from squadsense_models.styles.player import DRAWS_KEPT, MAX_BYTES, Player, digest, sticky_and_hybrid
from squadsense_models.styles.reassign import regroup, with_trend
from squadsense_models.styles.regression import OUTLIER, Effects, Lengths, Regression, Variances

__all__ = ["Cluster", "HeldOut", "Member", "PaperFit", "compare", "fit_paper", "warm_start"]


_ABSURD = 8.0  # spreads from the median; least squares would follow a score beyond this anywhere


@dataclass(frozen=True)
class Season:
    results: list[MatchResult]
    """Those that count, each once, in the order given."""
    player_ids: list[str]
    player: Ints
    """(M,) each result's place in `player_ids`."""
    x: sparse.csr_array
    """(M, F)"""
    y: Floats
    """(M,)"""
    vocabulary: Vocabulary
    origin: Floats
    gain: Floats

    @classmethod
    def of(cls, results: Iterable[MatchResult], config: StyleConfig) -> Self:
        counted, y = _counted(results, config)
        places: dict[str, int] = {}
        player = np.array([places.setdefault(result.player_id, len(places)) for result in counted])
        vocabulary, indicators = _indicators(counted, config)
        origin, gain, numbers = _numbers(counted, vocabulary)
        x = sparse.hstack([sparse.csr_array(numbers), indicators[:, vocabulary.first_indicator :]], format="csr")
        middle, spread = unit_of(y)
        y = y.clip(middle - _ABSURD * spread, middle + _ABSURD * spread) if spread else y
        return cls(counted, list(places), player, x, y, vocabulary, origin, gain)


def _counted(results: Iterable[MatchResult], config: StyleConfig) -> tuple[list[MatchResult], Floats]:
    counted, outcomes, seen, lacking = [], [], set[tuple[str, str]](), 0
    for result in results:
        outcome = log_outcome(result, config)
        if isinstance(outcome, Skip):
            lacking += outcome is Skip.NO_OUTCOME
        elif (key := (result.match_id, result.player_id)) not in seen:
            seen.add(key)
            counted.append(result)
            outcomes.append(outcome)
    if not counted:
        raise ValueError(
            f"no result has a number in the field {config.outcome!r}, which is set as the outcome"
            if lacking
            else f"no result counts: one must score over {config.min_score:g} and last over {config.min_duration_s:g} s"
        )
    return counted, np.array(outcomes)


def _indicators(results: list[MatchResult], config: StyleConfig) -> tuple[Vocabulary, sparse.csr_array]:
    vocabulary, columns, ends = Vocabulary.start(config), list[int](), [0]
    uses = Counter(choice for result in results for choice in vocabulary.choices(result))
    vocabulary = vocabulary.grown((choice for choice, _ in uses.most_common()), config.vocabulary_limit)
    for result in results:
        _, found, _ = vocabulary.admit(result, config.vocabulary_limit)
        columns += found
        ends.append(len(columns))
    return vocabulary, sparse.csr_array((np.ones(len(columns)), columns, ends), (len(results), len(vocabulary)))


def _numbers(results: list[MatchResult], vocabulary: Vocabulary) -> tuple[Floats, Floats, Floats]:
    """Each number's origin and gain, and the intercept's and their standardised columns. A missing number is 0."""
    count = vocabulary.first_indicator
    origin, gain, x = np.zeros(count), np.zeros(count), np.full((len(results), count), np.nan)
    x[:, 1] = np.array([result.rank for result in results], float)  # None becomes NaN
    for f, name in enumerate(vocabulary.numeric[1:], 2):
        x[:, f] = np.array([number(result, name) for result in results], float)
    x = np.where(np.isinf(x), np.nan, x).clip(-1e38, 1e38)
    for f in range(1, count):
        origin[f], spread = unit_of(x[~np.isnan(x[:, f]), f])
        gain[f] = 1 / spread if spread > 1e-38 else 0
    x = np.nan_to_num((x - origin) * gain).clip(-FARTHEST, FARTHEST)
    x[:, 0] = 1
    return origin, gain, x


_MOST_BYTES = 4e9
_INVERTED_AT_ONCE = 256  # players whose matrices are inverted together


@dataclass(frozen=True)
class Coefficients:
    shared: Floats
    """(F,) β_global"""
    own: Floats
    """(J, F) β_j"""
    gram: Floats
    """(J, F, F) X_jᵀX_j"""
    moment: Floats
    """(J, F) X_jᵀY_res, where Y_res = Y - X β_global"""
    squares: Floats
    """(J,) Y_resᵀY_res"""
    matches: int

    @classmethod
    def fit(cls, season: Season, rows: Ints, ridge: float) -> Self:
        """Least squares on these rows, with a ridge on the players' coefficients.

        Eliminating each player's block leaves an F by F system for β_global, with S_j = λ (G_j + λ I)⁻¹:

            Σ S_j G_j β_global = Σ S_j X_jᵀY_j
        """
        gram, moment = _by_player(season, rows)
        identity = np.eye(gram.shape[1])
        chunks = [slice(j, j + _INVERTED_AT_ONCE) for j in range(0, len(gram), _INVERTED_AT_ONCE)]
        # Every result has one mode, so the modes add up to the intercept; a trace of a ridge picks one solution.
        left, right = np.diag([1e-9, *[1e-3] * (len(identity) - 1)]), np.zeros(len(identity))
        for chunk in chunks:
            shrink = ridge * np.linalg.inv(gram[chunk] + ridge * identity)
            left += (shrink @ gram[chunk]).sum(axis=0)
            right += np.einsum("jfg,jg->f", shrink, moment[chunk])
        shared = np.asarray(np.linalg.solve(left, right), float)

        moment -= gram @ shared
        own = np.concatenate([np.linalg.solve(gram[c] + ridge * identity, moment[c, :, None])[..., 0] for c in chunks])
        residual = season.y[rows] - (season.x @ shared)[rows]
        squares = np.bincount(season.player[rows], residual**2, len(gram)).astype(float)
        return cls(shared, np.asarray(own, float), gram, moment, squares, len(rows))

    def squared_errors(self, j: int, centres: Floats) -> Floats:
        """(K,) Σ (Y_j - X_j β_k)² for player j and each of `centres` (K, F)."""
        return np.asarray(self.squares[j] + ((centres @ self.gram[j] - 2 * self.moment[j]) * centres).sum(axis=1))

    def rmse(self, weights: Floats) -> float:
        """In sample, with `weights` (J, F) in place of the players' own."""
        explained = np.sum((2 * self.moment - np.einsum("jfg,jg->jf", self.gram, weights)) * weights)
        return float(np.sqrt(max(self.squares.sum() - explained, 0) / self.matches))

    @property
    def parameters(self) -> int:
        """Columns of X that are not all zeros."""
        used = self.gram.diagonal(axis1=1, axis2=2) > 0
        return int(used.sum() + used.any(axis=0).sum())


def _by_player(season: Season, rows: Ints) -> tuple[Floats, Floats]:
    players, features = len(season.player_ids), len(season.vocabulary)
    if (size := 8 * players * features**2) > _MOST_BYTES:
        raise ValueError(
            f"the batch method would need {size / 1e9:.0f} GB for {players:,} players and {features} features; "
            "fit a sample of the players, or use the online model, which has no such limit"
        )
    order = rows[np.argsort(season.player[rows], kind="stable")]
    x, y = season.x[order], season.y[order]
    bounds = np.searchsorted(season.player[order], np.arange(players + 1))
    gram, moment = np.zeros((players, features, features)), np.zeros((players, features))
    for j in range(players):
        own = x[bounds[j] : bounds[j + 1]].toarray()
        gram[j], moment[j] = own.T @ own, y[bounds[j] : bounds[j + 1]] @ own
    return gram, moment


PASSES = 10


@dataclass(frozen=True)
class Clustering:
    centres: Floats
    """(K, F)"""
    cluster: Ints
    """(J,) each player's row of `centres`."""
    draws: Ints
    """(J, 10) the cluster drawn in each pass, by a number that it keeps while it lasts."""
    rmse: list[float]
    """In sample: after k-means, then after each pass."""
    initial_clusters: int


def refine(coefficients: Coefficients, rng: np.random.Generator) -> Clustering:
    own = coefficients.own
    players = len(own)
    serials, cluster, centres = _regrouped(own, _k_means(own, rng))
    initial, next_serial = len(centres), serials[-1] + 1
    mean, covariance = own.mean(axis=0), np.atleast_2d(np.cov(own.T, bias=True))
    rmse, draws = [coefficients.rmse(centres[cluster])], []

    for _ in range(PASSES):
        variance = max(rmse[-1] ** 2, 1e-9)
        sizes = np.bincount(cluster).astype(float)
        for j, candidate in enumerate(rng.multivariate_normal(mean, covariance, players, method="eigh")):
            options = np.vstack([centres, candidate])
            q = np.log(np.append(sizes, 1) + 1e-300) - coefficients.squared_errors(j, options) / variance
            k = int(np.argmax(q + rng.gumbel(size=len(q))))  # a draw with probability in proportion to exp(Q)
            if k == len(centres):
                centres, sizes, serials = options, np.append(sizes, 0), np.append(serials, next_serial)
                next_serial += 1
            sizes[cluster[j]] -= 1
            sizes[k] += 1
            cluster[j] = k
        draws.append(serials[cluster])
        serials, cluster, centres = _regrouped(own, draws[-1])
        rmse.append(coefficients.rmse(centres[cluster]))
    return Clustering(centres, cluster, np.column_stack(draws), rmse, initial)


def _k_means(own: Floats, rng: np.random.Generator) -> Ints:
    """The tightest of three runs."""
    clusters = min(max(round(np.sqrt(len(own) / 2)), 1), len(np.unique(own.round(9), axis=0)))
    k_means = KMeans(clusters, n_init=3, random_state=int(rng.integers(2**31)))
    return np.asarray(k_means.fit_predict(own), np.int64)


def _regrouped(own: Floats, drawn: Ints) -> tuple[Ints, Ints, Floats]:
    """The numbers of the clusters that have members, each player's place among them, and the members' means."""
    serials, cluster, sizes = np.unique(drawn, return_inverse=True, return_counts=True)
    totals = np.zeros((len(serials), own.shape[1]))
    np.add.at(totals, cluster, own)
    return serials, cluster, totals / sizes[:, None]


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
    train, test = _hold_out_rows(season.player, rng)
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


def _hold_out_rows(player: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Rows to train on, and a random tenth of each player's to test on."""
    order = np.lexsort((rng.random(len(player)), player))
    matches = np.bincount(player)
    place = np.arange(len(player)) - (matches.cumsum() - matches)[player[order]]
    held = place < (matches[player[order]] + 5) // 10
    return order[~held], order[held]


_RECENT = 20_000  # results that the global fit is credited with, so that it can still move
_AT_ONCE = 2000  # players


def warm_start(fit: PaperFit) -> StyleModel:
    """The fit's larger clusters become styles, and are regrouped until none is left to merge.

    The paper's method has no merges, so it finds many more clusters than the online model would keep.
    """
    ts = float(max(result.ts for result in fit.season.results))
    residual = fit.season.y - fit.season.x @ fit.shared
    lengths, extra = _lengths(fit, residual)
    catalogue, players = (
        replace(_catalogue(fit, residual - extra, ts), lengths=lengths),
        _players(fit, residual - extra),
    )
    everyone, calm = list(players.values()), 0
    for _ in range(2 * MOST_STYLES):
        before = catalogue.ids + catalogue.archetypes.ids
        for first in range(0, len(everyone), _AT_ONCE):
            catalogue = regroup(catalogue, everyone[first : first + _AT_ONCE], fit.config, ts)
        calm = calm + 1 if catalogue.ids + catalogue.archetypes.ids == before else 0
        if calm == DRAWS_KEPT:
            break
    # Clusters that merged on the way were never anyone's style, so they have no place in the history.
    newborn = replace(catalogue, history=(), styles=tuple(replace(style, name="") for style in catalogue.styles))
    return StyleModel(fit.config, replace(with_trend(named(newborn, ts, {})), revision=1), players)


def _lengths(fit: PaperFit, residual: Floats) -> tuple[Lengths, Floats]:
    """What the paper's model leaves out: the effect of a match's length, and how much of each residual (M,) it is."""
    season, noise = fit.season, np.full(len(residual), max(fit.clustering.rmse[-1] ** 2, 1e-4))
    length = np.array([log_length(result, fit.config) for result in season.results])
    modes = np.array([season.vocabulary.mode_of(result) for result in season.results])
    lengths = Lengths().widened(len(season.vocabulary))
    lengths = lengths.updated(length[-_RECENT:], modes[-_RECENT:], residual[-_RECENT:], noise[-_RECENT:])
    return lengths, np.array(list(map(lengths.effect, length.tolist(), modes.tolist())))


def _catalogue(fit: PaperFit, residual: Floats, ts: float) -> Catalogue:
    season, clustering = fit.season, fit.clustering
    features, x = len(season.vocabulary), season.x[-_RECENT:].toarray()
    miss = residual[-_RECENT:] - (x * clustering.centres[clustering.cluster[season.player[-_RECENT:]]]).sum(axis=1)
    variances = Variances.start(season.vocabulary).with_noise((x != 0).astype(float), miss**2)
    blank = Regression.start(features)
    catalogue = replace(
        Catalogue.start(fit.config),
        vocabulary=season.vocabulary,
        origin=season.origin,
        gain=season.gain,
        regression=replace(blank, weights=fit.shared, precision=blank.precision + x.T @ x / variances.noise),
        variances=variances,
        results=len(season.y),
    )
    sizes, pool = np.bincount(clustering.cluster), Pool.empty(features)
    for k in np.argsort(-sizes, kind="stable")[:MOST_STYLES]:
        if sizes[k] >= FEWEST_MEMBERS:
            key, level_variance = new_style_key(catalogue, ts), pool.level_variance(variances.noise)
            style = Style(key, clustering.centres[k], level_variance, pool, float(sizes[k] / sizes.sum()))
            catalogue = replace(catalogue, styles=(*catalogue.styles, style))
    return catalogue


def _players(fit: PaperFit, residual: Floats) -> dict[str, Player]:
    season, vocabulary = fit.season, fit.season.vocabulary
    limit = 2 * OUTLIER * fit.clustering.rmse[-1]
    residual, matches = residual.clip(-limit, limit), np.bincount(season.player)
    careers = np.split(np.argsort(season.player, kind="stable"), matches.cumsum()[:-1])
    players = {}
    for player_id, career in zip(season.player_ids, careers, strict=True):
        recent = career[-(MAX_BYTES // SHORTEST_ROW) :]
        player = players[player_id] = Player(matches=len(career) - len(recent))
        for i in recent.tolist():
            result = season.results[i]
            choices = encode_choices(vocabulary.numbers(result), vocabulary.indicators(vocabulary.choices(result)))
            player.remember(digest(result.match_id), encode_row(choices, steps(season.y[i]), steps(residual[i])))
            player.habits = with_result(player.habits, result, fit.config.habits)
    return players


_LEVEL_RIDGE = 3.0  # holds a player's level towards zero, with the weight of so many matches
_WEIGHT_RIDGE = 0.1


def compare(
    results: Iterable[MatchResult],
    field: str,
    values: tuple[str, str] | None = None,
    config: StyleConfig | None = None,
) -> Comparison:
    """How the weights differ between two values of a field: by default, the last two to appear.

    Both sets are fitted at once, with one level for each player, so a change in who plays is not taken for a change
    in the game.
    """
    results, config = list(results), config or StyleConfig()
    seen = Counter(filter(None, (_value(result, field) for result in results)))
    listed = ", ".join(list(seen)[:12])
    if len(seen) < 2:
        raise ValueError(f"a comparison needs two values of {field!r}, and the results have {listed or 'none'}")
    wanted = [_matching(value, seen) for value in values] if values else list(seen)[-2:]
    if wanted[0] == wanted[1] or not seen.keys() >= set(wanted):
        raise ValueError(f"name two different values of {field!r}, among {listed}")

    season = Season.of((result for result in results if _value(result, field) in wanted), config)
    later = np.array([_value(result, field) == wanted[1] for result in season.results])
    if later.all() or not later.any():
        raise ValueError(f"no result counts where {field} is {wanted[not later.any()]}")
    sides = [sparse.csr_array(season.x.multiply(side[:, None])) for side in (~later, later)]
    weights, covariance = _fit(season, sparse.hstack([*sides, _length_column(season, config)], format="csr"))
    features, usage = len(season.vocabulary), np.asarray((season.x != 0).mean(axis=0))

    def effects(side: int) -> Effects:
        own, used = slice(side * features, (side + 1) * features), np.asarray((sides[side] != 0).sum(axis=0)) > 0
        return Effects.of(0, 0, weights[own], covariance[own, own], usage * used, season.vocabulary)

    return Comparison(wanted[0], wanted[1], moves(effects(0), effects(1), season.vocabulary))


def _fit(season: Season, x: sparse.csr_array) -> tuple[Floats, Floats]:
    """Ridge regression with the players' levels eliminated: the weights and their covariance."""
    y, shrink = season.y - season.y.mean(), 1 / (np.bincount(season.player) + _LEVEL_RIDGE)
    players = sparse.csr_array((np.ones(len(y)), (season.player, np.arange(len(y)))))
    totals = players @ x
    absorbed = totals.T.multiply(shrink)
    inverse = np.linalg.inv((x.T @ x - absorbed @ totals).toarray() + _WEIGHT_RIDGE * np.eye(x.shape[1]))
    weights = inverse @ (x.T @ y - absorbed @ (players @ y))
    miss = y - x @ weights
    noise = miss @ (miss - (shrink * (players @ miss))[season.player]) / max(len(y) - x.shape[1], 1)
    return weights, inverse * noise


def _length_column(season: Season, config: StyleConfig) -> sparse.csr_array:
    """(M, 1) log lengths round their mean, and 0 where none is given."""
    lengths = np.ma.masked_invalid([log_length(result, config) for result in season.results])
    return sparse.csr_array(np.ma.filled(lengths - lengths.mean(), 0)[:, None])


def _value(result: MatchResult, field: str) -> str:
    value = cast(str | float | None, getattr(result, field) if field in ("mode", "map") else result.extras.get(field))
    return "" if value is None else value.strip().casefold() if isinstance(value, str) else f"{value:.15g}"


def _matching(value: str, seen: Counter[str]) -> str:
    """The value as the results give it: a patch that was sent as the number 1.0 is known as 1."""
    value = value.strip().casefold()
    try:
        return value if value in seen else f"{float(value):.15g}"
    except ValueError:
        return value
