import random
from collections import Counter
from operator import itemgetter

import pytest

from squadsense.events.outputs import FightRow
from squadsense.settings import load_settings
from squadsense.stages.base import Batch
from squadsense.stages.formations import FormationStage
from squadsense_models.fights.forecast import WARN_AT
from squadsense_models.fights.tracker import Blow, FightTracker
from tests.game import ambush, as_lines, end, of_type
from tests.streams.stages.test_tactics import run_stage

SQUADS = {("blue", "alpha"): ["b0", "b1"], ("blue", "charlie"): ["b2", "b3"], ("red", "bravo"): ["r0", "r1", "r2"]}


def standoff(seconds, blows, hz=1, apart=40, squads_at=lambda ts: SQUADS):
    """Return the ticks of squads that stand still, with kills as (ts, attacker, victim) or hits. The dead drop out."""
    events = [
        {"type": "combat", "match_id": "m1", "ts": ts, "attacker": by, "victim": on, "kind": "hit" if hit else "kill"}
        for ts, by, on, *hit in blows
    ]
    died = {event["victim"]: event["ts"] for event in events if event["kind"] == "kill"}
    for ts in (step / hz for step in range(round(seconds * hz))):
        for (team, squad_id), ids in squads_at(ts).items():
            alive = [id_ for id_ in ids if ts < died.get(id_, seconds)]
            units = [{"id": id_, "x": 2 * int(id_[1]), "z": apart * (team == "red")} for id_ in alive]
            events.append({"match_id": "m1", "ts": ts, "team": team, "squad_id": squad_id, "units": units})
    return sorted(events, key=itemgetter("ts"))


def fights(events, phase="ended", **options):
    return [e for e in of_type("fight", run_stage(events, tactics="auto", **options)) if e["phase"] == phase]


def scores(events):
    return [{side["squad_id"]: side["lost"] for side in fight["sides"]} for fight in fights(events)]


@pytest.mark.parametrize(("hz", "apart"), [(0.2, 600), (10, 8)])
def test_a_fight_begins_at_its_first_hit_and_ends_once_it_is_quiet(hz, apart):
    events = standoff(110, [(5.5, "b0", "r0", "hit"), (9.5, "r0", "b0"), (20, "b1", "r0"), (30, "b1", "r1")], hz, apart)
    (began,), (ended,) = fights(events, "began"), fights(events)
    assert (began["ts"], began["at"], began["range_m"]) == (5.5, {"x": 0, "z": apart / 2}, apart)
    assert (began["first_blood"], began["fight_id"]) == (None, ended["fight_id"])
    assert ended["sides"] == [
        {"team": "blue", "squad_id": "alpha", "members": ["b0", "b1"], "lost": 1},
        {"team": "red", "squad_id": "bravo", "members": ["r0", "r1", "r2"], "lost": 2},
    ]
    assert (ended["first_blood"], ended["winner"], ended["start_ts"], ended["end_ts"]) == (1, 0, 5.5, 30)
    assert 90 < ended["ts"] <= 95


def test_a_fight_ends_when_a_side_is_wiped_out_and_that_side_has_not_won():
    (ended,) = fights(standoff(30, [(4, "b0", "r0"), (5, "b0", "r1"), (8, "r2", "b0"), (9.5, "r2", "b1")]))
    assert (ended["ts"], ended["winner"]) == (10, 1)


def test_falls_and_team_kills_are_in_no_fight():
    assert scores(standoff(9, [(2, None, "r0"), (3, "b0", "b2"), (4, "r1", "r1")])) == []


@pytest.mark.parametrize("last", [[], [end()], [end(round="1")]], ids=["input", "match", "round"])
def test_kills_after_the_last_tick_count_when_all_ends(last):
    events = standoff(5, [(4.5, "b0", "r0"), (40, "b0", "r1"), (200, "b0", "r2")])
    assert scores([*events, *last]) == [{"alpha": 0, "bravo": 2}, {"alpha": 0, "bravo": 1}]


@pytest.mark.parametrize("delay_s", [-1, 0, 5])
def test_a_kill_goes_to_the_squad_of_that_moment_whenever_it_arrives(delay_s):
    moved = SQUADS | {("blue", "alpha"): ["b1"], ("blue", "charlie"): ["b0", "b2", "b3"]}
    events = standoff(
        20, [(6.3, "b0", "r0"), (6.7, "b0", "r1")], 10, squads_at=lambda ts: moved if ts >= 6.5 else SQUADS
    )
    events.sort(key=lambda event: event["ts"] + delay_s * ("kind" in event))
    assert scores(events) == [{"alpha": 0, "bravo": 1}, {"charlie": 0, "bravo": 1}]


def test_a_player_who_leaves_a_squad_for_a_moment_is_back_in_it_at_once():
    moved = SQUADS | {("blue", "alpha"): ["b1"], ("blue", "charlie"): ["b0", "b2", "b3"]}
    events = standoff(20, [(6.5, "b0", "r0")], squads_at=lambda ts: moved if ts == 5 else SQUADS)
    assert scores(events) == [{"alpha": 0, "bravo": 1}]


def test_the_mine_of_the_dead_kills_for_their_squad():
    assert scores(standoff(99, [(2, "r0", "b0"), (50, "b0", "r0")])) == [{"alpha": 1, "bravo": 1}]


def test_a_kill_that_is_sent_twice_counts_once():
    events = standoff(20, [(4, "b0", "r0")])
    assert scores([*events, *(event for event in events if "kind" in event)]) == [{"alpha": 0, "bravo": 1}]


@pytest.mark.parametrize(("second_id", "lost"), [("k1", 1), ("k2", 2)])
def test_a_retry_is_known_by_its_event_id_even_with_a_later_time(second_id, lost):
    kill = {"type": "combat", "kind": "kill", "match_id": "m1", "attacker": "b0", "victim": "r0"}
    kills = [kill | {"ts": 4, "event_id": "k1"}, kill | {"ts": 11, "event_id": second_id}]
    assert scores(sorted([*standoff(20, []), *kills], key=itemgetter("ts"))) == [{"alpha": 0, "bravo": lost}]


def test_found_groups_fight():
    (ended,) = fights([{name: value for name, value in e.items() if name != "squad_id"} for e in ambush()])
    assert [(side["squad_id"], side["lost"]) for side in ended["sides"]] == [("blue-group-1", 0), ("red-group-1", 1)]


def approach():
    """Two squads walk up to each other, face to face, and red loses one at 40 m."""
    events = standoff(120, [(100.5, "b0", "r0")], squads_at=lambda ts: dict(list(SQUADS.items())[::2]))
    for event in events:
        side = 1 if event.get("team") == "red" else -1
        for unit in event.get("units", ()):
            unit |= {"z": side * max(20, 320 - 3 * event["ts"]), "yaw": 90 + 90 * side}
    return events


def test_a_fight_is_forecast_once_and_in_time():
    likely, began, ended = of_type("fight", run_stage(approach()))
    assert (likely["phase"], likely["within_s"], likely["sides"][0]["members"]) == ("likely", 60, ["b0", "b1"])
    assert likely["fight_id"] == began["fight_id"] == ended["fight_id"]
    assert 0 < began["ts"] - likely["ts"] <= 60
    assert WARN_AT <= likely["probability"] < 0.7


@pytest.mark.parametrize("comes_true", [True, False])
def test_a_forecast_is_scored_and_archived_with_what_happened(comes_true):
    settings = load_settings(tactics="on", device="cpu")
    events = [event for event in [*approach(), end()] if comes_true or "kind" not in event]
    effects = FormationStage(settings).process(Batch(settings.reader().events(as_lines(events))))
    (row,) = (row for _, row in effects.history if isinstance(row, FightRow) and row.phase == "likely")
    assert (row.came_true, row.kill_ts) == (comes_true, 100.5 if comes_true else None)
    assert [effects.counts["forecasts", name] for name in ("expected", "came_true")] == [row.probability, comes_true]


def test_a_late_kill_from_before_a_forecast_does_not_make_it_true():
    alpha, bravo = ("blue", "alpha"), ("red", "bravo")
    tracker = FightTracker(members=dict(SQUADS))
    assert list(tracker.warn(10, {alpha: 0, bravo: 40j}, 0.5))
    tracker.add_blow(Blow(9, "b0", "r0", is_kill=True))
    began, _, forecast = tracker.settle(70, lambda *_: None)
    assert (began.first_blood, forecast.came_true) == (0, False)


def test_rules_on_fights_fire_and_clear():
    rules = {"soon": {"probability": 0.3}, "sure": {"probability": 0.95}, "now": {}, "over": {"phase": "ended"}}
    events = run_stage(approach(), rules={name: rule | {"kind": "fight"} for name, rule in rules.items()})
    alerts = [alert for alert in of_type("alert", events) if alert["rule"] in rules]
    states = {name: [alert["state"] for alert in alerts if alert["rule"] == name] for name in rules}
    assert states == {"soon": ["firing", "cleared"], "sure": [], "now": ["firing", "cleared"], "over": ["firing"]}
    assert {alert["subject"]["fight_id"] for alert in alerts} == {of_type("fight", events)[0]["fight_id"]}


def melee(seed):
    """Return a long match of twelve squads, and its kills between enemies."""
    chance, blows = random.Random(seed), []
    squads = {("blue" if n % 2 else "red", f"s{n}"): [f"{chr(97 + n)}{k}" for k in range(3)] for n in range(12)}
    squad_of = {id_: squad for squad, ids in squads.items() for id_ in ids}
    for victim in chance.sample(sorted(squad_of), 30):
        blows.append((round(chance.uniform(1, 260), 1), chance.choice(sorted(squad_of)), victim))
    kills = Counter((squad_of[by][1], squad_of[on][1]) for _, by, on in blows if squad_of[by][0] != squad_of[on][0])
    return standoff(250, blows, 0.2, squads_at=lambda ts: squads), kills


@pytest.mark.parametrize("seed", range(3))
def test_every_kill_of_an_enemy_is_in_one_fight_wherever_batches_begin(seed):
    (events, kills), lost = melee(seed), Counter()
    for one, other in (fight["sides"] for fight in fights(events)):
        lost.update(
            {(one["squad_id"], other["squad_id"]): other["lost"], (other["squad_id"], one["squad_id"]): one["lost"]}
        )
    assert +lost == kills
    assert run_stage(events, range(7, len(events), 7)) == run_stage(events)


def test_each_new_worker_carries_on_the_fights(bench):
    b, events, emitted = bench("formations", tactics="on"), [*melee(0)[0], end()], []
    for first in range(0, len(events), 61):
        emitted += b.process(events[first : first + 61], worker=b.another_worker())
        b.now += 2
    distinct = list({event["id"]: event for event in emitted if "id" in event}.values())
    assert of_type("fight", distinct) == of_type("fight", run_stage(events))


def test_an_erased_player_leaves_the_stored_fights_and_their_events(bench):
    b = bench("formations", tactics="on")

    def stored():
        feed = b.store.redis.xrange(b.store.keys.feed("m1"))
        return b"".join([*b.store.redis.hvals(b.store.keys.battle("m1")), *(entry[b"event"] for _, entry in feed)])

    b.process(
        [
            event | {"units": [u | {"id": "leaver"} if u["id"] == "r1" else u for u in event["units"]]}
            if "units" in event
            else event
            for event in standoff(9, [(2, "b0", "r0"), (8, "b0", "leaver")])
        ]
    )
    assert b"leaver" in stored()
    b.append_message(b.topics.unit_erasure("leaver", 0)._replace(first_arrived=b.now))
    b.wait()
    assert b"leaver" not in stored()
    assert "leaver" not in str(b.process(end()))
