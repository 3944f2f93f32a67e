"""Redis runs as a cluster, which loses a primary or moves the prefix's slot."""

import time

from chaos.trial import ALL, Trial, wait_for_log
from chaos.verifier import require
from deploy.local.deployment import variables
from deploy.local.redis_cluster import RedisCluster

STATE_LOST = "lost its state"


def cluster_failover(trial: Trial) -> str:
    """The prefix's primary in a Redis Cluster is killed, and later so is the replica that took over."""
    cluster, prefix = _use_cluster(trial)
    *workers, gateway = trial.start(*ALL)
    began = time.time()
    with trial.under_load(gateway):
        for _ in range(1 if trial.short else 2):
            trial.wait_for_work(*workers)
            dead = cluster.kill_primary(prefix)
            trial.wait_for_work(*workers)
            cluster.restart(dead)
    pause = trial.longest_pause(began)
    # A replica may lack the last writes, so those results are learned again.
    verified = trial.verify(relearned=True)
    _require_state_kept(trial)
    counts, snapshot = trial.counts(), trial.deployment.folder / "styles.snapshot"
    trial.run("state", "export", snapshot)
    trial.run("state", "rebuild", snapshot)
    require(trial.counts() == counts, "a rebuild in the cluster changed the players' counts")
    return f"longest pause {pause:.0f} s; {verified}"


def slot_moved(trial: Trial) -> str:
    """The prefix's slot in a Redis Cluster moves: once with a pause of 10 s half-way, and then twice at full speed."""
    cluster, prefix = _use_cluster(trial)
    *workers, gateway = trial.start(*ALL)
    with trial.under_load(gateway):
        trial.wait_for_work(*workers)
        with cluster.moving_slot(prefix):
            for worker in workers:
                wait_for_log(worker, "being moved")
            findings = trial.findings()
            require(any("being moved" in text for text in findings), f"status did not name the move: {findings}")
            time.sleep(0 if trial.short else 10)
        for _ in range(1 if trial.short else 2):
            trial.wait_for_work(*workers)
            cluster.wait()
            with cluster.moving_slot(prefix):
                pass
        trial.wait_for_work(*workers)
    verified = trial.verify()
    _require_state_kept(trial)
    return verified


def _use_cluster(trial: Trial) -> tuple[RedisCluster, str]:
    """Start a cluster, and point the processes at the one node that is about to lose the prefix."""
    deployment = trial.deployment
    cluster = trial.enter_context(RedisCluster(deployment.folder / "cluster", node_timeout_s=5))
    deployment.env |= variables({"redis": cluster.primary_of(deployment.settings.prefix).url})
    return cluster, deployment.settings.prefix


def _require_state_kept(trial: Trial) -> None:
    findings = trial.findings()
    require(any("a cluster" in text and ok for text, ok in findings.items()), f"status found no cluster: {findings}")
    require(not any(STATE_LOST in text for text in findings), "a worker took the cluster for an empty Redis")
