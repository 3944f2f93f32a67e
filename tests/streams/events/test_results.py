import json

import pytest

from squadsense.events import Limits, Reader
from squadsense_models.records import MatchResult


def test_a_clean_result_becomes_a_record(result):
    assert Reader().read(json.dumps(result).encode()) == [
        MatchResult("m1", "p7", 1565803045.0, 3730.0, 42.0, ("assault", "jet"), "rush", "metro", 581.0, {})
    ]


@pytest.mark.parametrize(
    "keys",
    [
        "matchId playerId ts score rank roles mode map durationS",
        "MatchID PlayerID TS Score Rank Roles Mode Map DurationS",
        "MATCHID player-id Ts SCORE RANK role MODE MAP duration(s)",
    ],
)
def test_keys_may_be_spelt_in_any_style(read, result, keys):
    assert read(dict(zip(keys.split(), result.values(), strict=True))) == result


def test_the_snake_case_spelling_of_a_key_wins(read, result):
    assert read({"Score": 1} | result | {"SCORE": 2}) == result


@pytest.mark.parametrize("field", ["match_id", "player_id", "ts", "score"])
@pytest.mark.parametrize("nothing", [None, ""])
def test_a_required_field_without_a_value_is_named(read, result, field, nothing):
    fault = read(result | {field: nothing})
    assert (fault.field, fault.code) == (field, "missing")


@pytest.mark.parametrize("nothing", [None, "", "n/a", float("nan"), float("inf")])
def test_an_optional_number_without_a_value_is_left_out(read, result, nothing):
    assert read(result | {"rank": nothing}).keys() == result.keys() - {"rank"}


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ("7", "7"),
        ("7.0", "7"),
        ('"007"', "007"),
        ('" p7 "', "p7"),
        ('"1e5"', "1e5"),
        ("76561198000000001", "76561198000000001"),
        ("183925571826347499701234", "183925571826347499701234"),
    ],
)
def test_ids_keep_every_digit(read, sent, expected):
    event = f'{{"match_id": "m", "player_id": {sent}, "ts": 1, "score": 1'
    assert read(f"{event}}}".encode())["player_id"] == expected
    assert read(f'{event}, "needs_repair": nan}}'.encode())["player_id"] == expected


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (7.65612e16, "lost digits"),
        ("7.65612E+16", "lost digits"),
        ("7,65612E+16", "lost digits"),
        (7.5, "whole number"),
        (True, "whole number"),
        (["p7"], "whole number"),
        ("p\ud8007", "broken Unicode"),
        ("p\x007", "control character"),
    ],
)
def test_a_damaged_id_is_refused_by_name(read, result, sent, cause):
    fault = read(result | {"player_id": sent})
    assert fault.field == "player_id"
    assert cause in fault.reason


def test_roles_modes_and_maps_are_the_same_however_they_are_typed(read, result):
    typed = {"roles": [" Assault", "JET", "assault", "", None], "mode": "Search\u00a0&  Destroy ", "map": "CAFE\u0301"}
    assert read(result | typed) == result | {"mode": "search & destroy", "map": "caf\u00e9"}


def test_one_role_may_be_a_string(read, result):
    assert read(result | {"roles": "Jet"})["roles"] == ["jet"]


def test_other_scalar_fields_become_extras(read, result):
    sent = {"Kills": "19", "killDeathRatio": "0,95", "won": True, "MVP": "FALSE", "region": "NA", "clan": " Fox "}
    kept = {"kills": 19, "kill_death_ratio": 0.95, "won": 1, "mvp": 0, "region": "NA", "clan": "Fox"}
    assert read(result | sent) == result | kept


@pytest.mark.parametrize("sent", [76561198000000001, "76561198000000001"])
def test_an_extra_with_the_digits_of_an_id_stays_text(read, result, sent):
    assert read(result | {"steam_id": sent})["steam_id"] == "76561198000000001"


@pytest.mark.parametrize("odd", [None, "", [1], {"a": 1}, float("nan"), 1e300, "1e999", "1,234", "\ud800", "x" * 999])
def test_an_odd_extra_is_left_out_and_the_result_kept(read, result, odd):
    assert read(result | {"odd": odd, "+/-": 1, "k" * 999: 1}) == result


def test_bytes_that_are_not_utf8_cost_only_their_own_field(read, result):
    assert read(json.dumps(result | {"clan": "?"}).encode().replace(b"?", b"\xe9")) == result


def test_a_count_called_units_does_not_make_a_result_a_tick(read, result):
    assert read(result | {"units": 3}) == result | {"units": 3}


def test_extras_past_the_limit_are_left_out_with_one_warning(read_all, result, caplog):
    many = result | {"a": 1, "b": 2, "c": 3}
    assert read_all([many, many], Reader(limits=Limits(extras=2))) == [result | {"a": 1, "b": 2}] * 2
    assert caplog.text.count("limits.extras") == 1
