"""Kafka or Redis goes away, and comes back with all that it had."""

import secrets
import threading
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import redis

from chaos.game import HTTP
from chaos.trial import ALL, JOBS, Trial
from chaos.verifier import require
from deploy.local.cluster import Cluster
from deploy.local.deployment import until, variables
from deploy.local.links import Link
from deploy.local.services import LOOPBACK, Kafka, Redis, Server, free_port, serving


def kafka_restart(trial: Trial) -> str:
    """Kafka is killed, and started again after 45 s."""
    assert isinstance(trial.deployment.kafka, Kafka)
    return _outage(trial, trial.deployment.kafka, "POST", "/v1/events")


def redis_restart(trial: Trial) -> str:
    """Redis is killed, and started again after 45 s."""
    return _outage(trial, trial.deployment.redis, "GET", "/v1/styles")


def leaders_killed(trial: Trial) -> str:
    """Of three brokers at replication 3, a partition's leader is killed, three times."""
    cluster, processes, began = trial.deployment.kafka, trial.start(*ALL), time.time()
    assert isinstance(cluster, Cluster)
    with trial.under_load(processes[-1]):
        for topic in (trial.topics.matches, trial.topics.ticks, trial.topics.labels):
            trial.let_work(*processes)
            victim = trial.chance.choice(trial.tools.leaders(topic))
            cluster.brokers[victim].stop(grace_s=0)
            until(lambda: victim not in trial.tools.leaders(topic), 60, "new leaders")  # noqa: B023
            trial.let_work(*processes)
            cluster.brokers[victim].start()
            cluster.wait()
        trial.let_work(*processes)
    return f"longest pause {trial.longest_pause(began):.0f} s; {trial.verify()}"


def broker_down(trial: Trial) -> str:
    """One of two brokers, which has the only copy of its partitions, is stopped for 70 s."""
    cluster, processes = trial.deployment.kafka, trial.start(*ALL)
    assert isinstance(cluster, Cluster)
    with trial.under_load(processes[-1]):
        trial.let_work(*processes)
        cluster.brokers[2].stop()
        time.sleep(70)
        cluster.brokers[2].start()
        cluster.wait()
        trial.let_work(*processes)
    trial.game.post(processes[-1], 100)  # to every partition
    return trial.verify()


def redis_full(trial: Trial) -> str:
    """Redis runs out of memory."""
    workers = trial.start(*JOBS)
    with trial.under_load():
        trial.let_work(*workers)
        memory: Any = trial.redis.info("memory")
        trial.redis.config_set("maxmemory", memory["used_memory"] + 100_000)
        until(lambda: workers[0].metric("waiting"), 120, "the styles worker to run out of room")
        time.sleep(1 if trial.short else 15)
        trial.redis.config_set("maxmemory", 0)
        trial.let_work(*workers)
    return trial.verify()


def redis_failover(trial: Trial) -> str:
    """Redis hands over to a replica with FAILOVER, and its name moves there, while alerts go to a webhook."""
    deployment = trial.deployment
    replica = trial.enter_context(serving(Redis(deployment.folder / "replica", free_port())))
    name = trial.enter_context(Link(deployment.redis.address))
    url, deliveries = trial.enter_context(_webhook())
    secret = "whsec_" + b64encode(secrets.token_bytes(32)).decode()
    deployment.env |= variables({"redis": f"redis://{name.address}", "webhooks": {"w": {"url": url, "secret": secret}}})
    trial.redis.config_set("repl-diskless-sync-delay", 0)
    with redis.Redis.from_url(replica.url) as follower:
        follower.replicaof(LOOPBACK, deployment.redis.port)
        processes = trial.start(*ALL)
        with trial.under_load():
            until(lambda: deliveries, 60, "an alert")
            trial.redis.execute_command("FAILOVER")
            until(lambda: follower.execute_command("ROLE")[0] == b"master", 30, "the replica to take over")
            name.redirect(replica.port)
            before = set(deliveries)
            trial.let_work(*processes[:2])
            time.sleep(40)
    verified = trial.verify()

    alerts = {event["id"] for event in deployment.read(trial.topics.alerts)}
    until(lambda: alerts <= deliveries.keys(), 30, "every alert to reach the webhook")
    again = [id_ for id_, times in deliveries.items() if times > 1]
    require(alerts - before and not again, f"{len(again)} of {len(alerts)} alerts reached the webhook more than once")
    return f"{len(alerts)} alerts, each delivered once; {verified}"


def _outage(trial: Trial, server: Server, method: str, path: str) -> str:
    *workers, gateway = trial.start(*ALL)
    (result,) = trial.game.results(1)
    with trial.under_load():
        trial.let_work(*workers)
        server.stop(grace_s=0)
        try:
            until(lambda: not any(p.is_ready() for p in (gateway, *workers)), 60, "/readyz to fail")
            answer = HTTP.request(method, gateway.url + path, json=result)
            require(answer.status_code == 503 and "retry-after" in answer.headers, f"the gateway answered {answer}")
            time.sleep(0 if trial.short else 45)
        finally:
            server.start()
            server.wait()
        trial.let_work(*workers)
        until(lambda: HTTP.request(method, gateway.url + path, json=result).is_success, 60, "the gateway")
    return trial.verify()


@contextmanager
def _webhook() -> Iterator[tuple[str, Counter[str]]]:
    """Its URL, and how often it has had each alert."""
    deliveries: Counter[str] = Counter()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            deliveries[self.headers["webhook-id"]] += 1
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer((LOOPBACK, 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}", deliveries
        finally:
            server.shutdown()
