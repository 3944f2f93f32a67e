import pytest

from squadsense.records import Fetch
from squadsense.store.matches import live_matches, read_view
from tests.game import end, march, of_type, replay

QUICK = {"formation_held": {"seconds": 1}}


def in_round(round_, ticks):
    return [tick | {"round": round_} for tick in ticks]


def test_a_squad_that_stops_sending_is_forgotten_on_time_though_its_worker_changes(bench):
    b = bench("formations", rules=QUICK)
    b.process(march("wedge"))
    b.wait()
    b.worker = b.another_worker()
    assert b.wait(b.settings.idle_s - 2) == []
    assert live_matches(b.store) == ["m1"]

    assert [(event["rule"], event["state"]) for event in b.wait(2)] == [("formation_held", "cleared")]
    assert live_matches(b.store) == []
    assert not [key for key in b.stored_keys() if ":match:" in key or ":view:" in key]
    assert b.process(march("wedge", 3, 4))[0]["previous"] is None


def test_a_squad_whose_ticks_wait_in_kafka_is_not_idle(bench):
    b = bench("formations", rules=QUICK)
    b.process(march("wedge"))
    assert b.worker.process(Fetch([], {}), b.now + 3600, watermark=b.now) == []


def test_the_end_of_a_match_forgets_only_its_squads(bench):
    b = bench("formations", rules=QUICK)
    events = b.process(march("wedge") + march("line", match_id="m2"), end())

    assert [e["subject"]["match_id"] for e in of_type("alert", events) if e["state"] == "cleared"] == ["m1"]
    assert live_matches(b.store) == ["m2"]


def test_a_match_that_ends_and_begins_again_in_one_batch_keeps_none_of_its_old_squads(bench):
    b = bench("formations")
    b.process(march("wedge"))
    b.process(end(), march("line", squad_id="bravo"))
    b.worker = b.another_worker()
    b.process(march("line", 3, 4, squad_id="bravo"))
    b.wait()
    assert [live.squad.squad_id for live in read_view(b.store, "m1").squads] == ["bravo"]


def test_replay_ends_a_match_too():
    events = replay([*march("cluster", 0, 15), end(), *march("wedge", 15, 16)])
    assert [alert["state"] for alert in of_type("alert", events)] == ["firing", "cleared"]
    assert [event["previous"] for event in of_type("formation", events) if event["ts"] == 15] == [None]


@pytest.mark.parametrize("between", [[], [end(round=1)], [end()]], ids=["no end", "its end", "the match's end"])
def test_a_new_round_starts_afresh_whatever_its_clock_with_ids_of_its_own(bench, between):
    b = bench("formations", rules=QUICK)
    first = b.process(in_round(1, march("wedge")))
    b.wait()
    b.worker = b.another_worker()
    events = b.process(*between, in_round(2, march("wedge")))
    cleared, *second = [event for event in events if event["type"] != "end"]

    assert (cleared["state"], cleared["subject"]["round"]) == ("cleared", "1")
    assert [(e["ts"], e.get("label")) for e in second] == [(e["ts"], e.get("label")) for e in first]
    assert {event["round"] for event in of_type("formation", second)} == {"2"}
    assert not {event["id"] for event in first} & {event["id"] for event in second}


def test_a_last_tick_of_the_old_round_that_comes_after_the_new_has_begun_is_late(bench):
    b = bench("formations")
    b.process(in_round(1, march("wedge") + march("line", squad_id="bravo")), in_round(2, march("wedge")))
    assert b.process(in_round(1, march("line", 3, 3.1, squad_id="bravo") + march("wedge", 3, 3.1))) == []
    assert b.process(in_round(2, march("line", squad_id="bravo")))[0]["round"] == "2"


def test_a_file_that_has_one_squads_rounds_and_then_anothers_loses_none(bench):
    ticks = [t for squad in ("alpha", "bravo") for n in (1, 2) for t in in_round(n, march("wedge", squad_id=squad))]
    labelled = {(e["squad_id"], e["round"]) for e in bench("formations").process(ticks) if e["label"] == "wedge"}
    assert len(labelled) == 4


@pytest.mark.parametrize("wild_ts", [120, 1])
def test_one_tick_far_ahead_or_long_past_changes_no_label_and_clears_no_alert(bench, wild_ts):
    ticks = march("wedge", 0, 70) + march("line", 70, 80)
    disturbed = [*ticks[:690], ticks[10] | {"ts": wild_ts}, *ticks[690:]]
    assert bench("formations").process(disturbed) == bench("formations").process(ticks)


def test_a_squad_past_the_limit_is_rejected_and_the_others_go_on(bench):
    b = bench("formations", limits={"live_squads": 1})
    events = b.process([*march("wedge", 0, 1), march("line", squad_id="bravo")[0], *march("line", 1, 6)])

    (rejected,) = of_type("rejected", events)
    assert "live_squads" in rejected["reason"]
    assert of_type("formation", events)[-1]["label"] == "line"


def test_combat_finds_no_room_that_a_tick_earlier_in_its_batch_has_taken(bench):
    b = bench("formations", limits={"live_squads": 1})
    b.process(march("wedge"), {"type": "combat", "kind": "shot", "match_id": "m2", "ts": 1, "attacker": "a"})
    b.wait(4)
    assert live_matches(b.store) == ["m1"]


def test_a_damaged_match_is_named_and_starts_afresh(bench, caplog):
    b = bench("formations")
    b.process(march("wedge"))
    b.wait()
    b.store.redis.hset(b.store.keys.match("m1"), '["blue","alpha"]', b"damaged")

    assert b.process(march("wedge", 3, 6), worker=b.another_worker())[-1]["label"] == "wedge"
    assert [record.match_id for record in caplog.records] == ["m1"]


@pytest.mark.parametrize("fresh", ["squad_id", "team", "positions"])
def test_a_match_that_sends_ever_new_squads_is_held_to_its_limit_and_others_go_on(bench, fresh):
    b, tick = bench("formations", limits={"squads_per_match": 4}), march("wedge", match_id="flood")[0]
    position = {"type": "position", "match_id": "flood", "player_id": "p", "ts": 0, "x": 0, "z": 0}
    sent = {"squad_id": tick, "team": tick | {"squad_id": None}, "positions": position}[fresh]
    events = b.process([sent | {"team" if fresh == "team" else "squad_id": str(n)} for n in range(10)], march("wedge"))
    events += b.wait(10)  # positions wait a moment for any that are out of order
    reasons = [event["reason"] for event in of_type("rejected", events)]
    assert (len(reasons), all("limits.squads_per_match is 4" in reason for reason in reasons)) == (6, True)
    assert [event["label"] for event in events if event.get("match_id") == "m1"][-1] == "wedge"
