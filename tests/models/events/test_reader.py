"""Long JSON Lines files, which are read in blocks, and whose clean ticks may go to a quicker parser."""

import json

import msgspec
import pytest

from squadsense.events import Fault, Limits, Reader
from squadsense_models.events.schema import TickEvent, as_batch, as_tick, encode
from tests.game import events_in_file


def tick(n, **more):
    units = [{"id": f"p{unit}", "x": n / 10 + unit, "z": 2.0 * unit, "yaw": 90} for unit in range(4)]
    return {"match_id": "m1", "squad_id": "a", "ts": n / 10, "units": units} | more


SHOT = {"type": "combat", "kind": "shot", "match_id": "m1", "ts": 1, "attacker": 7}
ODD_LINES = {
    "combat": json.dumps(SHOT),
    "result with extras": json.dumps({"match_id": "m1", "player_id": "p1", "ts": 1, "score": 5, "won": True}),
    "unusable yaw": json.dumps(tick(0, units=[{"id": "p1", "x": 1, "z": 2, "yaw": "north"}])),
    "broken": '{"match_id": "m1", "units": [',
    "array": json.dumps([tick(0), SHOT, {}]),
    "wrapper": json.dumps({"Items": [tick(0), tick(1)]}),
    "two objects": json.dumps(tick(0)) + json.dumps(tick(1)),
    "indented": "  " + json.dumps(tick(0)),
    "blank": "",
}


def parse_ticks(texts):
    found = []
    for text in texts:
        try:
            found.append(msgspec.json.decode(text, type=TickEvent).checked(Limits()))
        except ValueError:
            found.append(None)
    return as_batch(list(filter(None, found))), [int(event is not None) for event in found]


def comparable(event):
    return event if isinstance(event, Fault) else encode(as_tick(event) if isinstance(event, TickEvent) else event)


@pytest.mark.parametrize("odd", ODD_LINES.values(), ids=ODD_LINES)
def test_a_line_reads_the_same_in_a_block_as_alone(tmp_path, odd):
    lines = [odd if n % 700 == 699 else json.dumps(SHOT if n % 3 == 2 else tick(n)) for n in range(6_000)]
    (path := tmp_path / "play.jsonl").write_text("\n".join(lines))
    alone = Reader()
    expected = [(n, comparable(e)) for n, line in enumerate(lines, 1) if line for e in alone.events(line.encode())]
    assert [(n, comparable(event)) for n, event in events_in_file(path)] == expected

    reader, found, parsed = Reader(), [], 0
    for _, numbers, events, batch in reader.runs_in([path], parse_ticks):
        ticks = [batch.tick(n) for n in range(len(batch))] if batch else []
        parsed += len(ticks)
        found += [(n, comparable(event or ticks.pop(0))) for n, event in zip(numbers, events, strict=True)]
        assert not ticks
    assert found == expected
    assert reader.omitted.values == alone.omitted.values
    assert parsed or not odd


def test_ticks_are_still_sampled_for_warnings_when_a_quicker_parser_takes_them(tmp_path):
    stuck = [tick(n, ts=0.0) if n > 3_000 else tick(n) for n in range(20_000)]
    (path := tmp_path / "play.jsonl").write_text("\n".join(map(json.dumps, stuck)))
    reader = Reader()
    assert sum(len(run.ticks or ()) for run in reader.runs_in([path], parse_ticks)) == len(stuck)
    assert "clock stands still" in reader.warnings["still"]


def test_the_sample_of_parsed_ticks_has_their_heights(tmp_path):
    upright = [
        tick(n, units=[{"id": f"p{unit}", "x": n / 10 + unit, "y": 2.0 * unit + n / 10, "z": 0} for unit in range(4)])
        for n in range(100)
    ]
    (path := tmp_path / "play.jsonl").write_text("\n".join(map(json.dumps, upright)))
    reader = Reader()
    assert all(run.ticks for run in reader.runs_in([path], parse_ticks))
    assert "--axes" in reader.warnings["axes"]


def test_ticks_that_need_converting_never_go_to_the_quicker_parser(tmp_path):
    (path := tmp_path / "play.jsonl").write_text("\n".join(json.dumps(tick(n)) for n in range(6_000)))
    assert not any(run.ticks for run in Reader(units_per_metre=2).runs_in([path], parse_ticks))
