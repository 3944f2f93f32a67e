"""The whole system on loopback: `python -m deploy.local.stack up` and `down`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from deploy.local.services import LOOPBACK, CannotStart, Daemon, Kafka, Redis, Server, Squadsense

FOLDER = Path(__file__).parents[2] / ".local" / "stack"
PORTS = {"kafka": 9092, "redis": 6379, "styles": 9101, "formations": 9102, "archive": 9103, "gateway": 8080}


def up(folder: Path) -> None:
    port = {name: int(os.environ.get(f"{name.upper()}_PORT", default)) for name, default in PORTS.items()}
    kafka, redis = Kafka(folder, port["kafka"]), Redis(folder, port["redis"])
    env = {"SQUADSENSE_KAFKA": kafka.address, "SQUADSENSE_REDIS": redis.url}
    env["SQUADSENSE_ARCHIVE"] = os.environ.get("SQUADSENSE_ARCHIVE", str(folder / "archive"))
    workers = [Squadsense(folder, job, port[job], ["worker", job], env) for job in ("styles", "formations", "archive")]
    gateway = Squadsense(folder, "gateway", port["gateway"], ["gateway"], env)
    stages: list[Sequence[Server]] = [[redis, kafka], [*workers, gateway]]
    for stage in stages:
        for server in stage:
            server.start()
        for server in stage:
            server.wait()
            print(f"{server.name:<11} ready on {LOOPBACK}:{server.port}", flush=True)
    print(f"The dashboard is at {gateway.url}, and logs and data are in {folder}. `make down` stops it all.")


def down(folder: Path) -> None:
    for name in reversed(PORTS):
        daemon = Daemon(folder, name)
        if daemon.process:
            daemon.stop()
            print(f"{name:<11} stopped", flush=True)


if __name__ == "__main__":
    try:
        {"up": up, "down": down}[sys.argv[1]](Path(os.environ.get("STACK_DIR", FOLDER)).absolute())
    except CannotStart as error:
        sys.exit(f"{error}\n`make down` stops what did start.")
