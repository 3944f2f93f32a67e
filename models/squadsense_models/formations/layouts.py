"""The layouts of a formation that was learned: finding them among a game's squads, and resizing them."""

from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
import numpy as np

from squadsense_models.chance import Points
from squadsense_models.formations.shapes import CLUSTER, OUT_SPACINGS, Coordinate, Form

COMPARED, MOST_LAYOUTS = 24, 4
"""How many poses of one label and size are compared with each other, and the most layouts that they give."""

LOOSE_SPACINGS, BORROWED = 0.3, 6
"""Where poses usually differ by more than this, as people's do, each size borrows from the nearest sizes up to so many
layouts. It may have been seen in only one squad, whose habits are not everyone's."""

ALIKE_SPACINGS, MOST_LEEWAY = 0.6, 3.0
"""Two poses are one layout if every unit is this near its match. Sloppier people get more leeway, up to a bound."""

Layout = Annotated[list[tuple[Coordinate, Coordinate]], msgspec.Meta(min_length=2)]


class LearnedShape(msgspec.Struct, frozen=True):
    """How a game's squads stand in one formation.

    Attributes:
        layouts: Where each unit stands, as metres forward and to the right. Those of one size come commonest first.
        leeway: How many spacings from its slot a unit may be before it is out of position.
    """

    name: str
    layouts: Annotated[list[Layout], msgspec.Meta(min_length=1)]
    leeway: Annotated[float, msgspec.Meta(gt=0)]

    @classmethod
    def learn(cls, name: str, examples: Sequence[Points]) -> Self:
        """Learn from an array of shape (poses, units) for each size, with up to `COMPARED` poses."""
        found = [_find_layouts(squads) for squads in examples]
        layouts, misses = [one for each, _ in found for one in each], [miss for _, worst in found for miss in worst]
        if np.quantile(misses, 0.6) > LOOSE_SPACINGS:
            nearest = {size: sorted(layouts, key=lambda one: abs(len(one) - size)) for size in map(len, layouts)}
            layouts = [_resize(one, size) for size, each in nearest.items() for one in each[:BORROWED]]
        stored = [[(round(z.real, 2), round(z.imag, 2)) for z in one.tolist()] for one in layouts]
        return cls(name, stored, round(float(np.clip(np.quantile(misses, 0.9), OUT_SPACINGS, MOST_LEEWAY)), 2))

    def layouts_for(self, size: int) -> list[Points]:
        """Return the layouts of this size. For a size that was never seen, resize those of the nearest sizes."""
        nearest = sorted(self.layouts, key=lambda one: abs(len(one) - size))
        chosen = [one for one in nearest if len(one) == size] or nearest[:MOST_LAYOUTS]
        return [_resize(np.array(one) @ [1, 1j], size) for one in chosen]

    def form(self, size: int) -> Form:
        """Return how a squad of this size stands. A `cluster` is a huddle in any model."""
        layouts, guessed = self.layouts_for(size), size not in map(len, self.layouts)
        gaps = [*map(_gap_of, layouts)]
        in_spacings, spacing_m = [*map(np.divide, layouts, gaps)], (0.8 * min(gaps), 1.25 * max(gaps))
        return Form(in_spacings, spacing_m, self.leeway, huddle=self.name == CLUSTER.name, guessed=guessed)


def _gap_of(layout: Points) -> float:
    """Return the median distance to a nearest neighbour."""
    return max(float(np.median(np.sort(abs(layout[:, None] - layout))[:, 1])), 0.1) if len(layout) > 1 else 1.0


def _find_layouts(squads: Points) -> tuple[list[Points], list[float]]:
    """Return the typical layouts among squads (poses, units), and each squad's worst miss of the first, in spacings."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and serving has no use for it

    squads = squads - squads.mean(axis=1, keepdims=True)
    spreads = squads.std(axis=1, keepdims=True).clip(0.1)
    shapes = squads / spreads
    matched = np.array([[b[linear_sum_assignment(abs(a[:, None] - b) ** 2)[1]] for b in shapes] for a in shapes])
    misses = abs(matched - shapes[:, None]).max(axis=2) / np.median([*map(_gap_of, squads)] / spreads[:, 0])
    layouts, left = list[Points](), np.ones(len(squads), np.bool_)
    worst = misses[misses.sum(axis=1).argmin()]
    alike = misses <= max(ALIKE_SPACINGS, np.median(worst))
    while left.sum() > len(squads) // 10 and len(layouts) < MOST_LAYOUTS:
        typical = np.argmax((alike & left).sum(axis=1) - 1e-6 * misses.sum(axis=1))
        layouts.append(matched[typical, alike[typical]].mean(axis=0) * np.median(spreads[alike[typical]]))
        left &= ~alike[typical]
    return layouts, worst.tolist()


def _resize(layout: Points, size: int) -> Points:
    """Take units from the rear and the wings, or carry rows on where that is most compact."""
    while len(layout) != size:
        layout, gap = layout - layout.mean(), _gap_of(layout)
        heavier = np.sign(layout.imag.sum()) * (abs(layout.imag.sum()) > gap / 2)
        if len(layout) > size:
            is_spare = heavier * layout.imag >= 0
            layout = np.delete(layout, np.argmax(np.where(is_spare, abs(layout) - layout.real / 2, -1)))
            continue
        steps = layout[:, None] - layout[abs(layout[:, None] - layout).argsort()[:, 1:5]]
        onward, behind = (layout[:, None] + steps).ravel(), (layout[:, None] - 2 * steps).ravel()
        is_free = (abs(onward[:, None] - layout).min(axis=1) > 0.75 * gap) & (heavier * onward.imag <= 0)
        ends_row = is_free & (abs(behind[:, None] - layout).min(axis=1) < gap / 2)
        free = np.append(onward[ends_row if ends_row.any() else is_free], layout.real.min() - 3 * gap)
        reach = np.hypot(free.real / (layout.real.std() + gap / 8), free.imag / (layout.imag.std() + gap / 8))
        layout = np.append(layout, free[np.argmin(reach + (free.real > gap) * 2)])
    return layout
