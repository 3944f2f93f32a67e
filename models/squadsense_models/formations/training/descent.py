"""The loss on poses, which training and adapting share."""

import math

import torch

from squadsense_models.chance import Chance
from squadsense_models.formations.networks import Networks
from squadsense_models.formations.poses import Poses
from squadsense_models.formations.training.corpus import Corpus
from squadsense_models.formations.training.recipe import Recipe
from squadsense_models.nn_torch import Descent


class PoseDescent(Descent[Networks]):
    _recipe: Recipe

    def frames(self, poses: Poses) -> torch.Tensor:
        """Shape (poses, channels, h, w), on the networks' device."""
        frames = torch.from_numpy(self.networks.card.raster.draw(poses))
        return frames.to(self._device, memory_format=torch.channels_last)

    def cross_entropy(self, batch: Corpus, chance: Chance) -> torch.Tensor:
        """The loss on a batch. Each network has its own term, so they learn independently, as in the paper."""
        poses = batch.poses
        if self._recipe.variety.rotation:
            poses = poses.rotated(chance.uniform(0, 2 * math.pi, len(batch)))
        targets = torch.from_numpy(batch.targets).to(self._device)
        each = self.networks.each(self.frames(poses))
        return torch.stack([torch.nn.functional.cross_entropy(logits, targets) for logits in each]).sum()
