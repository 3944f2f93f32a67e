"""What the formations stage says of a squad's members, and of a team without squads."""

from tests.game import as_lines, from_lines, march, of_type, squadsense


def straying(start, stop, **fields):
    """A wedge whose last unit is 20 m out between those times."""
    ticks = [tick | fields for tick in march("wedge", 0, 30)]
    for tick in ticks[10 * start : 10 * stop]:
        tick["units"][4]["x"] += 20
    return ticks


def on_units(events):
    return [(a["state"], a["subject"]["unit_id"]) for a in of_type("alert", events) if a["rule"] == "out_of_position"]


def test_out_of_position_fires_and_clears_for_the_unit(bench):
    assert on_units(bench("formations").process(straying(10, 20, order="wedge"))) == [
        ("firing", "u4"),
        ("cleared", "u4"),
    ]


def test_it_is_silent_without_an_order_and_for_a_brief_lapse(bench):
    for ticks in (straying(10, 20), straying(10, 11, order="wedge")):
        assert on_units(bench("formations").process(ticks)) == []


def test_a_squad_that_rides_is_not_bunched_up(bench):
    def alerts(ticks):
        return [alert["rule"] for alert in of_type("alert", bench("formations").process(ticks))]

    walking = march("cluster", 0, 15)
    aboard = [tick | {"units": [unit | {"vehicle": "truck"} for unit in tick["units"]]} for tick in walking]
    fast = [tick | {"units": [unit | {"z": unit["z"] + 12 * tick["ts"]} for unit in tick["units"]]} for tick in walking]
    assert (alerts(walking), alerts(aboard), alerts(fast)) == (["bunched_up"], [], [])


def test_an_erased_unit_is_in_no_key(bench):
    b = bench("formations")
    ticks = straying(10, 30, order="wedge")
    for tick in ticks:
        tick["units"][4]["id"] = "forget-me"

    def keys_that_name_it():
        redis, read = b.store.redis, {b"hash": "hgetall", b"string": "get", b"stream": "xrange", b"zset": "zcard"}
        return [key for key in b.stored_keys() if "forget-me" in f"{key}{getattr(redis, read[redis.type(key)])(key)}"]

    b.process(ticks)
    b.wait()
    assert len(keys_that_name_it()) >= 4
    b.append_message(b.topics.unit_erasure("forget-me", 0)._replace(first_arrived=b.now))
    b.wait()
    b.wait()
    assert keys_that_name_it() == []


def team(seconds=10):
    """A wedge and a line, 100 m apart, in ticks with no squad_id."""
    return [
        {"match_id": "m1", "team": "blue", "ts": a["ts"]}
        | {"units": a["units"] + [{"id": f"l{n}", "x": u["x"] + 100, "z": u["z"]} for n, u in enumerate(b["units"])]}
        for a, b in zip(march("wedge", 0, seconds), march("line", 0, seconds), strict=True)
    ]


def test_a_team_without_squads_has_its_groups_labelled_and_is_warned_once():
    done = squadsense("replay", "-", input=as_lines(team()))
    held = {e["squad_id"]: (e["label"], e["members"][0]) for e in of_type("formation", from_lines(done.stdout))}
    assert sorted(held.values()) == [("line", "l0"), ("wedge", "u0")]
    assert done.stderr.count(b"warning:") == 1


def test_groups_keep_their_ids_when_their_worker_changes(bench):
    b, ticks = bench("formations"), team(35)
    before = {event["squad_id"] for event in b.process(ticks[:100])}
    b.wait()
    after = b.process(ticks[100:], worker=b.another_worker())
    assert {alert["subject"]["squad_id"] for alert in after} == before


def kill(victim, ts):
    return {"type": "combat", "kind": "kill", "match_id": "m1", "ts": ts, "victim": victim}


def endings(events):
    return [(e["squad_id"], e["gone"], e["into"]) for e in of_type("formation", events) if e["gone"]]


def test_a_squad_that_is_killed_says_so_once_and_may_come_back(bench):
    b, ticks = bench("formations"), march("wedge", 0, 15)
    b.process([*ticks, kill("u0", 3), kill("u1", 15), kill("u2", 15)])  # u0 has been seen alive since
    b.wait()
    events = b.process([kill("u3", 15), kill("u4", 15)], worker=(heir := b.another_worker()))
    assert endings(events) == []
    [last] = of_type("formation", b.process([kill("u0", 16), kill("u0", 16), *ticks[-3:]], worker=heir))
    assert [last[key] for key in ("gone", "label", "previous", "members", "ts")] == [
        "wiped_out",
        "none",
        "wedge",
        [],
        16,
    ]
    assert of_type("formation", b.process(march("line", 30, 33), worker=heir))[-1]["label"] == "line"


def test_empty_ticks_end_a_squad_once_and_break_no_formation_but_an_end_is_no_death(bench):
    empty = [tick | {"units": []} for tick in march("wedge", 15, 30)]
    events = bench("formations").process([*march("wedge", 0, 15), *empty])
    assert (endings(events), of_type("alert", events)) == ([("alpha", "wiped_out", None)], [])
    assert endings(bench("formations").process([*march("wedge"), *team(), {"type": "end", "match_id": "m1"}])) == []


def test_groups_say_what_they_came_from_and_how_they_ended(bench):
    def place(n, ts):
        """Half of eight stray between 20 s and 60 s. From 100 s each goes their own way."""
        aside = (n >= 4) * 3 * max(0, 20 - abs(ts - 40))
        return 3 * n + aside + 3j * ts + 5 * max(0, ts - 100) * 1j ** (n / 2)

    ticks = [
        {
            "match_id": "m1",
            "ts": ts,
            "units": [{"id": n, "x": place(n, ts).real, "z": place(n, ts).imag} for n in range(8)],
        }
        for ts in range(130)
    ]
    events = bench("formations").process(ticks)
    assert [(e["squad_id"], e["from"]) for e in of_type("formation", events) if e["from"]] == [("group-2", ["group-1"])]
    assert endings(events) == [("group-2", "merged", "group-1"), ("group-1", "scattered", None)]


def firings(events):
    return [(alert["rule"], round(alert["ts"])) for alert in of_type("alert", events) if alert["state"] == "firing"]


def test_no_alert_speaks_for_a_gap_in_the_ticks(bench):
    assert firings(bench("formations").process(march("wedge", 0, 12) + march("wedge", 43, 75))) == [
        ("formation_held", 73)
    ]


def test_a_huddle_at_the_spawn_and_a_squad_with_two_left_raise_nothing(bench):
    def halted(ticks, at):
        return [tick | {"units": ticks[min(n, at)]["units"]} for n, tick in enumerate(ticks)]

    assert firings(bench("formations").process(halted(march("cluster", 0, 30), at=0))) == []
    assert firings(bench("formations").process(halted(march("cluster", 0, 30), at=50))) == [("bunched_up", 10)]
    assert firings(bench("formations").process(march("wedge", 0, 15) + march("none", 15, 30))) == []


def test_events_say_how_a_squad_stands_and_an_order_may_be_an_object(bench):
    ticks = [tick | {"order": {"formation": "line", "spacing": 9}} for tick in march("line", 0, 5)]
    event = of_type("formation", bench("formations").process(ticks))[-1]
    assert (event["label"], event["moving"], len(event["slots"])) == ("line", True, len(ticks[0]["units"]))
    first, *others = (complex(slot["x"], slot["z"]) for slot in event["slots"])
    assert round(min(abs(other - first) for other in others), 2) == 9
    plain = of_type("formation", bench("formations").process(march("line", 0, 5, match_id="m2")))[-1]
    assert (plain["ranks"], plain["files"]) == (1, len(ticks[0]["units"]))
