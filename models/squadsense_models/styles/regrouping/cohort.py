"""The pending players' windows, weighed against a catalogue's styles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from squadsense_models.compiled import compiled
from squadsense_models.styles.archetypes.mixture import RECENT
from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.members import Members, Misfit, tallies
from squadsense_models.styles.membership import Mixture, believe
from squadsense_models.styles.player import Player
from squadsense_models.styles.rows import Rows, read_rows


class Beliefs(NamedTuple):
    first: Ints
    """(J,) the row at which each player's present style begins."""
    probability: Floats
    """(J, K, K) upper triangular."""


@dataclass(frozen=True)
class Cohort:
    """J players, each with rows `first[j]` up to `last[j]`."""

    catalogue: Catalogue
    rows: Rows
    first: Ints
    last: Ints
    home: Ints
    """(J,) the style whose pool each player is in, or -1."""

    @classmethod
    def of(cls, catalogue: Catalogue, players: Sequence[Player]) -> Self:
        rows = read_rows(b"".join([player.window for player in players]), catalogue.scales)
        bounds = np.cumsum([0, *(player.rows for player in players)]).clip(max=len(rows.noise))
        home = np.array([catalogue.places.get(player.pooled_in, -1) for player in players])
        return cls(catalogue, rows, bounds[:-1], bounds[1:], home)

    @cached_property
    def played(self) -> Floats:
        """(J, F) the matches in each window that have each feature."""
        return tallies(self.rows, self.first, self.last, len(self.catalogue.vocabulary))

    @cached_property
    def lately(self) -> Floats:
        """(J, F) the same, of the matches that archetypes go by."""
        return tallies(self.rows, np.maximum(self.first, self.last - RECENT), self.last, len(self.catalogue.vocabulary))

    @cached_property
    def beliefs(self) -> Beliefs:
        return _beliefs(self.rows, self.first, self.last, self.home, self.catalogue.mixture)

    @cached_property
    def members(self) -> Members:
        """By each player's rows since they last changed style."""
        return Members.of(self.rows, self.beliefs.first, self.last, self.catalogue.mixture.spread)

    @cached_property
    def purely(self) -> Floats:
        """(J, K) the probability of being of each style and no other."""
        return self.beliefs.probability.diagonal(axis1=1, axis2=2)

    def misfit(self, k: int, chosen: Ints) -> Misfit:
        style = self.catalogue.styles[k]
        return self.members[chosen].misfit(style.centre, style.level_variance)


@compiled
def _beliefs(rows: Rows, first: Ints, last: Ints, home: Ints, mixture: Mixture) -> Beliefs:
    styles = len(mixture.level_variance)
    out = Beliefs(first.copy(), np.zeros((len(first), styles, styles)))
    for j in range(len(first)):
        belief = believe(rows, first[j], last[j], last[j], mixture, home[j])
        out.first[j] = belief.first
        for a in range(styles):
            for b in range(a, styles):
                out.probability[j, a, b] = belief.probability[a, b]
    return out
