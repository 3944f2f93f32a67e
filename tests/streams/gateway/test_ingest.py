"""Every type of event and every way to read it, as a game server sends them."""

import jsonschema
import orjson
import pytest

from squadsense.client import Client
from squadsense.gateway.limits import SquadLimiter
from squadsense.settings import Limits, load_settings
from tests.game import as_lines, march, of_type, replay, result, squadsense
from tests.streams.gateway.test_routes import events_of
from tests.streams.stages.test_positions import positions


def in_centimetres(ticks):
    return [
        tick | {"units": [{"id": u["id"], "x": 100 * u["x"], "y": 100 * u["z"], "z": 90} for u in tick["units"]]}
        for tick in ticks
    ]


def first_label(http, match_id):
    """The first after `none`, which a squad is until it has been seen to move."""
    return events_of(http, match_id, 2)[1]


def test_positions_combat_and_an_end_are_taken_and_give_what_a_file_does(http):
    kill = {"type": "combat", "kind": "kill", "match_id": "each", "ts": 3, "victim": "u1"}
    events = [*positions(march("wedge", match_id="each")), kill, {"type": "end", "match_id": "each", "round": 1}]
    assert http.post("/v1/events", json=events).json() == {"accepted": 152, "rejected": []}
    assert first_label(http, "each") == of_type("formation", replay(events))[1]
    for name, event in {"position": events[0], "combat": kill, "end": events[-1], "result": result(kills=3)}.items():
        schema = http.get(f"/v1/schemas/{name}").json()
        jsonschema.validate(event, schema)
        assert not jsonschema.Draft202012Validator(schema).is_valid(event | {"match_id": None})


def test_a_forgotten_profile_is_in_the_answer_and_the_client_keeps_it_once(http, url, keys):
    ticks = in_centimetres(march("wedge", match_id="unreal"))
    assert "warnings" not in http.post("/v1/events?profile=unreal", json=ticks).json()
    assert "Did you mean `profile`?" in http.post("/v1/events?profle=unreal", json=ticks[:1]).json()["warnings"][0]
    with Client(url, key=keys["ingest"], batch_size=10) as client:
        for tick in ticks:
            client.send(tick)
    assert ["--profile" in warning for warning in client.warnings] == [True, True]  # of the axes, and of the scale


@pytest.mark.parametrize("order", ["testudo", {"formation": "testudo", "ranks": 2}])
def test_every_answer_warns_of_an_order_that_the_model_does_not_know(http, order):
    ticks = march("wedge", match_id="ordered")
    for tick in ticks[:3]:  # the later ones take the short way, for squads that are live
        (warning,) = http.post("/v1/events", json=tick | {"order": order}).json()["warnings"]
        assert warning.endswith("'testudo' is ignored, since the model knows only wedge, line, column, arrow, cluster.")
    assert "warnings" not in http.post("/v1/events", json=ticks[3] | {"order": {"formation": "Line"}}).json()


def test_the_query_says_how_to_read_and_stays_with_a_rejection(http):
    ticks = [{"at": {"frame": 6 * n}, "squad_id": "a", "units": t["units"]} for n, t in enumerate(march("wedge"))]
    query = "axes=x,-y&units_per_metre=100&tick_rate=60&column=ts=at.frame&set=match_id=asked"
    assert http.post(f"/v1/events?{query}", json=[*in_centimetres(ticks), {}]).json()["accepted"] == 30
    label = first_label(http, "asked")
    assert (label["label"], label["ts"] < 1) == ("wedge", True)
    assert "tick_rate=60" in http.get("/dashboard/health").json()["rejected"][0]["source"]["query"]


@pytest.mark.parametrize("query", ["axes=x,x", "tick_rate=0", "units_per_metre=nan", "column=ts", "profile=quake"])
def test_a_query_that_makes_no_sense_is_refused(http, query):
    assert http.post(f"/v1/events?{query}", json=result()).status_code == 422


@pytest.mark.parametrize("indent", [0, orjson.OPT_INDENT_2])
def test_clean_events_pass_on_whole_however_they_are_laid_out(http, indent):
    ticks = march("wedge", match_id=f"laid-{indent}")
    body = b"\r\n".join(orjson.dumps(tick, option=indent) for tick in ticks)
    assert http.post("/v1/events", content=body).json()["accepted"] == 30
    assert first_label(http, f"laid-{indent}")["label"] == "wedge"


def test_ticks_of_live_squads_get_the_same_answers_and_labels_without_being_decoded(http):
    ticks = march("wedge", match_id="routine")
    for tick in ticks:
        assert http.post("/v1/events", json=[tick]).json() == {"accepted": 1, "rejected": []}
    assert first_label(http, "routine") == of_type("formation", replay(ticks))[1]
    receipt = http.post("/v1/events", json=[ticks[-1], ticks[-1] | {"ts": 1e300}]).json()
    assert (receipt["accepted"], [verdict["index"] for verdict in receipt["rejected"]]) == (1, [1])


def test_a_file_is_not_converted_twice_by_a_gateway_with_settings_of_its_own(embedded):
    url = embedded("serve", SQUADSENSE_PROFILE="unreal", SQUADSENSE_TICK_RATE="60").url
    assert squadsense("send", "-", "--gateway", url, input=as_lines(march("wedge"))).returncode == 0
    with Client(url) as client:
        assert client.poll("m1", wait_s=30)[0] == replay(march("wedge"))[0]


def test_the_limit_on_squads_makes_room_when_a_match_ends_or_a_squad_falls_silent():
    limiter = SquadLimiter(load_settings(limits={"live_squads": 2}))
    one, two, three = (("m1", None, "a"), ("m2", None, "a"), ("m2", None, "b"))
    assert [limiter.admit(squad, 0) for squad in (one, two, three)] == [True, True, False]
    limiter.end("m1")
    assert [limiter.admit(three, 0), limiter.admit(two, 100)] == [True, True]
    assert limiter.expire(121) == 1
    limiter.end("m2")
    assert len(limiter) == 0


def test_only_a_squad_that_is_still_counted_skips_the_limit():
    limiter, squad = SquadLimiter(load_settings()), ("m1", None, "a")
    for forget in (lambda: limiter.end("m1"), lambda: limiter.expire(300)):
        limiter.admit(squad, 0)
        assert not limiter.admit_if_live([squad, ("m1", None, "b")], 100)
        assert (limiter.admit_if_live([squad], 100), limiter.expire(200)) == (True, 1)
        forget()
        assert not limiter.admit_if_live([squad], 300)


def test_a_match_with_ever_new_squads_leaves_room_for_the_others():
    limiter = SquadLimiter(load_settings(limits={"live_squads": 1000}))
    assert sum(limiter.admit(("flood", None, str(n)), 0) for n in range(2000)) == Limits().squads_per_match
    assert limiter.admit(("m1", None, "a"), 0)
