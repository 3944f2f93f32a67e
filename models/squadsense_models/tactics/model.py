"""Hysteresis: a squad's tactic changes once a rival has led for long enough, by Page's cumulative sum.

From a match's ticks and combat to steady tactics: frames, a look at each, the recogniser, and hysteresis.
"""

import copy
import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.nn import softmax
from squadsense_models.records import Combat
from squadsense_models.tactics.features import Table, Views, look
from squadsense_models.tactics.labels import NONE, SPRUNG, TACTICS, Tactic, evidence_of
from squadsense_models.tactics.window import KINDS, Clock, Minute, Sample, SquadKey
from squadsense_models.ticks import Squad, Tick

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


LONGEST_LOOK_S = 2.5
"""However seldom ticks come, one look is worth no more than this towards a change."""


class Recogniser(Protocol):
    @property
    def version(self) -> str: ...

    @property
    def device(self) -> str: ...

    def logits(self, views: Views) -> NDArray[np.float32]:
        """Shape (pairs, tactics but `none`), where that of `none` is 0. A row does not depend on the others."""


class Change(NamedTuple):
    """A squad's tactic has changed. `cause` is what was given with the input that settled it."""

    cause: int
    squad: Squad
    round: str | None
    ts: float
    tactic: Tactic
    confidence: float
    against: SquadKey | None
    evidence: dict[str, float]
    ended: Held
    """The tactic before, as it stood."""
    is_over: bool = False
    """It ended only because its round did."""


class Header(msgspec.Struct, array_like=True):
    """All of a match's state but its frames."""

    round: str | None
    clock: Clock
    awake_from: float
    """The frames from this second on are looked at."""
    detail: list[float]
    """For each of `KINDS`, the second in which the match first sent one."""
    last_look: float = -math.inf
    held: dict[SquadKey, Held] = {}
    """Only the squads that hold a tactic, or are about to."""


class Battle(NamedTuple):
    header: Header
    minute: Minute

    @property
    def is_awake(self) -> bool:
        return self.header.awake_from < math.inf


class Look(NamedTuple):
    """A look that waits for the recogniser. Without `pairs`, it stands for the end of the round."""

    cause: int
    match_id: str
    battle: Battle
    second: int
    pairs: Table | None


class TacticModel:
    """Recognises the tactics of every match that it is shown. `changes` gives what it has newly found.

    That depends only on each match's own inputs and their order. Unless it is `always_on`, it keeps a match's last
    minute but takes no look at it until its first combat.
    """

    def __init__(self, recogniser: Recogniser, *, always_on: bool = True) -> None:
        self.recogniser, self._always_on = recogniser, always_on
        self.battles: dict[str, Battle] = {}
        self.looks: list[Look] = []

    def see(self, squad: Squad, round_: str | None, sample: Sample, cause: int = 0) -> None:
        """One tick a second is enough, and any more are ignored."""
        match_id = squad.match_id
        battle = self.battles.get(match_id) or self._begin(match_id, round_, sample.ts, cause)
        if round_ is not None and battle.header.round is None and not battle.minute.is_lost:
            battle.header.round = round_  # its fire came first, and named none
        elif round_ is not None and round_ != battle.header.round:
            battle = self._begin(match_id, round_, sample.ts, cause)
        battle.minute.add(squad[1:], sample)
        if battle.minute.is_lost:
            battle = self._begin(match_id, battle.header.round, sample.ts, cause)
            battle.minute.add(squad[1:], sample)
        self._look(match_id, battle, battle.minute.complete(), cause)

    def hear(self, combat: Combat, cause: int = 0) -> bool:
        """Returns whether it could be placed among the units.

        Fire that comes before its round's first tick begins the round, unless that is only just over.
        """
        battle = self.battles.get(combat.match_id)
        if battle is None or (battle.minute.is_lost and combat.round not in (None, battle.header.round)):
            battle = self._begin(combat.match_id, combat.round, combat.ts, cause)
        header, minute = battle
        second, kind = min(math.ceil(combat.ts), minute.clock.second + 1), KINDS.index(combat.kind)
        header.awake_from, header.detail[kind] = min(header.awake_from, second), min(header.detail[kind], second)
        return (None in (combat.round, header.round) or combat.round == header.round) and minute.add_fire(combat)

    def end(self, match_id: str, round_: str | None = None, cause: int = 0) -> Battle | None:
        """Look at the frames that were waiting. Unless only a round is over, forget the match."""
        battle = self.battles.get(match_id)
        if battle and (round_ is None or battle.header.round in (None, round_)):
            self._look(match_id, battle, battle.minute.complete(last=True), cause)
            self.looks += [Look(cause, match_id, battle, battle.minute.clock.second, None)] * battle.is_awake
            battle.minute.lose()
        return self.battles.pop(match_id, None) if round_ is None else battle

    def erase(self, match_ids: Iterable[str], unit_id: str) -> list[str]:
        """Take a unit out of some matches. Returns those that had it."""
        return [match_id for match_id in match_ids if self.battles[match_id].minute.erase(unit_id)]

    def warm_up(self) -> None:
        """Load or compile all the code that a look needs, so that the first real one does not wait for it."""
        model, ring = TacticModel(self.recogniser), np.array([[0.0, 9], [9, 0], [0, -9], [-9, 0]])
        model.take(Tick(Squad("", None, ""), ts, tuple("abcd"), ring) for ts in (0.0, 9.0))
        list(model.changes())

    def take(self, events: Iterable[Tick | Combat]) -> None:
        """A whole recording."""
        for event in events:
            if isinstance(event, Combat):
                self.hear(event)
            else:
                yaw = b"" if event.yaw is None else event.yaw.tobytes()
                sample = Sample.of(event.ts, event.unit_ids, event.xz.tobytes(), yaw, event.vehicles)
                self.see(event.squad, event.round, sample)
        for match_id in list(self.battles):
            self.end(match_id)

    def changes(self) -> Iterator[Change]:
        """All the looks that wait go through the recogniser together."""
        looks, self.looks = self.looks, []
        views = Views.of([each.pairs for each in looks if each.pairs is not None])
        logits = self.recogniser.logits(views)
        odds = iter(softmax(squad_logits(logits, views)).tolist())
        squads, bounds, end = views.pairs["squad"].tolist(), pairwise(views.starts.tolist()), 0
        for each in looks:
            if each.pairs is None:
                yield from _ended(each)
                continue
            found, stop = dict[SquadKey, tuple[list[float], slice]](), end + len(each.pairs)
            while end < stop:
                start, end = next(bounds)
                found[each.battle.minute.squads[squads[start]]] = next(odds), slice(start, end)
            yield from _steadied(each, found, views.pairs, logits)

    def _begin(self, match_id: str, round_: str | None, ts: float, cause: int) -> Battle:
        """What has been learnt of a match's combat outlasts its rounds."""
        old, minute = self.end(match_id, None, cause), Minute.starting_at(ts)
        detail = [-math.inf if second < math.inf else second for second in old.header.detail] if old else [math.inf] * 3
        awake_from = -math.inf if self._always_on else min(detail)
        self.battles[match_id] = battle = Battle(Header(round_, minute.clock, awake_from, detail), minute)
        return battle

    def _look(self, match_id: str, battle: Battle, seconds: Iterable[int], cause: int) -> None:
        header, minute = battle
        for second in seconds:
            if second >= header.awake_from:
                detail = max([n for n, since in enumerate(header.detail, 1) if since <= second], default=0)
                self.looks.append(Look(cause, match_id, battle, second, look(*minute.arrays(second), second, detail)))


def squad_logits(logits: NDArray[np.float32], views: Views) -> NDArray[np.float32]:
    """Shape (squads, tactics). A squad's logit for a tactic is the highest among its pairs."""
    squads = np.zeros((len(views.starts) - 1, len(TACTICS)), np.float32)
    if len(squads):
        squads[:, 1:] = np.maximum.reduceat(logits, views.starts[:-1])
    return squads


_NO_PARTY = [1.0] + [0.0] * (len(TACTICS) - 1), slice(0)


def _steadied(
    look: Look, found: dict[SquadKey, tuple[list[float], slice]], pairs: Table, logits: NDArray[np.float32]
) -> Iterator[Change]:
    header, minute = look.battle
    seconds, header.last_look = min(look.second - header.last_look, LONGEST_LOOK_S), look.second
    stirring = [key for key, (odds, _) in found.items() if odds[0] < 0.5]
    for key in sorted({*header.held, *stirring}, key=str):
        held, (odds, own) = header.held.setdefault(key, Held()), found.get(key, _NO_PARTY)
        ended = held.weigh(odds, seconds, look.second)
        tactic = TACTICS[held.tactic]
        if ended and tactic != NONE:
            pair = pairs[own][logits[own, held.tactic - 1].argmax()]
            held.against, held.evidence = minute.squads.get(int(pair["enemy"])), evidence_of(tactic, pair["facts"])
        if ended:
            squad, said = Squad(look.match_id, *key), (tactic, held.confidence, held.against, held.evidence)
            yield Change(look.cause, squad, header.round, float(look.second), *said, ended)
        if held.is_at_rest:
            del header.held[key]


def _ended(look: Look) -> Iterator[Change]:
    header = look.battle.header
    for key in sorted(header.held, key=str):
        if TACTICS[(held := header.held.pop(key)).tactic] != NONE:
            squad = Squad(look.match_id, *key)
            yield Change(look.cause, squad, header.round, float(look.second), NONE, 1.0, None, {}, held, is_over=True)
