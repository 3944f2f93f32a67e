"""The production processes on real Kafka and Redis, driven by the commands that a user would run."""

import asyncio
import shutil
from collections import Counter
from operator import itemgetter
from pathlib import Path

import orjson
import pytest
from aiokafka import AIOKafkaClient
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.util import calc_crc32c

from deploy.local import traffic
from deploy.local.deployment import Deployment, until
from squadsense.events import Reader
from squadsense.records import UNREADABLE, Message
from squadsense.runtime.consumer import scan
from squadsense.runtime.pipeline import Pipeline
from squadsense.runtime.producer import kafka_sender
from squadsense.runtime.topics import partition_of
from squadsense.store.players import load_styles
from squadsense_models import formations
from tests.game import as_lines, battles, end, from_lines, march, of_type, result, season, squadsense
from tests.streams.stages.test_fights import melee


@pytest.fixture(scope="module")
def game(tmp_path_factory, kafka, redis):
    with Deployment(tmp_path_factory.mktemp("game"), kafka, redis) as deployment:
        for worker in [deployment.start("worker", job) for job in ("styles", "formations")]:
            worker.wait()
        yield deployment


def by_squad(events):
    return sorted(
        of_type("formation", events), key=lambda event: (event["match_id"], str(event["team"]), event["squad_id"])
    )


def assert_kafka_agrees_with_replay(game, *files):
    earlier = {event["id"] for event in game.read(game.topics.labels)}
    assert squadsense("send", *files, env=game.env).returncode == 0
    replayed = from_lines(squadsense("replay", *files).stdout)
    game.drain("styles", "formations", seconds=240)
    live = [event for event in game.read(game.topics.labels) if event["id"] not in earlier]

    assert Counter(map(itemgetter("id"), of_type("style", live))) == Counter(
        e["id"] for e in of_type("style", replayed)
    )
    assert by_squad(live) == by_squad(replayed)
    assert len(by_squad(live)) > 10
    assert any(event["style_id"] for event in of_type("style", live))


def test_kafka_gives_every_style_event_and_the_same_formations_as_replay(game, tmp_path):
    (tmp_path / "events.jsonl").write_bytes(as_lines([*season(3000), *battles(matches=4, seconds=40)]))
    assert_kafka_agrees_with_replay(game, tmp_path / "events.jsonl")

    model = load_styles(game.settings)
    assert model.styles()
    assert any(model.profile(player_id).memberships for player_id in model.players)


def test_so_it_does_for_real_players_and_squads(deploy, real_data):
    game = deploy()
    game.start("worker", "styles")
    game.start("worker", "formations")
    assert_kafka_agrees_with_replay(game, real_data / "cwl-bo4.jsonl.gz", real_data / "arma-matches.jsonl.gz")


def test_fights_are_those_of_replay_though_the_worker_is_killed_in_their_midst(deploy):
    game, events = deploy(tactics="on"), [*melee(0)[0], end()]
    worker = game.start("worker", "formations")
    game.send(Reader().events(as_lines(events[:300])))
    game.drain("formations")
    worker.stop(grace_s=0)
    worker.start()
    game.send(Reader().events(as_lines(events[300:])))
    game.drain("formations")

    live = {event["id"]: event for event in of_type("fight", game.read(game.topics.labels))}
    replayed = of_type("fight", from_lines(squadsense("replay", "--tactics", "on", "-", input=as_lines(events)).stdout))
    assert list(live.values()) == replayed
    assert {event["phase"] for event in replayed} == {"likely", "began", "ended"}


def test_a_learned_model_gives_through_kafka_what_it_gives_in_replay(deploy):
    model = Path(__file__).parents[1] / "formats" / "learned-3"
    game, events = deploy(), [*march("wedge", 0, 6), *march("line", 6, 12), *march("column", 12, 18), end()]
    game.start("worker", "--model", str(model), "formations")
    game.send(Reader().events(as_lines(events)))
    game.drain("formations")

    replayed, shipped = (
        of_type("formation", from_lines(squadsense("replay", *flags, "-", input=as_lines(events)).stdout))
        for flags in (["--model", model], [])
    )
    assert of_type("formation", game.read(game.topics.labels)) == replayed
    assert replayed[-1]["model_version"] != shipped[-1]["model_version"]


def test_a_rejected_event_can_be_listed_and_sent_again_under_the_right_profile(game):
    (tick,) = march("line", 0, 0.1, match_id="from-unreal")
    tick["units"] = [{"id": unit["id"], "x": unit["x"] * 100, "y": unit["z"] * 100} for unit in tick["units"]]
    with kafka_sender(game.settings) as send:
        send([Message(game.topics.ticks, b"from-unreal", orjson.dumps(tick))])
    game.drain("formations")

    assert b"profile" in squadsense("rejected", "list", env=game.env).stdout
    assert from_lines(squadsense("rejected", "list", "--originals", env=game.env).stdout) == [tick]
    assert b"Sent 1 events" in squadsense("rejected", "resend", "--profile", "unreal", env=game.env).stderr
    game.drain("formations")
    assert "from-unreal" in {event["match_id"] for event in game.read(game.topics.labels)}


def test_status_is_content_with_a_sound_set_up(game):
    done = squadsense("status", env=game.env)
    assert done.returncode == 0, done.stdout.decode()
    assert b"formations@" in done.stdout


def test_status_names_each_thing_that_is_wrong(game):
    game.store.redis.config_set("maxmemory-policy", "allkeys-lru")
    try:
        done = squadsense("status", "--json", "--prefix", "unheard-of", "--model", "nowhere", env=game.env)
    finally:
        game.store.redis.config_set("maxmemory-policy", "noeviction")
    wrong = {
        finding["about"]: finding["text"] for finding in orjson.loads(done.stdout)["findings"] if not finding["ok"]
    }
    assert (done.returncode, wrong.keys()) == (1, {"Topics", "Model", "Redis", "Workers"})
    assert "noeviction" in wrong["Redis"]


def test_the_workers_logs_are_json_with_no_line_for_each_event(game):
    game.send(season(200))
    game.drain("styles")
    for worker in game.processes:
        assert 0 < len(from_lines(worker.log.read_bytes())) < 10


def test_a_new_model_is_rolled_out_under_load_with_no_tick_lost(deploy, tmp_path):
    new_model = shutil.copytree(Path(formations.__file__).with_name("weights"), tmp_path / "model")
    card = orjson.loads((new_model / "card.json").read_bytes())
    (new_model / "card.json").write_bytes(orjson.dumps(card | {"history": []}))

    game = deploy()
    old = game.start("worker", "formations")
    old.wait()
    with traffic.playing(game.settings, traffic.battles(game.settings, 10)):
        until(lambda: game.read(game.topics.labels))
        new = game.start("worker", "--model", str(new_model), "formations")
        new.wait()
        old.stop()
        until(lambda: len({event["model_version"] for event in game.read(game.topics.labels)}) == 2, 120)
    game.drain("formations")

    inputs = [event for record in game.records(game.topics.ticks) for event in Reader().events(record.value)]
    outputs = [output for _, output in Pipeline(game.settings).run(inputs) if output.type == "formation"]
    undisturbed = {(e.match_id, e.team, e.squad_id, e.previous, e.label) for e in outputs}
    changes = itemgetter("match_id", "team", "squad_id", "previous", "label")
    assert set(map(changes, game.read(game.topics.labels))) == undisturbed
    assert new.metric("events_skipped_total", reason="shed") == 0


def test_a_header_that_is_not_utf8_costs_only_its_record_which_can_still_be_scanned(game):
    builder = BatchBuilder(2**16, compression_type=0)
    for n, name in enumerate(["fine", "??", "fine"]):
        builder.append(timestamp=None, key=b"odd", value=as_lines([result(f"h{n}", "odd")]), headers=[(name, b"")])
    batch = bytearray(builder._build().replace(b"??", b"\xff\xfe"))
    batch[17:21] = calc_crc32c(bytes(batch[21:])).to_bytes(4)
    partition = partition_of("odd", game.settings.partitions)

    async def send():
        client = AIOKafkaClient(bootstrap_servers=game.settings.kafka)
        await client.bootstrap()
        request = ProduceRequest(None, -1, 5000, [(game.topics.matches, [(partition, bytes(batch))])])
        answer = await client.send(client.get_random_node(), request)
        await client.close()
        return answer.topics[0][1][0][2]

    first = asyncio.run(send())
    game.drain("styles")
    assert load_styles(game.settings).players["odd"].matches == 2
    sources = [event["source"] for event in game.read(game.topics.rejected) if "UTF-8" in event["reason"]]
    assert [(source["partition"], source["offset"]) for source in sources] == [(partition, first + 1)]
    scanned = scan(game.settings, game.topics.matches, {partition: range(first, first + 3)})
    assert [record.kind for record in scanned] == [None, UNREADABLE, None]


def test_positions_keyed_by_player_give_a_steady_label_after_a_backlog(deploy):
    game, ticks = deploy(), march("wedge", 0, 60)
    about = {"match_id": "m1", "team": "blue", "squad_id": "alpha"}
    positions = [about | {"ts": tick["ts"]} | unit for tick in ticks for unit in tick["units"]]
    with kafka_sender(game.settings) as produce:
        produce([Message(game.topics.ticks, each["id"].encode(), orjson.dumps(each)) for each in positions])
    game.start("worker", "formations").wait()

    def labels():
        return [event["label"] for event in of_type("formation", game.read(game.topics.labels))]

    until(lambda: "wedge" in labels(), 120, "a wedge")
    replayed = from_lines(squadsense("replay", "-", input=as_lines(positions)).stdout)
    assert labels() == [event["label"] for event in of_type("formation", replayed)]
