import json

import numpy as np
import pytest

from squadsense.events import Profile, Reader
from squadsense_models.ticks import Squad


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
    assert reader.units_dropped == 1


def test_a_refused_tick_drops_no_units(read, tick):
    reader = Reader()
    assert read(tick | {"ts": "soon", "units": [{"id": "p7", "x": None, "z": 1}]}, reader).field == "ts"
    assert reader.units_dropped == 0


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
