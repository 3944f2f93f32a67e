"""Each limit, and the memory that input past it may take."""

import json
import tracemalloc

import pytest

from squadsense.events import LimitExceeded, Limits, Reader, encode


def nested(levels):
    return [nested(levels - 1)] if levels else 0


@pytest.mark.parametrize(
    ("limit", "kind", "fields"),
    [
        ("nesting", "result", lambda size: {"extra": nested(size - 1)}),
        ("id_length", "result", lambda size: {"player_id": "p" * size}),
        ("id_length", "result", lambda size: {"map": "m" * size}),
        ("id_length", "tick", lambda size: {"units": [{"id": "u" * size, "x": 0, "z": 0}]}),
        ("roles", "result", lambda size: {"roles": list(range(size))}),
        ("units_per_squad", "tick", lambda size: {"units": [{"id": i, "x": 0, "z": 0} for i in range(size)]}),
    ],
)
def test_an_event_is_read_at_a_limit_and_refused_by_name_past_it(read, request, limit, kind, fields):
    event, allowed = request.getfixturevalue(kind), getattr(Limits(), limit)
    assert read(event | fields(allowed))["match_id"] == "m1"
    fault = read(event | fields(allowed + 1))
    assert fault.code == "limit"
    assert f"limits.{limit} is {allowed}" in fault.reason


def test_brackets_in_a_string_are_not_nesting(read, result):
    named = result | {"player_id": '\\"' + "[" * 50}
    assert read(named) == named


def test_a_payload_with_too_many_bytes_is_refused_whole(read, result):
    payload = json.dumps(result).encode()
    reader = Reader(limits=Limits(body_bytes=len(payload)))
    assert read(payload, reader) == result
    with pytest.raises(LimitExceeded, match=r"limits\.body_bytes") as raised:
        reader.read(payload + b" ")
    assert raised.value.fault.code == "limit"


@pytest.mark.parametrize("join", [lambda events: b"[%s]" % b",".join(events), b"\n".join], ids=["array", "lines"])
@pytest.mark.parametrize("count", [4, 2_000_000])
def test_a_payload_with_too_many_events_is_refused_whole(join, count):
    reader = Reader(limits=Limits(events_per_request=3))
    assert len(reader.read(join([b"{}"] * 3))) == 3
    with pytest.raises(LimitExceeded, match=r"limits\.events_per_request"):
        reader.read(join([b"{}"] * count))


def test_an_overlong_line_of_a_file_costs_only_itself(read_file, result):
    line = json.dumps(result)
    first, (_, fault), last = read_file(f"{line}\n{'x' * 200_000}\n{line}", limits=Limits(body_bytes=len(line)))
    assert (first, last) == ((1, result), (3, result))
    assert "limits.body_bytes" in fault.reason


def test_an_element_that_never_ends_is_not_gathered_without_bound(read_file, result):
    text = f'[\n{json.dumps(result)},\n{{"open": "\n' + "more\n" * 50_000
    first, (_, fault) = read_file(text, limits=Limits(body_bytes=1_000))
    assert first == (2, result)
    assert "limits.body_bytes" in fault.reason


def test_the_largest_events_fit_easily_in_a_kafka_record():
    limits = Limits()

    def longest(index, length=limits.id_length):
        return chr(0x20100 + index) * length  # letters of four bytes

    ids = {name: longest(0) for name in ("match_id", "player_id", "squad_id", "team", "mode", "map", "label")}
    units = [{"id": longest(i), "x": -1 / 3e200, "z": -1 / 3e200} for i in range(limits.units_per_squad)]
    extras = {longest(i, 64): longest(i) for i in range(2 * limits.extras)}
    roles = [longest(i) for i in range(limits.roles)]
    payload = json.dumps([ids | {"ts": 0, "units": units}, ids | {"ts": 0, "score": 1, "roles": roles} | extras])
    tick, result = (len(encode(event)) for event in Reader().read(payload.encode()))
    assert 150_000 < result < tick < 300_000


def test_a_limit_below_one_is_a_mistake():
    with pytest.raises(ValueError, match=r"limits\.roles"):
        Limits(roles=0)


@pytest.mark.parametrize("unit", [b"{}", b'{"id":1,"x":0,"z":0}'])
def test_a_tick_of_millions_of_units_is_refused_without_being_decoded(unit):
    payload = b'{"match_id":"m","squad_id":"a","ts":0,"units":[%b]}' % b",".join(
        [unit] * (8_100_000 // (len(unit) + 1))
    )
    tracemalloc.start()
    [fault] = Reader().events(payload)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "limits.units_per_squad" in fault.reason
    assert peak < len(payload)
