"""What every fault is done to: a deployment, a game that feeds it, and a watchdog."""

import itertools
import random
import re
import shutil
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import httpx
import orjson
import redis
from kafka import KafkaProducer
from kafka.errors import KafkaError

from chaos import verifier
from chaos.verifier import Event, require
from deploy.local import traffic
from deploy.local.deployment import Deployment, until
from deploy.local.kafka_tools import Record
from deploy.local.links import KafkaLink, Link
from deploy.local.services import Squadsense
from deploy.local.traffic import ERASURE, Message
from squadsense_models.styles import StyleModel

JOBS = ("styles", "formations")
ALL = (*JOBS, "gateway")
SETTINGS = {"partitions": 4, "idle_s": 3600, "rules": {"formation_held": {"seconds": 5}}}
TROUBLE = ("warning", "error")
PLAYERS = [f"player-{n:02}" for n in range(20)]
HTTP = httpx.Client(trust_env=False, timeout=30)
STUCK_S = 60
PROGRESS_AT_WORK = ("events_in_total", "events_accepted_total", "rows_archived_total")
PROGRESS = (*PROGRESS_AT_WORK, "events_skipped_total", "batch_size_sum")  # an archive writes rows once a minute


class Linked(NamedTuple):
    """A process that reaches each server through a link of its own."""

    process: Squadsense
    kafka: Link
    redis: Link


class Trial(ExitStack):
    """One run of one row. A `short` trial does each fault once or twice, for the test suite."""

    def __init__(self, deployment: Deployment, seed: int, *, short: bool) -> None:
        super().__init__()
        self.deployment, self.seed, self.short = deployment, seed, short
        self.topics, self.tools = deployment.topics, deployment.tools
        self.chance = random.Random(seed)
        self.game = Game(deployment)
        self.archive = deployment.folder / "archive"
        self.redis = self.enter_context(redis.Redis.from_url(deployment.redis.url, protocol=2))
        self.watchdog = Watchdog()
        self.callback(self.watchdog.stop)
        self._wiped_outputs: list[Event] = []
        self._launched: dict[str, list[Squadsense]] = defaultdict(list)

    def launch(self, name: str, env: Mapping[str, str] = {}) -> Squadsense:
        """Start the gateway, or the worker of this job, and have the watchdog follow it."""
        if name == "gateway":
            process = self.deployment.start(name, env=env)
            self.watchdog.watch(process, lambda: self.game.is_waiting)
        else:
            archive = ["--archive", str(self.archive)] if name == "archive" else []
            process = self.deployment.start("worker", *archive, name, env=env)
            self.watchdog.watch(process, lambda: self.deployment.lag(name) > 0)
        self._launched[name].append(process)
        return process

    def start(self, *names: str, env: Mapping[str, str] = {}) -> list[Squadsense]:
        """Launch these processes, and wait until they are ready."""
        processes = [self.launch(name, env) for name in names]
        for process in processes:
            process.wait()
        return processes

    def start_linked(self, *names: str, env: Mapping[str, str] = {}) -> list[Linked]:
        """Start these processes, each with links to Kafka and Redis that can be cut."""
        started = []
        for name in names:
            kafka = self.enter_context(KafkaLink(self.deployment.kafka.address))
            store = self.enter_context(Link(self.deployment.redis.address))
            through = {"SQUADSENSE_KAFKA": kafka.address, "SQUADSENSE_REDIS": f"redis://{store.address}"}
            started.append(Linked(self.launch(name, {**env, **through}), kafka, store))
        for linked in started:
            linked.process.wait()
        return started

    def run(self, *arguments: str | Path, status: int = 0, env: Mapping[str, str] = {}) -> str:
        """Run a command, require that it exits with `status`, and return what it printed."""
        done = self.deployment.run(*arguments, env=env)
        require(done.returncode == status, f"{' '.join(map(str, arguments))} exited {done.returncode}: {done.stderr}")
        return done.stdout

    def findings(self) -> dict[str, bool]:
        """Return the text of each finding of `squadsense status`, and whether it is ok."""
        done = self.deployment.run("status", "--json")
        require(done.stdout, f"status failed: {done.stderr}")
        return {finding["text"]: finding["ok"] for finding in orjson.loads(done.stdout)["findings"]}

    def key(self, ending: str) -> str:
        """Return the one key in Redis whose name ends so."""
        (key,) = self.redis.keys(f"*:{ending}")
        return str(key.decode())

    @contextmanager
    def under_load(
        self, gateway: Squadsense | None = None, *, ticks: bool = True, repeats: float = 0.02
    ) -> Iterator[None]:
        """Send results, ticks and fights while the block runs. The ticks are marked as never to be shed.

        There are few players, so that a redelivery soon reaches past their memory of repeats.
        """
        settings = self.deployment.settings
        streams = [traffic.results(settings, 200, players=40, seed=self.seed, repeats=repeats)]
        if ticks:
            streams.append(traffic.battles(settings, 48, per_match=4, kind=traffic.RECORDING, seed=self.seed))
            streams.append(traffic.fights(settings, seed=self.seed))
        with traffic.playing(settings, *streams), ExitStack() as stack:
            if gateway:
                stack.enter_context(self.game.posting(gateway))
            yield

    def copy_redis(self) -> Callable[[], None]:
        """Copy Redis's files. Return a function that kills Redis, and starts it from that copy."""
        server, copy = self.deployment.redis, self.deployment.folder / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        server.child.suspend()
        shutil.copytree(server.data, copy, ignore=shutil.ignore_patterns("temp-*"))
        server.child.resume()

        def restore() -> None:
            server.stop(grace_s=0)
            shutil.rmtree(server.data)
            shutil.copytree(copy, server.data)
            server.start()
            server.wait()

        return restore

    def wait_for_work(self, *processes: Squadsense) -> None:
        """Wait until each process has done some more work, and then for a random moment."""
        for process in processes:
            _wait_for_progress(process)
        time.sleep(self.chance.uniform(0, 1))

    def longest_pause(self, since: float) -> float:
        """Return the most seconds since a Unix time in which a worker sent no label or the gateway took no result."""
        labels = [(orjson.loads(r.value)["type"], r.arrived) for r in self.deployment.records(self.topics.labels)]
        moments = [[at for type_, at in labels if type_ == wanted] for wanted in ("style", "formation")]
        moments.append([record.arrived for record in self.game.accepted])
        recent = ([since, *sorted(at for at in each if at > since)] for each in moments)
        return max(later - earlier for each in recent for earlier, later in pairwise(each))

    def outputs(self) -> list[Event]:
        return self._wiped_outputs + self.deployment.read(self.topics.labels) + self.deployment.read(self.topics.alerts)

    def keep_outputs(self) -> None:
        """Keep the outputs for the verifier, before Kafka is wiped."""
        self._wiped_outputs = self.outputs()

    def counts(self) -> dict[str, int]:
        """Return the number of matches of each stored player."""
        file = self.deployment.folder / "counts.snapshot"
        self.run("state", "export", file)
        return {id_: player.matches for id_, player in StyleModel.load(file).players.items()}

    def verify(self, *, labels: Literal["exact", "continuous"] = "exact", relearned: bool = False) -> str:
        """Raise `Broken` unless the promise held. A job that has work and no worker is given one first.

        Labels can be only `continuous` if ticks were shed or the model changed. Results that were `relearned` after
        their state was lost meet other styles, so their events may differ from the first ones.
        """
        if labels == "exact":  # a match's last tactics wait for its end, which `replay` does not
            unfinished = verifier.open_matches(self.deployment.records(self.topics.ticks))
            self.game.write((traffic.end_of(self.deployment.settings, id_) for id_ in unfinished), owed=False)
        for job in JOBS:
            if self.deployment.lag(job) and not any(worker.process for worker in self._launched[job]):
                self.launch(job)
        self.deployment.drain(*JOBS)
        self.watchdog.check()
        outputs = self.outputs()
        verifier.check_repeats(e for e in outputs if not relearned or verifier.is_about_squads(e))
        inputs = [*self.deployment.records(self.topics.matches), *self.game.accepted]
        if results := verifier.check_announced(inputs, outputs):
            verifier.check_counts(inputs, self.counts())
        changes = verifier.check_continuity(outputs)
        if labels == "exact":
            verifier.check_squads(outputs, self._replay_ticks())
        repeats = len(outputs) - len({event["id"] for event in outputs})
        tactics = len({event["id"] for event in outputs if event["type"] == "tactic"})
        return f"{results:,} results, {changes:,} label changes, {tactics:,} of tactics, {repeats:,} repeats"

    def recording(self) -> Path:
        """Write all that is on the ticks topic to a file, and return its path."""
        file = self.deployment.folder / "ticks.jsonl"
        file.write_bytes(b"".join(verifier.as_recording(self.deployment.records(self.topics.ticks))))
        return file

    def _replay_ticks(self) -> list[Event]:
        file = self.recording()
        return list(map(orjson.loads, self.run("replay", file).splitlines())) if file.stat().st_size else []


def wait_for_log(process: Squadsense, pattern: str) -> str:
    """Wait for a warning or an error that matches, outside any traceback, and return its cause or message."""

    def matching() -> list[str]:
        lines = (line | {"traceback": ""} for line in process.logged(*TROUBLE))
        return [line.get("cause", line["message"]) for line in lines if re.search(pattern, orjson.dumps(line).decode())]

    return str(until(matching, 60, f"{process.name} to say {pattern}")[0])


class Game:
    """A game server that sends numbered results. Each one in `accepted` must count, even if its topic is lost."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._numbers = itertools.count()
        self._unposted: deque[Event] = deque()
        self.accepted: list[Record] = []

    @property
    def is_waiting(self) -> bool:
        """Whether it has results that the gateway has yet to accept."""
        return bool(self._unposted)

    def results(self, count: int) -> list[Event]:
        """Make new results. Every player is in every match."""
        numbers = (divmod(n, len(PLAYERS)) for n in itertools.islice(self._numbers, count))
        return [
            {"match_id": f"match-{match}", "player_id": PLAYERS[n], "ts": match, "score": 500 + 37 * ((n + match) % 11)}
            for match, n in numbers
        ]

    def message(self, result: Event) -> Message:
        return Message(self._deployment.topics.matches, result["player_id"].encode(), orjson.dumps(result))

    def erasure(self, player_id: str) -> Message:
        return self.message({"player_id": player_id})._replace(kind=ERASURE)

    def produce(self, count: int) -> None:
        """Write new results straight to Kafka."""
        self.write(map(self.message, self.results(count)))

    def write(self, messages: Iterable[Message], *, owed: bool = True) -> None:
        """Write messages straight to Kafka. The verifier expects an effect from those that are `owed`."""
        with closing(KafkaProducer(bootstrap_servers=self._deployment.kafka.address.split(","))) as producer:
            sent = [(m, producer.send(m.topic, m.value, m.key, m.headers, m.partition)) for m in messages]
            for message, receipt in sent:
                receipt.get(60)
                if owed:
                    self.note(message)

    def note(self, message: Message) -> None:
        self.accepted.append(Record(0, 0, time.time(), message.value, message.kind))

    def post(self, gateway: Squadsense, count: int) -> None:
        """Post new results in one request, again and again until it is accepted."""
        results = self.results(count)
        self._unposted += results
        until(lambda: self._try_to_post(gateway, results), 90, "the gateway to accept some results")
        self._unposted.clear()

    @contextmanager
    def posting(self, gateway: Squadsense) -> Iterator[None]:
        """Post five results a second, one by one. One that is refused goes to the back of the queue."""
        stop = threading.Event()

        def keep_posting() -> None:
            while not stop.wait(0.2):
                self._unposted += self.results(int(len(self._unposted) < len(PLAYERS)))
                if self._try_to_post(gateway, [self._unposted[0]]):
                    self._unposted.popleft()
                else:
                    self._unposted.rotate(-1)

        with ThreadPoolExecutor(1) as thread:
            posted = thread.submit(keep_posting)
            try:
                yield
            finally:
                stop.set()
        posted.result()
        self.post(gateway, 1)

    def _try_to_post(self, gateway: Squadsense, results: list[Event]) -> bool:
        with suppress(httpx.TransportError):
            answer = HTTP.post(f"{gateway.url}/v1/events", json=results)
            if answer.status_code != 503:
                require(answer.is_success and answer.json()["accepted"] == len(results), f"refused: {answer.text}")
                for result in results:
                    self.note(self.message(result))
                return True
        return False


class Watchdog:
    """Catches a process that is stuck while its probes pass. It follows each through its restarts, until `stop`."""

    def __init__(self, limit_s: float = STUCK_S) -> None:
        self._limit_s = limit_s
        self._stopped = threading.Event()
        self._timer_started: dict[str, float] = {}
        self.stuck: set[str] = set()

    def watch(self, process: Squadsense, has_work: Callable[[], bool]) -> None:
        """Follow a process, on two threads, because asking Kafka whether it has work can take minutes in an outage."""
        self._restart_timer(process)
        threading.Thread(target=self._follow_probes, args=[process], daemon=True).start()
        threading.Thread(target=self._follow_work, args=[process, has_work], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def check(self) -> None:
        stuck = " and ".join(sorted(self.stuck))
        require(not stuck, f"{stuck} had work and made no progress for {self._limit_s:g} s with both probes green")

    def _follow_probes(self, process: Squadsense) -> None:
        last = None
        while not self._stopped.wait(self._limit_s / 30):
            done = _progress_if_probes_pass(process)
            if done is None or done != last:
                last = done
                self._restart_timer(process)
            elif time.monotonic() - self._timer_started[process.name] >= self._limit_s:
                self.stuck.add(process.name)

    def _follow_work(self, process: Squadsense, has_work: Callable[[], bool]) -> None:
        while not self._stopped.wait(self._limit_s / 10):
            if time.monotonic() - self._timer_started[process.name] > self._limit_s / 10 and not _may_have_work(
                has_work
            ):
                self._restart_timer(process)

    def _restart_timer(self, process: Squadsense) -> None:
        self._timer_started[process.name] = time.monotonic()


def _wait_for_progress(process: Squadsense) -> None:
    def done() -> float:
        require(process.process, f"{process.name} exited: {process.logged()[-1:]}")
        return process.metric(*PROGRESS_AT_WORK)

    process.wait()
    before = done()
    until(lambda: done() > before, 90, f"{process.name} to do some work")


def _progress_if_probes_pass(process: Squadsense) -> float | None:
    with suppress(httpx.TransportError):
        if process.passes("healthz") and process.passes("readyz"):
            return process.metric(*PROGRESS)
    return None


def _may_have_work(condition: Callable[[], bool]) -> bool:
    """Assume that there is work if Kafka cannot say, since the probes should then be failing."""
    try:
        return condition()
    except KafkaError:
        return True
