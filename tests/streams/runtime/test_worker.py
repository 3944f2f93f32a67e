import random

import pytest
from redis import ConnectionError

from squadsense.errors import Unavailable
from squadsense.events import encode
from squadsense.records import ERASURE
from squadsense.runtime.topics import partition_of
from squadsense.runtime.worker import CHECKPOINT_S
from squadsense.store.feeds import FIELD
from squadsense.store.players import load_styles
from squadsense.store.reports import lost_at, records_lost
from squadsense.store.transaction import Conflict, Transaction
from tests.game import battles, from_lines, march, of_type, replay, result, season


def matches_played(bench, player_id="p1"):
    return load_styles(bench.settings).players[player_id].matches


def test_a_bad_record_is_rejected_and_its_neighbours_are_processed(bench):
    b = bench("styles")
    b.append(result(), b"\xff not json", b"", [result(player_id="p2"), {"score": 1}, result(player_id="p3")])
    b.append(b"[]", kind=ERASURE)
    events = b.process()

    assert [event["player_id"] for event in of_type("style", events)] == ["p1", "p2", "p3"]
    rejected = of_type("rejected", events)
    assert [(e["source"]["offset"], e["source"]["index"]) for e in rejected] == [(1, 0), (2, 0), (3, 1), (4, 0)]
    assert (rejected[2]["field"], rejected[2]["original"]) == ("match_id", '{"score":1}')


def test_outputs_that_were_written_but_not_sent_are_sent_by_the_next_owner(bench):
    b = bench("styles")
    b.append_results(season(50))
    unsent = b.process(sent=False)

    assert b.process(worker=b.another_worker()) == unsent
    assert sum(player.matches for player in load_styles(b.settings).players.values()) == len(of_type("style", unsent))


def test_outputs_that_were_sent_are_not_sent_again_after_a_quiet_moment(bench):
    b = bench("styles")
    assert b.process(result())
    b.wait()
    assert b.process(worker=b.another_worker()) == []


@pytest.mark.parametrize("seed", range(3))
def test_crashes_between_checkpoints_change_no_event_and_double_none_in_a_feed(bench, seed):
    b, chance = bench("formations", partitions=2, rules={"formation_held": {"seconds": 3}}), random.Random(seed)
    ticks = sorted(battles(matches=4, seconds=40), key=lambda tick: tick.ts)
    lines = [(tick.squad.match_id, encode(tick)) for tick in ticks]
    for _ in range(6):
        match_id = f"battle-{chance.randrange(4)}"
        lines.insert(chance.randrange(len(lines)), (match_id, b'{"type":"end","match_id":"%b"}' % match_id.encode()))
        lines.insert(chance.randrange(len(lines)), (match_id, b"not json"))

    events, crashes_with_records_to_read_again = [], 0
    for start in range(0, len(lines), 40):
        for match_id, line in lines[start : start + 40]:
            b.append(line, kind=b"clean", partition=partition_of(match_id, 2))
        if chance.random() < 0.2:
            crashes_with_records_to_read_again += any(
                c.position.offset < c.announced for c in b.worker.checkpoints.values()
            )
            b.worker = b.another_worker()
        events += b.wait(0.25)

    calm = bench("formations", partitions=2, rules={"formation_held": {"seconds": 3}})
    calm.log, calm.worker.topic = b.log, b.worker.topic
    assert crashes_with_records_to_read_again > 5
    assert {e["id"]: e for e in events} == {e["id"]: e for e in calm.process()}
    for key in (b.store.keys.rejected, *map(b.store.keys.feed, {match_id for match_id, _ in lines})):
        ids = [from_lines(entry[FIELD])[0]["id"] for _, entry in b.store.redis.xrange(key)]
        assert len(ids) == len(set(ids)) > 0


def test_a_quiet_squad_waits_for_the_checkpoint(bench):
    b = bench("formations")
    b.process(march("wedge", 0, 5))
    stored = b.store.redis.hgetall(b.store.keys.match("m1"))

    b.append(march("wedge", 5, 6))
    assert b.wait(0.5) == []
    assert b.store.redis.hgetall(b.store.keys.match("m1")) == stored

    b.wait(CHECKPOINT_S)
    assert b.store.redis.hgetall(b.store.keys.match("m1")) != stored
    assert b.worker.checkpoints[0].position.offset == 2


def test_a_rebalance_reloads_only_the_partitions_that_moved(bench):
    b = bench("formations", partitions=2)
    ours, theirs = (next(f"m{n}" for n in range(99) if partition_of(f"m{n}", 2) == p) for p in (0, 1))
    b.append(march("wedge", match_id=ours), partition=0)
    b.append(march("line", match_id=theirs), partition=1)
    b.process()

    b.store.redis.delete(b.store.keys.match(ours))  # a reload would find nothing
    b.assign(b.worker, [0])
    b.assign(other := b.another_worker(), [1])
    b.append(march("wedge", 3, 5, match_id=ours), partition=0)
    b.append(march("line", 3, 5, match_id=theirs), partition=1)

    assert b.process() == b.process(worker=other) == []
    assert (b.worker.checkpoints[0].epoch, other.checkpoints[1].epoch) == (1, 2)


def test_a_topic_that_was_made_again_is_read_from_its_start(bench):
    b = bench("styles")
    b.process(result("m1"), result("m2"))
    b.make_topic(1)
    b.append(result("m3"), result("m4"), result("m5"))
    b.assign(b.worker)
    assert [event["match_id"] for event in b.process()] == ["m3", "m4", "m5"]


def test_a_redis_restored_from_an_older_copy_is_noticed_while_idle_and_catches_up(bench):
    b = bench("styles")
    b.process(result("m0"))
    older = b.dump()
    b.process(*(result(f"m{n}") for n in range(1, 300)))

    b.load(older)
    with pytest.raises(Conflict):
        b.wait()
    b.process()
    assert matches_played(b) == 300


def test_a_stale_worker_can_neither_write_nor_take_the_partition_back_with_what_it_saw(bench):
    b = bench("styles")
    b.process(result("m0"))
    b.append(result("m1"))
    seen, in_hand = b.worker.stored_checkpoints(), b.fetch(b.worker)
    b.process(result("m2"), worker=b.another_worker())

    with pytest.raises(Conflict):
        b.worker.process(in_hand, b.now)
    with pytest.raises(Conflict):
        b.worker.assign(seen, {0: seen[0].position}, 1, b.now)
    assert (matches_played(b), b.worker.stored_checkpoints()[0].epoch) == (3, 2)


@pytest.mark.parametrize("landed", [False, True])
def test_a_write_whose_answer_is_lost_counts_once(bench, monkeypatch, landed):
    b = bench("styles")
    b.process()
    commit = Transaction.commit

    def lose_the_answer(self):
        if landed:
            commit(self)
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "commit", lose_the_answer)
        with pytest.raises(ConnectionError):
            b.process(result())
    assert (len(b.process()), matches_played(b)) == (1, 1)


def test_records_that_retention_dropped_unread_are_counted_once(bench, caplog):
    b = bench("styles")
    b.process(result("m0"))
    b.append(*(result(f"m{n}") for n in range(1, 10)))
    b.log_start = 8
    for _ in range(2):
        b.process(worker=b.another_worker())

    assert (records_lost(b.store), matches_played(b)) == ({"styles": 7}, 3)
    assert [record.records for record in caplog.records] == [7]


def test_a_sink_commits_only_rows_that_are_written_and_says_why_it_cannot_until_they_are(bench, tmp_path, monkeypatch):
    def refuse(*_):
        raise Unavailable("No space left on device")

    b = bench("archive", archive=str(tmp_path))
    b.process(march("wedge"))
    b.wait()
    assert b.worker.checkpoints[0].announced == 0

    with monkeypatch.context() as patch:
        patch.setattr(type(b.worker.stage), "snapshot", lambda _, keys, write: keys and refuse())
        with pytest.raises(Unavailable):
            b.worker.checkpoint(b.now)
        b.wait()
        assert b.worker.cannot_write == "No space left on device"
    b.wait(CHECKPOINT_S)
    assert (b.worker.cannot_write, b.worker.checkpoints[0].announced) == (None, 1)


def test_an_emptied_redis_is_noticed_but_a_first_start_is_not(bench):
    b = bench("styles")
    b.process(result())
    assert lost_at(b.store) is None

    b.load({})
    with pytest.raises(Conflict):
        b.process(result("m2"))
    assert b.process()[-1]["match_id"] == "m2"
    assert lost_at(b.store) == b.now


def test_redis_emptied_while_no_worker_ran_is_noticed(bench):
    b = bench("styles")
    b.process(worker=b.another_worker(has_run=True))
    assert lost_at(b.store) == b.now


def test_a_worker_replaced_before_every_batch_gives_what_replay_gives(bench):
    for b, inputs in ((bench("styles"), season(3000)), (bench("formations"), battles(matches=1, seconds=90))):
        events = []
        for start in range(0, len(inputs), 170):
            b.worker = b.another_worker()
            events += b.process(*map(encode, inputs[start : start + 170]))
            b.wait()
        assert events == replay(inputs)
        assert len(events) > 5
