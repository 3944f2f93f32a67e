"""How right the tactics are that a game server would have held."""

import statistics
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Self

from squadsense_models.formations.evaluate import Prediction, Scores
from squadsense_models.records import Combat
from squadsense_models.tactics.classifier import Classifier
from squadsense_models.tactics.labels import NONE, SET, SPRUNG, Tactic
from squadsense_models.tactics.model import TacticChange, TacticModel
from squadsense_models.ticks import Tick


class Judged(NamedTuple):
    """A tick, and the last change of its squad's tactic up to its `ts`."""

    tick: Tick
    change: TacticChange | None

    @property
    def held(self) -> Tactic:
        return self.change.tactic if self.change else NONE


def changes_in(classifier: Classifier, events: Sequence[Tick | Combat]) -> list[TacticChange]:
    """Run a recording through a fresh model, a match at a time."""
    matches, changes = defaultdict(list), list[TacticChange]()
    for event in events:
        matches[event.match_id].append(event)
    for match in matches.values():
        model = TacticModel(classifier)
        changes += model.observe_many(match) + model.finish()
    return changes


def judge(classifier: Classifier, events: Sequence[Tick | Combat]) -> list[list[Judged]]:
    """Each squad's ticks in each round, in time order."""
    changes, ticks = defaultdict(list), defaultdict(list)
    for change in changes_in(classifier, events):
        changes[change.squad, change.round].append(change)
    for tick in sorted((event for event in events if isinstance(event, Tick)), key=attrgetter("ts")):
        own = changes[tick.squad, tick.round]
        before = bisect_right(own, tick.ts, key=attrgetter("ts"))
        ticks[tick.squad, tick.round].append(Judged(tick, own[before - 1] if before else None))
    return list(ticks.values())


def episodes(squads: Sequence[Sequence[Judged]]) -> list[list[Judged]]:
    """Each run of a squad's labelled ticks that have one true tactic."""
    labelled = ([judged for judged in squad if judged.tick.tactic] for squad in squads)
    return [list(run) for squad in labelled for _, run in groupby(squad, lambda judged: judged.tick.tactic)]


@dataclass(frozen=True, slots=True)
class TacticScores:
    ticks: Scores
    """As for formations. Its confidence is that of each tactic's event."""
    episode_recall: dict[str, float]
    """For each tactic, the share of its episodes in which it was held for half of the ticks or more."""
    ticks_right: float | None
    """Of those whose true tactic is not `none`."""
    false_share: float | None
    """Of the ticks that are truly `none`, those that hold a tactic."""
    ambushes_foretold: float | None
    """Of the ambushes that are sprung, those that were held as `set` at the last tick before."""

    @classmethod
    def of(cls, squads: Sequence[Sequence[Judged]]) -> Self:
        """At least one tick must be labelled."""
        runs, found, foretold = episodes(squads), defaultdict(list), []
        for run in (run for run in runs if run[0].tick.tactic != NONE.label):
            found[str(run[0].tick.tactic)].append(_share([j.held.label == j.tick.tactic for j in run]) or 0)
            before = [judged for judged in run if judged.tick.phase == SET.phase]
            if before and run[-1].tick.phase == SPRUNG.phase:
                foretold.append(before[-1].held == SET)
        judged = [each for run in runs for each in run]
        return cls(
            Scores.of(_prediction(each) for squad in squads for each in squad),
            {label: statistics.fmean(share >= 0.5 for share in shares) for label, shares in sorted(found.items())},
            _share([j.held.label == j.tick.tactic for j in judged if j.tick.tactic != NONE.label]),
            _share([j.held != NONE for j in judged if j.tick.tactic == NONE.label]),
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


def _prediction(judged: Judged) -> Prediction:
    tick, change = judged
    return Prediction(replace(tick, label=tick.tactic), judged.held.label, change.confidence if change else 1.0)


def _share(flags: Sequence[bool]) -> float | None:
    return statistics.fmean(flags) if flags else None
