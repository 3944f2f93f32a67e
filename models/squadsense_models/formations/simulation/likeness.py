"""Which shapes are too alike to be two labels, and which are each other's mirror images."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from scipy.optimize import linear_sum_assignment

from squadsense_models.chance import Chance, Points
from squadsense_models.errors import ModelError
from squadsense_models.formations.coincidence import HUDDLE_RADIUS_M
from squadsense_models.formations.simulation.outline import Outline
from squadsense_models.formations.simulation.shapes import SHAPES, Shape

ALIKE = 0.15
"""Two shapes are alike if their units lie this close, as a share of their spread. People stand further out."""

VARIANTS = 24


def told_apart(new: Sequence[Outline], known: Sequence[Outline] = ()) -> tuple[Outline, ...]:
    """`new`, with mirror images made handed unless they say otherwise. Refuses a shape that is like another."""
    settled = tuple(
        replace(one, handed=True) if one.handed is None and any(_are_twins(one, other) for other in new) else one
        for one in new
    )
    others = [*SHAPES, *(outline.shape() for outline in known)]
    for shape in (outline.shape() for outline in settled):
        for other in others:
            _refuse_if_alike(shape, other)
        others.append(shape)
    return settled


def has_mirror_image(shape: Shape, among: Sequence[Shape]) -> bool:
    """Whether one of the shapes, which may be the shape itself, is its mirror image."""
    return any(_are_alike(shape, other, mirrored=True) for other in among if not other.squeezed)


def _are_twins(one: Outline, other: Outline) -> bool:
    return _are_alike(one.shape(), other.shape(), mirrored=True) and not _are_alike(one.shape(), other.shape())


def _refuse_if_alike(shape: Shape, other: Shape) -> None:
    refusal = f"The shape {shape.name!r} cannot be told from {other.name!r}"
    if shape.name == other.name:
        raise ModelError(f"There is already a label {shape.name!r}. Give the shape another name.")
    if other.squeezed:
        units = shape.min_units + 2
        slots = shape.slots(Chance(0), units, 0.0) * shape.spacing_m[1]
        if np.abs(slots - slots.mean()).max() <= HUDDLE_RADIUS_M * math.sqrt(units) / 2:
            raise ModelError(f"{refusal}: it is a huddle even at its widest. Raise `spacing_m`.")
    elif _are_alike(shape, other):
        raise ModelError(f"{refusal}: units stand alike in both. Change `strokes`, or give each its own `spacing_m`.")
    elif _are_alike(shape, other, mirrored=True) and not (shape.handed and other.handed):
        raise ModelError(f"{refusal}, its mirror image. Add the two in one command, with `handed = true` in each.")


def _are_alike(one: Shape, other: Shape, mirrored: bool = False) -> bool:
    """At most of the spacings that either has, and at most sizes. The built-in shapes count as people vary them."""
    (low, high), (other_low, other_high) = np.log(one.spacing_m), np.log(other.spacing_m)
    if min(high, other_high) - max(low, other_low) < min(high - low, other_high - other_low) / 2:
        return False
    fewest, alike = max(one.min_units, other.min_units), 0
    for units in range(fewest + 1, fewest + 5):
        ours = one.slots(Chance(0), units, 0.0)
        sloppiness = itertools.cycle((0.0, 0.0, 0.15, 0.3) if other in SHAPES else (0.0,))
        variants = (other.slots(Chance(seed), units, next(sloppiness)) for seed in range(VARIANTS))
        alike += any(_misfit(ours.conj() if mirrored else ours, theirs) < ALIKE for theirs in variants)
    return alike >= 3


def _misfit(one: Points, other: Points) -> float:
    costs = np.abs(((one - one.mean()) / one.std())[:, None] - (other - other.mean()) / other.std()) ** 2
    return math.sqrt(costs[linear_sum_assignment(costs)].mean())
