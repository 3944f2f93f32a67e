"""Numbers and times, as games and locales write them."""

import pytest


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ("3730", 3730),
        (" +12.5 ", 12.5),
        ("1.234", 1.234),
        (".5", 0.5),
        ("1.5e3", 1500),
        ("12,5", 12.5),
        ("0,123", 0.123),
        ("1234,567", 1234.567),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1,234,567", 1234567),
        ("1.234.567", 1234567),
        ("1\u202f234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("\u22123", -3),
    ],
)
def test_a_number_may_be_text_from_any_locale(read, result, sent, expected):
    assert read(result | {"score": sent})["score"] == expected


def test_a_comma_that_could_be_either_mark_is_not_guessed(read, result):
    fault = read(result | {"score": "1,234"})
    assert (fault.field, fault.code) == ("score", "ambiguous")
    assert "'1,234'" in fault.reason


@pytest.mark.parametrize("sent", ["lots", "12,34,5", "1_000", "nan", float("inf"), True, [1], 1e300, 10**400])
def test_a_score_that_is_no_usable_number_is_refused(read, result, sent):
    fault = read(result | {"score": sent})
    assert (fault.field, fault.code) == ("score", "invalid")


def test_a_ticks_other_numbers_settle_its_decimal_mark(read, tick):
    units = [{"id": "p7", "x": "-479,250", "z": "654,5"}]
    assert read(tick | {"ts": "12,500", "units": units}) == tick | {"units": tick["units"][:1]}


def test_decimal_commas_printed_bare_into_json_are_read(read, tick):
    sent = b'{"match_id":"m1","squad_id":"alpha","team":"blue","ts":12,5,"units":[{"id":"p7","x":-479,25,"z":654,5}]}'
    assert read(sent) == tick | {"units": tick["units"][:1]}


MOMENT = 1565803045  # 2019-08-14 17:17:25 UTC


@pytest.mark.parametrize(
    "sent",
    [
        "1565803045",
        1565803045000,
        "1565803045000",
        1565803045000000,
        1565803045000000000,
        "2019-08-14T17:17:25Z",
        "2019-08-14T19:17:25+02:00",
        "2019-08-14T12:17:25.0000000-0500",
        "2019-08-14T17:17:25",
        "20190814T171725Z",
        "2019-08-14 17:17:25 UTC",
        "2019.08.14-17.17.25",
        "2019/8/14 17:17:25",
        "14.08.2019 17:17:25",
        "14/08/2019 17:17:25",
        "8/14/2019 5:17:25 PM",
        "Wed, 14 Aug 2019 17:17:25 GMT",
        "August 14, 2019 17:17:25",
    ],
)
def test_a_time_in_any_common_form_is_unix_seconds(read, result, sent):
    assert read(result | {"ts": sent})["ts"] == MOMENT


@pytest.mark.parametrize("sent", [1565803045100, "2019-08-14T17:17:25.1Z", "2019.08.14-17.17.25:100"])
def test_fractions_of_a_second_are_kept(read, tick, sent):
    assert read(tick | {"ts": sent})["ts"] == 1565803045.1


def test_twelve_am_is_midnight(read, result):
    assert read(result | {"ts": "8/14/2019 12:00 AM"})["ts"] == read(result | {"ts": "2019-08-14"})["ts"]


@pytest.mark.parametrize("sent", ["01/02/2024", "01-02-2024 10:00", "14/08/19"])
def test_a_date_that_could_be_two_days_is_not_guessed(read, result, sent):
    fault = read(result | {"ts": sent})
    assert (fault.field, fault.code) == ("ts", "ambiguous")


@pytest.mark.parametrize(
    "sent", ["soon", "2019-02-30", "2019-08-14 17:17:25 CST", "0001-01-01T00:00:00", "9:41", 637013998450000000, True]
)
def test_anything_else_is_refused_with_the_forms_that_work(read, result, sent):
    fault = read(result | {"ts": sent})
    assert fault.field == "ts"
    assert "ISO 8601" in fault.reason


def test_match_time_and_duration_may_be_hours_minutes_and_seconds(read, result):
    assert read(result | {"ts": "00:01:02.5", "duration_s": "0:09:41"}) == result | {"ts": 62.5}


def test_a_negative_duration_is_refused(read, result):
    assert read(result | {"duration_s": -1}).field == "duration_s"
