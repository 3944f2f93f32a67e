"""Score the tactics that a game server would have held, and draw contact sheets of moments in fights."""

import math
import statistics
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from squadsense_models.formations.evaluate import Prediction, Scores
from squadsense_models.records import Combat
from squadsense_models.tactics.classifier import Classifier
from squadsense_models.tactics.labels import NONE, SET, SPRUNG, Tactic
from squadsense_models.tactics.model import TacticChange, TacticModel
from squadsense_models.ticks import Squad, Tick

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHEET_COLUMNS, REACH_M = 5, 235
SHOWN_S, FIRE_S = 45, 30
"""A picture shows the paths and the fire of this many seconds before its moment."""

LEGEND = "The squad is blue, its friends green and its enemies red. Dots are now. Dashes are fire."


class LabelledTick(NamedTuple):
    """A tick, and the last change of its squad's tactic up to its `ts`."""

    tick: Tick
    change: TacticChange | None

    @property
    def held(self) -> Tactic:
        return self.change.tactic if self.change else NONE

    @property
    def is_right(self) -> bool:
        return self.held.label == self.tick.tactic

    def as_prediction(self) -> Prediction:
        confidence = self.change.confidence if self.change else 1.0
        return Prediction(replace(self.tick, label=self.tick.tactic), self.held.label, confidence)


def predict_tactics(classifier: Classifier, events: Sequence[Tick | Combat]) -> list[list[LabelledTick]]:
    """Return each squad's ticks in each round, in time order, with the tactic that it held at each."""
    matches, changes, ticks = defaultdict(list), defaultdict(list), defaultdict(list)
    for event in events:
        matches[event.match_id].append(event)
    model = TacticModel(classifier)
    for match in matches.values():  # one at a time, so that few measurements wait in memory
        for change in model.observe_many(match) + model.finish():
            changes[change.squad, change.round].append(change)
    for tick in sorted((event for event in events if isinstance(event, Tick)), key=attrgetter("ts")):
        own = changes[tick.squad, tick.round]
        before = bisect_right(own, tick.ts, key=attrgetter("ts"))
        ticks[tick.squad, tick.round].append(LabelledTick(tick, own[before - 1] if before else None))
    return list(ticks.values())


def find_episodes(squads: Sequence[Sequence[LabelledTick]]) -> list[list[LabelledTick]]:
    """Return each run of a squad's labelled ticks that have one true tactic."""
    labelled = ([each for each in squad if each.tick.tactic] for squad in squads)
    return [list(run) for squad in labelled for _, run in groupby(squad, lambda each: each.tick.tactic)]


@dataclass(frozen=True, slots=True)
class TacticScores:
    """How well the held tactics agree with the true ones."""

    ticks: Scores
    """As for formations. Its confidence is that of each tactic's event."""
    episode_recall: dict[str, float]
    """For each tactic, the share of its episodes in which it was held for half of the ticks or more."""
    ticks_right: float | None
    """The share of ticks that are right, among those whose true tactic is not `none`."""
    false_share: float | None
    """Of the ticks that are truly `none`, those that hold a tactic."""
    ambushes_foretold: float | None
    """Of the ambushes that are sprung, those that were held as `set` at the last tick before."""

    @classmethod
    def of(cls, squads: Sequence[Sequence[LabelledTick]]) -> Self:
        """At least one tick must be labelled."""
        runs, found, foretold = find_episodes(squads), defaultdict(list), []
        for run in (run for run in runs if run[0].tick.tactic != NONE.label):
            found[str(run[0].tick.tactic)].append(statistics.fmean(each.is_right for each in run) >= 0.5)
            before = [each for each in run if each.tick.phase == SET.phase]
            if before and run[-1].tick.phase == SPRUNG.phase:
                foretold.append(before[-1].held == SET)
        labelled = [each for run in runs for each in run]
        return cls(
            Scores.of(each.as_prediction() for squad in squads for each in squad),
            {label: statistics.fmean(flags) for label, flags in sorted(found.items())},
            _share([each.is_right for each in labelled if each.tick.tactic != NONE.label]),
            _share([not each.is_right for each in labelled if each.tick.tactic == NONE.label]),
            _share(foretold),
        )

    @property
    def mean_episode_recall(self) -> float | None:
        return statistics.fmean(self.episode_recall.values()) if self.episode_recall else None

    def headline(self) -> dict[str, float | None]:
        names = "mean_episode_recall", "ticks_right", "false_share", "ambushes_foretold"
        return {name: getattr(self, name) for name in names}

    def summary(self) -> dict[str, object]:
        return {**self.headline(), "episode_recall": self.episode_recall, **self.ticks.summary()}


def _share(flags: Sequence[bool]) -> float | None:
    return statistics.fmean(flags) if flags else None


class Moment(NamedTuple):
    """One picture of a sheet."""

    squad: Squad
    ts: float
    title: str


def find_mistakes(squads: Sequence[Sequence[LabelledTick]], most: int = 30) -> list[Moment]:
    """Return one wrong tick from each of the episodes that have the most."""
    wrong = ([each for each in run if not each.is_right] for run in find_episodes(squads))
    shown = [run[len(run) // 2] for run in sorted(filter(None, wrong), key=len, reverse=True)[:most]]
    return [Moment(each.tick.squad, each.tick.ts, f"{each.tick.tactic}, read as {each.held}") for each in shown]


def draw_sheet(moments: Sequence[Moment], events: Sequence[Tick | Combat], path: Path) -> None:
    """Draw each moment from above, and save the sheet as one image."""
    from matplotlib.figure import Figure

    rows = max(1, math.ceil(len(moments) / SHEET_COLUMNS))
    figure = Figure(figsize=(3.6 * SHEET_COLUMNS, 3.9 * rows + 0.4), layout="constrained")
    figure.suptitle(LEGEND if moments else "Nothing to show.")
    for number, moment in enumerate(moments, start=1):
        near = [e for e in events if 0 <= moment.ts - e.ts <= SHOWN_S and e.match_id == moment.squad.match_id]
        _draw_moment(figure.add_subplot(rows, SHEET_COLUMNS, number), moment, near)
    figure.savefig(path, dpi=90)


def _draw_moment(axes: "Axes", moment: Moment, events: Sequence[Tick | Combat]) -> None:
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
        line, style = np.array(path), "-o" if unit in latest[squad].unit_ids else "-x"
        axes.plot(line.real, line.imag, style, color=_colour(squad, moment), lw=0.9, ms=4, markevery=[-1])
    own = np.array([path[-1] for (squad, _), path in paths.items() if squad == moment.squad] or [0j])
    centre = own[(abs(own - own[:, None]) < 80).sum(axis=1).argmax()]  # the squad may have split
    axes.set(xticks=[], yticks=[], aspect="equal")
    axes.set(xlim=(centre.real - REACH_M, centre.real + REACH_M), ylim=(centre.imag - REACH_M, centre.imag + REACH_M))
    axes.set_title(moment.title, fontsize=9, parse_math=False)
    where = f"{moment.squad.match_id} {moment.squad.squad_id} at {moment.ts:.0f} s, {2 * REACH_M} m across"
    axes.set_xlabel(where, fontsize=8, parse_math=False)


def _colour(squad: Squad, moment: Moment) -> str:
    if squad.team == moment.squad.team:
        return "tab:blue" if squad == moment.squad else "tab:green"
    return "tab:red"
