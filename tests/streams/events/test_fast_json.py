"""The parser is a shortcut. It may decline any text, but must never read one otherwise than the reader does."""

import json

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadsense.events import Limits, Reader
from squadsense.events.fast_json import TickParser
from squadsense_models.events.schema import as_batch
from tests.game import march

# Text that looks like the JSON round it, or like the parser's own marks.
ids = st.sampled_from(["a", "b7", '"x":1', 'x":2,', "},{", "%d", "é", "\\", "[", " c ", "7", "\x01"])
ids |= st.sampled_from(["West: Alpha", "eu-west:7", "host:10.0.0.1", 'x": y'])
numbers = st.floats(-1e4, 1e4) | st.integers(-500, 500) | st.sampled_from([1e-7, -0.0, 1e10, 1e300])
units = st.fixed_dictionaries(
    {"id": ids, "x": numbers, "z": numbers},
    optional={"y": numbers, "yaw": numbers, "vehicle": ids | st.booleans(), "alive": st.booleans(), "kills": numbers},
)
ticks = st.fixed_dictionaries(
    {
        "match_id": ids,
        "squad_id": ids,
        "ts": numbers,
        "units": st.lists(units, max_size=4, unique_by=lambda u: u["id"]),
    },
    optional={"team": ids, "round": ids, "order": st.just("wedge"), "mirrored": st.booleans()},
)


def columns(ticks):
    gaps = np.full(len(ticks.xz), np.nan)
    numbers = ticks.ts, ticks.starts, ticks.xz, *(gaps if each is None else each for each in (ticks.y, ticks.yaw))
    return list(ticks.headers), [np.nan_to_num(each, nan=-1e99).tolist() for each in numbers]


def agrees(parser, texts):
    ticks, counts = parser.parse(texts)
    read = [Reader().events(text) if count else [] for text, count in zip(texts, counts, strict=True)]
    assert counts == list(map(len, read))
    assert columns(ticks) == columns(as_batch([tick for some in read for tick in some]))
    for text, events in zip(texts, read, strict=True):
        headers, pieces = parser.split(text) or ([], [])
        assert headers or not events
        assert not headers or [Reader().events(piece)[0] for piece in pieces] == Reader().events(text)
        assert not events or headers == as_batch(events).headers
    return sum(map(bool, counts))


@given(st.lists(ticks | st.lists(ticks, min_size=1, max_size=3), min_size=1, max_size=4), st.booleans())
def test_what_is_parsed_is_what_the_reader_reads(records, spaced):
    agrees(
        TickParser(Limits()), [json.dumps(record).encode() if spaced else orjson.dumps(record) for record in records]
    )


@given(st.integers(0, 10**6), st.binary(max_size=2) | st.sampled_from([b",", b"}", b'"', b"e", b"-", b"0", b"]"]))
def test_damage_anywhere_is_declined_or_read_alike_and_spoils_no_neighbour(at, damage):
    good = orjson.dumps(march("wedge", 0, 0.2))
    at %= len(good)
    agrees(TickParser(Limits()), [good, good[:at] + damage + good[at + 1 :], good])


@given(st.from_regex(r"-?[0-9]{0,10}(\.[0-9]{0,17})?", fullmatch=True) | st.text("0123456789.eE+-", max_size=6))
def test_any_numeral_is_declined_or_read_to_the_same_bit(numeral):
    text = b'{"match_id":"m","squad_id":"s","ts":1,"units":[{"id":"a","x":%b,"z":0}]}' % numeral.encode()
    ticks, (count,) = TickParser(Limits()).parse([text])
    events = Reader().events(text)
    assert not count or ticks.xz.tobytes() == as_batch(events).xz.tobytes()


@pytest.mark.parametrize("id_", ["West: Alpha", "x: 1", "eu-west:7", "host:10.0.0.1"])
def test_an_id_with_a_colon_is_kept_as_it_is_and_takes_the_shortcut(id_):
    text = orjson.dumps(march("wedge", 0, 0.2, match_id=id_, squad_id=id_))
    assert agrees(TickParser(Limits()), [text, text.replace(b'"x":0,', b'"x":  0,')]) >= 1


@pytest.mark.parametrize("dumps", [orjson.dumps, lambda value: json.dumps(value).encode()], ids=["tight", "spaced"])
def test_ordinary_ticks_take_the_shortcut_with_one_template(dumps):
    parser, walk = TickParser(Limits()), march("wedge")
    assert agrees(parser, [dumps(tick) for tick in walk]) == len(walk)
    assert len(parser) == 1
    assert agrees(parser, [dumps(walk)]) == 1


def splits_alike(body, parser=None):
    if split := (TickParser(Limits()) if parser is None else parser).split_body(body):
        (headers, texts), events = split, Reader().events(body)
        assert headers == as_batch(events).headers
        assert [Reader().events(text) for text in texts] == [[event] for event in events]
    return bool(split)


def bodies_of(records):
    """As a tight array, a spaced one, and JSON Lines with each ending."""
    lines = list(map(orjson.dumps, records))
    return [orjson.dumps(records), json.dumps(records).encode(), b"\n".join(lines), b"\r\n".join([*lines, b""])]


@given(st.lists(ticks, max_size=3))
def test_a_body_is_split_as_the_reader_splits_it(records):
    for body in bodies_of(records):
        splits_alike(body)


@pytest.mark.parametrize("body", bodies_of(march("wedge", 0, 0.2)), ids=["tight", "spaced", "lines", "crlf"])
def test_a_body_with_damage_anywhere_is_declined_or_split_alike(body):
    parser = TickParser(Limits())
    assert splits_alike(body, parser)
    for at in range(len(body)):
        for damage in (b"", *(bytes([byte]) for byte in b',{}[]":e-.07 \n\\\0\1\xff')):
            splits_alike(body[:at] + damage + body[at + 1 :], parser)
        splits_alike(body[:at], parser)


@pytest.mark.parametrize(
    ("ts", "x", "is_split"),
    [
        ("1767225600.123456789", "-999999999.99999999999", True),
        ("-0", "1.5E-7", True),
        ("0", "1e-99999999999999999999999", True),
        ("99999999999.9999999999", "0", False),
        *(("0", x, False) for x in ("1000000001", "1e10", "1e+10", "01", "1.", ".5", "+1", "-", "1e-", "1.2.3", "NaN")),
    ],
)
def test_only_numbers_that_are_valid_and_in_range_pass(ts, x, is_split):
    body = f'{{"match_id":"m","squad_id":"a","ts":{ts},"units":[{{"id":"u","x":{x},"z":0}}]}}'
    assert splits_alike(body.encode()) == is_split


def test_a_unit_that_is_listed_twice_and_too_many_ticks_are_left_to_the_reader():
    tick = march("wedge")[0]
    assert not splits_alike(orjson.dumps(tick | {"units": tick["units"] * 2}))
    assert not TickParser(Limits(events_per_request=2)).split(orjson.dumps([tick] * 3))
