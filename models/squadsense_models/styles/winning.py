"""Winning: what a player's own record says of their next match.

The results of one match reach different workers in any order, so nothing here compares a result with the rest of its
match while learning. Who played together is found when it is needed, from the hashes of their matches.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from squadsense_models.styles.features import Floats, Ints, Scales
from squadsense_models.styles.player import Player, read_windows

_SPANS = np.array([200, 200, 200, 5])  # the matches over which wins, margins, scores and form are averaged
_SHRINKAGE = np.array([12, 12, 10, 5])  # each is held towards the average with the weight of so many matches
_PRIOR_MEAN, _PRIOR_SD = np.array([0.9, 0.5, 0.04, 0.05]), np.array([0.1, 0.2, 0.04, 0.04])
_PACE_SCALE = 0.25  # in log length: a match this much shorter than usual was a rout
_PACE_STEPS = 60


def encode_outcome(won: bool | None, excess_length: float) -> int:
    """Return a byte: 0 if the outcome is unknown, and otherwise odd for a win, and higher for a quicker match."""
    return 0 if won is None else 2 * (1 + round(_PACE_STEPS * (1 - math.tanh(excess_length / _PACE_SCALE)))) + won


class Records:
    """The `Windows` of J players, with the `owner` and the encoded `outcome` of each row."""

    def __init__(self, players: Sequence[Player], scales: Scales) -> None:
        self.rows, self.first, self.last = read_windows(players, scales)
        outcomes = b"".join([player.outcomes.rjust(player.rows, b"\0") for player in players])
        self.owner = np.arange(len(players)).repeat(self.last - self.first)
        self.outcome = np.frombuffer(outcomes, np.uint8).astype(int)
        self.won, self._players = self.outcome % 2, players

    @property
    def match(self) -> Ints:
        """(M,) a hash of each row's match."""
        return np.concatenate([player.match_numbers() for player in self._players])

    def summarise(self, first: Ints, last: Ints, win_rate: float) -> Floats:
        """Return (N, 4) the wins, margins, scores and form in N stretches of rows, against the average player's."""
        known, pace = self.outcome > 0, (self.outcome // 2 - 1) / _PACE_STEPS - 1
        wins, scores = (self.won - win_rate) * known, self.rows.residual / np.sqrt(self.rows.noise)
        running = np.zeros((4, len(known) + 1))
        np.cumsum([wins, wins * pace, scores, known], axis=1, out=running[:, 1:])
        end, start = last[:, None], np.maximum(first[:, None], last[:, None] - _SPANS)
        total = running[[0, 1, 2, 2], end] - running[[0, 1, 2, 2], start]
        count = np.where([True, True, False, False], running[3, end] - running[3, start], end - start)
        return np.asarray(total / (count + _SHRINKAGE))


@dataclass(frozen=True)
class WinRegression:
    """Equation 15: a regression of whether a player won on what their record was before the match."""

    sums: Floats = field(default_factory=lambda: np.zeros((len(_SPANS) + 2, len(_SPANS) + 2)))
    """The decayed sum of v vᵀ, where v is the record, then 1, then whether they won."""

    @property
    def win_rate(self) -> float:
        """Of all results. It is a half for two teams, and far less in a battle royale."""
        return float((self.sums[-2, -1] + 10) / (self.sums[-2, -2] + 20))

    @property
    def weights(self) -> Floats:
        precision, moment = 0.25 / _PRIOR_SD**2, self.sums[:-2, -1] - self.win_rate * self.sums[:-2, -2]
        return np.asarray(np.linalg.solve(self.sums[:-2, :-2] + np.diag(precision), moment + precision * _PRIOR_MEAN))

    def updated(self, players: Sequence[Player], scales: Scales, decay: float) -> Self:
        """Learn from these players' pending results."""
        if not (players := [player for player in players if player.outcomes]):
            return self
        records = Records(players, scales)
        first_pending = records.last - [player.pending_count for player in players]
        new = np.flatnonzero((np.arange(len(records.owner)) >= first_pending[records.owner]) & (records.outcome > 0))
        before = records.summarise(records.first[records.owner[new]], new, self.win_rate)
        v = np.column_stack([before, np.ones(len(new)), records.won[new]])
        return replace(self, sums=decay * self.sums + v.T @ v)

    def strengths(self, players: Sequence[Player], scales: Scales, score_leads: Floats) -> Floats:
        """Equation 16: return (J,) what each player of a lobby adds to the log odds that their team wins.

        `score_leads` (J,) is how much better than their record each is said to score, in log score.
        """
        records, rate, weights = Records(players, scales), self.win_rate, self.weights
        edges = records.summarise(records.first, records.last, rate) @ weights
        edges += weights[2:].sum() * score_leads / math.sqrt(scales.noise[0])
        # Five who always play together each have the whole team's record, and five strangers each have their own.
        played = np.column_stack([records.match, records.won, records.owner])[records.outcome > 0]
        sides = Counter((match, won) for match, won, _ in set(map(tuple, played.tolist())))
        teammates = sum(count**2 for count in sides.values()) / sides.total()
        return np.asarray(edges / teammates / (rate * (1 - rate)))
