import asyncio
import secrets
import socket
import time
from base64 import b64encode
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from email.utils import formatdate

import orjson
import pytest
import standardwebhooks
from aiohttp import web

from deploy.local.deployment import until
from deploy.local.services import Redis, free_port, serving
from squadsense import webhooks
from squadsense.alerts import Rule, clear, fire
from squadsense.cli.status import _check_state
from squadsense.settings import Webhook, load_settings
from squadsense.store import feeds
from squadsense.store.connection import memory_store, open_store
from squadsense.store.erasure import erase_player
from squadsense.store.transaction import Transaction

SECRET = "whsec_" + b64encode(bytes(range(32))).decode()


@pytest.fixture(params=["redis", "embedded"])
def store(request):
    prefix = secrets.token_hex(4)
    if request.param == "embedded":
        return memory_store(prefix)
    return open_store(load_settings(redis=request.getfixturevalue("redis").url, prefix=prefix))


def alert(rule="held", squad="alpha", expires_s=60):
    return fire(rule, Rule(expires_s=expires_s), {"match_id": "m1", "squad_id": squad}, 12.0, "Schön gehalten.")


def raise_alerts(store, *alerts):
    write = Transaction(store)
    for event in alerts:
        feeds.append(write, event, orjson.dumps(event), 0)
    write.commit()


@asynccontextmanager
async def receiver(statuses=(), headers=None, refusals=None):
    """Answers with these statuses and then 204, or by rule from `refusals`.

    Yields its URL, the next alert accepted, and each post's time.
    """
    accepted, statuses, times = asyncio.Queue(), iter(statuses), []

    async def receive(request):
        event = standardwebhooks.Webhook(SECRET).verify(await request.read(), dict(request.headers))
        times.append(time.time())
        status = (refusals or {}).get(event["rule"]) or next(statuses, 204)
        if status == 204 and request.headers["webhook-id"] == event["id"]:
            accepted.put_nowait(event)
        return web.Response(status=status, headers=headers)

    runner = web.ServerRunner(web.Server(receive))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", lambda: asyncio.wait_for(accepted.get(), 30), times
    finally:
        await runner.cleanup()


@asynccontextmanager
async def sender(store, name, url, **options):
    webhook = Webhook(url=url, secret=SECRET, **options)
    task = asyncio.create_task(webhooks.WebhookSender(name, webhook, store.new_async_client(), store.keys).run())
    try:
        yield
    finally:
        task.cancel()


def test_an_alert_is_signed_retried_and_never_overtaken_by_its_clearing(store):
    async def scenario():
        async with receiver([500, 429]) as (url, heard, _), sender(store, "ops", url):
            raise_alerts(store, alert(), clear(alert(), 13))
            return [(await heard())["state"], (await heard())["state"]]

    assert asyncio.run(scenario()) == ["firing", "cleared"]


def test_expired_alerts_and_other_rules_are_not_sent(store):
    async def scenario():
        raise_alerts(store, alert(expires_s=0), alert("other"), clear(alert(), 99))
        async with receiver() as (url, heard, _), sender(store, "ops", url, rules=["held"]):
            return await heard()

    assert asyncio.run(scenario())["ts"] == 99


def test_a_webhook_that_never_answers_holds_up_no_other(store, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_S", 3600)

    async def scenario(dead_url):
        async with receiver() as (url, heard, _), sender(store, "dead", dead_url), sender(store, "ops", url):
            raise_alerts(store, *(alert(squad=f"s{n}") for n in range(100)))
            return {(await heard())["id"] for _ in range(100)}

    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert len(asyncio.run(scenario(f"http://127.0.0.1:{silent.getsockname()[1]}"))) == 100


def test_an_alert_that_a_dead_gateway_had_taken_is_delivered_by_another(store, monkeypatch):
    monkeypatch.setattr(webhooks, "ABANDONED_MS", 0)
    raise_alerts(store, alert())
    store.redis.xgroup_create(store.keys.alerts, "webhook:ops", "0")
    store.redis.xreadgroup("webhook:ops", "dead-gateway", {store.keys.alerts: ">"})

    async def scenario():
        async with receiver() as (url, heard, _), sender(store, "ops", url):
            return await heard()

    assert asyncio.run(scenario())["id"] == alert().id


def test_an_erased_players_alert_is_not_tried_again(store):
    theirs = fire("streak", Rule(), {"match_id": "m1", "player_id": "p1"}, 12.0, "On a streak.")

    async def scenario():
        async with receiver([503], {"Retry-After": "1"}) as (url, heard, times), sender(store, "ops", url):
            raise_alerts(store, theirs)
            await asyncio.to_thread(until, lambda: times)
            erase_player(Transaction(store), "p1")
            raise_alerts(store, alert())
            await asyncio.to_thread(until, lambda: len(times) > 1)
            await asyncio.sleep(0.3)
            return (await heard())["id"], len(times)

    assert asyncio.run(scenario()) == (alert().id, 2)


def test_an_answer_that_trickles_is_given_up(monkeypatch, caplog):
    monkeypatch.setattr(webhooks, "TIMEOUT_S", 0.3)

    async def trickle(_, writer):
        with closing(writer), suppress(ConnectionError):
            for byte in b"HTTP/1.1 200 OK\r\nX-Slow: " + b"a" * 1000:
                writer.write(bytes([byte]))
                await writer.drain()
                await asyncio.sleep(0.05)

    async def scenario():
        server = await asyncio.start_server(trickle, "127.0.0.1", 0)
        url, store = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", memory_store(secrets.token_hex(4))
        raise_alerts(store, alert())
        async with server, sender(store, "ops", url):
            await asyncio.to_thread(until, lambda: "a webhook is failing" in caplog.text, 20)

    asyncio.run(scenario())


@pytest.mark.parametrize("status", [400, 500])
def test_alerts_of_one_kind_that_keep_failing_hold_up_no_others(store, status):
    refused = [alert("refused", f"s{n}", expires_s=600) for n in range(webhooks.FIRST_TRIES + 6)]

    async def scenario():
        async with receiver(refusals={"refused": status}) as (url, heard, _), sender(store, "ops", url):
            raise_alerts(store, *refused, *(clear(each, 13) for each in refused), alert(squad="s0"), alert())
            return {(await heard())["id"] for _ in range(2)}

    assert asyncio.run(scenario()) == {alert(squad="s0").id, alert().id}


def test_a_webhook_that_is_gone_is_switched_off_on_every_gateway_until_one_restarts(store, caplog):
    async def scenario():
        async with receiver([410]) as (url, heard, times), sender(store, "ops", url), sender(store, "ops", url):
            raise_alerts(store, alert())
            await asyncio.to_thread(until, lambda: caplog.text.count("switched off") == 2)
            raise_alerts(store, *(alert(squad=f"s{n}") for n in range(3)))
            await asyncio.sleep(0.3)
            assert len(times) == 1
            assert any("ops answered 410" in f.text and not f.ok for f in _check_state(store, load_settings()))
            async with sender(store, "ops", url):
                return {(await heard())["id"] for _ in range(4)}

    assert len(asyncio.run(scenario())) == 4


@pytest.mark.parametrize(("status", "retry_after"), [(429, None), (503, "1"), (503, "date"), (502, "soon")])
def test_an_overloaded_endpoint_gets_no_alert_at_all_until_its_pause_is_over(status, retry_after):
    async def scenario():
        value = formatdate(time.time() + 2.5, usegmt=True) if retry_after == "date" else retry_after
        store, headers = memory_store(secrets.token_hex(4)), value and {"Retry-After": value}
        async with receiver([status], headers) as (url, heard, times), sender(store, "ops", url):
            raise_alerts(store, alert(), alert("next"))
            await heard()
            return times

    refused, accepted, *_ = asyncio.run(scenario())
    assert accepted - refused >= 1


def test_an_alert_is_sent_once_though_redis_fails_over_before_it_is_acknowledged(tmp_path, monkeypatch):
    monkeypatch.setattr(webhooks, "ABANDONED_MS", 200)
    old, new = (Redis(tmp_path / name, free_port(), ["--repl-diskless-sync-delay", "0"]) for name in ("old", "new"))

    async def scenario():
        async with Relay(old.port) as relay, receiver() as (url, heard, _):
            settings = load_settings(redis=f"redis://127.0.0.1:{relay.port}")
            store = await asyncio.to_thread(open_store, settings)
            client = store.new_async_client()
            await asyncio.gather(*(client.ping() for _ in range(8)))  # idle connections, as a gateway's readers leave
            async with sender(replace(store, new_async_client=lambda: client), "ops", url):
                primary.execute_command("FAILOVER")
                await asyncio.to_thread(until, lambda: primary.info()["master_failover_state"] == "no-failover")
                relay.target = new.port
                raise_alerts(after, alert())
                assert (await heard())["id"] == alert().id
                await asyncio.to_thread(
                    until, lambda: not after.redis.xpending(after.keys.alerts, "webhook:ops")["pending"]
                )
                raise_alerts(after, alert(squad="next"))
                assert (await heard())["id"] == alert(squad="next").id

    with serving(old), serving(new):
        primary, after = open_store(load_settings(redis=old.url)).redis, open_store(load_settings(redis=new.url))
        after.redis.replicaof("127.0.0.1", old.port)
        until(lambda: primary.info().get("slave0", {}).get("state") == "online")
        asyncio.run(scenario())


class Relay:
    """A managed Redis's address: new connections go to the primary of the moment, and old ones stay where they were."""

    def __init__(self, target):
        self.target = target

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _connect(self, requests, client):
        async def pump(source, sink):
            with closing(sink):
                while data := await source.read(2**16):
                    sink.write(data)

        replies, server = await asyncio.open_connection("127.0.0.1", self.target)
        with suppress(ConnectionError, asyncio.CancelledError):
            await asyncio.gather(pump(requests, server), pump(replies, client))
