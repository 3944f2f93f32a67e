from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import pytest
from redis import RedisError

from squadsense.runtime.topics import partition_of
from squadsense.stages import styles
from squadsense.store import players
from squadsense.store.player_index import count_members, find_players, list_members
from squadsense.store.players import load_styles, read_win_rates
from squadsense.store.transaction import Conflict, Transaction
from squadsense_models.events.schema import EndEvent
from tests.game import of_type, result, season

STREAK = {"hot_streak": {"matches": 1, "surprise": -100, "cooldown_s": 0}}


def test_two_workers_keep_one_set_of_styles(bench):
    b, results = bench("styles", partitions=2), season(4000)
    workers = [b.worker, b.another_worker()]
    events = []
    for start in range(0, len(results), 200):
        b.append_results(results[start : start + 200])
        for n, worker in enumerate(workers):
            events += b.process(worker=worker, owned=[n])

    model, styled = load_styles(b.settings), of_type("style", events)
    assert {id_: player.matches for id_, player in model.players.items()} == Counter(e["player_id"] for e in styled)
    styles_on = [
        {model.profile(id_).style_id for id_ in model.players if partition_of(id_, 2) == n} - {None} for n in (0, 1)
    ]
    assert styles_on[0] & styles_on[1]
    assert sum(style.size for style in model.styles()) <= len(model.players)


def test_a_worker_that_loses_the_race_for_the_catalogue_reads_its_batch_again(bench, monkeypatch):
    b = bench("styles", partitions=2)
    b.append_results(season(400))
    process, raced = b.worker.stage.process, []

    def process_and_be_overtaken(batch):
        raced.extend([] if raced else b.process(worker=b.another_worker(), owned=[1]))
        return process(batch)

    monkeypatch.setattr(b.worker.stage, "process", process_and_be_overtaken)
    with pytest.raises(Conflict, match="catalogue"):
        b.process(owned=[0])
    events = of_type("style", b.process(owned=[0]) + raced)

    model = load_styles(b.settings)
    assert sum(player.matches for player in model.players.values()) == len(events) == len({e["id"] for e in events})
    assert model.health().results > max(map(len, b.log))


def test_a_repeat_sends_the_stored_output_until_that_expires(bench):
    b = bench("styles")
    first = b.process(result())
    assert b.process(result(score=9999)) == first

    (output,) = (key for key in b.stored_keys() if ":output:" in key)
    assert 0 < b.store.redis.ttl(output) <= 3600
    b.store.redis.delete(output)
    assert b.process(result()) == []
    assert load_styles(b.settings).players["p1"].matches == 1


def test_matches_under_one_id_have_events_of_their_own(bench):
    events = bench("styles").process(*(result(ts=900 * n, score=1000 + 300 * n) for n in range(3)))
    assert len({event["id"] for event in events}) == 3


@pytest.mark.parametrize("was_indexed", [True, False])
def test_a_survey_makes_the_index_agree_with_every_profile(bench, monkeypatch, was_indexed):
    monkeypatch.setattr(players, "PLAYERS_PER_SURVEY_PAGE", 7)
    b, results = bench("styles"), season(2000)
    early_leavers = {f"p{n}" for n in range(10)}
    kept = [r for n, r in enumerate(results) if n < 600 or r.player_id not in early_leavers]
    b.append_results(replace(r, name=f"Ann {r.player_id}", extras={"won": r.score % 2}) for r in kept)
    b.process()
    if not was_indexed:
        b.store.redis.delete(b.store.keys.player_index, b.store.keys.listings, b.store.keys.survey)
        b.worker = b.another_worker()
    b.store.redis.delete(b.store.keys.player("p3"))  # as an operator might
    for _ in range(10):
        b.wait(10)

    model = load_styles(b.settings)
    sizes = {s.style_id: s.size for s in model.styles()} | {a.archetype_id: a.size for a in model.archetypes()}
    assert count_members(b.store, sizes) == sizes
    assert all(list_members(b.store, id_, 1000) == sorted(model.members(id_)) for id_ in sizes)
    assert (read_win_rates(b.store), find_players(b.store, "ann p39", 5)[0]) == (model.win_rates(), ["p39"])


@pytest.mark.parametrize("redis_fails", [False, True])
def test_a_survey_ends_though_its_worker_keeps_losing_its_leases(bench, monkeypatch, redis_fails):
    bench("styles").store.redis.flushdb()  # or its scan would also page through the keys of earlier tests
    b, ids = bench("styles"), [f"p{n}" for n in range(6)]
    b.process(*(result(player_id=id_) for id_ in ids))
    b.store.redis.delete(b.store.keys.player_index, b.store.keys.listings, b.store.keys.survey)
    monkeypatch.setattr(players, "PLAYERS_PER_SURVEY_PAGE", 2)
    monkeypatch.setattr(styles, "_SURVEY_SLICE_S", 0)
    stage = styles.StyleStage(b.settings)

    def take_a_step():
        stage.release(lambda _: True)
        stage.restore(lambda _: True, b.store, 0)
        stage.show(Transaction(b.store), 0)

    if redis_fails:
        with patch.object(players, "add_to_index", side_effect=RedisError), pytest.raises(RedisError):
            take_a_step()
    for _ in range(10):
        take_a_step()
    assert (find_players(b.store, "p", 9)[0], read_win_rates(b.store)) == (ids, [])


def test_a_survey_that_a_later_one_overtakes_does_not_store_its_win_rates(bench):
    b = bench("styles")
    b.process(result("m1", won=True))
    slow = players.survey_players(b.store, players.ModelReader(b.store, b.settings.styles), afresh=True)
    next(slow), next(slow)
    b.process(result("m2", won=False))
    b.wait(10)
    list(slow)
    assert {(each.results, each.wins) for each in read_win_rates(b.store)} == {(2, 1)}


def test_a_result_without_the_outcome_is_rejected_by_name(bench):
    b = bench("styles", styles={"outcome": "kills"})
    rejected, styled = b.process(result(), result("m2", kills=12))
    assert (rejected["type"], rejected["field"], styled["type"]) == ("rejected", "kills", "style")


def test_memory_holds_only_the_players_who_await_reassignment(bench):
    b = bench("styles", styles={"reassign_every": 50})
    b.process(*(result(player_id=f"p{n}") for n in range(500)))
    assert len(b.worker.stage.model.players) < 50
    assert len(load_styles(b.settings).players) == 500


def test_a_damaged_player_is_set_aside_and_named_and_the_rest_go_on(bench, caplog):
    b = bench("styles")
    b.process(result("m1", "p1"), result("m1", "p2"))
    b.wait()
    key = b.store.keys.player("p1")
    b.store.redis.set(key, b"not a player")

    assert len(b.process(result("m2", "p1"), result("m2", "p2"), worker=b.another_worker())) == 2
    assert {id_: player.matches for id_, player in load_styles(b.settings).players.items()} == {"p1": 1, "p2": 2}
    assert [record.key for record in caplog.records] == [b.store.keys.set_aside(key)]
    assert b.store.redis.get(b.store.keys.set_aside(key)) == b"not a player"


def test_erasure_leaves_no_trace_in_redis_even_of_the_same_batch_or_of_a_damaged_record(bench):
    b = bench("styles", rules=STREAK)
    b.store.redis.set(b.store.keys.player("erase-me"), b"not a player")
    b.process(result("m1", "erase-me", name="erase-me Smith"), result("m1", "p2"))
    b.append(result("m2", "erase-me", name="Mr erase-me"), result("m2", "erase-me", ts=9000, score=999))
    b.append_message(b.topics.erasure("erase-me"))
    b.process()
    b.wait()

    read = {b"string": "GET", b"hash": "HGETALL", b"set": "SMEMBERS", b"zset": "ZRANGE 0 -1", b"stream": "XRANGE - +"}
    everything = ""
    for key in b.stored_keys():
        command, *arguments = read[b.store.redis.type(key)].split()
        everything += key + repr(b.store.redis.execute_command(command, key, *arguments))
    assert "p2" in everything
    assert ("erase-me" in everything, "smith" in everything.lower()) == (False, False)


def test_a_result_after_an_erasure_in_the_same_batch_starts_afresh_and_can_be_erased_in_turn(bench):
    b = bench("styles")
    b.append(result("m1"), result("m2"))
    b.append_message(b.topics.erasure("p1"))
    b.process(result("m3"))
    assert (load_styles(b.settings).players["p1"].matches, find_players(b.store, "p1", 5)[0]) == (1, ["p1"])

    b.append_message(b.topics.erasure("p1"))
    b.process()
    assert [b.store.redis.xlen(b.store.keys.feed(f"m{n}")) for n in (1, 2, 3)] == [0, 0, 0]


def test_a_stray_result_from_before_an_erasure_does_not_undo_it(bench):
    b = bench("styles", partitions=2)
    home = partition_of("p1", 2)

    def passed_on(match_id):
        b.append(result(match_id), partition=1 - home)
        b.process()
        (message,) = b.messages
        b.now += 1
        return message

    early = passed_on("m1")
    b.append_message(b.topics.erasure("p1"), home)
    for _ in range(2):
        b.append_message(early, home)
        b.process()
    assert not load_styles(b.settings).players

    b.now += 1
    b.append_message(passed_on("m2"), home)
    b.process()
    assert load_styles(b.settings).players["p1"].matches == 1


def test_a_players_alert_clears_when_its_match_ends_under_another_worker_but_not_with_a_round(bench):
    b = bench("styles", rules=STREAK)
    (firing,) = of_type("alert", b.process(result()))
    b.append_message(b.topics.end_marker(EndEvent("m1", round="1"), "matches"))
    assert b.wait() == []

    b.append_message(b.topics.end_marker(EndEvent("m1"), "matches"))
    (cleared,) = b.process(worker=b.another_worker())
    assert (cleared["state"], cleared["subject"]) == ("cleared", firing["subject"])
    assert not b.store.redis.exists(b.store.keys.firing)


def test_a_players_alert_clears_with_idleness_or_their_next_result(bench):
    b = bench("styles", rules=STREAK)
    b.process(result(), result(player_id="p2"))
    alerts = of_type("alert", b.process(result("m2")))
    assert [(a["state"], a["subject"]["player_id"]) for a in alerts] == [("cleared", "p1")]

    b.wait()
    alerts = b.wait(b.settings.idle_s, worker=b.another_worker())
    assert [(a["state"], a["subject"]["player_id"]) for a in alerts] == [("cleared", "p2")]
