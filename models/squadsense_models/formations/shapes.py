"""The shapes of formations at any squad size: the paper's five, and a studio's own outlines.

A slot is forward + i * right from the leader, in spacings. With `sloppy` above 0 (it runs to 1) a shape is drawn as
people hold it: flatter or sharper, with uneven wings and gaps. A wedge, a line and a column may also be filled with
ranks, which stand one behind another, and files, which stand side by side.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from squadsense_models.chance import Chance, Points
from squadsense_models.errors import ModelError
from squadsense_models.formations.ranks import DEEP, POINTED, UNFILLED, WIDE, stand_in_ranks
from squadsense_models.formations.window import HUDDLE_RADIUS_M

NONE = "none"
"""The label of a squad that is in no formation."""

OUT_SPACINGS, MOST_LAYOUTS = 1.5, 8


class Form(NamedTuple):
    """How a squad of one size stands in a formation."""

    layouts: Sequence[Points]
    """In spacings, with the usual one first. Only the first `MOST_LAYOUTS` that differ are used."""
    spacing_m: tuple[float, float]
    leeway: float = OUT_SPACINGS
    """A unit is out of position when it is more spacings than this from its slot."""
    filling: int = UNFILLED
    bends: bool = False
    huddle: bool = False
    """It has slots only when it is ordered."""
    guessed: bool = False
    """The layouts come from other sizes, so a unit that stands close to a squadmate is not out of position."""


@dataclass(frozen=True, slots=True)
class Shape:
    """A formation that can be simulated. `slots(chance, units, sloppy)` has shape (units,)."""

    name: str
    slots: Callable[[Chance, int, float], Points]
    min_units: int = 3
    spacing_m: tuple[float, float] = (1.6, 120.0)
    bends: bool = False
    """Followers may keep to the leader's path, instead of turning with the leader as one body."""
    slack: complex = 0.2 + 0.2j
    """How far the sloppiest squads misjudge a slot, forward and sideways, as standard deviations in spacings."""
    squeezed: bool = False
    """The shape is meant to be small, so a squad that spreads it out is no longer in it."""
    handed: bool = False
    """Its mirror image is not the same formation."""
    filling: int = UNFILLED

    def form(self, size: int) -> Form:
        layouts = [*_tidy_layouts(self, size)] if size > 1 else [np.zeros(1, np.complex128)]
        return Form(layouts, self.spacing_m, OUT_SPACINGS, self.filling, self.bends, self.squeezed)


def _tidy_layouts(shape: Shape, size: int) -> Iterator[Points]:
    """Yield a shape's tidy layouts. Wings are listed here, since the simulator varies them only when it is sloppy."""
    if shape is WEDGE or (shape is ARROW and size < 4):
        yield from _arrow_layouts(size, shaft=0, lopsided=2 * (size >= 5))
    elif shape is ARROW:
        for share in (1 / 3, 0.28, 0.45, 0.55, 0.62):
            yield from _arrow_layouts(size, shaft=min(round(share * (size - 1)), size - 3))
        yield from _arrow_layouts(size, shaft=max(1, (size - 1) // 3))
    else:
        for seed in range(1 if shape in SHAPES else 3 * MOST_LAYOUTS):  # chance picks the strokes for spare units
            layout = np.asarray(shape.slots(Chance(seed), size, 0.0)[:size], np.complex128)
            yield from [layout] if shape.handed else [layout, layout.conj()]


def _arrow_layouts(size: int, shaft: int, lopsided: int = 0) -> Iterator[Points]:
    """Yield layouts of a tip, a shaft and two wings, one of which may be longer. A wedge is an arrow with no shaft."""
    wings, sweep = size - 1 - shaft, -np.exp(1j * math.pi / 4)
    for left in sorted(range(wings + 1), key=lambda left: abs(2 * left - wings)):
        if abs(2 * left - wings) <= 1 + lopsided and (0 < left < wings or wings < 2):
            arms = (sweep, left), (sweep.conjugate(), wings - left), (-1, shaft)
            yield np.array([0j, *(way * (n + 1) for way, count in arms for n in range(count))])


def _uneven_distances(chance: Chance, count: int, sloppy: float) -> NDArray[np.float64]:
    """Return the distances of `count` followers from the head of a row, with uneven gaps of about 1."""
    return np.cumsum(np.exp(chance.normal(0, 0.55 * sloppy, count)))


def _draw_wings(chance: Chance, count: int, sloppy: float) -> Points:
    """Place `count` units in two wings swept back from a tip at 0."""
    left = (count + chance.one_of((0, 1))) // 2
    if count >= 4 and chance.happens(0.3 * sloppy):
        left = max(1, left - 1)
    sweep = math.radians(45 + chance.uniform(-20, 20) * min(1, 3 * sloppy))
    wings = [
        _uneven_distances(chance, size, 0.7 * sloppy) * -np.exp(1j * side * (sweep + chance.normal(0, 0.12 * sloppy)))
        for side, size in ((1, left), (-1, count - left))
    ]
    return np.concatenate(wings)


def _draw_wedge(chance: Chance, units: int, sloppy: float) -> Points:
    return np.concatenate([[0j], _draw_wings(chance, units - 1, sloppy)])


def _draw_arrow(chance: Chance, units: int, sloppy: float) -> Points:
    followers = units - 1
    shaft = max(2, round(followers * (chance.uniform(0.28, 0.62) if sloppy else 1 / 3)))
    if units == 6 and sloppy and chance.happens(0.15):  # dealt out in turn: left, right, shaft, left, right
        shaft = 1
    shaft = min(shaft, followers - 2)
    stride = chance.uniform(0.7, 1.35) if sloppy else 1.0
    wings = _draw_wings(chance, followers - shaft, sloppy)
    slots: Points = np.concatenate([[0j], wings, -stride * _uneven_distances(chance, shaft, sloppy / 2)])
    slots *= max(1, 7 / units)  # five or six who stood any closer would be a ring round their leader
    return slots


def _draw_line(chance: Chance, units: int, sloppy: float) -> Points:
    across = _uneven_distances(chance, units, sloppy)
    across -= (across[0] + across[-1]) / 2
    # A long line wanders in proportion to its length. Ends that lag much would make it a wedge.
    bow = chance.uniform(-0.16, 0.25) * sloppy * across**2 / across[-1]
    slots: Points = bow + 1j * across
    return slots


def _draw_column(chance: Chance, units: int, sloppy: float) -> Points:
    behind = _uneven_distances(chance, units, 1.4 * sloppy)
    stagger = chance.uniform(0, 0.3) if chance.happens(0.4 * sloppy) else 0.0
    slots: Points = behind[0] - behind + 1j * stagger * (-1.0) ** np.arange(units)
    return slots


def draw_block(chance: Chance, units: int, files: int) -> Points:
    """Draw ranks of `files`, which either cover each other, or stand in each other's gaps."""
    notch, stagger = chance.one_of(((0, 0), (0, 0), (0, 0.5), (1, 0)) if files > 1 else [(0, 1)])
    lean = chance.one_of((0, 0, -1, 1, chance.uniform(-1, 1)))
    points = stand_in_ranks(units, files, 0, notch, stagger, lean)
    return points.real * chance.between(0.45, 2.8) + 1j * points.imag


def draw_filled(chance: Chance, units: int, filling: int) -> Points | None:
    """Draw a shape more than one unit thick, or return None if there are too few units for that."""
    if filling == POINTED and units >= 6:  # each rank is one or two wider than the rank before it
        widening = chance.one_of((1, 1, 2)) if units >= 9 else 1
        depth = chance.between(0.7 if units >= 9 else 0.85, 2.5)
        points = stand_in_ranks(units, 1, widening, 0, 0, lean=chance.one_of((0, 0, 0, -1, 1)))
        return points.real * depth + 1j * points.imag
    while filling in (WIDE, DEEP) and units >= 4:
        if filling == WIDE:
            files = math.ceil(units / chance.one_of((2, 2, 2, 3, 3, 4, 5, chance.uniform(1.2, 3))))
        else:
            files = chance.one_of((1, 2, 2, 2, 3, 3, 4, 5))
        slots = draw_block(chance, units, files)
        along, across = (slots.imag, slots.real) if filling == WIDE else (slots.real, slots.imag)
        if np.ptp(along) >= (1.5 + 3 / units) * np.ptp(across):  # any huddle of a few units has a long side
            return slots
    return None


def _draw_cluster(chance: Chance, units: int, sloppy: float) -> Points:
    index = np.arange(units)
    slots: NDArray[np.inexact]
    kind = chance.one_of(("block", "ring", "sunflower", "huddle", "huddle", "huddle")) if sloppy else "block"
    if kind == "block":
        files = math.ceil(math.sqrt(units))
        slots = 0.7 * (index // files + 1j * (index % files))
    elif kind == "ring":
        slots = 0.36 * math.sqrt(units) * np.exp(2j * np.pi * index / units)
        slots[0] *= units < 5 or chance.happens(0.5)  # the leader may stand in the middle
    elif kind == "sunflower":
        slots = 0.45 * np.sqrt(index) * np.exp(2.4j * index)
    else:
        slots = 0.45 * math.sqrt(units) * chance.disc(units)
    centred: Points = (slots - slots.mean()) * (chance.direction() if sloppy else 1)
    return centred


WEDGE = Shape("wedge", _draw_wedge, slack=0.17 + 0.17j, filling=POINTED)
LINE = Shape("line", _draw_line, spacing_m=(0.6, 120.0), slack=0.26 + 0.15j, filling=WIDE)
COLUMN = Shape("column", _draw_column, spacing_m=(0.5, 80.0), bends=True, slack=0.15 + 0.24j, filling=DEEP)
ARROW = Shape("arrow", _draw_arrow, min_units=5, spacing_m=(2.0, 80.0), slack=0.15 + 0.14j)
CLUSTER = Shape("cluster", _draw_cluster, spacing_m=(0.9, 4.5), squeezed=True)

SHAPES = (WEDGE, LINE, COLUMN, ARROW, CLUSTER)


Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
Stroke = Annotated[tuple[tuple[Coordinate, Coordinate], ...], msgspec.Meta(min_length=1)]
Metres = Annotated[float, msgspec.Meta(ge=0.3, le=1000)]


class Outline(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A formation drawn as a few strokes, each a run of [right, forward] corners at any scale.

    Every corner gets a unit, and any more units are spread along the strokes.
    """

    name: str
    strokes: tuple[Stroke, ...]
    min_units: Annotated[int, msgspec.Meta(ge=3, le=64)] = 3
    spacing_m: tuple[Metres, Metres] = (2.0, 80.0)
    bends: bool = False
    handed: bool | None = None
    """Whether left and right matter. If it is not said, they do for shapes that are added with their mirror images."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w-]{1,40}", self.name):
            raise ValueError("`name` takes 1 to 40 letters, digits, hyphens and underscores")
        if not self._edges():
            raise ValueError("`strokes` needs a stroke that joins two different corners")
        if self.spacing_m[0] > self.spacing_m[1]:
            raise ValueError("`spacing_m` is [closest, widest], so the smaller number comes first")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read an outline from a TOML file."""
        try:
            raw = path.read_bytes()
            text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
            return msgspec.toml.decode(text, type=cls)
        except OSError as error:
            raise ModelError(f"Cannot read the shape {path}: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise ModelError(f"The shape {path} is not UTF-8 text. Save it as UTF-8.") from error
        except msgspec.DecodeError as error:
            raise ModelError(
                f"Cannot use the shape {path}: {error}. A shape file looks like this:\n"
                '  name = "echelon"\n  strokes = [[[0, 0], [3, -3]]]'
            ) from error

    def shape(self) -> Shape:
        """Return the outline as the simulator takes it."""
        fewest = max(self.min_units, len(self._corners()))
        return Shape(
            self.name, self._draw_slots, fewest, self.spacing_m, self.bends, 0.15 + 0.15j, handed=bool(self.handed)
        )

    def _corners(self) -> list[complex]:
        return list(dict.fromkeys(complex(forward, right) for stroke in self.strokes for right, forward in stroke))

    def _edges(self) -> list[tuple[complex, complex]]:
        pairs = (pair for stroke in self.strokes for pair in itertools.pairwise(stroke))
        return [(complex(a[1], a[0]), complex(b[1], b[0])) for a, b in pairs if a != b]

    def _draw_slots(self, chance: Chance, units: int, sloppy: float) -> Points:
        slots, edges = self._corners(), self._edges()
        lengths = np.array([abs(end - start) for start, end in edges])
        gaps = np.ones(len(edges), int)
        for _ in range(units - len(slots)):  # each goes where the gaps are widest, and chance breaks ties
            gaps[np.argmax(lengths / gaps * chance.uniform(1, 1.2, len(edges)))] += 1
        for (start, end), count in zip(edges, gaps, strict=True):
            along = _uneven_distances(chance, count, sloppy / 2)
            slots.extend(start + (end - start) * along[:-1] / along[-1])
        spaced = np.array(slots) * gaps.sum() / lengths.sum()
        stretched: Points = spaced.real * math.exp(chance.normal(0, 0.2 * sloppy)) + 1j * spaced.imag
        return stretched


ALIKE_MISFIT = 0.15
"""Two shapes are alike if their units lie this close, as a share of their spread. People stand further out."""

VARIANTS = 24
"""How many drawings of a shape another is compared with."""


def check_distinct(new: Sequence[Outline], known: Sequence[Outline] = ()) -> tuple[Outline, ...]:
    """Refuse a shape that is like another. Return `new`, with mirror images made handed unless they say otherwise."""
    pairs = [(one.shape(), other.shape()) for one in new for other in new if one.handed is None]
    twins = {one.name for one, other in pairs if _are_alike(one, other, mirrored=True) and not _are_alike(one, other)}
    settled = tuple(replace(one, handed=True) if one.name in twins else one for one in new)
    others = [*SHAPES, *(outline.shape() for outline in known)]
    for shape in (outline.shape() for outline in settled):
        for other in others:
            _refuse_if_alike(shape, other)
        others.append(shape)
    return settled


def has_mirror_image(shape: Shape, among: Sequence[Shape]) -> bool:
    """Return whether one of the shapes, which may be the shape itself, is its mirror image."""
    return any(_are_alike(shape, other, mirrored=True) for other in among if not other.squeezed)


def _refuse_if_alike(shape: Shape, other: Shape) -> None:
    refusal = f"The shape {shape.name!r} cannot be told from {other.name!r}"
    if shape.name in (other.name, NONE):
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
    """Compare two shapes at several sizes, if they share most spacings. Built-in shapes count as people vary them."""
    (low, high), (other_low, other_high) = np.log(one.spacing_m), np.log(other.spacing_m)
    if min(high, other_high) - max(low, other_low) < min(high - low, other_high - other_low) / 2:
        return False
    fewest, alike = max(one.min_units, other.min_units), 0
    for units in range(fewest + 1, fewest + 5):
        ours = one.slots(Chance(0), units, 0.0)
        sloppiness = itertools.cycle((0.0, 0.0, 0.15, 0.3) if other in SHAPES else (0.0,))
        variants = (other.slots(Chance(seed), units, next(sloppiness)) for seed in range(VARIANTS))
        alike += any(_measure_misfit(ours.conj() if mirrored else ours, theirs) < ALIKE_MISFIT for theirs in variants)
    return alike >= 3


def _measure_misfit(one: Points, other: Points) -> float:
    from scipy.optimize import linear_sum_assignment  # slow to import, and serving has no use for it

    costs = np.abs(((one - one.mean()) / one.std())[:, None] - (other - other.mean()) / other.std()) ** 2
    return math.sqrt(costs[linear_sum_assignment(costs)].mean())
