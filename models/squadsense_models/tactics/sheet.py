"""A contact sheet of moments in fights: the minute before each, around one squad."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from squadsense_models.records import Combat
from squadsense_models.tactics.evaluate import Judged, episodes
from squadsense_models.tactics.model import TacticChange
from squadsense_models.tactics.window import SquadKey
from squadsense_models.ticks import Squad, Tick

COLUMNS, SHOWN_S, FIRE_S = 5, 45, 30
KEY = "The squad is blue, its friends green, its target red and other enemies orange. Dots are now. Dashes are fire."


class Moment(NamedTuple):
    squad: Squad
    ts: float
    title: str
    against: SquadKey | None = None
    range_m: float = 150

    @classmethod
    def of(cls, change: TacticChange) -> "Moment":
        facts = textwrap.fill(", ".join(f"{name} {value}" for name, value in change.evidence.items()), 52)
        range_m = change.evidence.get("radius_m") or change.evidence.get("range_m", 0)
        return cls(
            change.squad, change.ts, f"{change.tactic} ({change.confidence:.2f})\n{facts}", change.against, range_m
        )


def mistakes(squads: Sequence[Sequence[Judged]], most: int = 30) -> list[Moment]:
    """One wrong tick from each of the episodes that have the most."""
    wrong = ([judged for judged in run if judged.held.label != judged.tick.tactic] for run in episodes(squads))
    shown = [run[len(run) // 2] for run in sorted(filter(None, wrong), key=len, reverse=True)[:most]]
    return [Moment(j.tick.squad, j.tick.ts, f"{j.tick.tactic}, read as {j.held}") for j in shown]


def draw_sheet(moments: Sequence[Moment], events: Sequence[Tick | Combat], path: Path) -> None:
    rows = max(1, math.ceil(len(moments) / COLUMNS))
    figure = Figure(figsize=(3.6 * COLUMNS, 3.9 * rows + 0.4), layout="constrained")
    figure.suptitle(KEY if moments else "Nothing to show.")
    for number, moment in enumerate(moments, start=1):
        near = [e for e in events if 0 <= moment.ts - e.ts <= SHOWN_S and e.match_id == moment.squad.match_id]
        _draw(figure.add_subplot(rows, COLUMNS, number), moment, near)
    figure.savefig(path, dpi=90)


def _draw(axes: Axes, moment: Moment, events: Sequence[Tick | Combat]) -> None:
    paths, latest = defaultdict[tuple[Squad, str], list[complex]](list), dict[Squad, Tick]()
    places: dict[str | None, complex] = {}
    for event in events:
        if isinstance(event, Tick):
            latest[event.squad] = event
            for unit, place in zip(event.unit_ids, event.xz @ [1, 1j], strict=True):
                paths[event.squad, unit].append(place)
                places[unit] = place
        elif moment.ts - event.ts <= FIRE_S and event.attacker in places:
            target = places.get(event.victim, complex(*event.impact) if event.impact else places[event.attacker])
            line, kill = np.array([places[event.attacker], target]), event.kind == "kill"
            axes.plot(line.real, line.imag, "--", color="black" if kill else "grey", lw=1 if kill else 0.3)
    for (squad, unit), path in paths.items():
        line, now = np.array(path), unit in latest[squad].unit_ids
        axes.plot(
            line.real, line.imag, "-o" if now else "-x", color=_colour(squad, moment), lw=0.9, ms=4, markevery=[-1]
        )
    own = np.array([path[-1] for (squad, _), path in paths.items() if squad == moment.squad] or [0j])
    targets = np.array([path[-1] for (squad, _), path in paths.items() if squad[1:] == moment.against] or own)
    neighbours = (abs(own - own[:, None]) < 80).sum(axis=1).clip(max=2 if moment.against else None)
    centre = own[np.lexsort((abs(abs(own - targets[:, None]) - moment.range_m).min(axis=0), -neighbours))[0]]
    reach = 1.3 * moment.range_m + 40
    axes.set(xticks=[], yticks=[], aspect="equal")
    axes.set(xlim=(centre.real - reach, centre.real + reach), ylim=(centre.imag - reach, centre.imag + reach))
    axes.set_title(moment.title, fontsize=9, parse_math=False)
    where = f"{moment.squad.match_id} {moment.squad.squad_id} at {moment.ts:.0f} s, {2 * reach:.0f} m across"
    axes.set_xlabel(where, fontsize=8, parse_math=False)


def _colour(squad: Squad, moment: Moment) -> str:
    if squad.team == moment.squad.team:
        return "tab:blue" if squad == moment.squad else "tab:green"
    return "tab:red" if squad[1:] == moment.against else "tab:orange"
