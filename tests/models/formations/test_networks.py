"""The code that serves on a GPU. Without one it runs on torch's CPU device, all but the capture of CUDA graphs."""

import dataclasses
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import MagicMock

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from squadsense_models.chance import Chance
from squadsense_models.formations import networks
from squadsense_models.formations.corpus import RECIPES, simulate_corpus

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU"))]


@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_agrees_with_onnx_runtime_and_with_itself_in_any_batch(ensemble, device, monkeypatch):
    monkeypatch.setattr(networks, "GPU_FRAMES", 16)
    poses, _ = simulate_corpus(RECIPES["shipped"], 150, Chance(0))
    halved = dataclasses.replace(ensemble, runtime=networks.Networks.load().serve_on(device))
    together = halved.probabilities(poses)
    assert together == pytest.approx(ensemble.probabilities(poses), abs=0.03)
    np.testing.assert_array_equal(halved.probabilities(poses.part(7, 10)), together[7:10])


def test_a_batch_keeps_its_answer_when_the_next_is_written_to_the_same_tensor(ensemble, monkeypatch):
    """As a CUDA graph does. This one is of 32-bit floats on the CPU, so no conversion copies it by the way."""
    monkeypatch.setattr(networks, "GPU_FRAMES", 4)
    forward, static = networks.Networks.forward, torch.empty(0)
    runtime, (poses, _) = networks.Networks.load().serve_on("cpu"), simulate_corpus(RECIPES["shipped"], 10, Chance(0))
    due = runtime.logits(poses)
    monkeypatch.setattr(networks.Networks, "forward", lambda *given: torch.mul(forward(*given).float(), 1, out=static))
    np.testing.assert_array_equal(runtime.logits(poses), due)
    with ThreadPoolExecutor(3) as threads:
        np.testing.assert_array_equal(np.concatenate([*threads.map(runtime.logits, poses.split(1))]), due)


def test_a_captured_graph_keeps_the_weights_that_it_reads(monkeypatch):
    monkeypatch.setattr(torch, "cuda", MagicMock())
    weights = torch.ones(2)
    replay, alive = networks._capture_graph(partial(torch.neg, weights)), weakref.ref(weights)
    del weights
    assert alive() is not None
    assert replay().tolist() == [-1, -1]
