import random
from itertools import pairwise

import orjson
import pytest

from squadsense.events.outputs import to_json
from squadsense.settings import load_settings
from squadsense.stages.base import Batch
from squadsense.stages.formations import FormationStage
from squadsense_models.fights.tracker import hash_id
from squadsense_models.tactics import TacticModel
from tests.game import ambush, as_lines, end, of_type


def run_stage(events, cuts=(), tactics="on", **settings):
    """Return all the stage's outputs for some events, which it gets in batches."""
    settings = load_settings(tactics=tactics, device="cpu", **settings)
    stage, inputs = FormationStage(settings), settings.reader().events(as_lines(events))
    effects = [stage.process(Batch(inputs[a:b])) for a, b in pairwise([0, *cuts, len(inputs)])] + [stage.finish()]
    return [orjson.loads(to_json(output.event)) for each in effects for output in each.outputs]


def tactics_in(events, squad_id="alpha"):
    return [e for e in of_type("tactic", events) if e["squad_id"] == squad_id and e["label"] != "none"]


def labels_in(events):
    return [(event["label"], event["phase"]) for event in tactics_in(events)]


@pytest.mark.parametrize("hz", [0.2, 2, 60])
def test_an_ambush_is_told_before_its_first_shot_and_again_when_it_is_sprung(hz):
    waiting, sprung = tactics_in(run_stage(ambush(hz=hz)))
    assert (waiting["label"], waiting["phase"], sprung["label"], sprung["phase"]) == (
        "ambush",
        "set",
        "ambush",
        "sprung",
    )
    assert waiting["ts"] < 35 < 40 <= sprung["ts"] <= 45
    assert waiting["against"] == sprung["against"] == {"team": "red", "squad_id": "bravo"}


def test_first_fire_between_slow_ticks_does_not_wait_for_the_next():
    events = [event | {"ts": event["ts"] + 2} if "kind" in event else event for event in ambush(hz=0.2)]
    (sprung,) = tactics_in(run_stage(sorted(events, key=lambda event: event["ts"]), tactics="auto"))
    assert (sprung["phase"], 40 < sprung["ts"] < 45) == ("sprung", True)


def test_the_evidence_is_what_a_person_would_measure():
    waiting, _ = tactics_in(run_stage(ambush()))
    facts, apart = waiting["evidence"], abs(complex(30, 132 - (2.5 * waiting["ts"] - 10)))
    assert (facts["people"], facts["enemy_speed_m_s"]) == (5, 2.5)
    assert (facts["still_s"], facts["range_m"], facts["passes_at_m"]) == pytest.approx(
        (waiting["ts"], apart, 30), abs=3
    )


def test_the_default_alert_fires_while_the_ambush_is_set():
    events = run_stage(ambush())
    alerts = [(a["state"], a["ts"]) for a in of_type("alert", events) if a["rule"] == "ambush_set"]
    assert alerts == list(zip(("firing", "cleared"), (event["ts"] for event in tactics_in(events)), strict=True))


def test_an_alert_on_a_tactic_clears_when_the_match_ends():
    events = run_stage([*ambush(), end()], rules={"sprung": {"kind": "tactic", "phase": "sprung"}})
    assert [a["state"] for a in of_type("alert", events) if a["rule"] == "sprung"] == ["firing", "cleared"]


def test_auto_starts_at_the_first_combat_and_knows_what_went_before():
    (sprung,) = tactics_in(run_stage(ambush(), tactics="auto"))
    assert (sprung["phase"], sprung["evidence"]["still_s"] > 30) == ("sprung", True)


@pytest.mark.parametrize(("tactics", "seconds"), [("auto", 39), ("off", 55)])
def test_a_game_that_sends_no_combat_or_wants_no_tactics_hears_of_none(tactics, seconds):
    events = run_stage(ambush(seconds=seconds), tactics=tactics)
    assert (of_type("tactic", events), [e for e in events if e.get("rule") == "ambush_set"]) == ([], [])


def test_a_tactic_has_its_members_and_its_place():
    waiting, _ = tactics_in(run_stage(ambush()))
    assert (waiting["members"], waiting["at"]) == (["b0", "b1", "b2", "b3", "b4"], {"x": 30.4, "z": 132.0})


def test_spectators_set_no_ambush():
    watched = [event | {"team": "Spectator"} if event.get("team") == "blue" else event for event in ambush()]
    assert [event for event in run_stage(watched) if event["type"] in ("tactic", "fight")] == []


def test_a_fall_is_nobodys_fire():
    fall = {"type": "combat", "kind": "hit", "match_id": "m1", "ts": 5, "victim": "r1"}
    events = ambush()
    unknown, own = (run_stage([*events[:20], fall | {"attacker": by}, *events[20:]]) for by in (None, "r1"))
    assert unknown == own


def charge(wiped_out_at):
    """Blue runs at red, firing, and then turns back. Red's ticks simply stop when its last two are killed."""
    events = []
    for ts in range(45):
        about, z = {"match_id": "m1", "ts": ts}, 3 * min(ts, 40 - ts)
        blues, reds = ([{"id": f"{c}{n}", "x": 4 * n, "z": at} for n in (0, 1)] for c, at in (("b", z), ("r", 90)))
        events.append(about | {"team": "blue", "squad_id": "alpha", "units": blues})
        if ts <= wiped_out_at:
            events.append(about | {"team": "red", "squad_id": "bravo", "units": reds})
            kind = "kill" if ts == wiped_out_at else "hit"
            events += [about | {"type": "combat", "kind": kind, "attacker": f"b{n}", "victim": f"r{n}"} for n in (0, 1)]
    return events


def test_wiping_out_an_enemy_ends_the_assault_at_once_and_is_no_withdrawal():
    assert labels_in(run_stage(charge(wiped_out_at=99))) == [("assault", None), ("withdraw", None)]
    events = of_type("tactic", run_stage(charge(wiped_out_at=20)))
    assert ([event["label"] for event in events], events[-1]["ts"]) == (["assault", "none"], 20)


def test_the_dead_do_not_assault():
    swapped = [e | {"attacker": e["victim"], "victim": e["attacker"]} if "kind" in e else e for e in charge(12)]
    events = [e for e in swapped if e["ts"] <= 12 or e.get("team") != "blue"]
    events += [e for e in charge(99) if e["ts"] > 12 and e.get("team") == "red"]
    *_, last = of_type("tactic", run_stage(events))
    assert (last["label"], last["previous"], last["ts"], last["members"]) == ("none", "assault", 12, [])


def test_batches_leave_no_trace():
    events = ambush()
    whole = run_stage(events)
    assert run_stage(events, range(1, len(events))) == whole
    assert run_stage(events, sorted(random.Random(0).sample(range(len(events)), 9))) == whole


def test_a_slower_squad_and_late_fire_change_nothing():
    events = ambush()
    late = sorted(events, key=lambda e: e["ts"] + 0.9 * (e.get("team") == "red") + 0.7 * ("kind" in e))
    assert late != events
    assert of_type("tactic", run_stage(late)) == of_type("tactic", run_stage(events))


def test_a_squad_that_falls_silent_holds_nobody_up():
    gone = [
        tick | {"squad_id": "charlie", "units": [{"id": "c", "x": 5000, "z": 0}]} for tick in ambush(seconds=5)[::2]
    ]
    assert tactics_in(run_stage(sorted(ambush() + gone, key=lambda e: e["ts"]))) == tactics_in(run_stage(ambush()))


def test_one_tick_with_a_wild_time_changes_no_tactic():
    events = ambush()
    assert tactics_in(run_stage([*events[:100], events[100] | {"ts": 500}, *events[100:]])) == tactics_in(
        run_stage(events)
    )


def test_the_scale_of_the_fight_does_not_matter():
    def scaled(event, by):
        return event | {"units": [u | {"x": u["x"] * by, "z": u["z"] * by} for u in event.get("units", ())]}

    for by in (0.5, 2.5):
        events = [scaled(event, by) if "units" in event else event for event in ambush()]
        assert labels_in(run_stage(events)) == [("ambush", "set"), ("ambush", "sprung")]


def test_found_groups_have_tactics_too():
    events = run_stage([{name: value for name, value in e.items() if name != "squad_id"} for e in ambush()])
    assert [e["phase"] for e in of_type("tactic", events) if e["team"] == "blue"] == ["set", "sprung"]


def test_a_second_round_has_the_same_tactics_under_other_ids():
    events = tactics_in(run_stage([event | {"round": n} for n in (1, 2) for event in ambush()]))
    assert [(e["round"], e["phase"]) for e in events] == [("1", "set"), ("1", "sprung"), ("2", "set"), ("2", "sprung")]
    assert len({event["id"] for event in events}) == 4


def test_a_round_that_is_played_again_repeats_no_id_whichever_worker_has_it(bench):
    def play(shift):
        """Each tick is under an order, so that squads and units raise alerts too."""
        moved = (
            e | {"units": [u | {"x": u["x"] + shift} for u in e["units"]]} if "units" in e else e for e in ambush()
        )
        return [*(event | {"round": 1, "order": "wedge"} for event in moved), end(round="1")]

    b, first, again = bench("formations", tactics="on"), run_stage(play(0)), run_stage(play(0) + play(7))
    assert again[: len(first)] == first
    assert [event["type"] for event in again[len(first) :]] == [event["type"] for event in first]
    assert {event.get("rule", event["type"]) for event in first} >= {"tactic", "fight", "ambush_set", "out_of_position"}
    assert len({event["id"] for event in again}) == len(again)
    assert {event.get("subject", event)["round"] for event in again} == {"1"}
    emitted = b.process(play(0)) + b.process(play(7), worker=b.another_worker())
    assert {event["id"] for event in emitted if "id" in event} >= {event["id"] for event in again}


def test_each_new_worker_carries_on_from_the_stored_minute(bench):
    b, events, emitted = bench("formations", tactics="on"), ambush(), []
    for first in range(0, len(events), 37):
        emitted += b.process(events[first : first + 37], worker=b.another_worker())
        b.now += 2
    distinct = list({event["id"]: event for event in emitted}.values())  # the next worker sends the last outputs again
    assert of_type("tactic", distinct) == of_type("tactic", run_stage(events))


def test_the_end_of_a_match_leaves_no_minute_in_redis(bench):
    b = bench("formations", tactics="on")
    b.process(ambush())
    assert b.store.keys.battle("m1") in b.stored_keys()
    b.process(end())
    assert b.store.keys.battle("m1") not in b.stored_keys()


def test_an_erased_player_leaves_the_stored_minute(bench):
    b, key = bench("formations", tactics="on"), hash_id("b3").to_bytes(4, "little")

    def stored():
        return b"".join(b.store.redis.hvals(b.store.keys.battle("m1")))

    b.process(ambush())
    assert key in stored()
    b.append_message(b.topics.unit_erasure("b3", 0)._replace(first_arrived=b.now))
    b.wait()
    assert key not in stored()


def test_an_ambush_is_not_set_again_within_a_minute():
    def with_halt(event):
        """Red stops for a quarter of a minute, and walks on."""
        late = min(max(event["ts"] - 15, 0), 15) * 2.5 * (event.get("team") == "red")
        return event | {"units": [unit | {"z": unit["z"] - late - 40} for unit in event["units"]]}

    events = of_type("tactic", run_stage(list(map(with_halt, ambush(seconds=40)))))
    assert [event["label"] for event in events] == ["ambush", "none"]


def test_tactics_follow_a_clock_that_is_set_back():
    model, first = TacticModel(), [event for event in ambush(seconds=30) if event["team"] == "red"]
    model.observe_many(first)
    assert [c.phase for c in model.observe_many(ambush()) if c.label == "ambush"] == ["set", "sprung"]
