import itertools

import numpy as np
import pytest

from squadsense_models.formations import ModelError, simulate_match
from squadsense_models.formations.evaluate import Scores, judge


def match(**changes):
    return list(simulate_match("m1", **{"squads": 4, "units": None, "seconds": 60, "hz": 5, "seed": 0} | changes))


def test_a_seed_decides_the_match():
    positions = [np.concatenate([tick.xz for tick in match(units=5, seconds=5, seed=seed)]) for seed in (1, 1, 2)]
    assert (positions[0] == positions[1]).all()
    assert (positions[0] != positions[2]).any()


def test_every_squad_ticks_at_the_rate_and_in_order():
    ticks = match()
    assert [tick.ts for tick in ticks] == [step / 5 for step in range(300) for _ in range(4)]
    assert [tick.squad[1:] for tick in ticks[:4]] == [(t, s) for s in ("alpha", "bravo") for t in ("blue", "red")]


def test_many_squads_and_their_units_all_have_their_own_ids():
    ticks = match(squads=60, units=3, seconds=0.1)
    assert len({tick.squad for tick in ticks}) == 60
    assert len({unit for tick in ticks for unit in tick.unit_ids}) == 180


def test_a_squad_stays_on_the_map_and_re_forms_between_formations_without_jumping():
    ticks = match(squads=1, units=7, seconds=900)
    xz = np.array([tick.xz for tick in ticks])
    assert np.abs(xz).max() < 200
    assert np.linalg.norm(np.diff(xz, axis=0), axis=2).max() * 5 < 8
    runs = [label for label, _ in itertools.groupby(tick.label for tick in ticks)]
    assert set(runs) == {None, "wedge", "line", "column", "arrow", "cluster"}
    assert 900 / 20 <= runs.count(None) <= 900 / 10


def test_its_labels_are_what_the_shipped_model_sees(ensemble):
    assert Scores.of(judge(ensemble, match(squads=8))).mean_recall > 0.95


@pytest.mark.parametrize("units", [1, 2])
def test_too_few_units_are_labelled_none(units):
    assert {tick.label for tick in match(units=units)} - {None} == {"none"}


@pytest.mark.parametrize("bad", [{"hz": 0}, {"units": 0}, {"squads": -1}, {"seconds": float("nan")}, {"seed": -1}])
def test_an_impossible_match_is_refused(bad):
    with pytest.raises(ModelError, match=next(iter(bad))):
        match(**bad)
