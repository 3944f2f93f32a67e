"""Labelled looks to train on. They come through the same model as live ticks, so training sees what serving will."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from squadsense_models.formations.errors import ModelError
from squadsense_models.formations.simulation.chance import Chance
from squadsense_models.formations.tick import Tick
from squadsense_models.neural.progress import Progress, silently
from squadsense_models.tactics.labels import LABELS, SET, SPRUNG, TACTICS, Tactic
from squadsense_models.tactics.minute import Combat
from squadsense_models.tactics.model import TacticModel
from squadsense_models.tactics.rules import Rules
from squadsense_models.tactics.simulation.telemetry import simulate_fight
from squadsense_models.tactics.view.facts import NEVER_S
from squadsense_models.tactics.view.pairs import Views
from squadsense_models.tactics.view.tracks import Table

KEPT_SHARE = 0.2
"""Of a simulated fight's looks. Neighbours are so alike that more fights teach more."""


class Corpus(NamedTuple):
    """`targets` has an index into `TACTICS` for each squad of `views`. Against which enemy is left to be learnt."""

    views: Views
    targets: NDArray[np.int64]

    @classmethod
    def of(cls, examples: Iterable[tuple[Table, int]]) -> Self:
        looks, targets = list[Table](), list[int]()
        for pairs, target in examples:
            looks.append(pairs)
            targets.append(target)
        return cls(Views.of(looks), np.array(targets, np.int64))

    def sample(self, size: int, chance: Chance) -> "Corpus":
        chosen, starts = chance.integers(len(self.targets), size=size), self.views.starts
        sizes = starts[chosen + 1] - starts[chosen]
        firsts = np.append(0, sizes.cumsum())
        rows = np.arange(firsts[-1]) + (starts[chosen] - firsts[:-1]).repeat(sizes)
        return Corpus(Views(self.views.pairs.take(rows), firsts), self.targets[chosen])


def simulated(fights: int, chance: Chance, progress: Progress = silently) -> Corpus:
    def examples() -> Iterator[tuple[Table, int]]:
        for done in range(1, fights + 1):
            fight = simulate_fight("fight", int(chance.integers(2**62)))
            yield from ((pairs.copy(), target) for pairs, target in _examples(fight) if chance.happens(KEPT_SHARE))
            progress("simulating", done, fights)

    return Corpus.of(examples())


def recorded(events: Sequence[Tick | Combat]) -> Corpus:
    if unknown := {event.tactic for event in events if isinstance(event, Tick)} - {None, *LABELS}:
        raise ModelError(f"There is no tactic {', '.join(sorted(map(str, unknown)))}. They are {', '.join(LABELS)}.")
    return Corpus.of(_examples(events))


def _examples(events: Sequence[Tick | Combat]) -> Iterator[tuple[Table, int]]:
    """A look's truth is that of the squad's latest tick."""
    ticks: dict[object, list[Tick]] = defaultdict(list)
    for tick in sorted((event for event in events if isinstance(event, Tick)), key=lambda tick: tick.ts):
        ticks[tick.squad, tick.round].append(tick)
    model = TacticModel(Rules())
    model.take(events)
    for look in model.looks:
        header, minute = look.battle
        if look.pairs is None:
            continue
        for start, end in pairwise(Views.of([look.pairs]).starts.tolist()):
            pairs = look.pairs[start:end]
            own = ticks[(look.match_id, *minute.squads[int(pairs["squad"][0])]), header.round]
            before = bisect_right(own, float(look.second), key=lambda tick: tick.ts)
            if before and (label := own[before - 1].tactic):
                yield pairs, TACTICS.index(_tactic(label, own[before - 1].phase, pairs))


def _tactic(label: str, phase: str | None, pairs: Table) -> Tactic:
    if label != SET.label:
        return Tactic(label)
    if phase in (SET.phase, SPRUNG.phase):
        return Tactic(label, phase)
    return SPRUNG if pairs["facts"]["opened_s"].min() < NEVER_S else SET
