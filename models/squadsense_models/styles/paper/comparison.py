"""The global weights under two values of a field, such as two patches."""

from collections import Counter
from collections.abc import Iterable
from typing import cast

import numpy as np
from scipy import sparse

from squadsense_models.styles.arrays import Floats
from squadsense_models.styles.config import StyleConfig
from squadsense_models.styles.outcome import log_length
from squadsense_models.styles.paper.season import Season
from squadsense_models.styles.result import MatchResult
from squadsense_models.styles.trend import Effects
from squadsense_models.styles.views.population import Comparison, moves

_LEVEL_RIDGE = 3.0  # holds a player's level towards zero, with the weight of so many matches
_WEIGHT_RIDGE = 0.1


def compare(
    results: Iterable[MatchResult],
    field: str,
    values: tuple[str, str] | None = None,
    config: StyleConfig | None = None,
) -> Comparison:
    """How the weights differ between two values of a field: by default, the last two to appear.

    Both sets are fitted at once, with one level for each player, so a change in who plays is not taken for a change
    in the game.
    """
    results, config = list(results), config or StyleConfig()
    seen = Counter(filter(None, (_value(result, field) for result in results)))
    listed = ", ".join(list(seen)[:12])
    if len(seen) < 2:
        raise ValueError(f"a comparison needs two values of {field!r}, and the results have {listed or 'none'}")
    wanted = [_matching(value, seen) for value in values] if values else list(seen)[-2:]
    if wanted[0] == wanted[1] or not seen.keys() >= set(wanted):
        raise ValueError(f"name two different values of {field!r}, among {listed}")

    season = Season.of((result for result in results if _value(result, field) in wanted), config)
    later = np.array([_value(result, field) == wanted[1] for result in season.results])
    if later.all() or not later.any():
        raise ValueError(f"no result counts where {field} is {wanted[not later.any()]}")
    sides = [sparse.csr_array(season.x.multiply(side[:, None])) for side in (~later, later)]
    weights, covariance = _fit(season, sparse.hstack([*sides, _lengths(season, config)], format="csr"))
    features, usage = len(season.vocabulary), np.asarray((season.x != 0).mean(axis=0))

    def effects(side: int) -> Effects:
        own, used = slice(side * features, (side + 1) * features), np.asarray((sides[side] != 0).sum(axis=0)) > 0
        return Effects.of(0, 0, weights[own], covariance[own, own], usage * used, season.vocabulary)

    return Comparison(wanted[0], wanted[1], moves(effects(0), effects(1), season.vocabulary))


def _fit(season: Season, x: sparse.csr_array) -> tuple[Floats, Floats]:
    """Ridge regression with the players' levels eliminated: the weights and their covariance."""
    y, shrink = season.y - season.y.mean(), 1 / (np.bincount(season.player) + _LEVEL_RIDGE)
    players = sparse.csr_array((np.ones(len(y)), (season.player, np.arange(len(y)))))
    totals = players @ x
    absorbed = totals.T.multiply(shrink)
    inverse = np.linalg.inv((x.T @ x - absorbed @ totals).toarray() + _WEIGHT_RIDGE * np.eye(x.shape[1]))
    weights = inverse @ (x.T @ y - absorbed @ (players @ y))
    miss = y - x @ weights
    noise = miss @ (miss - (shrink * (players @ miss))[season.player]) / max(len(y) - x.shape[1], 1)
    return weights, inverse * noise


def _lengths(season: Season, config: StyleConfig) -> sparse.csr_array:
    """(M, 1) log lengths round their mean, and 0 where none is given."""
    lengths = np.ma.masked_invalid([log_length(result, config) for result in season.results])
    return sparse.csr_array(np.ma.filled(lengths - lengths.mean(), 0)[:, None])


def _value(result: MatchResult, field: str) -> str:
    value = cast(str | float | None, getattr(result, field) if field in ("mode", "map") else result.extras.get(field))
    return "" if value is None else value.strip().casefold() if isinstance(value, str) else f"{value:.15g}"


def _matching(value: str, seen: Counter[str]) -> str:
    """The value as the results give it: a patch that was sent as the number 1.0 is known as 1."""
    value = value.strip().casefold()
    try:
        return value if value in seen else f"{float(value):.15g}"
    except ValueError:
        return value
