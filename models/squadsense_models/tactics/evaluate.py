"""Score the tactics that a game server would have held, and draw a contact sheet of the mistakes."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from squadsense_models.formations.evaluate import Prediction, Scores
from squadsense_models.records import Combat
from squadsense_models.tactics.classifier import Classifier
from squadsense_models.tactics.labels import NONE, SET, SPRUNG, Tactic
from squadsense_models.tactics.model import TacticModel
from squadsense_models.ticks import Squad, Tick

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHEET_COLUMNS, MOST_MISTAKES, REACH_M = 5, 30, 235
SHOWN_S, FIRE_S = 45, 30
"""A picture shows the paths and the fire of this many seconds before its moment."""

LEGEND = "The squad is blue, its friends green and its enemies red. Dots are now. Dashes are fire."


class HeldTick(NamedTuple):
    """A tick, and the tactic that its squad held at its `ts`."""

    tick: Tick
    held: Tactic = NONE
    confidence: float = 1.0

    @property
    def is_right(self) -> bool:
        return self.held.label == self.tick.tactic


Episodes = list[list[HeldTick]]
"""Each is a run of a squad's labelled ticks that have one true tactic."""


def ticks_by_squad(events: Iterable[Tick | Combat]) -> defaultdict[tuple[Squad, str | None], list[Tick]]:
    """Return each squad's ticks in each round, in time order."""
    ticks = defaultdict(list)
    for tick in sorted((event for event in events if isinstance(event, Tick)), key=attrgetter("ts")):
        ticks[tick.squad, tick.round].append(tick)
    return ticks


def predict_episodes(classifier: Classifier, events: Sequence[Tick | Combat]) -> Episodes:
    model, changes, episodes = TacticModel(classifier), defaultdict(list), Episodes()
    for change in model.observe_many(events) + model.finish():
        changes[change.squad, change.round].append(change)
    for squad, ticks in ticks_by_squad(events).items():
        times, held = [c.ts for c in changes[squad]], [(NONE, 1.0), *((c.tactic, c.confidence) for c in changes[squad])]
        labelled = (HeldTick(tick, *held[bisect_right(times, tick.ts)]) for tick in ticks if tick.tactic)
        episodes += [list(run) for _, run in groupby(labelled, attrgetter("tick.tactic"))]
    return episodes


def score_ticks(episodes: Episodes) -> Scores:
    """Score as for formations. A tick's confidence is that of its tactic's event."""
    ticks = (each for run in episodes for each in run)
    return Scores.of(Prediction(replace(tick, label=tick.tactic), held.label, sure) for tick, held, sure in ticks)


def episode_recall(episodes: Episodes) -> dict[str, float]:
    """Return, for each tactic, the share of its episodes in which it was held for half of the ticks or more."""
    found = defaultdict(list)
    for run in episodes:
        found[str(run[0].tick.tactic)].append(fmean(each.is_right for each in run) >= 0.5)
    return {label: fmean(flags) for label, flags in sorted(found.items()) if label != NONE.label}


def headline(episodes: Episodes) -> dict[str, float | None]:
    """Return the main figures. An ambush is foretold if it was held as `set` at the last tick before it was sprung."""
    ticks = [each for run in episodes for each in run]
    sprung = (run for run in episodes if run[-1].tick.phase == SPRUNG.phase)
    waits = filter(None, ([each for each in run if each.tick.phase == SET.phase] for run in sprung))
    samples: dict[str, list[float]] = {
        "mean_episode_recall": list(episode_recall(episodes).values()),
        "ticks_right": [each.is_right for each in ticks if each.tick.tactic != NONE.label],
        "false_share": [not each.is_right for each in ticks if each.tick.tactic == NONE.label],
        "ambushes_foretold": [wait[-1].held == SET for wait in waits],
    }
    return {name: fmean(sample) if sample else None for name, sample in samples.items()}


def draw_mistakes(episodes: Episodes, events: Sequence[Tick | Combat], path: Path) -> int:
    """Draw one wrong tick from each of the episodes that have the most. Return how many were drawn."""
    from matplotlib.figure import Figure

    wrong = filter(None, ([each for each in run if not each.is_right] for run in episodes))
    shown = [run[len(run) // 2] for run in sorted(wrong, key=len, reverse=True)[:MOST_MISTAKES]]
    rows = max(1, math.ceil(len(shown) / SHEET_COLUMNS))
    figure = Figure(figsize=(3.6 * SHEET_COLUMNS, 3.9 * rows + 0.4), layout="constrained")
    figure.suptitle(LEGEND if shown else "Nothing to show.")
    for number, (tick, held, _) in enumerate(shown, start=1):
        axes = figure.add_subplot(rows, SHEET_COLUMNS, number, xticks=[], yticks=[], aspect="equal")
        _draw_play(axes, tick, [e for e in events if 0 <= tick.ts - e.ts <= SHOWN_S and e.match_id == tick.match_id])
        axes.set_title(f"{tick.tactic}, read as {held}", fontsize=9)
        where = f"{tick.match_id} {tick.squad.squad_id} at {tick.ts:.0f} s, {2 * REACH_M} m across"
        axes.set_xlabel(where, fontsize=8, parse_math=False)
    figure.savefig(path, dpi=90)
    return len(shown)


def _draw_play(axes: "Axes", now: Tick, events: Sequence[Tick | Combat]) -> None:
    paths, latest = defaultdict[tuple[Squad, str], list[complex]](list), dict[Squad, Tick]()
    places: dict[str | None, complex] = {}
    for event in events:
        if isinstance(event, Tick):
            latest[event.squad] = event
            for unit, place in zip(event.unit_ids, event.xz @ [1, 1j], strict=True):
                paths[event.squad, unit].append(place)
                places[unit] = place
        elif now.ts - event.ts <= FIRE_S and event.attacker in places:
            target = places.get(event.victim, complex(*event.impact) if event.impact else places[event.attacker])
            line, kill = np.array([places[event.attacker], target]), event.kind == "kill"
            axes.plot(line.real, line.imag, "--", color="black" if kill else "grey", lw=1 if kill else 0.3)
    for (squad, unit), path in paths.items():
        line, style = np.array(path), "-o" if unit in latest[squad].unit_ids else "-x"
        colour = "tab:blue" if squad == now.squad else "tab:green" if squad.team == now.squad.team else "tab:red"
        axes.plot(line.real, line.imag, style, color=colour, lw=0.9, ms=4, markevery=[-1])
    own = now.xz @ [1, 1j] if len(now.xz) else np.zeros(1, complex)
    centre = own[(abs(own - own[:, None]) < 80).sum(axis=1).argmax()]  # the squad may have split
    axes.set(xlim=(centre.real - REACH_M, centre.real + REACH_M), ylim=(centre.imag - REACH_M, centre.imag + REACH_M))
