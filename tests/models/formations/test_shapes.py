from pathlib import Path

import numpy as np
import pytest

from squadsense_models.chance import Chance
from squadsense_models.formations import ModelError
from squadsense_models.formations.shapes import Outline

EXAMPLES = Path(__file__).parents[3] / "examples" / "formations"
ECHELON = 'name = "echelon"\nstrokes = [[[0, 0], [1, -1]]]\n'


def slots(example, units):
    return Outline.read(EXAMPLES / f"{example}.toml").shape().slots(Chance(0), units, 0.0)


def test_units_are_spread_along_a_stroke_one_spacing_apart():
    assert np.sort_complex(slots("echelon", 5))[::-1] == pytest.approx(np.arange(5) * (-1 + 1j) / np.sqrt(2))


def test_a_closed_outline_needs_a_unit_for_each_corner_and_then_fills_its_sides():
    assert Outline.read(EXAMPLES / "diamond.toml").shape().min_units == 4
    assert np.sort(np.abs(slots("diamond", 8))) == pytest.approx([1] * 4 + [np.sqrt(2)] * 4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "shape.toml").write_text(ECHELON, encoding=encoding, newline="\r\n")
    assert Outline.read(tmp_path / "shape.toml") == Outline.read(EXAMPLES / "echelon.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "missing required field `name`"),
        ("name = echelon", "line 1"),
        (ECHELON + "spacing = 4", "unknown field `spacing`"),
        (ECHELON + "spacing_m = [9, 3]", "smaller number comes first"),
        (ECHELON + "min_units = 2", ">= 3"),
        (ECHELON.replace("[1, -1]", "[0, 0]"), "two different corners"),
        (ECHELON.replace("[1, -1]", "[1, nan]"), r"strokes\[0\]\[1\]\[1\]"),
        (ECHELON.replace("[1, -1]", "[1, 2, 3]"), "length 2"),
        (ECHELON.replace("echelon", "left flank"), "letters, digits"),
        (ECHELON.replace("echelon", "échelon"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text, encoding="latin-1")
    with pytest.raises(ModelError, match=f"mine.toml.*{message}"):
        Outline.read(tmp_path / "mine.toml")
