"""Positions are assembled in the formations stage, so they come out the same by any road."""

import orjson

from squadsense.store.matches import live_matches
from tests.game import as_lines, from_lines, march, of_type, replay, squadsense


def positions(ticks):
    """Each player on their own clock."""
    return [
        {name: value for name, value in tick.items() if name != "units"}
        | {"player_id": unit["id"], "ts": tick["ts"] + n / 100, "x": unit["x"], "z": unit["z"] + 0.03 * n}
        for tick in ticks
        for n, unit in enumerate(tick["units"])
    ]


def labels(events):
    """A squad is in no formation until it has set out."""
    return [(event["round"], event["label"]) for event in of_type("formation", events) if event["previous"]]


def test_the_outputs_do_not_depend_on_batches_or_on_a_worker_that_dies_between_any_two(bench):
    sent = positions(march("wedge", 0, 2) + march("line", 2, 5))
    whole = bench("formations").process(sent)
    b, pieces = bench("formations"), []
    for start in range(0, len(sent), 23):
        pieces += b.process(sent[start : start + 23])
        b.wait(start % 2 * 4)  # every other one has stored its checkpoint
        b.worker = b.another_worker()
    assert list({event["id"]: event for event in pieces}.values()) == whole
    assert labels(whole) == [(None, "wedge"), (None, "line")]


def test_a_file_with_two_rounds_gives_what_a_worker_does_and_its_last_tick_too(bench):
    sent = positions([tick | {"round": n} for n in (1, 2) for tick in march("wedge")])
    printed = replay(sent)
    assert printed == bench("formations").process(sent)
    assert labels(printed) == [("1", "wedge"), ("2", "wedge")]
    assert len({event["id"] for event in printed}) == 4

    done = squadsense("replay", "-", "--every-tick", input=as_lines(sent))
    assert (len(from_lines(done.stdout)), b"ticks: 300." in done.stderr) == (60, True)


def test_uploads_in_bunches_give_the_events_of_positions_in_order(bench):
    sent = positions(march("wedge", 0, 10) + march("line", 10, 20))
    b = bench("formations")
    events = b.process(sorted(sent, key=lambda position: (position["ts"] // 5, position["player_id"])))
    assert events == bench("formations").process(sent)
    assert labels(events) == [(None, "wedge"), (None, "line")]


def test_a_lone_players_positions_wait_only_a_few_seconds(bench):
    b = bench("formations")
    assert b.process(positions(march("wedge"))[::5]) == []
    assert [event["label"] for event in b.wait(7)] == ["none"]


def test_an_end_labels_the_tick_that_was_gathering_and_leaves_nothing(bench):
    b = bench("formations")
    events = b.process(positions(march("wedge", 0, 0.1)), {"type": "end", "match_id": "m1"})
    assert (len(of_type("formation", events)), live_matches(b.store)) == (1, [])


def test_squads_that_never_close_a_tick_are_limited_and_in_time_forgotten(bench):
    b = bench("formations", limits={"live_squads": 1})
    first, second = (positions(march("wedge", match_id=match_id))[0] for match_id in ("m1", "m2"))
    (rejected,) = b.process(first, second)
    assert ("live_squads" in rejected["reason"], orjson.loads(rejected["original"])["match_id"]) == (True, "m2")
    b.wait(b.settings.idle_s + 1)
    assert (live_matches(b.store), b.process(second)) == ([], [])


def test_a_doubt_reaches_the_workers_report_until_the_input_has_long_been_mended(bench):
    b = bench("formations")
    b.process([tick | {"units": [unit]} for tick in march("wedge") for unit in tick["units"]])
    (warning,) = b.worker.health()["warnings"]
    assert "position" in warning
    b.wait(601)
    assert b.worker.health()["warnings"] == []


def test_a_lone_player_does_not_fall_behind_squads_that_come_as_whole_ticks(bench):
    lone = {"type": "position", "match_id": "m1", "team": "red", "squad_id": "wolf", "player_id": "r0", "x": 0, "z": 40}
    ticks = [tick | {"team": "blue"} for tick in march("wedge", 0, 12)]
    kill = {"type": "kill", "match_id": "m1", "ts": 8, "attacker": ticks[0]["units"][0]["id"], "victim": "r0"}
    sent = [*ticks, *(lone | {"ts": n / 2} for n in range(16)), kill]
    sent.sort(key=lambda event: event["ts"])
    events = bench("formations", tactics="on").process(sent)
    assert [event["gone"] for event in of_type("formation", events) if event.get("gone")] == ["wiped_out"]
    assert "began" in [event["phase"] for event in of_type("fight", events)]
