import gzip
from collections import Counter

from tests.game import from_lines, squadsense


def test_simulated_events_carry_their_truth_and_depend_only_on_the_seed(tmp_path):
    flags = ["--results", 300, "--players", 30, "--seconds", 5, "--squads", 2]
    squadsense("simulate", *flags, "--out", tmp_path / "sim.jsonl.gz")
    written = gzip.decompress((tmp_path / "sim.jsonl.gz").read_bytes())

    assert written == squadsense("simulate", *flags).stdout != squadsense("simulate", *flags, "--seed", 1).stdout
    truths = Counter("true_style" in event or "label" in event for event in from_lines(written))
    assert truths == {True: 400}
