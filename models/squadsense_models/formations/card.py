"""A model's folder, and the card in it that says how its networks are built and fed."""

from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import msgspec

from squadsense_models.formations.errors import ModelError
from squadsense_models.formations.raster import Raster
from squadsense_models.formations.simulation.outline import Outline
from squadsense_models.formations.simulation.shapes import SHAPES, Shape

T = TypeVar("T")

FORMAT = 2
SHIPPED = Path(__file__).parent / "weights"

CARD_FILE = "card.json"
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


class _Versioned(msgspec.Struct):
    format: int
    tactics: Any = None


def read_card(folder: Path, kind: type[T], newest: int, model: str = "formations") -> T:
    """The card in the folder of a `model` of formations or of tactics, unless its format is past `newest`."""
    text = read_part(folder, CARD_FILE, model)
    try:
        # The format comes first, because a newer card need not fit today's fields.
        found = msgspec.json.decode(text, type=_Versioned)
        if (found.tactics is None) != (model == "formations"):
            raise ModelError(
                f"{folder} holds no model of {model}. --model is for formations, --tactics-model for tactics."
            )
        if found.format > newest:
            raise ModelError(
                f"The model in {folder} has format {found.format}, and this squadsense reads up to {newest}. "
                "Upgrade squadsense, or train the model again with this version."
            )
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise damaged(folder / CARD_FILE, error) from error


def read_part(folder: Path, name: str, model: str = "formations") -> bytes:
    """One of the files of the model in `folder`."""
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise ModelError(
            f"Cannot read {folder / name}: {error.strerror}. "
            f"Give the folder that `squadsense {model} train` wrote, or none for the shipped model."
        ) from error


def damaged(path: Path, cause: object) -> ModelError:
    """The error for a model's file that is there but cannot be used."""
    return ModelError(f"{path} is damaged ({cause}). Copy the model's whole folder again, or train it again.")
