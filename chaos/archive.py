"""Faults in the archive's workers, and the check that each row has landed once."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq

from chaos.trial import JOBS, Trial
from chaos.verifier import LEAVER, require
from deploy.local import traffic
from deploy.local.deployment import until

TABLES = ("matches", "positions", "formations", "tactics", "fights", "combat", "results", "alerts")
ROOM_BYTES = 64 * 1024  # enough for the worker's log
SPELL_COLUMNS = ["match_id", "team", "squad_id", "label", "start_ts", "end_ts", "confidence"]
COMPARED = {
    "matches": ["match_id", "start_ts", "end_ts", "winner"],
    "positions": ["match_id", "team", "squad_id", "unit_id", "ts", "x", "z"],
    "formations": SPELL_COLUMNS,
    "tactics": SPELL_COLUMNS,
    "fights": ["match_id", "fight_id", "phase", "ts", "winner", "came_true"],
    "combat": ["match_id", "ts", "kind", "attacker", "victim"],
}
"""The columns that must equal what `replay --archive` keeps of the same ticks."""


def archive_faults(trial: Trial) -> str:
    """Archive workers are killed, frozen past their session and joined by others. So are those that label."""
    labellers, (archiver,) = trial.start(*JOBS), trial.start("archive")
    with trial.under_load(), reading(trial):
        for _ in range(1 if trial.short else 4):
            for worker in (archiver, trial.chance.choice(labellers), archiver):
                trial.wait_for_work(worker)
                worker.stop(grace_s=0)
                worker.start()
            (other,) = trial.start("archive")
            trial.wait_for_work(archiver, other)
            archiver.child.suspend()
            time.sleep(trial.deployment.settings.session_timeout_s + 3)
            archiver.child.resume()
            trial.wait_for_work(archiver)
            archiver.stop()
            archiver = other
    return f"{trial.verify()}; {check_archive(trial)}"


def archive_full(trial: Trial) -> str:
    """The archive's worker can write no file past a small size, as on a disk that fills, and then it can again."""
    settings, (*_, worker) = trial.deployment.settings, trial.start("formations", "archive")
    unlimited = worker.child.rlimit(psutil.RLIMIT_FSIZE)
    worker.child.rlimit(psutil.RLIMIT_FSIZE, (ROOM_BYTES, unlimited[1]))
    traffic.Producer(settings).play(traffic.lasting(20, traffic.battles(settings, 48, kind=traffic.RECORDING)))
    until(lambda: not worker.passes("healthz"), 240, "/healthz to fail")
    for _ in range(10):  # it must stay so while the worker reads again and again
        figures = [worker.metric(name, worker="archive") for name in ("waiting", "consumer_lag")]
        require(all(figures) and not worker.passes("healthz"), f"its waiting and its lag are {figures}")
        time.sleep(1)
    findings = trial.findings()
    require(any("is waiting. The archive" in text for text in findings), f"status says {findings}")
    require(not any("; 0 records wait for archive" in text for text in findings), f"status says {findings}")
    until(lambda: not any((trial.archive / ".drafts").iterdir()), 10, "the failed drafts to go")

    worker.child.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    until(lambda: worker.passes("healthz") and worker.is_ready(), 30, "the worker to carry on")
    return f"{trial.verify()}; {check_archive(trial)}"


@contextmanager
def reading(trial: Trial) -> Iterator[None]:
    """Read every file again and again, as an analyst might, and require that none is partial or has a row twice."""
    done = threading.Event()

    def read() -> None:
        while not done.wait(2):
            for table in ("formations", "results", "positions"):
                seen = _rows(trial.archive, table, COMPARED.get(table, ["id"]), latest=True)
                require(max(seen.values(), default=1) == 1, f"a reader saw a row of {table} twice")

    with ThreadPoolExecutor(1) as thread:
        read_all = thread.submit(read)
        try:
            yield
        finally:
            done.set()
    read_all.result()


def check_archive(trial: Trial) -> str:
    """Require that the archive comes to hold each row just once. Call `Trial.verify` first."""
    undisturbed, outputs = trial.deployment.folder / "undisturbed", trial.outputs()
    trial.run("replay", trial.recording(), "--archive", undisturbed)
    due = {table: _rows(undisturbed, table, columns) for table, columns in COMPARED.items()}
    for table, type_ in (("results", "style"), ("alerts", "alert")):
        due[table] = Counter(
            {(event["id"],) for event in outputs if event["type"] == type_ and LEAVER not in str(event)}
        )

    def faults() -> Iterator[str]:
        for table in TABLES:
            kept = _rows(trial.archive, table, COMPARED.get(table, ["id"]))
            for how, rows in (("lacks", due[table] - kept), ("has too many of", kept - due[table])):
                yield from (f"{table} {how} {rows.total():,} rows, such as {row}" for row in list(rows)[:1])

    trial.deployment.drain("archive", "history")
    try:
        until(lambda: not any(faults()), 150, "the archive to be written")
    except TimeoutError:
        require(False, "; ".join(faults()))
    return "archived " + ", ".join(f"{due[table].total():,} {table}" for table in TABLES)


def _rows(archive: Path, table: str, columns: list[str], *, latest: bool = False) -> Counter[tuple[Any, ...]]:
    """Count a table's rows by these columns, in matches with no erasure. `latest` takes only each file's last rows."""
    rows: Counter[tuple[Any, ...]] = Counter()
    for path in (archive / table).rglob("*.parquet"):
        with path.open("rb") as file:
            found = pq.ParquetFile(file).read(list({*columns, "match_id"}), use_threads=False)
        found = found.filter(~pc.starts_with(pc.field("match_id"), LEAVER) | pc.field("match_id").is_null())
        found = found.select(columns)
        rows.update(zip(*(column.to_pylist() for column in (found[-5000:] if latest else found).columns), strict=True))
    return rows
