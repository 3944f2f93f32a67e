"""The fields of results and ticks."""

import json

import numpy as np
import pytest

from squadsense.events import Limits, Profile, Reader, encode
from squadsense_models.records import MatchResult
from squadsense_models.ticks import Order, Squad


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


def test_a_clean_tick_becomes_a_record(tick):
    [record] = Reader().read(json.dumps(tick | {"label": "Wedge", "score": 3, "weather": {"rain": 1}}).encode())
    assert (record.squad, record.ts, record.label) == (Squad("m1", "blue", "alpha"), 12.5, "wedge")
    assert record.unit_ids == ("p7", "p9")
    np.testing.assert_array_equal(record.xz, np.array([[-479.25, 654.5], [1.5, 3.0]]), strict=True)


def test_a_squad_with_nobody_left_is_a_tick(tick):
    [record] = Reader().read(json.dumps(tick | {"units": []}).encode())
    assert record.xz.shape == (0, 2)


@pytest.mark.parametrize(
    ("profile", "position"),
    [
        (Profile.UNITY, {"x": 1.27, "y": "ignored", "z": -2.54}),
        (Profile.UNITY, {"X": "1,27", "Z": "-2,54"}),
        (Profile.UNITY, {"position": {"x": 1.27, "y": 9, "z": -2.54}}),
        (Profile.UNITY, {"Position": "(1,27, 9,00, -2,540)"}),
        (Profile.UNITY, {"pos": "1.27,9,-2.54"}),
        (Profile.UNITY, {"pos": "1.27 ,9 ,-2.54"}),
        (Profile.UNITY, {"pos": "<1,27; 9; -2,54>"}),
        (Profile.GODOT, {"position": "(1.27, 9, -2.54)"}),
        (Profile.GODOT, {"position": "Vector2(1.27, -2.54)"}),
        (Profile.UNREAL, {"x": 127, "y": -254, "z": 900}),
        (Profile.UNREAL, {"location": "X=127.000 Y=-254.000 Z=900.000"}),
        (Profile.UNREAL, {"location": "(X=127.0,Y=-254.0,Z=900.0)"}),
        (Profile.UNREAL, {"Location": {"X": 127, "Y": -254, "Z": 900}}),
        (Profile.SOURCE, {"pos": [50, -100, 64]}),
        (Profile.SOURCE, {"pos": "50.0 -100.0 64.0"}),
    ],
)
def test_every_engines_vector_gives_metres_on_the_ground(read, tick, profile, position):
    [unit] = read(tick | {"units": [{"id": 7.0} | position]}, Reader(profile))["units"]
    assert unit == {"id": "7", "x": pytest.approx(1.27, abs=1e-12), "z": pytest.approx(-2.54, abs=1e-12)}


@pytest.mark.parametrize(
    ("profile", "position", "advice"),
    [(Profile.UNITY, {"x": 1, "y": 2}, "use the unreal"), (Profile.UNREAL, {"x": 1, "z": 2}, "use the unity")],
)
def test_axes_from_another_engine_name_the_profile_to_use(read, tick, profile, position, advice):
    assert advice in read(tick | {"units": [{"id": "p7"} | position]}, Reader(profile)).reason


@pytest.mark.parametrize(
    "position",
    [
        *(f'"x": {x}, "z": 1' for x in ["NaN", "nan", "-inf", "Infinity", "-nan(ind)", "null", '"NaN"', '"\u221e"']),
        *(f'"x": 1, "z": {z}' for z in ["1e999", "3.4e38", "-2e9", "9" * 400]),
        '"position": null',
        '"position": "(nan, 0, inf)"',
        '"position": "X=-nan(ind) Y=0 Z=0"',
    ],
)
def test_a_unit_without_a_usable_position_is_left_out_and_counted(read, tick, position):
    reader = Reader()
    sent = json.dumps(tick).replace('"units": [', f'"units": [{{"id": "lost", {position}}}, ')
    assert read(sent.encode(), reader) == tick
    assert reader.omitted.units == 1


def test_a_refused_tick_drops_no_units(read, tick):
    reader = Reader()
    assert read(tick | {"ts": "soon", "units": [{"id": "p7", "x": None, "z": 1}]}, reader).field == "ts"
    assert reader.omitted.units == 0


def test_repairs_leave_strings_alone(read, tick):
    named = tick | {"squad_id": 'nan": 1,5, inf,]'}
    assert read(named | {"wind": float("nan")}) == named


def test_a_unit_listed_twice_in_one_place_is_kept_once(read, tick):
    assert read(tick | {"units": tick["units"] * 2}) == tick


def test_one_id_in_two_places_is_refused(read, tick):
    fault = read(tick | {"units": [*tick["units"], {"id": "p7", "x": 0, "z": 0}]})
    assert fault.field == "units.id"
    assert "'p7'" in fault.reason


@pytest.mark.parametrize(
    ("units", "field"),
    [
        ("p7", "units"),
        ([[1, 2]], "units"),
        (["p7"], "units"),
        ([{"x": 1, "z": 2}], "units.id"),
        ([{"id": "p7"}], "x"),
        ([{"id": "p7", "x": True, "z": 2}], "x"),
        ([{"id": "p7", "x": 1, "z": "north"}], "z"),
        ([{"id": "p7", "pos": "(1,5,2,5,3,5)"}], "pos"),
    ],
)
def test_misshapen_units_are_refused_by_field(read, tick, units, field):
    assert read(tick | {"units": units}).field == field


@pytest.mark.parametrize("label", [None, "", ["wedge"], 0.5, "\ud800", "w" * 999])
def test_an_odd_label_does_not_cost_the_tick(read, tick, label):
    assert read(tick | {"label": label}) == tick


@pytest.mark.parametrize("profile", [Profile.UNITY, Profile.GODOT])  # decoded directly, and through the normalizer
@pytest.mark.parametrize(("sent", "shown"), [(" Ann\tB ", "Ann B"), (1337, "1337"), ("é" * 999, "é" * 128), ([], None)])
def test_a_name_is_kept_as_it_is_spelt_and_never_rejects_an_event(result, tick, profile, sent, shown):
    unit = {"x": 1, "z": 2, "name": sent, "ai": True}
    position = {"match_id": "m1", "ts": 1, "player_id": "p7", **unit}
    kill = {"type": "combat", "kind": "kill", "match_id": "m1", "ts": 1, "weapon": sent}
    reader = Reader(profile, Limits(id_length=128))
    events = [tick | {"units": [{"id": "p7", **unit}]}, position, kill, result | {"name": sent}]
    tick, position, kill, result = (reader.events(json.dumps(event).encode())[0] for event in events)
    assert [tick.units[0].name, position.name, kill.weapon, result.name] == [shown] * 4
    assert (tick.units[0].ai, position.ai, result.extras) == (True, True, {})


def order_in(tick, order, profile=Profile.UNITY):
    reader = Reader(profile)
    (read,) = reader.read(json.dumps(tick | {"order": order, "units": [{"id": 7, "x": 1, "y": 2, "z": 3}]}).encode())
    assert Reader().read(encode(read))[0].order == read.order
    return read.order


def test_an_orders_spacing_and_facing_are_in_the_engines_terms(tick):
    sent = {"Formation": "Line", "Spacing": 400, "Ranks": 2.0, "Facing": 0, "Leader": 7}
    assert order_in(tick, sent, Profile.UNREAL) == Order("line", spacing=4, ranks=2, facing=90, leader="7")
    assert order_in(tick, {"formation": "Line", "spacing": 4, "facing": 0}) == Order("line", spacing=4, facing=0)


@pytest.mark.parametrize("part", ["spacing", "ranks", "facing", "leader"])
@pytest.mark.parametrize("value", [None, "", [1], 1e300, True])
def test_an_odd_part_costs_neither_the_order_nor_the_tick(tick, part, value):
    assert order_in(tick, {"formation": "line", part: value}) == Order("line")


def test_an_order_that_a_serializer_left_unset_is_no_order(tick):
    assert order_in(tick, {"formation": "", "spacing": 0, "ranks": 0, "facing": 0, "leader": ""}) is None
    assert order_in(tick, {"formation": "line", "spacing": 0, "ranks": 0, "leader": ""}) == Order("line")
