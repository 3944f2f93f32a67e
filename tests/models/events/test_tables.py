"""Parquet files, DataFrames and dicts, through the reader and straight into the models."""

import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from squadsense.errors import UserError
from squadsense.events import Reader, encode, read_events
from squadsense_models.events.reader import read_records
from squadsense_models.formations import Ensemble, FormationModel, simulate_match
from squadsense_models.records import Combat, MatchResult
from squadsense_models.styles import StyleModel
from squadsense_models.ticks import Tick

RESULTS = [
    {"match_id": f"m{n // 2}", "player_id": 76561198000000001 + n % 2, "ts": 1565803045 + n // 2, "score": 50 + 900 * n}
    | {"roles": ["Assault", "jet"][: 1 + n % 2], "map": None if n == 3 else " Metro", "rank": None if n else 4.0}
    for n in range(6)
]
TICKS = list(simulate_match("m1", squads=2, units=5, seconds=3, hz=4, seed=0))
UNIT_ROWS = [
    tick.squad._asdict() | {"ts": tick.ts, "id": unit, "x": x, "z": z}
    for tick in TICKS
    for unit, (x, z) in zip(tick.unit_ids, tick.xz.tolist(), strict=True)
]
KINDS = {
    "pandas": pd.DataFrame,
    "indexed": lambda rows: pd.DataFrame(rows).set_index("match_id"),
    "polars": pl.DataFrame,
    "arrow": pa.Table.from_pylist,
    "dicts": list,
    "generator": iter,
    "columns": lambda rows: pa.Table.from_pylist(rows).to_pydict(),
}
any_table = pytest.mark.parametrize("table", KINDS.values(), ids=KINDS)


def as_sent(events):
    return Reader().read(json.dumps(events).encode())


def places(ticks):
    return sorted((tick.ts, tick.squad, sorted(zip(tick.unit_ids, tick.xz.tolist(), strict=True))) for tick in ticks)


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble.load()


@any_table
def test_a_table_is_read_as_its_json_would_be(table):
    assert list(read_events(table(RESULTS))) == as_sent(RESULTS)
    assert places(read_events(table(UNIT_ROWS))) == places(TICKS)


@any_table
def test_both_models_take_a_table(table, ensemble):
    assert StyleModel().learn_many(table(RESULTS)) == StyleModel().learn_many(as_sent(RESULTS))
    assert FormationModel(ensemble).observe_many(table(UNIT_ROWS)) == FormationModel(ensemble).observe_many(TICKS)


def test_each_model_passes_over_the_others_events(tmp_path, ensemble):
    path = tmp_path / "mixed.jsonl"
    path.write_bytes(b"\n".join(map(encode, [*TICKS, *as_sent(RESULTS)])))
    assert len(StyleModel().learn_many(read_events(path))) == len(RESULTS)
    assert len(FormationModel(ensemble).observe_many(read_events(path))) == len(TICKS)
    scored = [row | {"player_id": row["id"], "score": 500} for row in UNIT_ROWS]
    assert len(StyleModel().learn_many(scored + RESULTS)) == len(RESULTS)


@pytest.mark.parametrize("convert", ["to_pandas", "to_polars", "to_arrow"])
def test_answers_turn_into_a_table_that_says_what_each_is_about(convert, ensemble):
    answers = StyleModel().learn_many(RESULTS)
    rows = pa.table(getattr(answers, convert)()).to_pylist()
    assert [(row["match_id"], row["skip"]) for row in rows[:2]] == [("m0", "uncounted"), ("m0", None)]
    assert rows[5]["surprise"] == answers[5].surprise
    readings = FormationModel(ensemble).observe_many(TICKS)
    last = pa.table(getattr(readings, convert)()).to_pylist()[-1]
    assert (last["squad_id"], last["ts"], last["label"]) == (TICKS[-1].squad.squad_id, TICKS[-1].ts, readings[-1].label)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.rename(columns={"score": "points"}), "no header with score"),
        (lambda frame: frame.astype({"player_id": float}), "lost digits"),
        (lambda frame: frame.assign(ts=frame.ts * 10**4), "must be seconds"),
    ],
)
def test_a_frame_that_a_model_cannot_take_names_the_cause(change, cause):
    with pytest.raises(ValueError, match=f"{cause}.*read_events"):
        StyleModel().learn_many(change(pd.DataFrame(RESULTS)))


def test_a_model_takes_the_spellings_that_the_reader_takes():
    frame = pd.DataFrame(RESULTS).rename(columns={"match_id": "MatchID"}).assign(ts=lambda frame: frame.ts * 1000)
    assert StyleModel().learn_many(frame) == StyleModel().learn_many(as_sent(RESULTS))


def test_rows_on_each_players_own_clock_are_assembled_into_ticks(ensemble):
    rows = [row | {"ts": row["ts"] + n / 1e4} for n, row in enumerate(UNIT_ROWS)]
    readings = FormationModel(ensemble).observe_many(rows)
    assert readings == FormationModel(ensemble).observe_many(read_events(rows))
    assert [len(tick.unit_ids) for tick in read_records(rows, Tick)] == [5] * len(TICKS)


@any_table
def test_a_model_warns_of_what_read_events_warns_of(table, ensemble, caplog):
    rows = [row | {"x": row["x"] * 100, "z": row["z"] * 100} for row in UNIT_ROWS]
    rows[3], rows[7] = rows[3] | {"id": None}, rows[7] | {"x": None}
    ticks = list(read_events(table(rows)))
    warnings = list(caplog.messages)
    for expected in ("--profile", "line 4: player_id is missing", "could not be read: 1", "want of a position: 1"):
        assert any(expected in warning for warning in warnings)
    caplog.clear()
    assert len(FormationModel(ensemble).observe_many(table(rows))) == len(ticks)
    assert caplog.messages == warnings


@any_table
def test_rows_of_each_unit_in_turn_are_put_in_time_order(table):
    if table is not iter:  # `read_events` would take it for a live pipe
        assert places(read_events(table(sorted(UNIT_ROWS, key=lambda row: row["id"])))) == places(TICKS)
    assert places(read_records(table(sorted(UNIT_ROWS, key=lambda row: row["id"])), Tick)) == places(TICKS)


def test_answers_that_are_not_in_the_order_of_the_rows_come_with_a_warning(caplog):
    StyleModel().learn_many(RESULTS)
    assert not caplog.messages
    answers = StyleModel().learn_many(sorted(RESULTS, key=lambda row: row["player_id"]))
    assert answers.to_arrow()["ts"].to_pylist() == [row["ts"] for row in RESULTS]
    assert "put in time order" in caplog.text


def test_records_and_rows_may_be_mixed_and_keep_their_order():
    results, kill = as_sent(RESULTS), Combat("m1", 1.0, "kill", "a", "b")
    mixed = [results[0], RESULTS[1], TICKS[0], RESULTS[2], kill, *results[3:], {"type": "combat", **kill._asdict()}]
    assert read_records(mixed, MatchResult) == results
    assert read_records(mixed, Tick) == TICKS[:1]
    assert read_records(mixed, Tick, Combat) == [TICKS[0], kill, kill]


def test_parquet_is_known_by_content_with_its_times_lists_and_nested_columns(tmp_path):
    frame = pd.DataFrame(RESULTS).assign(ts=lambda frame: pd.to_datetime(frame.ts, unit="s", utc=True))
    frame.to_parquet(path := tmp_path / "season [1]")
    assert list(read_events(path)) == as_sent(RESULTS)
    nested = [row | {"id": n, "who": {"name": row["id"]}} for n, row in enumerate(UNIT_ROWS)]
    pq.write_table(pa.Table.from_pylist(sorted(nested, key=lambda row: row["who"]["name"])), path)
    ticks = list(read_events(path, Reader(columns=[("id", "who.name")])))
    assert places(ticks) == places(TICKS)
    assert [tick.ts for tick in ticks] == [tick.ts for tick in TICKS]


def test_parquet_may_hold_half_floats(tmp_path):
    places = pa.array([1.5, 4.0]).cast(pa.float16())
    columns = {"match_id": ["m"] * 2, "squad_id": ["a"] * 2, "ts": [1, 1], "id": ["p", "q"], "x": places, "z": places}
    pq.write_table(pa.table(columns), tmp_path / "small.parquet")
    (tick,) = read_events(tmp_path / "small.parquet")
    assert tick.xz.tolist() == [[1.5, 1.5], [4.0, 4.0]]


def test_a_parquet_file_that_is_cut_short_is_refused_by_name(tmp_path):
    pd.DataFrame(RESULTS).to_parquet(path := tmp_path / "season.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"Cannot read .*season\.parquet"):
        list(read_events(path))
