import pytest

from squadsense_models.styles import Catalogue, Player, StateError, StyleConfig, StyleModel
from squadsense_models.styles.model import read_bookmark
from tests.models.styles.lobby import result, roster, stored


@pytest.mark.parametrize("roles", [1, 32])
def test_a_player_never_takes_more_than_3500_bytes(roles):
    extras = {f"n{n}": 1.0 for n in range(8)} | {f"c{n}": "x" for n in range(8)}
    model = StyleModel(StyleConfig(numeric=tuple(extras)[:8], categorical=tuple(extras)[8:]))
    for n in range(700):
        event = result(match_id=str(n), score=1000 + n % 7 * 900, roles=tuple(map(str, range(roles))), extras=extras)
        model.learn_one(event)
        player = model.players["someone"]
        player.settle(n + 1, n)
        assert len(player.to_bytes()) <= 3500
        assert Player.from_bytes(player.to_bytes()) == player
    assert (player.matches, len(player.progression)) == (700, 32)
    assert model.health().results + model._backlog == 700


def test_a_snapshot_restores_whole(model, game, tmp_path):
    model.save(tmp_path / "styles", bookmark={0: 17}, source="topic")
    loaded, more = StyleModel.load(tmp_path / "styles"), game.play(roster(), 12)
    assert loaded.learn_many(more) == model.learn_many(more)
    assert stored(loaded) == stored(model)
    assert (read_bookmark(tmp_path / "styles"), len(list(tmp_path.iterdir()))) == (({0: 17}, "topic"), 1)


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
