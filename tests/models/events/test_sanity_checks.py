"""Warnings about implausible input, and none about ordinary play."""

import json
import math
from itertools import islice

import pytest

from squadsense.events import Profile, Reader
from squadsense_models.events.normalize import coordinate_system
from squadsense_models.events.sanity_checks import InputSample
from squadsense_models.events.schema import TickEvent
from tests.game import events_in_file


def march(speed=4, gap=3, ticks=60, clock=lambda step: step / 10, place=lambda x, z: {"x": x, "y": 0, "z": z}):
    """A wedge of four, at 10 Hz."""
    return [
        {
            "match_id": "m1",
            "squad_id": "alpha",
            "ts": clock(step),
            "units": [{"id": n} | place(n * gap, speed * step / 10 - abs(n - 2) * gap) for n in range(4)],
        }
        for step in range(ticks)
    ]


@pytest.fixture
def warnings(caplog):
    def warnings(events, **options):
        """The events come one at a time, as from a game."""
        reader = Reader(**options)
        for event in events:
            reader.events(json.dumps(event).encode())
        assert caplog.messages == list(reader.warnings.values())
        return " ".join(caplog.messages)

    return warnings


def taking_turns(ticks):
    return [
        tick | {"ts": tick["ts"] + n / 100, "units": [unit]} for tick in ticks for n, unit in enumerate(tick["units"])
    ]


def fight(team="red", enemy="r{}".format, start=0, **combat):
    """Blue and red stand for 100 s after the step `start`, and blue fires from the tenth."""
    events = []
    for step, tick in enumerate(march(speed=0, ticks=start + 200, clock=lambda step: step / 2)):
        units = [unit | {"id": enemy(unit["id"]), "z": 50} for unit in tick["units"]]
        events += [tick | {"team": team and "blue"}, tick | {"team": team, "squad_id": "bravo", "units": units}]
        if step >= start + 20:
            hit = {"type": "combat", "kind": "hit", "match_id": "m1", "ts": tick["ts"], "attacker": 1}
            events.append(hit | {"victim": f"r{step % 4}"} | combat)
    return events


@pytest.mark.parametrize(
    ("events", "advice"),
    [
        (march(speed=400, gap=300), "--profile"),
        (march(speed=0, gap=300), "--profile"),
        (march(speed=0.04, gap=0.03), "--units-per-metre"),
        (march(place=lambda x, z: {"x": x, "y": z, "z": 0.1 * x}), "--axes"),
        (march(clock=lambda step: step * 6), "--tick-rate"),
        (march(clock=lambda step: step * 100), "--tick-rate"),
        (march(clock=lambda step: -step / 10), "backwards"),
        (march(clock=lambda step: step % 20 / 10), "starts again"),
        (march(clock=lambda step: step // 10), "stands still"),
        ([t | {"units": [u | {"id": f"{t['ts']}/{u['id']}"} for u in t["units"]]} for t in march()], "--column id"),
        (taking_turns(march()), "position event"),
        ([t | {"units": t["units"][n % 2 :: 2]} for n, t in enumerate(march(ticks=99))], "all its units"),
        ([t | {"units": half} for t in march() for half in (t["units"][:2], t["units"][2:])], "between packets"),
        ([t | {"units": []} for t in march(ticks=300)], "alive"),
        (march(place=lambda x, z: {"x": x + 90, "z": z} if x or z < 0 else {"x": 0, "z": 0}), "origin"),
        (march(place=lambda x, z: {"x": x, "z": z} if x or z < 0 else {"x": -9999, "z": -9999}), "-9999"),
        (march(place=lambda x, z: {"x": x, "z": z, "isActive": bool(x)}), "marks the dead"),
        (march(place=lambda x, z: {"x": x, "z": z} if x or z < 0 else {"x": 0, "z": -1000}), "-9999"),
        (march(place=lambda x, z: {"x": x, "z": z, "status": "ok" if x else "KIA"}), "marks the dead"),
        (march(clock=lambda step: step / 640), "--tick-rate"),
        (fight(attacker="Player 1"), "attacker"),
        (fight(attacker=None, instigator=1), "--column attacker"),
        ([{"match_id": "s", "player_id": n % 20, "ts": 1, "score": 900 + n} for n in range(60)], "own match_id"),
        (fight(enemy=lambda n: n, victim=0), "unique"),
        (fight(team=None), "--column team"),
        (fight(kind="kill"), "killed"),
        ([e for e in fight() if e.get("team") != "blue" or not e["ts"]], "silent"),
        (
            [t | u | {"units": None} for t in march(ticks=800) for u in t["units"] if u["id"] < 2 or not t["ts"]],
            "silent",
        ),
        (sorted(fight(), key=lambda event: (event["ts"] // 8, event.get("team", "z"))), "time order"),
        (sorted(fight(), key=lambda event: event["ts"] + 5 * ("kind" in event)), "time order"),
        (fight(start=3_000, attacker="Player 1"), "attacker"),
        ([{"match_id": n, "player_id": 1, "ts": n, "score": 900, "duration_s": 10} for n in range(60)], "duration_s"),
        ([{"match_id": n, "player_id": 1, "ts": n, "score": 900, "duration_s": 6e5} for n in range(60)], "7 days"),
        ([{"match_id": n, "player_id": 1, "ts": n, "score": n % 30} for n in range(60)], "styles.min_score"),
        (march(place=lambda x, z: {"x": z, "z": x, "yaw": 1.5}), "radians"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_that_is_not_people_moving_gets_one_warning_that_names_the_fix(warnings, caplog, events, advice):
    assert advice in warnings(events)
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(
    "events",
    [
        march(),
        fight(),
        march(gap=100),
        march(speed=70, gap=0),
        march(speed=20, gap=50),
        march(speed=0, clock=float),
        march(place=lambda x, z: {"x": x, "y": 0.6 * z, "z": z}),
        march(ticks=20) * 3,
        [*march(), {"type": "end", "match_id": "m1"}, *march(gap=5)],
        march(place=lambda x, z: {"x": z, "z": x, "yaw": 0}),
        march(place=lambda x, z: {"x": z, "z": x, "yaw": 5 * math.sin(x + z) % 360}),
    ],
    ids=[
        "run",
        "fight",
        "wide",
        "helicopter",
        "convoy",
        "waiting",
        "hill",
        "sent again",
        "played again",
        "strafing",
        "strafing unsteadily",
    ],
)
def test_what_squads_really_do_gets_none(warnings, events):
    assert warnings(events) == ""


def test_the_flag_that_a_warning_names_ends_it(warnings):
    events = march(speed=0.04, gap=0.03, clock=lambda step: step * 6, place=lambda x, z: {"x": x, "y": z, "z": 0})
    assert warnings(events, axes="x,y", units_per_metre=0.01, tick_rate=60) == ""


def test_seconds_that_are_read_as_frames_get_one(warnings):
    assert "leave out --tick-rate" in warnings(march(), tick_rate=10)


def test_hit_points_beside_alive_get_none(warnings):
    assert warnings(march(place=lambda x, z: {"x": x, "z": z, "alive": True, "hp": 90})) == ""


def test_a_server_that_goes_wrong_later_is_noticed_too(warnings):
    later = march(speed=400, gap=300, ticks=2_000, clock=lambda step: 100 + step / 10)
    assert "--profile" in warnings(march(ticks=600) + later)


def test_a_file_with_nothing_usable_says_so(read_file, caplog):
    read_file("match_id,player_id,ts,score\n")
    assert "Nothing could be read" in caplog.text


REAL = ["arma-battles", "arma-labelled", "arma-matches", "pr-squads", "single-file", "skirmishes-sample", "lol-2018"]


def opening(real_data, name, events=3_000):
    return [event for _, event in islice(events_in_file(real_data / f"{name}.jsonl.gz"), events)]


@pytest.mark.parametrize("name", REAL)
def test_no_stretch_of_a_real_recording_gets_one(real_data, name):
    events = opening(real_data, name)
    for start in range(0, len(events), 150):
        sample = InputSample()
        sample.add(events[start : start + 300])
        assert list(sample.warnings(styles=None)) == []


@pytest.mark.parametrize("profile", [Profile.UNREAL, Profile.SOURCE])
@pytest.mark.parametrize("name", REAL[:-1])
def test_a_real_recording_with_its_profile_forgotten_gets_one(real_data, read_file, caplog, name, profile):
    scale = coordinate_system(profile, None, None, None).units_per_metre
    ticks = [
        {"match_id": tick.match_id, "team": tick.team, "squad_id": tick.squad_id, "ts": tick.ts}
        | {"units": [{"id": u.id, "x": u.x * scale, "y": u.z * scale, "z": 0.05 * u.x * scale} for u in tick.units]}
        for tick in opening(real_data, name, 500)
        if isinstance(tick, TickEvent)
    ]
    read_file("\n".join(map(json.dumps, ticks)))
    assert "--profile" in caplog.text


def test_ticks_without_squads_are_read_and_said_to_be_grouped_just_once(warnings, read):
    ticks = [{name: value for name, value in tick.items() if name != "squad_id"} for tick in march(ticks=2_000)]
    assert warnings(ticks).count("--column squad_id") == 1
    assert read(ticks[0]).keys() == {"match_id", "ts", "units"}


def walk(courses, yaw):
    """Four walk for 5 s on each bearing in turn. `yaw` makes what the game sends of the bearing."""
    ticks, place = [], 0j
    for step, course in enumerate(course for course in courses for _ in range(25)):
        place += 0.5 * complex(math.cos(math.radians(course)), math.sin(math.radians(course)))
        units = [{"id": n, "x": place.imag + 3 * n, "z": place.real, "yaw": yaw(course + 4 * n - 6)} for n in range(4)]
        ticks.append({"match_id": "m1", "squad_id": "a", "ts": step / 5, "units": units})
    return ticks


@pytest.mark.parametrize(
    ("courses", "yaw", "fix"),
    [
        ([90, 90], lambda bearing: math.radians(-bearing % 360), "--profile luanti"),
        ([40, 200], lambda bearing: math.radians(-bearing % 360), "--profile luanti"),
        ([40, 200], lambda bearing: math.radians(bearing - 180), "--profile godot"),
        ([40, 200], math.radians, "in radians. Send degrees,"),
        ([60, 60], lambda bearing: -bearing, "Negate it,"),
        ([30] * 13, lambda bearing: bearing + 90, "90 degrees anticlockwise"),
        ([30, 170], lambda bearing: bearing - 90, "90 degrees clockwise"),
        ([30, 170], lambda bearing: 90 - bearing, "Subtract it from 90 degrees"),
    ],
)
def test_a_yaw_that_disagrees_with_the_way_of_travel_gets_its_fix_named(warnings, courses, yaw, fix):
    assert fix in warnings(walk(courses, yaw))


@pytest.mark.parametrize("yaw", [lambda bearing: bearing, lambda bearing: bearing + 180, lambda _: 75])
def test_walking_forwards_backwards_or_watching_one_place_is_no_mistake(warnings, yaw):
    assert warnings(walk([10, 130, 250], yaw)) == ""


def test_what_combat_says_of_its_victims_life_is_no_cause_for_a_warning():
    reader = Reader()
    reader.read(b'{"kind": "hit", "match_id": "m1", "ts": 1, "attacker": "p", "victim": "q", "victim_hp": 40}')
    assert not reader.warnings
    assert reader.omitted.fields == {"victim_hp"}
