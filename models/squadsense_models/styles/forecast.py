"""The step taken for every result: forecast it from the player's window, then see what it says about them."""

import math
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from squadsense_models.compiled import compiled, inner
from squadsense_models.errors import StateError
from squadsense_models.styles.archetypes import log_joint, observe_behaviour
from squadsense_models.styles.catalogue import Catalogue, Parameters
from squadsense_models.styles.features import (
    Flags,
    Floats,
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


class Forecast(msgspec.Struct):
    """What one result, or one match still to be played, says of a player."""

    assessment: Assessment
    style: Label
    archetype: Label
    tenure: int
    """How many matches the memberships rest on."""
    steps: tuple[int, ...]
    """What is stored of a result: its residual, the global fit's target, the error and the surprise."""


def forecast_match(
    catalogue: Catalogue,
    kalman: DiagonalFilter,
    player: Player,
    choices: bytes = b"",
    excess_length: float = 0.0,
    outcome: float = math.nan,
) -> Forecast:
    """Forecast a match with these encoded choices. Unless the log outcome is NaN, `kalman` and the labels learn it."""
    styles, archetypes, label = catalogue.keys, catalogue.archetypes.keys, player.style
    standing = player.rows, styles.index.get(player.pooled_in, -1), styles.index.get(label.key, -1), label.loyalty
    window, habits = player.window + encode_row(choices), catalogue.archetypes.read_habits([player.habits])
    expected, surprise, tenure, steps, *arrays = _forecast_window(
        window, standing, habits, catalogue.lengths.slope * excess_length, outcome, kalman, catalogue.parameters
    )
    memberships, probabilities, eligible = map(np.ndarray.tolist, arrays)
    matches = player.matches + (not math.isnan(outcome))
    style = styles.follow_likeliest(label, matches, memberships)
    archetype = archetypes.follow_clear_lead(player.archetype, matches, probabilities, eligible)

    listed = {id_: share for id_, share in zip(styles.ids, memberships, strict=False) if share >= _MIN_LISTED}
    assessment = Assessment(None, None, 0.0, listed, player.sticky, player.hybrid, expected, surprise, MODEL_VERSION)
    if (k := styles.index.get(style.key)) is not None:
        assessment.style_id, assessment.style_name = styles.ids[k], catalogue.styles[k].name
        assessment.probability = memberships[k]
    if (k := archetypes.index.get(archetype.key)) is not None:
        assessment.archetype_id, assessment.archetype_name = archetypes.ids[k], catalogue.archetypes.living[k].name
        assessment.archetype_probability = probabilities[k]
    return Forecast(assessment, style, archetype, tenure, steps)


@compiled
def _forecast_window(
    window: bytes,
    standing: tuple[int, int, int, float],
    habits: Floats,
    length_effect: float,
    outcome: float,
    kalman: DiagonalFilter,
    parameters: Parameters,
) -> tuple[float, float, int, tuple[int, int, int, int], Floats, Floats, Flags]:
    """Forecast the last row of a window, and then judge the player with it, if it has an outcome.

    `standing` is their count of rows, the style whose pool they are in, the style that they have, and their loyalty.
    """
    (new, home, held, loyalty), rows, pairs = standing, decode_rows(window, parameters.scales), parameters.styles.pairs
    if new + 1 != len(rows.noise):  # compiled code checks no index
        raise StateError("a styles player is damaged: their rows do not match their count")
    first, _, probability, means, variances = infer_style(rows, np.int64(0), new, new + 1, parameters.styles, home)
    for p in range(len(pairs)):
        probability[p] *= loyalty if pairs[p, 0] == held or pairs[p, 1] == held else 1
    probability /= probability.sum()
    shared, shared_variance = predict_row(kalman, rows, new)
    personal = (probability * means).sum()  # equation 8
    variance = (probability * ((means - personal) ** 2 + variances)).sum() + rows.noise[new]

    surprise, steps, last = 0.0, (0, 0, 0, 0), new
    if not np.isnan(outcome):
        error = outcome - length_effect - shared - personal
        surprise = error / np.sqrt(variance + shared_variance)
        # The global fit is for the average player, so it learns from the outcome less this player's edge.
        target = outcome - length_effect - personal
        for at in range(rows.start[new], rows.start[new + 1]):
            target += rows.value[at] * parameters.average[rows.column[at]]
        residual = personal + clip(error - update_filter(kalman, rows, new, target), OUTLIER * np.sqrt(variance))
        steps, last = (to_steps(residual), to_steps(target), to_steps(error), to_steps(surprise)), new + 1
        for p in range(len(pairs)):  # Bayes's rule, for one more residual
            spread = variances[p] + rows.noise[new]
            probability[p] *= np.exp(-((residual - means[p]) ** 2) / spread / 2) / np.sqrt(spread) + 1e-12

    memberships = np.zeros(len(parameters.styles.level_variance))
    for p in range(len(pairs)):  # a blend belongs half to each of its styles
        memberships[pairs[p, 0]] += probability[p]
        memberships[pairs[p, 1]] += probability[p]
    archetypes, eligible = _judge_archetypes(Windows(rows, np.zeros(1, np.int64), np.full(1, last)), habits, parameters)
    expected, shares = _round(shared + personal + length_effect, 1e4), _round(memberships / memberships.sum(), 1e4)
    return expected, _round(surprise, 1e3), new - first, steps, shares, _round(archetypes, 1e4), eligible


@inner
def _judge_archetypes(window: Windows, habits: Floats, parameters: Parameters) -> tuple[Floats, Flags]:
    """Return (K,) one player's probability of each archetype, and whether they have played a role in its name."""
    player = observe_behaviour(window, parameters.roles, habits, parameters.usual_amounts)
    joint, played = log_joint(parameters.archetypes, player)[0], count_features(window, len(parameters.roles))[0]
    has_evidence, eligible = player.mix_weight[0] + player.picks[0].sum() > 0, np.empty(len(joint), np.bool_)
    for k in range(len(joint)):
        eligible[k] = has_evidence and (played * parameters.archetype_requirements[k]).sum() > 0
    return normalise(joint)[1] if len(joint) else joint, eligible


@inner
def _round(value: Any, scale: float) -> Any:
    return np.rint(value * scale) / scale
