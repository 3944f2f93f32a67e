"""What the demo prints as it goes."""

import asyncio
from collections.abc import Iterator

import typer

from squadsense.demo.game import ARENAS
from squadsense.runtime.system import System
from squadsense.store.players import read_catalogue
from squadsense.store.squads import live_matches, read_view
from squadsense_models.styles import StyleModel
from squadsense_models.tactics.labels import TACTICS

NARRATE_EVERY_S = 0.5


async def narrate(system: System) -> None:
    """Print what is new since the last look. However fast the game runs, that is a few lines."""
    told: dict[object, str] = {}
    while True:
        news = await asyncio.to_thread(dict, _state_in_words(system))
        for line in (line for fact, line in news.items() if fact not in told):
            typer.echo("".join(filter(str.isprintable, line)))  # a recording's names must not steer the terminal
        told = news
        await asyncio.sleep(NARRATE_EVERY_S)


def _state_in_words(system: System) -> Iterator[tuple[object, str]]:
    """The styles, and the newest matches' labels and alerts: each as a key that lasts while it holds, and a line."""
    store = system.store
    for style in StyleModel(system.settings.styles, read_catalogue(store)[0]).styles():
        yield style.style_id, f"{'style':<12} {style.size:4} players  {style.name}"
    for match_id in live_matches(store, len(ARENAS) + 1):
        placed, battle = read_view(store, match_id)
        alerts = list(battle.alerts) if battle else []
        for live, _ in placed:
            squad, watch = live.squad, live.watch
            name, held = " ".join(filter(None, squad[1:])), battle and battle.held.get(squad[1:])
            labels = [(watch.label, watch.since, live.confidence)]
            labels += [(str(TACTICS[held.tactic]), held.since, held.confidence)] if held and held.tactic else []
            for label, since, confidence in labels:
                yield (squad, label, since), f"{match_id:<12} {since:10.1f} s  {name:<14} {label:<8} {confidence:.0%}"
            alerts += watch.firing.values()
        yield from ((alert.id, f"{match_id:<12} {alert.severity:>12}  {alert.message}") for alert in alerts)
