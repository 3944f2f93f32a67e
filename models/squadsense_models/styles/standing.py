"""From probabilities and draws to what is said of a player: their style or archetype, and whether they are sticky."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from squadsense_models.styles.arrays import Flags, Ints

NO_KEY = 0
"""In place of the key of a style or an archetype."""
FEWEST_MATCHES = 5

_CLEAR_LEAD = 1.5  # times as likely as what the player holds
_PATIENCE = [min(round(1.7 ** (changes - 4)), 1000) for changes in range(19)]


class Label(NamedTuple):
    """The style, or the archetype, that a player is said to have."""

    key: int = NO_KEY
    doubts: int = 0
    """Matches in a row after which another has been clearly likelier."""
    changes: int = 0


def relabel(
    label: Label, matches: int, shares: list[float], fits: list[bool], keys: Sequence[int], places: Mapping[int, int]
) -> Label:
    """The label after one more look at the probabilities. `fits` says whose names are true of this player.

    A label changes only for a clear lead, and the more often it has changed, the longer that lead must last. So a
    newcomer moves at once, and a veteran whose form swings is not renamed with every swing.
    """
    if not keys:
        return label
    best, held = shares.index(max(shares)), places.get(label.key)
    ready = fits[best] and (matches >= 20 or (matches >= FEWEST_MATCHES and shares[best] >= 0.5))
    changes = min(label.changes + 1, len(_PATIENCE) - 1)
    if held is None or not fits[held]:
        return Label(keys[best] if ready else NO_KEY, 0, label.changes if label.key == NO_KEY else changes)
    if not ready or shares[best] <= _CLEAR_LEAD * shares[held]:
        return Label(keys[held], 0, label.changes)
    if label.doubts + 1 < _PATIENCE[label.changes]:
        return Label(keys[held], label.doubts + 1, label.changes)
    return Label(keys[best], 0, changes)


def has_settled(tenure: int, probability: float) -> bool:
    """Whether a style enters a player's progression. Just after a change, a mix of old and new can pass for a third."""
    return tenure >= 16 and probability >= 0.95


def sticky_and_hybrid(draws: Ints) -> tuple[Flags, Flags]:
    """The paper's tests on draws (J, 10), where -1 is none: one style five times, and two styles four times each.

    A player who passes both is a hybrid only.
    """
    repeats = (draws[:, :, None] == draws[:, None, :]).sum(axis=2) * (draws >= 0)
    most = repeats.max(axis=1)
    hybrid = (repeats >= 4).sum(axis=1) > most
    return np.asarray((most >= 5) & ~hybrid), np.asarray(hybrid)
