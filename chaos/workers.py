"""Faults in the workers: they are killed, frozen, overloaded, or replaced by a newer release."""

import statistics
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgspec
import orjson

from chaos.trial import ALL, HTTP, JOBS, PLAYERS, Trial
from chaos.verifier import Broken, require
from deploy.local import traffic
from deploy.local.deployment import until
from deploy.local.release import release
from deploy.local.services import Squadsense
from squadsense_models.styles import Catalogue, StyleModel

DRAIN_LIMIT_S = 10
GAP_S = 31
TAKEOVER_LIMIT_S = 5
TAKEOVER_AGE_S = 1
OVERLOAD_SQUADS = 4800
OVERLOAD_EXCESS = 3
OVERLOAD_S = 60
OVERLOAD_AGE_S = 3
OVERLOAD_GROWTH_MB = 200
QUOTA_PERIOD_S = 0.1


def kills(trial: Trial) -> str:
    """SIGKILL of both workers at random moments."""
    workers, rounds = trial.start(*JOBS), 1 if trial.short else 12
    with trial.under_load():
        for _ in range(rounds):
            for worker in trial.chance.sample(workers, len(workers)):
                trial.wait_for_work(worker)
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
        if record.arrived > launched and age < TAKEOVER_AGE_S:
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
            trial.wait_for_work(*new)
            for worker in old:
                worker.child.suspend()
            time.sleep(trial.deployment.settings.session_timeout_s + 3)
            for worker in old:
                worker.child.resume()
            for worker in old:
                trial.wait_for_work(worker)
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
        trial.wait_for_work(*processes[:2])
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


def overload(trial: Trial) -> str:
    """Three times more ticks than the worker can take, for a minute, with results among them on the same topic."""
    deployment, game, (_, worker) = trial.deployment, trial.game, trial.start(*JOBS)
    settings, offered = deployment.settings, OVERLOAD_SQUADS * traffic.HZ
    # The producer and the broker share this machine, and could not outrun a worker that had a whole core of it.
    share = min(offered / OVERLOAD_EXCESS / _measure_capacity(trial, worker), 1)
    memory_mb = [worker.memory_mb]
    ticks = traffic.battles(settings, OVERLOAD_SQUADS, seed=trial.seed)
    with trial.under_load(ticks=False), _limiting_cpu(worker, share), traffic.playing(settings, ticks) as producer:
        until(lambda: worker.metric("events_skipped_total", reason="shed"), OVERLOAD_S, "ticks to be shed")
        game.write(game.message(result)._replace(topic=trial.topics.ticks) for result in game.results(40))
        time.sleep(3)  # for the backlog to go
        settled, taken = time.time(), worker.metric("events_in_total", type="tick")
        while time.time() < producer.started + OVERLOAD_S:
            time.sleep(1)
            memory_mb.append(worker.memory_mb)
        ended, taken = time.time(), worker.metric("events_in_total", type="tick") - taken
    verified = trial.verify(labels="continuous")
    trial.tools.expire(trial.topics.ticks)

    sent = ((record.arrived, orjson.loads(record.value)) for record in deployment.records(trial.topics.labels))
    ages = [
        at - producer.started - traffic.due_at(event["match_id"], event["ts"])
        for at, event in sent
        if event["type"] == "formation" and settled < at < ended
    ]
    require(len(ages) > 100, f"only {len(ages)} labels were sent")
    age, growth = statistics.quantiles(ages, n=100)[-1], max(memory_mb) - memory_mb[0]
    seen = (
        f"on {share:.0%} of a core it took {taken / (ended - settled):,.0f} of {offered:,} ticks a second; labels were "
        f"{age:.1f} s old at p99, the producer at most {producer.late_s:.1f} s late; memory grew by {growth:.0f} MB"
    )
    require(age < OVERLOAD_AGE_S and growth < OVERLOAD_GROWTH_MB, seen)
    return f"{seen}; {verified}"


def long_gap(trial: Trial) -> str:
    """No worker runs for 31 s, as in an upgrade that stops them all, while live ticks keep coming."""
    settings, (worker,) = trial.deployment.settings, trial.start("formations")
    with traffic.playing(settings, traffic.battles(settings, 10, packed=False, seed=trial.seed)):
        trial.wait_for_work(worker)
        worker.stop()
        time.sleep(GAP_S)
        worker.start()
        trial.wait_for_work(worker)
    verified = trial.verify()
    require(not (shed := worker.metric("events_skipped_total", reason="shed")), f"{shed:,.0f} ticks were shed")
    return verified


def upgrade(trial: Trial) -> str:
    """The last release is killed with live squads and unsent outputs, and these workers carry on."""
    old = trial.start_linked(*JOBS, env=release())
    with trial.under_load():
        trial.wait_for_work(*(linked.process for linked in old))
        until(lambda: trial.deployment.read(trial.topics.alerts), 60, "a live alert")
        for linked in old:
            linked.kafka.cut_before(b'"type":"style"' if "styles" in linked.process.name else b'"type":"formation"')
        until(lambda: all(linked.kafka.is_cut for linked in old), 60, "both to have labels to send")
        for linked in old:
            linked.process.stop(grace_s=0)
        unsent = _ids_in_outboxes(trial) - _ids_sent(trial)
        require(len(unsent) >= len(JOBS), "no output was left unsent")

        trial.wait_for_work(*trial.start(*JOBS))
        time.sleep(3 if trial.short else 20)
    verified = trial.verify(labels="continuous")

    require(unsent <= _ids_sent(trial), "an output that was stored was never sent")
    return f"{len(unsent)} unsent outputs sent; {verified}"


def way_back(trial: Trial) -> str:
    """The manual's steps to upgrade from the last release, to go back to it, and to upgrade again, under load."""
    everyone, snapshot, first_archive = (*JOBS, "archive"), trial.deployment.folder / "before.snapshot", trial.archive
    workers = []

    def run_for_a_while(env: Mapping[str, str], erasing: str) -> None:
        workers.extend(running := trial.start(*everyone, env=env))
        trial.game.produce(40)
        trial.game.write([trial.game.erasure(erasing)])
        trial.wait_for_work(*running)
        for worker in running:
            if worker is running[-1]:  # the archive's, since the other release may not read what waits for it
                trial.deployment.drain("history")
            worker.stop()

    with trial.under_load():
        run_for_a_while(release(), PLAYERS[0])
        trial.run("state", "export", snapshot, env=release())
        run_for_a_while({}, PLAYERS[1])
        trial.run("state", "rebuild", snapshot, env=release())
        trial.archive = trial.deployment.folder / "archive-after-going-back"
        run_for_a_while(release(), PLAYERS[2])
        trial.archive = first_archive
        workers += trial.start(*everyone)
        trial.wait_for_work(*workers[-3:])
    errors = [line for worker in workers for line in worker.logged("error")]
    require(not errors, f"{len(errors)} errors were logged, such as {errors[:1]}")
    verified, (gateway,) = trial.verify(labels="continuous", relearned=True), trial.start("gateway")

    found = set(HTTP.get(f"{gateway.url}/dashboard/players?containing=player-0").json()["player_ids"])
    stored = {player_id for player_id in trial.counts() if player_id.startswith("player-0")}
    require(found == stored, f"a search finds {sorted(found)}, where {sorted(stored)} are stored")
    return verified


def _measure_capacity(trial: Trial, worker: Squadsense) -> float:
    """Measure the ticks that the worker takes in a CPU second."""
    before, settings = worker.cpu_s, trial.deployment.settings
    backlog = traffic.battles(settings, 1000, kind=traffic.RECORDING, name="backlog", seed=trial.seed)
    traffic.Producer(settings).play(traffic.lasting(8, backlog))
    trial.deployment.drain("formations")
    return worker.metric("events_in_total", type="tick") / (worker.cpu_s - before)


@contextmanager
def _limiting_cpu(process: Squadsense, share: float) -> Iterator[None]:
    """Let a process run for only a share of each period, as a container's CPU limit does."""
    lifted = threading.Event()

    def throttle() -> None:
        while not lifted.wait(share * QUOTA_PERIOD_S):
            process.child.suspend()
            time.sleep((1 - share) * QUOTA_PERIOD_S)
            process.child.resume()

    with ThreadPoolExecutor(1) as thread:
        throttled = thread.submit(throttle)
        try:
            yield
        finally:
            lifted.set()
    throttled.result()


def _ids_sent(trial: Trial) -> set[str]:
    return {event["id"] for event in trial.outputs()}


def _ids_in_outboxes(trial: Trial) -> set[str]:
    """Return the ids of the stored labels and alerts. An outbox is a list of (topic, key, value, ...)."""
    stored = [value for job in JOBS for _, value in trial.redis.hscan_iter(trial.key(f"outbox:{job}"))]
    messages = [message for outbox in stored for message in msgspec.msgpack.decode(outbox)]
    topics = trial.topics.labels, trial.topics.alerts
    return {orjson.loads(value)["id"] for topic, _, value, *_ in messages if topic in topics}
