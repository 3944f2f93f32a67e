from collections import defaultdict

import numpy as np
import pytest

from squadsense_models.styles import simulate_results


@pytest.fixture(scope="module")
def simulation():
    return simulate_results(players=200, results=20_000)


def test_results_have_the_papers_shape(simulation):
    results = simulation.results
    choices = {choice for r in results for choice in (*r.roles, r.mode, r.map)}
    assert (len({r.player_id for r in results}), 2 + len(choices)) == (200, 58)
    assert len({(r.match_id, r.player_id) for r in results}) == 20_000 > 4 * len({r.match_id for r in results})
    assert [r.ts for r in results] == sorted(r.ts for r in results)
    assert np.std(np.log([r.score for r in results]) - simulation.true_log_scores) == pytest.approx(0.78, abs=0.02)


def test_only_switchers_change_style_and_only_once(simulation):
    careers = defaultdict(list)
    for index, result in enumerate(simulation.results):
        if careers[result.player_id][-1:] != [simulation.true_styles[index]]:
            careers[result.player_id].append(simulation.true_styles[index])
    assert {p: tuple(styles) for p, styles in careers.items() if len(styles) > 1} == simulation.switchers != {}
    assert simulation.hybrids
    assert not simulation.hybrids.keys() & simulation.switchers.keys()


def test_the_seed_decides_everything():
    first, again, other = (simulate_results(players=5, results=50, seed=seed).results for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("settings", [{"players": 0}, {"results": 0}, {"noise": -1}, {"hybrids": 0.99}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ValueError, match="simulation"):
        simulate_results(**settings)
