"""What the networks of formations and tactics share without torch: layers on a CPU, model folders, and devices."""

import ctypes
import importlib.util
import io
import sys
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from squadsense_models.compiled import compiled
from squadsense_models.errors import ModelError

T = TypeVar("T")
Floats = NDArray[np.float32]

Progress = Callable[[str, int, int], None]
"""Called with the name of a stage of long work, how much of it is done, and how much there is."""

CARD_FILE = "card.json"

INPUTS_AT_ONCE = 8
"""A layer's inputs must be a multiple of this. Taking them in such groups keeps its sums in registers."""


@compiled
def linear(inputs: Floats, layer: Floats) -> Floats:
    """Apply a layer, which has a row of weights for each input, and then a row of biases.

    A row's answer does not depend on its batch. A library's matrix product would round it differently in each size.
    """
    outputs = np.empty((len(inputs), layer.shape[1]), np.float32)
    for row in range(len(inputs)):
        for j in range(layer.shape[1]):
            outputs[row, j] = layer[-1, j]
        for group in range(inputs.shape[1] // INPUTS_AT_ONCE):
            for j in range(layer.shape[1]):
                total = outputs[row, j]
                for k in range(INPUTS_AT_ONCE):
                    i = group * INPUTS_AT_ONCE + k
                    total += inputs[row, i] * layer[i, j]
                outputs[row, j] = total
    return outputs


def relu(values: Floats) -> Floats:
    return np.maximum(values, 0, out=values)


def softmax(logits: Floats, temperature: float = 1.0) -> NDArray[np.float64]:
    """Return each row's probabilities. SciPy has this too, but takes long to import."""
    weights = np.exp((logits.astype(np.float64) - logits.max(axis=1, keepdims=True)) / temperature)
    probabilities: NDArray[np.float64] = weights / weights.sum(axis=1, keepdims=True)
    return probabilities


class _CardHeader(msgspec.Struct):
    format: int
    tactics: Any = None


def read_card(folder: Path, kind: type[T], newest: int, model: str = "formations") -> T:
    """Read the card of a `model` of "formations" or "tactics". Refuse one whose format is past `newest`."""
    text = read_part(folder, CARD_FILE, model)
    try:
        # The format comes first, because a newer card need not fit today's fields.
        found = msgspec.json.decode(text, type=_CardHeader)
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


def write_card(folder: Path, card: msgspec.Struct) -> None:
    (folder / CARD_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(card)) + b"\n")


def read_layers(path: Path, names: Iterable[str], network: str, model: str = "formations") -> list[Floats]:
    """Read the named arrays from an `.npz` file of a model. `network` is what an error calls their owner."""
    try:
        archive = np.load(io.BytesIO(read_part(path.parent, path.name, model)))
        return [np.array(archive[name], np.float32, order="C") for name in names]
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise damaged(path, f"it is not an archive of the {network}'s layers") from error


def read_part(folder: Path, name: str, model: str = "formations") -> bytes:
    """Read one of the files of the model in `folder`."""
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise ModelError(
            f"Cannot read {folder / name}: {error.strerror}. "
            f"Give the folder that `squadsense {model} train` wrote, or none for the shipped model."
        ) from error


def damaged(path: Path, cause: object) -> ModelError:
    """Return the error for a model's file that is there but cannot be used."""
    return ModelError(f"{path} is damaged ({cause}). Copy the model's whole folder again, or train it again.")


def choose_device(device: str) -> str:
    """Resolve auto, cpu or cuda to cpu or cuda."""
    if device not in ("auto", "cpu", "cuda"):
        raise ModelError(f"There is no device {device!r}. Choose auto, cpu or cuda.")
    if device == "cpu":
        return "cpu"
    obstacle = _why_not_cuda()
    if obstacle and device == "cuda":
        raise ModelError(f"Cannot use CUDA: {obstacle}, or choose the device cpu.")
    return "cpu" if obstacle else "cuda"


def _why_not_cuda() -> str | None:
    # The driver is asked first, because importing torch takes seconds and hundreds of megabytes.
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "this machine has no NVIDIA driver. Install one"
    if not all(importlib.util.find_spec(package) for package in ("torch", "timm")):
        return "torch and timm are not installed. Run `pip install 'squadsense[torch]'`"
    import torch

    return None if torch.cuda.is_available() else "torch finds no GPU. Check `nvidia-smi` and torch's CUDA build"


def silently(stage: str, done: int, total: int) -> None:
    """A `Progress` that shows nothing."""
