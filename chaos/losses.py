"""Kafka or Redis loses what it had, or a topic changes shape. Every loss must be reported."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from chaos.trial import JOBS, PLAYERS, Trial
from chaos.verifier import require
from deploy.local.deployment import until
from deploy.local.release import ROOT, release
from deploy.local.services import Kafka


def topic_remade(trial: Trial) -> str:
    """The matches topic is deleted and made again: under a running worker, and then with a backlog for a new one."""
    worker, gateway = trial.start("styles", "gateway")
    trial.game.post(gateway, 120)
    _remake_matches(trial)
    trial.game.post(gateway, 120)
    for backlog in (40, 120):  # shorter than the stored positions, and then longer
        trial.deployment.drain("styles")
        worker.stop()
        _remake_matches(trial)
        trial.game.post(gateway, backlog)
        findings = trial.findings()
        require(f" {backlog} records wait for styles" in " ".join(["", *findings]), f"status says {findings}")
        require(trial.deployment.lag("styles") == backlog, "the group's committed offsets give the wrong lag")
        worker.start()
    return trial.verify()


def kafka_wiped(trial: Trial) -> str:
    """Kafka comes back with an empty disk, while the worker and the gateway run on."""
    kafka, (_, gateway) = trial.deployment.kafka, trial.start("styles", "gateway")
    assert isinstance(kafka, Kafka)
    trial.game.post(gateway, 120)
    trial.deployment.drain("styles")
    trial.keep_outputs()
    kafka.stop(grace_s=0)
    with trial.game.posting(gateway):
        shutil.rmtree(kafka.data)
        kafka.start()
        kafka.wait()
        trial.deployment.create_topics()
    trial.game.post(gateway, 120)
    return trial.verify()


def rebuild_after_remake(trial: Trial) -> str:
    """An export, a new topic, more results and an erasure, and then `state rebuild` from the export."""
    return _rebuild_after_remake(trial, {})


def rebuild_old_snapshot(trial: Trial) -> str:
    """As `rebuild_after_remake`, with an export by the last release."""
    return _rebuild_after_remake(trial, release())


def rebuild_after_repartition(trial: Trial) -> str:
    """Partitions are added as the manual says, and then `state rebuild` is run with and without an older export."""
    (worker,) = trial.start("styles")
    trial.game.produce(60)
    snapshot = _export(trial)
    trial.game.produce(60)
    trial.deployment.drain("styles")
    worker.stop()
    trial.tools.add_partitions(trial.topics.matches, 6)
    worker.start()
    trial.game.produce(120)
    trial.deployment.drain("styles")
    trial.run("state", "rebuild")
    trial.verify()
    trial.run("state", "rebuild", snapshot)
    trial.game.produce(20)
    return trial.verify()


def redis_restored(trial: Trial) -> str:
    """Redis is restored from an older copy: under load, and again when nothing more is sent."""
    workers = trial.start(*JOBS)
    with trial.under_load():
        trial.wait_for_work(*workers)
        time.sleep(2)
        restore = trial.copy_redis()
        time.sleep(6)
        restore()
        trial.wait_for_work(*workers)
    trial.verify(relearned=True)
    counts = trial.counts()
    restore()
    until(lambda: trial.counts() == counts, 60, "the idle worker to catch up")
    return trial.verify(relearned=True)


def redis_emptied(trial: Trial) -> str:
    """Redis is emptied, and the styles are rebuilt from a snapshot and the topic."""
    (worker,) = trial.start("styles")
    trial.game.produce(100)
    snapshot = _export(trial)
    trial.game.write(map(trial.game.erasure, PLAYERS[:5]))
    with trial.under_load(ticks=False, repeats=0):  # an empty Redis cannot know a repeat, and would announce it anew
        trial.wait_for_work(worker)
        trial.redis.flushall()
        until(lambda: "lost its state" in worker.log.read_text(), 60, "the worker to say so")
        require(_complaints(trial, "state rebuild"), "status does not name the fix")
        trial.run("state", "rebuild", snapshot)
        trial.wait_for_work(worker)
    require(not _complaints(trial, "state rebuild"), "the loss is still reported")
    return f"5 erasures honoured; {trial.verify()}"


def retention(trial: Trial) -> str:
    """Retention passes unread results and an erasure: while the worker is cut off, and while it is stopped."""
    game, ((worker, link, _),) = trial.game, trial.start_linked("styles")

    def lose(results: int) -> None:
        game.write([*map(game.message, game.results(results)), game.erasure(PLAYERS[0])], owed=False)
        trial.tools.expire(trial.topics.matches)
        game.produce(40)

    def logged() -> int:
        return sum(line["records"] for line in worker.logged() if line["message"] == "records lost to retention")

    game.produce(60)
    trial.deployment.drain("styles")
    link.cut("closed")
    lose(30)
    link.mend()
    trial.deployment.drain("styles")
    require(logged() == worker.metric("records_lost_total") == 31, f"31 records went, and the log says {logged()}")
    worker.stop()
    lose(50)
    worker.start()
    trial.deployment.drain("styles")
    require(logged() == 82 and worker.metric("records_lost_total") == 51, f"82 went, and the log says {logged()}")
    require(_complaints(trial, "82 records"), f"status says {trial.findings()}")
    rules = (ROOT / "deploy" / "prometheus" / "rules.yml").read_text()
    require("squadsense_records_lost_total" in rules, "no alert rule watches the loss")
    return f"82 lost records reported; {trial.verify()}"


def _remake_matches(trial: Trial) -> None:
    trial.deployment.drain("styles")
    trial.tools.delete_topic(trial.topics.matches)
    trial.deployment.create_topics()


def _export(trial: Trial, env: Mapping[str, str] = {}) -> Path:
    trial.deployment.drain("styles")
    trial.run("state", "export", file := trial.deployment.folder / "styles.snapshot", env=env)
    return file


def _rebuild_after_remake(trial: Trial, exporter: Mapping[str, str]) -> str:
    (worker,) = trial.start("styles", env=exporter)
    trial.game.produce(120)
    snapshot = _export(trial, exporter)
    worker.stop()
    _remake_matches(trial)
    trial.start("styles")
    trial.game.produce(60)
    trial.game.write([trial.game.erasure(PLAYERS[0])])
    trial.deployment.drain("styles")

    done = trial.deployment.run("state", "rebuild", snapshot)
    if not done.returncode:
        return f"rebuilt; {trial.verify()}"
    require("topic" in done.stderr and "Traceback" not in done.stderr, f"no reason was given: {done.stderr}")
    trial.verify()  # a refusal leaves the state as it was
    trial.run("state", "rebuild", "--despite-gap", snapshot)
    return f"refused with the reason, and rebuilt with --despite-gap; {trial.verify()}"


def _complaints(trial: Trial, about: str) -> list[str]:
    return [text for text, ok in trial.findings().items() if about in text and not ok]
