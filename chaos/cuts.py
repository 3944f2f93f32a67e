"""The servers are well, but the network between a process and one of them is not."""

import time
from collections.abc import Callable
from operator import attrgetter

from chaos.trial import ALL, JOBS, TROUBLE, Linked, Trial
from chaos.verifier import require
from deploy.local.links import Cut, Link

RECOVERY_LIMIT_S = 30
CUT_S = 12


def kafka_closed(trial: Trial) -> str:
    """Every process's connections to Kafka are closed."""
    return _cut_all(trial, attrgetter("kafka"), "closed")


def kafka_silent(trial: Trial) -> str:
    """Every process's connections to Kafka go silent without closing."""
    return _cut_all(trial, attrgetter("kafka"), "silent", must_say=ALL)


def redis_closed(trial: Trial) -> str:
    """Every process's connections to Redis are closed."""
    return _cut_all(trial, attrgetter("redis"), "closed")


def redis_silent(trial: Trial) -> str:
    """Every process's connections to Redis go silent without closing."""
    return _cut_all(trial, attrgetter("redis"), "silent")


def stale_owner(trial: Trial) -> str:
    """A worker is cut off from both servers, and its last write reaches Redis after another has taken over."""
    stale, others = trial.start_linked(*JOBS), trial.start(*JOBS)
    with trial.under_load():
        trial.let_work(*others, *(linked.process for linked in stale))
        for linked in stale:
            linked.redis.cut("delayed")
        time.sleep(1)
        for linked in stale:
            linked.kafka.cut("closed")
        time.sleep(trial.deployment.settings.session_timeout_s + 4)
        trial.let_work(*others)
        for linked in stale:
            linked.redis.mend()
        time.sleep(3)
        for linked in stale:
            linked.kafka.mend()
        trial.let_work(*(linked.process for linked in stale), *others)
    return trial.verify()


def _cut_all(trial: Trial, link_of: Callable[[Linked], Link], how: Cut, must_say: tuple[str, ...] = ()) -> str:
    """First only the connections that are open, and then, for a while, new ones too.

    Workers must log the second. Only those that `must_say` need log the first, which may not hold them up at all.
    """
    linked, recoveries = dict(zip(ALL, trial.start_linked(*ALL), strict=True)), []
    processes = [each.process for each in linked.values()]
    with trial.under_load(linked["gateway"].process):
        trial.let_work(*processes)
        for seconds in (0,) if trial.short else (0, CUT_S):
            cut_at = time.time()
            for each in linked.values():
                link_of(each).cut(how)
            time.sleep(seconds)
            for each in linked.values():
                link_of(each).mend()
            mended_at = time.time()
            for _ in range(3):  # a worker may get through a batch or two before it next needs the dead connection
                trial.let_work(*processes)
                time.sleep(1)
            recoveries.append(trial.longest_pause(mended_at))
            for name in {*must_say, *(JOBS if seconds else ())}:
                require(linked[name].process.logged(*TROUBLE, since=cut_at), f"the {name} process did not say so")
    seen = f"recovered in {' and '.join(f'{seconds:.0f}' for seconds in recoveries)} s"
    verified = trial.verify()
    require(max(recoveries) < RECOVERY_LIMIT_S, seen)
    return f"{seen}; {verified}"
