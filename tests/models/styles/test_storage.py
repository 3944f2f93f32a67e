import pytest

from squadsense_models.styles import Catalogue, StateError, StyleConfig, StyleModel
from squadsense_models.styles.model import Snapshot
from tests.models.styles.lobby import result, roster, stored


def test_a_snapshot_restores_whole(model, game, tmp_path):
    model.save(tmp_path / "styles", bookmark={0: 17}, source="topic")
    loaded, more = StyleModel.load(tmp_path / "styles"), game.play(roster(), 12)
    assert loaded.learn_many(more) == model.learn_many(more)
    assert stored(loaded) == stored(model)
    saved = Snapshot.read(tmp_path / "styles")
    assert (saved.bookmark, saved.source, len(list(tmp_path.iterdir()))) == ({0: 17}, "topic", 1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not a styles"),
        (lambda data: b'{"score": 1000}', "not a styles"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: data[:50] + bytes([data[50] ^ 1]) + data[51:], "damaged"),
        (lambda data: data[:2] + b"\x03" + data[3:], "format 3, newer .* upgrade"),
    ],
)
def test_bytes_that_cannot_be_used_are_refused_with_the_reason(model, tmp_path, spoil, message):
    path = tmp_path / "styles"
    model.save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(StateError, match=message):
        StyleModel.load(path)
    for record in (model.catalogue, model.players["star-0"]):
        with pytest.raises(StateError, match=message):
            type(record).from_bytes(spoil(record.to_bytes()))


@pytest.mark.parametrize("setting", [{"outcome": "kills"}, {"numeric": ("ping",)}, {"categorical": ("gun",)}])
def test_a_catalogue_of_other_features_is_refused(model, setting):
    with pytest.raises(StateError, match=f"learned with {next(iter(setting))}"):
        StyleModel(StyleConfig(**setting), Catalogue.from_bytes(model.catalogue.to_bytes()))


def test_a_player_who_outlives_their_catalogue_can_still_play(model):
    orphaned = StyleModel(players={"star-0": model.players["star-0"]})
    outputs = orphaned.learn_many(result(player_id="star-0", match_id=str(n)) for n in range(60))
    assert outputs[-1].expected_log_score == pytest.approx(9, abs=0.5)
