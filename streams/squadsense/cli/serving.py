"""The commands that run until they are stopped."""

from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from squadsense.cli import options
from squadsense.cli.recordings import read_batches
from squadsense.errors import UserError
from squadsense.settings import load_settings
from squadsense.stages import STAGES, WORKERS, stages_for

WorkerName = StrEnum("WorkerName", list(WORKERS))  # type: ignore[misc]


@options.reads_input
def serve(
    host: options.Host = None,
    port: options.Port = None,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    model: options.Model = None,
    device: options.OnDevice = None,
    tactics: options.Tactics = None,
    tactics_model: options.TacticsModel = None,
    archive: options.Archive = None,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Run the gateway, the dashboard and the workers in one process.

    It needs no services. Without `--redis` nothing is kept, and without `--kafka` events wait in memory. `--kafka`
    needs `--redis`.
    """
    from squadsense.service import Service, run

    settings = load_settings(
        config,
        host=host,
        port=port,
        kafka=kafka,
        redis=redis,
        prefix=prefix,
        model=model,
        device=device,
        tactics=tactics,
        tactics_model=tactics_model,
        archive=archive,
        **reading,
    )
    if settings.given("kafka") and not settings.given("redis"):
        raise UserError("With Kafka but no Redis, events would be used up and nothing kept. Add --redis URL.")
    run(Service(list(stages_for(settings)), gateway=True, embedded=True), settings)


@options.reads_input
def demo(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="A recording to play in place of the simulation.")
    ] = None,
    speed: Annotated[float, typer.Option(min=0.001, help="How many times faster than life to play.")] = 1,
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long, not at Ctrl-C.")] = None,
    host: options.Host = None,
    port: options.Port = None,
    redis: options.Redis = None,
    model: options.Model = None,
    device: options.OnDevice = None,
    tactics: options.Tactics = None,
    tactics_model: options.TacticsModel = None,
    archive: options.Archive = None,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Run `serve` on simulated matches, and show the labels here and on the dashboard."""
    from squadsense.cli.demo import Demo
    from squadsense.service import Service, run

    flags = {"device": device, "tactics": tactics, "tactics_model": tactics_model, "archive": archive}
    settings = load_settings(config, host=host, port=port, redis=redis, model=model, **flags, **reading)
    if settings.given("kafka"):
        raise UserError("The settings name a Kafka, which the demo's matches must not reach. Run it without them.")
    if not settings.given("log_level"):
        settings.log_level = "warning"  # the demo tells its own story
    if not settings.given("tactics"):
        settings.tactics = "on"
    scratch = None if settings.archive else TemporaryDirectory(prefix="squadsense-demo-")
    settings.archive = scratch.name if scratch else settings.archive
    recording = read_batches(files, settings.reader()) if files else None
    items = None if recording is None else (item for batch in recording for _, _, item in batch)
    stages, companion = list(stages_for(settings)), Demo(items, speed, seconds).run
    run(
        Service(stages, gateway=True, embedded=True, companion=companion, at_exit=scratch.cleanup if scratch else None),
        settings,
    )


@options.reads_input
def worker(
    stage: Annotated[WorkerName, typer.Argument(help="Which kind to run.")],
    host: options.Host = None,
    port: Annotated[
        int | None, typer.Option(help="For /metrics and the probes; 9101, 9102 or 9103, by its kind, if free.")
    ] = None,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    model: options.Model = None,
    device: options.OnDevice = None,
    tactics: options.Tactics = None,
    tactics_model: options.TacticsModel = None,
    archive: options.Archive = None,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Run one worker on Kafka and Redis. Start more to share its partitions."""
    from squadsense.service import Service, run

    flags = {"kafka": kafka, "redis": redis, "prefix": prefix, "model": model, "device": device}
    flags |= {"tactics": tactics, "tactics_model": tactics_model, "archive": archive}
    stages = [name for name, its in STAGES.items() if its.worker == stage.value]
    run(Service(stages), load_settings(config, host=host, metrics_port=port, **flags, **reading))


@options.reads_input
def gateway(
    host: options.Host = None,
    port: options.Port = None,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    model: options.Model = None,
    archive: options.Archive = None,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Run the HTTP gateway, the dashboard and the webhooks, on Kafka and Redis."""
    from squadsense.service import Service, run

    flags = {"kafka": kafka, "redis": redis, "prefix": prefix, "model": model, "archive": archive}
    run(Service(gateway=True), load_settings(config, host=host, port=port, **flags, **reading))
