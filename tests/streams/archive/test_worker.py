"""`worker archive`'s stages on a real Redis."""

import shutil
from collections import Counter

import httpx
import msgspec
import pytest

from deploy.local.services import Squadsense, free_port, serving
from squadsense.archive.reader import ArchivedMatch, least_confident_spells
from squadsense.archive.storage import Archive
from squadsense.errors import Unavailable
from squadsense.events.outputs import FormationSpell, ResultRow, decode_history
from squadsense.settings import load_settings
from squadsense.stages.archive import HistorySink
from squadsense.stages.base import Batch
from squadsense.store.connection import memory_store
from squadsense.store.transaction import Conflict, Transaction
from tests.formats.test_archive import FOLDER as FORMAT_1
from tests.game import ambush, end, march

LONG_S = 61


@pytest.fixture
def sink(bench, tmp_path):
    return bench("archive", archive=str(tmp_path))


def test_a_file_grows_and_small_ones_do_not_pile_up(sink, tmp_path, rows):
    for start in range(4):
        sink.process(march("wedge", start, start + 1))
        sink.wait(LONG_S)
        assert len(rows(tmp_path, "positions")) == 50 * (start + 1)
    assert len(list((tmp_path / "positions").rglob("v2-*.parquet"))) == 1


def test_rows_that_died_with_their_worker_are_read_again(sink, tmp_path, rows):
    events = ambush()
    sink.process(events[:150])
    sink.wait(LONG_S)
    sink.process(events[150:])
    sink.worker = sink.another_worker()
    sink.process()
    sink.wait(LONG_S)
    assert len(rows(tmp_path, "positions")) == sum(len(event.get("units", ())) for event in events)
    assert len(rows(tmp_path, "combat")) == sum("kind" in event for event in events)


@pytest.mark.parametrize("step", [(Archive, "_finish"), (Transaction, "commit")])
def test_a_worker_that_dies_within_a_flush_loses_and_doubles_nothing(sink, tmp_path, rows, monkeypatch, step):
    def fail(*_):
        raise Unavailable("the disk has gone")

    sink.process(ambush()[-30:])
    with monkeypatch.context() as patch:
        patch.setattr(*step, fail)
        with pytest.raises(Unavailable):
            sink.wait(LONG_S)
    sink.worker = sink.another_worker()
    sink.process()
    sink.wait(LONG_S)
    assert len(rows(tmp_path, "combat")) == 10


def test_drafts_that_a_worker_of_format_1_stored_but_did_not_move_are_put_in_place_and_indexed(bench, tmp_path):
    copy, whole = shutil.copytree(FORMAT_1, tmp_path / "copy"), ArchivedMatch(Archive(str(FORMAT_1)), "m1")
    (copy / ".drafts").mkdir()
    left = {"archive": "combat", "history": "matches"}
    files = {stage: next((copy / table).rglob("replay-*")) for stage, table in left.items()}
    for stage, file in files.items():
        file.rename(copy / ".drafts" / stage)
    for stage, file in files.items():
        sink = bench(stage, archive=str(copy))
        state = msgspec.msgpack.encode([{}, [[f".drafts/{stage}", str(file.relative_to(copy))]]])
        sink.store.redis.hset(sink.store.keys.format_1_archive_writers(stage), "0", state)
        sink.process()
    match = ArchivedMatch(Archive(str(copy)), "m1")
    assert (match.summary, list(match.events())) == (whole.summary, list(whole.events()))
    assert not any((copy / ".drafts").iterdir())


def test_a_backlog_of_results_is_written_a_few_matches_at_a_time(tmp_path, rows, monkeypatch):
    monkeypatch.setattr("squadsense.archive.history_writer.MATCHES_TO_FLUSH", 4)
    sink, written = HistorySink(load_settings(archive=str(tmp_path))), []
    for n in range(10):
        row = ResultRow(str(n), f"m{n}", "p7", n, 900, None, (), None, None, None, None, None, "{}")
        sink.snapshot(sink.process(Batch([row])).urgent, Transaction(memory_store("test")))
        written.append(len(rows(tmp_path, "results")))
    assert written == [0, 0, 0, 4, 4, 4, 4, 8, 8, 8]


def test_a_worker_that_has_lost_its_partition_doubles_nothing(sink, tmp_path, rows):
    stale = sink.worker
    sink.process(ambush()[-30:])
    sink.worker = sink.another_worker()
    sink.process()
    with pytest.raises(Conflict):
        sink.wait(LONG_S, worker=stale)
    sink.wait(LONG_S)
    assert len(rows(tmp_path, "combat")) == 10


def test_identical_shots_all_count_unless_they_share_an_id(sink, tmp_path, rows):
    shot = {"type": "combat", "kind": "shot", "match_id": "m1", "ts": 1, "attacker": "a"}
    for _ in range(2):
        sink.process([shot, shot | {"event_id": "once"}])
        sink.wait(LONG_S)
    assert sorted(str(row["event_id"]) for row in rows(tmp_path, "combat")) == ["None", "None", "once"]


def counts(rows, archive):
    return [len(rows(archive, table)) for table in ("positions", "combat")]


def test_an_older_copy_of_redis_doubles_nothing_even_of_a_reused_id(sink, tmp_path, rows):
    other = [event | {"ts": event["ts"] + 100} for event in ambush()]
    copies = []
    for part in (ambush()[:190], [*ambush()[190:], end()], other[:190], [*other[190:], end()]):
        sink.process(part)
        sink.wait(LONG_S)
        copies.append(sink.dump())
    for copy in [{}, *copies]:
        sink.load(copy)
        sink.worker = sink.another_worker()
        sink.process()
        sink.wait(LONG_S)
        assert counts(rows, tmp_path) == [2 * 1075, 2 * 30]


def test_an_emptied_redis_loses_nothing_that_was_held(sink, tmp_path, rows):
    sink.process([*march("line"), end(), *march("wedge", 0, 2)])
    sink.wait(LONG_S)
    sink.load({})
    sink.log_start, sink.worker = len(sink.log[0]), sink.another_worker()  # the offset that was committed
    sink.process([*march("wedge", 2, 3), end()])
    sink.wait(LONG_S)
    assert Counter(row["match_id"] for row in rows(tmp_path, "positions")) == {"m1": 150, "m1~2": 150}
    assert not any((tmp_path / ".held").rglob("*.parquet"))


def test_a_flush_that_fails_leaves_no_draft(sink, tmp_path, rows, monkeypatch):
    write, room = Archive._write, [True]

    def write_if_there_is_room(*arguments):
        if not room:
            raise Unavailable("the disk is full")
        return room.pop() and write(*arguments)

    sink.process(ambush())
    with monkeypatch.context() as patch:
        patch.setattr(Archive, "_write", write_if_there_is_room)
        with pytest.raises(Unavailable):
            sink.wait(LONG_S)
    sink.process()
    assert not any((tmp_path / ".drafts").iterdir())
    sink.wait(LONG_S)
    assert counts(rows, tmp_path) == [1075, 30]


@pytest.mark.parametrize("ending", [[end(winner="blue")], []])
def test_a_match_is_listed_only_once_its_ticks_are_written(bench, sink, tmp_path, rows, ending):
    formations, history = bench("formations"), bench("history", archive=str(tmp_path))
    formations.worker = formations.another_worker(keeps_history=True)
    formations.process()
    for wait_s, values in ((0, [[*ambush(), *ending]]), (200, [])):
        formations.now = history.now = formations.now + wait_s
        formations.append(*values)
        messages = formations.worker.process(formations.fetch(formations.worker), formations.now, formations.now)
        formations.worker.mark_sent(messages)
        for message in (each for each in messages if each.topic == formations.topics.history):
            history.append_message(message)
    history.process()
    history.wait(LONG_S)
    assert (bool(rows(tmp_path, "formations")), rows(tmp_path, "matches")) == (True, [])
    assert least_confident_spells(Archive(str(tmp_path)), 5) == []

    sink.process([*ambush(), *ending])
    sink.wait(200)
    history.wait(LONG_S)
    history.wait(LONG_S)
    assert [(row["start_ts"], row["end_ts"], row["ended"]) for row in rows(tmp_path, "matches")] == [
        (0, 54.5, bool(ending))
    ]
    assert least_confident_spells(Archive(str(tmp_path)), 5)


def test_a_match_whose_process_was_killed_is_listed_by_the_next(bench, sink, tmp_path, rows):
    history = bench("history", archive=str(tmp_path))
    spell = FormationSpell("id", "m1", None, "blue", "alpha", "line", 0, 1, 1, "", [])
    history.append_message(*history.topics.encode_history([spell]))
    sink.append(march("line"))
    for each in (sink, history):
        each.process()
        each.wait(LONG_S)
        each.load({})
        each.log_start, each.worker = 1, each.another_worker()
    for each in (sink, sink, history, history):
        each.wait(200)
    assert [(row["end_ts"], row["ended"]) for row in rows(tmp_path, "matches")] == [(2.9, False)]


def test_time_in_slot_outlasts_a_restart(bench):
    formations, rows = bench("formations"), []
    ticks = [tick | {"order": "line"} for tick in march("line", stop=8)]
    for tick in ticks[30:50]:
        tick["units"][0]["z"] -= 15
    for part in (ticks[:40], [*ticks[40:], end()]):
        worker = formations.worker = formations.another_worker(keeps_history=True)
        formations.process()
        formations.append(part)
        messages = worker.process(formations.fetch(worker), formations.now, formations.now)
        worker.mark_sent(messages)
        formations.wait(LONG_S / 10)
        rows += [
            row for each in messages if each.topic == formations.topics.history for row in decode_history(each.value)
        ]
    times = [each for row in rows for each in getattr(row, "slot_times", ()) if each.unit_id == "u0"]
    assert (sum(each.ordered_ms for each in times), sum(each.in_slot_ms for each in times)) == (7900, 5900)


@pytest.mark.parametrize("has_redis", [False, True], ids=["a match under way", "with Redis, one that has just ended"])
def test_an_embedded_process_that_is_stopped_lists_its_match(tmp_path, rows, redis, has_redis):
    arguments = ["serve", "--archive", str(tmp_path / "past"), *["--redis", redis.url, "--prefix=stopped"] * has_redis]
    events = march("line") + [end()] * has_redis
    with serving(Squadsense(tmp_path, "serve", free_port(), arguments, {})) as server:
        httpx.post(f"{server.url}/v1/events?recording=true", json=events, timeout=60).raise_for_status()
        server.stop(grace_s=90)
    assert [(row["match_id"], row["end_ts"]) for row in rows(tmp_path / "past", "matches")] == [("m1", 2.9)]


def test_the_events_of_a_reused_id_differ_across_a_restart(bench):
    formations, ids = bench("formations"), []
    for ending in ([end()], [], [end()]):
        ids += [event["id"] for event in formations.process([*march("wedge"), *ending]) if "id" in event]
        formations.wait(200)
        formations.process(end())  # it ends a match that has gone idle, and otherwise nothing
        formations.worker = formations.another_worker()
    assert len(set(ids)) == len(ids) >= 3


def test_an_erasure_keeps_a_player_out_of_the_matches_so_far_but_not_of_the_next(sink, tmp_path, rows):
    sink.process(march("wedge", 0, 1))
    sink.wait(LONG_S)
    sink.process(march("wedge", 1, 2))
    sink.append_message(sink.topics.unit_erasure("u1", 0)._replace(first_arrived=sink.now))
    sink.now += 1
    sink.process(march("wedge", 2, 3), march("wedge", match_id="m2"))
    sink.wait(LONG_S)
    assert {row["match_id"] for row in rows(tmp_path, "positions") if row["unit_id"] == "u1"} == {"m2"}
    assert len(rows(tmp_path, "positions")) == 120 + 150
