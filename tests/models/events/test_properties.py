"""What holds for any input at all."""

import csv
import io
import json
import math
import sys
from contextlib import suppress
from dataclasses import asdict
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from squadsense.errors import UserError
from squadsense.events import Fault, FaultCode, Limits, Profile, Reader, encode
from squadsense_models.events.json_events import Decoder
from squadsense_models.events.normalize import Normalizer
from squadsense_models.ticks import Tick

any_text = st.text(st.characters(exclude_categories=()), max_size=12)
numerals = st.text("0123456789.,-+eE :/TZ", max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | any_text | numerals
anything = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3), max_leaves=4
)

ids = st.text('abcXYZ019_-"\\{}[],\u00e9\U0001f600', min_size=1, max_size=8)
names = st.sampled_from(["rush", "metro", "saug 9mm", "caf\u00e9"])
numbers = st.floats(-1e6, 1e6)
units = st.lists(
    st.fixed_dictionaries({"id": ids, "x": numbers, "z": numbers}), max_size=5, unique_by=lambda u: u["id"]
)
ticks = st.fixed_dictionaries(
    {"match_id": ids, "squad_id": ids, "ts": numbers, "units": units}, optional={"team": ids, "label": names}
)
results = st.fixed_dictionaries(
    {"match_id": ids, "player_id": ids, "ts": numbers, "score": numbers},
    optional={"rank": numbers, "roles": st.lists(names, min_size=1, unique=True), "mode": names, "kills": numbers},
)
clean_events = ticks | results


@st.composite
def spoilt_events(draw):
    """A clean event with one field replaced or added, so that every check is reached."""
    event = draw(clean_events)
    target = draw(st.sampled_from([event, *event.get("units", [])]))
    key = draw(
        st.sampled_from([*target, "duration_s", "map", "roles", "pos", "yaw", "vehicle", "alive", "round"]) | any_text
    )
    if key == "pos":
        target.pop("x", None)
    target[key] = draw(anything)
    return event


@st.composite
def spoilt_bytes(draw, texts):
    text = draw(texts).encode()
    start = draw(st.integers(0, len(text)))
    insert = draw(st.binary(max_size=3) | st.sampled_from([b'"', b"\\", b"\n", b",", b"[", b"]", b"{", b"}", b"nan"]))
    return text[:start] + insert + text[start + draw(st.integers(0, 20)) :]


def as_json(events):
    lines = st.lists(events, min_size=1, max_size=3).map(lambda some: "\n".join(map(json.dumps, some)))
    return lines | st.builds(json.dumps, events | st.lists(events, max_size=3), indent=st.sampled_from([None, 1]))


def as_table(events, delimiter=","):
    rows = [event | unit for event in events for unit in event.get("units", [{}])]
    columns = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "units"]
    writer = csv.DictWriter(text := io.StringIO(), columns, extrasaction="ignore", delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def from_file(content):
    with patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(content))):
        return [item for _, item in Reader().read_file("-")]


def clean_form(items):
    return [json.loads(encode(item)) for item in items]


def exactly(event):
    return asdict(event) | ({"xz": event.xz.tolist(), "yaw": str(event.yaw)} if isinstance(event, Tick) else {})


def assert_sound(item):
    """A fault can be published; an event is fit for a model and survives the trip through Kafka."""
    if isinstance(item, Fault):
        assert item.code in set(FaultCode)
        assert len(item.reason.encode()) < 1_000
        assert type(item.original) is bytes
        return
    if isinstance(item, Tick):
        assert item.xz.shape == (len(set(item.unit_ids)), 2) == (len(item.unit_ids), 2)
        assert (np.abs(item.xz) <= 1e9).all()
    else:
        optional = [item.rank or 0.0, item.duration_s or 0.0, *item.extras.values()]
        assert all(type(value) is str or math.isfinite(value) for value in [item.score, *optional])
    assert math.isfinite(item.ts)
    [again] = Reader().read(encode(item))
    assert exactly(again) == exactly(item)


@given(clean_events)
def test_a_clean_event_is_encoded_as_it_came(event):
    assert clean_form(Reader().read(json.dumps(event).encode())) == [event]


@given(spoilt_events(), st.sampled_from([Profile.UNITY, Profile.GODOT, Profile.UNREAL]))
def test_any_value_in_any_field_gives_a_fault_or_a_sound_event(event, profile):
    [item] = Reader(profile).read(json.dumps(event).encode())
    assert_sound(item)


@settings(max_examples=400)
@given(
    st.lists(clean_events | spoilt_events(), min_size=1, max_size=3),
    st.sampled_from(Profile),
    st.sampled_from([Limits(), Limits(id_length=4, units_per_squad=2, roles=1, extras=1), Limits(nesting=2)]),
)
def test_decoding_in_one_call_gives_what_normalizing_does(events, profile, limits):
    def read():
        items = Reader(profile, limits).read("\n".join(map(json.dumps, events * 2)).encode())
        return [exactly(item) for item in items]

    with (
        patch.object(Decoder, "decode_clean", return_value=None),
        patch.object(Normalizer, "_convert_directly", return_value=None),
    ):
        in_full = read()
    assert read() == in_full


@given(st.binary() | spoilt_bytes(as_json(clean_events)))
def test_any_payload_gives_faults_or_sound_events(payload):
    for item in Reader().read(payload):
        assert_sound(item)


@given(st.binary() | spoilt_bytes(as_json(clean_events) | (st.lists(ticks) | st.lists(results)).map(as_table)))
def test_any_file_gives_faults_sound_events_or_a_message(content):
    with suppress(UserError):
        for item in from_file(content):
            assert_sound(item)


@given(st.lists(clean_events | spoilt_events(), min_size=1, max_size=4), st.sampled_from([None, 0, 2]))
def test_an_event_reads_the_same_alone_in_an_array_in_lines_and_in_a_file(events, indent):
    def verdicts(items):
        return [item.reason if isinstance(item, Fault) else encode(item) for item in items]

    texts = [json.dumps(event).encode() for event in events]
    alone = verdicts(item for text in texts for item in Reader().read(text))
    for together in (json.dumps(events, indent=indent).encode(), b"\n".join(texts)):
        assert verdicts(Reader().read(together)) == alone
        assert verdicts(from_file(together)) == alone


@given(clean_events, st.sampled_from(".,"))
def test_pascal_case_and_numbers_as_text_give_the_clean_event(event, mark):
    def respelt(value):
        if isinstance(value, dict):
            return {key.title().replace("_", ""): respelt(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(respelt, value))
        return f"{value:.17e}".replace(".", mark) if isinstance(value, float) else value

    assert clean_form(Reader().read(json.dumps(respelt(event)).encode())) == [event]


@given(
    st.lists(ticks.filter(lambda tick: tick["units"]), min_size=1, max_size=4, unique_by=lambda tick: tick["ts"]),
    st.sampled_from(",\t"),
)
def test_ticks_are_the_same_from_a_table(events, delimiter):
    assert clean_form(from_file(as_table(events, delimiter).encode())) == events
