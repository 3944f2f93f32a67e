"""An erasure finishes, and leaves nothing in the archive."""

import json
import shutil
import threading
import time
from contextlib import suppress
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deploy.local.deployment import until
from squadsense.archive import erasure
from squadsense.archive.erasure import Erasures, read_progress, sweep
from squadsense.archive.migrations import migrate
from squadsense.archive.reader import ArchivedMatch
from squadsense.archive.schema import COMBAT, TABLES
from squadsense.archive.storage import Archive
from squadsense.archive.writer import PartitionWriter
from squadsense.events.outputs import Erased
from squadsense.stages.archive import HistorySink
from tests.formats.test_archive import FOLDER as FORMAT_1
from tests.game import end, march, result, squadsense


@pytest.fixture
def folder(archived, tmp_path):
    return shutil.copytree(archived[0], tmp_path / "copy")


def erase(folder, player_id):
    erasure.erase(archive := Archive(str(folder)), player_id)
    return sweep(archive)


def naming(folder, *texts):
    """Return the folders that have some text in a file, even in a dictionary that no row uses."""
    found = set()
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = path.read_bytes()
        if content.startswith(b"PAR1"):
            names = [field.name for field in pq.read_schema(path) if field.type == pa.string()]
            rows = pq.ParquetFile(path, read_dictionary=names).read()
            content = [[c.dictionary.to_pylist() for c in rows[name].chunks] for name in names], rows.to_pylist()
        found |= {path.relative_to(folder).parts[0] for text in texts if text in str(content)}
    return found


def test_an_erased_player_is_in_no_file_and_the_rest_stay(folder, rows):
    before = {table: rows(folder, table) for table in TABLES}
    tables = {"positions", "players", "formations", "tactics", "fights", "combat", "results"}
    assert naming(folder, "'b1'", "Bea Eins") == tables
    assert squadsense("matches", "erase", folder, "b1").returncode == 0
    assert not naming(folder, "'b1'", '"b1"', "Bea Eins")
    assert rows(folder, "positions") == [row for row in before["positions"] if row["unit_id"] != "b1"]
    for table in ("combat", "formations", "tactics", "fights"):
        assert str(rows(folder, table)) == str(before[table]).replace("'b1', 'b2'", "'b2'").replace("'b1'", "None")


def test_their_match_sent_again_neither_brings_them_back_nor_doubles(folder, keep, game, contents):
    erase(folder, "b1")
    before = contents(folder)
    keep([*game, *march("line", match_id="m3")], folder, tactics="on")
    assert {table: [row for row in rows if "m3" not in row] for table, rows in contents(folder).items()} == before
    assert not naming(folder, "'b1'", "Bea Eins")


@pytest.mark.parametrize("earlier", [[], [*march("wedge"), end()]], ids=["a new id", "a reused id"])
def test_a_match_of_which_only_ticks_were_written_had_begun_too(keep, tmp_path, monkeypatch, earlier):
    keep(earlier, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(HistorySink, "keep", lambda *_, **__: None)
        keep([*march("line"), end()], tmp_path)
    erase(tmp_path, "u1")
    keep([*march("line"), end(), result(player_id="u1")], tmp_path)
    assert (naming(tmp_path, "'u1'"), naming(tmp_path, "'u2'")) == (set(), {"positions", "formations"})


def test_an_event_id_goes_only_if_it_holds_their_id(keep, rows, tmp_path):
    hit = {"type": "combat", "kind": "hit", "match_id": "m1", "attacker": "u1", "victim": "u2"}
    keep([*march("line"), hit | {"ts": 1, "event_id": "u1>u2"}, hit | {"ts": 2, "event_id": "e7"}], tmp_path)
    erase(tmp_path, "u1")
    assert [(row["event_id"], row["victim"]) for row in rows(tmp_path, "combat")] == [(None, "u2"), ("e7", "u2")]


def test_the_results_of_others_lose_only_an_extra_that_is_their_id(keep, rows, tmp_path):
    results = [result(player_id=id_, killed_by=by, kills=2) for id_, by in (("u1", "u2"), ("u2", "u1"), ("u3", "u10"))]
    keep(results, tmp_path)
    erase(tmp_path, "u1")
    keep(results, tmp_path)
    found = {row["player_id"]: json.loads(row["extras"]) for row in rows(tmp_path, "results")}
    assert found == {"u2": {"kills": 2}, "u3": {"killed_by": "u10", "kills": 2}}


def test_an_unreadable_file_of_format_1_holds_up_no_other(tmp_path):
    copy = shutil.copytree(FORMAT_1, tmp_path / "copy")
    next((copy / "alerts").rglob("replay-*")).write_bytes(b"not Parquet")
    migrate(Archive(str(copy)))
    erase(copy, "b1")
    assert not naming(copy, "'b1'")
    assert len(ArchivedMatch(Archive(str(copy)), "m1").rows(COMBAT)) == 30


def test_it_reaches_what_a_writer_has_drafted_but_not_yet_published(keep, tmp_path, monkeypatch):
    Archive(str(tmp_path), create=True)

    def lock_after_an_erasure(archive):
        monkeypatch.undo()
        erase(tmp_path, "u1")
        return archive.lock()

    monkeypatch.setattr(Archive, "lock", lock_after_an_erasure)
    keep(march("line"), tmp_path)
    assert (naming(tmp_path, "'u1'"), naming(tmp_path, "'u2'")) == (set(), {"positions", "formations"})


def test_it_reaches_held_and_abandoned_drafts(folder, keep, monkeypatch):
    monkeypatch.setattr(PartitionWriter, "is_full", True)
    keep(march("line"), folder, finish=False)
    (folder / ".drafts" / "cutshort").write_bytes(b"PAR 'u1'")
    erase(folder, "u1")
    assert (naming(folder, "'u1'"), naming(folder, "'u2'")) == (set(), {".held"})


def test_it_passes_an_unreadable_file_and_comes_back_to_it(folder):
    archive = Archive(str(folder))
    damaged = folder / (path := archive.paths(COMBAT)[-1])
    content = damaged.read_bytes()
    damaged.write_bytes(b"not Parquet")
    erase(folder, "b1")
    assert (read_progress(archive).unreadable, naming(folder, "'b1'")) == ([path], set())
    damaged.write_bytes(content)
    assert (sweep(archive), read_progress(archive).unreadable, naming(folder, "'b1'")) == (1, [], set())


def test_it_goes_on_from_where_it_was_stopped(folder, monkeypatch):
    reads, read = count(1), Archive.read

    def read_or_die(*arguments, **options):
        if next(reads) % 6 == 0:
            raise KeyboardInterrupt
        return read(*arguments, **options)

    monkeypatch.setattr(erasure, "SAVE_EVERY_S", -1)
    monkeypatch.setattr(Archive, "read", read_or_die)
    erasure.erase(archive := Archive(str(folder)), "b1")
    for _ in range(7):
        with suppress(KeyboardInterrupt):
            sweep(archive)
    assert (read_progress(archive).done, naming(folder, "'b1'")) == (Erasures(archive).version, set())


def test_a_worker_sweeps_on_another_thread(bench, folder, monkeypatch):
    may_go_on, rewrite = threading.Event(), erasure._rewrite
    monkeypatch.setattr(erasure, "_rewrite", lambda *arguments: may_go_on.wait(60) and rewrite(*arguments))
    history = bench("history", archive=str(folder))
    history.now = time.time()
    history.append_message(*history.topics.encode_history([Erased("b1")]))
    for _ in range(5):
        history.wait(10)
    assert naming(folder, "'b1'")
    may_go_on.set()
    until(lambda: read_progress(Archive(str(folder))).done, 60, "the sweep")
    assert not naming(folder, "'b1'")
