"""The tidy forms of each shape, for each size of squad. A point is forward + i * right, in spacings."""

import cmath
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Chance, Points
from squadsense_models.formations.coincidence import HUDDLE_RADIUS_M
from squadsense_models.formations.simulation.shapes import ARROW, SHAPES, WEDGE, Shape

MOST_LAYOUTS = 8
"""For one shape and size."""

FORMS = np.dtype(
    [
        ("first", "<i8"),  # in `Table.points`, where the layouts follow one another, the usual one first
        ("layouts", "<i8"),  # 0 for a label that is no shape
        ("closest_m", "<f8"),
        ("widest_m", "<f8"),
        ("leeway_m", "<f8"),  # nobody who is this near their slot is out of position, however tight the shape
        ("bends", "?"),
        ("huddle", "?"),  # has slots only when it is ordered
    ],
    align=True,
)
"""One shape at one size."""


class Table(NamedTuple):
    forms: NDArray[np.void]
    """`FORMS`, by label and size."""
    points: Points


class Layouts:
    """Draws the layouts of a size when a squad first has it."""

    def __init__(self, labels: Sequence[str], shapes: Mapping[str, Shape]) -> None:
        self.shapes = {n: shapes[label] for n, label in enumerate(labels) if label in shapes}
        """By label."""
        self._table = Table(np.zeros((len(labels), 1), FORMS), np.empty(0, np.complex128))
        self._drawn = np.ones(1, np.bool_)

    def table(self, sizes: NDArray[np.int64]) -> Table:
        """It has these sizes, at least."""
        if (more := sizes.max(initial=0) + 1 - len(self._drawn)) > 0:
            self._drawn = np.pad(self._drawn, (0, more))
            forms = np.hstack([self._table.forms, np.zeros((len(self._table.forms), more), FORMS)])
            self._table = self._table._replace(forms=forms)
        if not (drawn := self._drawn[sizes]).all():
            for size in set(sizes[~drawn].tolist()):
                self._draw(size)
        return self._table

    def _draw(self, size: int) -> None:
        forms, points = self._table
        for label, shape in self.shapes.items():
            layouts = _distinct(_candidates(shape, size))
            leeway_m = HUDDLE_RADIUS_M * math.sqrt(size) if shape.squeezed else 1.0
            forms[label, size] = len(points), len(layouts), *shape.spacing_m, leeway_m, shape.bends, shape.squeezed
            points = np.concatenate([points, *layouts])
        self._table, self._drawn[size] = Table(forms, points), True


def _candidates(shape: Shape, size: int) -> Iterator[Points]:
    """The simulator draws wings of every length only when it is sloppy, so the tidy ones are listed here."""
    if size == 1:
        yield np.zeros(1, np.complex128)
    elif shape is WEDGE or (shape is ARROW and size < 4):
        yield from _arrows(size, shaft=0, lopsided=2 * (size >= 5))
    elif shape is ARROW:
        for share in (1 / 3, 0.28, 0.45, 0.55, 0.62):
            yield from _arrows(size, shaft=min(round(share * (size - 1)), size - 3))
        yield from _arrows(size, shaft=max(1, (size - 1) // 3))
    else:
        for seed in range(1 if shape in SHAPES else 3 * MOST_LAYOUTS):  # chance picks the strokes for spare units
            layout = np.asarray(shape.slots(Chance(seed), size, 0.0)[:size], np.complex128)
            yield from [layout] if shape.handed else [layout, layout.conj()]


def _arrows(size: int, shaft: int, lopsided: int = 0) -> Iterator[Points]:
    """A tip, a shaft and two wings, one of which may be longer. A wedge is an arrow with no shaft."""
    wings, sweep = size - 1 - shaft, -cmath.exp(1j * math.pi / 4)
    for left in sorted(range(wings + 1), key=lambda left: abs(2 * left - wings)):
        if abs(2 * left - wings) <= 1 + lopsided and (0 < left < wings or wings < 2):
            arms = (sweep, left), (sweep.conjugate(), wings - left), (-1, shaft)
            yield np.array([0j, *(way * (n + 1) for way, count in arms for n in range(count))])


def _distinct(layouts: Iterable[Points]) -> list[Points]:
    """Each about its own centre."""
    centred = [layout - layout.mean() for layout in layouts]
    distinct: dict[frozenset[complex], Points] = {}
    for layout in centred:
        distinct.setdefault(frozenset(layout.round(3).tolist()), layout)
    return list(distinct.values())[:MOST_LAYOUTS]
