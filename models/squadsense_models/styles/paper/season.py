"""A finished set of results as the paper's X and Y."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from squadsense_models.styles.arrays import Floats, Ints
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.outcome import Skip, log_outcome, number
from squadsense_models.styles.result import MatchResult
from squadsense_models.styles.rows import FARTHEST, unit_of
from squadsense_models.styles.vocabulary import Vocabulary

_ABSURD = 8.0  # spreads from the median; least squares would follow a score beyond this anywhere


@dataclass(frozen=True)
class Season:
    results: list[MatchResult]
    """Those that count, each once, in the order given."""
    player_ids: list[str]
    player: Ints
    """(M,) each result's place in `player_ids`."""
    x: sparse.csr_array
    """(M, F)"""
    y: Floats
    """(M,)"""
    vocabulary: Vocabulary
    origin: Floats
    gain: Floats

    @classmethod
    def of(cls, results: Iterable[MatchResult], config: StyleConfig) -> Self:
        counted, y = _counted(results, config)
        places: dict[str, int] = {}
        player = np.array([places.setdefault(result.player_id, len(places)) for result in counted])
        vocabulary, indicators = _indicators(counted, config)
        origin, gain, numbers = _numbers(counted, vocabulary)
        x = sparse.hstack([sparse.csr_array(numbers), indicators[:, vocabulary.first_indicator :]], format="csr")
        middle, spread = unit_of(y)
        y = y.clip(middle - _ABSURD * spread, middle + _ABSURD * spread) if spread else y
        return cls(counted, list(places), player, x, y, vocabulary, origin, gain)


def _counted(results: Iterable[MatchResult], config: StyleConfig) -> tuple[list[MatchResult], Floats]:
    counted, outcomes, seen, lacking = [], [], set[tuple[str, str]](), 0
    for result in results:
        outcome = log_outcome(result, config)
        if isinstance(outcome, Skip):
            lacking += outcome is Skip.NO_OUTCOME
        elif (key := (result.match_id, result.player_id)) not in seen:
            seen.add(key)
            counted.append(result)
            outcomes.append(outcome)
    if not counted:
        raise ValueError(
            f"no result has a number in the field {config.outcome!r}, which is set as the outcome"
            if lacking
            else f"no result counts: one must score over {config.min_score:g} and last over {config.min_duration_s:g} s"
        )
    return counted, np.array(outcomes)


def _indicators(results: list[MatchResult], config: StyleConfig) -> tuple[Vocabulary, sparse.csr_array]:
    vocabulary, columns, ends = Vocabulary.start(config), list[int](), [0]
    uses = Counter(choice for result in results for choice in vocabulary.choices(result))
    vocabulary = vocabulary.grown((choice for choice, _ in uses.most_common()), config.vocabulary_limit)
    for result in results:
        _, found, _ = vocabulary.admit(result, config.vocabulary_limit)
        columns += found
        ends.append(len(columns))
    return vocabulary, sparse.csr_array((np.ones(len(columns)), columns, ends), (len(results), len(vocabulary)))


def _numbers(results: list[MatchResult], vocabulary: Vocabulary) -> tuple[Floats, Floats, Floats]:
    """Each number's origin and gain, and the intercept's and their standardised columns. A missing number is 0."""
    count = vocabulary.first_indicator
    origin, gain, x = np.zeros(count), np.zeros(count), np.full((len(results), count), np.nan)
    x[:, 1] = np.array([result.rank for result in results], float)  # None becomes NaN
    for f, field in enumerate(vocabulary.numeric[1:], 2):
        x[:, f] = np.array([number(result, field) for result in results], float)
    x = np.where(np.isinf(x), np.nan, x).clip(-1e38, 1e38)
    for f in range(1, count):
        origin[f], spread = unit_of(x[~np.isnan(x[:, f]), f])
        gain[f] = 1 / spread if spread > 1e-38 else 0
    x = np.nan_to_num((x - origin) * gain).clip(-FARTHEST, FARTHEST)
    x[:, 0] = 1
    return origin, gain, x
