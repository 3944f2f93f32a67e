"""A table gives the same events however it is sorted, and however it is split into files."""

import json
import random
import zipfile

import pandas as pd
import pytest

from squadsense.errors import UserError
from squadsense.events import Reader, read_events
from squadsense_models.events.schema import TickEvent
from tests.game import events_in_file


def march(seconds=20, start=0, east=0, players="pqr", **fields):
    return [
        {"match_id": "m1", "squad_id": "a", "ts": ts, "id": player, "x": east + ord(player), "z": 2 * ts} | fields
        for ts in range(start, start + seconds)
        for player in players
    ]


def kill(ts, **fields):
    return {"match_id": "m1", "ts": ts, "attacker_id": "p", "victim_id": "z"} | fields


def in_turn(rows):
    return sorted(rows, key=lambda row: row["id"])


@pytest.fixture
def read(tmp_path):
    """Saves each table under its name, and gives each tick as (ts, units) and any other event as (ts, kind)."""

    def read(reader=None, **tables):
        for name, rows in tables.items():
            pd.DataFrame(rows).to_csv(tmp_path / f"{name}.csv", index=False)
        runs = (reader or Reader()).runs_in([tmp_path / f"{name}.csv" for name in tables])
        return [brief(event) for run in runs for event in run.events]

    return read


def brief(event):
    return event.ts, len(event.units) if isinstance(event, TickEvent) else event.kind


def whole(seconds=20, start=0, units=3):
    return [(ts, units) for ts in range(start, start + seconds)]


@pytest.mark.parametrize(
    "arrange",
    [in_turn, reversed, lambda rows: sorted(rows, key=str), lambda rows: random.Random(0).sample(rows, len(rows))],
    ids=["by player", "newest first", "as text", "shuffled"],
)
def test_any_order_of_rows_gives_the_same_ticks(read, caplog, arrange):
    assert read(ticks=list(arrange(march(40)))) == whole(40)
    assert not caplog.messages


def test_rows_may_be_dealt_among_files_at_random(read):
    rows, chance = march(60), random.Random(0)
    parts = [chance.randrange(3) for _ in rows]
    assert read(**{f"part{n}": [r for r, at in zip(rows, parts, strict=True) if at == n] for n in range(3)}) == whole(
        60
    )


@pytest.mark.parametrize("arrange", [list, in_turn])
@pytest.mark.parametrize("again", [{"east": 50}, {}, {"start": 12, "east": 50}], ids=["anew", "alike", "set back"])
def test_each_run_of_the_clock_is_sorted_apart(read, caplog, arrange, again):
    assert read(ticks=arrange(march() + march(**again))) == whole() + whole(start=again.get("start", 0))
    assert "starts again" in caplog.text


def test_a_player_who_joins_in_the_second_run_is_not_put_in_the_first(read):
    assert read(ticks=march() + march(east=50, players="pqrs")) == whole() + whole(units=4)


def test_kills_in_a_file_of_their_own_join_their_run(read):
    events = read(kills=[kill(15), kill(4)], ticks=march() + march(east=50))
    assert events == [*whole(16), (15, "kill"), *whole(4, 16), *whole(5), (4, "kill"), *whole(15, 5)]


@pytest.mark.parametrize("start", [0, 20], ids=["a clock for each round", "one clock"])
def test_rounds_keep_their_order_and_their_kills(read, start):
    rows = march(round=1) + march(start=start, east=50, round=2)
    events = read(ticks=rows[::-1], damages=[kill(start + 3, round=2)])
    assert events == [*whole(), *whole(4, start), (start + 3, "hit"), *whole(16, start + 4)]


@pytest.mark.parametrize(
    ("name", "fields", "kind"),
    [
        ("deathmatch_hits.csv", {}, "hit"),
        ("PlayerDeaths2.csv", {}, "kill"),
        ("weapon_fire/match_id=m1/0.csv", {}, "shot"),
        ("kills.csv", {"type": "hit"}, "hit"),
        ("kills_and_hits.csv", {}, None),
        ("killzone/combat.csv", {}, None),
        ("kills/season/combat.csv", {}, None),
    ],
)
def test_only_a_whole_word_of_its_name_gives_a_table_its_kind(tmp_path, name, fields, kind):
    (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame([kill(1, **fields)]).to_csv(path, index=False)
    [(_, event)] = events_in_file(path)
    assert event.kind == kind if kind else "--set kind=" in event.reason


def test_a_table_of_kills_with_other_columns_is_asked_for_its_attacker(read):
    with pytest.raises(UserError, match="--column attacker="):
        read(kills=[{"match_id": "m1", "ts": 1, "attacker_steamid": 7}])


def test_matches_and_results_keep_their_order():
    results = [{"match_id": "m0", "player_id": f"p{ts}", "ts": ts, "score": 1} for ts in (9, 3, 5)]
    events = read_events(march(2, 50, match_id="m2") + march(2) + results)
    assert [(event.match_id, event.ts) for event in events] == [
        *[("m2", 50), ("m2", 51), ("m1", 0), ("m1", 1)],
        *[("m0", 9), ("m0", 3), ("m0", 5)],
    ]


def test_a_column_applies_to_the_files_that_have_it_but_one_must(read):
    columns = [("attacker", "by"), ("x", "east")]
    tables = {"a": pd.DataFrame(march(3)).rename(columns={"x": "east"}), "b": [{"match_id": "m1", "ts": 1, "by": "p"}]}
    assert read(Reader(columns=columns, given=[("kind", "shot")]), **tables) == [*whole(2), (1, "shot"), (2, 3)]
    with pytest.raises(UserError, match="no column 'yawn'"):
        read(Reader(columns=[*columns, ("yaw", "yawn")]), **tables)


def test_json_files_of_one_match_are_merged(tmp_path):
    for player in "pqr":
        (tmp_path / f"{player}.jsonl").write_text("\n".join(map(json.dumps, march(players=player))))
    assert [(tick.ts, len(tick.unit_ids)) for tick in read_events(tmp_path)] == whole()


def test_a_partitioned_folder_gives_its_columns_and_its_time_spans(tmp_path, caplog):
    frame = pd.DataFrame(march(team="red team") + march(match_id="m10", team="blue") + march(match_id="m2", team="x"))
    frame.assign(ts=pd.to_timedelta(frame.ts / 2, unit="s")).to_parquet(tmp_path, partition_cols=["match_id", "team"])
    (tmp_path / "_SUCCESS").write_text("done")
    (tmp_path / "README.md").write_text("Season 3")
    squads = ("m1", "red team", "a"), ("m2", "x", "a"), ("m10", "blue", "a")
    assert [(t.squad, t.ts) for t in read_events(tmp_path)] == [(squad, ts / 2) for squad in squads for ts in range(20)]
    [warning] = caplog.messages
    assert "README.md" in warning


def test_each_sheet_of_a_workbook_is_a_table(tmp_path):
    def cell(value):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>' if isinstance(value, str) else f"<c><v>{value}</v></c>"

    tables = {"Ticks": march(3), "Kills": [kill(1)]}
    with zipfile.ZipFile(path := tmp_path / "book", "w") as book:
        sheets = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in tables)
        links = "".join(f'<Relationship Id="{n}" Type="x/worksheet" Target="worksheets/{n}.xml"/>' for n in tables)
        main = '<Relationship Id="w" Type="x/relationships/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="r"><sheets>{sheets}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in tables.items():
            lines = [["A title"], rows[0], *(row.values() for row in rows)]
            data = "".join(f"<row>{''.join(map(cell, line))}</row>" for line in lines)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
    assert [brief(event) for _, event in events_in_file(path)] == [*whole(2), (1, "kill"), (2, 3)]


def test_a_frames_index_may_also_be_a_column():
    assert len(list(read_events(pd.DataFrame(march()).set_index(["ts", "id"], drop=False)))) == 20


def test_packets_of_two_squads_may_take_turns(tmp_path):
    parts = [(ts, squad, f"{squad}{n}") for ts in range(5) for n in range(2) for squad in "ab"]
    ticks = [{"match_id": "m", "squad_id": s, "ts": ts, "units": {id_: [0, ts]}} for ts, s, id_ in parts]
    (path := tmp_path / "packets.jsonl").write_text("\n".join(map(json.dumps, ticks)))
    assert [len(tick.unit_ids) for tick in read_events(path)] == [2] * 10


def test_a_tick_in_two_packets_is_joined_but_one_that_is_sent_again_is_not(tmp_path, caplog):
    def packet(ts, players):
        return {"match_id": "m1", "squad_id": "a", "ts": ts, "units": march(1, ts, players=players)}

    packets = [packet(ts, players) for ts in range(20) for players in ("pq", "r")]
    (path := tmp_path / "packets.jsonl").write_text("\n".join(map(json.dumps, [*packets, packet(19, "pqr")])))
    assert [brief(event) for _, event in events_in_file(path)] == [*whole(), (19, 3)]
    assert not caplog.messages
