"""The tactics model: from a match's ticks and combat to each squad's tactic.

Inputs go into the match's `Window`. Each second that is complete is measured (`features`), scored (`classifier`), and
smoothed by hysteresis (`HeldTactic`). The same seconds drive the match's `FightTracker`, which knows who is in play.
"""

import copy
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from squadsense_models.events.reader import read_ticks_and_combat
from squadsense_models.fights import forecast
from squadsense_models.fights.forecast import Contacts, Forecaster, Scale
from squadsense_models.fights.tracker import Blow, Fight, FightTracker
from squadsense_models.nn import Floats, softmax
from squadsense_models.records import Combat, Place
from squadsense_models.tables import Answers, Table
from squadsense_models.tactics.classifier import THREAT, Classifier, TacticClassifier, pool_by_squad
from squadsense_models.tactics.features import MAX_UNITS, PairBatch, Records, extract_evidence, measure_pairs
from squadsense_models.tactics.labels import NONE, SET, SPRUNG, TACTICS, TRUST, Tactic
from squadsense_models.tactics.window import (
    COMBAT_KINDS,
    GRACE_S,
    LONGEST_GAP_S,
    SILENT_S,
    WINDOW_S,
    Clock,
    Skip,
    SquadKey,
    Window,
)
from squadsense_models.ticks import Squad, Tick, TickBatch, TickHeader

Event = TypeVar("Event")

TO_BEGIN_S, TO_END_S = 2.5, 4.0
"""How long a tactic must be certain before it is taken up, and `none` before a tactic is dropped."""

LONGEST_STEP_S = 2.5
"""However seldom ticks come, one measurement counts for no more than this towards a change."""

SLACK = 0.2
"""A lead in probability below this never adds up to a change."""

LIKELY = 0.6
"""A tactic that is less probable than this is never taken up."""

SET_AGAIN_S = 60
"""A squad whose ambush was set cannot set another for this long."""

EDGE = 0.1
"""A squad is the likelier to strike first if its log odds are this much higher than its enemy's."""

SPECTATORS = frozenset({"spectator", "spectators", "spectating", "spec", "observer", "observers"})
"""Teams that take no part, in any letter case."""

_NONE, _SET, _SPRUNG = map(TACTICS.index, (NONE, SET, SPRUNG))
_CERTAINLY_NONE = [float(tactic == NONE) for tactic in TACTICS]


@dataclass(frozen=True, slots=True)
class TacticChange:
    """A squad has taken up a tactic, or has dropped one.

    Args:
        match_id: The squad's match.
        team: Its team.
        squad_id: Its id within the team.
        round: The round, if the match has rounds.
        ts: The second in which the tactic changed.
        label: The new tactic, or "none".
        phase: "set" or "sprung" for an ambush, and otherwise None.
        confidence: The probability that what should follow the new tactic does, as measured on real battles.
        previous: The label before.
        against: The team and id of the enemy squad that the tactic is aimed at, if there is one.
        evidence: A few measured facts by which a person can check the tactic.
        members: The squad's living members.
        at: The centre of those of them who act, or the squad's last such place.

    >>> change = TacticChange("m1", "blue", "alpha", None, 12.0, "ambush", "set", 0.97, "none", ("red", "bravo"), {})
    >>> change.squad.squad_id, str(change.tactic)
    ('alpha', 'ambush set')
    """

    match_id: str
    team: str | None
    squad_id: str
    round: str | None
    ts: float
    label: str
    phase: str | None
    confidence: float
    previous: str
    against: SquadKey | None
    evidence: dict[str, float]
    members: tuple[str, ...] = ()
    at: Place | None = None

    @property
    def squad(self) -> Squad:
        return Squad(self.match_id, self.team, self.squad_id)

    @property
    def tactic(self) -> Tactic:
        return Tactic(self.label, self.phase)


class HeldTactic(msgspec.Struct, array_like=True):
    """A squad's tactic, as an index into `TACTICS`. It changes once a rival has led for long enough (Page's CUSUM)."""

    tactic: int = _NONE
    since: float = 0.0
    against: SquadKey | None = None
    evidence: dict[str, float] = {}
    """As measured when the tactic began."""
    confidence: float = 1.0
    rival_lead: float = 0.0
    """The cumulative sum, in probability times seconds."""
    confidence_sum: float = 0.0
    updates: int = 0
    at: Place | None = None

    def update(self, probabilities: list[float], seconds: float, ts: float) -> "HeldTactic | None":
        """Take in the probabilities of the last `seconds`. If the tactic changes, return the old one as it stood."""
        own = probabilities[self.tactic]
        rival = max((n for n in range(len(TACTICS)) if n != self.tactic), key=probabilities.__getitem__)
        if probabilities[rival] <= LIKELY and self.tactic != _NONE and own < SLACK:
            rival = _NONE  # the tactic is over, whatever comes next
        lead = (1 - own if rival == _NONE else probabilities[rival]) - own
        self.rival_lead = max(0.0, self.rival_lead + (lead - SLACK) * seconds)
        # The first shot of an ambush cannot wait, and is proof enough.
        patience = 0.0 if rival == _SPRUNG else TO_END_S if rival == _NONE else TO_BEGIN_S
        ended = None
        if self.rival_lead >= patience * (1 - SLACK) and (rival == _NONE or probabilities[rival] > LIKELY):
            ended = copy.copy(self)
            self.tactic, self.since, self.against, self.evidence = rival, float(ts), None, {}
            self.rival_lead, self.confidence_sum, self.updates = 0.0, 0.0, 0
        return ended

    def calibrate(self, probabilities: list[float], threat: float) -> None:
        """Set the confidence: how often, on real battles, what should follow the tactic does."""
        self.confidence = probabilities[self.tactic] * TRUST[TACTICS[self.tactic]]
        if self.tactic == _SET:
            self.confidence = max(self.confidence, threat)
        self.confidence_sum += self.confidence
        self.updates += 1


class MatchState(msgspec.Struct, array_like=True):
    """All that the model knows of a match but its frames. It is stored as it is."""

    round: str | None
    clock: Clock
    active_from: float
    """The frames from this second on are measured."""
    first_combat: list[float]
    """For each of `COMBAT_KINDS`, the second in which the match first sent one."""
    last_measured: float = -math.inf
    held: dict[SquadKey, HeldTactic] = {}
    """Only the squads that hold a tactic, or may be about to."""
    fights: FightTracker = msgspec.field(default_factory=FightTracker)
    last_forecast: float = -math.inf
    threats: dict[tuple[int, int], float] = {}
    """Each pair's `threat` as of the last forecast, by the squads' numbers."""
    last_set: dict[SquadKey, int] = {}
    """When each squad last had an ambush set."""


class Battle(NamedTuple):
    """One round of a live match."""

    match_id: str
    state: MatchState
    window: Window

    @property
    def is_active(self) -> bool:
        return self.state.active_from < math.inf

    def erase(self, unit_id: str) -> bool:
        """Forget a unit. Return whether it was known."""
        return self.window.erase(unit_id) | self.state.fights.erase(unit_id)


class Measurement(NamedTuple):
    """A second's features, waiting for the classifier. Without `pairs`, it marks the end of the round."""

    cause: int
    battle: Battle
    second: int
    pairs: Records | None
    members: dict[SquadKey, tuple[str, ...]]
    """The living members of each squad that has any."""
    contacts: tuple[Scale, Contacts] | None = None
    """What the forecast saw, if one was made."""


class FightNews(NamedTuple):
    """A fight as it stood when the event at `cause` settled it."""

    cause: int
    battle: Battle
    fight: Fight


class Transition(NamedTuple):
    """A change, with the place in the input of the event that settled it, and the tactic that it ended."""

    cause: int
    change: TacticChange
    ended: HeldTactic
    is_round_over: bool


class TacticModel:
    """Recognise what each squad is doing to its enemies, in any number of matches at once.

    The answers depend only on each match's own ticks and combat, and on their order. The ticks need a team, and one
    clock for the match. One tick of each squad a second is enough, and any more are ignored.

    Args:
        classifier: A model from `TacticClassifier.load(folder)`. By default, the shipped one is run on the CPU.
        forecaster: A model from `Forecaster.load(folder)`, in place of the shipped one.
        wait_for_combat: Only keep a match's last minute until its first combat event. That costs far less, but
            misses an ambush that is set before the first shot.

    >>> from squadsense_models.tactics import simulate_fight
    >>> model = TacticModel()
    >>> changes = model.observe_many(simulate_fight("m1", seed=1, script="ambush")) + model.finish()
    >>> [change.phase for change in changes if change.label == "ambush"]
    ['set', 'sprung']
    """

    def __init__(
        self,
        classifier: Classifier | None = None,
        forecaster: Forecaster | None = None,
        *,
        wait_for_combat: bool = False,
    ) -> None:
        self.classifier = classifier or TacticClassifier.load(device="cpu")
        self.forecaster = forecaster or Forecaster.load()
        self.battles: dict[str, Battle] = {}
        self.pending: list[Measurement] = []
        self.fight_news: list[FightNews] = []
        self.skipped: Counter[Skip] = Counter()
        self._wait_for_combat = wait_for_combat

    def observe_many(self, events: Iterable[Tick | Combat | object] | Table) -> Answers[TacticChange]:
        """Take ticks and combat in time order, and return the changes of tactic that they settle.

        A second is settled once a tick has come from two seconds later, so call `finish` after the last events.

        Args:
            events: `Tick` and `Combat` records, or a pandas, Polars or Arrow table, or dicts, in any form that
                `read_events` takes. Match results among them are passed over.
        """
        self.add_events(read_ticks_and_combat(events))
        return self._collect_changes()

    def finish(self) -> Answers[TacticChange]:
        """Settle the seconds that are waiting, return their changes, and forget every match."""
        self.end_all()
        return self._collect_changes()

    def warm_up(self) -> None:
        """Load or compile the kernels, so that the first live match does not wait for them."""
        ring = np.array([[0.0, 9], [9, 0], [0, -9], [-9, 0]])
        ticks = (Tick(Squad("", ids, ""), ts, tuple(ids), ring) for ts in (0, 9) for ids in ("abcd", "efgh"))
        TacticModel(self.classifier, self.forecaster).observe_many(ticks)

    def add_events(self, events: Iterable[Tick | Combat]) -> None:
        """Add records, and leave their measurements in `pending`."""
        ticks, combats = list[Tick](), list[tuple[int, Combat]]()
        for event in events:
            if isinstance(event, Tick):
                ticks.append(event)
            else:
                combats.append((len(ticks) - 1, event))
        for cause, combat in self.interleave(TickBatch.of(ticks), range(len(ticks)), combats):
            self.add_combat(combat, cause)

    def interleave(
        self, ticks: TickBatch, causes: Sequence[int], events: Iterable[tuple[int, Event]]
    ) -> Iterator[tuple[int, Event]]:
        """Add the ticks, and pause to yield each event once the ticks up to its cause are in.

        A cause is a place in the input. Both `causes` and `events` must be in that order.
        """
        xz, yaw = ticks.xz.tobytes(), b"" if ticks.yaw is None else ticks.yaw.tobytes()
        rows = zip(ticks.headers, ticks.ts.tolist(), pairwise(ticks.starts.tolist()), causes, strict=True)

        def add_ticks(count: int) -> None:
            for header, ts, (start, end), cause in islice(rows, count):
                self._add_tick(header, ts, xz[16 * start : 16 * end], yaw[8 * start : 8 * end], cause)

        added = 0
        for event in events:
            if (due := bisect_right(causes, event[0], added)) > added:
                add_ticks(due - added)
                added = due
            yield event
        add_ticks(len(causes) - added)

    def add_combat(self, combat: Combat, cause: int) -> None:
        """Add a combat event, or count in `skipped` why it has no place among the units.

        Fire that comes before its round's first tick begins the round, unless that round has only just ended.
        """
        battle = self.battles.get(combat.match_id)
        if battle is None or (combat.round not in (None, battle.state.round) and battle.window.is_closed):
            battle = self._begin_round(combat.match_id, combat.round, combat.ts, cause)
        state, kind = battle.state, COMBAT_KINDS.index(combat.kind)
        second = min(math.ceil(combat.ts), state.clock.second + 1)
        if second < state.first_combat[kind]:
            state.first_combat[kind], state.active_from = second, min(state.active_from, second)
        is_current = combat.round == state.round or None in (combat.round, state.round)
        skip = battle.window.add_fire(combat) if is_current else "unplaced_combat"
        # A kill counts even if its players' ticks are yet to come, or its second is full.
        is_kill = combat.kind == "kill" and is_current and combat.ts > state.clock.completed - WINDOW_S
        if combat.victim and (is_kill or (combat.kind == "hit" and not skip)):
            blow = Blow(float(combat.ts), combat.attacker or "", combat.victim, is_kill, combat.event_id)
            skip = skip if state.fights.add_blow(blow) else "excess_fire"
        if skip:
            self.skipped[skip] += 1

    def remove_squad(self, squad: Squad, ts: float) -> None:
        """Note that a squad has ended during play."""
        if (battle := self.battles.get(squad.match_id)) and ts <= battle.state.clock.second + LONGEST_GAP_S:
            battle.state.fights.add_roster(ts, squad[1:], ())

    def end(self, match_id: str, round_: str | None, cause: int) -> None:
        """End a round, or with no `round_` the whole match, which is then forgotten."""
        battle = self.battles.get(match_id) if round_ is not None else self.battles.pop(match_id, None)
        if battle and (round_ is None or battle.state.round in (None, round_)):
            self._measure(battle, cause, wait=False)
            second = battle.state.clock.second
            self._report(cause, battle, battle.state.fights.settle(second, battle.window.locate, is_last=True))
            if battle.is_active:
                self.pending.append(Measurement(cause, battle, second, None, dict(battle.state.fights.members)))
            battle.window.close()

    def end_all(self) -> None:
        for match_id in list(self.battles):
            self.end(match_id, None, 0)

    def classify_pending(self) -> Iterator[Transition]:
        """Put all the waiting measurements through the classifier together, and yield the changes in order."""
        if not self.pending:
            return
        measurements, self.pending = self.pending, []
        batch = PairBatch.of([each.pairs for each in measurements if each.pairs is not None])
        scores = _Scores(batch, self.classifier.logits(batch))
        sizes = [0 if each.pairs is None else len(each.pairs) for each in measurements]
        bounds = batch.starts.searchsorted(list(accumulate(sizes, initial=0))).tolist()
        for measurement, (first, last) in zip(measurements, pairwise(bounds), strict=True):
            if measurement.pairs is None:
                yield from _drop_tactics(measurement)
            else:
                yield from _update_tactics(measurement, scores, first, last)

    def _collect_changes(self) -> Answers[TacticChange]:
        self.fight_news.clear()
        changes = [each.change for each in self.classify_pending() if not each.is_round_over]
        return Answers(changes, lambda: ({} for _ in changes))

    def _add_tick(self, header: TickHeader, ts: float, xz: bytes, yaw: bytes, cause: int) -> None:
        (match_id, team, _), round_ = header.squad, header.round
        if team and team.lower() in SPECTATORS:
            return
        battle = self.battles.get(match_id) or self._begin_round(match_id, round_, ts, cause)
        if round_ is not None and round_ != battle.state.round:
            if battle.state.round is None and not battle.window.is_closed:
                battle.state.round = round_  # its fire came first, and named no round
            else:
                battle = self._begin_round(match_id, round_, ts, cause)
        if not battle.window.add_tick(header, ts, xz, yaw):
            battle = self._begin_round(match_id, battle.state.round, ts, cause)
            battle.window.add_tick(header, ts, xz, yaw)
        if header.expect_combat:
            battle.state.active_from = -math.inf
        clock = battle.state.clock
        if clock.completed - WINDOW_S < ts <= clock.second:
            battle.state.fights.add_roster(ts, header.squad[1:], header.unit_ids)
        if clock.completed < clock.second - GRACE_S - 1:
            self._measure(battle, cause, wait=True)

    def _begin_round(self, match_id: str, round_: str | None, ts: float, cause: int) -> Battle:
        """Replace the match's battle. Only the kinds of combat that the match sends, and its ranges, are remembered."""
        first_combat, fights = [math.inf] * len(COMBAT_KINDS), FightTracker()
        if previous := self.battles.get(match_id):
            first_combat = [-math.inf if second < math.inf else second for second in previous.state.first_combat]
            self.end(match_id, None, cause)
            fights.scale = previous.state.fights.scale
        window, active_from = Window.starting_at(ts), min(first_combat) if self._wait_for_combat else -math.inf
        state = MatchState(round_, window.clock, active_from, first_combat, fights=fights)
        self.battles[match_id] = Battle(match_id, state, window)
        return self.battles[match_id]

    def _measure(self, battle: Battle, cause: int, *, wait: bool) -> None:
        """Settle the fights of each frame that is now complete, and queue its features."""
        _, state, window = battle
        for second in window.complete_frames(wait=wait):
            fights, heard = state.fights, window.frames[second].samples.keys()
            known = fights.members.keys() | heard
            for squad in [each for each in fights.members if heard and each not in heard]:
                if window.is_silent(squad, since=second - SILENT_S):
                    fights.drop_silent(squad)
            self._report(cause, battle, fights.settle(second, window.locate))
            for squad in known - fights.in_play():
                window.hide(squad, second)
            if second >= state.active_from:
                self._measure_second(Measurement(cause, battle, second, None, dict(fights.members)), may_forecast=wait)

    def _measure_second(self, blank: Measurement, *, may_forecast: bool) -> None:
        (_, state, window), second, reach_m = blank.battle, blank.second, 0.0
        self.skipped["excess_units"] += max(0, sum(map(len, blank.members.values())) - MAX_UNITS)
        if may_forecast and second >= state.last_forecast + forecast.EVERY_S:
            reach_m = max(forecast.REACH_M, forecast.REACH_RANGES * self.forecaster.unit_m(state.fights.scale))
            state.last_forecast, state.threats = float(second), {}
        detail = max([n for n, first in enumerate(state.first_combat, 1) if first <= second], default=0)
        pairs, contacts = measure_pairs(*window.columns(second), second, detail, reach_m)
        if len(contacts):
            self._forecast(blank, contacts)
        if state.threats:
            numbers = zip(pairs["squad"].tolist(), pairs["enemy"].tolist(), strict=True)
            pairs["threat"] = [state.threats.get(pair, 0) for pair in numbers]
        seen = (state.fights.scale, contacts) if len(contacts) else None
        self.pending.append(blank._replace(pairs=pairs, contacts=seen))

    def _forecast(self, measurement: Measurement, contacts: Contacts) -> None:
        cause, battle, second, *_ = measurement
        fights, squads = battle.state.fights, battle.window.squads
        fights.scale = fights.scale.with_walkers(contacts)
        log_odds = self.forecaster.log_odds(contacts, self.forecaster.unit_m(fights.scale))
        chances = forecast.probability_of_kill(log_odds)
        rows = np.flatnonzero(chances >= min(THREAT, forecast.WARN_AT))
        columns = contacts["squad"], contacts["at"], log_odds[:, 0] - log_odds[:, 1], chances
        for (one, other), (here, there), edge, chance in zip(*(each[rows].tolist() for each in columns), strict=True):
            if abs(edge) >= EDGE:
                battle.state.threats[(one, other) if edge > 0 else (other, one)] = chance
            if chance >= forecast.WARN_AT:
                self._report(cause, battle, fights.warn(second, {squads[one]: here, squads[other]: there}, chance))

    def _report(self, cause: int, battle: Battle, fights: Iterable[Fight]) -> None:
        self.fight_news += [FightNews(cause, battle, fight) for fight in fights]


class _Scores:
    """The classifier's answers for a batch: logits for each pair, and probabilities for each squad."""

    def __init__(self, batch: PairBatch, logits: Floats) -> None:
        self.batch, self.logits, self.probabilities = batch, logits, softmax(pool_by_squad(logits, batch))
        self.squad_numbers: list[int] = batch.pairs["squad"][batch.starts[:-1]].tolist()
        self.has_tactic: list[bool] = (self.probabilities[:, _NONE] < 0.5).tolist()

    def best_pair(self, row: int, tactic: int) -> np.void:
        """Return the pair of the squad in `row` that gave it its logit for a tactic."""
        start, end = self.batch.starts[row : row + 2]
        pair: np.void = self.batch.pairs[start + self.logits[start:end, tactic - 1].argmax()]
        return pair


def _update_tactics(measurement: Measurement, scores: _Scores, first: int, last: int) -> Iterator[Transition]:
    """Update the tactics of a match's squads, whose scores are in the rows from `first` up to `last`."""
    _, state, window = measurement.battle
    seconds, state.last_measured = min(measurement.second - state.last_measured, LONGEST_STEP_S), measurement.second
    if not state.held and not any(scores.has_tactic[first:last]):
        return
    rows = {window.squads[scores.squad_numbers[row]]: row for row in range(first, last)}
    for squad in sorted({*state.held, *(squad for squad, row in rows.items() if scores.has_tactic[row])}, key=str):
        yield from _update_squad(measurement, squad, scores, rows.get(squad), seconds)


def _update_squad(
    measurement: Measurement, squad: SquadKey, scores: _Scores, row: int | None, seconds: float
) -> Iterator[Transition]:
    (_, state, window), second = measurement.battle, measurement.second
    held = state.held.setdefault(squad, HeldTactic())
    probabilities = _CERTAINLY_NONE if row is None else scores.probabilities[row].tolist()
    if held.tactic == _SET:
        state.last_set[squad] = second
    elif second < state.last_set.get(squad, -math.inf) + SET_AGAIN_S:
        probabilities = [probabilities[_NONE] + probabilities[_SET], 0.0, *probabilities[_SET + 1 :]]
    if held.tactic != _NONE and not measurement.members.keys() >= {squad, held.against or squad}:
        ended: HeldTactic | None = held  # one of the two is gone
        held = state.held[squad] = HeldTactic(at=held.at)
        probabilities = _CERTAINLY_NONE
    else:
        ended = held.update(probabilities, seconds, second)
    pair = None if row is None else scores.best_pair(row, held.tactic)
    held.calibrate(probabilities, 0.0 if pair is None else pair["threat"].item())
    if pair is not None:
        held.at = Place(round(pair["at"].real.item(), 2), round(pair["at"].imag.item(), 2))
        if ended and held.tactic != _NONE:
            held.against = window.squads.get(int(pair["enemy"]))
            held.evidence = extract_evidence(TACTICS[held.tactic], pair["facts"])
    if ended:
        yield _transition(measurement, squad, held, ended)
    if held.tactic == _NONE and not held.rival_lead:
        del state.held[squad]


def _drop_tactics(end_of_round: Measurement) -> Iterator[Transition]:
    held = end_of_round.battle.state.held
    for squad in sorted(held, key=str):
        if (ended := held.pop(squad)).tactic != _NONE:
            yield _transition(end_of_round, squad, HeldTactic(), ended)


def _transition(measurement: Measurement, squad: SquadKey, held: HeldTactic, ended: HeldTactic) -> Transition:
    cause, battle, second, pairs, members, _ = measurement
    change = TacticChange(
        battle.match_id,
        *squad,
        battle.state.round,
        float(second),
        *TACTICS[held.tactic],
        held.confidence,
        TACTICS[ended.tactic].label,
        held.against,
        held.evidence,
        members.get(squad, ()),
        held.at,
    )
    return Transition(cause, change, ended, is_round_over=pairs is None)
