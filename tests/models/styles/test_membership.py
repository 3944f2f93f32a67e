"""The compiled mathematics, against the equations of docs/styles.md written out with whole covariance matrices."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import dirichlet_multinomial, multinomial, multivariate_normal

from squadsense_models.styles import membership
from squadsense_models.styles.archetypes import pick_likelihood
from squadsense_models.styles.features import Scales, design, encode_choices, encode_row, read_rows, steps
from squadsense_models.styles.membership import Members
from squadsense_models.styles.player import Label, relabel, sticky_and_hybrid
from squadsense_models.styles.regression import FORM_SPANS

ROLES, MODES, MAPS, FEATURES = range(2, 7), range(7, 10), range(10, 18), 18


class Reference:
    """A window whose rows each have a rank, one or two roles, a mode and a map, and one more row to forecast."""

    def __init__(self, styles, count, step=0.0):
        rng = np.random.default_rng(styles + count)
        self.centres, self.levels = rng.normal(0, 0.2, (styles, FEATURES)), rng.uniform(0.01, 0.3, styles)
        self.own = np.append(0, rng.uniform(0.02, 0.2, FEATURES - 1 + len(FORM_SPANS)))
        shares = rng.dirichlet(np.full(styles, 5))
        self.mixture = membership.mixture(self.centres, shares, self.levels, self.own, np.ones(styles))

        def row(i):
            indicators = sorted({*rng.choice(ROLES, 2).tolist(), int(rng.choice(MODES)), int(rng.choice(MAPS))})
            residual = rng.normal(step * (i >= count - 23), 0.6)
            return encode_row(encode_choices([(1, rng.normal())], indicators), 0, steps(residual))

        noise = np.array([0.4 if f == 0 else 1 + (f == MODES[0]) for f in range(FEATURES)])
        self.rows = read_rows(b"".join(map(row, range(count + 1))), Scales(np.zeros(2), np.ones(2), noise))
        self.count, self.x, self.r = count, design(self.rows, FEATURES), self.rows.residual[:count]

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
    reference, pairs = Reference(styles, count), np.triu_indices(styles)
    belief = membership.posterior(reference.rows, 0, count, count + 1, reference.mixture, -1)

    density, mean, variance = np.array([reference.pair(a, b) for a, b in zip(*pairs, strict=True)]).T
    joint = reference.mixture.log_prior[pairs] + density
    assert np.exp(reference.mixture.log_prior[pairs]).sum() == pytest.approx(1)
    assert belief.evidence + reference.constant == pytest.approx(logsumexp(joint))
    assert belief.probability[pairs] == pytest.approx(np.exp(joint - logsumexp(joint)))
    assert belief.mean[pairs] == pytest.approx(mean)
    assert belief.variance[pairs] + reference.rows.noise[-1] == pytest.approx(variance)


def test_a_players_share_of_a_pool_is_exact():
    reference = Reference(1, 60)
    members = Members.of(reference.rows, np.array([0]), np.array([60]), reference.mixture.spread)
    (centre,), (level_variance,), x = reference.centres, reference.levels, reference.x[:-1]
    misfit, precision = (
        members.misfit(centre, level_variance),
        np.linalg.inv(reference.covariance(level_variance)[:-1, :-1]),
    )
    pool = members.pool(np.ones(1), level_variance, misfit.level)

    assert pool.gram == pytest.approx(x.T @ precision @ x, abs=1e-4)
    assert pool.moment == pytest.approx(x.T @ precision @ reference.r, abs=1e-4)
    assert misfit.pull[0, :FEATURES] == pytest.approx(pool.moment - pool.gram @ centre, abs=1e-4)
    assert misfit.log_likelihood[0] + reference.constant == pytest.approx(reference.pair(0, 0)[0])


@pytest.mark.parametrize(("step", "first"), [(0.0, 0), (4.0, 60 - 23)])
def test_a_window_is_cut_where_the_player_changed(step, first):
    reference = Reference(3, 60, step)
    assert membership.believe(reference.rows, 0, 60, 61, reference.mixture, -1).first == first


def test_picks_are_dirichlet_multinomial():
    picks, rates = np.array([7.0, 0, 2, 31]), np.array([0.5, 0.2, 0.05, 0.25])
    orders = multinomial.logpmf(picks, 40, [0.25] * 4) - 40 * np.log(0.25)
    found = pick_likelihood(picks[None], rates[None], np.array([10.0]))
    assert found[0, 0] + orders == pytest.approx(dirichlet_multinomial.logpmf(picks, 10 * rates, 40))


def test_a_label_that_is_pulled_to_and_fro_for_thousands_of_matches_changes_under_twenty_times():
    label, changes = Label(1), 0
    for _ in range(3000):
        shares = [0.0, 1.0] if label.key == 1 else [1.0, 0.0]
        label, before = relabel(label, 100, shares, [True, True], [1, 2], {1: 0, 2: 1}), label
        changes += label.key != before.key
    assert 10 < changes <= 20


def test_nobody_gets_a_label_whose_name_is_untrue_of_them():
    assert relabel(Label(), 100, [0.1, 0.9], [True, False], [1, 2], {1: 0, 2: 1}).key == 0
    assert relabel(Label(1), 100, [0.1, 0.9], [True, False], [1, 2], {1: 0, 2: 1}).key == 1


@pytest.mark.parametrize(
    ("draws", "sticky", "hybrid"),
    [
        ([1, 1, 1, 1, 1, 2, 3, 4, 5, 6], True, False),
        ([1, 1, 1, 1, 2, 2, 2, 3, 3, 3], False, False),
        ([1, 2, 1, 2, 1, 2, 1, 2, 3, 4], False, True),
        ([1, 1, 1, 1, 1, 1, 2, 2, 2, 2], False, True),
        ([-1, -1, -1, -1, -1, -1, 0, 0, 0, 0], False, False),
    ],
)
def test_sticky_and_hybrid_are_the_papers_but_never_both(draws, sticky, hybrid):
    assert [flags[0] for flags in sticky_and_hybrid(np.array([draws]))] == [sticky, hybrid]
