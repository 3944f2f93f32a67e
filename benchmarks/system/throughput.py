"""Events for each CPU second of a worker, beside Quix Streams, and of two workers beside one."""

from contextlib import ExitStack

from benchmarks.publishing import publish
from benchmarks.system.rig import Contender, Deploy, compete, rig, start
from deploy.local import traffic
from squadsense.broker.topics import RECORDING
from squadsense.store.styles import load_styles

LINE_UP = {"squadsense": (1, False), "Quix Streams": (1, True), "squadsense, two workers": (2, False)}


def ticks(deploy: Deploy, *, packed: bool) -> dict[str, object]:
    with ExitStack() as stack:
        contenders = {}
        for name, (count, peer) in LINE_UP.items():
            deployment = stack.enter_context(deploy())
            load = traffic.battles(deployment.settings, 1000, packed=packed, kind=RECORDING)
            workers = start(deployment, "formations", count, peer=peer)
            contenders[name] = Contender(deployment, "formations", workers, load, 3, 24 if packed else 10)
        compete(contenders.values())
        return {name: contender.rates for name, contender in contenders.items()}


def results(deploy: Deploy) -> dict[str, object]:
    with ExitStack() as stack:
        contenders = {}
        for name, (count, peer) in LINE_UP.items():
            deployment = stack.enter_context(deploy())
            load = traffic.results(deployment.settings, 1000, players=500)
            workers = start(deployment, "styles", count, peer=peer)
            contenders[name] = Contender(deployment, "styles", workers, load, 8, 32)
        compete(contenders.values())
        health = {name: load_styles(each.deployment.settings).health() for name, each in contenders.items()}
        return {
            name: {**contender.rates, "styles": health[name].styles, "rmse": health[name].rmse}
            for name, contender in contenders.items()
        }


def main() -> None:
    with rig() as deploy:
        found = {
            "ticks, ten to a record": ticks(deploy, packed=True),
            "ticks, one to a record": ticks(deploy, packed=False),
            "results": results(deploy),
        }
    publish("system-throughput", found)


if __name__ == "__main__":
    main()
