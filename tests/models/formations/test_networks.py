"""The code that serves on a GPU. Without one it runs on torch's CPU device, all but the capture of CUDA graphs."""

import dataclasses

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from squadsense_models.chance import Chance
from squadsense_models.formations.corpus import RECIPES, simulate_corpus
from squadsense_models.formations.networks import GpuRuntime, Networks, draw
from squadsense_models.formations.raster import AlignedRaster, ArrowRaster, Poses

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU"))]


@pytest.fixture(scope="module")
def poses():
    return simulate_corpus(RECIPES["shipped"], 150, Chance(0)).poses


class Brightness(torch.nn.Module):
    """A stand-in for the networks, whose result in a batch of `odd_size` is a little different."""

    card = Networks.load().card

    def __init__(self, odd_size):
        super().__init__()
        self.odd_size, self.sizes = odd_size, []

    def forward(self, frames):
        self.sizes.append(len(frames))
        return frames.amax(dim=(2, 3)) + 0.01 * (len(frames) == self.odd_size)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("raster", [AlignedRaster(), AlignedRaster(pixels=37), ArrowRaster(pixels=48)])
def test_the_device_draws_what_the_cpu_does(poses, raster, device):
    crowd_and_overflow = np.array([*np.zeros(200), 1e308, -1e308, 1e308j], complex)
    extremes = Poses(crowd_and_overflow, np.ones(203, complex), np.ones(2, complex), np.array([0, 200, 203]))
    for some in (poses, extremes):
        np.testing.assert_allclose(draw(raster, some, device).cpu(), raster.draw(some), atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_agrees_with_onnx_runtime(ensemble, poses, device):
    halved = dataclasses.replace(ensemble, runtime=GpuRuntime(Networks.load(), device, sizes=(16, 4, 32)))
    assert halved.probabilities(poses) == pytest.approx(ensemble.probabilities(poses), abs=0.03)


def test_a_batch_is_padded_to_the_smallest_size_that_holds_it(poses):
    networks = Brightness(odd_size=None)
    runtime = GpuRuntime(networks, "cpu", sizes=(16, 4, 64))
    networks.sizes.clear()
    whole = runtime.logits(poses.part(0, 140))
    np.testing.assert_array_equal(runtime.logits(poses.part(7, 10)), whole[7:10])
    assert networks.sizes == [64, 64, 16, 4]


@pytest.mark.parametrize(("odd_size", "kept"), [(4, [16, 64]), (64, [4, 16]), (16, [16])])
def test_a_size_that_rounds_differently_is_not_used(poses, odd_size, kept):
    runtime = GpuRuntime(Brightness(odd_size), "cpu", sizes=(16, 4, 64))
    assert runtime.sizes == kept
    np.testing.assert_array_equal(runtime.logits(poses.part(0, 2)), runtime.logits(poses)[:2])
