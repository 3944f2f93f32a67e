import dataclasses
import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from squadsense_models.formations import FormationModel, ModelError, Squad, Tick, simulate_match
from squadsense_models.formations.raster import ArrowRaster

FORMATIONS = ["wedge", "line", "column", "arrow", "cluster"]
MATCH = list(simulate_match("m1", squads=3, units=None, seconds=25, hz=5, seed=3))


class AlwaysDiamond:
    labels = ("diamond", "box")
    raster = ArrowRaster(pixels=40)

    def probabilities(self, poses):
        return np.tile([0.99, 0.01], (len(poses), 1))


@pytest.fixture(scope="module")
def unbroken(ensemble):
    return FormationModel(ensemble).observe_many(iter(MATCH))


def changes(ticks, readings):
    return [(tick.ts, reading.label) for tick, reading in zip(ticks, readings, strict=True) if reading.changed]


def test_the_first_tick_gives_a_label_and_begins_the_window(model, walk):
    first, second = model.observe_many(walk("wedge")[:2])
    assert (first.changed, first.restarted, first.previous, first.stale) == (True, True, None, False)
    assert (second.changed, second.restarted, second.moved) == (False, False, False)


@pytest.mark.parametrize("shape", ["wedge", "line", "column"])
def test_a_formation_is_not_named_until_it_moves_and_then_at_once(model, walk, shape):
    ticks = walk(shape)
    assert changes(ticks, model.observe_many(ticks)) == [(0.0, "none"), (0.3, shape)]


@pytest.mark.parametrize("hz", [0.2, 1, 10, 60])
@pytest.mark.parametrize(("before", "after"), list(itertools.pairwise([*FORMATIONS, "wedge"])))
def test_a_change_is_reported_once_and_promptly_at_any_rate(model, walk, hz, before, after):
    model.observe_many(walk(before, hz=hz, seconds=20))
    ticks = walk(after, hz=hz, start=20, seconds=20)
    readings = model.observe_many(ticks)
    [(ts, label)] = changes(ticks, readings)
    assert (label, readings[-1].previous) == (after, before)
    assert ts - 20 <= max(1.5, 1 / hz)


@pytest.mark.parametrize("seconds", [0.3, 0.6])
@pytest.mark.parametrize(("held", "lapse"), list(itertools.permutations(FORMATIONS, 2)))
def test_a_brief_lapse_does_not_change_the_label(model, walk, held, lapse, seconds):
    model.observe_many(walk(held))
    readings = model.observe_many(walk(lapse, start=5, seconds=seconds) + walk(held, start=5 + seconds))
    assert {reading.label for reading in readings} == {held}
    assert min(reading.confidence for reading in readings) < readings[-1].confidence


def test_the_networks_are_seldom_asked_about_a_squad_that_holds_its_shape(ensemble, walk):
    counting = mock.Mock(wraps=ensemble, labels=ensemble.labels)
    FormationModel(counting).observe_many(walk("wedge", seconds=30, hz=60))
    [call] = counting.probabilities.call_args_list
    assert 30 / 1.5 <= len(call.args[0]) <= 30


@settings(max_examples=20)
@given(st.sets(st.integers(0, len(MATCH)), max_size=40))
def test_output_does_not_depend_on_where_batches_begin(ensemble, unbroken, cuts):
    model, edges = FormationModel(ensemble), [0, *sorted(cuts), len(MATCH)]
    assert [r for a, b in itertools.pairwise(edges) for r in model.observe_many(MATCH[a:b])] == unbroken


def test_late_and_repeated_ticks_change_nothing(model, unbroken):
    rng = np.random.default_rng(0)
    noisy = [t for i, tick in enumerate(MATCH) for t in (tick, MATCH[rng.integers(i + 1)])]
    readings = model.observe_many(noisy)
    assert readings[0::2] == unbroken
    assert all(reading.stale and not reading.changed for reading in readings[1::2])


def test_restoring_after_every_tick_is_the_same_as_never_stopping(ensemble, unbroken):
    saved, readings = {}, []
    for tick in MATCH:
        model = FormationModel(ensemble)
        if tick.squad in saved:
            model.restore(tick.squad, saved[tick.squad])
        readings.append(model.observe_one(tick))
        saved[tick.squad] = model.snapshot(tick.squad)
    assert readings == unbroken
    assert max(map(len, saved.values())) < 1600


def test_squads_that_grow_shrink_and_come_and_go_do_not_disturb_each_other(ensemble, model, walk):
    def life(number):
        sizes = np.random.default_rng(number).choice([0, 3, 5, 9, 17, 40], 4)
        ticks = []
        for leg, size in enumerate(sizes):
            leap = 30j * (np.arange(size) == 0)
            jumpy = lambda t, leap=leap: 3 * t + leap * (t % 2 > 1.5)  # noqa: E731
            ticks += walk(1j * np.arange(size), start=2 * leg, seconds=2, hz=4, path=jumpy, name=f"s{number}")
        return ticks

    for generation in (range(12), range(12, 30)):
        lives = [life(number) for number in generation]
        together = model.observe_many([tick for moment in zip(*lives, strict=True) for tick in moment])
        for i, ticks in enumerate(lives):
            alone = FormationModel(ensemble)
            assert together[i :: len(lives)] == [alone.observe_one(tick) for tick in ticks]
            assert model.snapshot(ticks[0].squad) == alone.snapshot(ticks[0].squad)
            model.forget(ticks[0].squad)


def test_a_tick_whose_ids_and_positions_do_not_pair_up_is_refused(model):
    with pytest.raises(ValueError, match="one row of `xz`"):
        model.observe_one(Tick(MATCH[0].squad, 0.0, ("a", "b", "c"), np.zeros((2, 2))))


def test_a_jump_that_is_not_yet_believed_is_in_the_snapshot(ensemble, model, walk):
    ticks = walk("line") + walk("wedge", start=100)
    model.observe_many(ticks[:51])
    heir = FormationModel(ensemble)
    heir.restore(ticks[0].squad, model.snapshot(ticks[0].squad))
    assert heir.observe_many(ticks[51:]) == model.observe_many(ticks[51:])


def test_a_new_ensemble_keeps_the_held_label_until_it_is_sure_of_another(model, walk):
    ticks = walk("wedge", seconds=8)
    model.observe_many(ticks[:50])
    successor = FormationModel(AlwaysDiamond())
    successor.restore(ticks[0].squad, model.snapshot(ticks[0].squad))
    assert successor.frame(ticks[0].squad).shape == (3, 40, 40)
    readings = successor.observe_many(ticks[50:])
    assert [reading.label for reading in readings[:4]] == ["wedge"] * 4
    assert (readings[-1].label, readings[-1].previous) == ("diamond", "wedge")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "unknown format"),
        (lambda data: b"\x09" + data[1:], "Upgrade"),
        (lambda data: data[:-9], "damaged"),
    ],
)
def test_a_snapshot_that_cannot_be_read_is_refused(model, spoil, message):
    model.observe_one(MATCH[0])
    with pytest.raises(ModelError, match=message):
        model.restore(MATCH[0].squad, spoil(model.snapshot(MATCH[0].squad)))


def test_a_forgotten_squad_starts_afresh(model):
    first = model.observe_one(MATCH[0])
    assert model.frame(MATCH[0].squad).max() > 0
    model.forget(MATCH[0].squad)
    model.forget(MATCH[0].squad)
    assert model.frame(MATCH[0].squad) is None
    assert model.observe_one(MATCH[0]) == first


@pytest.mark.parametrize("units", [0, 1, 2])
def test_fewer_than_three_units_is_none_from_that_very_tick(model, walk, units):
    model.observe_many(walk("line", seconds=4.9))
    tick = walk("line", start=4.9, units=units)[0]
    reading = model.observe_one(tick)
    assert (reading.label, reading.confidence, reading.changed, reading.previous) == ("none", 1.0, True, "line")
    assert model.frame(tick.squad) is None


@pytest.mark.parametrize("change", ["moved", "rotated", "mirrored", "shuffled"])
def test_labels_do_not_depend_on_the_map_or_the_order_of_units(model, unbroken, change):
    rng = np.random.default_rng(1)

    def changed(tick):
        order = rng.permutation(len(tick.xz)) if change == "shuffled" else np.arange(len(tick.xz))
        matrix = {"rotated": [[0.6, 0.8], [-0.8, 0.6]], "mirrored": [[-1, 0], [0, 1]]}.get(change, np.eye(2))
        xz = tick.xz[order] @ np.array(matrix, float) + (change == "moved") * np.array([40_000, -9_000])
        return dataclasses.replace(tick, unit_ids=tuple(tick.unit_ids[i] for i in order), xz=xz)

    readings = model.observe_many([changed(tick) for tick in MATCH])
    assert [r.label for r in readings] == [r.label for r in unbroken]
    assert [r.confidence for r in readings] == pytest.approx([r.confidence for r in unbroken], abs=1e-3)


coordinates = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-50, 50)
sightings = st.dictionaries(st.sampled_from("abcdefgh"), st.tuples(coordinates, coordinates))


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(st.floats(-70, 70), sightings), max_size=8))
def test_any_finite_ticks_get_a_known_label_and_a_probability(ensemble, history):
    squad = Squad("m", None, "s")
    ticks = [Tick(squad, ts, tuple(units), np.array([*units.values()]).reshape(-1, 2)) for ts, units in history]
    readings = FormationModel(ensemble).observe_many(ticks)
    assert len(readings) == len(ticks)
    assert all(reading.label in ensemble.labels and 0 <= reading.confidence <= 1 for reading in readings)


def test_a_snapshot_stays_good_until_the_window_moves(ensemble, model, walk):
    reused = 0
    for tick in walk("wedge", seconds=2):
        if model.observe_one(tick).moved:
            snapshot = model.snapshot(tick.squad)
            continue
        heir, reused = FormationModel(ensemble), reused + 1
        heir.restore(tick.squad, snapshot)
        heir.observe_one(tick)
        assert heir.snapshot(tick.squad) == model.snapshot(tick.squad)
    assert reused > 10
