"""The shipped weights, on fights that neither they nor the rules were fitted to."""

from dataclasses import replace

import numpy as np
import pytest

from squadsense_models.chance import Chance
from squadsense_models.formations import ModelError
from squadsense_models.tactics.classifier import NETWORK_FILE, RuleClassifier, TacticClassifier, save_model, standardise
from squadsense_models.tactics.evaluate import TacticScores, predict_tactics
from squadsense_models.tactics.labels import LABELS
from squadsense_models.tactics.simulate import Telemetry, simulate_fight
from squadsense_models.tactics.train import simulate_corpus

CLEAN = Telemetry(hz=1, past_s=30)


@pytest.fixture(scope="module")
def shipped():
    return TacticClassifier.load(device="cpu")


@pytest.fixture(scope="module")
def batch():
    return simulate_corpus(12, Chance(99)).batch


def fights(telemetry, count):
    return [event for seed in range(50_000, 50_000 + count) for event in simulate_fight(str(seed), seed, telemetry)]


def test_all_eight_tactics_are_found_and_little_else(shipped):
    found = TacticScores.of(predict_tactics(shipped, fights(CLEAN, 120)))
    assert found.episode_recall.keys() == set(LABELS[1:])
    assert found.mean_episode_recall > 0.88
    assert found.false_share < 0.01
    assert found.ambushes_foretold >= 0.85


@pytest.mark.parametrize("worse", [{"detail": "kill"}, {"bystanders": 5, "loners": 16}], ids=["kills only", "crowds"])
def test_it_beats_its_rules_on_degraded_fights(shipped, worse):
    events = fights(replace(CLEAN, **worse), 30)
    ours, theirs = (TacticScores.of(predict_tactics(each, events)).ticks_right for each in (shipped, RuleClassifier()))
    assert ours > theirs


def test_an_answer_does_not_depend_on_its_neighbours_in_the_batch(shipped, batch):
    whole = shipped.logits(batch)
    for first, count in ((0, 1), (5, 3), (40, 130)):
        part = batch._replace(pairs=batch.pairs[first : first + count])
        assert np.array_equal(shipped.logits(part), whole[first : first + count])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch_serves_the_same_answers(shipped, batch, device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    inputs = standardise(batch.numbers, shipped.weights.scales)
    assert shipped.weights.forward_in_torch(device)(inputs) == pytest.approx(shipped.forward(inputs), abs=0.05)


def test_training_runs_the_network_that_is_served(shipped, batch):
    from squadsense_models.tactics.train import Network

    inputs = standardise(batch.numbers, shipped.weights.scales)
    trained = Network.of(shipped.weights).eval()(pytest.importorskip("torch").from_numpy(inputs))
    assert trained.detach().numpy() == pytest.approx(shipped.forward(inputs), abs=0.05)


def test_the_version_covers_the_weights(shipped, tmp_path):
    save_model(tmp_path, shipped.card, shipped.weights._replace(output=shipped.weights.output + 0.01))
    assert TacticClassifier.load(tmp_path, "cpu").version != shipped.version


def test_a_damaged_folder_is_refused_by_name(shipped, tmp_path):
    save_model(tmp_path, shipped.card, shipped.weights._replace(wide=shipped.weights.wide[1:]))
    with pytest.raises(ModelError, match="right sizes"):
        TacticClassifier.load(tmp_path, "cpu")
    (tmp_path / NETWORK_FILE).write_bytes(b"half a fi")
    with pytest.raises(ModelError, match=NETWORK_FILE):
        TacticClassifier.load(tmp_path, "cpu")
