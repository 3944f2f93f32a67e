"""Faults in the workers."""

import time

import orjson

from chaos.trial import ALL, JOBS, Trial
from chaos.verifier import Broken, require
from deploy.local import traffic
from deploy.local.deployment import until
from squadsense_models.styles import Catalogue, StyleModel

DRAIN_LIMIT_S = 10
TAKEOVER_LIMIT_S = 5
FRESH_S = 1


def kills(trial: Trial) -> str:
    """SIGKILL of both workers at random moments."""
    workers, rounds = trial.start(*JOBS), 1 if trial.short else 12
    with trial.under_load():
        for _ in range(rounds):
            for worker in trial.chance.sample(workers, len(workers)):
                trial.let_work(worker)
                worker.stop(grace_s=0)
                worker.start()
    return f"{rounds * len(workers)} kills; {trial.verify()}"


def takeover(trial: Trial) -> str:
    """SIGKILL of a worker with 1,000 live squads, and a new owner started at once."""
    deployment, (worker,) = trial.deployment, trial.start("formations")
    with traffic.playing(deployment.settings, traffic.battles(deployment.settings, 1000, seed=trial.seed)) as producer:
        time.sleep(trial.chance.uniform(6, 11))
        worker.stop(grace_s=0)
        launched = time.time()
        trial.launch("formations").wait()
        ready = time.time()
        time.sleep(2 * TAKEOVER_LIMIT_S)

    # A match's labels are on the same partition as its ticks, so this waits for the last partition to catch up.
    fresh_at: dict[int, float] = {}
    for record in deployment.records(trial.topics.labels):
        label = orjson.loads(record.value)
        age = record.arrived - producer.started - traffic.due_at(label["match_id"], label["ts"])
        if record.arrived > launched and age < FRESH_S:
            fresh_at.setdefault(record.partition, record.arrived)
    require(len(fresh_at) == deployment.settings.partitions, f"only partitions {list(fresh_at)} had fresh labels")
    seconds = max(fresh_at.values()) - launched
    seen = f"fresh labels {seconds:.1f} s after the command, of which {ready - launched:.1f} s until it was ready"
    verified = trial.verify(labels="continuous")
    require(seconds < TAKEOVER_LIMIT_S, seen)
    return f"{seen}; {verified}"


def rebalances(trial: Trial) -> str:
    """Workers added and removed, and one of each kind frozen past its session."""
    old = trial.start(*JOBS)
    with trial.under_load():
        for _ in range(1 if trial.short else 3):
            new = trial.start(*JOBS)
            trial.let_work(*new)
            for worker in old:
                worker.child.suspend()
            time.sleep(trial.deployment.settings.session_timeout_s + 3)
            for worker in old:
                worker.child.resume()
            for worker in old:
                trial.let_work(worker)
                worker.stop()
            old = new
    return trial.verify()


def death_in_reassignment(trial: Trial) -> str:
    """A styles worker dies with new centres on their way to Redis."""
    seen: dict[int, bytes] = {}

    def reassignments() -> int:
        """Each reading must be a whole catalogue, and the same one whenever it has the same revision."""
        stored = trial.redis.get(key)
        assert isinstance(stored, bytes)
        catalogue = Catalogue.from_bytes(stored)
        require(seen.setdefault(catalogue.revision, stored) == stored, "one revision had two sets of centres")
        return StyleModel(catalogue=catalogue).health().reassignments

    doomed, _ = trial.start_linked("styles", "styles", env={"SQUADSENSE_STYLES__REASSIGN_EVERY": "500"})
    with trial.under_load(ticks=False):
        until(lambda: trial.redis.keys("*:catalogue"), 120, "a catalogue")
        key = trial.key("catalogue")
        until(reassignments, 120, "a reassignment")
        doomed.redis.cut_before(StyleModel().catalogue.to_bytes()[:4])  # what every catalogue begins with
        until(lambda: reassignments() and doomed.redis.is_cut, 120, "the worker to reassign")
        doomed.process.stop(grace_s=0)
        at_death = reassignments()
        until(lambda: reassignments() > at_death, 120, "the other worker to reassign")
    return f"{len(seen)} whole catalogues read; {trial.verify()}"


def sigterm(trial: Trial) -> str:
    """SIGTERM under load."""
    processes, slowest = trial.start(*ALL), 0.0
    with trial.under_load():
        trial.let_work(*processes[:2])
        for process in processes:
            signalled = time.monotonic()
            process.child.terminate()
            status = process.child.wait(DRAIN_LIMIT_S)
            slowest = max(slowest, time.monotonic() - signalled)
            require(status == 0 and '"stopped"' in process.log.read_text(), f"{process.name} exited with {status}")
    return f"exit 0 within {slowest:.1f} s; {trial.verify()}"


def planted_loss(trial: Trial) -> str:
    """Results are skipped on purpose, and the verifier must notice."""
    trial.game.produce(3)
    trial.tools.skip_to_end(trial.deployment.group("styles"), trial.topics.matches)
    trial.game.produce(40)
    try:
        trial.verify()
    except Broken as caught:
        require("3 of 43 results have no style event" in str(caught), f"the verifier saw something else: {caught}")
        return f"caught: {caught}"
    raise Broken("the verifier missed the loss")
