"""The shipped weights, on fights that neither they nor the rules were fitted to."""

from dataclasses import replace

import numpy as np
import pytest

from squadsense_models.errors import ModelError
from squadsense_models.tactics.classifier import (
    NETWORK_FILE,
    RuleClassifier,
    TacticClassifier,
    as_numbers,
    run_network,
    save_model,
)
from squadsense_models.tactics.evaluate import episode_recall, headline, predict_episodes
from squadsense_models.tactics.labels import LABELS
from squadsense_models.tactics.model import TacticModel
from squadsense_models.tactics.simulate import Telemetry, simulate_fight

CLEAN = Telemetry(hz=1, past_s=30)


@pytest.fixture(scope="module")
def shipped():
    return TacticClassifier.load()


@pytest.fixture(scope="module")
def pairs():
    model, seen = TacticModel(), []
    model.on_measured = seen.append
    model.add_events(fights(CLEAN, 3))
    return np.concatenate([each.pairs for each in seen])


def fights(telemetry, count):
    return [event for seed in range(50_000, 50_000 + count) for event in simulate_fight(str(seed), seed, telemetry)]


def test_all_eight_tactics_are_found_and_little_else(shipped):
    found = headline(episodes := predict_episodes(shipped, fights(CLEAN, 120)))
    assert episode_recall(episodes).keys() == set(LABELS[1:])
    assert found["mean_episode_recall"] > 0.88
    assert found["false_share"] < 0.01
    assert found["ambushes_foretold"] >= 0.85


@pytest.mark.parametrize("worse", [{"detail": "kill"}, {"bystanders": 5, "loners": 16}], ids=["kills only", "crowds"])
def test_it_beats_its_rules_on_degraded_fights(shipped, worse):
    events = fights(replace(CLEAN, **worse), 30)
    ours, theirs = (headline(predict_episodes(each, events))["ticks_right"] for each in (shipped, RuleClassifier()))
    assert ours > theirs


def test_an_answer_does_not_depend_on_its_neighbours_in_the_batch(shipped, pairs):
    whole = shipped.logits(pairs)
    for first, count in ((0, 1), (5, 3), (40, 130)):
        part = pairs[first : first + count]
        assert np.array_equal(shipped.logits(part), whole[first : first + count])


def test_training_runs_the_network_that_is_served(shipped, pairs):
    from squadsense_models.tactics.train import Network, standardise

    numbers, weights = as_numbers(pairs), shipped.weights
    trained = Network.of(weights).eval()(standardise(numbers, weights.scales))
    assert trained.detach().numpy() == pytest.approx(np.array(run_network(numbers, weights)), abs=0.05)


def test_the_version_covers_the_weights(shipped, tmp_path):
    save_model(tmp_path, shipped.card, shipped.weights._replace(output=shipped.weights.output + 0.01))
    assert TacticClassifier.load(tmp_path).version != shipped.version


def test_a_damaged_folder_is_refused_by_name(shipped, tmp_path):
    save_model(tmp_path, shipped.card, shipped.weights._replace(wide=shipped.weights.wide[1:]))
    with pytest.raises(ModelError, match="right sizes"):
        TacticClassifier.load(tmp_path)
    (tmp_path / NETWORK_FILE).write_bytes(b"half a fi")
    with pytest.raises(ModelError, match=NETWORK_FILE):
        TacticClassifier.load(tmp_path)
