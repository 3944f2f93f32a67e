"""Everything that decides what a training run produces."""

from collections.abc import Sequence
from typing import Annotated, Self

import msgspec

from squadsense_models.errors import ModelError
from squadsense_models.formations.card import Backbone, Card
from squadsense_models.formations.raster import AlignedRaster, ArrowRaster, Raster
from squadsense_models.formations.simulation.likeness import told_apart
from squadsense_models.formations.simulation.outline import Outline

Positive = Annotated[int, msgspec.Meta(ge=1)]


class Variety(msgspec.Struct, frozen=True):
    """How the simulated squads vary. The first four are the paper's augmentations."""

    rotation: bool = True
    spacing: bool = True
    size: bool = True
    noise: bool = True
    sloppiness: bool = True
    """Squads behave like people, at any speed, spacing and tick rate, and may be in no formation."""


class Recipe(msgspec.Struct, frozen=True):
    """`samples` poses are simulated once, and then drawn from for `steps` batches."""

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
        """The recipe that last trained a model."""
        try:
            return msgspec.convert([stage["trained"] for stage in card.history if "trained" in stage][-1], cls)
        except (IndexError, msgspec.ValidationError) as error:
            raise ModelError("The model's card does not say how it was trained. Train the model again.") from error

    def with_shapes(self, outlines: Sequence[Outline]) -> Self:
        """This recipe with more labels. Refuses a shape that the networks could not tell from another."""
        outlines = (*self.outlines, *told_apart(outlines, self.outlines))
        raster = self.raster
        if isinstance(raster, AlignedRaster):
            raster = msgspec.structs.replace(raster, handed=any(outline.handed for outline in outlines))
        return msgspec.structs.replace(self, outlines=outlines, raster=raster)

    def shortened(self, steps: int, rate_share: float, seed: int) -> Self:
        """A brief, gentle run, for networks that this recipe has already trained."""
        return msgspec.structs.replace(
            self,
            steps=steps,
            samples=min(self.samples, steps * self.batch_size // 2),
            learning_rate=self.learning_rate * rate_share,
            warmup_share=0.1,
            pretrained=False,
            seed=seed,
        )


SMALL_RESNET = Backbone("resnet10t", {"channels": [32, 32, 64, 64], "stem_width": 16})
SMALL_EFFICIENTNET = Backbone("test_efficientnet")

RECIPES = {
    "shipped": Recipe(
        backbones=(SMALL_EFFICIENTNET, SMALL_RESNET),
        raster=AlignedRaster(),
        samples=1_000_000,
        steps=24_000,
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
