"""What a model is trained on: a recipe, and the corpus of labelled poses that is simulated from it.

The poses pass through the same window as live ticks, so training sees what serving will. Nothing here needs torch.
"""

import cmath
from collections.abc import Iterator, Sequence
from typing import Annotated, Self

import msgspec
import numpy as np

from squadsense_models.chance import Chance, Points
from squadsense_models.errors import ModelError
from squadsense_models.formations.classifier import Backbone, Card
from squadsense_models.formations.raster import AlignedRaster, ArrowRaster, Poses, Raster
from squadsense_models.formations.shapes import NONE, SHAPES, Outline, Shape, check_distinct, has_mirror_image
from squadsense_models.formations.simulate import Scene, add_recording_faults, simulate_disorder, simulate_formation
from squadsense_models.formations.window import MIN_UNITS, ROPE_M, SIGHTING, UNIT, slide_whole
from squadsense_models.nn import Progress, silently
from squadsense_models.ticks import Indices

Positive = Annotated[int, msgspec.Meta(ge=1)]
Pose = tuple[Points, Points, complex]


class Variety(msgspec.Struct, frozen=True):
    """How the simulated squads vary. The first four are the paper's augmentations."""

    rotation: bool = True
    spacing: bool = True
    size: bool = True
    noise: bool = True
    sloppiness: bool = True
    """Squads behave like people, at any speed, spacing and tick rate, and may be in no formation."""


class Recipe(msgspec.Struct, frozen=True):
    """All that decides a training run. `samples` poses are simulated once, and drawn from for `steps` batches."""

    backbones: tuple[Backbone, ...]
    raster: Raster
    samples: Positive
    steps: Positive
    batch_size: Annotated[int, msgspec.Meta(ge=2)]
    learning_rate: Annotated[float, msgspec.Meta(gt=0)]
    weight_decay: float = 0.0
    warmup_share: float = 0.0
    pretrained: bool = False
    variety: Variety = Variety()
    outlines: tuple[Outline, ...] = ()
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0

    @classmethod
    def of(cls, card: Card) -> Self:
        """Return the recipe that last trained a model."""
        try:
            return msgspec.convert(card.recipe(), cls)
        except msgspec.ValidationError as error:
            raise ModelError("The model's card does not say how it was trained. Train the model again.") from error

    def with_shapes(self, outlines: Sequence[Outline]) -> Self:
        """Return this recipe with more labels. Refuse a shape that the networks could not tell from another."""
        outlines = (*self.outlines, *check_distinct(outlines, self.outlines))
        raster = self.raster
        if isinstance(raster, AlignedRaster):
            raster = AlignedRaster(raster.pixels, handed=any(outline.handed for outline in outlines))
        return msgspec.structs.replace(self, outlines=outlines, raster=raster)

    @property
    def shapes(self) -> list[Shape]:
        return [*SHAPES, *(outline.shape() for outline in self.outlines)]

    @property
    def labels(self) -> tuple[str, ...]:
        """What a model that is trained by this recipe can answer."""
        return *(shape.name for shape in self.shapes), *[NONE] * self.variety.sloppiness


SMALL_RESNET = Backbone("resnet10t", {"channels": [32, 32, 64, 64], "stem_width": 16})

RECIPES = {
    "shipped": Recipe(
        backbones=(Backbone("test_efficientnet"), SMALL_RESNET),
        raster=AlignedRaster(),
        samples=800_000,
        steps=18_000,
        batch_size=128,
        learning_rate=4e-3,
        weight_decay=0.02,
        warmup_share=0.03,
    ),
    # 50 epochs of Adam with cosine annealing, from ImageNet weights. timm has those only for the TensorFlow port of B6.
    "paper": Recipe(
        backbones=(Backbone("tf_efficientnet_b6"), Backbone("resnet101")),
        raster=ArrowRaster(),
        samples=39_000,
        steps=50 * 39_000 // 16,
        batch_size=16,
        learning_rate=1e-4,
        pretrained=True,
        variety=Variety(sloppiness=False),
    ),
}


STEPS_A_SCENE = 12
POSES_A_SCENE = 3
SQUAD_SIZES = (3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 6, 6, 6, 7, 7, 7, 8, 8, 8, 9, 9, 10, 11, 12)
SECONDS_BETWEEN_UPDATES = (0.25, 0.3, 0.3, 0.3, 0.5, 1.0, 2.0, 5.0)


def simulate_corpus(
    recipe: Recipe, samples: int, chance: Chance, progress: Progress = silently
) -> tuple[Poses, Indices]:
    """Simulate poses, each with its label's index. `none` comes twice as often, since it takes many more forms."""
    labels, shapes = recipe.labels, {shape.name: shape for shape in recipe.shapes}
    choices = [*labels, NONE] if NONE in labels else labels
    handed = any(shape.handed for shape in shapes.values())
    wrong_way_round = [s for s in shapes.values() if s.handed and not has_mirror_image(s, recipe.shapes)]
    found: list[tuple[Points, Points, complex, int]] = []
    while len(found) < samples:
        label = chance.one_of(choices)
        shape = shapes.get(label)
        # Unless the model has a handed shape, its raster makes mirror images one.
        mirror = handed and not (shape and shape.handed) and chance.happens(0.5)
        if label == NONE and wrong_way_round and chance.happens(0.25):
            shape, mirror = chance.one_of(wrong_way_round), True
        positions, dt = _simulate_positions(chance, shape, recipe.variety)
        positions = positions.conj() if mirror else positions
        under_way = recipe.variety.sloppiness and chance.happens(0.6)
        heading = _earlier_heading(chance, positions, dt) if under_way else 0j
        found += ((*pose, labels.index(label)) for pose in _sample_poses(chance, positions, dt, heading))
        progress("simulating", min(len(found), samples), samples)
    places, velocities, headings, targets = zip(*found[:samples], strict=True)
    starts, velocity = np.cumsum([0, *map(len, places)]), np.nan_to_num(np.concatenate(velocities))
    return Poses(np.concatenate(places), velocity, np.array(headings), starts), np.array(targets)


def _simulate_positions(chance: Chance, shape: Shape | None, variety: Variety) -> tuple[Points, float]:
    """Return positions of shape (STEPS_A_SCENE, units) in `shape` or in none, and the seconds between them."""
    fewest = shape.min_units if shape else MIN_UNITS
    spacing = _choose_spacing(chance, shape, variety) if shape else 5.0
    scene = _choose_scene(chance, fewest, spacing, variety)
    positions = simulate_formation(chance, scene, shape, spacing) if shape else simulate_disorder(chance, scene)
    if variety.noise:
        # Most games report positions almost exactly, so among people heavy noise is the exception.
        heavy = not variety.sloppiness or chance.happens(0.15)
        metres = min(0.15 * spacing, 1.2) * (chance.random() if heavy else chance.between(0.002, 0.2))
        positions = positions + metres * chance.blob(positions.size).reshape(positions.shape)
    if variety.sloppiness:
        positions = add_recording_faults(chance, positions, spare=scene.units - fewest)
    return positions, scene.dt


def _choose_scene(chance: Chance, fewest: int, spacing: float, variety: Variety) -> Scene:
    units = max(fewest, 7)
    if variety.size:
        units = chance.one_of([size for size in SQUAD_SIZES if size >= fewest] or range(fewest, 2 * fewest))
        if variety.sloppiness and chance.happens(0.16):
            units = max(fewest, round(chance.between(10, chance.one_of((30, 80)))))
    if not variety.sloppiness:
        return Scene(units, STEPS_A_SCENE, dt=0.3, speed=3.0, sloppy=0.0)
    strolling, running, driving = (0.2, 1.2), (1.2, 7.0), (7.0, 45.0)
    gaits = [strolling, strolling, running] if spacing < 1.5 else 4 * [strolling] + 12 * [running] + [driving]
    dt, speed = chance.one_of(SECONDS_BETWEEN_UPDATES), chance.between(*chance.one_of(gaits))
    return Scene(units, STEPS_A_SCENE, dt, speed, sloppy=chance.uniform(0.02, 1), halts=chance.happens(0.3))


def _choose_spacing(chance: Chance, shape: Shape, variety: Variety) -> float:
    closest, widest = shape.spacing_m
    usual = min(max(2.0 if shape.squeezed else 4.0, closest), widest)
    if not variety.spacing:
        return usual
    if variety.sloppiness and chance.happens(0.75):
        # A row at arm's length is as small as a cluster, and needs extra examples to be told from one.
        tight = closest < 0.8 and chance.happens(0.22)
        return chance.between(closest, min(widest, 1.3) if tight else widest)
    return chance.between(max(closest, usual / 2), min(widest, usual * 2))


def _earlier_heading(chance: Chance, positions: Points, dt: float) -> complex:
    """Make up a heading from before a recording starts. It is often out of date, as after a sharp turn."""
    velocity = complex(np.nanmean(positions[2] - positions[0])) / (2 * dt)
    error = chance.normal(0, chance.one_of((0.1, 0.1, 0.3, 1.0)))
    return cmath.rect(min(ROPE_M[0] + abs(velocity), ROPE_M[1]), cmath.phase(velocity) + error)


def _sample_poses(chance: Chance, positions: Points, dt: float, heading: complex) -> Iterator[Pose]:
    """Yield the pose at a few steps of a recording. With no earlier heading, the very first may be among them."""
    chosen = chance.permutation(np.arange(2 if heading else 0, STEPS_A_SCENE))[:POSES_A_SCENE].tolist()
    sightings, present, units = np.zeros(positions.shape, SIGHTING), ~np.isnan(positions), np.empty(0, UNIT)
    sightings["key"], sightings["position"] = np.arange(positions.shape[1]), positions
    for step in range(max(chosen) + 1):
        heading, units = slide_whole(heading, units, sightings[step][present[step]], dt)
        if step in chosen:
            yield units["position"], units["velocity"], heading
