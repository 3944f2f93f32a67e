"""The production processes on real Kafka and Redis, driven by the commands that a user would run."""

import shutil
from collections import Counter
from operator import itemgetter
from pathlib import Path

import orjson
import pytest

from deploy.local import traffic
from deploy.local.deployment import Deployment, until
from squadsense.broker.sender import kafka_sender
from squadsense.broker.topics import Message
from squadsense.events import Reader
from squadsense.steps.formations import FormationStep, load_ensemble
from squadsense.store.styles import load_styles
from squadsense_models import formations
from tests.game import as_lines, battles, from_lines, march, of_type, result, season, squadsense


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

    step = FormationStep(game.settings, load_ensemble(game.settings))
    ticks = [
        tick for record in game.records(game.topics.ticks) if not record.kind for tick in Reader().read(record.value)
    ]
    undisturbed = {
        (e.match_id, e.team, e.squad_id, e.previous, e.label)
        for events in step.run(ticks)
        for e in events
        if e.type == "formation"
    }
    changes = itemgetter("match_id", "team", "squad_id", "previous", "label")
    assert set(map(changes, game.read(game.topics.labels))) == undisturbed
    assert new.metric("events_skipped_total", reason="shed") == 0


def test_a_damaged_player_stops_the_worker_with_the_cause_and_loses_nothing(deploy):
    deployment = deploy()
    deployment.store.redis.set(deployment.store.keys.player("p1"), b"not a player")
    deployment.send(Reader().read(as_lines([result("m1", "p1")])))
    worker = deployment.start("worker", "styles")

    assert worker.child.wait(90) == 1
    assert "this is not a styles player" in worker.log.read_text()
    assert "Traceback" not in worker.log.read_text()
    assert deployment.lag("styles") == 1
