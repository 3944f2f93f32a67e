"""The archive worker beside the formations worker on the same ticks, its files' size, and the cost of reading it."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import pyarrow.parquet as pq

from benchmarks.archive.season import write_season
from benchmarks.publishing import publish
from benchmarks.system.rig import WARM_UP_S, play, rig, start
from deploy.local import traffic
from squadsense.archive.reader import ArchivedMatch
from squadsense.archive.schema import TABLES
from squadsense.archive.storage import Archive

SECONDS = 90
MATCHES, SQUADS_A_TEAM = (400, 1000, 4000), 4


def writing(archive: Path) -> dict[str, object]:
    """The workers are drained at the end, so that all their rows are written and counted."""
    with rig() as deploy, deploy(archive=str(archive)) as deployment:
        workers = {job: start(deployment, job) for job in ("formations", "archive")}
        load = traffic.lasting(WARM_UP_S + SECONDS, traffic.battles(deployment.settings, 1000, kind=traffic.RECORDING))
        spent = {job: -worker.cpu_s for job, worker in workers.items()}
        play(deployment, load, time.time())
        deployment.drain("formations", "archive", "history", seconds=600)
        ticks = workers["formations"].metric("events_in_total", type="tick")
        rates = {job: round(ticks / (spent[job] + worker.cpu_s)) for job, worker in workers.items()}
        memory_mb = round(workers["archive"].memory_mb)
    files = list((archive / "positions").rglob("*.parquet"))
    positions = sum(pq.read_metadata(file).num_rows for file in files)
    size = sum(file.stat().st_size for file in files) / positions
    return {"ticks_per_cpu_second": rates, "archive_worker_mb": memory_mb, "bytes_a_position": size}


def reporting(archive: Path, matches: int) -> dict[str, float]:
    write_season(str(archive), matches, squads=SQUADS_A_TEAM)
    command = [sys.executable, "-m", "squadsense", "matches", "report", str(archive), "-o", str(archive / "page.html")]
    started = time.monotonic()
    subprocess.run(command, check=True)
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    return {"seconds": round(time.monotonic() - started, 1), "peak_mb": peak_mb, "open_a_match_ms": opening(archive)}


def opening(archive: Path) -> float:
    """Return the least of several times to read every table of one match."""
    files = Archive(str(archive))
    seconds = repeat(lambda: list(map(ArchivedMatch(files, "m7").rows, TABLES.values())), number=1, repeat=9)
    return round(1000 * min(seconds), 1)


def main() -> None:
    with TemporaryDirectory() as folder:  # the reports come first, since a peak is of all the children so far
        reports = {f"{count:,} matches": reporting(Path(folder, str(count)), count) for count in MATCHES}
        publish("archive-cost", {**writing(Path(folder, "live")), "report": reports})


if __name__ == "__main__":
    main()
