"""What the networks of formations and tactics share in torch: training and calibration."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from squadsense_models.chance import Chance
from squadsense_models.errors import ModelError
from squadsense_models.nn import Floats, Progress

CHECKPOINT_EVERY = 200

REAL_SHARE = 0.25
"""In adapting, the size and weight of a batch of real examples, beside the simulated batch that prevents forgetting."""

Network = TypeVar("Network", bound=torch.nn.Module)


class Schedule(Protocol):
    """The fields that `Descent` reads from a training recipe. A checkpoint stores the whole recipe."""

    @property
    def steps(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...
    @property
    def weight_decay(self) -> float: ...
    @property
    def warmup_share(self) -> float: ...
    @property
    def seed(self) -> int: ...


class Descent(Generic[Network]):
    """AdamW under cosine annealing. Each step has its own seed, so a resumed run ends as an unbroken one would."""

    def __init__(self, networks: Network, recipe: Schedule, device: str) -> None:
        self.networks: Network = networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.step = 0
        self._recipe = recipe
        self._device = device
        self._in_bfloat16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self._optimiser = torch.optim.AdamW(networks.parameters(), weight_decay=recipe.weight_decay, fused=True)

    def run(self, loss: Callable[[Chance], torch.Tensor], progress: Progress, checkpoint: Path | None = None) -> None:
        """Take the steps that are left, saving to `checkpoint` as it goes."""
        while self.step < self._recipe.steps:
            chance = Chance(self._recipe.seed, 2, self.step)
            torch.manual_seed(chance.integers(2**63))
            share = cosine_annealing(self.step, self._recipe.steps, self._recipe.warmup_share)
            self._optimiser.param_groups[0]["lr"] = self._recipe.learning_rate * share
            self._optimiser.zero_grad()
            with torch.autocast(self._device, torch.bfloat16, enabled=self._in_bfloat16):
                value = loss(chance)
            if not value.isfinite():
                raise ModelError(f"Training diverged at step {self.step}. Lower the learning rate.")
            value.backward()
            self._optimiser.step()
            self.step += 1
            if checkpoint and self.step % CHECKPOINT_EVERY == 0:
                self.save(checkpoint)
            progress("training", self.step, self._recipe.steps)

    def save(self, checkpoint: Path) -> None:
        """Write all that `resume` needs. A crash part way leaves the last checkpoint whole."""
        state = {
            "recipe": msgspec.json.encode(self._recipe).decode(),
            "step": self.step,
            "networks": self.networks.state_dict(),
            "optimiser": self._optimiser.state_dict(),
        }
        partial = checkpoint.with_suffix(".partial")
        torch.save(state, partial)
        partial.replace(checkpoint)

    def resume(self, checkpoint: Path) -> None:
        """Carry on from where `save` was called."""
        try:
            state = torch.load(checkpoint, map_location=self._device, weights_only=True)
        except Exception as error:  # A torn file fails in the zip reader, the unpickler or torch.
            raise ModelError(f"Cannot resume from {checkpoint} ({error}). Leave out --resume to start over.") from error
        if state["recipe"] != msgspec.json.encode(self._recipe).decode():
            raise ModelError(f"{checkpoint} is from a run with other options. Repeat them: {state['recipe']}")
        self.networks.load_state_dict(state["networks"])
        self._optimiser.load_state_dict(state["optimiser"])
        self.step = state["step"]


def cosine_annealing(step: int, steps: int, warmup_share: float) -> float:
    """Return the share of the peak learning rate to use at `step`."""
    warm = min(1.0, (step + 1) / max(1.0, warmup_share * steps))
    return warm * (1 + math.cos(math.pi * step / steps)) / 2


def export_layer(layer: torch.nn.Linear) -> Floats:
    """Return a layer as `nn.linear` takes it."""
    return np.array(torch.cat([layer.weight.T, layer.bias[None]]).detach().cpu().numpy(), order="C")


def import_layer(layer: torch.nn.Linear, exported: Floats) -> None:
    layer.load_state_dict({"weight": torch.tensor(exported[:-1].T), "bias": torch.tensor(exported[-1])})


def fit_temperature(logits: Floats, targets: NDArray[np.int64]) -> float:
    """Return the divisor of `logits` (cases, labels) under which `targets` (cases,) are most likely.

    This is temperature scaling (Guo et al. 2017), so that a confidence of 0.8 is right about eight times in ten.
    """

    def log_loss(temperature: float) -> float:
        return -float(log_softmax(logits / temperature, axis=1)[np.arange(len(targets)), targets].mean())

    return round(float(minimize_scalar(log_loss, bounds=(0.25, 8.0), method="bounded").x), 3)
