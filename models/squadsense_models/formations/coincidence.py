"""Shapes that people fall into by chance, which the networks cannot tell from one look.

A body's trek is how far it has travelled as one. Without a trek it is in no formation, whatever its outline: five who
stand at their spawn like the five on a die are no arrow. And strangers who pass each other are no cluster.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from squadsense_models.compiled import inner, length
from squadsense_models.formations.body import MIN_UNITS, NEAR_M, Links, course_of, longest_link_m
from squadsense_models.formations.steadying import Probabilities
from squadsense_models.formations.units import IN_BODY, Points, Units, is_tracked, ramp

FORMS_M, LASTS_M, LONGEST_M = 1.5, 3.0, 30.0
"""The trek that a formation needs, the trek that outlasts a halt, and the most that is remembered."""

HEAD_START_M = FORMS_M - 0.01
"""A squad that is in step when it is first seen has probably been so before."""

OUT_OF_STEP, IN_STEP = 0.4, 0.65
"""How alike neighbours' drifts are, from -1 to 1. It is neighbours that count, because a file may round a bend."""

SLOWEST = 0.1

SOME, ENOUGH = 0.34, 0.55
JOURNEY_S = 20.0
"""A body that re-forms as it goes is not in step, but its centre makes a journey. Moves count towards that as the share
who go together rises from `SOME` to `ENOUGH`, and fade with this time constant."""

WIDE_FORGETS = 0.5
"""Metres a second by which a wide body's trek wears off while it is not travelling, besides what its units move."""

HUDDLE_RADIUS_M = 1.9
"""Times the root of the squad's size, the most that a cluster's members stand from its centre: 5 m for seven."""

PASSING_SPEED = 1.0
"""Metres a second. Units that keep moving this fast relative to each other are not staying together."""

PASSING_SEEN_S = 1.5
"""With looks further apart, those who have just gathered cannot be told from those who pass."""

PROSPECTS = np.dtype([(flag, "?") for flag in ("has_body", "may_form", "huddled", "passing", "setting_out")])
Prospects: TypeAlias = Any
"""A record of `PROSPECTS`: which kinds of label a body may take. One that is `setting_out` has yet to show."""


@inner
def journey_on(journey: complex, travel: complex, together: float, dt: float) -> complex:
    return journey * math.exp(-dt / JOURNEY_S) + ramp(together, SOME, ENOUGH) * travel


@inner
def trek_on(trek: float, journey: complex, units: Units, steps: Points, body: Links, dt: float) -> float:
    """The trek after the body's units have taken `steps`."""
    if longest_link_m(body) > NEAR_M[1]:
        if course_of(units, body) == 0:
            return max(0.0, trek - dt * (WIDE_FORGETS + _restlessness(units)[1]))
    elif _likeness(units, body) < IN_STEP:
        if length(journey) >= LASTS_M:
            return max(trek, LASTS_M)
        return trek if trek >= LASTS_M or _likeness(units, body) > OUT_OF_STEP else 0.0
    for i in range(len(body)):
        unit = units[body[i].row]
        if length(unit.drift) > 0:
            trek += (steps[body[i].row] * unit.drift.conjugate()).real / length(unit.drift) / len(body)
    return max(0.0, min(LONGEST_M, trek))


@inner
def assess(prospects: Prospects, units: Units, trek: float, dt: float) -> None:
    count, centre, reach = 0, 0j, 0.0
    for unit in units:
        if unit.role == IN_BODY:
            count, centre = count + 1, centre + unit.position
    prospects.has_body, prospects.may_form = count >= MIN_UNITS, trek >= FORMS_M
    prospects.passing = dt <= PASSING_SEEN_S and min(_restlessness(units)) > PASSING_SPEED
    prospects.setting_out = HEAD_START_M <= trek < FORMS_M
    if count and not prospects.may_form:
        for unit in units:
            if unit.role == IN_BODY:
                reach = max(reach, length(unit.position - centre * (1 / count)))
        prospects.huddled = reach <= HUDDLE_RADIUS_M * math.sqrt(count)


@inner
def rule_out(
    answer: Probabilities, prospects: Prospects, held: int, fallbacks: tuple[int, int], allowed: Probabilities
) -> None:
    """Fill in `allowed`: the answer, with what the body cannot be in given to `cluster`, `none` or the label `held`."""
    cluster, none = fallbacks
    allowed[:] = 0.0
    if not prospects.has_body:  # the networks were not asked
        allowed[none] = 1.0
        return
    for label in range(len(answer)):
        taken = label
        if not prospects.may_form and label not in fallbacks:
            taken = cluster if prospects.huddled else none
        if taken == cluster and prospects.passing:
            taken = held if held == cluster or (prospects.may_form and 0 <= held < len(answer)) else none
        allowed[taken] += answer[label]


@inner
def _likeness(units: Units, body: Links) -> float:
    products = squares = 0.0
    for i in range(1, len(body)):
        one, other = units[body[i].row].drift, units[body[i].to].drift
        products += (one * other.conjugate()).real
        squares += (length(one) ** 2 + length(other) ** 2) / 2
    return products / squares if squares > SLOWEST**2 * len(body) else 0.0


@inner
def _restlessness(units: Units) -> tuple[float, float]:
    """The mean speed of the body's units relative to the body, by their velocities and by their drifts."""
    tracked, velocity, drift = 0, 0j, 0j
    for unit in units:
        if unit.role == IN_BODY and is_tracked(unit):
            tracked, velocity, drift = tracked + 1, velocity + unit.velocity, drift + unit.drift
    share, now, lately = 1 / max(tracked, 1), 0.0, 0.0
    for unit in units:
        if unit.role == IN_BODY and is_tracked(unit):
            now, lately = now + length(unit.velocity - share * velocity), lately + length(unit.drift - share * drift)
    return share * now, share * lately
