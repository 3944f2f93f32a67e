"""What each release stored must open in every later one.

Each folder here was written by the release that brought in its format, and is never written again. A new format
gets a new folder: `python -m tests.formats.test_formats FOLDER REDIS_URL`, on an empty Redis.
"""

import gzip
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec
import orjson
import pytest

from squadsense.store.matches import read_view
from squadsense.store.players import load_styles
from squadsense_models.styles import StyleModel
from tests.bench import Bench
from tests.game import ambush, as_lines, march, of_type, result, season

FOLDERS = sorted(file.parent for file in Path(__file__).parent.glob("v*/redis.msgpack.gz"))
STREAK = {"hot_streak": {"matches": 1, "surprise": -100}}


def bench_for(folder, redis, stage, records_read=0):
    b = Bench(redis, stage, prefix=f"format-{folder.name}", rules=STREAK)
    b.now, b.topic_id = 1e9, "topic"
    b.append(*[b""] * records_read)
    return b


def facts(model):
    return {
        "styles": {style.style_id: [style.name, style.size] for style in model.styles()},
        "matches": {id_: player.matches for id_, player in model.players.items()},
    }


def write(folder, redis):
    """The workers die with outputs unsent."""
    bench_for(folder, redis, "styles").process(
        as_lines([*season(700, players=8), result("last", "newcomer")]), sent=False
    )
    b = bench_for(folder, redis, "formations")
    b.process(ambush("m2", seconds=39) + march("wedge", 0, 32), sent=False)
    redis, model = b.store.redis, load_styles(b.settings)
    folder.mkdir(exist_ok=True)
    dump = {key: redis.dump(key) for key in redis.scan_iter(f"{b.settings.prefix}:*")}
    (folder / "redis.msgpack.gz").write_bytes(gzip.compress(msgspec.msgpack.encode(dump)))
    (folder / "facts.json").write_bytes(orjson.dumps(facts(model), option=orjson.OPT_INDENT_2))
    model.save(folder / "styles.snapshot", bookmark={0: 1})


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_snapshot_opens_whole(folder):
    assert facts(StyleModel.load(folder / "styles.snapshot")) == orjson.loads((folder / "facts.json").read_bytes())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_workers_carry_on_from_the_state_in_redis(folder, redis):
    styles, formations = (bench_for(folder, redis, stage, records_read=1) for stage in ("styles", "formations"))
    styles.load(msgspec.msgpack.decode(gzip.decompress((folder / "redis.msgpack.gz").read_bytes())))
    assert facts(load_styles(styles.settings)) == orjson.loads((folder / "facts.json").read_bytes())

    *unsent, style, cleared = styles.process(result("next", "newcomer"))
    assert len(unsent) > 600
    assert (style["match_id"], cleared["subject"]["match_id"], cleared["state"]) == ("next", "last", "cleared")

    assert [event["type"] for event in formations.process()][-2:] == ["formation", "alert"]
    (live,) = read_view(formations.store, "m1").squads
    assert (live.ts, len(live.unit_ids), live.alerts.label) == (31.9, 5, "wedge")
    formations.wait()  # the worker's own view, where that was from its checkpoint
    assert read_view(formations.store, "m1").squads[0].latest_tick().xz.shape == (5, 2)
    change, cleared = formations.process(march("column", 32, 38), worker=formations.another_worker())[-2:]
    assert (change["previous"], change["label"], cleared["state"]) == ("wedge", "column", "cleared")


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_a_gateway_shows_the_stored_slots_before_any_worker_is_upgraded(folder, redis):
    b = bench_for(folder, redis, "formations", records_read=1)
    b.load(msgspec.msgpack.decode(gzip.decompress((folder / "redis.msgpack.gz").read_bytes())))
    (live,) = read_view(b.store, "m1").squads
    assert [slot.id for slot in live.placement().slots] == list(live.unit_ids) != []
    assert [len(stored.placement().members) for stored in read_view(b.store, "m2").squads] == [5, 5]
    assert not b.store.redis.exists(b.store.keys.view_requests)


@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_an_ambush_that_was_waiting_is_sprung(folder, redis):
    b = bench_for(folder, redis, "formations", records_read=1)
    b.load(msgspec.msgpack.decode(gzip.decompress((folder / "redis.msgpack.gz").read_bytes())))
    sprung, *_ = of_type("tactic", b.process([event for event in ambush("m2") if event["ts"] >= 39]))
    assert (sprung["phase"], sprung["evidence"]["still_s"] > 30) == ("sprung", True)


def test_a_tactic_that_was_held_without_rosters_goes_on(redis):
    """No folder has a tactic held, so this cuts a battle down to the six fields that 0.1.0 stored."""
    b = Bench(redis, "formations", tactics="on")
    before = [event for event in ambush() if event["ts"] < 46]
    assert of_type("tactic", b.process(before))[-1]["phase"] == "sprung"
    b.wait(5)
    key = b.store.keys.battle("m1")
    state, alerts = msgspec.msgpack.decode(
        b.store.redis.hget(key, "battle"), type=tuple[list[msgspec.Raw], msgspec.Raw]
    )
    b.store.redis.hset(key, "battle", msgspec.msgpack.encode((state[:6], alerts)))
    assert of_type("tactic", b.process(ambush(seconds=50)[len(before) :], worker=b.another_worker())) == []
    assert ("blue", "alpha") in read_view(b.store, "m1").battle.held


if __name__ == "__main__":
    write(Path(sys.argv[1]), SimpleNamespace(url=sys.argv[2]))
