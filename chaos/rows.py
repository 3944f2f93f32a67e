"""The table of faults, and how its rows are run."""

import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from chaos import archive, erasures, inputs, losses, outages, redis_cluster, workers
from chaos.trial import SETTINGS, Trial
from deploy.local.cluster import Cluster
from deploy.local.deployment import Deployment
from deploy.local.services import Kafka, Redis, free_port, serving

# It allows everything to everyone, until a row gives a group an ACL.
AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}

Brokers = Callable[[Path], AbstractContextManager[Kafka | Cluster]]


def one_broker(folder: Path) -> AbstractContextManager[Kafka]:
    return serving(Kafka(folder, free_port(), AUTHORIZER))


two_brokers = partial(Cluster, brokers=2)
three_brokers = partial(Cluster, brokers=3)


class Row(NamedTuple):
    """One row of the table. `fault` raises `Broken` if a promise fails, and otherwise returns what it saw.

    Rows share one broker unless they name their own `brokers`. One that measures speed runs `alone`.
    """

    fault: Callable[[Trial], str]
    brokers: Brokers | None = None
    settings: Mapping[str, object] = {}
    alone: bool = False


THREE_PARTITIONS = {"partitions": 3}

# The longest come first, so that no lane is left with one at the end.
ROWS = {
    row.fault.__name__: row
    for row in (
        Row(workers.kills),
        Row(archive.archive_faults),
        Row(archive.archive_full),
        Row(erasures.erased_and_restored),
        Row(outages.leaders_killed, three_brokers),
        Row(outages.broker_down, two_brokers),
        Row(outages.kafka_silent),
        Row(outages.kafka_restart, one_broker),
        Row(outages.redis_restart),
        Row(workers.rebalances),
        Row(outages.redis_failover),
        Row(redis_cluster.cluster_failover),
        Row(redis_cluster.slot_moved),
        Row(workers.long_gap),
        Row(workers.upgrade),
        Row(workers.way_back),
        Row(outages.kafka_closed),
        Row(outages.redis_silent),
        Row(outages.redis_closed),
        Row(outages.stale_owner),
        Row(losses.redis_restored),
        Row(losses.kafka_wiped, one_broker),
        Row(losses.topic_remade),
        Row(losses.retention),
        Row(losses.rebuild_after_remake),
        Row(losses.rebuild_old_snapshot),
        Row(losses.rebuild_after_repartition, settings=THREE_PARTITIONS),
        Row(losses.redis_emptied),
        Row(outages.redis_full),
        Row(workers.death_in_reassignment),
        Row(workers.sigterm),
        Row(inputs.group_forbidden),
        Row(inputs.partitions_added, settings=THREE_PARTITIONS),
        Row(inputs.wrong_type),
        Row(inputs.damaged_player),
        Row(inputs.batch_refused),
        Row(inputs.session_refused),
        Row(inputs.odd_records),
        Row(inputs.erasure_misplaced),
        Row(inputs.header_not_utf8),
        Row(workers.planted_loss),
        Row(workers.takeover, settings={"partitions": 6, "session_timeout_s": 10}, alone=True),
        Row(workers.overload, settings={"partitions": 6}, alone=True),
    )
}


class Run(NamedTuple):
    name: str
    row: Row
    seed: int = 0
    short: bool = False


class Outcome(NamedTuple):
    """How a run went. `error` is None if everything held, and the logs are in `folder`."""

    seen: str
    error: Exception | None
    seconds: float
    folder: Path


@contextmanager
def running(runs: Sequence[Run], folder: Path, lanes: int) -> Iterator[list[Future[Outcome]]]:
    """Do `lanes` runs at a time, since most of a run is waiting, and yield a future for each one's outcome."""
    with ExitStack() as stack:
        needs_shared = not all(run.row.brokers for run in runs)
        shared = stack.enter_context(one_broker(folder)) if needs_shared else None
        side_by_side, in_turn = ThreadPoolExecutor(lanes), ThreadPoolExecutor(1)
        for pool in (in_turn, side_by_side):
            stack.callback(pool.shutdown, cancel_futures=True)
        perform = partial(_perform, root=folder, shared=shared)
        together = {n: side_by_side.submit(perform, run) for n, run in enumerate(runs) if not run.row.alone}
        in_turn.submit(wait, together.values())
        yield [together.get(n) or in_turn.submit(perform, run) for n, run in enumerate(runs)]


def _perform(run: Run, root: Path, shared: Kafka | None) -> Outcome:
    folder, began = root / f"{run.name}-{run.seed}", time.monotonic()
    try:
        with ExitStack() as stack:
            kafka = stack.enter_context(run.row.brokers(folder)) if run.row.brokers else shared
            assert kafka
            redis = stack.enter_context(serving(Redis(folder, free_port())))
            deployment = stack.enter_context(Deployment(folder, kafka, redis, **{**SETTINGS, **run.row.settings}))
            trial = stack.enter_context(Trial(deployment, run.seed, short=run.short))
            try:
                seen = run.row.fault(trial)
            finally:
                trial.watchdog.check()  # a stuck process is the cause of whatever else went wrong
    except Exception as error:
        (folder / "error.txt").write_text("".join(traceback.format_exception(error)))
        return Outcome(f"{type(error).__name__}: {error}", error, time.monotonic() - began, folder)
    return Outcome(seen, None, time.monotonic() - began, folder)
