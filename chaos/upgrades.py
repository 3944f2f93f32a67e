"""The last release's workers give way to these, under load."""

import time

import msgspec
import orjson

from chaos.trial import JOBS, Trial, says
from chaos.verifier import require
from deploy.local.deployment import until
from deploy.local.release import release
from deploy.local.services import Squadsense


def upgrade(trial: Trial) -> str:
    """The last release is killed with live squads and unsent outputs. These workers carry on, and it is refused."""
    old = trial.start_linked(*JOBS, env=release())
    with trial.under_load():
        trial.let_work(*(linked.process for linked in old))
        until(lambda: trial.deployment.read(trial.topics.alerts), 60, "a live alert")
        for linked in old:
            linked.kafka.cut_before(trial.topics.labels.encode())
        until(lambda: all(linked.kafka.is_cut for linked in old), 60, "both to have labels to send")
        for linked in old:
            linked.process.stop(grace_s=0)
        unsent = _outboxes(trial) - _sent(trial)
        require(len(unsent) >= len(JOBS), "no output was left unsent")

        trial.let_work(*trial.start(*JOBS))
        said = [_refusal(trial.launch(job, release())) for job in JOBS]
        time.sleep(3 if trial.short else 20)
    verified = trial.verify(labels="continuous")

    require(unsent <= _sent(trial), "an output that was stored was never sent")
    return f"{len(unsent)} unsent outputs sent; {said[0]!r}; {verified}"


def upgrade_beside(trial: Trial) -> str:
    """These workers are started while the last release's still run. They say so, and wait until those are stopped."""
    old = trial.start(*JOBS, env=release())
    with trial.under_load():
        trial.let_work(*old)
        new = [trial.launch(job) for job in JOBS]
        said = [says(worker, "older release") for worker in new]
        trial.let_work(*old)
        require(not any(worker.is_ready() for worker in new), "a worker that is waiting says that it is ready")
        for worker in old:
            worker.stop()
        trial.let_work(*new)
    return f"{said[0]!r}; {trial.verify(labels='continuous')}"


def _sent(trial: Trial) -> set[str]:
    """The last release rejects combat events, so those count too."""
    return {event["id"] for event in trial.outputs() + trial.deployment.read(trial.topics.rejected)}


def _outboxes(trial: Trial) -> set[str]:
    """The ids in the outboxes of format 1: for each partition, a list of (topic, key, value, ...)."""
    stored = [value for job in JOBS for _, value in trial.redis.hscan_iter(trial.key(f"outbox:{job}"))]
    return {orjson.loads(message[2])["id"] for messages in stored for message in msgspec.msgpack.decode(messages)}


def _refusal(worker: Squadsense) -> str:
    status, errors = worker.child.wait(60), worker.logged("error")
    require(status == 1 and errors and "Upgrade" in errors[0]["message"], f"an old worker exited {status}: {errors}")
    return str(errors[0]["message"])
