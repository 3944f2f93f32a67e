"""Hysteresis: a squad's tactic changes once a rival has led for long enough, by Page's cumulative sum."""

import copy

import msgspec

from squadsense_models.tactics.labels import NONE, SPRUNG, TACTICS
from squadsense_models.tactics.minute import SquadKey

TO_BEGIN_S, TO_END_S = 2.5, 4.0
"""How long a tactic must be certain before it is taken up, and `none` before it is dropped."""

SLACK = 0.2
"""A lead in probability below this never adds up to a change."""

LIKELY = 0.6
"""No tactic is taken up that is less probable."""

_NONE, _SPRUNG = TACTICS.index(NONE), TACTICS.index(SPRUNG)


class Held(msgspec.Struct, array_like=True):
    """A squad's tactic, as an index into `TACTICS`, and the case against it."""

    tactic: int = _NONE
    since: float = 0.0
    against: SquadKey | None = None
    evidence: dict[str, float] = {}
    """As of when it began."""
    confidence: float = 1.0
    doubt: float = 0.0
    confidences: float = 0.0
    looks: int = 0
    """With the sum before it, this gives the mean confidence so far."""

    @property
    def is_at_rest(self) -> bool:
        return self.tactic == _NONE and not self.doubt

    def weigh(self, odds: list[float], seconds: float, ts: float) -> "Held | None":
        """Take in the probabilities of the last `seconds`. If the tactic changes, returns the old one as it stood."""
        rival = max((n for n in range(len(odds)) if n != self.tactic), key=odds.__getitem__)
        if odds[rival] <= LIKELY and self.tactic != _NONE and odds[self.tactic] < SLACK:
            rival = _NONE  # it is over, whatever comes next
        lead = (1 - odds[self.tactic] if rival == _NONE else odds[rival]) - odds[self.tactic]
        self.doubt = max(0.0, self.doubt + (lead - SLACK) * seconds)
        # The first shot of an ambush cannot wait, and is proof enough.
        patience = 0.0 if rival == _SPRUNG else TO_END_S if rival == _NONE else TO_BEGIN_S
        ended = None
        if self.doubt >= patience * (1 - SLACK) and (rival == _NONE or odds[rival] > LIKELY):
            ended = copy.copy(self)
            self.tactic, self.since, self.against, self.evidence = rival, float(ts), None, {}
            self.doubt, self.confidences, self.looks = 0.0, 0.0, 0
        self.confidence = odds[self.tactic]
        self.confidences, self.looks = self.confidences + self.confidence, self.looks + 1
        return ended
