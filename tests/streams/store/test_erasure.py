"""What an erasure leaves in Redis, as a dump would show it."""

import inspect

import pytest

from squadsense.cli import state
from squadsense.events import Reader
from squadsense.records import RESENT
from squadsense.store import erasure
from squadsense.store.feeds import FIELD
from squadsense.store.matches import read_view
from squadsense.store.players import read_model
from squadsense_models.ticks import Order
from tests.game import ambush, as_lines, march, result


@pytest.fixture
def styles(bench):
    styles = bench("styles")
    styles.store.redis.config_set("rdbcompression", "no")  # so that a dump shows text as it is
    return styles


def erase(styles, player_id):
    styles.append_message(styles.topics.erasure(player_id))
    styles.process()
    styles.wait(5)


def naming(bench, text):
    return [key for key, value in bench.dump().items() if text in key or text.encode() in value]


def test_no_dump_has_the_id_though_the_indexes_have_expired(styles, monkeypatch):
    redis, keys = styles.store.redis, styles.store.keys
    monkeypatch.setattr(erasure, "OLDEST_FEEDS", 0)
    redis.xadd(keys.feed("long"), {FIELD: b'{"members": ["erase-me"]}'}, "5-0")
    redis.xadd(keys.feed("long"), {FIELD: b'{"sides": [{"members": ["erase-me"]}]}'}, "6-0")
    redis.xadd(keys.alerts, {FIELD: b'{"subject": {"unit_id": "erase-me"}}'})
    styles.process(result("long", "p2"), result("m1", "erase-me"), result("m1", "p2"), result(ts="erase-me"))
    assert keys.rejected in naming(styles, "erase-me")
    erase(styles, "erase-me")
    assert naming(styles, "erase-me") == []
    assert [(redis.xlen(feed), redis.ttl(feed) > 0) for feed in map(keys.feed, ("long", "m1"))] == [(1, True)] * 2
    assert redis.ttl(keys.erased("erase-me")) == -1


def test_no_dump_has_a_rejection_that_quoted_only_their_name(styles):
    styles.process(result(player_id="p7", score="Ada Eins"))
    assert styles.store.keys.rejected in naming(styles, "Ada Eins")
    erase(styles, "p7")
    assert naming(styles, "Ada Eins") == []


@pytest.mark.parametrize("player", ["b1", "r0"], ids=["alive", "dead"])
@pytest.mark.parametrize("form", ["ticks", "teams", "positions"])
def test_no_dump_has_the_id_or_name_of_a_leader_who_has_fought(bench, styles, form, player):
    def reshape(event):
        if "units" not in event:
            return [event]
        units = [unit | {"name": "erase-me too"} if unit["id"] == player else unit for unit in event.pop("units")]
        event |= {"order": {"formation": "line", "leader": player}} | ({"squad_id": None} if form == "teams" else {})
        if form == "positions":
            return [event | {"type": "position", "player_id": unit.pop("id")} | unit for unit in units]
        return [event | {"units": units}]

    b = bench("formations", tactics="on")
    events = [each for event in ambush(hz=1, seconds=47)[60:] for each in reshape(event)]
    b.process(as_lines(events).replace(b'"%b"' % player.encode(), b'"erase-me"'))
    read_view(b.store, "m1")
    b.wait(5)
    assert b.store.keys.match("m1") in naming(b, "erase-me too")
    b.append_message(b.topics.unit_erasure("erase-me", 0)._replace(first_arrived=b.now))
    b.wait()
    b.wait()
    assert naming(b, "erase-me") == []


def test_the_alerts_keep_their_ids_and_each_webhook_its_place(styles):
    redis, alerts = styles.store.redis, styles.store.keys.alerts
    subjects = ["erase-me", "a", "b", "c", "erase-me"]
    events = [b'{"subject": {"player_id": "%b"}}' % subject.encode() for subject in subjects]
    ids = [redis.xadd(alerts, {FIELD: event}, maxlen=4, approximate=False) for event in events]
    redis.xgroup_create(alerts, "hook", "0")
    redis.xreadgroup("hook", "gateway", {alerts: ">"}, count=2)
    redis.xack(alerts, "hook", ids[1])
    erase(styles, "erase-me")
    stream = redis.xinfo_stream(alerts)
    assert (naming(styles, "erase-me"), stream["entries-added"], stream["last-generated-id"]) == ([], 5, ids[4])
    for cursor, due in (("0", ids[2]), (">", ids[3])):
        assert [id_ for id_, _ in redis.xreadgroup("hook", "gateway", {alerts: cursor})[0][1]] == [due]


def test_only_a_snapshot_from_after_the_erasure_keeps_the_player_and_it_takes_the_marker_along(bench, styles, tmp_path):
    def run(command, name, worker, **flags):
        inspect.unwrap(command)(tmp_path / name, worker.settings, **flags)
        return set(read_model(worker.store, worker.settings).players)

    styles.process(result("m1", "erase-me"), result("m1", "p2"))
    run(state.export, "before", styles)
    erase(styles, "erase-me")
    styles.process(result("m2", "erase-me"))
    run(state.export, "after", styles)
    assert run(state.import_, "before", styles, replace=True) == {"p2"}
    elsewhere = bench("styles")
    assert run(state.import_, "after", elsewhere) == {"erase-me", "p2"}
    assert run(state.import_, "before", elsewhere, replace=True) == {"p2"}


def test_what_was_rejected_before_is_sent_again_without_them(bench, styles):
    formations, rejected_at = bench("formations", prefix=styles.settings.prefix), styles.now - 1
    erase(styles, "u1")

    def resend(worker, events, first_arrived):
        for message in worker.topics.pack(Reader().events(as_lines(events)), RESENT):
            worker.append_message(message._replace(first_arrived=first_arrived))
        return worker.process()

    results = [result(player_id="u1"), result(player_id="u2")]
    assert [event["player_id"] for event in resend(styles, results, rejected_at)] == ["u2"]
    assert resend(formations, march("line"), rejected_at)[0]["members"] == ["u0", "u2", "u3", "u4"]
    assert [event["player_id"] for event in resend(styles, results[:1], styles.now)] == ["u1"]


@pytest.mark.parametrize(("leader", "kept"), [("u1", None), ("u2", "u2")])
def test_an_order_that_is_sent_again_loses_only_an_erased_leader(styles, leader, kept):
    erase(styles, "u1")
    order = {"order": {"formation": "line", "spacing": 4, "leader": leader}}
    position = {"type": "position", "match_id": "m1", "player_id": "u2", "ts": 0, "x": 0, "z": 0}
    events = Reader().events(as_lines([march("line")[0] | order, position | order]))
    assert [event.order for event in erasure.without_erased(styles.store, events, 0)] == [
        Order("line", 4, leader=kept)
    ] * 2
