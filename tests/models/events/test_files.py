"""Files: their compression, encodings and layouts, and CSV as people save it."""

import bz2
import gzip
import io
import json
import lzma
import sys
import zlib
from functools import partial

import pyarrow as pa
import pytest

from squadsense.errors import UserError
from squadsense.events import Fault, Limits, Profile, Reader, read_events
from squadsense_models.styles import StyleConfig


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


zstd = partial(pa.compress, codec="zstd", asbytes=True)
packers = pytest.mark.parametrize("packer", [gzip.compress, lzma.compress, zstd], ids=["gzip", "xz", "zstd"])


@packers
def test_compression_is_recognised_by_content(read_file, result, packer):
    assert read_file(packer(json.dumps(result).encode("utf-16"))) == [(1, result)]


def test_bzip2_is_recognised_at_any_level(read_file, result):
    assert read_file(bz2.compress(json.dumps(result).encode(), compresslevel=1)) == [(1, result)]


@pytest.mark.parametrize("count", [50, 3_000])
def test_a_truncated_gzip_gives_every_whole_line(read_file, count):
    whole = gzip.compress((SHORT + "".join(f"m1;p{n};1;5\n" for n in range(count))).encode())
    for cut in (whole[:-20], whole[:-30]):
        assert len(read_file(cut)) == zlib.decompressobj(31).decompress(cut).count(b"\n") > 1


def test_a_name_does_not_decide_the_compression(tmp_path, result):
    (path := tmp_path / "unpacked.jsonl.gz").write_text(json.dumps(result))
    assert len(list(read_events(path))) == 1


@packers
def test_a_truncated_file_gives_what_it_can_and_then_a_fault(read_file, result, packer):
    results = [result | {"score": score} for score in range(6_000)]
    whole = packer("\n".join(map(json.dumps, results)).encode())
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


HEADER = "match_id,player_id,ts,score,rank,roles,mode,map,duration_s"
ROW = "m1,p7,1565803045,3730,42,assault|jet,rush,metro,581"
SHORT = "match_id;player_id;ts;score\n"
UNITS = "match_id,squad_id,team,ts,id,x,z\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{ROW}",
        f"{HEADER}\n{ROW}".replace(",", "\t"),
        f"{HEADER}\n{ROW}".replace(",", " , "),
        f"\ufeffsep=;\r\n{HEADER}\r\n{ROW}\r\n".replace(",", ";"),
        f"Season 3, by score,,\n[draft]\n\n{HEADER},,\n,,,,\n{ROW},,\n\n{HEADER},,\n",
        '"Match ID","Player ID",TS,Score,Rank,Role,Mode,Map,"Duration (s)"\n'
        'm1,"=""p7""",2019-08-14 17:17:25 UTC,"3,730.0",42,"Assault, Jet",Rush,Metro,0:09:41',
        f",{HEADER}\n0,{ROW}".replace("assault|jet", "\"['assault', 'jet']\""),
    ],
    ids=["plain", "tabs", "padded", "excel", "title and gaps", "formatted", "pandas"],
)
def test_a_result_is_the_same_however_it_was_saved(read_file, result, text):
    assert [event for _, event in read_file(text)] == [result]


@pytest.mark.parametrize(("name", "encoding"), [("Zo\u00eb", "cp1252"), ("\u2605\u03a9\u2620\u00df", "utf-8")])
def test_a_name_is_decoded_however_late_it_comes(read_file, name, encoding):
    *_, (_, event) = read_file((SHORT + f"m1;{'p' * 200};1;5\n" * 400 + f"m1;{name};1;5").encode(encoding))
    assert event["player_id"] == name


def test_lists_and_decimal_commas_do_not_decide_the_delimiter(read_file):
    [(_, event)] = read_file(
        "Season 3, by score, all, top, ten, so, far\nmatch_id|player_id|ts|score|roles\nm|p|1,5|2,5|a,b,c,d"
    )
    assert (event["score"], event["roles"]) == (2.5, list("abcd"))


def test_a_quoted_heading_does_not_decide_the_delimiter(read_file):
    [(_, event)] = read_file('"Season 3\nmatch_id;player_id;ts;score;"k, d, a, b, c, e"\nm;p;1;2;3')
    assert event["k_d_a_b_c_e"] == 3


def test_joined_files_may_order_their_columns_differently(read_file):
    events = read_file("match_id,player_id,ts,score,kills\nm,p,1,500,3\nmatch_id,player_id,ts,kills,score\nn,p,2,3,500")
    assert [(event["score"], event["kills"]) for _, event in events] == [(500, 3)] * 2


def test_any_row_of_a_tick_may_give_its_order(read_file):
    [(_, tick)] = read_file("match_id,squad_id,ts,id,x,z,order\nm,a,1,p,1,2,\nm,a,1,q,3,2,wedge")
    assert tick["order"] == "wedge"


def test_ids_in_cells_keep_their_digits_or_are_refused(read_file):
    cells = ["007", "7.0", "76561198000000001", "7,65612E+16"]
    *events, fault = (item for _, item in read_file(SHORT + "".join(f"m1;{cell};1;5\n" for cell in cells)))
    assert [event["player_id"] for event in events] == ["007", "7", "76561198000000001"]
    assert "lost digits" in fault.reason


@pytest.mark.parametrize(
    ("cells", "scores"),
    [
        (["12,5", "1,234", "3.730"], [12.5, 1.234, 3730]),
        (["3.730", "950", "12,5"], [3730, 950, 12.5]),
        (["3,730", "1.234", "12.5"], [3730, 1.234, 12.5]),
    ],
)
def test_any_row_can_settle_the_decimal_mark(read_file, cells, scores):
    items = read_file(SHORT + "".join(f"m1;p7;1;{cell}\n" for cell in cells))
    assert [event["score"] for _, event in items] == scores


@pytest.mark.parametrize("cell", ["3.730", "3,730"])
def test_a_decimal_mark_that_nothing_settles_is_not_guessed(read_file, cell):
    (_, fault), (_, event) = read_file(f"{SHORT}m1;p7;1;{cell}\nm1;p8;1;950")
    assert (fault.code, event["score"]) == ("ambiguous", 950)


def test_a_bad_row_has_its_line_and_bytes_and_costs_only_itself(read_file, result):
    bad = ROW.replace("3730", "3730,5")
    first, (line, fault), last = read_file(f'{HEADER},note\n{ROW},"two\nlines"\n{bad},x\n{ROW}')
    assert (first, last) == ((2, result), (5, result))
    assert (line, fault.original) == (4, f"{bad},x".encode())
    assert "quotation marks" in fault.reason


def test_rows_swallowed_by_an_open_quotation_mark_are_reported(read_file):
    [(_, fault)] = read_file(f'{HEADER},note\n{ROW},"open\n{ROW},\n{ROW},\n')
    assert "3 lines were read as one row" in fault.reason


def test_dates_saved_as_day_numbers_get_a_warning(read_file, caplog):
    read_file(f"{SHORT}m1;p7;43691,72;5\nm1;p8;43691,72;5")
    assert caplog.text.count("format the column as a date") == 1


@pytest.mark.parametrize(
    ("header", "fix"),
    [
        ("match_id,who,when,score", '--column player_id="..." --column ts="..."'),
        ("match_id,squad_id,ts,x,z", '--column id="..."'),
        ("match_id,player_id,ts,score,Score", "more than one column called 'score'"),
    ],
)
def test_a_header_that_will_not_do_names_the_fix(read_file, header, fix):
    with pytest.raises(UserError, match=fix):
        read_file(f"{header}\n1,2,3,4,5\n")


def test_rows_of_squads_that_take_turns_become_ticks(read_file, tick):
    rows = [
        "m1,alpha,blue,12.5,p7,-479.25,654.5",
        "m1,alpha,red,12.5,p1,0,0",
        "m1,alpha,blue,12.50,p9,1.5,3",
        "m1,alpha,blue,12.6,p7,,",
        "m1,alpha,blue,12.6,p9,1.5,3",
        "m1,alpha,red,12.6,,,",
    ]
    assert read_file(UNITS + "\n".join(rows)) == [
        (2, tick),
        (3, tick | {"team": "red", "units": [{"id": "p1", "x": 0, "z": 0}]}),
        (5, tick | {"ts": 12.6, "units": tick["units"][1:]}),
        (7, tick | {"team": "red", "ts": 12.6, "units": []}),
    ]


def test_a_row_without_a_time_does_not_split_its_tick(read_file, tick):
    rows = "m1,alpha,blue,12.5,p7,-479.25,654.5\nm1,alpha,blue,,p8,0,0\nm1,alpha,blue,12.5,p9,1.5,3"
    (line, fault), event = read_file(UNITS + rows)
    assert (line, fault.field, event) == (3, "ts", (2, tick))


def test_a_printed_vector_keeps_its_own_decimal_mark(read_file):
    text = "MatchId;SquadId;Ts;PlayerId;Location\nm1;a;12,5;7;X=150.000 Y=300.000 Z=0.000"
    [(_, event)] = read_file(text, profile=Profile.UNREAL)
    assert event["units"] == [{"id": "7", "x": 1.5, "z": 3}]


def test_too_many_rows_for_one_tick_are_refused(read_file):
    [(_, fault)] = read_file(UNITS + "".join(f"m,a,,1,{i},0,0\n" for i in range(9)), limits=Limits(units_per_squad=4))
    assert "limits.units_per_squad" in fault.reason


def rows_of(places):
    return UNITS + "".join(f"m,a,,{ts},{unit},0,{ts}\n" for unit, ts in places)


def test_rows_sorted_by_player_are_put_in_time_order(read_file, caplog):
    ticks = read_file(rows_of((unit, ts) for unit in "pq" for ts in range(unit == "p", 6)))
    assert [(tick["ts"], len(tick["units"])) for _, tick in ticks] == [(0, 1), *((ts, 2) for ts in range(1, 6))]
    assert not caplog.messages


def test_results_sorted_by_player_are_put_in_time_order(read_file):
    results = read_file(SHORT + "".join(f"m{ts};{player};{ts};5\n" for player in "pq" for ts in range(3)))
    assert [(line, result["ts"]) for line, result in results] == [(2, 0), (5, 0), (3, 1), (6, 1), (4, 2), (7, 2)]


def test_a_pipe_cannot_be_sorted_and_says_so(monkeypatch, caplog):
    text = rows_of((unit, ts / 10) for unit in "pq" for ts in range(30))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert len(list(Reader().read_file("-"))) == 60
    assert "sort the rows by ts" in caplog.text


def test_rows_on_each_players_own_clock_are_assembled(read_file):
    ticks = read_file(rows_of((unit, step + unit / 100) for step in range(9) for unit in range(3)))
    assert [(tick["ts"], len(tick["units"])) for _, tick in ticks] == [(step, 3) for step in range(9)]


@pytest.mark.parametrize(("last", "first"), [("13/02/2024", 1706745600), ("02/13/2024", 1704153600)])
def test_one_date_anywhere_in_a_file_settles_the_order_of_all(read_file, last, first):
    results = read_file(SHORT + "".join(f"m;p{n};01/02/2024;5\n" for n in range(1_100)) + f"m;p;{last};5")
    assert {result["ts"] for _, result in results[:-1]} == {first}


def test_null_and_na_are_empty_cells_but_a_region_may_be_north_america(read_file):
    (_, fault), (_, result) = read_file(f"{HEADER},region\nm1,NULL,1,5\nm1,p7,1,5,NA,NA,\\N,NA,NULL,NA")
    assert (fault.field, result) == (
        "player_id",
        {"match_id": "m1", "player_id": "p7", "ts": 1, "score": 5, "region": "NA"},
    )


def test_a_categorical_cell_or_a_version_keeps_its_spelling(read_file):
    text = "match_id,player_id,ts,score,season,patch,ratio\nm1,p7,1,5,1.10,1.10,1.10"
    [(_, result)] = read_file(text, styles=StyleConfig(categorical=("season",)))
    assert (result["season"], result["patch"], result["ratio"]) == ("1.10", "1.10", 1.1)


@pytest.mark.parametrize(
    ("rows", "seems_cut"),
    [
        ("m1,p1,1,3730,19\nm1,p2,1,37", True),
        ("m1,p1,1,3730,19\r\nm1,p2,1,37\r\n", False),
        ("m1,p1,1,3730,19\nm1,p2,1,37,", False),
        ("m1,p1,1,3730\nm1,p2,1,37", False),
    ],
)
def test_a_table_that_is_cut_within_a_row_gets_a_warning(read_file, caplog, rows, seems_cut):
    assert [item["score"] for _, item in read_file("match_id,player_id,ts,score,kills\n" + rows)] == [3730, 37]
    assert ("seems cut short: line 3" in caplog.text) == seems_cut
