"""squadsense on a real Redis Cluster. Put another `redis-server`, such as Valkey's, first on PATH to try that."""

import asyncio
import secrets
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import httpx
import orjson
import pytest
from redis import RedisError

from deploy.local.deployment import until, variables
from deploy.local.redis_cluster import RedisCluster
from squadsense.client import Client
from squadsense.errors import UserError
from squadsense.settings import load_settings
from squadsense.store import connection
from squadsense.store.connection import open_store
from squadsense.store.feeds import FIELD, Feed, FeedReader
from squadsense.store.players import load_styles, read_model, read_players
from squadsense.store.transaction import Transaction
from tests.bench import Bench
from tests.game import as_lines, march, result, season, squadsense


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, program):
    program("redis-server")
    with RedisCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def receiver():
    """A webhook's URL, and the alerts that it has been sent."""
    alerts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            alerts.append(orjson.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", alerts=alerts)
        server.shutdown()


def store_at(node, prefix):
    return open_store(load_settings(redis=node.url, prefix=prefix))


def matches_played(bench):
    return {id_: player.matches for id_, player in load_styles(bench.settings).players.items()}


def test_any_node_leads_to_the_same_state_whatever_braces_an_id_has(cluster):
    b, ids = Bench(cluster, "styles"), ["plain", "{other}", "}{", "{}"]
    b.process([result("{m}", id_) for id_ in ids])
    for node in cluster.nodes:
        assert read_model(store_at(node, b.settings.prefix), b.settings).players.keys() == set(ids)


def test_prefixes_spread_over_the_shards(cluster):
    ports = {store_at(cluster, f"region-{n}").redis.info()["tcp_port"] for n in range(8)}
    assert ports == {cluster.primary_of(f"region-{n}").port for n in range(8)}
    assert len(ports) == 3


def test_a_single_redis_keeps_its_key_names(redis):
    assert store_at(redis, "eu").keys.player("p1") == "eu:v1:player:p1"


def test_state_of_a_newer_format_is_refused(cluster):
    store = store_at(cluster, "future")
    store.redis.set(store.keys.format, 3)
    with pytest.raises(UserError, match=r"format 3.*Upgrade"):
        store_at(cluster.nodes[-1], "future")


def test_a_half_moved_slot_takes_no_part_of_a_write(cluster):
    store = store_at(cluster, secrets.token_hex(4))
    keys = [store.keys.player(name) for name in "abcd"]
    store.redis.mset(dict.fromkeys(keys, "old"))
    transaction = Transaction(store)
    for key in keys:
        transaction.add("SET", key, "new")
    with cluster.moving_slot(store.keys.root), pytest.raises(RedisError, match="being moved"):
        transaction.commit()
    assert store.redis.mget(keys) == [b"old"] * 4
    transaction.commit()
    assert store.redis.mget(keys) == [b"new"] * 4


@pytest.mark.parametrize("keys_moved", [None, 1000], ids=["half", "all"])
def test_a_slot_on_the_move_never_looks_empty(cluster, keys_moved):
    b = Bench(cluster, "styles")
    b.process(as_lines(season(60, players=10)))
    before, keys = matches_played(b), b.store.keys
    cursor = b.store.redis.xadd(keys.feed("m"), {FIELD: "erased"}).decode()
    b.store.redis.delete(keys.feed("m"))

    async def follow():
        async with b.store.new_async_client() as redis:
            await FeedReader(redis).read(Feed(keys.feed("m"), 3), cursor, 10)

    reads = [
        lambda: list(b.store.scan(keys.player("*"))),
        lambda: read_model(b.store, b.settings),
        lambda: read_players(b.store, ["newcomer"]),
        lambda: asyncio.run(follow()),
        lambda: b.process(result("next", "newcomer")),
    ]
    with cluster.moving_slot(b.settings.prefix, keys_moved), ThreadPoolExecutor(len(reads)) as threads:
        for outcome in [threads.submit(read) for read in reads]:
            assert isinstance(outcome.exception(), RedisError)
        if keys_moved:
            with pytest.raises(UserError, match="being moved"):
                open_store(b.settings)

    b.process()
    assert matches_played(b) == before | {"newcomer": 1}
    assert b.store.redis.get(keys.lost) is None


def test_a_scan_does_not_carry_its_cursor_to_another_node(cluster, monkeypatch):
    monkeypatch.setattr(connection, "SCAN_KEYS", 5)
    store = store_at(cluster, secrets.token_hex(4))
    store.redis.mset({store.keys.player(str(n)): n for n in range(200)})
    pages = store.scan(store.keys.player("*"))
    next(pages)
    with cluster.moving_slot(store.keys.root):
        pass
    with pytest.raises(RedisError, match="during a scan"):
        list(pages)


def test_a_scan_that_begins_after_a_move_follows_the_slot(cluster):
    store = store_at(cluster, secrets.token_hex(4))
    store.redis.set(store.keys.player("p1"), 1)
    with cluster.moving_slot(store.keys.root):
        pass
    assert [key for page, _ in store.scan(store.keys.player("*")) for key in page] == [store.keys.player("p1")]


def test_a_user_who_may_not_ask_for_the_slots_is_told_so(cluster):
    node = cluster.primary_of("acl")
    store_at(node, "acl").redis.execute_command("ACL", "SETUSER", "blind", "on", ">pw", "~*", "+@all", "-cluster")
    with pytest.raises(UserError, match="CLUSTER SLOTS"):
        open_store(load_settings(redis=node.url.replace("//", "//blind:pw@"), prefix="acl"))


def test_a_waiting_reader_follows_the_slot(cluster):
    store = store_at(cluster, secrets.token_hex(4))
    key = store.keys.feed("m")
    cursor = store.redis.xadd(key, {FIELD: "before"}).decode()

    def move_and_add():
        until(lambda: any(client["cmd"] == "xread" for client in store.redis.client_list()))
        with cluster.moving_slot(store.keys.root):
            pass
        store.redis.xadd(key, {FIELD: "after"})

    async def wait():
        async with store.new_async_client() as redis:
            waiting = FeedReader(redis).wait(Feed(key, 10), cursor, 10, 30)
            return await asyncio.gather(waiting, asyncio.to_thread(move_and_add))

    assert [event for _, event in asyncio.run(wait())[0]] == [b"after"]


def test_styles_move_from_a_single_redis_by_export_and_import(cluster, redis, tmp_path):
    single, file = Bench(redis, "styles"), tmp_path / "styles.snapshot"
    single.process(as_lines(season(300, players=20)))
    prefix = single.settings.prefix
    for command, url in (("export", redis.url), ("import", cluster.url)):
        done = squadsense("state", command, file, "--redis", url, "--prefix", prefix)
        assert done.returncode == 0, done.stderr
    assert matches_played(Bench(cluster, "styles", prefix=prefix)) == matches_played(single)


def test_serve_works_throughout_and_outlives_the_node_in_its_url(cluster, embedded, receiver):
    prefix = secrets.token_hex(4)
    settings = {"redis": cluster.primary_of(prefix).url, "prefix": prefix, "rules": {"formation_held": {"seconds": 2}}}
    secret = "whsec_" + b64encode(secrets.token_bytes(32)).decode()
    server = embedded("serve", **variables(settings | {"webhooks": {"w": {"url": receiver.url, "secret": secret}}}))

    def get(path, **query):
        return httpx.get(server.url + path, params=query, timeout=60)

    def play(match_id, player_id):
        with Client(server.url, recording=True, retry_s=60) as client:
            for event in (*march("wedge", 0, 5, match_id), result(match_id, player_id)):
                client.send(event)
            client.flush()
            awaited, events = {"formation", "alert", "style"}, client.follow(match_id)
            while awaited:
                awaited.discard(next(events)["type"])
            until(lambda: client.squads(match_id))
        until(lambda: any(alert["subject"].get("match_id") == match_id for alert in receiver.alerts))

    play("{first}", "p1")
    assert get("/dashboard/health").json()["state_lost_at"] is None
    store_at(cluster, prefix).redis.execute_command("WAIT", 1, 4000)
    dead = cluster.kill_primary(prefix)
    try:
        play("second", "p2")
        assert get("/dashboard/players", containing="p").json() == {"player_ids": ["p1", "p2"], "complete": True}
        assert httpx.delete(f"{server.url}/v1/players/p1", timeout=60).is_success
        until(lambda: get("/v1/players/p1").status_code == 404)
        assert get("/dashboard/health").json()["state_lost_at"] is None
        assert server.is_ready()
    finally:
        cluster.restart(dead)
