"""Hysteresis: turns a flickering run of probabilities into a label that a game can act on.

A label is an index. One past the end of the probabilities is a label that the networks do not know, and counts as 0.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import inner

NONE = "none"
"""The label of a squad that is in no formation."""

CLUSTER = "cluster"

PATIENCE_S = 0.7
"""How long a rival label must be certain before it takes over. A smaller lead takes longer in proportion."""

SLACK = 0.15
"""A lead in probability below this never adds up to a change."""

SURE = 0.7
"""A new squad takes a label that is this probable without waiting."""

NO_LABEL = -1

HELD = np.dtype(
    [
        ("label", "<i4"),
        ("previous", "<i4"),
        ("confidence", "<f8"),
        ("doubt", "<f8"),  # Page's cumulative sum of the best rival's lead, in seconds
        ("settled", "<i8"),  # until then, the label is only a guess
    ]
)
Held: TypeAlias = Any
"""A record of `HELD`: the label that a game server holds for a squad, and the case against it."""

Probabilities: TypeAlias = NDArray[np.float64]


@inner
def guess(held: Held, probabilities: Probabilities, none: int) -> bool:
    """Take a label from a squad's first tick, to be replaced freely. Returns whether the label changed."""
    best = _likeliest(probabilities, NO_LABEL)
    label = best if probabilities[best] >= SURE else none
    held.settled, held.doubt = False, 0.0
    return _hold(held, label, _probability(probabilities, label))


@inner
def weigh(held: Held, probabilities: Probabilities, seconds: float) -> bool:
    """Take in what the networks made of the last `seconds`. Returns whether the label changed."""
    label, best = held.label, _likeliest(probabilities, NO_LABEL)
    if not held.settled and probabilities[best] >= SURE:
        label, held.settled = best, True
    else:
        lead = probabilities[_likeliest(probabilities, label)] - _probability(probabilities, label)
        held.doubt = max(0.0, held.doubt + (lead - SLACK) * seconds)
        if held.doubt >= PATIENCE_S * (1 - SLACK):
            label = best
    return _hold(held, label, _probability(probabilities, label))


@inner
def disband(held: Held, none: int) -> bool:
    """Too few units are left for any formation, which needs no second look. Returns whether the label changed."""
    held.settled, held.doubt = False, 0.0
    return _hold(held, none, 1.0)


@inner
def _hold(held: Held, label: int, confidence: float) -> bool:
    held.confidence = confidence
    if label == held.label:
        return False
    held.previous, held.label, held.doubt = held.label, label, 0.0
    return True


@inner
def _likeliest(probabilities: Probabilities, but_for: int) -> int:
    best = int(but_for == 0)
    for label in range(len(probabilities)):
        if label != but_for and probabilities[label] > probabilities[best]:
            best = label
    return best


@inner
def _probability(probabilities: Probabilities, label: int) -> float:
    return probabilities[label] if 0 <= label < len(probabilities) else 0.0
