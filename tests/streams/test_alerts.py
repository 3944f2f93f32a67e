from collections import Counter
from dataclasses import replace

import pytest

from squadsense.alerts import Situation, SquadAlerts, SquadRule
from squadsense.events.outputs import AlertEvent
from squadsense.settings import load_settings
from squadsense.stages.base import Batch, Options
from squadsense.stages.styles import StyleStage
from squadsense_models.formations import Squad
from squadsense_models.styles import StyleModel, simulate_results


def alerts_for(*stretches, **rules):
    """Each stretch is a label and the seconds that it is held for."""
    labels = [label for label, seconds in stretches for _ in range(seconds)]
    watch, enabled = SquadAlerts(labels[0], 0), load_settings(rules=rules).rules_of(SquadRule)
    squad = Squad("m1", None, "alpha")
    return [alert for ts, label in enumerate(labels) for alert in watch.observe(enabled, squad, label, ts)]


def story(*stretches, **rules):
    return [(alert.ts, alert.rule, alert.state) for alert in alerts_for(*stretches, **rules)]


def test_a_held_formation_fires_once_and_clears_when_it_changes():
    assert story(("wedge", 200), ("line", 5)) == [(30, "formation_held", "firing"), (200, "formation_held", "cleared")]


def test_a_formation_is_broken_only_if_it_had_been_held_and_the_squad_is_now_in_none():
    assert story(("wedge", 9), ("none", 7), ("line", 13), ("column", 15), ("none", 9), ("wedge", 1)) == [
        (50, "formation_broken", "firing"),
        (53, "formation_broken", "cleared"),
    ]


def test_a_lapse_of_a_few_seconds_breaks_nothing():
    assert story(("column", 20), ("none", 5), ("column", 20)) == []


@pytest.mark.parametrize(("seconds", "is_split", "fires"), [(15, False, True), (10, False, False), (15, True, False)])
def test_only_a_formation_that_most_of_the_squad_was_seen_to_keep_can_break(seconds, is_split, fires):
    rules, watch = load_settings().rules_of(SquadRule), SquadAlerts("none", -5)
    for ts in range(0, 40, 5):
        now = Situation(is_split=is_split, last_ts=ts - 5)
        watch.observe(rules, Squad("m1", None, "alpha"), "column" if ts < seconds else "none", ts, None, now)
    assert ("formation_broken" in watch.firing) == fires


def test_a_rule_for_squads_that_move_counts_from_when_they_set_off_and_clears_at_a_halt():
    rules = load_settings(rules={"bunched_up": {"moving": True}}).rules_of(SquadRule)
    watch, squad = SquadAlerts("cluster", 0), Squad("m1", None, "alpha")
    alerts = [
        a for ts in range(60) for a in watch.observe(rules, squad, "cluster", ts, None, Situation(moving=20 <= ts < 45))
    ]
    assert [(alert.ts, alert.state) for alert in alerts] == [(30, "firing"), (45, "cleared")]


def test_a_huddle_is_bunching_up_and_neither_held_nor_broken():
    assert story(("cluster", 40), ("none", 40)) == [(10, "bunched_up", "firing"), (40, "bunched_up", "cleared")]


def test_the_cool_down_holds_back_a_second_firing():
    assert [ts for ts, _, state in story(("cluster", 12), ("none", 1), ("cluster", 80)) if state == "firing"] == [
        10,
        70,
    ]


def test_a_studio_can_add_change_and_switch_off_rules():
    rules = {
        "bunched_up": {"enabled": False},
        "formation_held": {"seconds": 2},
        "ambush_ready": {"kind": "formation_held", "labels": ["line"], "seconds": 3, "severity": "critical"},
    }
    assert story(("line", 4), ("cluster", 20), **rules)[:2] == [
        (2, "formation_held", "firing"),
        (3, "ambush_ready", "firing"),
    ]
    assert all(rule != "bunched_up" for _, rule, _ in story(("cluster", 20), **rules))


def test_firing_and_clearing_have_their_own_ids_and_expiry():
    firing, cleared = alerts_for(("cluster", 20), ("none", 1))
    assert firing.id != cleared.id
    assert firing.subject == cleared.subject == {"match_id": "m1", "squad_id": "alpha"}
    assert (firing.expires_at, cleared.expires_at) == (40, 50)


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


@pytest.mark.parametrize("extra_looks", [{153}, set(range(150, 260))], ids=["one", "every tick"])
def test_an_extra_look_at_a_squad_that_waits_at_its_spawn_does_not_move_its_alert(extra_looks):
    rules = load_settings().rules_of(SquadRule)

    def fired_at(looks):
        alerts = SquadAlerts("cluster", 0.0)
        for n in range(400):
            now = Situation(place=complex(0, 1000 * (n >= 205)), last_ts=(n - 1) / 10)
            is_looked_at = n / 10 >= alerts.due or n in looks
            if is_looked_at and alerts.observe(rules, Squad("m1", "blue", "alpha"), "cluster", n / 10, None, now):
                return n / 10
        return None

    assert fired_at(extra_looks) == fired_at(set()) == 21
