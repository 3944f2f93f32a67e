"""What every fault is done to: a deployment, a game that feeds it, and a watchdog."""

import random
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import orjson
import redis

from chaos import verifier
from chaos.game import Game
from chaos.verifier import Event, require
from chaos.watchdog import PROGRESS_AT_WORK, Watchdog
from deploy.local import traffic
from deploy.local.deployment import Deployment, until
from deploy.local.links import KafkaLink, Link
from deploy.local.services import Squadsense
from squadsense_models.styles import StyleModel

JOBS = ("styles", "formations")
ALL = (*JOBS, "gateway")
SETTINGS = {"partitions": 4, "idle_s": 3600, "rules": {"formation_held": {"seconds": 5}}}
TROUBLE = ("warning", "error")


class Linked(NamedTuple):
    """A process that reaches each server through a link of its own."""

    process: Squadsense
    kafka: Link
    redis: Link


class Trial(ExitStack):
    """A `short` trial does each fault once or twice, for the test suite."""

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
        """Start the gateway, or the worker of this job, under the watchdog's eye."""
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
        """Launch them, and wait until they are ready."""
        processes = [self.launch(name, env) for name in names]
        for process in processes:
            process.wait()
        return processes

    def start_linked(self, *names: str, env: Mapping[str, str] = {}) -> list[Linked]:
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
        """What a command prints. It must exit with `status`."""
        done = self.deployment.run(*arguments, env=env)
        require(done.returncode == status, f"{' '.join(map(str, arguments))} exited {done.returncode}: {done.stderr}")
        return done.stdout

    def findings(self) -> dict[str, bool]:
        """What `status` says, and whether it holds each thing to be well."""
        done = self.deployment.run("status", "--json")
        require(done.stdout, f"status failed: {done.stderr}")
        return {finding["text"]: finding["ok"] for finding in orjson.loads(done.stdout)["findings"]}

    def key(self, ending: str) -> str:
        """The one key in Redis whose name ends so."""
        (key,) = self.redis.keys(f"*:{ending}")
        return str(key.decode())

    @contextmanager
    def under_load(
        self, gateway: Squadsense | None = None, *, ticks: bool = True, repeats: float = 0.02
    ) -> Iterator[None]:
        """Few players, so that a redelivery soon reaches past their memory of repeats. Ticks are never shed."""
        settings = self.deployment.settings
        streams = [traffic.results(settings, 200, players=40, seed=self.seed, repeats=repeats)]
        if ticks:
            streams.append(traffic.battles(settings, 48, per_match=4, kind=traffic.RECORDING, seed=self.seed))
            streams.append(traffic.fights(settings, seed=self.seed))
        with traffic.playing(settings, *streams), ExitStack() as stack:
            if gateway:
                stack.enter_context(self.game.posting(gateway))
            yield

    def let_work(self, *processes: Squadsense) -> None:
        """Wait until each is in mid-stream, and then for a random moment."""
        for process in processes:
            _wait_for_work(process)
        time.sleep(self.chance.uniform(0, 1))

    def longest_pause(self, since: float) -> float:
        """The most seconds, from that Unix time on, for which a worker sent no label or the gateway took no result."""
        labels = [(orjson.loads(r.value)["type"], r.arrived) for r in self.deployment.records(self.topics.labels)]
        moments = [[at for type_, at in labels if type_ == wanted] for wanted in ("style", "formation")]
        moments.append([record.arrived for record in self.game.accepted])
        recent = ([since, *sorted(at for at in each if at > since)] for each in moments)
        return max(later - earlier for each in recent for earlier, later in pairwise(each))

    def outputs(self) -> list[Event]:
        return self._wiped_outputs + self.deployment.read(self.topics.labels) + self.deployment.read(self.topics.alerts)

    def keep_outputs(self) -> None:
        """For the verifier, before Kafka is wiped."""
        self._wiped_outputs = self.outputs()

    def counts(self) -> dict[str, int]:
        """The matches of each stored player."""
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
        verifier.check_repeats(e for e in outputs if not relearned or "squad_id" in e.get("subject", e))
        inputs = [*self.deployment.records(self.topics.matches), *self.game.accepted]
        if results := verifier.check_announced(inputs, outputs):
            verifier.check_counts(inputs, self.counts())
        changes = verifier.check_continuity(outputs)
        if labels == "exact":
            verifier.check_squads(outputs, self._undisturbed())
        repeats = len(outputs) - len({event["id"] for event in outputs})
        tactics = len({event["id"] for event in outputs if event["type"] == "tactic"})
        return f"{results:,} results, {changes:,} label changes, {tactics:,} of tactics, {repeats:,} repeats"

    def recording(self) -> Path:
        """A file of all that is on the ticks topic."""
        file = self.deployment.folder / "ticks.jsonl"
        file.write_bytes(b"".join(verifier.as_recording(self.deployment.records(self.topics.ticks))))
        return file

    def _undisturbed(self) -> list[Event]:
        file = self.recording()
        return list(map(orjson.loads, self.run("replay", file).splitlines())) if file.stat().st_size else []


def says(process: Squadsense, pattern: str) -> str:
    """Wait for a warning or an error that matches, outside any traceback, and return its cause or message."""

    def matching() -> list[str]:
        lines = (line | {"traceback": ""} for line in process.logged(*TROUBLE))
        return [line.get("cause", line["message"]) for line in lines if re.search(pattern, orjson.dumps(line).decode())]

    return str(until(matching, 60, f"{process.name} to say {pattern}")[0])


def _wait_for_work(process: Squadsense) -> None:
    def done() -> float:
        require(process.process, f"{process.name} exited: {process.logged()[-1:]}")
        return process.metric(*PROGRESS_AT_WORK)

    process.wait()
    before = done()
    until(lambda: done() > before, 90, f"{process.name} to do some work")
