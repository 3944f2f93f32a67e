import gzip
import io
import json
import sys

import pytest

from squadsense.errors import UserError
from squadsense.events import Fault, Reader, read_events
from squadsense_models.events.files import zstd


class Pipe(io.RawIOBase):
    """Has some bytes ready, and fails the test where a real pipe would wait for more."""

    def __init__(self, ready):
        self._ready = ready

    def readable(self):
        return True

    def readinto(self, buffer):
        assert self._ready, "the reader waited for input that it did not need"
        size, buffer[: len(self._ready)], self._ready = len(self._ready), self._ready, b""
        return size


@pytest.mark.parametrize(
    "ready",
    [
        b'{"match_id": "m1", "player_id": "p7", "ts": 1, "score": 3730}\n',
        b'{\n  "match_id": "m1", "player_id": "p7",\n  "ts": 1, "score": 3730\n}\n',
        b"match_id;player_id;ts;score\nm1;p7;1;3730\n",
    ],
    ids=["lines", "pretty", "csv"],
)
def test_standard_input_is_read_as_it_arrives_and_left_open(monkeypatch, ready):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe(ready))))
    items = Reader().read_file("-")
    assert next(items)[1].score == 3730
    items.close()
    assert not sys.stdin.closed


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_are_numbered_as_an_editor_shows_them(read_file, result, tick, ending):
    assert read_file(ending.join(["", json.dumps(result), "", json.dumps(tick)])) == [(2, result), (4, tick)]


packers = pytest.mark.parametrize("packer", [gzip, zstd])


@packers
def test_compression_is_recognised_by_content(read_file, result, packer):
    assert read_file(packer.compress(json.dumps(result).encode("utf-16"))) == [(1, result)]


@packers
def test_a_truncated_file_gives_what_it_can_and_then_a_fault(read_file, result, packer):
    results = [result | {"score": score} for score in range(6_000)]
    whole = packer.compress("\n".join(map(json.dumps, results)).encode())
    *events, (line, fault) = read_file(whole[: len(whole) // 2])
    assert len(events) > 800
    assert events == list(enumerate(results, 1))[: line - 1]
    assert "cut short" in fault.reason


def test_files_joined_with_their_byte_order_marks_are_read(read_file, result):
    assert read_file(f"{json.dumps(result)}\n".encode("utf-8-sig") * 2) == [(1, result), (2, result)]


def test_an_empty_file_has_no_events(read_file):
    assert read_file("\n") == []


@pytest.mark.parametrize(
    ("content", "fix"),
    [
        (b"PK\x03\x04\x14\x00", "save the sheet as CSV"),
        (b"\x7fELF\x02\x01\x01\x00", "is not text"),
        (b"Dear diary\nnothing happened\n", "no header"),
    ],
)
def test_a_file_of_another_kind_names_the_fix(read_file, content, fix):
    with pytest.raises(UserError, match=fix):
        read_file(content)


@pytest.mark.parametrize(("name", "fix"), [("absent.jsonl", "check the path"), (".", "is a folder")])
def test_a_path_that_is_no_file_names_the_fix(tmp_path, name, fix):
    with pytest.raises(UserError, match=fix):
        list(Reader().read_file(tmp_path / name))


def test_read_events_skips_faults_and_logs_a_few_and_their_count(tmp_path, result, caplog):
    path = tmp_path / "results.jsonl"
    path.write_text(json.dumps(result) + "\n{}" * 20)
    assert [event.player_id for event in read_events([path, path])] == ["p7", "p7"]
    assert len(caplog.messages) == 6
    assert "results.jsonl, line 2" in caplog.messages[0]
    assert caplog.messages[-1].endswith(": 40")


@pytest.mark.parametrize(("name", "count"), [("cwl-bo4", 19_069), ("arma-matches", 14_202), ("single-file", 6_000)])
def test_real_recordings_are_read_without_a_fault(real_data, name, count):
    kinds = [isinstance(item, Fault) for _, item in Reader().read_file(real_data / f"{name}.jsonl.gz")]
    assert kinds == [False] * count
