"""A worker's events for each CPU second, and Redis's CPU for each event, beside the last release and Quix Streams."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Annotated, NamedTuple

import typer

from benchmarks.publishing import RESULTS, publish
from benchmarks.side_by_side import OURS, RELEASE
from benchmarks.system.rig import QUIX, Contender, Deploy, compete, rig, start
from deploy.local import traffic
from squadsense.settings import Settings


class Case(NamedTuple):
    title: str
    job: str
    load: Callable[[Settings], Iterator[traffic.Timed]]
    turn_s: float
    turns: int = 2
    live: bool = False


battles = partial(traffic.battles, squads=1000, kind=traffic.RECORDING)
CASES = {
    "live": Case("ticks, eight to a record, as they are due", "formations", battles, 6, turns=3, live=True),
    "backlog": Case("ticks, eight to a record", "formations", battles, 20),
    "single": Case("ticks, one to a record", "formations", partial(battles, packed=False), 5),
    "results": Case("results", "styles", partial(traffic.results, per_second=1000, players=500), 10),
}


def compare(deploy: Deploy, case: Case) -> dict[str, object]:
    with ExitStack() as stack:
        contenders = {}
        for who in (OURS, RELEASE, QUIX):
            deployment = stack.enter_context(deploy())
            workers, load = [start(deployment, case.job, who)], case.load(deployment.settings)
            contenders[who] = Contender(deployment, case.job, workers, load, case.turn_s, case.live)
        compete(contenders.values(), case.turns)
    if len({each.events for each in contenders.values()}) > 1:
        raise SystemExit(f"They did not take the same events: {[each.rates for each in contenders.values()]}")
    ours = contenders[OURS]
    return {
        **{who: each.rates for who, each in contenders.items()},
        "speed_against": {who: contenders[who].cpu_s / ours.cpu_s for who in (RELEASE, QUIX)},
        "redis_cpu_against": {RELEASE: ours.redis_cpu_s / contenders[RELEASE].redis_cpu_s},
    }


def main(
    names: Annotated[list[str] | None, typer.Argument(help=f"Only these, of: {', '.join(CASES)}.")] = None,
) -> None:
    """Measure the cases, and keep the earlier figures of any that are left out."""
    if unknown := set(names or ()) - CASES.keys():
        raise typer.BadParameter(f"there is no case called {', '.join(sorted(unknown))}")
    earlier = json.loads((RESULTS / "system-throughput.json").read_text())
    with rig() as deploy:
        found = {CASES[name].title: compare(deploy, CASES[name]) for name in names or CASES}
    publish("system-throughput", {case.title: (earlier | found)[case.title] for case in CASES.values()})


if __name__ == "__main__":
    typer.run(main)
