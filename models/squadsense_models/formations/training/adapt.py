"""The paper's future work: fine-tune on a studio's labelled ticks, and learn from its unlabelled ones."""

import copy
from collections.abc import Iterable

import msgspec
import numpy as np
import torch

from squadsense_models.chance import Chance
from squadsense_models.errors import ModelError
from squadsense_models.formations.networks import Networks
from squadsense_models.formations.poses import Poses
from squadsense_models.formations.training.calibration import calibrate
from squadsense_models.formations.training.corpus import UNLABELLED, Corpus, recorded, shaken, simulated
from squadsense_models.formations.training.descent import PoseDescent
from squadsense_models.formations.training.recipe import Recipe
from squadsense_models.nn import Progress, silently
from squadsense_models.ticks import Tick

REAL_SHARE = 0.25
"""The size and weight of a batch of real poses, beside the simulated batch that keeps the other labels in mind."""

SURE = 0.8
"""As in FixMatch (Sohn et al. 2020), an unlabelled pose counts only if the ensemble is this sure of it."""


def adapt(
    parent: Networks,
    ticks: Iterable[Tick],
    *,
    steps: int = 100,
    consistency: bool = True,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = silently,
) -> Networks:
    """A copy of `parent` that has learnt from a recording. Ticks without a label count only with `consistency`."""
    real = recorded(ticks, parent.card.labels)
    labelled = real.take(np.flatnonzero(real.targets != UNLABELLED))
    unlabelled = real.take(np.flatnonzero((real.targets == UNLABELLED) & consistency))
    if not labelled and not unlabelled:
        wanted = "ticks" if consistency else "ticks with a `label`"
        raise ModelError(f"There is nothing to learn from. Give {wanted}, from squads of three or more seen twice.")

    recipe = Recipe.of(parent.card).shortened(steps, rate_share=0.1, seed=seed)
    rehearsal = simulated(recipe, recipe.samples, Chance(seed, 3), progress)
    # Batch statistics stay as they were: a few real squads are no sample of what the networks will meet.
    descent = PoseDescent(copy.deepcopy(parent).eval(), recipe, device)
    size = max(2, round(REAL_SHARE * recipe.batch_size))

    def loss(chance: Chance) -> torch.Tensor:
        total = descent.cross_entropy(rehearsal.sample(recipe.batch_size, chance), chance)
        if labelled:
            batch = labelled.sample(size, chance)
            total += REAL_SHARE * descent.cross_entropy(Corpus(shaken(batch.poses, chance), batch.targets), chance)
        if unlabelled:
            total += REAL_SHARE * _inconsistency(descent, unlabelled.sample(size, chance).poses, chance)
        return total

    descent.run(loss, progress)
    stage = {"adapted": {"labelled": len(labelled), "unlabelled": len(unlabelled), "steps": steps, "seed": seed}}
    descent.networks.card = msgspec.structs.replace(parent.card, history=(*parent.card.history, stage))
    return calibrate(descent.networks, recipe)


def _inconsistency(descent: PoseDescent, poses: Poses, chance: Chance) -> torch.Tensor:
    """How far each network, shown a shaken pose, is from what the ensemble makes of the pose as it was."""
    with torch.no_grad():
        sureness, guesses = descent.networks(descent.frames(poses)).softmax(dim=1).max(dim=1)
    each = descent.networks.each(descent.frames(shaken(poses, chance)))
    losses = torch.stack([torch.nn.functional.cross_entropy(logits, guesses, reduction="none") for logits in each])
    return torch.where(sureness >= SURE, losses, 0.0).mean(dim=1).sum()
