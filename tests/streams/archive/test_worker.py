"""`worker archive`'s stages on a real Redis."""

import pytest

from squadsense.archive.storage import Archive
from squadsense.errors import Unavailable
from squadsense.store.transaction import Conflict
from tests.game import ambush, march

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


def test_drafts_that_were_stored_but_not_moved_are_moved_by_the_next_worker(sink, tmp_path, rows, monkeypatch):
    def fail(*_):
        raise Unavailable("the disk has gone")

    sink.process(ambush()[-30:])
    with monkeypatch.context() as patch:
        patch.setattr(Archive, "publish", fail)
        with pytest.raises(Unavailable):
            sink.wait(LONG_S)
    assert rows(tmp_path, "combat") == []
    sink.worker = sink.another_worker()
    sink.process()
    sink.wait(LONG_S)
    assert len(rows(tmp_path, "combat")) == 10


def test_a_worker_that_has_lost_its_partition_writes_nothing(sink, tmp_path, rows):
    stale = sink.worker
    sink.process(ambush()[-30:])
    sink.worker = sink.another_worker()
    sink.process()
    with pytest.raises(Conflict):
        sink.wait(LONG_S, worker=stale)
    assert (rows(tmp_path, "combat"), list((tmp_path / ".drafts").iterdir())) == ([], [])
    sink.wait(LONG_S)
    assert len(rows(tmp_path, "combat")) == 10


def test_identical_shots_all_count_unless_they_share_an_id(sink, tmp_path, rows):
    shot = {"type": "combat", "kind": "shot", "match_id": "m1", "ts": 1, "attacker": "a"}
    for _ in range(2):
        sink.process([shot, shot | {"event_id": "once"}])
        sink.wait(LONG_S)
    assert sorted(str(row["event_id"]) for row in rows(tmp_path, "combat")) == ["None", "None", "once"]


def test_an_erasure_reaches_what_is_written_and_what_waits_but_not_what_follows(sink, tmp_path, rows):
    sink.process(march("wedge", 0, 1))
    sink.wait(LONG_S)
    sink.process(march("wedge", 1, 2))
    sink.append_message(sink.topics.unit_erasure("u1", 0)._replace(first_arrived=sink.now))
    sink.process(march("wedge", 2, 3))
    sink.wait(LONG_S)
    assert min(row["ts"] for row in rows(tmp_path, "positions") if row["unit_id"] == "u1") == 2
    assert len(rows(tmp_path, "positions")) == 130
