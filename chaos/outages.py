"""Kafka or Redis goes away and comes back with all that it had, or the network to one of them is cut."""

import secrets
import threading
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from operator import attrgetter
from typing import Any

import redis

from chaos.trial import ALL, HTTP, JOBS, TROUBLE, Linked, Trial
from chaos.verifier import require
from deploy.local.cluster import Cluster
from deploy.local.deployment import until, variables
from deploy.local.links import Cut, Link
from deploy.local.services import LOOPBACK, Kafka, Redis, Server, free_port, serving

RECOVERY_LIMIT_S = 30
CUT_S = 12


def kafka_restart(trial: Trial) -> str:
    """Kafka is killed, and started again after 45 s."""
    assert isinstance(trial.deployment.kafka, Kafka)
    return _outage(trial, trial.deployment.kafka, "POST", "/v1/events")


def redis_restart(trial: Trial) -> str:
    """Redis is killed, and started again after 45 s."""
    return _outage(trial, trial.deployment.redis, "GET", "/v1/styles")


def leaders_killed(trial: Trial) -> str:
    """Of three brokers, whose own default is one replica, a partition's leader is killed, three times."""
    cluster, processes, began = trial.deployment.kafka, trial.start(*ALL), time.time()
    assert isinstance(cluster, Cluster)
    with trial.under_load(processes[-1]):
        for topic in (trial.topics.matches, trial.topics.ticks, trial.topics.labels):
            trial.wait_for_work(*processes)
            victim = trial.chance.choice(trial.tools.leaders(topic))
            cluster.brokers[victim].stop(grace_s=0)
            until(lambda: victim not in trial.tools.leaders(topic), 60, "new leaders")  # noqa: B023
            trial.wait_for_work(*processes)
            cluster.brokers[victim].start()
            cluster.wait()
        trial.wait_for_work(*processes)
    return f"longest pause {trial.longest_pause(began):.0f} s; {trial.verify()}"


def broker_down(trial: Trial) -> str:
    """One of two brokers, which has the only copy of its partitions, is stopped for 70 s."""
    for topic in astuple(trial.topics):
        trial.tools.delete_topic(topic)
        trial.tools.create_topic(topic, trial.deployment.settings.partitions, replicas=1)
    cluster, processes = trial.deployment.kafka, trial.start(*ALL)
    assert isinstance(cluster, Cluster)
    with trial.under_load(processes[-1]):
        trial.wait_for_work(*processes)
        cluster.brokers[2].stop()
        time.sleep(70)
        cluster.brokers[2].start()
        cluster.wait()
        trial.wait_for_work(*processes)
    trial.game.post(processes[-1], 100)  # to every partition
    return trial.verify()


def redis_full(trial: Trial) -> str:
    """Redis runs out of memory."""
    workers = trial.start(*JOBS)
    with trial.under_load():
        trial.wait_for_work(*workers)
        memory: Any = trial.redis.info("memory")
        trial.redis.config_set("maxmemory", memory["used_memory"] + 100_000)
        until(lambda: workers[0].metric("waiting"), 120, "the styles worker to run out of room")
        time.sleep(1 if trial.short else 15)
        trial.redis.config_set("maxmemory", 0)
        trial.wait_for_work(*workers)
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
            trial.wait_for_work(*processes[:2])
            time.sleep(40)
    verified = trial.verify()

    alerts = {event["id"] for event in deployment.read(trial.topics.alerts)}
    until(lambda: alerts <= deliveries.keys(), 30, "every alert to reach the webhook")
    again = [id_ for id_, times in deliveries.items() if times > 1]
    require(alerts - before and not again, f"{len(again)} of {len(alerts)} alerts reached the webhook more than once")
    return f"{len(alerts)} alerts, each delivered once; {verified}"


def kafka_closed(trial: Trial) -> str:
    """Every process's connections to Kafka are closed."""
    return _cut_all(trial, attrgetter("kafka"), "closed")


def kafka_silent(trial: Trial) -> str:
    """Every process's connections to Kafka go silent without closing."""
    return _cut_all(trial, attrgetter("kafka"), "silent", must_say=ALL)


def redis_closed(trial: Trial) -> str:
    """Every process's connections to Redis are closed."""
    return _cut_all(trial, attrgetter("redis"), "closed")


def redis_silent(trial: Trial) -> str:
    """Every process's connections to Redis go silent without closing."""
    return _cut_all(trial, attrgetter("redis"), "silent")


def stale_owner(trial: Trial) -> str:
    """A worker is cut off from both servers, and its last write reaches Redis after another has taken over."""
    stale, others = trial.start_linked(*JOBS), trial.start(*JOBS)
    with trial.under_load():
        trial.wait_for_work(*others, *(linked.process for linked in stale))
        for linked in stale:
            linked.redis.cut("delayed")
        time.sleep(1)
        for linked in stale:
            linked.kafka.cut("closed")
        time.sleep(trial.deployment.settings.session_timeout_s + 4)
        trial.wait_for_work(*others)
        for linked in stale:
            linked.redis.mend()
        time.sleep(3)
        for linked in stale:
            linked.kafka.mend()
        trial.wait_for_work(*(linked.process for linked in stale), *others)
    return trial.verify()


def _outage(trial: Trial, server: Server, method: str, path: str) -> str:
    """Kill a server and start it again. Meanwhile the gateway must answer this request with 503.

    No process may ask to be restarted, and without Redis the gateway must stay ready and take events.
    """
    *workers, gateway = trial.start(*ALL)
    (result,) = trial.game.results(1)
    with trial.under_load():
        trial.wait_for_work(*workers)
        server.stop(grace_s=0)
        try:
            waiting = workers if isinstance(server, Redis) else [gateway, *workers]
            until(lambda: not any(process.is_ready() for process in waiting), 60, "/readyz to fail")
            answer = HTTP.request(method, gateway.url + path, json=result)
            require(answer.status_code == 503 and "retry-after" in answer.headers, f"the gateway answered {answer}")
            time.sleep(0 if trial.short else 45)
            require(all(process.passes("healthz") for process in (gateway, *workers)), "/healthz failed")
            if gateway not in waiting:
                require(gateway.is_ready(), "the gateway is not ready, though it has Kafka")
                trial.game.post(gateway, 20)
        finally:
            server.start()
            server.wait()
        trial.wait_for_work(*workers)
        until(lambda: HTTP.request(method, gateway.url + path, json=result).is_success, 60, "the gateway")
    return trial.verify()


@contextmanager
def _webhook() -> Iterator[tuple[str, Counter[str]]]:
    """Serve a webhook, and yield its URL and how often it has had each alert."""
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


def _cut_all(trial: Trial, link_of: Callable[[Linked], Link], how: Cut, must_say: tuple[str, ...] = ()) -> str:
    """Cut first only the connections that are open, and then, for a while, new ones too.

    Workers must log the second. Only those that `must_say` need log the first, which may not hold them up at all.
    """
    linked, recoveries = dict(zip(ALL, trial.start_linked(*ALL), strict=True)), []
    processes = [each.process for each in linked.values()]
    with trial.under_load(linked["gateway"].process):
        trial.wait_for_work(*processes)
        for seconds in (0,) if trial.short else (0, CUT_S):
            cut_at = time.time()
            for each in linked.values():
                link_of(each).cut(how)
            time.sleep(seconds)
            for each in linked.values():
                link_of(each).mend()
            mended_at = time.time()
            for _ in range(3):  # a worker may get through a batch or two before it next needs the dead connection
                trial.wait_for_work(*processes)
                time.sleep(1)
            recoveries.append(trial.longest_pause(mended_at))
            for name in {*must_say, *(JOBS if seconds else ())}:
                require(linked[name].process.logged(*TROUBLE, since=cut_at), f"the {name} process did not say so")
    seen = f"recovered in {' and '.join(f'{seconds:.0f}' for seconds in recoveries)} s"
    verified = trial.verify()
    require(max(recoveries) < RECOVERY_LIMIT_S, seen)
    return f"{seen}; {verified}"
