"""The layouts of a formation that was learned: finding them among a game's squads, and resizing them."""

from collections.abc import Sequence
from typing import Annotated, Self

import msgspec
import numpy as np

from squadsense_models.chance import Points
from squadsense_models.formations.shapes import CLUSTER, OUT_SPACINGS, Coordinate, Form

COMPARED, MOST_LAYOUTS = 24, 4
"""How many poses of one label and size are compared with each other, and the most layouts that they give."""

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
        layouts = [[(round(z.real, 2), round(z.imag, 2)) for z in one.tolist()] for each, _ in found for one in each]
        leeway = np.clip(np.quantile([miss for _, worst in found for miss in worst], 0.9), OUT_SPACINGS, MOST_LEEWAY)
        return cls(name, layouts, round(float(leeway), 2))

    def layouts_for(self, size: int) -> list[Points]:
        """Return the layouts of this size. For a size that was never seen, resize those of the nearest on each side."""
        sizes = {len(layout) for layout in self.layouts}
        nearest = {min(sizes, key=lambda n: (side * (n - size) < 0, abs(n - size))) for side in (1, -1)}
        chosen = sorted((one for one in self.layouts if len(one) in nearest), key=lambda one: abs(len(one) - size))
        return [_resize(np.array(one) @ [1, 1j], size, in_turns) for one in chosen for in_turns in (False, True)]

    def form(self, size: int) -> Form:
        """A resized layout is only a guess, so it gets the most leeway. A `cluster` is a huddle in any model."""
        layouts, leeway = self.layouts_for(size), self.leeway if size in map(len, self.layouts) else MOST_LEEWAY
        gap, is_huddle = _gap_of(layouts[0]), self.name == CLUSTER.name
        return Form([layout / gap for layout in layouts], (0.8 * gap, 1.25 * gap), leeway, huddle=is_huddle)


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


def _resize(layout: Points, size: int, in_turns: bool) -> Points:
    """Take units from the rear and the wings, or carry rows on where that is most compact. The sides may take turns."""
    while len(layout) != size:
        layout = layout if in_turns else layout - layout.mean()
        gap = _gap_of(layout)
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
