from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.formations.slots import blame, ordered_runs, out_by
from squadsense_models.formations import FormationModel, Order, simulate_match
from squadsense_models.formations.ranks import stand_in_ranks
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


@pytest.fixture
def steered(model, walk):
    """Bots that march along x, and steer by the documented recipe from a view that they fetch twice a second."""

    def readings(at, order, seconds=30, march=2.0):
        at, velocity, read = np.array(at, complex), march, []
        for step in range(-20, 10 * seconds):
            (tick,) = walk(at, spacing=1, start=2 + step / 10, seconds=0.1, path=lambda _: 0)
            read.append(model.observe_one(replace(tick, order=order if step >= 0 else None)))
            if step >= 0 and step % 5 == 0:
                velocity = march + (places(read[-1]) - at) / 4
            at = at + velocity / 10
        return read[20:], at

    return readings


def gaps(points):
    return np.sort(abs(points[:, None] - points), axis=1)[:, 1]


def test_scattered_bots_form_what_was_ordered(steered):
    readings, _ = steered(np.random.default_rng(1).normal(0, 15, (7, 2)) @ [1, 1j], "wedge")
    assert (readings[-1].label, any(slot.out for slot in readings[-1].slots)) == ("wedge", False)


@pytest.mark.parametrize(
    ("start", "order"),
    [(-np.arange(5), "line"), (1j * np.arange(9), "column"), (stand_in_ranks(8, 2, 0, 0, 0, 0), "line")],
    ids=["column to line", "line to column", "two files to line"],
)
def test_an_orders_slots_are_square_and_keep_the_squads_spacing_all_the_way(steered, start, order):
    readings, at = steered(5 * start, order)
    thin = np.real if order == "line" else np.imag
    assert max(np.ptp(thin(places(reading))) for reading in readings) < 0.5
    assert np.concatenate([gaps(places(reading)) for reading in readings]) == pytest.approx(5, rel=0.02)
    assert (readings[-1].label, gaps(at)) == (order, pytest.approx(5, rel=0.05))
    assert {reading.label for reading in readings} <= {"line", "column", "none"}


def test_an_order_gives_spacing_ranks_and_facing(steered):
    _, at = steered(-5 * np.arange(8), Order("line", spacing=3, ranks=2, facing=0), march=0.0)
    assert [np.ptp(at.real), np.ptp(at.imag), *gaps(at)] == pytest.approx([9, 3, *8 * [3]], abs=0.1)


def test_the_others_form_up_on_the_leader_who_is_in_front(steered):
    readings, at = steered(5j * np.arange(5), Order("wedge", leader="p0"))
    assert max(reading.slots[0].off_m for reading in readings) < 1e-9
    assert (readings[-1].label, at.real.argmax()) == ("wedge", 0)


def test_any_order_gives_any_squad_finite_slots(model, walk):
    rng = np.random.default_rng(0)
    for step in range(300):
        count, scale = rng.choice([1, 2, 3, 4, 9, 40]), rng.choice([0, 1e-3, 1, 1e6])
        terms = [
            rng.choice(values) for values in ([None, 0.1, 1000], [None, 1, 3, 1000], [None, 45], [None, "p0", "x"])
        ]
        order = Order(rng.choice(["line", "column", "wedge", "arrow", "cluster"]), *terms)
        points = rng.integers(-3, 3, 2 * count).astype(float).view(complex)
        for reading in model.observe_many(told(order, walk(points, spacing=scale, start=step, seconds=1, hz=4))):
            assert (len(reading.slots), np.isfinite(places(reading)).all(), 0 <= reading.fit <= 1.001) == (count, 1, 1)


@pytest.mark.parametrize("terms", [{"ranks": -1}, {"spacing": np.nan}, {"facing": np.inf}])
def test_an_impossible_order_is_refused(terms):
    with pytest.raises(ValueError, match="An order takes"):
        Order("line", **terms)


def test_a_squad_that_settles_at_another_spacing_gets_its_slots_at_that(model, walk):
    ticks = walk("line") + walk("line", start=5, spacing=5.5)
    assert gaps(places(model.observe_many(told("line", ticks))[-1])) == pytest.approx(5.5, rel=0.05)


@pytest.mark.parametrize("yaw", [None, 0.5, 2], ids=["no yaw", "scanning", "looking round"])
def test_a_squad_that_lies_still_stays_in_its_slots(model, walk, yaw):
    rng = np.random.default_rng(0)
    ticks = walk("line", seconds=120, hz=5, path=lambda t: 3 * min(t, 5) + rng.normal(0, 0.1, 14).view(complex))
    if yaw:
        ticks = [replace(t, yaw=np.full(7, 90 + yaw * max(0, t.ts - 8))) for t in ticks]
    assert max(slot.off_m for reading in model.observe_many(told("line", ticks))[5:] for slot in reading.slots) < 2


IN_RANKS = {
    "three ranks": ("line", (24, 8, 0, 0, 0, 0), 1, (3, 8)),
    "staggered, with a short rank": ("line", (13, 7, 0, 0, 0.5, -1), 0.6, (2, 7)),
    "three files": ("column", (16, 3, 0, 0, 0, 0), 2, (6, 3)),
    "twos and ones": ("column", (12, 2, 0, 1, 0, 0), 0.8, (8, 2)),
    "solid wedge": ("wedge", (12, 1, 1, 0, 0, 0), 1.5, (5, 4)),
    "sixty": ("line", (60, 15, 0, 0, 0, 0), 1, (4, 15)),
}


@pytest.mark.parametrize(("shape", "block", "depth", "extent"), IN_RANKS.values(), ids=IN_RANKS)
def test_slots_follow_the_ranks_that_the_squad_has(model, walk, shape, block, depth, extent):
    rng, points = np.random.default_rng(0), stand_in_ranks(*block)
    points = points.real * depth + 1j * points.imag + rng.normal(0, 0.07, 2 * len(points)).view(complex)
    last = model.observe_many(told(shape, walk(points)))[-1]
    assert (last.label, (last.ranks, last.files), last.moving) == (shape, extent, True)
    assert max(slot.off_m for slot in last.slots) < 1.5

    points[4] += 3 * np.exp(2j)
    last = model.observe_many(told(shape, walk(points, start=5)))[-1]
    assert [slot.id for slot in last.slots if slot.out] == ["p4"]


@pytest.mark.parametrize(("shape", "extent"), [("line", (1, 7)), ("column", (7, 1)), ("wedge", (None, None))])
def test_the_ranks_and_files_of_a_shape_that_is_one_unit_thick(model, walk, shape, extent):
    last = model.observe_many(walk(shape, seconds=10, path=lambda t: 3 * min(t, 5)))[-1]
    assert ((last.ranks, last.files), last.moving) == (extent, False)


def test_each_of_the_largest_squad_has_a_slot_of_its_own_and_a_stray_is_found(model, walk):
    points = stand_in_ranks(256, 64, 0, 0, 0, 0)
    points[100] -= 6
    last = model.observe_many(told("line", walk(points, seconds=10, hz=4)))[-1]
    assert ([slot.id for slot in last.slots if slot.out], gaps(places(last)).min() > 3) == (["p100"], True)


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
