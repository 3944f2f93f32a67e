"""The step taken for every result: forecast it from the player's window, then see what it says about them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from squadsense_models.compiled import compiled, inner
from squadsense_models.errors import StateError
from squadsense_models.styles.archetypes import log_joint, observe_behaviour
from squadsense_models.styles.catalogue import Catalogue, Parameters
from squadsense_models.styles.features import (
    Flags,
    Floats,
    Ints,
    Windows,
    clip,
    count_features,
    decode_rows,
    encode_row,
    to_steps,
)
from squadsense_models.styles.membership import infer_style, normalise
from squadsense_models.styles.player import Label, Player
from squadsense_models.styles.regression import OUTLIER, DiagonalFilter, predict_row, update_filter

MODEL_VERSION = "styles-2"
_MIN_LISTED = 0.001  # the least membership that an assessment shows


@dataclass(slots=True)
class Assessment:
    """The forecast that was made before a result was seen, and the player's style now that it has been.

    Attributes:
        style_id: The player's likeliest style, or None until there is evidence.
        style_name: Its name.
        probability: The probability of `style_id`, or 0 if there is none.
        memberships: Probabilities by style id, leaving out those under a thousandth.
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


class Match(msgspec.Struct):
    """A player's match, with their choices from `Vocabulary.encode`. Its log outcome is NaN until it is played."""

    player: Player
    choices: bytes = b""
    excess_length: float = 0.0
    outcome: float = math.nan


class Forecast(msgspec.Struct):
    """What one result, or one match still to be played, says of a player."""

    assessment: Assessment
    style: Label
    archetype: Label
    tenure: int
    """How many matches the memberships rest on."""
    steps: list[int]
    """What is stored: the log outcome, the residual, the global fit's target, the error and the surprise."""


def forecast_matches(catalogue: Catalogue, kalman: DiagonalFilter, matches: Sequence[Match]) -> Iterator[Forecast]:
    """Forecast each match in turn, and update `kalman` with any that has an outcome."""
    styles, archetypes, players = catalogue.keys, catalogue.archetypes.keys, [match.player for match in matches]
    windows = b"".join([match.player.window + encode_row(match.choices) for match in matches])
    standing = [(p.rows, styles.find(p.pooled_in), styles.find(p.style.key), p.style.loyalty) for p in players]
    outcomes = np.array([(match.outcome, catalogue.lengths.slope * match.excess_length) for match in matches])
    habits = catalogue.archetypes.read_habits([player.habits for player in players])
    columns = _forecast_windows(windows, np.array(standing), outcomes, habits, kalman, catalogue.parameters)

    for match, *found in zip(matches, *map(np.ndarray.tolist, columns), strict=True):
        (expected, surprise), (tenure, *steps), shares, chances, eligible = found
        player, played = match.player, match.player.matches + (not math.isnan(match.outcome))
        style = styles.follow_likeliest(player.style, played, shares)
        archetype = archetypes.follow_clear_lead(player.archetype, played, chances, eligible)
        listed = {id_: share for id_, share in zip(styles.ids, shares, strict=False) if share >= _MIN_LISTED}
        now = Assessment(None, None, 0.0, listed, player.sticky, player.hybrid, expected, surprise, MODEL_VERSION)
        if (k := styles.index.get(style.key)) is not None:
            now.style_id, now.style_name, now.probability = styles.ids[k], catalogue.styles[k].name, shares[k]
        if (k := archetypes.index.get(archetype.key)) is not None:
            now.archetype_id, now.archetype_name = archetypes.ids[k], catalogue.archetypes.living[k].name
            now.archetype_probability = chances[k]
        yield Forecast(now, style, archetype, tenure, steps)


@compiled
def _forecast_windows(
    data: bytes, standing: Ints, outcomes: Floats, habits: Floats, kalman: DiagonalFilter, parameters: Parameters
) -> tuple[Floats, Ints, Floats, Floats, Flags]:
    """Forecast the last row of each of J windows, and then judge the player with it, if it has an outcome.

    Args:
        standing: (J, 4) a player's count of rows, the style that they are pooled in, their style, and their loyalty.
        outcomes: (J, 2) the log outcome, and the effect of the match's length.

    Returns:
        The forecast and the surprise; the tenure and the steps; the memberships; and each archetype's probability, and
        whether the player has played a role in its name.
    """
    rows, players, styles = decode_rows(data, parameters.scales), len(standing), parameters.styles
    if standing[:, 0].sum() + players != len(rows.noise):  # compiled code checks no index
        raise StateError("a styles player is damaged: their rows do not match their count")
    figures, counts = np.zeros((players, 2)), np.zeros((players, 6), np.int64)
    first, last = np.empty(players, np.int64), np.empty(players, np.int64)
    memberships, new = np.zeros((players, len(styles.level_variance))), -1

    for j in range(players):
        (count, home, held, loyalty), (outcome, length_effect) = standing[j], outcomes[j]
        first[j], new = new + 1, new + 1 + count
        start, _, probability, means, variances = infer_style(rows, first[j], new, new + 1, styles, home)
        for p in range(len(probability)):
            probability[p] *= loyalty if styles.pairs[p, 0] == held or styles.pairs[p, 1] == held else 1
        probability /= probability.sum()
        shared, shared_variance = predict_row(kalman, rows, new)
        personal, variance = float(probability @ means), rows.noise[new]  # equation 8
        for p in range(len(probability)):
            variance += probability[p] * ((means[p] - personal) ** 2 + variances[p])
        figures[j, 0], counts[j, 0], last[j] = _round(shared + personal + length_effect, 1e4), new - start, new

        if not np.isnan(outcome):
            error = outcome - length_effect - shared - personal
            surprise = error / np.sqrt(variance + shared_variance)
            # The global fit is for the average player, so it learns from the outcome less this player's edge.
            target = outcome - length_effect - personal
            for at in range(rows.start[new], rows.start[new + 1]):
                target += rows.value[at] * parameters.average[rows.column[at]]
            residual = personal + clip(error - update_filter(kalman, rows, new, target), OUTLIER * np.sqrt(variance))
            figures[j, 1], last[j] = _round(surprise, 1e3), new + 1
            for n, value in enumerate((outcome, residual, target, error, surprise)):
                counts[j, 1 + n] = to_steps(value)
            for p in range(len(probability)):  # Bayes's rule, for one more residual
                spread = variances[p] + rows.noise[new]
                probability[p] *= np.exp(-((residual - means[p]) ** 2) / spread / 2) / np.sqrt(spread) + 1e-12
        _sum_memberships(memberships[j], styles.pairs, probability)

    chances, eligible = _judge_archetypes(Windows(rows, first, last), habits, parameters)
    return figures, counts, memberships, chances, eligible


@inner
def _sum_memberships(memberships: Floats, pairs: Ints, odds: Floats) -> None:
    """A blend belongs half to each of its styles."""
    for p in range(len(pairs)):
        memberships[pairs[p, 0]] += odds[p]
        memberships[pairs[p, 1]] += odds[p]
    total = memberships.sum()
    for k in range(len(memberships)):
        memberships[k] = _round(memberships[k] / total, 1e4)


@inner
def _judge_archetypes(windows: Windows, habits: Floats, parameters: Parameters) -> tuple[Floats, Flags]:
    players = observe_behaviour(windows, parameters.roles, habits, parameters.usual_amounts)
    chances, played = log_joint(parameters.archetypes, players), count_features(windows, len(parameters.roles))
    eligible = np.empty(chances.shape, np.bool_)
    for j in range(len(chances)):
        normalise(chances[j])
        has_evidence = players.mix_weight[j] + players.picks[j].sum() > 0
        for k in range(chances.shape[1]):
            chances[j, k] = _round(chances[j, k], 1e4)
            eligible[j, k] = has_evidence and played[j] @ parameters.archetype_requirements[k] > 0
    return chances, eligible


@inner
def _round(value: float, scale: float) -> float:
    return float(np.rint(value * scale) / scale)
