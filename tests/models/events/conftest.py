import json

import pytest

from squadsense.events import Fault, Reader, encode


@pytest.fixture
def result():
    """A result in the clean form, spelt as `encode` would."""
    return {
        "match_id": "m1",
        "player_id": "p7",
        "ts": 1565803045,
        "score": 3730,
        "rank": 42,
        "roles": ["assault", "jet"],
        "mode": "rush",
        "map": "metro",
        "duration_s": 581,
    }


@pytest.fixture
def tick():
    units = [{"id": "p7", "x": -479.25, "z": 654.5}, {"id": "p9", "x": 1.5, "z": 3}]
    return {"match_id": "m1", "squad_id": "alpha", "team": "blue", "ts": 12.5, "units": units}


def plain(item):
    return item if isinstance(item, Fault) else json.loads(encode(item))


@pytest.fixture
def read_all():
    """Reads bytes, or anything else as its JSON. Events come back as dicts in the clean form, faults as they are."""

    def read_all(payload, reader=None):
        text = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        return [plain(item) for item in (reader or Reader()).read(text)]

    return read_all


@pytest.fixture
def read(read_all):
    """As `read_all`, for a payload of one event."""

    def read(payload, reader=None):
        [item] = read_all(payload, reader)
        return item

    return read


@pytest.fixture
def read_file(tmp_path):
    """Saves text or bytes under a name that says nothing, and gives (line, event or fault) pairs."""

    def read_file(content, **options):
        path = tmp_path / "export"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [(line, plain(item)) for line, item in Reader(**options).read_file(path)]

    return read_file
