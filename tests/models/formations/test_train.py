import numpy as np
import pytest
from msgspec.structs import replace

pytest.importorskip("torch")

import torch

from squadsense_models import nn_torch as descent
from squadsense_models.chance import Chance
from squadsense_models.formations import ModelError
from squadsense_models.formations.classifier import Backbone, Student, features_of
from squadsense_models.formations.corpus import RECIPES, Variety, simulate_corpus
from squadsense_models.formations.raster import Dots
from squadsense_models.formations.train import (
    TorchStudent,
    lowest_threshold,
    train,
)
from squadsense_models.nn_torch import fit_temperature

BRIEF = replace(RECIPES["shipped"], samples=64, steps=6, batch_size=8)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.state_dict().values(), other.state_dict().values(), strict=True))


def test_training_learns_the_formations():
    recipe = replace(BRIEF, samples=1500, steps=70, batch_size=32, variety=Variety(sloppiness=False))
    unseen, targets = simulate_corpus(recipe, 300, Chance(99))
    assert (train(recipe).logits(unseen).argmax(axis=1) == targets).mean() > 0.7


def test_a_run_that_is_interrupted_and_resumed_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(descent, "CHECKPOINT_EVERY", 3)
    checkpoint, steps = tmp_path / "checkpoint.pt", []

    def interrupt(stage, done, total):
        if (stage, done) == ("training", 4):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(BRIEF, checkpoint=checkpoint, progress=interrupt)
    with pytest.raises(ModelError, match="other options"):
        train(replace(BRIEF, seed=1), checkpoint=checkpoint, resume=True)
    resumed = train(BRIEF, checkpoint=checkpoint, resume=True, progress=lambda *report: steps.append(report))
    assert [done for stage, done, _ in steps if stage == "training"] == [4, 5, 6]
    assert same_weights(resumed, train(BRIEF))


@pytest.mark.parametrize("change", [{"seed": 1}, {"variety": Variety(rotation=False)}])
def test_the_seed_and_the_rotation_switch_change_the_result(change):
    recipe = replace(BRIEF, raster=replace(RECIPES["paper"].raster, pixels=24))
    assert not same_weights(train(recipe), train(replace(recipe, **change)))


def test_a_transformer_is_told_the_size_of_the_raster():
    networks = train(replace(BRIEF, backbones=(Backbone("test_vit"),), raster=replace(BRIEF.raster, pixels=32)))
    assert networks(torch.zeros(2, 5, 32, 32)).shape == (2, 6)


@pytest.mark.parametrize(("name", "message"), [("resnet19", "no network 'resnet19'"), ("convnext_atto", "--pixels")])
def test_a_backbone_that_cannot_be_used_is_refused(name, message):
    with pytest.raises(ModelError, match=message):
        train(replace(BRIEF, backbones=(Backbone(name),)))


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 6))
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(3 * logits, targets) == pytest.approx(3, rel=0.05)


def test_the_student_is_served_as_it_was_trained():
    poses, _ = simulate_corpus(BRIEF, 60, Chance(0))
    network = TorchStudent(6)
    dots = Dots.of(poses)
    squads = torch.from_numpy(features_of(dots)).split(np.diff(dots.starts).tolist())
    trained = torch.cat([network(squad[None]) for squad in squads]).softmax(dim=1).detach().numpy()
    assert Student(network.export(), 1.0).probabilities(poses) == pytest.approx(trained, abs=1e-4)


def test_a_student_is_trusted_only_where_it_agrees_with_the_ensemble_on_every_label():
    ensembles = np.eye(3)[np.arange(300) % 3]
    students = 0.97 * ensembles + 0.01
    assert lowest_threshold(students, ensembles) == 0.6
    students[:30:3] = 0.1, 0.85, 0.05
    assert lowest_threshold(students, ensembles) == 0.9
    assert lowest_threshold(np.roll(ensembles, 1, axis=1), ensembles) == 1
