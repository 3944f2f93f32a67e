from contextlib import closing
from dataclasses import replace

import msgspec
import pytest
from kafka import KafkaAdminClient, TopicPartition

from squadsense.settings import load_settings
from squadsense.store.checkpoints import Checkpoint, read_checkpoints
from squadsense.store.connection import open_store
from squadsense.store.players import load_styles
from squadsense_models.styles import StyleModel
from tests.game import season, squadsense


def whole(model):
    return model.catalogue.to_bytes(), {id_: player.to_bytes() for id_, player in model.players.items()}, model.pending


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    model, file = StyleModel(), tmp_path_factory.mktemp("state") / "styles.snapshot"
    model.learn_many(season(1500))
    model.save(file)
    return model, file


def test_a_snapshot_goes_into_redis_and_comes_out_whole(deploy, learned, tmp_path):
    game, (model, file) = deploy(), learned
    assert squadsense("state", "import", file, env=game.env).returncode == 0
    assert squadsense("state", "export", tmp_path / "again", env=game.env).returncode == 0

    assert model.pending
    assert whole(load_styles(game.settings)) == whole(StyleModel.load(tmp_path / "again")) == whole(model)


def test_import_replaces_styles_only_when_told_to_and_a_running_worker_goes_on_from_them(deploy, learned):
    game, (model, file) = deploy(), learned
    game.start("worker", "styles")
    game.send(season(400, players=60))
    game.drain("styles")

    refused = squadsense("state", "import", file, env=game.env)
    assert (refused.returncode, b"--replace" in refused.stderr) == (1, True)
    assert squadsense("state", "import", file, "--replace", env=game.env).returncode == 0
    game.send([replace(season(1500)[-1], match_id="one more", duration_s=None, score=500)])
    game.drain("styles")

    after = load_styles(game.settings)
    assert after.players.keys() == model.players.keys()
    assert sum(p.matches for p in after.players.values()) == sum(p.matches for p in model.players.values()) + 1


def test_a_snapshot_of_a_newer_format_is_refused(deploy, learned, tmp_path):
    stored = learned[1].read_bytes()
    (tmp_path / "newer").write_bytes(stored[:2] + b"\x63\x00" + stored[4:])
    done = squadsense("state", "import", tmp_path / "newer", env=deploy().env)
    assert (done.returncode, b"format 99" in done.stderr, b"upgrade" in done.stderr) == (1, True, True)


def test_an_empty_redis_is_not_exported_over_a_backup(deploy, tmp_path):
    (tmp_path / "backup").write_text("precious")
    assert squadsense("state", "export", tmp_path / "backup", env=deploy().env).returncode == 1
    assert (tmp_path / "backup").read_text() == "precious"


def test_a_redis_that_fails_midway_is_reported_in_one_line(redis, tmp_path):
    store = open_store(load_settings(redis=redis.url, prefix="fails-midway"))
    store.redis.rpush(store.keys.checkpoints("styles"), "of the wrong type")
    done = squadsense("state", "export", tmp_path / "backup", "--redis", redis.url, "--prefix", "fails-midway")
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)


def test_rebuild_recovers_what_a_failover_lost_and_stops_at_a_gap_in_the_topic(deploy):
    game, results = deploy(partitions=1), season(600)
    worker = game.start("worker", "styles")
    game.send(results)
    game.drain("styles")
    worker.stop()
    before = whole(load_styles(game.settings))

    reached = read_checkpoints(game.store, "styles")[0].position
    lagging = Checkpoint(1, reached._replace(offset=10), 10)  # as a replica would say
    game.store.redis.hset(game.store.keys.checkpoints("styles"), 0, msgspec.json.encode(lagging))
    assert squadsense("state", "rebuild", env=game.env).returncode == 0
    assert whole(load_styles(game.settings)) == before
    assert read_checkpoints(game.store, "styles")[0].position.offset == reached.offset

    with closing(KafkaAdminClient(bootstrap_servers=game.settings.kafka)) as admin:
        admin.delete_records({TopicPartition(game.topics.matches, 0): 100})
    refused = squadsense("state", "rebuild", env=game.env)
    assert (refused.returncode, b"--despite-gap" in refused.stderr) == (1, True)
    assert whole(load_styles(game.settings)) == before
