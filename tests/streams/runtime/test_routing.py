import orjson
import pytest

from squadsense.records import CLEAN, MATCH_END, RECORDING, UNREADABLE
from squadsense.runtime.partitions import SWITCH_S
from squadsense.runtime.topics import partition_of
from squadsense.store.matches import live_matches
from squadsense.store.players import load_styles
from squadsense_models.events.schema import EndEvent
from tests.game import march, result


def test_an_event_in_the_wrong_place_is_passed_on_and_changes_nothing_there(bench):
    b = bench("styles", partitions=3)
    b.append([result(), march("wedge")[0]], partition=(partition_of("p1", 3) + 1) % 3)
    b.process()

    assert [(m.topic, m.key) for m in b.messages] == [(b.topics.matches, b"p1"), (b.topics.ticks, b"m1")]
    assert not load_styles(b.settings).players


def test_so_is_an_erasure_which_then_erases(bench):
    b, home = bench("styles", partitions=2), partition_of("p1", 2)
    b.append(result(), partition=home)
    b.append_message(b.topics.erasure("p1"), 1 - home)
    b.process()
    assert load_styles(b.settings).players

    (passed_on,) = (message for message in b.messages if message.topic == b.topics.matches)
    b.append_message(passed_on, home)
    b.process()
    assert not load_styles(b.settings).players


def test_an_end_that_a_game_wrote_to_the_ticks_topic_reaches_every_partition_of_the_results(bench):
    formations, styles = bench("formations"), bench("styles", partitions=3)
    formations.process(march("wedge"), {"type": "end", "match_id": "m1"})
    (passed_on,) = (m for m in formations.messages if m.topic == formations.topics.matches)
    assert live_matches(formations.store) == []

    styles.append_message(passed_on)
    styles.process()
    markers = styles.messages
    assert [(m.topic, m.partition, m.kind) for m in markers] == [
        (styles.topics.matches, n, MATCH_END) for n in range(3)
    ]
    for marker in markers:
        styles.append_message(marker, marker.partition)
    assert styles.process() == []


def test_a_record_with_an_unreadable_header_is_rejected_by_partition_and_offset(bench):
    b = bench("styles")
    b.append(result("m0"))
    b.append(result("m1"), kind=UNREADABLE)
    rejected, style = b.process()
    assert (rejected["source"]["partition"], rejected["source"]["offset"], style["match_id"]) == (0, 1, "m0")
    assert orjson.loads(rejected["original"]) == result("m1")


@pytest.mark.parametrize("kind", [None, CLEAN])
def test_only_positions_are_shed_and_never_those_of_a_recording(bench, kind):
    b = bench("formations")
    b.overload()
    b.append(march("wedge"), [*march("wedge", match_id="m3"), result()], kind=kind)
    b.append(march("line", match_id="m2"), march("line", match_id="m4"), kind=RECORDING)
    b.append([*march("line", 3, 4, match_id="m2"), {"type": "end", "match_id": "m2"}], kind=kind)
    b.append_message(b.topics.end_marker(EndEvent("m4"), "ticks"))
    b.now += b.settings.shed_after_s + 1
    events = b.process(behind=True)

    assert {event["match_id"] for event in events if event.get("type") == "formation"} == {"m2", "m4"}
    assert b"p1" in [m.key for m in b.messages if m.topic == b.topics.matches]
    assert live_matches(b.store) == []


def test_a_result_is_never_shed(bench):
    b = bench("styles")
    b.overload()
    b.append(result())
    assert len(b.wait(86_400, behind=True)) == 1


def test_a_worker_that_keeps_up_sheds_nothing_however_wrong_the_clocks(bench):
    b = bench("formations")
    b.append(march("wedge"))
    assert b.wait(3600)


@pytest.mark.parametrize(
    ("backlogs", "kept"),
    [([9000, 8000, 7000, 6000, 5000], 5), ([1, 9000, 8000, 8500, 7000], 5), ([1000, 2000, 3000, 4000, 5000], 2)],
    ids=["after an outage", "with bursts", "overload"],
)
def test_old_ticks_are_shed_only_by_a_worker_that_cannot_catch_up(bench, backlogs, kept):
    b, labelled = bench("formations"), []
    b.process()
    for n, backlog in enumerate(backlogs):
        b.append(march("wedge", match_id=f"m{n}"))
        labelled.append(bool(b.wait(31, behind=backlog)))
    assert labelled == [True] * kept + [False] * (5 - kept)


def test_a_stray_is_passed_on_and_not_shed_so_that_the_archive_gets_it(bench):
    b = bench("formations", partitions=2)
    ours, stray = (next(f"m{n}" for n in range(99) if partition_of(f"m{n}", 2) == p) for p in (0, 1))
    b.overload()
    b.append(march("wedge", match_id=stray), march("line", match_id=ours) + march("line", 3, 4, match_id=stray))
    assert [len(ticks) for ticks in b.wait(11, behind=1)] == [30, 10]
    assert [(m.key.decode(), m.partition) for m in b.messages] == [(stray, 1)] * 2


@pytest.mark.parametrize("was_live", [True, False])
def test_a_match_under_way_when_partitions_are_added_loses_no_waiting_tick(bench, was_live):
    b = bench("formations")
    moved, later = [f"m{n}" for n in range(99) if partition_of(f"m{n}", 2) == 1][:2]
    ticks = [march(shape, 5 * n, 5 * n + 5, match_id=moved) for n, shape in enumerate(["wedge", "line", "column"])]
    b.append(ticks[0])
    events = b.process() if was_live else b.assign(b.worker, [0]) or []
    b.append(ticks[1])
    b.log.append([])
    b.append(ticks[2], partition=1)

    # The new partition's owner has no backlog, so it reads first.
    b.process(worker=(other := b.another_worker()), owned=[1])
    (passed_on,) = b.messages
    b.append_message(passed_on, passed_on.partition)
    b.assign(b.worker, [0])
    assert events + b.process() == bench("formations").process(*ticks)

    b.now += SWITCH_S + 1
    b.append(march("wedge", match_id=later), partition=1)
    assert {event["match_id"] for event in b.process(worker=other)} == {later}
    b.now += 7 * 3600
    b.append(march("column", 15, 16, match_id=moved), partition=1)
    b.process(worker=b.another_worker(), owned=[1])
    assert [m.partition for m in b.messages if m.topic == b.topics.ticks] == [0]


def test_once_shedding_has_begun_only_fresh_ticks_count_until_the_rush_is_over(bench):
    b = bench("formations")
    b.overload()

    def labelled_after(seconds, match_id):
        b.append(march("wedge", match_id=match_id))
        return bool(b.wait(seconds, behind=True))

    waits = [5, 11, 5, 0.5]
    assert [labelled_after(seconds, f"m{n}") for n, seconds in enumerate(waits)] == [True, False, False, True]
    b.now += b.settings.shed_after_s
    assert labelled_after(5, "calm")


def test_the_profile_applies_to_raw_records_and_not_to_those_already_read(bench):
    b = bench("formations", profile="unreal")
    b.append(march("wedge", match_id="m2"), kind=RECORDING)
    raw = [
        tick | {"units": [{"id": u["id"], "x": u["x"] * 100, "y": u["z"] * 100, "z": 90} for u in tick["units"]]}
        for tick in march("wedge")
    ]
    assert {event["match_id"]: event["label"] for event in b.process(raw)} == {"m1": "wedge", "m2": "wedge"}
