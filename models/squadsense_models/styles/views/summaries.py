"""The catalogue as an analyst or an operator reads it."""

import math
from dataclasses import dataclass

import numpy as np

from squadsense_models.styles.archetypes.names import Likeness
from squadsense_models.styles.arrays import Floats
from squadsense_models.styles.catalogue import Catalogue
from squadsense_models.styles.config import MAX_VOCABULARY, StyleConfig
from squadsense_models.styles.vocabulary import OTHER, Vocabulary


@dataclass(frozen=True)
class Weight:
    """What one feature adds to the log score. A number's weight is for one standard deviation of it."""

    kind: str
    """`intercept`, `rank`, `role`, `mode`, `map`, or the name of an extra field."""
    name: str
    weight: float


@dataclass(frozen=True)
class StyleSummary:
    style_id: str
    name: str
    size: int
    """Players whose style this was at their last reassignment."""
    weights: list[Weight]
    """Against the average player."""
    description: str = ""
    """What the name rests on, in plain sentences."""


@dataclass(frozen=True)
class ArchetypeSummary:
    archetype_id: str
    name: str
    size: int
    """Players whose archetype this was at their last reassignment."""
    description: str
    picks: dict[str, float]
    """For up to eight of its commonest roles, the share of a member's recent matches in which they picked it."""


@dataclass(frozen=True)
class Health:
    """Errors are over roughly the last 10,000 results, and None before the first reassignment."""

    rmse: float | None
    baseline_rmse: float | None
    """Of the global regression alone."""
    moved_share: float
    """Of the players in the last reassignment, those whose style it changed."""
    styles: int
    results: int
    reassignments: int


def weights_of(weights: Floats, vocabulary: Vocabulary) -> list[Weight]:
    """Labelled, and in order of kind and name."""
    order = sorted(range(len(vocabulary)), key=lambda f: (vocabulary.kind_of[f], vocabulary.features[f].name))
    return [Weight(*vocabulary.features[f], round(float(weights[f]), 4)) for f in order]


def summarise(catalogue: Catalogue) -> list[StyleSummary]:
    summaries = [
        StyleSummary(
            catalogue.ids[k],
            style.name,
            style.size,
            weights_of(style.centre - catalogue.average, catalogue.vocabulary),
            catalogue.portrait(k).description(style.traits),
        )
        for k, style in enumerate(catalogue.styles)
    ]
    return sorted(summaries, key=lambda summary: -summary.size)


def summarise_archetypes(catalogue: Catalogue) -> list[ArchetypeSummary]:
    archetypes, vocabulary, summaries = catalogue.archetypes, catalogue.vocabulary, []
    for k, archetype in enumerate(archetypes.living):
        shares = archetype.sums.picked / archetype.sums.mass
        commonest = [f for f in np.argsort(-shares, kind="stable")[:8].tolist() if shares[f] >= 0.01]
        picks = {vocabulary.features[f].name: round(float(shares[f]), 3) for f in commonest}
        words = Likeness(archetypes, k, vocabulary).description()
        summaries.append(ArchetypeSummary(archetypes.ids[k], archetype.name, archetype.size, words, picks))
    return sorted(summaries, key=lambda summary: -summary.size)


def warnings(catalogue: Catalogue, config: StyleConfig) -> list[str]:
    usage, found = catalogue.variances.usage, []
    for f, (kind, name) in enumerate(catalogue.vocabulary.features):
        if name == OTHER:
            found.append(
                f"The vocabulary is full, so the least used values of `{kind}` share one weight, in {usage[f]:.1%} of "
                f"recent results. Raise `styles.vocabulary_limit` from {config.vocabulary_limit} ({MAX_VOCABULARY} at "
                "most), or send fewer values."
            )
    if catalogue.results and catalogue.archetypes.habits == config.habits:
        found += [
            f"No recent result has a number above zero in `{habit}`, which `styles.habits` names."
            for habit, amount in zip(config.habits, catalogue.archetypes.amounts[1:], strict=True)
            if not amount
        ]
    return found


def health(catalogue: Catalogue) -> Health:
    record = catalogue.record
    rmse, baseline = (
        round(math.sqrt(squares / record.results), 4) if record.results else None
        for squares in (record.model_squares, record.baseline_squares)
    )
    return Health(
        rmse, baseline, round(record.moved, 4), len(catalogue.styles), catalogue.results, catalogue.reassignments
    )
