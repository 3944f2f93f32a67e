"""Faults in what is sent."""

import asyncio
import itertools
import time
from contextlib import closing

import orjson
from aiokafka import AIOKafkaProducer
from kafka import KafkaProducer

from chaos.game import PLAYERS
from chaos.trial import JOBS, TROUBLE, Trial
from chaos.verifier import require
from deploy.local import traffic

UNREADABLE = [b"\x00\xff not JSON", None, b"null", b"[" * 900_000, orjson.dumps(["x" * 900_000])]


class _Latin1(str):
    """A header's name that a Python client will not write as UTF-8."""

    def encode(self, encoding: str = "", errors: str = "") -> bytes:
        return super().encode("latin-1")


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


async def _send_odd_records(trial: Trial) -> set[str]:
    """Returns the matches of the results that should count. They are all one player's, to tempt a second writer."""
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
