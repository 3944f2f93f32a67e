"""`squadsense serve`, `worker` and `gateway`: the commands that run until they are stopped."""

from enum import StrEnum
from typing import Annotated

import typer

from squadsense.cli import options
from squadsense.errors import UserError
from squadsense.service import Service, run
from squadsense.settings import Settings
from squadsense.stages import STAGES, WORKERS, stages_for

WorkerName = StrEnum("WorkerName", list(WORKERS))  # type: ignore[misc]


@options.with_settings("host", "port", *options.SERVICES, *options.MODELS, "archive", *options.INPUT)
def serve(settings: Settings) -> None:
    """Run the gateway, the dashboard and the workers in one process.

    It needs no services. Without `--redis` nothing is kept, and without `--kafka` events wait in memory. `--kafka`
    needs `--redis`.
    """
    if settings.given("kafka") and not settings.given("redis"):
        raise UserError("With Kafka but no Redis, events would be used up and nothing kept. Add --redis URL.")
    run(Service(list(stages_for(settings)), gateway=True, embedded=True), settings)


@options.with_settings("host", "metrics_port", *options.SERVICES, *options.MODELS, "archive", *options.INPUT)
def worker(stage: Annotated[WorkerName, typer.Argument(help="Which kind to run.")], settings: Settings) -> None:
    """Run one worker on Kafka and Redis. Start more to share its partitions."""
    run(Service([name for name, each in STAGES.items() if each.worker == stage.value]), settings)


@options.with_settings("host", "port", *options.SERVICES, "model", "archive", *options.INPUT)
def gateway(settings: Settings) -> None:
    """Run the HTTP gateway, the dashboard and the webhooks, on Kafka and Redis."""
    run(Service(gateway=True), settings)
