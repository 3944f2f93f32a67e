"""The skimmer is a shortcut. It may decline any text, but must never read one otherwise than the reader does."""

import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from squadsense.events import Limits, Reader
from squadsense.events.packing import pack
from squadsense.events.skimming import Skimmer
from tests.game import march

# Text that looks like the JSON round it, or like the skimmer's own marks.
ids = st.sampled_from(["a", "b7", '"x":1', 'x":2,', "},{", "%d", "é", "\\", "[", " c ", "7", "\x01"])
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


def agrees(skimmer, texts):
    skimmed = skimmer.skim(texts)
    for text, found in zip(texts, skimmed, strict=True):
        assert not found or found == list(map(pack, Reader().events(text))), text
    return sum(map(bool, skimmed))


@given(st.lists(ticks | st.lists(ticks, min_size=1, max_size=3), min_size=1, max_size=4), st.booleans())
def test_what_is_skimmed_is_what_the_reader_reads(records, spaced):
    agrees(Skimmer(Limits()), [json.dumps(record).encode() if spaced else orjson.dumps(record) for record in records])


@given(st.integers(0, 10**6), st.binary(max_size=2) | st.sampled_from([b",", b"}", b'"', b"e", b"-", b"0", b"]"]))
def test_damage_anywhere_is_declined_or_read_alike_and_spoils_no_neighbour(at, damage):
    good = orjson.dumps(march("wedge", 0, 0.2))
    at %= len(good)
    agrees(Skimmer(Limits()), [good, good[:at] + damage + good[at + 1 :], good])


@pytest.mark.parametrize("dumps", [orjson.dumps, lambda value: json.dumps(value).encode()], ids=["tight", "spaced"])
def test_ordinary_ticks_take_the_shortcut_with_one_template(dumps):
    skimmer, walk = Skimmer(Limits()), march("wedge")
    assert agrees(skimmer, [dumps(tick) for tick in walk]) == len(walk)
    assert len(skimmer) == 1
    assert agrees(skimmer, [dumps(walk)]) == 1
