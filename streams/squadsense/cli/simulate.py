"""`squadsense simulate`: write synthetic events, with the true labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Annotated

import typer

from squadsense.cli.options import OutFile
from squadsense.cli.recordings import open_output, show_progress, stderr
from squadsense.errors import UserError
from squadsense.events import encode
from squadsense_models.events.schema import EndEvent, Event, as_game_event
from squadsense_models.formations import simulate_match
from squadsense_models.records import Combat
from squadsense_models.styles import MatchResult, simulate_results
from squadsense_models.tactics.simulate import TEAMS, Telemetry, simulate_fight
from squadsense_models.ticks import Tick

BATCH_SIZE = 1000
_RESULTS, _TICKS = "Results", "Ticks"
PAPER_SIZE = {"players": 1221, "results": 515_605}


def simulate(
    out: OutFile = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same events.")] = 0,
    results: Annotated[int, typer.Option(min=0, help="Match results.", rich_help_panel=_RESULTS)] = 20_000,
    players: Annotated[int, typer.Option(min=1, help="Players.", rich_help_panel=_RESULTS)] = 200,
    styles: Annotated[int, typer.Option(min=0, help="Planted styles.", rich_help_panel=_RESULTS)] = 12,
    paper: Annotated[
        bool,
        typer.Option("--paper", help="The paper's size: 515,605 results of 1,221 players.", rich_help_panel=_RESULTS),
    ] = False,
    matches: Annotated[int, typer.Option(min=0, help="Matches with ticks.", rich_help_panel=_TICKS)] = 1,
    squads: Annotated[int, typer.Option(min=1, help="Squads in each.", rich_help_panel=_TICKS)] = 4,
    units: Annotated[
        int | None, typer.Option(min=1, max=256, help="Units in a squad; 5 to 9 if not given.", rich_help_panel=_TICKS)
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="A match's length.", rich_help_panel=_TICKS)] = 120,
    hz: Annotated[float, typer.Option(min=0.02, max=240, help="Ticks a second.", rich_help_panel=_TICKS)] = 10,
    fights: Annotated[
        int, typer.Option(min=0, help="More matches, each with a fight and its combat events.", rich_help_panel=_TICKS)
    ] = 0,
) -> None:
    """Write synthetic results and ticks as JSON Lines, with the truth.

    A tick has its `label`, except while its squad re-forms. A result has its `true_style`, and its `true_kind` of
    player: single, hybrid or switcher. In a fight, a tick has its `tactic` and `phase` unless they are in doubt.
    The team that scores more, or in a fight loses fewer, wins.
    """
    size = PAPER_SIZE if paper else {"players": players, "results": results}
    ticks = (
        simulate_match(
            f"sim{seed}-{n + 1}", squads=squads, units=units, seconds=seconds, hz=hz, seed=seed * 100_003 + n
        )
        for n in range(matches)
    )
    fight_events = (
        as_match(simulate_fight(f"sim{seed}-fight-{n + 1}", seed * 100_003 + n, Telemetry(hz))) for n in range(fights)
    )
    events = chain(_simulate_results(**size, styles=styles, seed=seed), *ticks, chain.from_iterable(fight_events))
    lines = map(encode, events)
    written = 0
    with open_output(out) as file, show_progress("Simulating") as advance:
        while batch := list(islice(lines, BATCH_SIZE)):
            file.write(b"\n".join(batch) + b"\n")
            written += len(batch)
            advance(len(batch))
    stderr.print(f"Wrote {written:,} events" + (f" to {out}." if out else "."))


def as_match(fight: Sequence[Tick | Combat]) -> list[Event]:
    """Return a simulated fight as a game would send it, with an end. The team that lost fewer has won."""
    teams = {id_: event.squad.team for event in fight if isinstance(event, Tick) for id_ in event.unit_ids}
    lost = Counter(
        teams.get(event.victim or "") for event in fight if isinstance(event, Combat) and event.kind == "kill"
    )
    winner = min(TEAMS, key=lost.__getitem__) if lost[TEAMS[0]] != lost[TEAMS[1]] else None
    events = list(map(as_game_event, fight))
    return [*events, EndEvent(events[0].match_id, winner=winner)]


def _simulate_results(players: int, results: int, styles: int, seed: int) -> Iterator[MatchResult]:
    if not results:
        return
    try:
        season = simulate_results(players=players, results=results, styles=styles, seed=seed)
    except ValueError as error:
        raise UserError(f"Cannot simulate that: {error}.") from error
    kinds = dict.fromkeys(season.hybrids, "hybrid") | dict.fromkeys(season.switchers, "switcher")
    for match_id, lobby in groupby(enumerate(season.results), lambda numbered: numbered[1].match_id):
        seats = [(TEAMS[index % 2], index, result) for index, result in lobby]
        winner = max(TEAMS, key=lambda team: sum(result.score for side, _, result in seats if side == team))
        for team, index, result in seats:
            style, kind = season.true_styles[index], kinds.get(result.player_id, "single")
            truth = {"true_style": f"style-{style}", "true_kind": kind}
            outcome: dict[str, str | float] = {"team": team, "won": float(team == winner)}
            yield replace(result, match_id=f"sim{seed}-{match_id}", extras={**truth, **outcome})
