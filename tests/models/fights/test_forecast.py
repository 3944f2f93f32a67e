import numpy as np
import pytest

from squadsense_models.errors import ModelError
from squadsense_models.fights.forecast import CONTACT, FILE, Forecaster, Scale, probability_of_kill
from squadsense_models.fights.learn import Examples, cross_validate, score
from squadsense_models.fights.tracker import Fight, hash_squad
from squadsense_models.records import Side

SHIPPED = Forecaster.load()


def contacts(range_m, **facts):
    rows = np.zeros((len(range_m), 2), CONTACT)
    usual = {"squad": (1, 2), "people": 4, "party_people": 3, "fired_s": 90, "fired_at_them_s": 90}
    for name, value in (usual | dict.fromkeys(("range_m", "enemy_m"), np.c_[range_m]) | facts).items():
        rows[name] = value
    return rows


def forecast(size, kills):
    """Return the chances of squads at 30, 100 and 400 m, in a game in which all lengths are `size` times Arma's."""
    rows = contacts(size * np.array([30, 100, 400]), moved_m=size * SHIPPED.pace_m)
    scale = Scale().with_walkers(rows.repeat(100, axis=0))
    for _ in range(kills):
        scale = scale.with_kill(size * SHIPPED.range_m)
    return probability_of_kill(SHIPPED.log_odds(rows, SHIPPED.unit_m(scale)))


@pytest.mark.parametrize("size", [0.1, 10])
def test_distances_count_relative_to_the_games_own(size):
    near, middle, far = usual = forecast(1, kills=0)
    assert near > 2 * middle > 4 * far
    assert forecast(size, kills=30) == pytest.approx(usual, abs=0.05)
    assert forecast(size, kills=0) != pytest.approx(usual, abs=0.05)


def test_the_side_that_is_looking_is_the_likelier_to_kill_first():
    ((looking, looking_away),) = SHIPPED.log_odds(contacts([60], facing=(1, -1), party_facing=(1, -1)), SHIPPED.range_m)
    assert looking > looking_away + 0.5


def test_people_with_no_yaw_are_not_taken_to_look_away():
    rows = contacts([60] * 3, **dict.fromkeys(("facing", "party_facing"), np.c_[[0.01, 0, 1]]))
    aside, unknown, straight = probability_of_kill(SHIPPED.log_odds(rows, SHIPPED.range_m))
    assert 1.1 * aside < unknown < straight


def test_a_contact_is_labelled_by_the_next_minute_and_left_out_during_a_fight():
    sides = [Side("blue", "a", []), Side("red", "b", [])]
    fight = Fight(phase="ended", ts=150, sides=sides, opened=(0, 0), start_ts=90, kill_ts=100, first_blood=1)
    numbers = [hash_squad(squad)[0] for squad in reversed(fight.pair)]
    moments = [(second, Scale(), contacts([50], squad=numbers)) for second in (35, 40, 85, 90, 145, 150)]
    examples = Examples.of("m", moments, [fight])
    assert examples.seconds.tolist() == [35, 40, 85, 150]
    assert examples.killed_first.tolist() == [[False, False], [True, False], [True, False], [False, False]]
    assert examples.warnings(np.ones(4, bool)).tolist() == [0, 3]


def artillery_game(seed, size=1500):
    """Return a match of a game in which squads kill from afar, and leave their neighbours alone."""
    chance = np.random.default_rng(seed)
    rows, numbers = contacts(chance.uniform(10, 700, size)), np.arange(size)
    first = np.c_[chance.random(size) < 0.7 * (rows["range_m"][:, 0] / 700) ** 3, np.zeros(size, bool)]
    return Examples(str(seed), int(first.sum()), [Scale(9, 50)], 0 * numbers, numbers, numbers, rows, first)


def test_learning_finds_a_games_own_rule_and_states_true_probabilities():
    rounds = list(map(artillery_game, range(4)))
    learned, shipped = score(rounds, cross_validate(rounds)), score(rounds, [e.log_odds(SHIPPED) for e in rounds])
    assert learned["auc"] > 0.8 > 0.3 > max(shipped["auc"], score(rounds)["auc"])
    assert learned["stated"] == pytest.approx(learned["came_true"], abs=0.05)


@pytest.mark.parametrize(
    ("old", "new"), [('"format": 1', '"format": 2'), ('"weights": [', '"weights": [1, '), ("{", "")]
)
def test_a_newer_or_damaged_model_is_refused(tmp_path, old, new):
    SHIPPED.save(tmp_path)
    assert Forecaster.load(tmp_path).version == SHIPPED.version
    (tmp_path / FILE).write_text((tmp_path / FILE).read_text().replace(old, new))
    with pytest.raises(ModelError, match="fights learn"):
        Forecaster.load(tmp_path)
