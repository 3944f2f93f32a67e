"""The batch method of Normoyle and Jensen, "Bayesian Clustering of Player Styles for Multiplayer Games" (2015).

`fit_paper` fits a regression for each player and clusters their coefficients. `warm_start` turns that fit into an
online model. `compare` fits the global weights under two values of a field, such as two patches.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from squadsense_models.records import MatchResult
from squadsense_models.styles.analysis import Comparison, Weight, label_weights, list_moves
from squadsense_models.styles.archetypes import update_habits
from squadsense_models.styles.births import MAX_STYLES, MIN_MEMBERS
from squadsense_models.styles.catalogue import Catalogue, StyleChange
from squadsense_models.styles.config import FieldCheck, Skip, StyleConfig, log_length, log_outcome, read_won
from squadsense_models.styles.features import (
    Floats,
    Ints,
    category_name,
    decode_rows,
    encode_row,
    robust_scale,
    to_steps,
)
from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.naming import StyleNamer
from squadsense_models.styles.player import DRAWS_KEPT, REPEAT_S, Player, sticky_and_hybrid
from squadsense_models.styles.reassign import recluster
from squadsense_models.styles.regression import OUTLIER, Contrasts
from squadsense_models.styles.winning import encode_outcome

__all__ = ["Cluster", "HeldOut", "Member", "PaperFit", "compare", "fit_paper", "warm_start"]

_PASSES = 10
_MAX_SCORE_Z = 8.0  # least squares would follow a score beyond this anywhere
_MAX_GRAM_BYTES = 4e9
_NEARLY_ALL = 0.9  # of a cluster's members, who must have played a choice that it is named for
_WARM_RESULTS = 20_000  # that a warm start's global fit is credited with, so that it can still move
_WARM_MATCHES = 700  # of each player, which is more than a window holds
_RECLUSTERED_AT_ONCE = 2000  # players
_LEVEL_RIDGE, _WEIGHT_RIDGE = 3.0, 0.1  # in a comparison: each holds towards zero with the weight of so many matches


class Season:
    """A finished set of results, as the paper's `x` (M, F) and `y` (M,)."""

    def __init__(self, results: Iterable[MatchResult], config: StyleConfig) -> None:
        self.results, y = _select_counted(results, config)
        """Those that count, each once, in the order given."""
        self.player_ids = {id_: j for j, id_ in enumerate(dict.fromkeys(each.player_id for each in self.results))}
        self.player = np.array([self.player_ids[each.player_id] for each in self.results])
        middle, spread = robust_scale(y)
        self.y = y.clip(middle - _MAX_SCORE_Z * spread, middle + _MAX_SCORE_Z * spread) if spread else y

        blank = Catalogue.start(config)
        uses = Counter(choice for each in self.results for choice in blank.vocabulary.choices(each))
        self.vocabulary = blank.vocabulary.with_choices(dict(uses.most_common()), config.vocabulary_limit)
        rows = b"".join(encode_row(self.vocabulary.encode(each)) for each in self.results)
        self.catalogue = blank.with_vocabulary(self.vocabulary).with_numbers_rescaled(rows)
        """It knows the columns and the scales of the numbers, and nothing else."""
        start, column, value, *_ = decode_rows(rows, self.catalogue.scales)
        self.x = sparse.csr_array((value.astype(float), column, start), (len(y), len(self.vocabulary)))
        self.usage = np.asarray((self.x != 0).mean(axis=0))
        self.lengths = np.array([log_length(each, config) for each in self.results])

    def careers(self, rows: Ints) -> list[Ints]:
        """Return each player's share of these rows, in their order."""
        counts = np.bincount(self.player[rows], minlength=len(self.player_ids))
        return np.split(rows[np.argsort(self.player[rows], kind="stable")], counts.cumsum()[:-1])


def _select_counted(results: Iterable[MatchResult], config: StyleConfig) -> tuple[list[MatchResult], Floats]:
    counted, check, lacking = dict[object, tuple[MatchResult, float]](), FieldCheck(config), False
    for result in results:
        check.observe(result)
        lacking |= (outcome := log_outcome(result, config)) is Skip.NO_OUTCOME
        if not isinstance(outcome, Skip):
            first, its_outcome = counted.setdefault((result.match_id, result.player_id), (result, outcome))
            if result.ts > first.ts + REPEAT_S and outcome != its_outcome:  # another match under the same id
                counted.setdefault((result.match_id, result.player_id, outcome), (result, outcome))
    if not counted:
        raise ValueError(
            f"no result has a number in the field {config.outcome!r}, which is set as the outcome"
            if lacking
            else f"no result counts: one must score over {config.min_score:g} and last over {config.min_duration_s:g} s"
        )
    return [result for result, _ in counted.values()], np.array([outcome for _, outcome in counted.values()])


class Coefficients:
    """The paper's equations 1 and 2, solved together: Y = X [β_global | β_player 1 | ... | β_player N].

    It is least squares on some rows, with a ridge on the players' coefficients. Eliminating each player's block leaves
    an F by F system for β_global, with S_j = λ (G_j + λ I)⁻¹:

        Σ S_j G_j β_global = Σ S_j X_jᵀY_j

    Attributes:
        shared: (F,) β_global
        own: (J, F) β_j
        gram: (J, F, F) X_jᵀX_j
        moment: (J, F) X_jᵀY_res, where Y_res = Y - X β_global
        squares: (J,) Y_resᵀY_res
    """

    def __init__(self, season: Season, rows: Ints, ridge: float) -> None:
        players, features = len(season.player_ids), len(season.vocabulary)
        if (size := 8 * players * features**2) > _MAX_GRAM_BYTES:
            raise ValueError(
                f"the batch method would need {size / 1e9:.0f} GB for {players:,} players and {features} features; "
                "fit a sample of the players, or use the online model, which has no such limit"
            )
        self.gram, self.moment = np.zeros((players, features, features)), np.zeros((players, features))
        # Every result has one mode, so the modes add up to the intercept; a trace of a ridge picks one solution.
        left, right, penalty = np.diag([1e-9, *[1e-3] * (features - 1)]), np.zeros(features), ridge * np.eye(features)
        for j, career in enumerate(season.careers(rows)):
            x = season.x[career].toarray()
            self.gram[j], self.moment[j] = x.T @ x, season.y[career] @ x
            shrink = ridge * np.linalg.inv(self.gram[j] + penalty)
            left += shrink @ self.gram[j]
            right += shrink @ self.moment[j]
        self.shared = np.asarray(np.linalg.solve(left, right), float)

        self.moment -= self.gram @ self.shared
        self.own = np.array([np.linalg.solve(self.gram[j] + penalty, self.moment[j]) for j in range(players)])
        residual = (season.y - season.x @ self.shared)[rows]
        self.squares, self.matches = np.bincount(season.player[rows], residual**2, players), len(rows)

    def squared_errors(self, j: int, centres: Floats) -> Floats:
        """Return (K,) Σ (Y_j - X_j β_k)² for player j and each of `centres` (K, F)."""
        return np.asarray(self.squares[j] + ((centres @ self.gram[j] - 2 * self.moment[j]) * centres).sum(axis=1))

    def rmse(self, weights: Floats) -> float:
        """Return the error in sample, with `weights` (J, F) in place of the players' own."""
        explained = np.sum((2 * self.moment - np.einsum("jfg,jg->jf", self.gram, weights)) * weights)
        return float(np.sqrt(max(self.squares.sum() - explained, 0) / self.matches))


class Clustering(NamedTuple):
    centres: Floats
    """(K, F)"""
    cluster: Ints
    """(J,) each player's row of `centres`."""
    draws: Ints
    """(J, 10) the cluster drawn in each pass, by a number that it keeps while it lasts."""
    rmse: list[float]
    """In sample: after k-means, then after each pass."""
    initial_clusters: int


def _cluster_players(coefficients: Coefficients, rng: np.random.Generator) -> Clustering:
    """Run the paper's algorithm 1: k-means, and then sampling passes under a Dirichlet process prior."""
    from sklearn.cluster import KMeans  # takes a second, which `compare` has no need to spend

    own, players = coefficients.own, len(coefficients.own)
    clusters = min(max(round(np.sqrt(players / 2)), 1), len(np.unique(own.round(9), axis=0)))
    k_means = KMeans(clusters, n_init=3, random_state=int(rng.integers(2**31)))
    serials, cluster, centres = _mean_by_cluster(own, k_means.fit_predict(own).astype(np.int64))
    initial, next_serial = len(centres), serials[-1] + 1
    mean, covariance = own.mean(axis=0), np.atleast_2d(np.cov(own.T, bias=True))
    rmse, draws = [coefficients.rmse(centres[cluster])], []

    for _ in range(_PASSES):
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
        serials, cluster, centres = _mean_by_cluster(own, draws[-1])
        rmse.append(coefficients.rmse(centres[cluster]))
    return Clustering(centres, cluster, np.column_stack(draws), rmse, initial)


def _mean_by_cluster(own: Floats, drawn: Ints) -> tuple[Ints, Ints, Floats]:
    """Return the numbers of the clusters that have members, each player's index among them, and the members' means."""
    serials, cluster, sizes = np.unique(drawn, return_inverse=True, return_counts=True)
    totals = np.zeros((len(serials), own.shape[1]))
    np.add.at(totals, cluster, own)
    return serials, cluster, totals / sizes[:, None]


@dataclass(frozen=True)
class HeldOut:
    """A row of the paper's hold-out table.

    Attributes:
        model: `mean`, `full` (each player's own coefficients) or `clustered` (their cluster's).
        rmse: Of the log score, on a tenth of each player's matches that the fit did not see.
        parameters: How many the model has.

    >>> from squadsense_models.styles import simulate_results
    >>> fit = fit_paper(simulate_results(players=20, results=2000, styles=2).results)
    >>> [row.model for row in fit.held_out]
    ['mean', 'full', 'clustered']
    """

    model: str
    rmse: float
    parameters: int


@dataclass(frozen=True)
class Cluster:
    """A cluster that the batch method found.

    Attributes:
        name: Made as a style's is, and different from every other cluster's.
        size: How many players it has.
        weights: The mean of their coefficients, each with its `kind` and `name`.

    >>> from squadsense_models.styles import simulate_results
    >>> fit = fit_paper(simulate_results(players=20, results=2000, styles=2).results)
    >>> sum(cluster.size for cluster in fit.clusters)
    20
    """

    name: str
    size: int
    weights: list[Weight]


@dataclass(frozen=True)
class Member:
    """Where the batch method put one player.

    Attributes:
        cluster: The name of their cluster after the last pass.
        sticky: Whether they were in one cluster in five of the ten passes, and are no hybrid.
        hybrid: Whether they were in two clusters in four passes each.
        visited: How many different clusters they were in.

    >>> from squadsense_models.styles import simulate_results
    >>> fit = fit_paper(simulate_results(players=20, results=2000, styles=2).results)
    >>> fit.members["p0"].cluster in {cluster.name for cluster in fit.clusters}
    True
    """

    cluster: str
    sticky: bool
    hybrid: bool
    visited: int


@dataclass(frozen=True)
class PaperFit:
    """All that `fit_paper` found.

    Attributes:
        clusters: Largest first.
        members: By player id.
        global_weights: The coefficients that all players share.
        held_out: From a second fit, to nine tenths of each player's matches. Empty if nobody has five.
        config: The settings that it was fitted with.

    >>> from squadsense_models.styles import simulate_results
    >>> fit = fit_paper(simulate_results(players=20, results=2000, styles=2).results)
    >>> len(fit.members), fit.global_weights[0].kind
    (20, 'intercept')
    """

    clusters: list[Cluster]
    members: dict[str, Member]
    global_weights: list[Weight]
    held_out: list[HeldOut]
    config: StyleConfig
    season: Season = field(repr=False)
    shared: Floats = field(repr=False)
    clustering: Clustering = field(repr=False)


def fit_paper(results: Iterable[MatchResult], config: StyleConfig | None = None, *, ridge: float = 10.0) -> PaperFit:
    """Cluster the players of a finished set of results, by the paper's method.

    Args:
        results: Those that do not count, and repeats, are passed over.
        config: Which results count, the outcome, the features and the seed.
        ridge: Holds each player's coefficients towards zero, with the weight of so many matches.

    Raises:
        ValueError: No result counts, the ridge is too small, or the fit would need over 4 GB.

    >>> from squadsense_models.styles import simulate_results
    >>> fit = fit_paper(simulate_results(players=20, results=2000, styles=2).results)
    >>> mean, full, clustered = fit.held_out
    >>> clustered.rmse < mean.rmse and clustered.parameters < full.parameters
    True
    """
    if not (math.isfinite(ridge) and ridge >= 1e-6):
        raise ValueError(f"the ridge must be 1e-6 or more, not {ridge}: most players have too few matches without one")
    config = config or StyleConfig()
    season, rng = Season(results, config), np.random.default_rng(config.seed)
    held_out = _score_held_out(season, ridge, rng)
    coefficients = Coefficients(season, np.arange(len(season.y)), ridge)
    clustering = _cluster_players(coefficients, rng)

    sizes, usage = np.bincount(clustering.cluster), season.usage
    noise, clusters = max(clustering.rmse[-1] ** 2, 1e-4), dict[int, Cluster]()
    for k in np.argsort(-sizes, kind="stable").tolist():
        played = (coefficients.gram.diagonal(axis1=1, axis2=2)[clustering.cluster == k] > 0).mean(axis=0)
        played *= played >= _NEARLY_ALL
        namer = StyleNamer(clustering.centres, k, season.vocabulary, usage, noise, played, sizes[k] / sizes.sum())
        name, _ = namer.choose_name({cluster.name for cluster in clusters.values()})
        clusters[k] = Cluster(name, int(sizes[k]), label_weights(clustering.centres[k], season.vocabulary))
    sticky, hybrid = sticky_and_hybrid(clustering.draws)
    members = {
        player_id: Member(clusters[clustering.cluster[j]].name, bool(sticky[j]), bool(hybrid[j]), len(set(draws)))
        for j, (player_id, draws) in enumerate(zip(season.player_ids, clustering.draws, strict=True))
    }
    shared = label_weights(coefficients.shared, season.vocabulary)
    return PaperFit(list(clusters.values()), members, shared, held_out, config, season, coefficients.shared, clustering)


def _score_held_out(season: Season, ridge: float, rng: np.random.Generator) -> list[HeldOut]:
    """Fit again without a random tenth of each player's rows, and forecast those."""
    careers = season.careers(rng.permutation(len(season.y)))
    if not len(test := np.concatenate([career[: (len(career) + 5) // 10] for career in careers])):
        return []
    train = np.delete(np.arange(len(season.y)), test)
    coefficients = Coefficients(season, train, ridge)
    centres, cluster, *_ = _cluster_players(coefficients, rng)
    x, y, player = season.x[test], season.y[test], season.player[test]
    used = coefficients.gram.diagonal(axis1=1, axis2=2) > 0  # a column of zeros is no parameter
    features = int(used.any(axis=0).sum())

    def rmse(weights: Floats) -> float:
        return float(np.sqrt(np.mean((y - x.multiply(coefficients.shared + weights[player]).sum(axis=1)) ** 2)))

    return [
        HeldOut("mean", float(np.sqrt(np.mean((y - season.y[train].mean()) ** 2))), 1),
        HeldOut("full", rmse(coefficients.own), int(used.sum()) + features),
        HeldOut("clustered", rmse(centres[cluster]), len(centres) * features),
    ]


def warm_start(fit: PaperFit) -> StyleModel:
    """Return an online model that carries on where the fit's results end.

    The fit's larger clusters become styles, and are reassigned until none is left to merge. The paper's method has no
    merges, so it finds many more clusters than the online model would keep.

    >>> from squadsense_models.styles import simulate_results
    >>> fit = fit_paper(simulate_results(players=20, results=2000, styles=2).results)
    >>> model = warm_start(fit)
    >>> len(model.players), len(model.styles())
    (20, 2)
    """
    season, recent, noise = fit.season, slice(-_WARM_RESULTS, None), max(fit.clustering.rmse[-1] ** 2, 1e-4)
    ts, residual = float(max(result.ts for result in season.results)), season.y - season.x @ fit.shared
    # The paper leaves out the effect of a match's length.
    modes = np.array([season.vocabulary.mode_column(result) for result in season.results])
    noises = np.full_like(residual[recent], noise)
    lengths = season.catalogue.lengths.updated(season.lengths[recent], modes[recent], residual[recent], noises)
    excess = lengths.excesses(season.lengths, modes)
    residual -= lengths.slope * excess
    catalogue = replace(_start_catalogue(fit, residual, ts), lengths=lengths)
    players = _make_players(fit, residual, excess)
    everyone, unchanged = list(players.values()), 0
    for _ in range(2 * MAX_STYLES):
        before = catalogue.keys.ids + catalogue.archetypes.keys.ids
        for first in range(0, len(everyone), _RECLUSTERED_AT_ONCE):
            catalogue = recluster(catalogue, everyone[first : first + _RECLUSTERED_AT_ONCE], fit.config, ts)
        unchanged = unchanged + 1 if catalogue.keys.ids + catalogue.archetypes.keys.ids == before else 0
        if unchanged == DRAWS_KEPT:
            break
    # Clusters that merged on the way were never anyone's style, so they have no place in the history.
    births = tuple(StyleChange(ts, "birth", id_, "") for id_ in catalogue.keys.ids)
    newborn = replace(catalogue, history=births, styles=tuple(replace(style, name="") for style in catalogue.styles))
    return StyleModel(fit.config, newborn.with_style_names(ts).with_trend_point(), players)


def _start_catalogue(fit: PaperFit, residual: Floats, ts: float) -> Catalogue:
    season, (centres, cluster, *_), blank = fit.season, fit.clustering, fit.season.catalogue
    x = season.x[-_WARM_RESULTS:].toarray()
    error = residual[-_WARM_RESULTS:] - (x * centres[cluster[season.player[-_WARM_RESULTS:]]]).sum(axis=1)
    variances = blank.variances.with_noise(x, error**2)
    precision = blank.regression.precision + x.T @ x / variances.noise
    regression = replace(blank.regression, weights=fit.shared, precision=precision)
    catalogue = replace(blank, regression=regression, variances=variances, results=len(season.y))
    sizes, level_variance = np.bincount(cluster), float(catalogue.mixture.level_variance[0])
    for k in np.argsort(-sizes, kind="stable")[:MAX_STYLES]:
        if sizes[k] >= MIN_MEMBERS:
            catalogue = catalogue.with_newborn(centres[k], level_variance, float(sizes[k] / sizes.sum()), ts)
    return catalogue


def _make_players(fit: PaperFit, residual: Floats, excess_length: Floats) -> dict[str, Player]:
    season, limit, players = fit.season, 2 * OUTLIER * fit.clustering.rmse[-1], {}
    residual = residual.clip(-limit, limit)
    for player_id, career in zip(season.player_ids, season.careers(np.arange(len(residual))), strict=True):
        player = players[player_id] = Player(matches=len(career[:-_WARM_MATCHES]))
        for i in career[-_WARM_MATCHES:].tolist():
            result = season.results[i]
            row = encode_row(season.vocabulary.encode(result), to_steps(season.y[i]), to_steps(residual[i]))
            player.add_row(result, row, encode_outcome(read_won(result), excess_length[i]))
            player.habits = update_habits(player.habits, result, fit.config.habits)
    return players


def compare(
    results: Iterable[MatchResult],
    field: str,
    values: tuple[str, str] | None = None,
    config: StyleConfig | None = None,
) -> Comparison:
    """Return how the global weights differ between two values of a field, such as two patches.

    Both sets are fitted at once, with one level for each player, so a change in who plays is not taken for a change
    in the game.

    Args:
        results: Those with neither value are passed over.
        field: `mode`, `map`, or an extra field of the results.
        values: The value before and the value after. By default, the last two to appear.
        config: Which results count, the outcome and the features.

    Raises:
        ValueError: The results do not have two such values, or none counts under one of them.

    >>> from squadsense_models.styles import simulate_results
    >>> results = simulate_results(players=20, results=3000, noise=0.3).results
    >>> for n, result in enumerate(results):
    ...     result.extras = {"patch": "1.4" if n < 1500 else "1.5"}
    ...     result.score *= 0.5 if n >= 1500 and "tank" in result.roles else 1
    >>> compare(results, "patch").moves[0].name
    'tank'
    """
    results, config = list(results), config or StyleConfig()
    seen = Counter(filter(None, (_field_value(result, field) for result in results)))
    listed = ", ".join(list(seen)[:12])
    if len(seen) < 2:
        raise ValueError(f"a comparison needs two values of {field!r}, and the results have {listed or 'none'}")
    wanted = [_match_value(value, seen) for value in values] if values else list(seen)[-2:]
    if wanted[0] == wanted[1] or not seen.keys() >= set(wanted):
        raise ValueError(f"name two different values of {field!r}, among {listed}")

    season = Season((result for result in results if _field_value(result, field) in wanted), config)
    later = np.array([_field_value(result, field) == wanted[1] for result in season.results])
    if later.all() or not later.any():
        raise ValueError(f"no result counts where {field} is {wanted[not later.any()]}")
    sides = [sparse.csr_array(season.x.multiply(side[:, None])) for side in (~later, later)]
    lengths = np.ma.masked_invalid(season.lengths)
    length_column = sparse.csr_array(np.ma.filled(lengths - lengths.mean(), 0)[:, None])
    weights, covariance = _fit_with_levels(season, sparse.hstack([*sides, length_column], format="csr"))
    features = len(season.vocabulary)

    def contrasts(side: int) -> Contrasts:
        own, used = slice(side * features, (side + 1) * features), np.asarray((sides[side] != 0).sum(axis=0)) > 0
        return Contrasts.of(0, 0, weights[own], covariance[own, own], season.usage * used, season.vocabulary)

    return Comparison(wanted[0], wanted[1], list_moves(contrasts(0), contrasts(1), season.vocabulary))


def _fit_with_levels(season: Season, x: sparse.csr_array) -> tuple[Floats, Floats]:
    """Return the weights and the covariance of a ridge regression, with the players' levels eliminated."""
    y, shrink = season.y - season.y.mean(), 1 / (np.bincount(season.player) + _LEVEL_RIDGE)
    players = sparse.csr_array((np.ones(len(y)), (season.player, np.arange(len(y)))))
    totals = players @ x
    absorbed = totals.T.multiply(shrink)
    inverse = np.linalg.inv((x.T @ x - absorbed @ totals).toarray() + _WEIGHT_RIDGE * np.eye(x.shape[1]))
    weights = inverse @ (x.T @ y - absorbed @ (players @ y))
    error = y - x @ weights
    noise = error @ (error - (shrink * (players @ error))[season.player]) / max(len(y) - x.shape[1], 1)
    return weights, inverse * noise


def _field_value(result: MatchResult, field: str) -> str:
    return category_name(getattr(result, field) if field in ("mode", "map") else result.extras.get(field))


def _match_value(value: str, seen: Counter[str]) -> str:
    """Return the value as the results give it: a patch that was sent as the number 1.0 is known as 1."""
    value = value.strip().casefold()
    try:
        return value if value in seen else f"{float(value):.15g}"
    except ValueError:
        return value
