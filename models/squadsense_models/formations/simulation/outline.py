"""A studio's own formation, drawn as a few strokes in a TOML file."""

import itertools
import math
import re
from pathlib import Path
from typing import Annotated, Self

import msgspec
import numpy as np

from squadsense_models.chance import Chance, Points
from squadsense_models.errors import ModelError
from squadsense_models.formations.simulation.shapes import Shape, paces

Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
Stroke = Annotated[tuple[tuple[Coordinate, Coordinate], ...], msgspec.Meta(min_length=1)]
Metres = Annotated[float, msgspec.Meta(ge=0.3, le=1000)]


class Outline(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each stroke is a run of [right, forward] corners, at any scale.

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
        """The outline in a TOML file."""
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
        """The outline as the simulator takes it."""
        fewest = max(self.min_units, len(self._corners()))
        return Shape(self.name, self._slots, fewest, self.spacing_m, self.bends, 0.15 + 0.15j, handed=bool(self.handed))

    def _corners(self) -> list[complex]:
        return list(dict.fromkeys(complex(forward, right) for stroke in self.strokes for right, forward in stroke))

    def _edges(self) -> list[tuple[complex, complex]]:
        pairs = (pair for stroke in self.strokes for pair in itertools.pairwise(stroke))
        return [(complex(a[1], a[0]), complex(b[1], b[0])) for a, b in pairs if a != b]

    def _slots(self, chance: Chance, units: int, sloppy: float) -> Points:
        slots, edges = self._corners(), self._edges()
        lengths = np.array([abs(end - start) for start, end in edges])
        gaps = np.ones(len(edges), int)
        for _ in range(units - len(slots)):  # each goes where the gaps are widest, and chance breaks ties
            gaps[np.argmax(lengths / gaps * chance.uniform(1, 1.2, len(edges)))] += 1
        for (start, end), count in zip(edges, gaps, strict=True):
            along = paces(chance, count, sloppy / 2)
            slots.extend(start + (end - start) * along[:-1] / along[-1])
        spaced = np.array(slots) * gaps.sum() / lengths.sum()
        stretched: Points = spaced.real * math.exp(chance.normal(0, 0.2 * sloppy)) + 1j * spaced.imag
        return stretched
