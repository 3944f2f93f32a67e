"""The last release's workers give way to these, under load."""

import time

import msgspec
import orjson

from chaos.trial import JOBS, Trial
from chaos.verifier import require
from deploy.local.deployment import until
from deploy.local.release import release


def upgrade(trial: Trial) -> str:
    """The last release is killed with live squads and unsent outputs, and these workers carry on."""
    old = trial.start_linked(*JOBS, env=release())
    with trial.under_load():
        trial.let_work(*(linked.process for linked in old))
        until(lambda: trial.deployment.read(trial.topics.alerts), 60, "a live alert")
        for linked in old:
            linked.kafka.cut_before(b'"type":"style"' if "styles" in linked.process.name else b'"type":"formation"')
        until(lambda: all(linked.kafka.is_cut for linked in old), 60, "both to have labels to send")
        for linked in old:
            linked.process.stop(grace_s=0)
        unsent = _ids_in_outboxes(trial) - _ids_sent(trial)
        require(len(unsent) >= len(JOBS), "no output was left unsent")

        trial.let_work(*trial.start(*JOBS))
        time.sleep(3 if trial.short else 20)
    verified = trial.verify()

    require(unsent <= _ids_sent(trial), "an output that was stored was never sent")
    return f"{len(unsent)} unsent outputs sent; {verified}"


def upgrade_beside(trial: Trial) -> str:
    """These workers share the partitions with the last release's, hand them back, and then take them all."""
    old = trial.start(*JOBS, env=release())
    with trial.under_load():
        trial.let_work(*old)
        new = trial.start(*JOBS)
        trial.let_work(*new, *old)
        time.sleep(3 if trial.short else 10)
        for worker in new:  # a rollback: the last release must read what these stored
            worker.stop()
        trial.let_work(*old)
        time.sleep(3)
        for worker in new:
            worker.start()
        trial.let_work(*new, *old)
        for worker in old:
            worker.stop()
        trial.let_work(*new)
    errors = [line for worker in (*old, *new) for line in worker.logged("error")]
    require(not errors, f"{len(errors)} errors were logged, such as {errors[:1]}")
    return trial.verify()


def _ids_sent(trial: Trial) -> set[str]:
    return {event["id"] for event in trial.outputs()}


def _ids_in_outboxes(trial: Trial) -> set[str]:
    """Return the ids of the stored labels and alerts. An outbox is a list of (topic, key, value, ...)."""
    stored = [value for job in JOBS for _, value in trial.redis.hscan_iter(trial.key(f"outbox:{job}"))]
    messages = [message for outbox in stored for message in msgspec.msgpack.decode(outbox)]
    topics = trial.topics.labels, trial.topics.alerts
    return {orjson.loads(value)["id"] for topic, _, value, *_ in messages if topic in topics}
