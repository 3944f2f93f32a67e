"""The tactics model: from a match's ticks and combat to each squad's tactic.

Inputs go into the match's `Window`. Each second that is complete is measured (`features`), scored (`classifier`), and
smoothed by hysteresis (`HeldTactic`). The same seconds drive the match's `FightTracker`, which knows who is in play.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from squadsense_models.events.reader import read_records
from squadsense_models.fights import forecast
from squadsense_models.fights.forecast import WARN_AT, Contacts, Forecaster
from squadsense_models.fights.tracker import Blow, Fight, FightTracker, SquadKey, hash_squad
from squadsense_models.nn import Floats, softmax
from squadsense_models.records import Combat, Place
from squadsense_models.tables import Answers, Table
from squadsense_models.tactics import window as windows
from squadsense_models.tactics.classifier import THREAT, Classifier, TacticClassifier
from squadsense_models.tactics.features import MAX_UNITS, Records, extract_evidence, measure_pairs
from squadsense_models.tactics.labels import NONE, SET, SPRUNG, TACTICS, TRUST, Tactic
from squadsense_models.tactics.window import COMBAT_KINDS, WINDOW_S, Clock, Sample, Window, sample_ticks
from squadsense_models.ticks import Indices, Squad, Tick, TickBatch, TickHeader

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

SPECTATORS = re.compile(r"spectat|^(spec|observers?)$", re.IGNORECASE)
"""Found in the names of teams that take no part, such as Source's `TEAM_SPECTATOR`."""

ROUNDS_REMEMBERED = 256

_NONE, _SET, _SPRUNG = map(TACTICS.index, (NONE, SET, SPRUNG))
_CERTAINLY_NONE = [float(tactic == NONE) for tactic in TACTICS]
_NEGLIGIBLE = -math.log(len(TACTICS) - 1)
"""If no tactic's logit is higher, `none` has a probability of a half or more."""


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

    def choose(self, probabilities: list[float], seconds: float) -> int:
        """Take in the probabilities of the last `seconds`, and return the tactic to hold now."""
        own = probabilities[self.tactic]
        rival = max((n for n in range(len(TACTICS)) if n != self.tactic), key=probabilities.__getitem__)
        if probabilities[rival] <= LIKELY and self.tactic != _NONE and own < SLACK:
            rival = _NONE  # the tactic is over, whatever comes next
        lead = (1 - own if rival == _NONE else probabilities[rival]) - own
        self.rival_lead = max(0.0, self.rival_lead + (lead - SLACK) * seconds)
        # The first shot of an ambush cannot wait, and is proof enough.
        patience = 0.0 if rival == _SPRUNG else TO_END_S if rival == _NONE else TO_BEGIN_S
        has_won = self.rival_lead >= patience * (1 - SLACK) and (rival == _NONE or probabilities[rival] > LIKELY)
        return rival if has_won else self.tactic

    def calibrate(self, probability: float, pair: np.void | None) -> None:
        """Set the place, and the confidence: how often, on real battles, what should follow the tactic does."""
        self.confidence = probability * TRUST[TACTICS[self.tactic]]
        if pair is not None:
            self.at = Place(round(pair["at"].real.item(), 2), round(pair["at"].imag.item(), 2))
            self.confidence = max(self.confidence, pair["threat"].item() * (self.tactic == _SET))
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
    rounds_over: dict[str | None, int] = {}
    """How often each of the match's earlier rounds has been played."""


@dataclass(eq=False)
class Battle:
    """One round of a live match. `alerts` is for whoever keeps alerts on it."""

    match_id: str
    state: MatchState
    window: Window
    alerts: Any = None

    @property
    def round_in_ids(self) -> str | None:
        """A name that differs each time that the round is played, since its clock may repeat itself."""
        played = self.state.rounds_over.get(self.state.round)
        return f"{self.state.round}\n{played}" if played and self.state.round else self.state.round

    def erase(self, unit_id: str) -> bool:
        """Forget a unit. Return whether it was known."""
        return self.window.erase(unit_id) | self.state.fights.erase(unit_id)


class Measurement(NamedTuple):
    """What the models see of one second. `squads` has the living ones by their numbers."""

    battle: Battle
    second: int
    squads: dict[int, SquadKey]
    pairs: Records
    contacts: Contacts
    """These are measured only when a forecast is due."""


class Transition(NamedTuple):
    """A change, with the tactic that it ended."""

    change: TacticChange
    ended: HeldTactic
    is_round_over: bool


class TacticModel:
    """Recognise what each squad is doing to its enemies, in any number of matches at once.

    The answers depend only on each match's own ticks and combat, and on their order. The ticks need a team, and one
    clock for the match. One tick of each squad a second is enough, and any more are ignored.

    Args:
        classifier: A model from `TacticClassifier.load(folder)`, in place of the shipped one.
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
        self.classifier, self.forecaster = classifier or TacticClassifier.load(), forecaster or Forecaster.load()
        self.battles: dict[str, Battle] = {}
        self.news: list[tuple[Battle, Transition | Fight]] = []
        self.skipped: Counter[windows.Skip] = Counter()
        self.on_measured: Callable[[Measurement], object] = lambda _: None
        """For training and evaluation, which must see what serving does."""
        self._wait_for_combat = wait_for_combat

    def observe_many(self, events: Iterable[Tick | Combat | object] | Table) -> Answers[TacticChange]:
        """Take ticks and combat in time order, and return the changes of tactic that they settle.

        A second is settled once a tick has come from two seconds later, so call `finish` after the last events.

        Args:
            events: `Tick` and `Combat` records, or a pandas, Polars or Arrow table, or dicts, in any form that
                `read_events` takes. Match results among them are passed over.
        """
        self.add_events(read_records(events, Tick, Combat))
        return self._take_changes()

    def finish(self) -> Answers[TacticChange]:
        """Settle the seconds that are waiting, return their changes, and forget every match."""
        self.end_all()
        return self._take_changes()

    def warm_up(self) -> None:
        """Load or compile the kernels, so that the first live match does not wait for them."""
        ring = np.array([[0.0, 9], [9, 0], [0, -9], [-9, 0]])
        ticks = (Tick(Squad("", ids, ""), ts, tuple(ids), ring) for ts in (0, 9) for ids in ("abcd", "efgh"))
        TacticModel(self.classifier, self.forecaster).observe_many(ticks)

    def add_events(self, events: Iterable[Tick | Combat]) -> None:
        """Add records, and leave what they settle in `news`."""
        playing = (e for e in events if isinstance(e, Combat) or not SPECTATORS.search(e.squad.team or ""))
        while chunk := list(islice(playing, 10_000)):
            samples = iter(sample_ticks(TickBatch.of([event for event in chunk if isinstance(event, Tick)])))
            for event in chunk:
                if isinstance(event, Tick):
                    self.add_tick(*next(samples))
                else:
                    self.add_combat(event)

    def add_tick(self, header: TickHeader, sample: Sample) -> None:
        battle, squad, round_ = self.battles.get(header.squad[0]), header.squad[1:], header.round
        if battle and battle.state.clock.is_stopped:
            battle = None
        elif battle and round_ != battle.state.round and None in (round_, battle.state.round):
            round_ = battle.state.round = round_ or battle.state.round  # its fire may have come first, with no round
        if not (battle and battle.state.round == round_ and battle.window.add_sample(squad, sample)):
            battle = self._begin_round(header.squad[0], round_, sample.ts)
            battle.window.add_sample(squad, sample)
        if header.expect_combat:
            battle.state.active_from = -math.inf
        clock = battle.state.clock
        if clock.completed - WINDOW_S < sample.ts <= clock.second:
            battle.state.fights.add_roster(sample.ts, squad, header.unit_ids)
        if clock.completed < (last := clock.second - windows.GRACE_S - 1):
            self._settle(battle, last, may_forecast=True)

    def add_combat(self, combat: Combat) -> None:
        """Add a combat event, or count in `skipped` why it has no place among the units.

        Fire that comes before its round's first tick begins the round, unless that round has only just ended.
        """
        battle = self.battles.get(combat.match_id)
        if battle is None or (combat.round not in (None, battle.state.round) and battle.state.clock.is_stopped):
            battle = self._begin_round(combat.match_id, combat.round, combat.ts)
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
        if (battle := self.battles.get(squad.match_id)) and ts <= battle.state.clock.second + windows.LONGEST_GAP_S:
            battle.state.fights.add_roster(ts, squad[1:], ())

    def end(self, match_id: str, round_: str | None = None) -> None:
        """End a round, or with no `round_` the whole match, which is then forgotten."""
        battle = self.battles.get(match_id) if round_ is not None else self.battles.pop(match_id, None)
        if battle and (round_ is None or battle.state.round in (None, round_)):
            state, second = battle.state, battle.state.clock.second
            self._settle(battle, second, may_forecast=False)
            self.news += [(battle, each) for each in state.fights.settle(second, battle.window.locate, is_last=True)]
            for squad in sorted(state.held, key=str):
                if (ended := state.held.pop(squad)).tactic != _NONE:
                    self._report_change(battle, second, squad, HeldTactic(), ended, is_round_over=True)
            state.clock.stop()

    def end_all(self) -> None:
        for match_id in list(self.battles):
            self.end(match_id)

    def _take_changes(self) -> Answers[TacticChange]:
        changes = [each.change for _, each in self.news if isinstance(each, Transition) and not each.is_round_over]
        self.news.clear()
        return Answers(changes, lambda: ({} for _ in changes))

    def _begin_round(self, match_id: str, round_: str | None, ts: float) -> Battle:
        """Replace the match's battle. Only its kinds of combat, its ranges and its rounds are remembered."""
        state = MatchState(round_, Clock.starting_at(ts), -math.inf, [math.inf] * len(COMBAT_KINDS))
        if match_id in self.battles:
            last = self.battles[match_id].state
            played = Counter(last.rounds_over) + Counter({last.round: last.clock.is_stopped or last.round != round_})
            self.end(match_id)
            state.first_combat = [-math.inf if second < math.inf else second for second in last.first_combat]
            state.fights.scale, state.rounds_over = last.fights.scale, dict([*played.items()][-ROUNDS_REMEMBERED:])
        if self._wait_for_combat:
            state.active_from = min(state.first_combat)
        return self.battles.setdefault(match_id, Battle(match_id, state, Window(state.clock)))

    def _settle(self, battle: Battle, last: int, *, may_forecast: bool) -> None:
        """Settle the fights and the tactics of each second up to `last`."""
        fights, window = battle.state.fights, battle.window
        for frame in window.complete_frames(last):
            known = fights.members.keys() | frame.samples.keys()
            for squad in [each for each in fights.members if frame.samples and each not in frame.samples]:
                if window.is_silent(squad, since=frame.second - windows.SILENT_S):
                    fights.drop_silent(squad)
            self.news += [(battle, each) for each in fights.settle(frame.second, window.locate)]
            for squad in known - fights.in_play():
                window.hide(squad, frame.second)
            # Between slow ticks nobody has moved, so fire that only goes on can wait for the next.
            is_news = frame.samples or battle.state.held or window.opens_fire(frame)
            if is_news and frame.second >= battle.state.active_from:
                self._classify(self._measure(battle, frame.second, may_forecast=may_forecast))

    def _measure(self, battle: Battle, second: int, *, may_forecast: bool) -> Measurement:
        state, reach_m = battle.state, 0.0
        self.skipped["excess_units"] += max(0, sum(map(len, state.fights.members.values())) - MAX_UNITS)
        if may_forecast and second >= state.last_forecast + forecast.EVERY_S:
            reach_m = max(forecast.REACH_M, forecast.REACH_RANGES * self.forecaster.unit_m(state.fights.scale))
            state.last_forecast, state.threats = float(second), {}
        detail = max([n for n, first in enumerate(state.first_combat, 1) if first <= second], default=0)
        squads = {hash_squad(squad)[0]: squad for squad in state.fights.members}
        pairs, contacts = measure_pairs(battle.window.columns(second), second, detail, reach_m)
        seen = Measurement(battle, second, squads, pairs, contacts)
        if len(contacts):
            self._forecast(seen)
        if state.threats:
            keys = zip(pairs["squad"].tolist(), pairs["enemy"].tolist(), strict=True)
            pairs["threat"] = [state.threats.get(each, 0.0) for each in keys]
        self.on_measured(seen)
        return seen

    def _forecast(self, seen: Measurement) -> None:
        (battle, second, squads, _, contacts), fights = seen, seen.battle.state.fights
        fights.scale = fights.scale.with_walkers(contacts)
        log_odds = self.forecaster.log_odds(contacts, self.forecaster.unit_m(fights.scale))
        for one, other, here, there, edge, chance in forecast.find_likely(contacts, log_odds, min(THREAT, WARN_AT)):
            if abs(edge) >= EDGE:
                battle.state.threats[(one, other) if edge > 0 else (other, one)] = chance
            if chance >= WARN_AT and one in squads and other in squads:
                places = {squads[one]: here, squads[other]: there}
                self.news += [(battle, each) for each in fights.warn(second, places, chance)]

    def _classify(self, seen: Measurement) -> None:
        """Update each squad that holds a tactic, or shows any sign of one."""
        state, numbers, logits = seen.battle.state, seen.pairs["squad"], self.classifier.logits(seen.pairs)
        signs = numbers[(logits[:, 1:] > _NEGLIGIBLE).nonzero()[0]].tolist()
        for squad in sorted({*state.held, *filter(None, map(seen.squads.get, signs))}, key=str):
            rows = (numbers == hash_squad(squad)[0]).nonzero()[0]
            self._update_squad(seen, squad, rows, logits[rows])
        state.last_measured = seen.second

    def _update_squad(self, seen: Measurement, squad: SquadKey, rows: Indices, logits: Floats) -> None:
        """`rows` are those of its pairs. Its logit for a tactic is the highest among them."""
        state, second = seen.battle.state, seen.second
        before = held = state.held.pop(squad, None) or HeldTactic()
        is_gone = not state.fights.members.keys() >= {squad, held.against or squad}
        chances = softmax(logits.max(axis=0)[None])[0].tolist() if len(rows) and not is_gone else _CERTAINLY_NONE
        if held.tactic == _NONE and not held.rival_lead and chances[_NONE] >= 0.5:
            return
        if held.tactic == _SET:
            state.last_set[squad] = second
        elif second < state.last_set.get(squad, -math.inf) + SET_AGAIN_S:
            chances = [chances[_NONE] + chances[_SET], 0.0, *chances[_SET + 1 :]]
        tactic = _NONE if is_gone else held.choose(chances, min(second - state.last_measured, LONGEST_STEP_S))
        pair = seen.pairs[rows[logits[:, tactic].argmax()]] if len(rows) and tactic != _NONE else None
        if tactic != before.tactic:
            held = HeldTactic(tactic, float(second), at=before.at)
            if pair is not None:
                held.against = seen.squads.get(int(pair["enemy"]))
                held.evidence = extract_evidence(TACTICS[tactic], pair["facts"])
        held.calibrate(chances[tactic], pair)
        if held is not before:
            self._report_change(seen.battle, second, squad, held, before, is_round_over=False)
        if tactic != _NONE or (held.rival_lead and not is_gone):
            state.held[squad] = held

    def _report_change(
        self, battle: Battle, ts: float, squad: SquadKey, held: HeldTactic, ended: HeldTactic, *, is_round_over: bool
    ) -> None:
        change = TacticChange(
            battle.match_id,
            *squad,
            battle.state.round,
            float(ts),
            *TACTICS[held.tactic],
            held.confidence,
            TACTICS[ended.tactic].label,
            held.against,
            held.evidence,
            battle.state.fights.members.get(squad, ()),
            held.at,
        )
        self.news.append((battle, Transition(change, ended, is_round_over)))
