"""Faults in the archive's workers, and the check that each row has landed once."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import duckdb
import psutil
import pyarrow as pa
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
        while not done.wait(5):
            for table in ("formations", "results", "positions"):
                seen = _read(trial.archive, table, latest=True)
                distinct = seen.group_by(seen.column_names, use_threads=False).aggregate([])
                require(len(distinct) == len(seen), f"a reader saw a row of {table} twice")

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
    due = {table: _read(undisturbed, table) for table in COMPARED}
    for table, type_ in (("results", "style"), ("alerts", "alert")):
        ids = {event["id"] for event in outputs if event["type"] == type_ and LEAVER not in str(event)}
        due[table] = pa.table({"id": pa.array(ids, pa.string())})

    def faults() -> Iterator[str]:
        for table in TABLES:
            kept = _read(trial.archive, table)
            for how, rows in (("lacks", _subtract(due[table], kept)), ("has too many of", _subtract(kept, due[table]))):
                yield from (f"{table} {how} {len(rows):,} rows, such as {row}" for row in rows[:1].to_pylist())

    trial.deployment.drain("archive", "history")
    try:
        until(lambda: not any(faults()), 150, "the archive to be written")
    except TimeoutError:
        require(False, "; ".join(faults()))
    return "archived " + ", ".join(f"{len(due[table]):,} {table}" for table in TABLES)


def _read(archive: Path, table: str, *, latest: bool = False) -> pa.Table:
    """Return a table's compared columns, in matches with no erasure. `latest` takes only each file's last row group."""
    columns, parts = COMPARED.get(table, ["id"]), []
    for path in (archive / table).rglob("*.parquet"):
        with path.open("rb") as opened:
            groups = range((file := pq.ParquetFile(opened)).num_row_groups)
            rows = file.read_row_groups(
                groups[-1:] if latest else groups, list({*columns, "match_id"}), use_threads=False
            )
        rows = rows.filter(~pc.starts_with(pc.field("match_id"), LEAVER) | pc.field("match_id").is_null())
        parts.append(rows.select(columns))
    return pa.concat_tables(parts) if parts else pa.table(dict.fromkeys(columns, pa.nulls(0)))


def _subtract(rows: pa.Table, others: pa.Table) -> pa.Table:
    with duckdb.connect(config={"threads": 1}) as sql:
        return sql.from_arrow(rows).except_(sql.from_arrow(others)).to_arrow_table()  # EXCEPT ALL, which counts repeats
