"""A model's folder, and the card in it that says how its networks are built and fed."""

from pathlib import Path
from typing import Annotated, Any, Self

import msgspec

from squadsense_models.formations.raster import Raster
from squadsense_models.formations.simulation.outline import Outline
from squadsense_models.formations.simulation.shapes import SHAPES, Shape
from squadsense_models.nn import CARD_FILE, read_card

FORMAT = 2
SHIPPED = Path(__file__).parent / "weights"

ONNX_FILE = "ensemble.onnx"
TORCH_FILE = "ensemble.safetensors"
STUDENT_FILE = "student.npz"


class Backbone(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A timm architecture, and the keyword arguments for `timm.create_model`."""

    name: str
    options: dict[str, Any] = {}


class Card(msgspec.Struct, frozen=True):
    """`temperature` divides the mean logits, which calibrates them. `history` has each stage of training, in order.

    `student_threshold` is None for a model that has no student.
    """

    labels: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    raster: Raster
    backbones: tuple[Backbone, ...]
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    history: tuple[dict[str, Any], ...] = ()
    student_threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    format: int = FORMAT

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The card of the model in `folder`."""
        return read_card(folder, cls, FORMAT)

    def shapes(self) -> dict[str, Shape]:
        """The shape of each label but `none`."""
        recipes = [stage["trained"] for stage in self.history if "trained" in stage]
        outlines = msgspec.convert(recipes[-1].get("outlines", ()) if recipes else (), list[Outline])
        shapes = *SHAPES, *(outline.shape() for outline in outlines)
        return {shape.name: shape for shape in shapes if shape.name in self.labels}

    def write(self, folder: Path) -> None:
        """Put the card in `folder`."""
        (folder / CARD_FILE).write_bytes(
            msgspec.json.format(msgspec.json.encode(msgspec.structs.replace(self, format=FORMAT))) + b"\n"
        )
