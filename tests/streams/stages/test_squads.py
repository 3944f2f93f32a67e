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
