"""A forest of decision trees that knows one game's own formations, as `learning.py` grows it and a folder holds it.

The trees read a few dozen measures of a pose, in the squad's own frame. Some are in metres, since a game's open and
close orders may differ only in spacing. The others are relative to the squad's spread, and carry over to other sizes.
"""

import io
import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.chance import Points
from squadsense_models.compiled import compiled, inner, length
from squadsense_models.formations.arrays import Records, centred, centroid, sort, spread_of
from squadsense_models.formations.layouts import LearnedShape
from squadsense_models.formations.raster import Poses
from squadsense_models.formations.shapes import Outline
from squadsense_models.nn import CARD_FILE, Floats, damaged, read_part
from squadsense_models.ticks import Indices

TREES_FILE, SHAPES_FILE = "trees.npz", "shapes.json"

NODE = np.dtype([("threshold", "<f4"), ("feature", "<i4"), ("above", "<i4")])
"""A pose whose feature is over the threshold goes on to the node `above`, and any other to the next node.

A leaf has the feature -1, and `above` is then its vote: a label, or one past the last to leave it to the parent model.
"""


class Shapes(msgspec.Struct, frozen=True):
    """The formations that a forest brings, recorded or drawn. No gap of up to `close_m` divides a squad."""

    learned: list[LearnedShape] = []
    outlines: list[Outline] = []
    close_m: float = 0.0


@dataclass(frozen=True, slots=True)
class Forest:
    """Trees that vote on a pose. Each begins at one of `roots`, and all their `NODE`s are in `nodes`."""

    nodes: Records
    roots: Indices
    shapes: Shapes

    @classmethod
    def read(cls, folder: Path, choices: int) -> Self:
        """Read a forest whose leaves have so many `choices`. Compiled code trusts every index, so each is checked."""
        try:
            shapes = msgspec.json.decode(read_part(folder, SHAPES_FILE), type=Shapes)
        except msgspec.DecodeError as error:
            raise damaged(folder / SHAPES_FILE, error) from error
        try:
            archive = np.load(io.BytesIO(read_part(folder, TREES_FILE)))
            nodes, roots = archive["nodes"].astype(NODE).ravel(), archive["roots"].astype(np.int64).ravel()
        except (ValueError, TypeError, LookupError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise damaged(folder / TREES_FILE, "it is not an archive of trees") from error
        is_leaf, above = nodes["feature"] < 0, nodes["above"]
        leads_on = (np.arange(len(nodes)) < above) & (above < len(nodes)) & (nodes["feature"] < FEATURES)
        has_roots = len(roots) and roots.min() >= 0 and roots.max() < len(nodes)
        if not (has_roots and np.where(is_leaf, (above >= 0) & (above < choices), leads_on).all()):
            raise damaged(folder / TREES_FILE, f"it does not match the labels in {CARD_FILE}")
        return cls(nodes, roots, shapes)

    def write(self, folder: Path) -> None:
        np.savez_compressed(folder / TREES_FILE, nodes=self.nodes, roots=self.roots)
        (folder / SHAPES_FILE).write_bytes(msgspec.json.encode(self.shapes))

    def votes(self, poses: Poses, choices: int) -> NDArray[np.float64]:
        """Return how many trees vote for each choice, of shape (poses, choices)."""
        votes = np.zeros((len(poses), choices))
        _count_votes(self.nodes, self.roots, measure_poses(poses), votes)
        return votes


@compiled
def _count_votes(nodes: Records, roots: Indices, features: Floats, votes: NDArray[np.float64]) -> None:
    for root in roots:  # tree by tree, so that each stays in a core's cache
        for pose in range(len(features)):
            at = root
            while nodes[at].feature >= 0:
                at = nodes[at].above if features[pose, nodes[at].feature] > nodes[at].threshold else at + 1
            votes[pose, nodes[at].above] += 1


QUANTILES, FEATURES = 5, 68
SPREAD, RESHAPING, SPACING = 1, 2, 48
"""The features that give a squad's size, how fast its units move relative to it, and how far apart neighbours stand."""


def measure_poses(poses: Poses) -> Floats:
    """Return the trees' input, of shape (poses, `FEATURES`)."""
    features = np.empty((len(poses), FEATURES), np.float32)
    _measure_poses(poses.position, poses.velocity, poses.heading, poses.starts, features)
    return features


@compiled
def _measure_poses(position: Points, velocity: Points, heading: Points, starts: Indices, features: Floats) -> None:
    for i in range(len(heading)):
        units, row = slice(starts[i], starts[i + 1]), features[i]
        facing = heading[i].conjugate() * (1 / length(heading[i])) if heading[i] != 0 else 1 + 0j
        places, steps = centred(position[units], facing), velocity[units]
        motion, spread = centroid(steps), max(spread_of(places), 0.1)
        row[0], row[SPREAD], row[RESHAPING], row[3] = len(places), spread, spread_of(steps), length(heading[i])
        row[4], row[5] = length(motion), row[RESHAPING] / (length(motion) + 0.3)
        _measure_outline(places, spread, row[6:46])
        _measure_neighbours(places, spread, row[46:])


@inner
def _measure_outline(places: Points, spread: float, row: Floats) -> None:
    """Write the quantiles along each axis, each diagonal and the radius, and the moments that tell how it leans."""
    values, share = np.empty(len(places)), 1 / len(places)
    for n, axis in enumerate((1 + 0j, 1j, 0.7 + 0.7j, 0.7 - 0.7j, 0j)):
        for i in range(len(places)):
            values[i] = ((places[i] * axis).real if axis != 0 else length(places[i])) / spread
        _write_quantiles(values, row[QUANTILES * n :])
    second = third = fourth = 0j
    depth = width = sweep = cubes = 0.0
    for place in places:
        z = place * (1 / spread)
        second, third, fourth = second + share * z * z, third + share * z * z * z, fourth + share * z * z * z * z
        depth, width = depth + share * z.real**2, width + share * z.imag**2
        sweep, cubes = sweep + share * z.real * abs(z.imag), cubes + share * z.real**3
    depth, width = math.sqrt(depth) + 0.01, math.sqrt(width) + 0.01
    row[25], row[26], row[27], row[28] = second.real, second.imag, abs(second.imag), length(second)
    row[29], row[30], row[31], row[32] = third.real, length(third), fourth.real, length(fourth)
    row[33], row[34], row[35] = sweep, sweep / (depth * width), cubes / depth**3
    row[36], row[37] = spread * depth, spread * width
    row[38], row[39] = spread * (row[4] - row[0]), spread * (row[9] - row[5])


@inner
def _measure_neighbours(places: Points, spread: float, row: Floats) -> None:
    """Write the gaps to the nearest units, along ranks and along files, and which way the nearest lie."""
    gaps, axis, grid = np.full((5, len(places)), 4 * spread), 0j, 0j
    for i in range(len(places)):
        way = 0j
        for j in range(len(places)):
            offset = places[j] - places[i]
            metres = length(offset) if j != i else math.inf
            if 0 < metres < gaps[0, i]:
                way = offset * (1 / metres)
            gaps[0, i], gaps[1, i] = min(gaps[0, i], metres), min(gaps[1, i], max(gaps[0, i], metres))
            kind, gap = (2, metres) if abs(offset.real) <= 0.4 * metres else (3, abs(offset.real))
            gaps[kind, i] = min(gaps[kind, i], gap)
            if abs(offset.imag) < 0.3 * metres:
                gaps[4, i] = min(gaps[4, i], metres)
        axis, grid = axis + way * way, grid + way * way * way * way
    for kind in range(5):  # each overwrites the last two quantiles of the one before
        _write_quantiles(gaps[kind], row[3 * kind :])
    row[17], row[18], row[19] = axis.real / len(places), grid.real / len(places), row[2] / spread
    row[20], row[21] = gaps[0].max() / (row[0] + 0.1), row[11] / (row[8] + 0.1)


@inner
def _write_quantiles(values: NDArray[np.float64], row: Floats) -> None:
    """Write `QUANTILES` values from the least to the greatest."""
    values = sort(values)
    for n in range(QUANTILES):
        at = n * (len(values) - 1) / (QUANTILES - 1)
        row[n] = values[int(at)] + (at - int(at)) * (values[math.ceil(at)] - values[int(at)])
