"""A long-running process: its agents, its HTTP server, and how it ends."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import uvicorn
from fastapi import FastAPI
from threadpoolctl import threadpool_limits

from squadsense.agents.launch import launch
from squadsense.errors import UserError
from squadsense.gateway.access import refuse_to_listen_openly
from squadsense.gateway.probes import probes
from squadsense.monitoring.logs import log_as_json
from squadsense.settings import Settings
from squadsense.stages import STAGES, WORKERS
from squadsense.system import System
from squadsense_models.formations import ModelError
from squadsense_models.styles import StateError

log = logging.getLogger(__name__)

FIRST_WORKER_PORT = 9101  # and the next for each further kind of worker
COLLECT_AFTER = 10_000  # new objects: more than a batch makes, and few enough to collect in milliseconds

Companion = Callable[[System, str], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Service:
    """`companion` is run beside the rest, given the system and its URL. The process ends when it returns."""

    stages: Sequence[str] = ()
    gateway: bool = False
    embedded: bool = False
    companion: Companion | None = None
    at_exit: Callable[[], None] | None = None


def run(service: Service, settings: Settings) -> NoReturn:
    """Serve until SIGTERM or SIGINT, then drain and exit 0. Exit 1 at any unexpected error."""
    log_as_json(settings.log_level)
    threadpool_limits(1)  # the matrices are small, and more work is for more workers
    with suppress(ImportError):  # there is none for Windows
        import uvloop

        asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    status = 1
    try:
        asyncio.new_event_loop().run_until_complete(_serve(service, settings))
        status = 0
    except (UserError, StateError, ModelError) as error:
        log.error("%s", error)
    except Exception:
        log.exception("exiting after an unexpected error; what was in hand will be redelivered")
    if service.at_exit:
        with suppress(OSError):
            service.at_exit()
    sys.stdout.flush()
    os._exit(status)  # Faust's threads would keep a failed process alive


async def _serve(service: Service, settings: Settings) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for signal_ in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_, lambda *_: loop.call_soon_threadsafe(stop.set))

    listener = _listen(service, settings)
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    async with launch(settings, service.stages, embedded=service.embedded) as (system, failures):
        if service.embedded and not settings.given("redis"):
            log.warning("running embedded: nothing is kept when this stops. Give --redis URL to keep it")
        work = [stop.wait(), *([service.companion(system, url)] if service.companion else [])]
        if service.gateway:  # a worker starts sooner without these
            from squadsense.gateway.app import gateway_app
            from squadsense.webhooks import Courier

            redis = system.store.new_async_client()
            app = gateway_app(system, redis)
            work += [Courier(*named, redis, system.store.keys.alerts).run() for named in settings.webhooks.items()]
        else:
            app = FastAPI(openapi_url=None)
            app.include_router(probes(system))

        async with _http(app, listener) as serving:
            gc.freeze()  # what start-up made stays, and walking it would hold up a batch
            gc.set_threshold(COLLECT_AFTER)
            log.info("started", extra={"url": url, "workers": service.stages, "gateway": service.gateway})
            tasks: list[asyncio.Future[Any]] = list(map(asyncio.create_task, work))
            ended, _ = await asyncio.wait([*tasks, *failures, serving], return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            for future in ended:
                future.result()
    log.info("stopped")


def _listen(service: Service, settings: Settings) -> socket.socket:
    if service.gateway:
        refuse_to_listen_openly(settings)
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


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the whole process


@asynccontextmanager
async def _http(app: FastAPI, listener: socket.socket) -> AsyncIterator["asyncio.Task[None]"]:
    server = _Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_keep_alive=75))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield serving
    finally:
        server.should_exit = True
        await asyncio.wait([serving], timeout=2)  # requests finish; streams and long polls resume from their cursors
