"""Faults drawn at random, in overlapping waves, on three brokers, five workers and a gateway."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from random import Random
from typing import NamedTuple

from chaos.archive import check_archive
from chaos.erasures import Erasures
from chaos.trial import JOBS, Linked, Trial
from chaos.verifier import require
from deploy.local.cluster import Cluster
from deploy.local.deployment import until
from deploy.local.links import CUTS, Cut, Link
from deploy.local.services import Server, Squadsense

WAVE = 10
SPREAD_S = 10  # over which a wave's faults begin
LASTING_S = (0.5, 9)  # so that some outlast a session, and some do not

Harm = Callable[[], AbstractContextManager[object]]


class Fault(NamedTuple):
    begins_s: float
    lasts_s: float
    target: str
    harm: str


def draw(chance: Random, harms: dict[str, list[str]], count: int) -> list[list[Fault]]:
    """Draw waves of faults. `harms` are those that each target can suffer, and it suffers one at most in a wave."""
    return [
        [
            Fault(chance.uniform(0, SPREAD_S), chance.uniform(*LASTING_S), target, chance.choice(harms[target]))
            for target in chance.sample(list(harms), min(WAVE, count - drawn))
        ]
        for drawn in range(0, count, WAVE)
    ]


def storm(trial: Trial, count: int) -> str:
    """After each wave, every process must get back to work. One that has exited is started again."""
    linked = trial.start_linked(*JOBS, *JOBS, "archive", "gateway")
    processes, erasures = [each.process for each in linked], Erasures(trial)
    targets = _targets(trial, linked) | {"a player": {"erased": erasures.of_a_live_player}}
    choices = {target: list(harms) for target, harms in targets.items()}
    choices["Redis"] += ["Redis restored"] * 2  # or a whole run might draw none
    waves = draw(trial.chance, choices, count)
    journal = trial.enter_context((trial.deployment.folder / "faults.log").open("w", buffering=1))
    writing, slowest = threading.Lock(), 0.0

    def inflict(fault: Fault) -> None:
        time.sleep(fault.begins_s)
        with writing:
            journal.write(f"{time.strftime('%T', time.gmtime())} {fault.target}: {fault.harm} {fault.lasts_s:.1f} s\n")
        with targets[fault.target][fault.harm]():
            time.sleep(fault.lasts_s)

    with trial.under_load(processes[-1]), ThreadPoolExecutor(WAVE) as threads:
        trial.wait_for_work(*processes)
        for wave in waves:
            list(threads.map(inflict, wave))
            ended = time.monotonic()
            until(lambda: all([*map(_is_up, processes)]), 120, "every process to be ready")
            trial.wait_for_work(*processes)
            slowest = max(slowest, time.monotonic() - ended)
            trial.watchdog.check()
    harms = Counter(fault.harm for wave in waves for fault in wave)
    verified = f"{trial.verify(relearned='Redis restored' in harms)}; {check_archive(trial)}; {erasures.check()}"
    crashes = [f"{p.name}: {line}" for p in processes for line in p.logged("error") if "traceback" in line]
    require(not crashes, f"{len(crashes)} unexpected errors, such as {crashes[:1]}")
    tally = ", ".join(f"{times} {harm}" for harm, times in harms.most_common())
    return f"{count} faults ({tally}); all at work within {slowest:.0f} s of each wave; {verified}"


def _targets(trial: Trial, linked: Sequence[Linked]) -> dict[str, dict[str, Harm]]:
    """Return what can be done to each target. The brokers are one target, since only one at a time may be lost."""
    cluster = trial.deployment.kafka
    assert isinstance(cluster, Cluster)
    brokers, redis = list(cluster.brokers.values()), trial.deployment.redis
    targets: dict[str, dict[str, Harm]] = {
        "a broker": {
            "broker killed": lambda: _stopped(trial.chance.choice(brokers), 0),
            "broker frozen": lambda: _frozen(trial.chance.choice(brokers)),
        },
        "Redis": {
            "Redis killed": partial(_stopped, redis, 0),
            "Redis frozen": partial(_frozen, redis),
            "Redis full": partial(_full, trial),
            "Redis restored": partial(_restored, trial),
        },
    }
    for process, kafka, store in linked:
        name = process.name.removeprefix(f"{trial.deployment.settings.prefix}-")
        targets[name] = {
            "killed": partial(_stopped, process, 0),
            "stopped": partial(_stopped, process, 10),
            "frozen": partial(_frozen, process),
        }
        for server, link in (("Kafka", kafka), ("Redis", store)):
            targets[f"{name} to {server}"] = {f"links {how}": partial(_cut, link, how) for how in CUTS}
    return targets


def _is_up(process: Squadsense) -> bool:
    process.start()  # a process exits if a server is missing as it starts
    return process.is_ready()


@contextmanager
def _stopped(server: Server, grace_s: float) -> Iterator[None]:
    server.stop(grace_s)
    yield
    server.start()
    if not isinstance(server, Squadsense):
        server.wait()


@contextmanager
def _frozen(server: Server) -> Iterator[None]:
    server.child.suspend()
    yield
    server.child.resume()


@contextmanager
def _full(trial: Trial) -> Iterator[None]:
    trial.redis.config_set("maxmemory", 1)
    yield
    trial.redis.config_set("maxmemory", 0)


@contextmanager
def _restored(trial: Trial) -> Iterator[None]:
    restore = trial.copy_redis()
    yield
    restore()


@contextmanager
def _cut(link: Link, how: Cut) -> Iterator[None]:
    link.cut(how)
    yield
    link.mend()
