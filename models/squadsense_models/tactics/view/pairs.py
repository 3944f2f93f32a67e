"""One look at a match: for each party that could act, its likeliest enemies, with the facts and the minute's spans."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled, inner
from squadsense_models.formations.units import length
from squadsense_models.tactics.minute import NOBODY
from squadsense_models.tactics.view.facts import (
    FACTS,
    angle_between,
    of_friends,
    of_itself,
    of_the_enemy,
    relative_velocity,
    spread,
    unevenness,
)
from squadsense_models.tactics.view.parties import Parties, gather, members_of
from squadsense_models.tactics.view.tracks import STEP_S, Indices, Record, Table, Tracks, follow

ENEMIES, FURTHEST_M = 3, 700.0
"""A party is paired with this many enemies at most, who are no further away. With none, it has one pair by itself."""

RING_DEG = 160
"""A squad that has split is taken whole only round an enemy of whose circle it covers this much."""

SPAN_STEPS = (0, 1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25, 30)
"""The minute is cut at these steps, more finely near the present."""
SPANS = len(SPAN_STEPS) - 1

_ITSELF = "known", "pace", "unevenness", "same_movers", "spread"
_THE_ENEMY = "closing", "crossing", "enemy_closing", "enemy_crossing", "range", "off_friends"
_FIRE = "fired", "fired_on", "friends_fire", "other_fire", "enemy_other_fire"
SPAN = np.dtype([(name, "<f4") for name in (*_ITSELF, *_THE_ENEMY, *_FIRE)])
"""One frame of the sequence. `spread` and `range` are relative to the present, and fire is a share of the seconds."""

PAIR = np.dtype([("squad", "<u4"), ("enemy", "<u4"), ("facts", FACTS), ("spans", SPAN, (SPANS,))])


class Views(NamedTuple):
    """The pairs of some squads. Those of squad `i` are `pairs[starts[i]:starts[i + 1]]`, and it has one at least."""

    pairs: Table
    starts: Indices

    @classmethod
    def of(cls, looks: Sequence[Table]) -> Self:
        """From the pairs of some looks."""
        pairs = np.frombuffer(b"".join([look.tobytes() for look in looks]), PAIR)
        begins = np.ones(len(pairs) + 1, np.bool_)
        begins[1:-1] = pairs["squad"][1:] != pairs["squad"][:-1]
        begins[np.cumsum([len(look) for look in looks], dtype=np.int64)] = True
        return cls(pairs, begins.nonzero()[0])

    @property
    def numbers(self) -> NDArray[np.float32]:
        """For each pair, its facts and then its spans."""
        return self.pairs.view(np.float32).reshape(len(self.pairs), PAIR.itemsize // 4)[:, 2:]


@compiled
def look(rows: Table, fire: Table, second: int, detail: int) -> Table:
    """The `PAIR`s of a minute's rows and fire. A squad's pairs are next to each other."""
    tracks = follow(rows, second)
    parties = gather(tracks, fire, second)
    actors = [p for p in range(len(parties.table)) if parties.table[p].people > 1]
    pairs, count = np.empty(ENEMIES * len(actors), PAIR), 0
    numbers = pairs.view(np.float32).reshape(len(pairs), PAIR_NUMBERS)
    for p in actors:
        enemies, nearest_m = _enemies_of(parties, p)
        alone = np.zeros(1, PAIR)
        alone[0].squad, alone[0].enemy, alone[0].facts.detail = parties.table[p].squad, NOBODY, detail
        of_itself(alone[0].facts, tracks, parties, p)
        _own_spans(alone[0].spans, tracks, parties, p)
        for e in enemies:
            _copy(alone.view(np.float32), numbers[count])
            pair = pairs[count]
            if e >= 0:
                pair.enemy = parties.table[e].squad
                of_the_enemy(pair.facts, tracks, parties, p, e)
                pair.facts.nearest = nearest_m / (length(parties.centres[e, 0] - parties.centres[p, 0]) + 0.1)
                friend, traded = of_friends(pair.facts, tracks, parties, p, e)
                _shared_spans(pair.spans, parties, p, e, friend, traded)
            count += pair.facts.arc_deg >= RING_DEG or not parties.table[p].scattered
    return pairs[:count]


PAIR_NUMBERS = PAIR.itemsize // 4


@inner
def _copy(source: Table, target: Table) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inner
def _enemies_of(parties: Parties, p: int) -> tuple[Indices, float]:
    """The nearest, where fire makes one seem nearer, or just -1. Also the distance to the very nearest."""
    table, chosen, ranks = parties.table, np.full(ENEMIES, -1), np.full(ENEMIES, math.inf)
    nearest_m, count = math.inf, 0
    for e in range(len(table)):
        metres = length(parties.centres[e, 0] - parties.centres[p, 0])
        if table[e].side == table[p].side or table[e].scattered or metres > FURTHEST_M:
            continue
        heat = 4 if parties.fire[p, e] | parties.fire[e, p] else 1.5 if table[e].fired | table[e].fired_on else 1
        nearest_m, count = min(nearest_m, metres), min(count + 1, ENEMIES)
        rank = metres / heat / (1.5 if table[e].people > 1 else 1)
        for i in range(ENEMIES):
            if rank < ranks[i]:
                ranks[i], chosen[i], rank, e = rank, e, ranks[i], chosen[i]
    return chosen[: max(count, 1)], nearest_m


@inner
def _own_spans(spans: Table, tracks: Tracks, parties: Parties, p: int) -> None:
    """`same_movers` is 1 if those who moved most did so too when the party last split, and -1 if the others did."""
    party, members = parties.table[p], members_of(parties, p)
    present, latest, lead = spread(tracks, members, 0), np.zeros(len(members)), np.empty(len(members))
    split = False
    for n in range(SPANS):
        span, start, end = spans[n], SPAN_STEPS[n], SPAN_STEPS[n + 1]
        span.known, span.unevenness = end < party.known, unevenness(tracks, members, start, end)
        span.spread = math.log((spread(tracks, members, end) + 1) / (present + 1))
        span.other_fire = _share(party.fired | party.fired_on, start, end)
        for i in range(len(members)):
            lead[i] = length(tracks.paths[members[i], start] - tracks.paths[members[i], end]) / (STEP_S * (end - start))
            span.pace += lead[i] / len(members)
        for i in range(len(members)):
            lead[i] = (lead[i] - span.pace) / (span.pace + 0.3)
            latest[i] = latest[i] if split else lead[i]
            span.same_movers += lead[i] * latest[i] / len(members)
        split |= span.unevenness > 0.4


@inner
def _shared_spans(spans: Table, parties: Parties, p: int, e: int, friend: int, traded: int) -> None:
    us, them, at_them, at_us = parties.centres[p], parties.centres[e], parties.fire[p, e], parties.fire[e, p]
    party, enemy = parties.table[p], parties.table[e]
    for n in range(SPANS):
        span: Record = spans[n]
        start, end = SPAN_STEPS[n], SPAN_STEPS[n + 1]
        ours, theirs = relative_velocity(parties, p, e, start, end), relative_velocity(parties, e, p, start, end)
        span.closing, span.crossing = ours.real, abs(ours.imag)
        span.enemy_closing, span.enemy_crossing = theirs.real, abs(theirs.imag)
        span.range = math.log((length(them[end] - us[end]) + 3) / (length(them[0] - us[0]) + 3))
        if friend >= 0:
            span.off_friends = angle_between(parties.centres[friend, start] - them[start], us[start] - them[start]) / 90
        span.fired, span.fired_on = _share(at_them, start, end), _share(at_us, start, end)
        span.friends_fire = _share(traded, start, end)
        span.other_fire = _share((party.fired & ~at_them) | (party.fired_on & ~at_us), start, end)
        span.enemy_other_fire = _share((enemy.fired | enemy.fired_on) & ~(at_them | at_us | traded), start, end)


@inner
def _share(seconds: int, start: int, end: int) -> float:
    """From 0.5 for one of a span's seconds to 1 for all, or 0. A game that sends only kills has few."""
    count = 0
    for ago in range(STEP_S * start, STEP_S * end):
        count += seconds >> ago & 1
    return 0.5 + 0.5 * count / (STEP_S * (end - start)) if count else 0.0
