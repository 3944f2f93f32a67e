"""A worker's events for each CPU second, and Redis's CPU for each event, beside the last release and Quix Streams."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from benchmarks.publishing import publish
from benchmarks.system.rig import OURS, QUIX, RELEASE, Contender, Deploy, compete, rig, start
from deploy.local import traffic
from squadsense.settings import Settings

battles = partial(traffic.battles, squads=1000, kind=traffic.RECORDING)
results = partial(traffic.results, per_second=1000, players=500)


def compare(
    deploy: Deploy, job: str, load: Callable[[Settings], Iterator[traffic.Timed]], turn_s: float, *, live: bool = False
) -> dict[str, object]:
    with ExitStack() as stack:
        contenders = {}
        for who in (OURS, RELEASE, QUIX):
            deployment = stack.enter_context(deploy())
            workers = [start(deployment, job, who)]
            contenders[who] = Contender(deployment, job, workers, load(deployment.settings), turn_s, live)
        compete(contenders.values())
    if len({each.events for each in contenders.values()}) > 1:
        raise SystemExit(f"They did not take the same events: {[each.rates for each in contenders.values()]}")
    ours = contenders[OURS]
    return {
        **{who: each.rates for who, each in contenders.items()},
        "speed_against": {who: contenders[who].cpu_s / ours.cpu_s for who in (RELEASE, QUIX)},
        "redis_cpu_against": {RELEASE: ours.redis_cpu_s / contenders[RELEASE].redis_cpu_s},
    }


def main() -> None:
    with rig() as deploy:
        found = {
            "ticks, eight to a record": compare(deploy, "formations", battles, 20),
            "ticks, eight to a record, as they are due": compare(deploy, "formations", battles, 6, live=True),
            "ticks, one to a record": compare(deploy, "formations", partial(battles, packed=False), 5),
            "results": compare(deploy, "styles", results, 10),
        }
    publish("system-throughput", found)


if __name__ == "__main__":
    main()
