"""Faults in Kafka and Redis."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import cast

import httpx

from chaos.trial import Trial
from chaos.verifier import require
from deploy.local.deployment import Deployment, until
from deploy.local.services import Server, Squadsense
from squadsense.broker.sender import kafka_sender
from squadsense.broker.topics import JOBS
from squadsense.store.reports import lost_at
from squadsense.store.styles import load_styles

RESULT = {"match_id": "during-the-outage", "player_id": "p", "ts": 0, "score": 500}


def kafka_restart(trial: Trial) -> str:
    """Kafka is killed and started again."""
    return _outage(trial, cast(Server, trial.deployment.kafka), "POST", "/v1/events")


def redis_restart(trial: Trial) -> str:
    """Redis is killed and started again."""
    return _outage(trial, trial.deployment.redis, "GET", "/v1/styles")


def redis_full(trial: Trial) -> str:
    """Redis runs out of memory."""
    workers, redis = trial.start(*JOBS), trial.deployment.store.redis
    with trial.under_load():
        trial.let_work(workers[0])
        redis.config_set("maxmemory", redis.info()["used_memory"] + 100_000)
        try:
            until(lambda: workers[0].metric("waiting"), 120, "the styles worker to run out of room")
            time.sleep(1 if trial.short else 15)
        finally:
            redis.config_set("maxmemory", 0)
        _recover(trial, workers)
    return str(trial.verify())


def redis_emptied(trial: Trial) -> str:
    """Redis is emptied, and the styles are rebuilt from a snapshot and the topic."""
    deployment, (worker,) = trial.deployment, trial.start("styles")
    snapshot = str(deployment.folder / "snapshot")
    with trial.under_load(ticks=False, repeats=0):  # an empty Redis cannot know a repeat, and would announce it anew
        until(lambda: len(load_styles(deployment.settings).players) > 10, 120, "some players")
        exported = load_styles(deployment.settings).players
        _run(deployment, "state", "export", snapshot)
        with kafka_sender(deployment.settings) as send:
            send(map(deployment.topics.erasure, list(exported)[:5]))
        trial.let_work(worker)

        deployment.store.redis.flushall()
        until(lambda: lost_at(deployment.store), 60, "the loss to be noticed")
        require("state rebuild" in _run(deployment, "status", "--json", status=1), "status does not name the fix")
        require("lost its state" in worker.log.read_text(), "the worker did not say so")

        _run(deployment, "state", "rebuild", snapshot)
        trial.let_work(worker)
    require(lost_at(deployment.store) is None, "the loss is still reported")
    return f"5 erasures honoured; {trial.verify()}"


def _outage(trial: Trial, server: Server, method: str, path: str) -> str:
    gateway, workers = trial.deployment.start("gateway"), trial.start(*JOBS)
    gateway.wait()
    with trial.under_load():
        trial.let_work(workers[0])
        server.stop(grace_s=0)
        try:
            until(lambda: not any(p.is_ready() for p in (gateway, *workers)), 60, "/readyz to fail")
            answer = httpx.request(method, gateway.url + path, json=RESULT, timeout=30)
            require(answer.status_code == 503 and "retry-after" in answer.headers, f"the gateway answered {answer}")
            time.sleep(0 if trial.short else 45)
        finally:
            server.start()
            server.wait()
        _recover(trial, workers)
        until(lambda: httpx.request(method, gateway.url + path, json=RESULT, timeout=30).is_success, 60, "the gateway")
    return str(trial.verify())


def _recover(trial: Trial, workers: Sequence[Squadsense]) -> None:
    for worker in workers:
        require(worker.process, f"{worker.name} exited instead of waiting")
        trial.let_work(worker)


def _run(deployment: Deployment, *arguments: str, status: int = 0) -> str:
    command = [sys.executable, "-m", "squadsense", *arguments]
    done = subprocess.run(command, env={**os.environ, **deployment.env}, capture_output=True, text=True, timeout=180)
    require(done.returncode == status, f"{' '.join(arguments)} exited with {done.returncode}: {done.stderr}")
    return done.stdout
