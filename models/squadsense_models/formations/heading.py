"""Which way a squad's main body faces: where its units look, if they agree, and otherwise where it has been going.

A heading is in metres: a rope from a weight that the squad drags, to the squad. Only travel moves the weight, so the
heading outlasts a halt of any length, and shuffling to and fro cancels out.
"""

import cmath
import math

from squadsense_models.compiled import inner, length
from squadsense_models.formations.units import IN_BODY, Sights, Units, is_tracked, ramp

ROPE_M = (0.5, 5.0)
"""The shortest and longest rope, which is about how far a squad must go another way before it faces that way."""

FEW, MOST = 0.35, 0.75
"""The shares of a squad moving together at which it starts to pull the rope, and pulls it fully."""

FACING_S = 0.7
"""The time constant of the mean direction in which the units look, so that a glance counts for little."""

AGREEMENT = (0.6, 0.8)
"""The lengths of that mean at which it starts to count, and counts fully. Looks that vary by 40 degrees give 0.8."""

ASKEW = math.radians(25)
"""People go forwards, backwards or sideways while they look up to this far from where they mean to face."""


@inner
def look_about(facing: complex, units: Units, sights: Sights, dt: float) -> complex:
    """The running mean of the directions in which the body's units look. It fades if under half of them say."""
    members, said, total = 0, 0, 0j
    for i in range(len(units)):
        if units[i].role == IN_BODY:
            members += 1
            if math.isfinite(sights[i].yaw):
                radians = math.radians(sights[i].yaw)
                said, total = said + 1, total + complex(math.sin(radians), math.cos(radians))
    if said == 0 and facing == 0:
        return 0j
    return facing + (1 - math.exp(-dt / FACING_S)) * (total * (1 / max(said, members / 2, 1)) - facing)


@inner
def agreement(facing: complex) -> float:
    """From 0 to 1: how far `facing` stands in for the direction of travel."""
    return ramp(length(facing), *AGREEMENT)


@inner
def face(heading: complex, facing: complex) -> complex:
    """The heading, swung to where the units look as far as they agree."""
    share = agreement(facing)
    if share == 0:
        return heading
    return heading + share * (facing * (max(length(heading), ROPE_M[0]) / length(facing)) - heading)


@inner
def as_if_forward(motion: complex, facing: complex) -> complex:
    """A motion of the whole body as if it went the way that the units look, since strafing changes no formation."""
    share = agreement(facing)
    return motion if share == 0 else motion + share * (facing * (length(motion) / length(facing)) - motion)


@inner
def squared_up(heading: complex, motion: complex, facing: complex) -> complex:
    """The heading, turned half way to square with the body's motion if it nearly is. Either may be the better guide."""
    share = agreement(facing) * min(1.0, length(motion))
    if share == 0:
        return heading
    askew = cmath.phase((motion * heading.conjugate()) ** 4) / 4
    return heading * cmath.rect(1.0, askew / 2 * share * (1 - ramp(abs(askew), ASKEW, math.pi / 4)))


@inner
def pace_of(units: Units) -> tuple[float, float]:
    """The share of the body that moves together, which is k / n if k of n move as one, and its units' mean speed."""
    tracked, momentum, speeds, squares = 0, 0j, 0.0, 0.0
    for unit in units:
        if unit.role == IN_BODY and is_tracked(unit):
            speed = length(unit.velocity)
            tracked, momentum = tracked + 1, momentum + unit.velocity
            speeds, squares = speeds + speed, squares + speed**2
    return (length(momentum) * speeds / squares / tracked, speeds / tracked) if squares else (0.0, 0.0)


@inner
def drag(heading: complex, travel: complex, together: float, speed: float, spread: float) -> complex:
    """The heading after the body's units have moved by `travel` on average."""
    pull = ramp(together, FEW, MOST) * travel
    # A wide or fast squad has a long rope. It is taken in only as the squad travels, so that those who overshoot at a
    # halt and step back do not turn it round.
    rope = max(ROPE_M[0], min(ROPE_M[1], max(spread / 4, 1.2 * speed)))
    rope = max(rope, length(heading) - 0.3 * length(pull))
    return (heading + pull) * (rope / max(rope, length(heading + pull)))
