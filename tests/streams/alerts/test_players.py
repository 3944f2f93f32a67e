from collections import Counter
from dataclasses import replace

import pytest

from squadsense.events.outgoing import AlertEvent
from squadsense.settings import load_settings
from squadsense.stages.contract import Batch, Options
from squadsense.stages.styles import StyleStage
from squadsense_models.styles import StyleModel, simulate_results


def firing(results, rule):
    model = StyleModel()
    events = [
        output.event for output in StyleStage(load_settings(), Options(styles=model)).process(Batch(results)).outputs
    ]
    return model, [e for e in events if isinstance(e, AlertEvent) and (e.rule, e.state) == (rule, "firing")]


@pytest.fixture(scope="module")
def season():
    return simulate_results(players=100, results=30_000, styles=4, switchers=0.15, hybrids=0, strength=1.5)


def test_a_change_of_style_is_told_of_those_who_switched_and_seldom_of_others(season):
    _, alerts = firing(season.results, "style_changed")
    told = {alert.subject["player_id"] for alert in alerts}
    assert len(told & season.switchers.keys()) >= len(season.switchers) / 2
    assert len(told - season.switchers.keys()) <= 10


def test_each_style_is_announced_once(season):
    model, alerts = firing(season.results, "new_style")
    born = [change.style_id for change in model.history() if change.kind == "birth"]
    assert len(born) > 1
    assert Counter(alert.subject["style_id"] for alert in alerts) == Counter(born)


def test_a_run_of_high_scores_fires_once_at_its_third_match(season):
    past = season.results[:5000]
    last = past[-1]
    run = [replace(last, match_id=f"run-{n}", ts=last.ts + 4000 * n, score=1e6, duration_s=None) for n in range(1, 6)]
    _, alerts = firing(past + run, "hot_streak")
    assert [a.subject["match_id"] for a in alerts if a.subject["match_id"].startswith("run")] == ["run-3"]
