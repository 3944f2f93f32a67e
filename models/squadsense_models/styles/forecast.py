"""The step taken for every result: forecast it from the player's window, then see what it says about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import msgspec
import numpy as np

from squadsense_models.compiled import compiled, inner
from squadsense_models.errors import StateError
from squadsense_models.styles.archetypes import RECENT_MATCHES, Behaviour, infer_archetypes
from squadsense_models.styles.catalogue import Catalogue, Parameters
from squadsense_models.styles.features import (
    Flags,
    Floats,
    Ints,
    Rows,
    clip,
    count_features,
    decode_rows,
    encode_row,
    to_steps,
)
from squadsense_models.styles.membership import Posterior, infer_style
from squadsense_models.styles.player import Label, Player
from squadsense_models.styles.regression import OUTLIER, DiagonalFilter, predict_row, update_filter

MODEL_VERSION = "styles-2"
_MIN_LISTED = 0.001  # the least membership that an assessment shows
_BENEFIT_OF_DOUBT = 1.1


@dataclass(slots=True)
class Assessment:
    """The forecast that was made before a result was seen, and the player's style now that it has been.

    Attributes:
        style_id: The player's style, or None until there is evidence.
        style_name: Its name.
        probability: The probability of `style_id`, or 0 if there is none.
        memberships: Probabilities by style id, leaving out those under a thousandth. That of `style_id` is the highest.
        sticky: Whether one style was drawn at five of the player's last ten reassignments, and they are no hybrid.
        hybrid: Whether two styles were each drawn at four of them.
        expected_log_score: The forecast of the outcome's natural logarithm.
        surprise: The error of that forecast, in standard deviations.
        model_version: Changes when a release changes the model.
        archetype_id: The player's archetype, or None until there is evidence.
        archetype_name: Its name.
        archetype_probability: The probability of `archetype_id`, or 0 if there is none.

    >>> from squadsense_models.styles import MatchResult, StyleModel, simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=40, results=2000, styles=2).results)
    >>> assessment = model.learn_one(MatchResult("final", "p0", ts=2e9, score=1e6, mode="rush"))
    >>> assessment.style_name, assessment.surprise > 3
    ('All-Star', True)
    """

    style_id: str | None
    style_name: str | None
    probability: float
    memberships: dict[str, float]
    sticky: bool
    hybrid: bool
    expected_log_score: float
    surprise: float
    model_version: str
    archetype_id: str | None = None
    archetype_name: str | None = None
    archetype_probability: float = 0.0


class Forecast(msgspec.Struct):
    """What one result, or one match still to be played, says of a player."""

    expected: float
    """The log outcome."""
    rounded: list[float]
    """That and the surprise, as an event shows them."""
    steps: list[int]
    """What is stored, in steps: the outcome, the residual, the global fit's target, the error and the surprise."""
    tenure: int
    """How many matches the memberships rest on."""
    memberships: list[float]
    archetype_probabilities: list[float]
    eligible_archetypes: list[bool]


def forecast_matches(
    catalogue: Catalogue,
    kalman: DiagonalFilter,
    players: Sequence[Player],
    choices: Sequence[bytes],
    outcomes: Sequence[tuple[float, float]],
) -> list[Forecast]:
    """Forecast one match of each player in turn, and update `kalman` with its outcome unless that is NaN.

    `choices` are from `Vocabulary.encode`. Each of `outcomes` is a log outcome and the effect of the match's length.
    """
    windows = b"".join([player.window + encode_row(row) for player, row in zip(players, choices, strict=True)])
    starts = np.array([0, *accumulate([player.rows + 1 for player in players])])
    homes = catalogue.keys.indices([player.pooled_in for player in players])
    mixes = catalogue.archetypes.read_mixes([player.habits for player in players])
    columns = _forecast_windows(windows, starts, homes, np.array(outcomes), mixes, kalman, catalogue.parameters)
    return list(map(Forecast, *[column.tolist() for column in columns]))


def assess(catalogue: Catalogue, player: Player, forecast: Forecast) -> tuple[Assessment, Label, Label]:
    """Return a player's assessment, and their new style and archetype."""
    styles, archetypes = catalogue.keys, catalogue.archetypes.keys
    memberships, probabilities = forecast.memberships, forecast.archetype_probabilities
    style = styles.update_label(player.style, player.matches, memberships, [True] * len(memberships))
    archetype = archetypes.update_label(player.archetype, player.matches, probabilities, forecast.eligible_archetypes)

    if (k := styles.index.get(style.key)) is not None and memberships[k] < max(memberships):
        memberships = _favour(memberships, k)
    listed = {id_: share for id_, share in zip(styles.ids, memberships, strict=False) if share >= _MIN_LISTED}
    expected, surprise = forecast.rounded
    assessment = Assessment(None, None, 0.0, listed, player.sticky, player.hybrid, expected, surprise, MODEL_VERSION)
    if k is not None:
        assessment.style_id, assessment.style_name = styles.ids[k], catalogue.styles[k].name
        assessment.probability = memberships[k]
    if (k := archetypes.index.get(archetype.key)) is not None:
        assessment.archetype_id, assessment.archetype_name = archetypes.ids[k], catalogue.archetypes.living[k].name
        assessment.archetype_probability = probabilities[k]
    return assessment, style, archetype


def _favour(memberships: list[float], k: int) -> list[float]:
    """Return memberships with style k just ahead. Until a rival's lead has lasted, it may be only a swing of form."""
    odds = [*memberships[:k], _BENEFIT_OF_DOUBT * max(memberships), *memberships[k + 1 :]]
    return [round(each / sum(odds), 4) for each in odds]


@compiled
def _forecast_windows(
    windows: bytes,
    starts: Ints,
    homes: Ints,
    outcomes: Floats,
    mixes: tuple[Floats, Floats, Floats],
    kalman: DiagonalFilter,
    parameters: Parameters,
) -> tuple[Floats, Floats, Ints, Ints, Floats, Floats, Flags]:
    """Return the fields of `Forecast` for the last row of each of J windows.

    It is all one call because a keen player's results come one after another, and then a run is a single result.
    """
    rows, players = decode_rows(windows, parameters.scales), len(homes)
    if starts[players] != len(rows.noise):  # compiled code checks no index
        raise StateError("a styles player is damaged: their rows do not match their count")
    expected, rounded, steps = np.empty(players), np.zeros((players, 2)), np.empty((players, 5), np.int64)
    tenure, last = np.empty(players, np.int64), np.empty(players, np.int64)
    memberships = np.zeros((players, len(parameters.styles.level_variance)))

    for j in range(players):
        new = starts[j + 1] - 1
        posterior = infer_style(rows, starts[j], new, new + 1, parameters.styles, homes[j])
        shared, shared_variance = predict_row(kalman, rows, new)
        personal, variance = _predictive_moments(posterior)
        variance += rows.noise[new]
        outcome, length_effect, residual = outcomes[j, 0] - outcomes[j, 1], outcomes[j, 1], np.nan
        expected[j], tenure[j], last[j] = shared + personal + length_effect, new - posterior.first, new
        rounded[j, 0] = _round(expected[j], 1e4)

        if not np.isnan(outcomes[j, 0]):
            error = outcome - shared - personal
            surprise = error / np.sqrt(variance + shared_variance)
            # The global fit is for the average player, so it learns from the outcome less this player's edge.
            target = outcome - personal
            for at in range(rows.start[new], rows.start[new + 1]):
                target += rows.value[at] * parameters.average[rows.column[at]]
            moved = update_filter(kalman, rows, new, target)
            residual = personal + clip(error - moved, OUTLIER * np.sqrt(variance))
            rounded[j, 1], last[j] = _round(surprise, 1e3), new + 1
            for n, value in enumerate((outcomes[j, 0], residual, target, error, surprise)):
                steps[j, n] = to_steps(value)
        _fill_memberships(memberships[j], posterior, residual, rows.noise[new])

    first = starts[:players]
    played = count_features(rows, first, last, len(parameters.roles))
    behaviour = observe_behaviour(rows, first, last, parameters.roles, mixes)
    probabilities, eligible = _score_archetypes(parameters, behaviour, played)
    return expected, rounded, steps, tenure, memberships, probabilities, eligible


@inner
def _predictive_moments(posterior: Posterior) -> tuple[float, float]:
    """Return the mean and variance of equation 8, over all pairs of styles."""
    mean = second_moment = 0.0
    for a in range(len(posterior.mean)):
        for b in range(a, len(posterior.mean)):
            mean += posterior.probability[a, b] * posterior.mean[a, b]
            second_moment += posterior.probability[a, b] * (posterior.mean[a, b] ** 2 + posterior.variance[a, b])
    return mean, max(second_moment - mean**2, 0.0)


@inner
def _fill_memberships(memberships: Floats, posterior: Posterior, residual: float, noise: float) -> None:
    """Apply Bayes's rule for one more residual, unless that is NaN. A blend belongs half to each of its styles."""
    total = 0.0
    for a in range(len(memberships)):
        for b in range(a, len(memberships)):
            odds = posterior.probability[a, b]
            if odds > 1e-6:
                if not np.isnan(residual):
                    variance = posterior.variance[a, b] + noise
                    odds *= np.exp(-((residual - posterior.mean[a, b]) ** 2) / variance / 2) / np.sqrt(variance) + 1e-12
                memberships[a] += odds
                memberships[b] += odds
                total += 2 * odds
    for k in range(len(memberships)):
        memberships[k] = _round(memberships[k] / total, 1e4)


@inner
def _round(value: float, scale: float) -> float:
    return float(np.rint(value * scale) / scale)


@compiled
def observe_behaviour(
    rows: Rows, first: Ints, last: Ints, roles: Flags, mixes: tuple[Floats, Floats, Floats]
) -> Behaviour:
    """Return how J players have played in the most recent of their rows, from `first[j]` up to `last[j]`."""
    picks, matches = np.zeros((len(first), len(roles))), np.empty(len(first))
    for j in range(len(first)):
        recent = max(first[j], last[j] - RECENT_MATCHES)
        matches[j] = last[j] - recent
        for at in range(rows.start[recent], rows.start[last[j]]):
            picks[j, rows.column[at]] += roles[rows.column[at]]
    return Behaviour(picks, matches, mixes[0], mixes[1], mixes[2])


@inner
def _score_archetypes(parameters: Parameters, players: Behaviour, played: Floats) -> tuple[Floats, Flags]:
    """Return (J, K) each archetype's rounded probability, and whether the player has played a role in its name."""
    probabilities = infer_archetypes(parameters.archetypes, players)
    eligible = np.empty(probabilities.shape, np.bool_)
    for j in range(len(played)):
        for k in range(probabilities.shape[1]):
            evidence, named = players.mix_weight[j], 0.0
            for f in range(played.shape[1]):
                evidence += players.picks[j, f]
                named += played[j, f] * parameters.archetype_requirements[k, f]
            probabilities[j, k], eligible[j, k] = _round(probabilities[j, k], 1e4), evidence > 0 and named > 0
    return probabilities, eligible
