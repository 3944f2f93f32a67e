"""Something in Kafka's settings or Redis's keys stands in the way. It must be said, and must not hold up the rest."""

import re
import secrets
import time

from chaos.game import HTTP, PLAYERS
from chaos.trial import JOBS, Trial, says
from chaos.verifier import require
from deploy.local import traffic
from deploy.local.deployment import until

NOTICE_LIMIT_S = 30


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
    said = says(worker, "session_timeout_s")
    until(lambda: not worker.process or not trial.deployment.lag("styles"), NOTICE_LIMIT_S, "it to recover or exit")
    if not worker.process:
        require(worker.child.wait() == 1, "it exited as if all were well")
        trial.start("styles")
    return f"{said!r}; {trial.verify()}"


def group_forbidden(trial: Trial) -> str:
    """A group's ACL lacks Read: for one worker as it starts, and for another while it runs."""
    groups, (running,) = list(map(trial.deployment.group, JOBS)), trial.start("formations")
    with trial.under_load():
        trial.let_work(running)
        for group in groups:
            trial.tools.allow(group, "DESCRIBE")
        workers = [trial.launch("styles"), running]
        said = [says(worker, "ACL|Read|[Aa]uthori[sz]") for worker in workers]
        for group in groups:
            trial.tools.allow(group, "READ")
        time.sleep(3)
        for worker in workers:
            worker.start()  # if it chose to exit
        trial.let_work(*workers)
    return f"{said[0]!r}; {trial.verify()}"


def partitions_added(trial: Trial) -> str:
    """Partitions are added to both input topics under running workers."""
    deployment = trial.deployment
    trial.start(*JOBS)
    trial.game.produce(120)
    deployment.drain("styles")
    added = time.monotonic()
    for topic in (trial.topics.matches, trial.topics.ticks):
        trial.tools.add_partitions(topic, 6)
    trial.game.produce(120)
    ticks = traffic.battles(deployment.settings, 48, per_match=2, kind=traffic.RECORDING, seed=trial.seed)
    traffic.Producer(deployment.settings).play(traffic.lasting(5, ticks))
    deployment.drain(*JOBS)
    seconds = time.monotonic() - added
    require(seconds < NOTICE_LIMIT_S, f"they were read after {seconds:.0f} s")
    return f"read after {seconds:.0f} s; {trial.verify()}"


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
    says(worker, damaged[0])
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
    says(workers[0], re.escape(feed))
    trial.deployment.drain("styles")
    trial.redis.set(alerts, "not a stream")
    ticks = traffic.battles(trial.deployment.settings, 16, kind=traffic.RECORDING, seed=trial.seed)
    traffic.Producer(trial.deployment.settings).play(traffic.lasting(30, ticks))
    says(workers[1], re.escape(alerts))
    verified = trial.verify()

    outputs = trial.outputs()
    for match_id in {event["match_id"] for event in outputs if "match_id" in event}:
        fed = HTTP.get(f"{gateway.url}/v1/matches/{match_id}/events").json()["events"]
        due = {event["id"] for event in outputs if event.get("subject", event).get("match_id") == match_id}
        require(
            sorted(e["id"] for e in fed) == sorted(due), f"the feed of {match_id} has {len(fed)} events, not {len(due)}"
        )
    return verified
