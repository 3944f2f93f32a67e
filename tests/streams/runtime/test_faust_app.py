"""An agent on queues in memory, with a worker that is stuck or has lost Redis."""

import asyncio
import threading
import time

import pytest
import redis
from prometheus_client import REGISTRY

from deploy.local.deployment import until
from squadsense import metrics
from squadsense.errors import Unavailable
from squadsense.records import Message
from squadsense.runtime import faust_app
from squadsense.runtime.faust_app import Agent
from squadsense.runtime.memory import MemoryPublisher, MemorySource
from squadsense.runtime.system import System
from squadsense.store.reports import read_reports
from tests.game import as_lines, result


def test_a_stuck_worker_goes_on_showing_its_lag_and_finishes_its_queue_once_freed(bench, monkeypatch):
    b, freed = bench("styles"), threading.Event()
    process, health = b.worker.process, metrics.HealthState("styles", time.time())
    monkeypatch.setattr(b.worker, "process", lambda *arguments: freed.wait(60) and process(*arguments))
    monkeypatch.setattr(metrics, "STALL_S", 0.1)
    monkeypatch.setattr(faust_app, "DRAIN_S", 0.2)

    def shown():
        gauge = REGISTRY.get_sample_value("squadsense_consumer_lag", {"worker": "styles"})
        return gauge, [(report.lag, report.stalled) for report in read_reports(b.store, time.time())]

    async def scenario():
        source, system = (
            MemorySource(b.topics.matches, 500, 5),
            System(b.settings, b.store, MemoryPublisher(), [health]),
        )
        async with (agent := Agent(b.worker, source, health, system)).running():
            await asyncio.to_thread(until, lambda: b.worker.checkpoints)
            for lag in (1, 2):
                source.append([Message(b.topics.matches, b"p1", as_lines([result(f"m{lag}")]))], time.time())
                await asyncio.to_thread(until, lambda: shown() == (lag, [(lag, True)]), 30)  # noqa: B023
            assert await system.check_health()
            threading.Timer(0.5, freed.set).start()  # slow work is waited for, past the limit for an outage
            await agent.finish(for_good=False)
            assert b.worker.checkpoints[0].announced == 2

    asyncio.run(scenario())


def test_an_agent_gives_up_its_queue_only_when_redis_stays_away(bench, monkeypatch):
    b, health = bench("styles"), metrics.HealthState("styles", time.time())
    monkeypatch.setattr(faust_app, "DRAIN_S", 0.2)

    def fail():
        raise redis.ConnectionError("refused")

    async def scenario():
        source, system = MemorySource(b.topics.matches, 500, 5), System(b.settings, b.store, MemoryPublisher(), [])
        source.append([Message(b.topics.matches, b"p1", as_lines([result("m1")]))], time.time())
        monkeypatch.setattr(b.worker, "stored_checkpoints", fail)
        async with (agent := Agent(b.worker, source, health, system)).running():
            with pytest.raises(Unavailable, match="Redis: refused"):
                await agent.finish(for_good=False)

    asyncio.run(scenario())
