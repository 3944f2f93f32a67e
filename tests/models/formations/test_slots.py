from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.formations.slots import blame, ordered_runs, out_by
from squadsense_models.formations import FormationModel, simulate_match
from squadsense_models.formations.slots import seat_ticks


def told(order, ticks):
    return [replace(tick, order=order) for tick in ticks]


def places(reading):
    return np.array([complex(slot.x, slot.z) for slot in reading.slots])


@pytest.mark.parametrize("spacing", [2, 25])
@pytest.mark.parametrize("shape", ["wedge", "line", "column"])
def test_a_squad_that_keeps_its_shape_stands_in_its_slots_at_its_own_spacing(model, walk, shape, spacing):
    last = model.observe_many(walk(shape, spacing=spacing, seconds=8))[-1]
    assert [slot.id for slot in last.slots] == list(last.members)
    assert max(slot.off_m for slot in last.slots) < 0.2 * spacing
    assert last.fit > 0.9


def test_there_are_no_slots_in_a_cluster_without_an_order(model, walk):
    last = model.observe_many(walk("cluster"))[-1]
    assert (last.label, last.slots, last.fit) == ("cluster", (), None)


def test_one_stray_is_out_and_does_not_drag_the_slots(ensemble, walk):
    ticks = told("wedge", walk("wedge", seconds=10))
    strayed = [replace(t, xz=t.xz + np.outer(np.arange(7) == 5, [0, 20]) * (t.ts > 5)) for t in ticks]
    tidy, last = (FormationModel(ensemble).observe_many(run)[-1] for run in (ticks, strayed))
    assert [slot.id for slot in last.slots if slot.out] == ["p5"]
    assert abs(places(last) - places(tidy)).max() < 1
    assert last.fit < tidy.fit


def test_nobodys_slot_swaps_when_two_stand_equally_near_both(model, walk):
    rng = np.random.default_rng(0)
    shapes = ([0, 1.5j + rng.normal(0, 0.2) * 1j, 1.5j + rng.normal(0, 0.2) * 1j, 3j, 4j, -1j] for _ in range(100))
    ticks = [tick for n, shape in enumerate(shapes) for tick in walk(shape, start=n / 10, seconds=0.1)]
    readings = model.observe_many(told("line", ticks))[20:]
    assert len({reading.slots[1].z < reading.slots[2].z for reading in readings}) == 1


def test_bots_that_walk_to_their_slots_form_what_was_ordered(model, walk):
    at = np.random.default_rng(1).normal(0, 15, (7, 2)) @ [1, 1j]
    for step in range(300):
        (tick,) = told("wedge", walk(at, spacing=1, start=step / 10, seconds=0.1, path=lambda _: 0))
        reading = model.observe_one(tick)
        at = at + 0.2 + 0.05 * (places(reading) - at)
    assert (reading.label, any(slot.out for slot in reading.slots)) == ("wedge", False)


def test_a_detached_member_has_a_slot_with_the_rest(model, walk):
    last = model.observe_many(told("line", walk([0, 1j, 2j, 3j, -80])))[-1]
    assert last.detached == ("p4",)
    assert (last.slots[4].out, last.slots[4].off_m > 300) == (True, True)
    assert abs(places(last) - places(last).mean()).max() < 12


def test_a_unit_three_spacings_out_is_blamed_alone_and_good_ticks_seldom_are(ensemble):
    runs = ordered_runs(simulate_match("m", squads=6, units=None, seconds=120, hz=10, seed=200))
    found = blame(runs, partial(out_by, ensemble), 200)
    assert found.stray_alone > 0.92
    assert found.good_ticks_blamed < 0.05


def test_warming_up_the_slots_compiles_the_very_code_that_ticks_use(model, walk):
    model.warm_up_slots()
    model.observe_many(told("line", walk("line")))
    assert len(seat_ticks.signatures) == 1
