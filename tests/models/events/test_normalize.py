"""Which type an event is, which key holds each field, and what serializers write for nothing."""

import json

import pytest

from squadsense.errors import UserError
from squadsense.events import Fault, Profile, Reader, encode
from squadsense.records import KIND_OF
from squadsense_models.events.schema import CombatEvent, EndEvent

POSITION = {"match_id": "m1", "squad_id": "alpha", "player_id": "p7", "ts": 1.5, "x": 1.5, "z": 3}
SCORED = {"match_id": "m1", "player_id": "p7", "ts": 1, "score": 900}


def event_of(sent, reader=None):
    [event] = (reader or Reader()).events(json.dumps(sent).encode())
    assert isinstance(event, Fault) or Reader().events(encode(event)) == [event]
    return event


@pytest.mark.parametrize(
    ("sent", "kind"),
    [
        (POSITION, "position"),
        (POSITION | {"score": 250}, "position"),
        (POSITION | {"score": 250, "x": None, "z": None}, "position"),
        (SCORED | {"squad_id": "alpha", "Location": "X=1 Y=2 Z=3"}, "position"),
        (SCORED | {"x": "1,5", "z": "2,5"}, "position"),
        (SCORED | {"position": 3, "location": "EU", "squad_id": "alpha"}, "result"),
        (SCORED | {"type": "ranked"}, "result"),
        (SCORED | {"type": "combat"}, "result"),
        (SCORED | {"units": [], "squad_id": ""}, "result"),
        (SCORED | {"units": {"tanks": 3}}, "result"),
        (SCORED | {"type": "result", "x": 0, "z": 0}, "result"),
        (SCORED | {"type": "Combat", "kind": "Kill"}, "combat"),
        (SCORED | {"type": "combat", "kind": "melee", "victim": "p9"}, "kind"),
        (SCORED | {"type": "kill", "attacker": "p7", "victim": "p9"}, "combat"),
        (SCORED | {"event": "Hit", "victim": "p9"}, "combat"),
        ({"match_id": "m1", "ts": 1, "victim_id": "p9"}, "kind"),
        (SCORED | {"x": 1, "z": 2, "duration_s": 600}, "result"),
        (POSITION | {"score": 250, "duration_s": 600, "won": False}, "result"),
        (POSITION | {"score": 0, "duration_s": 0, "won": False}, "position"),
        (SCORED | {"ts": 20260225061320}, "ts"),
        (SCORED | {"kind": "kill", "attacker": "p7"}, "combat"),
        (SCORED | {"type": "tick", "squad_id": "alpha", "units": None}, "tick"),
        (SCORED | {"player_id": "", "squad_id": "alpha", "units": []}, "tick"),
        ({"type": "end", "matchId": 7.0}, "end"),
        ({"match_id": "m1"}, "score"),
        ({"match_id": "m1", "team": "blue", "ts": 1, "units": []}, "tick"),
    ],
)
def test_an_events_type_or_else_the_field_at_fault(sent, kind):
    event = event_of(sent)
    assert (event.field if isinstance(event, Fault) else KIND_OF[type(event)].tag) == kind


def test_combat_and_ends_are_read_in_metres_and_seconds():
    reader = Reader(Profile.UNREAL, tick_rate=10)
    shot = {"type": "combat", "kind": "shot", "match_id": 1, "ts": 25, "attacker": 7, "impact": [100, 200, 90]}
    assert event_of(shot, reader) == CombatEvent(kind="shot", match_id="1", ts=2.5, attacker="7", impact=(1, 2))
    assert event_of({"type": "end", "match_id": "m1", "round": 2, "winner": "blue"}) == EndEvent("m1", "2", "blue")


def test_combat_goes_by_other_names_too():
    hit = CombatEvent(kind="hit", match_id="m1", ts=1.5, attacker="p7", victim="p9")
    assert event_of(POSITION | {"type": "Hit", "target": "p9"}) == hit
    assert event_of({"match_id": "m1", "ts": 1.5, "kind": "hit", "attackerId": "p7", "victim_id": "p9"}) == hit
    assert event_of(json.loads(encode(hit)) | {"attacker": -1}).attacker is None


@pytest.mark.parametrize(
    ("ts", "seconds"),
    [
        (1500, 1.5),
        ("1500", 1.5),
        (1_700_000_001_500, 1_700_000_001.5),
        ("1970-01-02", 86_400),
        ("61:01.5", 3661.5),
        ("00:02", 2),
    ],
)
def test_only_a_plain_count_is_divided_by_the_tick_rate(ts, seconds):
    assert event_of(POSITION | {"ts": ts}, Reader(tick_rate=1000)).ts == seconds


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"alive": 2}, "alive is 2"),
        ({"type": "damage", "target": "p9"}, '"type": "combat"'),
        ({"squad_id": None, "score": 5, "map": "metro"}, '"type": "result"'),
        ({"lifeState": 0}, "life_state is ignored"),
        ({"status": "Dead"}, "status is ignored"),
        ({"faction": "west"}, "--column team=faction"),
        ({"vehicleId": 3}, "--column vehicle=vehicle_id"),
        ({"score": 5, "duration_s": 600}, '"type": "result"'),
        ({"type": "kill", "player_id": None, "killer": "p1", "victim": "p9"}, "--column attacker=killer"),
        ({"team": "red", "units": [{"id": n, "x": 0, "z": n, "team": n} for n in (1, 2)]}, "teams of their own"),
        ({"yaw": 170}, "degrees"),
    ],
)
def test_a_position_that_may_be_misread_gets_a_warning(caplog, change, advice):
    Reader(Profile.LUANTI).events(json.dumps([POSITION | change] * 60).encode())
    assert caplog.text.count(advice) == 1


@pytest.mark.parametrize("more", [{}, {"ping": 30}], ids=["clean", "not clean"])
def test_unix_seconds_that_are_read_as_frames_get_a_warning(caplog, more):
    event_of(POSITION | {"ts": 1_700_000_000} | more, Reader(tick_rate=64))
    assert "leave out --tick-rate" in caplog.text


def test_a_flag_may_be_text():
    assert event_of(POSITION | {"expect_combat": "True"}).expect_combat


def test_a_column_may_name_the_squad_of_each_unit_of_a_snapshot(read_file, tick):
    snapshot = {"match_id": "m1", "team": "blue", "ts": 12.5, "units": [u | {"group": "alpha"} for u in tick["units"]]}
    assert read_file(json.dumps(snapshot), columns=[("squad_id", "group")]) == [(1, tick)]


def test_a_snapshot_is_split_by_its_units_own_teams_and_squads(read_all, tick):
    red = tick | {"team": "red", "units": [{"id": "p1", "x": 0, "z": 0}]}
    units = [unit | {"Side": each["team"], "squadId": "alpha"} for each in (tick, red) for unit in each["units"]]
    assert read_all({"match_id": "m1", "ts": 12.5, "units": units}) == [tick, red]
    assert read_all(tick | {"units": [unit | {"team": unit["id"]} for unit in tick["units"]]}) == [tick]


RIOT = {
    "metadata": {"matchId": "m1", "participants": ["p7"]},
    "info": {"gameEndTimestamp": 1_700_000_000_000, "gameDuration": 600, "gameMode": "ARAM", "mapId": 12}
    | {"teams": [{"teamId": 100}], "participants": [{"puuid": "p7", "gold": 900, "teamId": 100, "perks": {}}]},
}
OPENDOTA = {"match_id": "m1", "start_time": 1_700_000_000, "duration": 600, "game_mode": "aram", "map": 12, "score": 3}
OPENDOTA |= {"chat": [{"key": "gg"}], "players": [{"account_id": "p7", "gold": 900, "team_number": 100}]}


@pytest.mark.parametrize(("match", "gold"), [(RIOT, "gold"), (RIOT, "info.participants.gold"), (OPENDOTA, "gold")])
def test_a_match_gives_a_result_for_each_of_its_players(read_file, match, gold):
    [(_, result)] = read_file(json.dumps(match, indent=1), columns=[("score", gold)])
    assert (
        result.items() >= (SCORED | {"ts": 1.7e9, "mode": "aram", "map": "12", "duration_s": 600, "team": 100}).items()
    )


def test_the_models_records_leave_out_what_they_do_not_take(read_all):
    events = [
        POSITION,
        {"type": "combat", "kind": "kill", "match_id": "m1", "ts": 2},
        {"type": "end", "match_id": "m1"},
    ]
    assert read_all(events) == [
        {"match_id": "m1", "squad_id": "alpha", "ts": 1.5, "units": [{"id": "p7", "x": 1.5, "z": 3}]}
    ]


@pytest.mark.parametrize(
    "dead", [{"alive": False}, {"IsAlive": "False"}, {"health": 0}, {"alive": 0, "x": "gone"}, {"isDead": 1}]
)
def test_the_dead_are_left_out(read, tick, dead):
    assert read(tick | {"units": [{"id": "p1", "x": 0, "z": 0} | dead, *tick["units"]]}) == tick


@pytest.mark.parametrize(
    ("sent", "vehicle"),
    [
        ("truck", "truck"),
        (7, "7"),
        (True, True),
        ({"Id": 7}, "7"),
        ({"kind": "jeep"}, True),
        ({"id": 0}, None),
        ({}, None),
        *((none, None) for none in ("False", 0, "", "None", -1, "f")),
    ],
)
def test_a_vehicle_is_an_id_or_true(sent, vehicle):
    assert event_of(POSITION | {"vehicle": sent}).vehicle == vehicle


@pytest.mark.parametrize(
    ("options", "facing", "yaw", "mirrored"),
    [
        ({}, {"yaw": 30}, 30, False),
        ({}, {"facing": "(-1, 0, 0)"}, 270, False),
        ({"profile": "unreal"}, {"yaw": 30}, 60, True),
        ({"profile": "unreal"}, {"facing": {"X": 0, "Y": 1, "Z": 0}}, 0, True),
        ({"profile": "source"}, {"yaw": 180}, 270, False),
        ({"profile": "godot"}, {"yaw": 1.5707963267948966}, 270, True),
        ({"profile": "unreal", "axes": "x,y"}, {"yaw": 30}, 30, False),
        ({"profile": "luanti"}, {"yaw": 1.5707963267948966}, 270, False),
        ({"axes": "x,-y"}, {"yaw": 30}, 150, True),
    ],
)
def test_yaw_is_in_degrees_from_z_towards_x(options, facing, yaw, mirrored):
    event = event_of(POSITION | {"y": 2} | facing, Reader(**options))
    assert (event.yaw, event.mirrored) == (pytest.approx(yaw), mirrored)


def test_an_unusable_value_in_an_optional_field_is_ignored_and_counted(read, tick):
    reader = Reader()
    units = [unit | {"yaw": "north", "alive": "maybe", "vehicle": [1]} for unit in tick["units"]]
    assert read(tick | {"round": 1.5, "order": ["wedge"], "units": units}, reader) == tick
    assert reader.omitted.values == 8


def test_the_newer_fields_reach_the_models_tick_and_come_back(read, tick):
    units = [tick["units"][0] | {"yaw": 90, "vehicle": "truck"}, tick["units"][1]]
    whole = tick | {"round": "2", "order": "wedge", "mirrored": True, "units": units}
    assert read(whole | {"round": 2, "order": "Wedge"}) == whole


@pytest.mark.parametrize("nothing", [None, {}])
def test_an_empty_array_may_be_null_or_an_object(read, tick, result, nothing):
    assert read(tick | {"units": nothing})["units"] == []
    assert "roles" not in read(result | {"roles": nothing})


@pytest.mark.parametrize("slot", [None, {}, {"id": "", "position": {"x": 0, "y": 0, "z": 0}}, {"id": None}])
def test_an_unset_slot_is_no_unit(read, tick, slot):
    assert read(tick | {"units": [*tick["units"], slot, slot]}) == tick


def test_units_may_be_an_object_by_id_or_by_slot(read, tick):
    assert read(tick | {"units": {"p7": {"x": -479.25, "z": 654.5}, "p9": [1.5, 3]}}) == tick
    assert read(tick | {"units": dict(enumerate(tick["units"]))}) == tick


def test_an_array_may_be_wrapped_in_an_object_that_names_its_match(read_all, read_file, tick, result):
    nameless = {name: value for name, value in tick.items() if name != "match_id"}
    wrapped = {"count": 2, "matchId": "m1", "Items": [nameless, result], "next": None}
    assert read_all(wrapped) == [event for _, event in read_file(json.dumps(wrapped, indent=1))] == [tick, result]
    assert read_all({"Items": []}) == []


@pytest.mark.parametrize(
    "held", [{"results": [{"player_id": "p7", "score": 900}]}, {"players": {"p7": {"score": 900}}}]
)
def test_results_take_the_mode_of_the_match_that_holds_them(read, held):
    assert read({"match_id": "m1", "ts": 1, "mode": "rush"} | held) == SCORED | {"mode": "rush"}


def test_wrapped_results_take_their_matchs_fields_under_an_apis_names(read):
    match = {"gameId": "m1", "ts": 1, "gameMode": "rush", "results": [{"player_id": "p7", "score": 900}]}
    assert read(match) == SCORED | {"mode": "rush"}


def test_a_match_may_describe_itself_in_an_object_and_share_the_key_id_with_its_players(read):
    match = {"id": "m1", "info": {"ts": 1, "mode": "rush"}, "players": [{"id": "p7", "score": 900}]}
    reader = Reader(columns=[("match_id", "id"), ("player_id", "id")])
    assert read(match, reader) == SCORED | {"mode": "rush", "id": "p7"}


def test_an_end_may_bring_its_scoreboard():
    end = {"type": "end", "match_id": "m1", "ts": 1, "players": [{"player_id": "p7", "score": 900}, {"name": "q"}]}
    events = Reader().events(json.dumps(end).encode())
    assert [type(event).__name__ for event in events] == ["MatchResult", "EndEvent"]


def test_who_won_is_kept_though_it_is_the_last_of_too_many_fields(read):
    player = {"puuid": "p7", "score": 900} | {f"stat{n}": n for n in range(140)} | {"win": True}
    assert read({"match_id": "m1", "ts": 1, "participants": [player]})["won"] == 1


def test_squads_may_be_wrapped_in_their_teams(read, tick):
    team = {"team": "blue", "squads": [{"squad_id": "alpha", "units": tick["units"]}]}
    assert read({"match_id": "m1", "ts": 12.5, "teams": [team]}) == tick


def test_wrappers_are_not_followed_past_the_limit_of_nesting(read):
    assert read(b'{"a":[' * 2_000 + b"]}" * 2_000).code == "limit"


def test_combat_of_an_unknown_kind_is_not_taken_for_a_position(read):
    assert (
        read({"kind": "damage", "match_id": "m", "ts": 1, "attacker": 1, "victim": 2, "x": 1, "z": 2}).field == "kind"
    )


def test_an_upload_may_name_its_player_once():
    upload = {"match_id": "m1", "squad_id": "alpha", "player_id": "p7", "samples": [{"ts": 1.5, "x": 1.5, "z": 3}]}
    assert event_of(upload) == event_of(POSITION)


def test_a_bad_events_own_array_is_not_taken_for_a_wrapped_one(read, result):
    assert read(result | {"roles": None, "ts": "soon", "rivals": [result]}).field == "ts"


@pytest.mark.parametrize(
    "roles", ["assault|jet", "Assault, Jet", "{assault,jet}", "['assault', 'jet']", 'c("assault", "jet")']
)
def test_roles_split_the_same_way_in_json_and_in_a_cell(read, read_file, roles):
    [(_, row)] = read_file(f"match_id\tplayer_id\tts\tscore\troles\nm1\tp7\t1\t900\t{roles}")
    assert row == read(SCORED | {"roles": roles}) == SCORED | {"roles": ["assault", "jet"]}


def test_a_quoted_extra_keeps_the_zeros_that_a_number_would_lose(read):
    assert read(SCORED | {"patch": "1.10", "seat": "007", "kills": "19"}) == SCORED | {
        "patch": "1.10",
        "seat": "007",
        "kills": 19,
    }


def test_a_zero_that_a_serializer_left_out_is_named_as_a_likely_cause(read, tick):
    for sent in (
        tick | {"units": [{"id": "p7", "position": {"y": 1, "z": 2}}]},
        tick | {"ts": None},
        {"player_id": "p"},
    ):
        assert "leaves out each zero" in read(sent).reason


@pytest.mark.parametrize(
    "options", [{"axes": "x,x"}, {"axes": "xy"}, {"units_per_metre": 0}, {"tick_rate": float("nan")}]
)
def test_a_frame_that_cannot_be_is_refused_by_its_flag(options):
    with pytest.raises(UserError, match="--" + next(iter(options)).replace("_", "-")):
        Reader(**options)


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


def test_a_match_gives_its_own_players_and_not_those_of_its_team_fights(read_all):
    players = [{"account_id": n, "score": n} for n in range(10)]
    fights = [{"start": n, "players": [{"deaths": 1}] * 10} for n in range(30)]
    results = read_all({"match_id": 7, "start_time": 5, "teamfights": fights, "players": players})
    assert [(result["player_id"], result["score"]) for result in results] == [(str(n), n) for n in range(10)]


def test_an_order_in_an_otherwise_clean_tick_is_converted_too(tick):
    sent = tick | {"order": {"formation": "line", "spacing": 400}, "units": [{"id": 7, "x": 1, "y": 2, "z": 3}]}
    assert event_of(sent, Reader(Profile.UNREAL)).order.spacing == 4
