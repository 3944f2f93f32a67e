from dataclasses import replace

import numpy as np
import pytest

from squadsense.events import read_events
from squadsense_models.styles import Skip, StyleConfig, StyleModel
from squadsense_models.styles.paper import Coefficients, Season, fit_paper, warm_start
from tests.models.styles.lobby import Game, names, restarted, result, roster


@pytest.fixture(scope="module")
def fitted(season):
    return fit_paper(season)


def test_the_coefficients_solve_the_papers_whole_system():
    season = Season(Game().play(roster(each=2), 40), StyleConfig())
    found = Coefficients(season, np.arange(320), 10.0)

    x, features = season.x.toarray(), len(season.vocabulary)
    whole = np.hstack([x, *(x * (season.player == j)[:, None] for j in range(8))])
    penalty = np.diag([1e-6] * features + [10.0] * 8 * features)
    exact = np.linalg.solve(whole.T @ whole + penalty, whole.T @ season.y)
    assert found.own.ravel() == pytest.approx(exact[features:], abs=1e-3)
    assert found.rmse(found.own) == pytest.approx(np.sqrt(np.mean((season.y - whole @ exact) ** 2)), abs=1e-4)
    errors = (season.y - x @ (found.shared + found.own[0]))[season.player == 3]
    assert found.squared_errors(3, found.own[:1]) == pytest.approx([errors @ errors])


def test_clusters_begin_as_k_means_and_never_mix_styles(fitted):
    assert (fitted.clustering.initial_clusters, fitted.clustering.draws.shape) == (5, (60, 10))
    pairs = {(player_id.split("-")[0], member.cluster) for player_id, member in fitted.members.items()}
    assert len(pairs) == len({cluster.name for cluster in fitted.clusters}) == len(fitted.clusters)
    assert sum(member.sticky for member in fitted.members.values()) > 50


def test_the_hold_out_table_has_the_papers_three_models(fitted):
    mean, full, clustered = fitted.held_out
    assert (mean.parameters, full.parameters, clustered.parameters % 15) == (1, 15 + 60 * 15, 0)
    assert (mean.rmse, full.rmse, clustered.rmse) == pytest.approx((0.85, 0.54, 0.52), abs=0.05)
    assert clustered.parameters < full.parameters / 5


def test_a_fit_is_seeded_and_passes_over_repeats_and_short_matches(fitted, season):
    again = fit_paper([*season, *season[:500], result(duration_s=10)])
    assert (again.clusters, again.members, again.held_out) == (fitted.clusters, fitted.members, fitted.held_out)


def test_a_fit_tells_repeats_from_new_matches_under_an_old_id_as_the_online_model_does():
    sent = [(0, 900), (30, 950), (600, 900), (1200, 700), (1200, 700), (1800, 700), (2400, 800)]
    results = [result(ts=ts, score=score) for ts, score in sent]
    online = [each for each, said in zip(results, StyleModel().learn_many(results), strict=True) if said != Skip.REPEAT]
    assert Season(results, StyleConfig()).results == online == [results[0], results[3], results[6]]


def test_one_absurd_score_does_not_bend_the_fit(fitted, season):
    bent = fit_paper([replace(season[0], score=1e300, rank=1e300), *season[1:]])
    assert bent.shared[1:] == pytest.approx(fitted.shared[1:], abs=0.05)


def test_a_single_result_can_be_fitted_and_none_cannot():
    assert (fit_paper([result()]).held_out, len(warm_start(fit_paper([result()])).styles())) == ([], 1)
    with pytest.raises(ValueError, match="must score over 100"):
        fit_paper([result(score=5)])
    with pytest.raises(ValueError, match="'kills'"):
        fit_paper([result()], StyleConfig(outcome="kills"))


def test_a_warm_start_knows_everyone_from_its_first_result(fitted, season, game):
    model = restarted(warm_start(fitted))
    styles, more = names(model), game.play(roster(), 30)
    assert ([style.size for style in model.styles()], model.players["star-0"].matches) == ([15] * 4, 100)
    assert model.learn_one(season[0]) is Skip.REPEAT

    events = model.learn_many(more)
    assert len({(r.player_id.split("-")[0], e.style_id) for r, e in zip(more[:60], events, strict=False)}) == 4
    assert np.std([event.surprise for event in events[:300]]) == pytest.approx(1, abs=0.15)
    assert names(model) == styles


def test_on_real_results_the_clusters_forecast_as_well_as_the_full_model(real_data):
    mean, full, clustered = fit_paper(read_events([real_data / "cwl-bo4.jsonl.gz"])).held_out
    assert clustered.rmse < 1.01 * full.rmse < 0.6 * mean.rmse
