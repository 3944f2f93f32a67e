import asyncio
import secrets
import socket
from base64 import b64encode
from contextlib import asynccontextmanager

import orjson
import pytest
import standardwebhooks
from aiohttp import web

from squadsense import webhooks
from squadsense.alerts.lifecycle import clear, fire
from squadsense.alerts.rules import Rule
from squadsense.settings import Webhook, load_settings
from squadsense.store import feeds
from squadsense.store.connection import memory_store, open_store
from squadsense.store.write import Write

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
    write = Write(store)
    for event in alerts:
        feeds.append(write, event, orjson.dumps(event))
    write.commit()


@asynccontextmanager
async def receiver(statuses=()):
    """Answers with these statuses and then 204. Yields its URL and a queue of the alerts that it accepted."""
    accepted, statuses = asyncio.Queue(), iter(statuses)

    async def receive(request):
        event = standardwebhooks.Webhook(SECRET).verify(await request.read(), dict(request.headers))
        status = next(statuses, 204)
        if status == 204 and request.headers["webhook-id"] == event["id"]:
            accepted.put_nowait(event)
        return web.Response(status=status)

    runner = web.ServerRunner(web.Server(receive))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", lambda: asyncio.wait_for(accepted.get(), 30)
    finally:
        await runner.cleanup()


@asynccontextmanager
async def courier(store, name, url, **options):
    webhook = Webhook(url=url, secret=SECRET, **options)
    task = asyncio.create_task(webhooks.Courier(name, webhook, store.new_async_client(), store.keys.alerts).run())
    try:
        yield
    finally:
        task.cancel()


def test_an_alert_is_signed_retried_and_never_overtaken_by_its_clearing(store):
    async def scenario():
        async with receiver([500, 429]) as (url, heard), courier(store, "ops", url):
            raise_alerts(store, alert(), clear(alert(), 13))
            return [(await heard())["state"], (await heard())["state"]]

    assert asyncio.run(scenario()) == ["firing", "cleared"]


def test_expired_alerts_and_other_rules_are_not_sent(store):
    async def scenario():
        raise_alerts(store, alert(expires_s=0), alert("other"), clear(alert(), 99))
        async with receiver() as (url, heard), courier(store, "ops", url, rules=["held"]):
            return await heard()

    assert asyncio.run(scenario())["ts"] == 99


def test_a_webhook_that_never_answers_holds_up_no_other(store, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_S", 3600)

    async def scenario(dead_url):
        async with receiver() as (url, heard), courier(store, "dead", dead_url), courier(store, "ops", url):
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
        async with receiver() as (url, heard), courier(store, "ops", url):
            return await heard()

    assert asyncio.run(scenario())["id"] == alert().id
