"""The pending players' windows, weighed against a catalogue's styles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.player import Player
from squadsense_models.styles.pool import Members
from squadsense_models.styles.rows import Rows, read_rows
from squadsense_models.styles.verdicts import Verdicts, weigh


@dataclass(frozen=True)
class Batch:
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
    def verdicts(self) -> Verdicts:
        return weigh(self.rows, self.first, self.last, self.home, self.catalogue.mixture, may_change=True)

    @cached_property
    def members(self) -> Members:
        """Each player's rows since they last changed style."""
        return Members.of(self.rows, self.verdicts.first, self.last, self.catalogue.mixture.own_variance)

    @cached_property
    def purely(self) -> Floats:
        """(J, K) the probability of being of each style and no other."""
        return self.verdicts.probability.diagonal(axis1=1, axis2=2)
