"""Putting agents together and starting them."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from squadsense.agents.agent import Agent
from squadsense.agents.kafka import KafkaSource
from squadsense.agents.memory import MemoryPublisher, MemorySource
from squadsense.agents.source import Source
from squadsense.broker.admin import administer
from squadsense.broker.connection import RIGHTS
from squadsense.broker.publisher import Publisher, kafka_publisher
from squadsense.broker.topics import Topics, group_of
from squadsense.engine.worker import Worker
from squadsense.errors import UserError
from squadsense.monitoring.vitals import Vitals
from squadsense.settings import Settings
from squadsense.stages import STAGES
from squadsense.store.connection import memory_store, open_store
from squadsense.store.reports import silent_workers
from squadsense.system import System


@asynccontextmanager
async def launch(
    settings: Settings, stages: Sequence[str], *, embedded: bool = False
) -> AsyncIterator[tuple[System, list["asyncio.Future[None]"]]]:
    """Connect, and start an agent for each stage. A failure of any must end the process.

    Embedded, Kafka and Redis are used only if the settings name them.
    """
    store = memory_store(settings.prefix) if embedded and not settings.given("redis") else open_store(settings)
    async with AsyncExitStack() as stack:
        datadir = stack.enter_context(tempfile.TemporaryDirectory())  # Faust insists on one, and leaves it empty
        publisher: Publisher
        if embedded and not settings.given("kafka"):
            publisher, begun, with_history = MemoryPublisher(), set(), "history" in stages
        else:
            with administer(settings) as admin:
                admin.create_topics()
                begun = {name for name in stages if any(admin.committed(group_of(settings.prefix, name)).values())}
                with_history = bool(stages) and admin.has_history()
            if "history" in stages and not with_history:
                topic = Topics.under(settings.prefix).history
                raise UserError(
                    f"The archive needs the topic {topic}, which this user can neither see nor make. {RIGHTS}"
                )
            publisher = await stack.enter_async_context(kafka_publisher(settings, with_history=with_history))

        agents, every_vitals = [], []
        for name in stages:
            worker = Worker(STAGES[name](settings), store, settings, has_run=name in begun, tells_history=with_history)
            worker.stage.warm_up()
            vitals, about = Vitals(name, time.time()), (name, worker.topic, worker.stage.batch_records, datadir)
            source: Source
            if isinstance(publisher, MemoryPublisher):
                source = MemorySource(*about)
                publisher.sources.append((worker.topic, source))
            else:
                source = KafkaSource(settings, *about, vitals.name, partial(silent_workers, store))
            agents.append(Agent(worker, vitals, source, publisher, store))
            every_vitals.append(vitals)
        failures = [await stack.enter_async_context(agent.running()) for agent in agents]
        yield System(settings, store, publisher, every_vitals), failures
