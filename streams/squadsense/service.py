"""A long-running process: its agents, its HTTP server, and how it ends."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from redis import RedisError
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits

from squadsense import archive
from squadsense.errors import Unavailable, UserError
from squadsense.logs import log_as_json
from squadsense.metrics import ARCHIVE_EXPECTED, HealthState
from squadsense.runtime.admin import ACL_HINT, administer
from squadsense.runtime.consumer import KafkaSource
from squadsense.runtime.memory import MemoryPublisher, MemorySource
from squadsense.runtime.pipeline import keep_freed_memory
from squadsense.runtime.producer import Publisher, kafka_publisher
from squadsense.runtime.system import Source, System
from squadsense.runtime.topics import Topics, group_of
from squadsense.runtime.worker import Worker
from squadsense.settings import Settings
from squadsense.stages import STAGES, WORKERS
from squadsense.stages.base import Stage
from squadsense.store.connection import memory_store, open_store
from squadsense.store.reports import silent_workers
from squadsense.store.transaction import Conflict
from squadsense_models.errors import ModelError, StateError

log = logging.getLogger(__name__)

FIRST_WORKER_PORT = 9101  # and the next for each further kind of worker
COLLECT_AFTER = 10_000  # new objects: more than a batch makes, and few enough to collect in milliseconds
FINISH_S = 180  # enough to work through a full queue in memory

Companion = Callable[[System, str], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Service:
    """What one process runs: an agent for each of `stages`, and perhaps the gateway.

    One that is `embedded` uses Kafka and Redis only if the settings name them. A `companion` runs beside the rest,
    given the system and its URL, and the process ends when it returns.
    """

    stages: Sequence[str] = ()
    gateway: bool = False
    embedded: bool = False
    companion: Companion | None = None
    at_exit: Callable[[], None] | None = None


def run(service: Service, settings: Settings, listener: socket.socket | None = None) -> NoReturn:
    """Serve until SIGTERM or SIGINT, then drain and exit 0. Exit 1 at any unexpected error."""
    log_as_json(settings.log_level)
    with suppress(ImportError):  # there is none for Windows
        import uvloop

        asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    status = 1
    try:
        asyncio.new_event_loop().run_until_complete(_serve(service, settings, listener or listen(service, settings)))
        status = 0
    except (UserError, StateError, ModelError) as error:
        log.error("%s", error)
    except Exception:
        log.exception("exiting after an unexpected error; what was in hand will be redelivered")
    if service.at_exit:
        with suppress(OSError):
            service.at_exit()
    sys.stdout.flush()
    os._exit(status)  # a thread that waits on a dead server would keep the process alive


async def _serve(service: Service, settings: Settings, listener: socket.socket) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for signal_ in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_, lambda *_: loop.call_soon_threadsafe(stop.set))

    url = url_of(listener)
    async with _launch(service, settings) as (system, failures):
        if service.embedded and not settings.given("redis"):
            log.warning("running embedded: nothing is kept when this stops. Give --redis URL to keep it")
        work = [stop.wait(), *([service.companion(system, url)] if service.companion else [])]
        app: ASGIApp
        if service.gateway:  # a worker starts sooner without these
            from squadsense.gateway.app import create_app
            from squadsense.webhooks import WebhookSender

            redis = system.store.new_async_client()
            app = create_app(system, redis)
            work += [WebhookSender(*named, redis, system.store.keys).run() for named in settings.webhooks.items()]
        else:
            app = _worker_routes(system)

        async with _serving_http(app, listener) as serving:
            tune_for_batches()
            log.info("started", extra={"url": url, "workers": service.stages, "gateway": service.gateway})
            tasks: list[asyncio.Future[Any]] = list(map(asyncio.create_task, work))
            ended, _ = await asyncio.wait([*tasks, *failures, serving], return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            for future in ended:
                future.result()
    log.info("stopped")


def tune_for_batches() -> None:
    """Set up threads and memory for a steady run of batches. Call it once everything is loaded."""
    threadpool_limits(1)  # the matrices are small
    gc.freeze()  # what start-up made stays, and walking it would hold up a batch
    gc.set_threshold(COLLECT_AFTER)
    keep_freed_memory()


@asynccontextmanager
async def _launch(service: Service, settings: Settings) -> AsyncIterator[tuple[System, list[asyncio.Future[None]]]]:
    """Connect, and start an agent for each stage. Yield the system, and futures whose failure must end the process."""
    store = memory_store(settings.prefix) if service.embedded and not settings.given("redis") else open_store(settings)
    health = {name: HealthState(name, time.time()) for name in service.stages}
    ARCHIVE_EXPECTED.set(settings.archive is not None)
    classes = {name: STAGES[name].load() for name in service.stages}
    loading = asyncio.ensure_future(asyncio.to_thread(_load_models, classes, settings))

    async with AsyncExitStack() as stack:
        publisher: Publisher
        sources: dict[str, Source] = {}
        failures: list[asyncio.Future[None]] = []
        if service.embedded and not settings.given("kafka"):
            publisher, have_run, with_history = MemoryPublisher(), set[str](), "history" in service.stages
            for name in service.stages:
                sources[name] = queue = MemorySource(*_input_of(name, settings), settings.gather_ms)
                publisher.sources.append(queue)
        else:
            have_run, with_history = await asyncio.to_thread(_prepare_topics, service.stages, settings)
            publisher = await stack.enter_async_context(kafka_publisher(settings, with_history=with_history))
            failures.append(publisher.task)
            for name in service.stages:
                sources[name] = consumer = KafkaSource(settings, name, *_input_of(name, settings), health[name].name)
                await consumer.start(loading, partial(silent_workers, store, name))

        system = System(settings, store, publisher, list(health.values()))
        if service.stages:  # a gateway starts sooner without Faust
            from squadsense.runtime.faust_app import Agent
        agents = []
        for name, stage in (await loading).items():
            worker = Worker(stage, store, settings, has_run=name in have_run, keeps_history=with_history)
            agents.append(Agent(worker, sources[name], health[name], system))
            failures.append(await stack.enter_async_context(agents[-1].running()))
        yield system, failures
        try:
            async with asyncio.timeout(FINISH_S):
                for agent in agents if isinstance(publisher, MemoryPublisher) else ():  # their queues die with them
                    await agent.finish(for_good=not settings.given("redis"))
                if service.embedded and settings.archive:  # no worker may come after it
                    await asyncio.to_thread(archive.erasure.sweep, archive.storage.Archive(settings.archive))
        except (TimeoutError, Conflict, RedisError, Unavailable, UserError) as cause:
            log.warning("stopping before all that was sent has been processed", extra={"cause": repr(cause)})


def _load_models(classes: Mapping[str, type[Stage]], settings: Settings) -> dict[str, Stage]:
    stages = {name: make(settings) for name, make in classes.items()}
    for stage in stages.values():
        stage.warm_up()
    return stages


def _input_of(stage: str, settings: Settings) -> tuple[str, int]:
    """Return the topic that a stage reads, and the most records that it takes in a batch."""
    return Topics.under(settings.prefix).named(STAGES[stage].topic), STAGES[stage].load().batch_records


def _prepare_topics(stages: Sequence[str], settings: Settings) -> tuple[set[str], bool]:
    """Create the missing topics. Return the stages that have run before, and whether to write the history topic."""
    with administer(settings) as admin:
        admin.create_topics()
        admin.shorten_segments()
        have_run = {name for name in stages if any(admin.committed(group_of(settings.prefix, name)).values())}
        with_history = bool(stages) and admin.has_history()
    if "history" in stages and not with_history:
        topic = Topics.under(settings.prefix).history
        raise UserError(f"The archive needs the topic {topic}, which this user can neither see nor make. {ACL_HINT}")
    return have_run, with_history


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def listen(service: Service, settings: Settings) -> socket.socket:
    if service.gateway:
        from squadsense.gateway.auth import require_keys_beyond_loopback

        require_keys_beyond_loopback(settings)
        ports = [settings.port]
    elif settings.metrics_port is None:
        usual = FIRST_WORKER_PORT + WORKERS.index(STAGES[service.stages[0]].worker)
        ports = [usual, 0]  # a second worker on the machine takes any free port
    else:
        ports = [settings.metrics_port]
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    for port in ports:
        try:
            listener = socket.create_server((settings.host, port), family=family, backlog=2048)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        else:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise UserError(f"Cannot listen on {settings.host}:{ports[0]} ({cause}). Choose another with --host or --port.")


def _worker_routes(system: System) -> Router:
    """Serve the same probes and metrics as the gateway, without the quarter of a second that FastAPI takes to load."""

    async def probe(check: Callable[[], Awaitable[list[str]]], _: object) -> Response:
        problems = await check()
        return JSONResponse({"ok": not problems, "problems": problems}, 503 if problems else 200)

    return Router(
        [
            Route("/healthz", partial(probe, system.check_health)),
            Route("/readyz", partial(probe, system.check_readiness)),
            Route("/metrics", lambda _: Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)),
        ]
    )


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the whole process


@asynccontextmanager
async def _serving_http(app: ASGIApp, listener: socket.socket) -> AsyncIterator[asyncio.Task[None]]:
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_keep_alive=75)
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield serving
    finally:
        server.should_exit = True
        await asyncio.wait([serving], timeout=2)  # requests finish; streams and long polls resume from their cursors
