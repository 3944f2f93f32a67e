"""The limits on a whole process, and a gateway with no keys."""

import asyncio
import socket
import sys
from collections import Counter
from contextlib import ExitStack

import httpx
import pytest
from fastapi import HTTPException

from deploy.local.deployment import until, variables
from deploy.local.services import LOOPBACK, Redis, Server, free_port, serving
from squadsense.gateway.feeds import Readers
from squadsense.gateway.limits import RateLimiter
from squadsense.settings import load_settings
from squadsense.store.connection import open_store
from squadsense.store.feeds import FIELD, Feed, FeedReader
from tests.game import as_lines, march, result, squadsense


@pytest.fixture(scope="module")
def small(embedded):
    return embedded("serve", **variables({"limits": {"live_squads": 1, "events_per_second": 20, "readers": 1}}))


def test_it_says_that_nothing_is_kept(small):
    assert "nothing is kept" in small.log.read_text()


def test_without_keys_only_this_machines_own_callers_are_answered(small):
    def status(host):
        return httpx.get(f"{small.url}/v1/styles", headers={"Host": host}).status_code

    assert set(map(status, ["localhost", "LOCALHOST:80", "127.0.0.1:8080", "[::1]:8080"])) == {200}
    foreign = ["rebound.example", "rebound_.example", "a b", "x@localhost", "localhost/x", "localhost:x", "[::1", ""]
    assert set(map(status, foreign)) == {403}


def test_another_sites_page_may_not_write(small):
    def status(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return httpx.post(f"{small.url}/v1/matches/none/end", headers=named).status_code

    behind_a_proxy = status(origin="https://ops.example", sec_fetch_site="same-origin")
    assert {status(), status(origin=small.url), behind_a_proxy} == {200}
    foreign = [status(origin=origin) for origin in ("https://other.example", "http://127.0.0.1:1", "null")]
    assert {*foreign, status(sec_fetch_site="cross-site")} == {403}


def test_only_a_reader_that_must_wait_needs_room_and_a_stream_that_reconnects_is_told_to_come_back(small):
    feed = f"{small.url}/v1/matches/quiet"
    with httpx.stream("GET", f"{feed}/stream"):
        assert httpx.get(f"{feed}/events").status_code == 200
        assert httpx.get(f"{feed}/events?wait=1").status_code == httpx.get(f"{feed}/stream").status_code == 429
        again = httpx.get(f"{feed}/stream", headers={"Last-Event-ID": "0-0"})
        assert (again.status_code, "retry: " in again.text) == (200, True)
    until(lambda: httpx.get(f"{feed}/events?wait=0.01").is_success, 10)


def test_with_few_open_files_readers_get_429_and_events_are_still_taken(tmp_path):
    port = free_port()
    command = ["sh", "-c", f"ulimit -n 200 && exec {sys.executable} -m squadsense serve --port {port}"]
    with serving(Server(tmp_path, "few-files", port, command)) as server, ExitStack() as streams:
        statuses = Counter()
        for _ in range(300):
            stream = streams.enter_context(socket.create_connection((LOOPBACK, port), timeout=200))
            stream.sendall(b"GET /v1/alerts/stream HTTP/1.1\r\nHost: localhost\r\n\r\n")
            statuses[int(stream.recv(4096).split()[1])] += 1
        assert statuses == {200: 150, 429: 150}
        assert httpx.post(f"http://{LOOPBACK}:{port}/v1/events", json=result()).json()["accepted"] == 1
    assert "open files" in server.log.read_text()


def test_a_stream_begins_while_redis_is_away_and_goes_on_when_it_is_back(tmp_path):
    async def scenario(cursor):
        response = await Readers(FeedReader(store.new_async_client()), 1).stream(Feed("feed", 10), "", cursor)
        assert (response.status_code, await anext(response.body_iterator)) == (200, b": Redis is away\n\n")
        redis.start()
        redis.wait()
        return await anext(chunk async for chunk in response.body_iterator if b"data:" in chunk)

    with serving(Redis(tmp_path, free_port())) as redis:
        store = open_store(load_settings(redis=redis.url))
        read, missed = (store.redis.xadd("feed", {FIELD: event}) for event in ("read", "missed"))
        redis.stop()
        chunk = asyncio.run(scenario(read.decode()))
    assert chunk == b"id: %b\ndata: missed\n\n" % missed


def test_a_squad_past_the_limit_is_refused_until_a_match_ends_and_a_flood_is_told_when_to_retry(small):
    def post(events):
        return httpx.post(f"{small.url}/v1/events", json=events)

    first, second = march("line")[0], march("line", match_id="m2")[0]
    (verdict,) = post([first, second]).json()["rejected"]
    assert (verdict["index"], "limits.live_squads" in verdict["reason"]) == (1, True)
    httpx.post(f"{small.url}/v1/matches/m1/end")
    assert post([second]).json()["accepted"] == 1

    assert post([result()] * 2000).status_code == 200
    refused = post([result()])
    assert (refused.status_code, "limits.events_per_second" in refused.json()["reason"]) == (429, True)
    assert int(refused.headers["Retry-After"]) > 1


def test_the_rate_recovers_with_time_and_saves_up_only_a_second():
    rate = RateLimiter(10)
    rate.spend(30, now=100)
    with pytest.raises(HTTPException):
        rate.check(now=101.9)
    rate.check(now=102)


def test_events_that_kafka_refuses_for_size_get_verdicts_and_the_rest_are_accepted(deploy):
    game = deploy()
    for topic in (game.topics.matches, game.topics.ticks):
        game.tools.configure(topic, {"max.message.bytes": "2000"})
    gateway = game.start("gateway")
    gateway.wait()
    ticks, wordy = march("wedge"), result(player_id="wordy", **{f"note{n}": "x" * 200 for n in range(20)})
    crowd = {**ticks[0], "squad_id": "crowd", "units": [{"id": n, "x": n, "z": 0} for n in range(200)]}
    events = [*ticks[:10], crowd, {"score": "lots"}, wordy, *ticks[10:], result()]

    receipt = httpx.post(f"{gateway.url}/v1/events", json=events, timeout=30).json()
    verdicts = {verdict["index"]: "max.message.bytes" in verdict["reason"] for verdict in receipt["rejected"]}
    assert (receipt["accepted"], list(verdicts.items())) == (31, [(10, True), (11, False), (12, True)])
    assert [event["player_id"] for event in game.read(game.topics.matches)] == ["p1"]

    done = squadsense("send", "-", input=as_lines(events), env=game.env)
    assert (b"Sent 31 events" in done.stderr, b"3 rejected" in done.stderr) == (True, True)
