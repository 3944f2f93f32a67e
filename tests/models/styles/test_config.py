import pytest

from squadsense_models.styles import StyleConfig


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"outcome": "map"}, "numeric field"),
        ({"outcome": "kills", "numeric": ("kills",)}, "is the outcome"),
        ({"categorical": "gun"}, "list of field names"),
        ({"categorical": ("mode",)}, "built in"),
        ({"categorical": ("gun",), "numeric": ("gun",)}, "twice"),
        ({"numeric": tuple("abcdefghi")}, "8 fields at most"),
        ({"min_score": float("nan")}, "finite"),
        ({"reassign_every": 0}, "reassign_every"),
        ({"vocabulary_limit": 231}, "vocabulary_limit"),
        ({"seed": -1}, "seed"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        StyleConfig(**settings)
