"""A record, a setting of Kafka's or a key in Redis cannot be used. It must be named, and must hold up nothing else."""

import asyncio
import itertools
import re
import secrets
import time
from contextlib import closing

import orjson
from aiokafka import AIOKafkaProducer
from kafka import KafkaProducer

from chaos.trial import HTTP, JOBS, PLAYERS, TROUBLE, Trial, wait_for_log
from chaos.verifier import require
from deploy.local import traffic
from deploy.local.deployment import until

UNREADABLE = [b"\x00\xff not JSON", None, b"null", b"[" * 900_000, orjson.dumps(["x" * 900_000])]
NOTICE_LIMIT_S = 30


def odd_records(trial: Trial) -> str:
    """Records that are unreadable, huge, wrongly keyed, unkeyed, compressed or transactional."""
    deployment = trial.deployment
    trial.start(*JOBS, "styles")
    with trial.under_load():
        good = asyncio.run(_send_odd_records(trial))
        # Commits can only be seen to pass a transaction's marker once a record has followed it.
        time.sleep(2)
    verified = trial.verify()

    styled = {event["match_id"] for event in trial.outputs() if event["type"] == "style"}
    require(good <= styled and "aborted" not in styled, "an odd result was lost, or an aborted one counted")
    rejected = {event["id"]: event["reason"] for event in deployment.read(trial.topics.rejected)}
    require(len(rejected) == 2 * len(UNREADABLE) and all(rejected.values()), f"{len(rejected)} records were rejected")
    return f"{len(good)} odd results used, {len(rejected)} records rejected; {verified}"


def header_not_utf8(trial: Trial) -> str:
    """A record whose header's name is not UTF-8, between two good ones in one batch."""
    game, topic = trial.game, trial.topics.matches
    before, after = (game.message(result | {"player_id": PLAYERS[0]}) for result in game.results(21)[::20])
    with closing(KafkaProducer(bootstrap_servers=trial.deployment.kafka.address, linger_ms=1000)) as producer:
        producer.send(topic, before.value, before.key)
        receipt = producer.send(topic, b"not an event", before.key, [(_Latin1("caf\xe9"), b"")])
        producer.send(topic, after.value, after.key)
        bad = receipt.get(60)
    game.note(before)
    game.note(after)
    (worker,) = trial.start("styles")
    game.produce(40)
    trial.deployment.drain("styles")

    named = [*worker.logged(*TROUBLE), *(event["source"] for event in trial.deployment.read(trial.topics.rejected))]
    places = [(each.get("partition"), each.get("offset")) for each in named]
    require((bad.partition, bad.offset) in places, f"nothing names partition {bad.partition}, offset {bad.offset}")
    trial.run("state", "rebuild")
    trial.tools.expire(topic)  # the verifier's own client cannot read it either
    return trial.verify()


def erasure_misplaced(trial: Trial) -> str:
    """Erasures are sent to the wrong partitions, and the players' owners then reassign."""
    game, partitions = trial.game, trial.deployment.settings.partitions
    workers = trial.start("styles", "styles", env={"SQUADSENSE_STYLES__REASSIGN_EVERY": "200"})
    game.produce(120)
    trial.deployment.drain("styles")
    homes = {orjson.loads(r.value)["player_id"]: r.partition for r in trial.deployment.records(trial.topics.matches)}
    game.write(
        game.erasure(player_id)._replace(partition=(homes[player_id] + 1 + n % (partitions - 1)) % partitions)
        for n, player_id in enumerate(PLAYERS[:6])
    )
    trial.deployment.drain("styles")
    traffic.Producer(trial.deployment.settings).play(
        traffic.lasting(5, traffic.results(trial.deployment.settings, 200, players=40, seed=trial.seed))
    )
    trial.deployment.drain("styles")
    require(all(worker.metric("reassignment_seconds_count") for worker in workers), "a worker did not reassign")
    return f"6 erasures honoured; {trial.verify()}"


def batch_refused(trial: Trial) -> str:
    """The broker refuses a batch of the gateway's, and one of the worker's, for their size."""
    game, (_, gateway) = trial.game, trial.start("styles", "gateway")
    for topic in (trial.topics.ticks, trial.topics.labels, trial.topics.rejected):
        trial.tools.configure(topic, {"max.message.bytes": "3000"})
    time.sleep(1)

    def post_tick(units: int) -> int:
        squad = [{"id": secrets.token_hex(50), "x": n, "z": 0} for n in range(units)]
        tick = {"match_id": "m", "squad_id": "alpha", "ts": units, "units": squad}
        answer = HTTP.post(f"{gateway.url}/v1/events", json=tick)
        require(answer.status_code < 500, f"a tick of {units} units got {answer.status_code}: {answer.text}")
        return int(answer.json().get("accepted", 0))

    require((post_tick(60), post_tick(3)) == (0, 1), "the large tick must be refused, and the small one accepted")
    game.write([traffic.Message(trial.topics.matches, b"large", secrets.token_bytes(20_000))])  # so is its rejection
    game.post(gateway, 200)  # each style event fits, and a batch of them does not
    trial.tools.expire(trial.topics.ticks)  # no formations worker is running
    return trial.verify()


def session_refused(trial: Trial) -> str:
    """`session_timeout_s` is shorter than the broker allows."""
    trial.game.produce(40)
    worker = trial.launch("styles", {"SQUADSENSE_SESSION_TIMEOUT_S": "3"})
    said = wait_for_log(worker, "session_timeout_s")
    until(lambda: not worker.process or not trial.deployment.lag("styles"), NOTICE_LIMIT_S, "it to recover or exit")
    if not worker.process:
        require(worker.child.wait() == 1, "it exited as if all were well")
        trial.start("styles")
    return f"{said!r}; {trial.verify()}"


def group_forbidden(trial: Trial) -> str:
    """A group's ACL lacks Read: for one worker as it starts, and for another while it runs."""
    groups, (running,) = list(map(trial.deployment.group, JOBS)), trial.start("formations")
    with trial.under_load():
        trial.wait_for_work(running)
        for group in groups:
            trial.tools.allow(group, "DESCRIBE")
        workers = [trial.launch("styles"), running]
        said = [wait_for_log(worker, "ACL|Read|[Aa]uthori[sz]") for worker in workers]
        for group in groups:
            trial.tools.allow(group, "READ")
        time.sleep(3)
        for worker in workers:
            worker.start()  # if it chose to exit
        trial.wait_for_work(*workers)
    return f"{said[0]!r}; {trial.verify()}"


def partitions_added(trial: Trial) -> str:
    """Partitions are added while ticks wait for stopped workers, and then to both input topics under running ones."""
    deployment, (_, *workers) = trial.deployment, trial.start(*JOBS, "formations")
    ticks = list(traffic.lasting(12, traffic.battles(deployment.settings, 48, per_match=2, kind=traffic.RECORDING)))

    def play(start_s: int) -> None:
        traffic.Producer(deployment.settings).play(timed for timed in ticks if start_s <= timed[0] < start_s + 3)

    trial.game.produce(120)
    play(0)
    deployment.drain(*JOBS)
    for worker in workers:
        worker.stop()
    play(3)
    trial.tools.add_partitions(trial.topics.ticks, 5)
    play(6)
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.wait()
    deployment.drain(*JOBS)

    added = time.monotonic()
    for topic in (trial.topics.matches, trial.topics.ticks):
        trial.tools.add_partitions(topic, 8)
    trial.game.produce(120)
    play(9)
    deployment.drain(*JOBS)
    seconds = time.monotonic() - added
    require(seconds < NOTICE_LIMIT_S, f"they were read after {seconds:.0f} s")
    verified = trial.verify()
    late = sum(worker.metric("events_skipped_total", reason="late") for worker in workers)
    require(not late, f"{late:,.0f} ticks were ignored as late")
    return f"read after {seconds:.0f} s; {verified}"


def damaged_player(trial: Trial) -> str:
    """Two stored players are damaged. One plays on, and both are erased."""
    game, damaged, (worker, gateway) = trial.game, PLAYERS[:2], trial.start("styles", "gateway")
    game.produce(60)
    trial.deployment.drain("styles")
    worker.stop()
    for player_id in damaged:
        trial.redis.setrange(trial.key(f"player:{player_id}"), 12, b"damage")
    game.write(game.message(result) for result in game.results(60) if result["player_id"] != damaged[1])
    worker.start()
    wait_for_log(worker, damaged[0])
    trial.deployment.drain("styles")

    for player_id in damaged:
        answer = HTTP.delete(f"{gateway.url}/v1/players/{player_id}")
        require(answer.status_code in (200, 404), f"the erasure got {answer.status_code}: {answer.text}")
        game.note(game.erasure(player_id))
    verified = trial.verify()
    left = [key for player_id in damaged for key in trial.redis.scan_iter(f"*{player_id}*")]
    require(not left, f"the erasures left {left}")
    return verified


def wrong_type(trial: Trial) -> str:
    """A key that each worker must write, late in a batch, holds another type."""
    game, (*workers, gateway) = trial.game, trial.start(*JOBS, "gateway")
    game.produce(20)
    trial.deployment.drain("styles")
    feed = trial.key("feed:match-0").replace("match-0", "match-3")
    alerts = feed.replace("feed:match-3", "alerts")
    trial.redis.set(feed, "not a stream")
    game.produce(80)
    wait_for_log(workers[0], re.escape(feed))
    trial.deployment.drain("styles")
    trial.redis.set(alerts, "not a stream")
    ticks = traffic.battles(trial.deployment.settings, 16, kind=traffic.RECORDING, seed=trial.seed)
    traffic.Producer(trial.deployment.settings).play(traffic.lasting(30, ticks))
    wait_for_log(workers[1], re.escape(alerts))
    verified = trial.verify()

    outputs = trial.outputs()
    for match_id in {event["match_id"] for event in outputs if "match_id" in event}:
        fed = HTTP.get(f"{gateway.url}/v1/matches/{match_id}/events").json()["events"]
        due = {event["id"] for event in outputs if event.get("subject", event).get("match_id") == match_id}
        require(
            sorted(e["id"] for e in fed) == sorted(due), f"the feed of {match_id} has {len(fed)} events, not {len(due)}"
        )
    return verified


class _Latin1(str):
    """A header's name that a Python client will not write as UTF-8."""

    def encode(self, encoding: str = "", errors: str = "") -> bytes:
        return super().encode("latin-1")


async def _send_odd_records(trial: Trial) -> set[str]:
    """Send them, and return the matches of the results that should count. All are one player's, who has one owner."""
    topics, servers = trial.topics, trial.deployment.kafka.address
    good: set[str] = set()

    def result(match_id: str) -> bytes:
        good.add(match_id)
        return orjson.dumps({"match_id": match_id, "player_id": "odd", "ts": 0, "score": 900})

    for codec in ("gzip", "snappy", "lz4", "zstd"):
        async with AIOKafkaProducer(bootstrap_servers=servers, compression_type=codec) as producer:
            for n in range(20):  # a batch that would not shrink is sent plain
                await producer.send(topics.matches, result(f"{codec}-{n}"), b"odd")
    async with AIOKafkaProducer(bootstrap_servers=servers) as producer:
        for topic, value in itertools.product((topics.matches, topics.ticks), UNREADABLE):
            await producer.send_and_wait(topic, value, b"odd")
        for n in range(20):
            await producer.send_and_wait(topics.matches, result(f"unkeyed-{n}"))
            await producer.send_and_wait(topics.matches, result(f"miskeyed-{n}"), f"key-{n}".encode())
        await producer.send_and_wait(topics.ticks, result("on-the-wrong-topic"), b"odd")
    async with AIOKafkaProducer(bootstrap_servers=servers, transactional_id=topics.matches) as producer:
        for match_id in ("committed-1", "aborted", "committed-2"):
            await producer.begin_transaction()
            await producer.send_and_wait(topics.matches, result(match_id), b"odd")
            await (producer.abort_transaction() if match_id == "aborted" else producer.commit_transaction())
    return good - {"aborted"}
