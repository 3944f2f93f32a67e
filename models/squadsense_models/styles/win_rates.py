"""How often each role, map and archetype wins, and how often it would if the same people played them all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.features import Floats
from squadsense_models.styles.player import Player
from squadsense_models.styles.regression import Z_95, usual_choice_contrasts
from squadsense_models.styles.winning import Records

_BUCKETS = 1024  # of matches. The results of one match are not independent, but those of different buckets are.
_EFFECT_SD = 0.15  # the prior on what a choice adds to the chance of winning


@dataclass(frozen=True)
class WinRate:
    """How often a choice or an archetype won, in the players' last 200 counted results or so.

    Attributes:
        kind: `role`, `mode`, `map`, an extra field, or `archetype`.
        name: The role, mode, map or other value, or the archetype's name.
        results: Those with it that were won or lost.
        wins: Those that were won.
        rate: The wins over the results. `low` to `high` is a 95% interval, which allows for results that share a match.
        adjusted: The rate allowing for who picks it, by comparing each player only with themselves. For an archetype,
            it is what its members' picks would win in anyone's hands, and None if the game has no roles.
            `adjusted_low` to `adjusted_high` is a 95% interval.

    >>> from squadsense_models.styles import MatchResult, StyleModel
    >>> model = StyleModel()
    >>> played = [MatchResult(f"m{n}", "ann", n, 900, roles=("medic",), extras={"won": n % 4}) for n in range(8)]
    >>> _ = model.learn_many(played)
    >>> [(each.name, each.wins, each.rate) for each in model.win_rates()]
    [('medic', 6, 0.75)]
    """

    kind: str
    name: str
    results: int
    wins: int
    rate: float
    low: float
    high: float
    adjusted: float | None = None
    adjusted_low: float | None = None
    adjusted_high: float | None = None


class WinTally:
    """Sums over players, which can be added a page at a time. Its C columns are the features, then the archetypes."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, features = catalogue, len(catalogue.vocabulary)
        columns = features + len(catalogue.archetypes.living)
        self._counts = np.zeros((2, _BUCKETS, columns))
        """Results and wins."""
        self._picks = np.zeros((columns - features, features))
        self._gram, self._moment = np.zeros((features, features)), np.zeros(features)
        """Equation 17: of the regression of winning on the features, with each player's own means taken out."""

    def add(self, players: Sequence[Player], archetype_ids: Sequence[str | None]) -> None:
        if not any(player.outcomes for player in players):
            return
        from scipy.sparse import csr_array, eye_array, hstack

        catalogue, features = self._catalogue, len(self._moment)
        records = Records(list(map(catalogue.refresh_player, players)), catalogue.scales)
        rows, known = records.rows, np.flatnonzero(records.outcome)
        x = csr_array((rows.value.astype(float), rows.column, rows.start), (len(rows.noise), features))[known]
        won, owner = records.won[known], records.owner[known]
        member = csr_array(np.array(archetype_ids, str)[:, None] == np.array(catalogue.archetypes.keys.ids, str))[owner]
        bucket = eye_array(_BUCKETS, format="csr")[records.match[known] % _BUCKETS].T
        present = hstack([x != 0, member], format="csr")
        self._counts += [(bucket @ present).toarray(), (bucket.multiply(won) @ present).toarray()]
        self._picks += (member.T @ x).toarray()

        own = eye_array(len(players), format="csr")[owner].T
        totals = (own @ x).toarray()
        means = totals.T / np.bincount(owner, minlength=len(players)).clip(min=1)
        self._gram += (x.T @ x).toarray() - means @ totals
        self._moment += x.T @ won - means @ (own @ won)

    def rates(self) -> list[WinRate]:
        """Return the win rates by kind, and the most played of each kind first."""
        catalogue, vocabulary = self._catalogue, self._catalogue.vocabulary
        results, wins = self._counts.sum(axis=1)
        if not results[0]:
            return []
        rate = wins / results.clip(min=1)
        # The design effect: five teammates on one side of a map are worth one result, not five.
        scatter = ((self._counts[1] - rate * self._counts[0]) ** 2).sum(axis=0)
        design = (scatter / (results * rate * (1 - rate) + 1e-9)).clip(min=1)
        effect, variance = self._fit_effects(results, noise=max(rate[0] * (1 - rate[0]), 0.01))
        margin = Z_95 * np.sqrt(variance * design)
        adjusted = (rate[0] + effect + np.outer([0, -1, 1], margin)).clip(0, 1)
        figures = np.vstack([rate, *_wilson_interval(rate, results.clip(min=1) / design), adjusted]).round(4).T.tolist()

        labels = [*vocabulary.features, *(("archetype", each.name) for each in catalogue.archetypes.living)]
        kind_of = np.append(vocabulary.kind_of, [len(vocabulary.kinds)] * len(self._picks))
        return [
            WinRate(labels[c][0], labels[c][1], int(results[c]), int(wins[c]), *figures[c][: 6 if variance[c] else 3])
            for c in np.lexsort((-results, kind_of))
            if c >= vocabulary.first_indicator and results[c]
        ]

    def _fit_effects(self, results: Floats, noise: float) -> tuple[Floats, Floats]:
        """Return (C,) what each column adds to the chance of winning, against the usual, and its variance."""
        features = len(self._moment)
        usage = results[:features] / results[0]
        picks = (self._picks / results[features:, None].clip(min=1) - usage) * self._catalogue.roles
        contrasts = np.vstack([usual_choice_contrasts(usage, self._catalogue.vocabulary), picks])
        covariance = np.linalg.inv(self._gram / noise + np.eye(features) / _EFFECT_SD**2)
        return contrasts @ covariance @ self._moment / noise, ((contrasts @ covariance) * contrasts).sum(axis=1)


def _wilson_interval(rate: Floats, trials: Floats) -> tuple[Floats, Floats]:
    pull = Z_95**2 / trials
    centre, margin = rate + pull / 2, np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
