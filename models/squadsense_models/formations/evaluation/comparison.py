"""What more training did to each label: its recall before and after, on squads that were not learnt from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple, Protocol, TypeVar

from squadsense_models.formations.card import Card
from squadsense_models.formations.evaluation.gamepad import gamepad_sessions
from squadsense_models.formations.evaluation.scores import Scores, judge
from squadsense_models.formations.model import Classifier
from squadsense_models.formations.simulation.match import simulate_match
from squadsense_models.formations.steadying import NONE
from squadsense_models.ticks import Tick

DROPPED, POOR = 0.05, 0.8
"""A fall in recall, and a new label's recall, that are worth a warning."""

HOLD_OUT_ONE_IN = 4


class _OfAMatch(Protocol):
    @property
    def match_id(self) -> str: ...


E = TypeVar("E", bound=_OfAMatch)


class Comparison(NamedTuple):
    """Recall by true label. `before` lacks the labels that the earlier model did not know."""

    before: Mapping[str, float]
    after: Mapping[str, float]

    @classmethod
    def on(cls, ticks: Sequence[Tick], before: Classifier, after: Classifier) -> "Comparison":
        was, now = (Scores.of(judge(model, ticks)).recall for model in (before, after))
        return cls({label: was[label] for label in was if label in (*before.labels, NONE)}, now)

    def dropped(self) -> list[str]:
        return [label for label, recall in self.before.items() if recall - self.after[label] >= DROPPED]

    def poorly_learnt(self) -> list[str]:
        return [label for label, recall in self.after.items() if label not in self.before and recall < POOR]


def simulated_tests(card: Card, sessions: int) -> dict[str, list[Tick]]:
    """Patrols in each of a model's shapes, and gamepad players, who are sloppier but know only the built-in ones."""
    if not sessions:
        return {}
    shapes = [*card.shapes().values()]
    sizes = [max(shape.min_units, 4) + number % 5 for number in range(sessions) for shape in shapes]
    patrols = (
        simulate_match(str(number), squads=1, units=size, seconds=45, hz=4, seed=number, shapes=shapes)
        for number, size in enumerate(sizes)
    )
    return {"simulator": [*chain.from_iterable(patrols)], "gamepad": [*gamepad_sessions(sessions, seed=2)]}


def hold_out(events: Sequence[E], truth: str = "label") -> tuple[list[E], list[E]]:
    """The events to learn from, and those to score: one in four of the matches whose ticks have the field `truth`.

    A match is not held out if no other would be left to teach one of its labels, so nothing may be.
    """
    labels: dict[str, set[str]] = {}
    for event in events:
        if label := getattr(event, truth, None):
            labels.setdefault(event.match_id, set()).add(label)
    teachers, held = Counter(label for each in labels.values() for label in each), set[str]()
    matches = list(labels)
    for match in (match for turn in range(HOLD_OUT_ONE_IN) for match in matches[turn::HOLD_OUT_ONE_IN]):
        if len(held) < max(1, len(matches) // HOLD_OUT_ONE_IN) and all(teachers[label] > 1 for label in labels[match]):
            held.add(match)
            teachers.subtract(labels[match])
    return [e for e in events if e.match_id not in held], [e for e in events if e.match_id in held]
