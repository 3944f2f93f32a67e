"""Simpler forecasters to measure against. Each returns the forecast that it made before seeing each result."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from benchmarks.styles.scoring import rmse
from squadsense_models.styles import MatchResult
from squadsense_models.styles.features import Floats

_USUAL_SECONDS = 900


def features(result: MatchResult) -> dict[str, float]:
    choices = (*(f"role {role}" for role in result.roles), f"mode {result.mode}", f"map {result.map}")
    rank = 0.0 if result.rank is None else result.rank / 50 - 1
    length = math.log(result.duration_s / _USUAL_SECONDS) if result.duration_s else 0.0
    return {"intercept": 1.0, "rank": rank, "length": length} | dict.fromkeys(choices, 1.0)


def player_ridge(results: Sequence[MatchResult], ridge: float) -> Floats:
    """A global regression, and an exact ridge regression of its residuals for each player, in plain numpy.

    Both are recursive least squares. A player's intercept has a fifth of the penalty, which forecasts better.
    """
    columns: dict[str, int] = {}
    rows = [{columns.setdefault(name, len(columns)): x for name, x in features(r).items()} for r in results]
    count = len(columns)
    prior = np.diag([5 / ridge, *[1 / ridge] * (count - 1)])
    shared = np.zeros(count), np.diag([1e4, *[1.0] * (count - 1)])
    own: dict[str, tuple[Floats, Floats]] = {}
    forecasts = np.empty(len(results))
    for i, (result, row) in enumerate(zip(results, rows, strict=True)):
        if result.player_id not in own:
            own[result.player_id] = np.zeros(count), prior.copy()
        x, y = np.zeros(count), math.log(result.score)
        x[list(row)] = list(row.values())
        forecasts[i] = x @ shared[0] + x @ own[result.player_id][0]
        _learn(*shared, x, y)
        _learn(*own[result.player_id], x, float(y - x @ shared[0]))
    return forecasts


def tuned_ridge(results: Sequence[MatchResult]) -> float:
    """The ridge's RMSE, with its penalty doubled or halved for as long as that helps on these very results."""
    errors = {20.0: rmse(results, player_ridge(results, 20))}
    for factor in (2, 0.5):
        while (ridge := factor * min(errors, key=errors.__getitem__)) not in errors and 1 < ridge < 1000:
            errors[ridge] = rmse(results, player_ridge(results, ridge))
    return min(errors.values())


def _learn(weights: Floats, covariance: Floats, x: Floats, y: float) -> None:
    along = covariance @ x
    gain = along / (1 + x @ along)
    weights += gain * (y - x @ weights)
    covariance -= gain[:, None] * along


def river_regression(results: Sequence[MatchResult]) -> Floats:
    """River's linear regression as it comes, with a term for each feature and for each player's use of it."""
    from river.linear_model import LinearRegression

    model, forecasts = LinearRegression(), np.empty(len(results))
    for i, result in enumerate(results):
        shared = features(result).items()
        x: dict[Hashable, float] = {f"{who} {name}": value for who in ("", result.player_id) for name, value in shared}
        forecasts[i] = model.predict_one(x)
        model.learn_one(x, math.log(result.score))
    return forecasts
