"""The compiled mathematics, against the equations of docs/styles.md written out with whole covariance matrices."""

import numba
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from squadsense_models.styles.features import Scales, Windows, decode_rows, encode_number, encode_row, to_steps
from squadsense_models.styles.membership import (
    PlayerStatistics,
    Pool,
    RandomEffects,
    StyleMixture,
    infer_constant_style,
    infer_styles,
)
from squadsense_models.styles.regression import FORM_SPANS

ROLES, MODES, MAPS, FEATURES = range(2, 7), range(7, 10), range(10, 18), 18
KIND_OF = np.repeat(np.arange(5), [1, 1, len(ROLES), len(MODES), len(MAPS)])


@numba.njit
def compiled_posterior(rows, count, mixture):
    return infer_constant_style(rows, 0, count, count + 1, mixture, -1)


class Reference:
    """A window whose rows each have a rank, one or two roles, a mode and a map, and one more row to forecast."""

    def __init__(self, styles, count, step=0.0):
        rng = np.random.default_rng(styles + count)
        self.centres, self.levels = rng.normal(0, 0.2, (styles, FEATURES)), rng.uniform(0.01, 0.3, styles)
        self.own = np.append(0, rng.uniform(0.02, 0.2, FEATURES - 1 + len(FORM_SPANS)))
        shares = rng.dirichlet(np.full(styles, 5))
        self.mixture = StyleMixture.of(
            self.centres, shares, self.levels, np.ones(styles), RandomEffects.of(self.own, KIND_OF)
        )

        def row(i):
            indicators = sorted({*rng.choice(ROLES, 2).tolist(), int(rng.choice(MODES)), int(rng.choice(MAPS))})
            residual = rng.normal(step * (i >= count - 23), 0.6)
            return encode_row(encode_number(1, rng.normal()) + bytes(indicators), 0, to_steps(residual))

        noise = np.array([0.4 if f == 0 else 1 + (f == MODES[0]) for f in range(FEATURES)])
        self.rows = decode_rows(b"".join(map(row, range(count + 1))), Scales(np.zeros(2), np.ones(2), noise))
        self.count, self.x, self.r = count, self.rows.dense(FEATURES), self.rows.residual[:count]
        self.window = Windows(self.rows, np.array([0]), np.array([count]))

    def covariance(self, level_variance):
        """Of equation 2, for the window and the next row."""
        age = self.count - np.arange(self.count + 1)
        z = np.column_stack([self.x, age[:, None] <= FORM_SPANS])
        return np.diag(self.rows.noise) + (z * self.own) @ z.T + level_variance

    def pair(self, a, b):
        """The log density of the window, and the mean and variance of the next residual."""
        c, mean = self.covariance((self.levels[a] + self.levels[b]) / 2), self.x @ self.centres[[a, b]].mean(axis=0)
        gain = np.linalg.solve(c[:-1, :-1], c[-1, :-1])
        density = multivariate_normal(mean[:-1], c[:-1, :-1]).logpdf(self.r)
        return density, mean[-1] + gain @ (self.r - mean[:-1]), c[-1, -1] - gain @ c[-1, :-1]

    @property
    def constant(self):
        return -np.log(2 * np.pi * self.rows.noise[:-1]).sum() / 2


@pytest.mark.parametrize(("styles", "count"), [(1, 1), (3, 7), (3, 60), (12, 60)])
def test_the_posterior_and_the_forecast_are_exact(styles, count):
    reference = Reference(styles, count)
    posterior = compiled_posterior(reference.rows, count, reference.mixture)

    density, mean, variance = np.array([reference.pair(a, b) for a, b in reference.mixture.pairs]).T
    joint = reference.mixture.log_prior + density
    assert np.exp(reference.mixture.log_prior).sum() == pytest.approx(1)
    assert posterior.evidence + reference.constant == pytest.approx(logsumexp(joint))
    assert posterior.probability == pytest.approx(np.exp(joint - logsumexp(joint)))
    assert posterior.mean == pytest.approx(mean)
    assert posterior.variance + reference.rows.noise[-1] == pytest.approx(variance)


def test_a_players_share_of_a_pool_is_exact():
    reference = Reference(1, 60)
    members = PlayerStatistics.of(reference.window, reference.mixture.effects)
    (centre,), (level_variance,), x = reference.centres, reference.levels, reference.x[:-1]
    fit, precision = (
        members.score(centre, level_variance),
        np.linalg.inv(reference.covariance(level_variance)[:-1, :-1]),
    )
    pool = members.pool(np.ones(1), level_variance, fit.level)

    assert pool.gram == pytest.approx(x.T @ precision @ x, abs=1e-4)
    assert pool.moment == pytest.approx(x.T @ precision @ reference.r, abs=1e-4)
    assert fit.gradient[0, :FEATURES] == pytest.approx(pool.moment - pool.gram @ centre, abs=1e-4)
    assert fit.log_likelihood[0] + reference.constant == pytest.approx(reference.pair(0, 0)[0])


@pytest.mark.parametrize(("step", "first"), [(0.0, 0), (4.0, 60 - 23)])
def test_a_window_is_cut_where_the_player_changed(step, first):
    reference = Reference(3, 60, step)
    starts, _ = infer_styles(reference.window, np.array([-1]), reference.mixture)
    assert starts.tolist() == [first]


def test_a_centre_is_fitted_even_if_rounding_has_left_the_gram_indefinite():
    pool = Pool(1.0, 1.0, np.diag([-2.0, 1.0]), np.ones(2), np.zeros(2), np.ones(2))
    assert pool.fit_centre(np.ones(2)) == pytest.approx([-1, 0.5])
    assert pool.occam_cost(np.zeros(2), np.ones(2)) == pytest.approx(np.log(2) / 2)
