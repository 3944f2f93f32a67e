import orjson
import pytest

from squadsense_models.tactics import TacticClassifier
from tests.game import ambush, as_lines, from_lines, march, of_type, squadsense


def succeeds(*arguments, **options):
    done = squadsense(*arguments, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def test_simulated_fights_are_scored_beside_the_rules(tmp_path):
    fights, sheet = tmp_path / "fights.jsonl.gz", tmp_path / "sheet.png"
    succeeds("simulate", "--results", 0, "--matches", 0, "--fights", 15, "-o", fights)
    found = orjson.loads(succeeds("tactics", "evaluate", fights, "--json", "--sheet", sheet))
    assert found["ticks_right"] > 0.7
    assert 0 < found["rules"]["ticks_right"] <= 1
    assert sheet.read_bytes().startswith(b"\x89PNG")


def test_a_trained_model_is_served(tmp_path):
    succeeds("tactics", "train", "--out", tmp_path, "--steps", 150, "--fights", 40, "--threads", 1)
    own, shipped = (
        of_type("tactic", from_lines(succeeds("replay", "-", *flags, input=as_lines(ambush()))))[0]
        for flags in (["--tactics-model", tmp_path], [])
    )
    assert own["phase"] == shipped["phase"] == "sprung"
    assert own["model_version"] != shipped["model_version"]


def test_an_adapted_model_is_scored_and_says_what_it_learned_from(tmp_path):
    fights, out = tmp_path / "fights.jsonl", tmp_path / "mine"
    succeeds("simulate", "--results", 0, "--matches", 0, "--fights", 4, "-o", fights)
    done = squadsense("tactics", "adapt", fights, "--out", out, "--steps", 5, "--fights", 2, "--threads", 1)
    assert (done.returncode, b"leaked" in done.stderr) == (0, False), done.stderr
    adapted = TacticClassifier.load(out).card.history[-1]["adapted"]
    assert b"simulator" in done.stdout
    assert adapted["steps"] == 5
    assert adapted["labelled"] > 0


@pytest.mark.parametrize(
    ("truth", "words"), [({}, b"No tick has a true tactic"), ({"tactic": "rush"}, b"no tactic rush")]
)
def test_ticks_without_a_usable_truth_are_refused(tmp_path, truth, words):
    ticks = as_lines(tick | truth for tick in march("wedge"))
    done = squadsense("tactics", "evaluate", "-", "--sheet", tmp_path / "sheet.png", input=ticks)
    assert (done.returncode, words in done.stderr) == (1, True)


def test_another_authors_fights_are_recognised(real_data, tmp_path):
    flags = "--json", "--sheet", tmp_path / "sheet.png"
    found = orjson.loads(succeeds("tactics", "evaluate", real_data / "skirmishes-sample.jsonl.gz", *flags))
    assert found["mean_episode_recall"] >= 0.92
    assert found["ticks_right"] >= 0.8
    assert found["false_share"] < 0.01
    assert found["ambushes_foretold"] >= 0.85
