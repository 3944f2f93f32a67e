"""The obvious rival: match a squad to each formation's template with the Hungarian algorithm.

It stands in for the ensemble, so it gets the same window, heading and hysteresis. Only the classifier differs.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from squadsense_models.chance import Chance, Points
from squadsense_models.formations.raster import AlignedRaster, Poses
from squadsense_models.formations.shapes import ARROW, COLUMN, LINE, WEDGE

MATCHED = (WEDGE, LINE, COLUMN, ARROW)


@dataclass(frozen=True)
class Templates:
    """A squad is `none` if its best misfit is over `tolerance`, and a `cluster` if its spread is under `huddle_m`
    and no template fits better than `huddle_misfit`.

    Misfit is the root mean square distance to the matched slots, as a share of the squad's own spread.
    """

    tolerance: float = 0.5
    huddle_m: float = 3.0
    huddle_misfit: float = 0.4

    labels = (*(shape.name for shape in MATCHED), "cluster", "none")
    raster = AlignedRaster()
    version = "templates"

    def probabilities(self, poses: Poses) -> NDArray[np.float64]:
        """Shape (poses, labels)."""
        squads = np.split(poses.position, poses.starts[1:-1])
        misfits = [self._misfits(squad, heading) for squad, heading in zip(squads, poses.heading.tolist(), strict=True)]
        probabilities: NDArray[np.float64] = softmax(-np.array(misfits) / 0.04, axis=1)
        return probabilities

    def _misfits(self, position: Points, heading: complex) -> list[float]:
        count = len(position)
        place = position - position.sum() / count
        spread = (np.vdot(place, place).real / count) ** 0.5
        place *= (abs(heading) / heading if heading else 1) / max(spread, 1e-9)
        misfits = [np.inf] * len(MATCHED)
        owners, slots = _templates(count)
        for owner, costs in zip(owners, np.abs(place[:, None] - slots[:, None, :]) ** 2, strict=True):
            misfits[owner] = min(misfits[owner], (costs[linear_sum_assignment(costs)].sum() / count) ** 0.5)
        if spread < self.huddle_m:
            return [*misfits, self.huddle_misfit, np.inf]
        return [*misfits, np.inf, self.tolerance]


@functools.cache
def _templates(count: int) -> tuple[list[int], Points]:
    """Which shape each template is, and their slots (templates, count). A lopsided shape comes both ways round."""
    owners, templates = [], []
    for owner, shape in enumerate(MATCHED):
        if count >= shape.min_units:
            slots = shape.slots(Chance(0), count, 0.0)
            slots = (slots - slots.mean()) / slots.std()
            lopsided = np.abs(slots[:, None] - slots.conj()).min(axis=1).max() > 1e-6
            for template in (slots, slots.conj()) if lopsided else (slots,):
                owners.append(owner)
                templates.append(template)
    return owners, np.array(templates)
