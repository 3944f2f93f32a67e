import json

import pytest

from squadsense.errors import UserError
from squadsense.events import Reader

TABLE = "match_id,Who,ts,score,player score,weapon,class\nm1,p7,1,250,3125,Saug,Ruin\n"
COLUMNS = [("player_id", "who"), ("score", "player score"), ("roles", "weapon"), ("roles", "class")]
EXPECTED = {"match_id": "m1", "player_id": "p7", "ts": 1, "score": 3125, "roles": ["saug", "ruin"]}
AS_JSON = json.dumps(dict(zip(*(line.split(",") for line in TABLE.splitlines()), strict=True)))

either_format = pytest.mark.parametrize("text", [TABLE, AS_JSON], ids=["csv", "json"])


@either_format
def test_a_mapped_column_wins_and_several_feed_roles(read_file, text, caplog):
    assert [event for _, event in read_file(text, columns=COLUMNS)] == [EXPECTED]
    assert not caplog.messages


@either_format
def test_a_mapped_column_that_is_not_there_suggests_the_nearest(read_file, text):
    with pytest.raises(UserError, match=r"no column 'playr score'.*'player score'"):
        read_file(text, columns=[("player_id", "who"), ("score", "playr score")])


@either_format
def test_a_score_that_may_be_the_teams_gets_a_warning(read_file, text, caplog):
    read_file(text, columns=COLUMNS[:1])
    assert '--column score="player score"' in caplog.text


def test_the_teams_score_never_stands_in_for_a_missing_one(read_file):
    _, (_, fault) = read_file(AS_JSON + "\n" + AS_JSON.replace("player score", "other"), columns=COLUMNS)
    assert fault.field == "score"


def test_clean_ticks_can_be_read_beside_a_file_that_needs_columns(read_file, tick):
    assert read_file(json.dumps(tick), columns=[*COLUMNS, ("ts", "end time")]) == [(1, tick)]


def test_columns_reach_the_keys_of_units(read_file, tick):
    text = json.dumps(tick).replace('"id"', '"name"').replace('"z"', '"y"')
    assert read_file(text, columns=[("id", "name"), ("z", "y")]) == [(1, tick)]


def test_only_roles_may_be_mapped_twice():
    with pytest.raises(UserError, match="score more than once"):
        Reader(columns=[("score", "a"), ("score", "b")])


def test_a_misspelt_field_gets_a_warning(caplog):
    Reader(columns=[("duration", "length")])
    assert "did you mean duration_s" in caplog.text


def test_a_publishers_export_needs_only_columns(real_data):
    columns = [("player_id", "player"), ("ts", "end time"), ("score", "player score")]
    columns += [("roles", "fave weapon"), ("roles", "fave specialist")]
    results = [item for _, item in Reader(columns=columns).read_file(real_data / "cwl-champs-2019.csv.gz")]
    assert sum(result.score >= 0 for result in results) == 2_960
    second = results[1]
    assert (second.match_id, second.ts, second.score) == ("18392557182634749970", 1565803045, 3220)
    assert (second.roles, second.duration_s, second.extras["kills"]) == (("saug 9mm", "ruin"), 621, 23)


def test_an_optional_key_that_json_lacks_gets_a_warning(read_file, caplog):
    assert read_file(AS_JSON, columns=[*COLUMNS, ("rank", "level")]) == [(1, EXPECTED)]
    assert "no key 'level' for --column rank" in caplog.text


def test_a_dotted_column_reaches_into_objects_and_set_fills_what_is_lacking(read_file):
    sent = {
        "at": 1,
        "id": "message-1",
        "team": "",
        "who": {"Name": "p7", "squads": ["a"], "place": [1, 2, 3]},
        "x": 9,
        "z": 9,
    }
    columns = [("ts", "at"), ("player_id", "who.name"), ("squad_id", "who.squads.0"), ("position", "who.place")]
    [(_, tick)] = read_file(json.dumps(sent), columns=columns, given=[("match_id", "m1"), ("ts", "5"), ("team", "red")])
    assert tick == {"match_id": "m1", "squad_id": "a", "team": "red", "ts": 1, "units": [{"id": "p7", "x": 1, "z": 3}]}


def test_a_mapped_player_wins_over_a_column_called_id(read_file):
    [(_, tick)] = read_file("id,match_id,squad_id,ts,who,x,z\n1,m,a,0,p7,0,0", columns=[("player_id", "who")])
    assert tick["units"][0]["id"] == "p7"
