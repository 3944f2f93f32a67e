"""Cutting JSON into events, and repairing near-JSON."""

import json

import pytest

from squadsense.events import Limits

SMALL = Limits(body_bytes=1_000, events_per_request=10)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("layout", ["array", "pretty array", "lines", "pretty objects"])
def test_layout_and_encoding_make_no_difference(read_all, read_file, result, tick, layout, encoding):
    events = [result | {"map": "caf\u00e9"}, tick | {"team": '}]",\\'}, result]
    text = {
        "array": json.dumps(events, ensure_ascii=False),
        "pretty array": json.dumps(events, indent=2),
        "lines": "\r\n \r\n".join(json.dumps(event, ensure_ascii=False) for event in events) + "\r\n",
        "pretty objects": "\n".join(json.dumps(event, indent=2) for event in events),
    }[layout]
    assert read_all(text.encode(encoding)) == events
    assert [event for _, event in read_file(text.encode(encoding))] == events


@pytest.mark.parametrize(
    "bad", [b"7", b"null", b"[]", b'{"a": }', b"oops", b'{"a": "\xff"}', b"[" * 5000 + b"]" * 5000]
)
def test_a_bad_element_leaves_its_neighbours_alone(read_all, result, bad):
    good = json.dumps(result).encode()
    before, fault, after = read_all(b"[%s, %s, %s]" % (good, bad, good))
    assert (before, fault.original, after) == (result, bad, result)


@pytest.mark.parametrize("bad", [b'{"match_id": "m1",', b'{"units": [', b'{"a": "open', b"oops"])
def test_a_bad_first_line_leaves_the_rest_alone(read_all, read_file, result, bad):
    text = b"\n".join([bad, json.dumps(result).encode(), json.dumps(result).encode()])
    fault, *rest = read_all(text)
    assert (fault.code, fault.original, rest) == ("malformed", bad, [result, result])
    assert read_file(text) == [(1, fault), (2, result), (3, result)]


@pytest.mark.parametrize("cut", [1, 10])
def test_an_array_cut_short_gives_what_it_has_and_a_fault(read_all, result, cut):
    *events, fault = read_all(json.dumps([result, result]).encode()[:-cut])
    assert events == [result] * (2 if cut == 1 else 1)
    assert fault.code == "malformed"


def test_trailing_commas_are_forgiven(read_all, result):
    event = json.dumps(result).encode()[:-1] + b",}"
    assert read_all(b"[%s,]" % event) == [result]
    assert read_all(b"%s,\n%s," % (event, event)) == [result, result]


def test_an_object_may_break_across_lines_anywhere(read, tick):
    assert read(json.dumps(tick, separators=("\n,", ":\n")).encode()) == tick


@pytest.mark.parametrize("payload", [b"", b" \r\n", b"\xef\xbb\xbf", b"null", b"{}"])
def test_a_payload_with_no_event_is_a_fault(read, payload):
    assert read(payload).code in ("missing", "malformed")


def test_an_empty_array_is_no_events(read_all):
    assert read_all(b"[]") == []


@pytest.mark.parametrize("indent", [None, 1])
def test_an_array_in_a_file_may_be_larger_than_any_request(read_file, tick, indent):
    ticks = [tick | {"ts": ts} for ts in range(2_000)]
    lines, events = zip(*read_file(json.dumps(ticks, indent=indent), limits=SMALL), strict=True)
    assert list(events) == ticks
    lines_each = json.dumps(tick, indent=indent).count("\n") + 1
    assert list(lines) == ([1] * 2_000 if indent is None else list(range(2, 2 + 2_000 * lines_each, lines_each)))


def test_each_line_of_a_file_may_be_an_array(read_file, tick):
    assert read_file(f"{json.dumps([tick, tick])}\n{json.dumps(tick)}\n") == [(1, tick), (1, tick), (2, tick)]


def test_a_comment_above_an_array_costs_only_itself(read_file, tick):
    (_, fault), event = read_file("// exported today\n" + json.dumps([tick], indent=2))
    assert (fault.original, event) == (b"// exported today", (3, tick))
