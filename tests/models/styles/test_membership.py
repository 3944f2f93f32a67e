import numpy as np
import pytest
from scipy.stats import multivariate_normal

from squadsense_models.styles import membership
from squadsense_models.styles.rows import Scales, design, encode_row, read_rows, steps
from squadsense_models.styles.standing import sticky_and_hybrid
from squadsense_models.styles.verdicts import weigh


@pytest.mark.parametrize("styles", [3, 20])
def test_the_filter_agrees_with_the_normal_density_written_out_in_full(styles):
    rng, features, count, noise = np.random.default_rng(0), 6, 30, 0.4
    window = b"".join(
        encode_row(bytes([rng.integers(1, features)]), 0, steps(rng.normal(0, 0.7))) for _ in range(count)
    )
    rows = read_rows(window, Scales(np.zeros(1), np.zeros(1), np.array([noise, 1, 1, 1, 1, 1])))
    centres, levels = rng.normal(0, 0.2, (styles, features)), rng.uniform(0.01, 0.1, styles)
    own = np.array([0, *[0.05] * 5])
    mixture = membership.mixture(centres, rng.dirichlet(np.full(styles, 5)), levels, own, np.ones(styles))

    verdicts = weigh(rows, np.array([0]), np.array([count]), np.array([-1]), mixture, may_change=False)

    x, exact = design(rows, features), np.zeros((styles, styles))
    for a, b in zip(*np.triu_indices(styles), strict=True):
        covariance = noise * np.eye(count) + (x * own) @ x.T + (levels[a] + levels[b]) / 2
        density = multivariate_normal(x @ (centres[a] + centres[b]) / 2, covariance).pdf(rows.residual)
        exact[a, b] = np.exp(mixture.log_prior[a, b]) * density
    assert np.exp(np.triu(mixture.log_prior))[np.triu_indices(styles)].sum() == pytest.approx(1)
    assert verdicts.probability[0] == pytest.approx(exact / exact.sum(), rel=0.05)


@pytest.mark.parametrize(
    ("draws", "sticky", "hybrid"),
    [
        ([1, 1, 1, 1, 1, 2, 3, 4, 5, 6], True, False),
        ([1, 1, 1, 1, 2, 2, 2, 3, 3, 3], False, False),
        ([1, 2, 1, 2, 1, 2, 1, 2, 3, 4], False, True),
        ([1, 1, 1, 1, 1, 1, 2, 2, 2, 2], True, True),
        ([-1, -1, -1, -1, -1, -1, 0, 0, 0, 0], False, False),
    ],
)
def test_sticky_and_hybrid_are_the_papers(draws, sticky, hybrid):
    assert [flags[0] for flags in sticky_and_hybrid(np.array([draws]))] == [sticky, hybrid]
