"""The paper's algorithm 1: k-means, then sampling passes under a Dirichlet process prior."""

from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.paper.coefficients import Coefficients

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
