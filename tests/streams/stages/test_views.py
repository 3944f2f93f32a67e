"""Live views are written only for matches that someone is watching."""

from concurrent.futures import ThreadPoolExecutor

from squadsense.store import matches
from squadsense.store.matches import WATCH_S, read_view
from tests.game import ambush, end, march


def views(b):
    return [key.rpartition(":")[2] for key in b.stored_keys() if ":view:" in key]


def latest_ts(b):
    return [stored.ts for stored in read_view(b.store, "m1").squads]


def test_a_first_read_answers_whole_from_the_checkpoint_with_no_worker_running(bench):
    b = bench("formations")
    b.process(ambush(seconds=45))
    b.wait()
    assert views(b) == []
    first = read_view(b.store, "m1")

    b.wait()
    assert views(b) == ["m1"]
    watched = read_view(b.store, "m1")
    assert sorted(first.squads, key=str) == sorted(watched.squads, key=str)
    assert first.battle == watched.battle
    assert first.battle.held
    assert any(stored.placement().slots for stored in first.squads)


def test_a_first_read_gets_the_latest_tick_from_a_worker_that_is_running(bench, monkeypatch):
    monkeypatch.setattr(matches, "FIRST_VIEW_S", 60)
    b = bench("formations")
    b.process(march("wedge", 0, 5))
    assert b.process(march("wedge", 5, 6)) == []
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(latest_ts, b)
        while not reading.done():
            b.process()
    assert reading.result() == [5.9]


def test_only_a_watched_match_has_a_view_and_it_does_not_wait_for_the_checkpoint(bench):
    b = bench("formations")
    b.process(march("wedge", 0, 5), march("line", 0, 5, match_id="m2"))
    assert latest_ts(b) == [4.9]
    for start in (5, 6):
        b.append(march("wedge", start, start + 1), march("line", start, start + 1, match_id="m2"))
        assert b.wait(0.5) == []
        assert (views(b), latest_ts(b)) == (["m1"], [start + 0.9])


def test_a_view_runs_out_unless_its_reader_comes_back(bench):
    b = bench("formations")
    b.process(march("wedge"))
    key = b.store.keys.view("m1")
    latest_ts(b)
    b.wait()
    b.store.redis.expire(key, WATCH_S // 3)
    b.append(march("wedge", 3, 4))
    b.wait()
    assert 0 < b.store.redis.ttl(key) <= WATCH_S // 3
    latest_ts(b)
    b.wait()
    assert b.store.redis.ttl(key) > WATCH_S / 2

    b.store.redis.delete(key)
    b.append(march("wedge", 4, 5))
    b.wait()
    assert views(b) == []


def test_a_view_does_not_go_stale_when_its_worker_changes(bench):
    b = bench("formations")
    b.process(march("wedge"))
    latest_ts(b)
    b.wait()
    b.worker = b.another_worker()
    b.process(march("wedge", 3, 4))
    latest_ts(b)
    b.wait()
    assert latest_ts(b) == [3.9]


def test_reading_a_match_that_is_over_or_unknown_leaves_nothing(bench):
    b = bench("formations")
    b.process(march("wedge"))
    latest_ts(b)
    b.process(end())
    assert latest_ts(b) == []
    assert not [key for key in b.stored_keys() if "view" in key]
