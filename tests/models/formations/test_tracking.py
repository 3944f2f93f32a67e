import dataclasses

import numpy as np
import pytest

from squadsense_models.formations import FormationModel
from squadsense_models.formations.tracking import HELD, NO_LABEL, guess_label, weigh_label

RATES = [0.2, 1, 3, 10, 60]


def stamped(tick, ts):
    return dataclasses.replace(tick, ts=ts)


def changes(readings):
    return [(reading.previous, reading.label) for reading in readings if reading.changed]


def assert_leaves_no_trace(ensemble, ticks, at, intruders):
    clean = FormationModel(ensemble).observe_many(ticks)
    readings = FormationModel(ensemble).observe_many([*ticks[:at], *intruders, *ticks[at:]])
    ignored = readings[at : at + len(intruders)]
    assert readings[:at] + readings[at + len(intruders) :] == clean
    assert {(r.label, r.stale, r.changed, r.restarted) for r in ignored} == {(clean[at - 1].label, True, False, False)}


@pytest.fixture
def patrol(walk):
    return lambda hz: walk("line", hz=hz, seconds=80) + walk("wedge", hz=hz, start=80, seconds=40)


@pytest.mark.parametrize("hz", RATES)
@pytest.mark.parametrize("ahead", [15, 50, 3600, 1.7e9])
@pytest.mark.parametrize("seconds_in", [0, 70])
def test_a_tick_stamped_far_ahead_leaves_no_trace_even_if_it_is_sent_twice(ensemble, patrol, hz, ahead, seconds_in):
    ticks, at = patrol(hz), round(seconds_in * hz) + 1
    assert_leaves_no_trace(ensemble, ticks, at, [stamped(ticks[-1], ticks[at].ts + ahead)] * 3)


def test_at_a_high_rate_two_seconds_ahead_is_already_far(ensemble, patrol):
    ticks = patrol(10)
    assert_leaves_no_trace(ensemble, ticks, 100, [stamped(ticks[-1], 12.0)])


@pytest.mark.parametrize(("hz", "run"), [*((hz, 1) for hz in RATES), (0.2, 5), (1, 5), (10, 30), (60, 180)])
def test_a_short_run_of_old_ticks_that_is_sent_again_leaves_no_trace(ensemble, patrol, hz, run):
    ticks = patrol(hz)
    assert_leaves_no_trace(ensemble, ticks, round(100 * hz), ticks[:run] * 2)


def test_all_of_the_last_minute_can_be_sent_again(ensemble, patrol):
    ticks = patrol(10)
    assert_leaves_no_trace(ensemble, ticks, 1000, ticks[400:1000])


@pytest.mark.parametrize("hz", [1, 10])
def test_a_clock_that_is_set_back_by_under_a_minute_is_followed(model, walk, hz):
    model.observe_many(walk("line", hz=hz, seconds=40))
    readings = model.observe_many(walk("wedge", hz=hz, start=10, seconds=15))
    assert (sum(reading.restarted for reading in readings), readings[-1].label) == (1, "wedge")


def test_old_ticks_among_live_ones_never_add_up_to_a_jump(model, patrol):
    ticks = patrol(10)
    model.observe_many(ticks[:1000])
    readings = model.observe_many([tick for pair in zip(ticks, ticks[1000:], strict=False) for tick in pair])
    assert [reading.stale for reading in readings] == [True, False] * 200


@pytest.mark.parametrize("hz", RATES)
@pytest.mark.parametrize("wild", [0.0, 1050.0, 1.7e9])
def test_a_wild_first_tick_is_corrected_without_a_change_of_label(model, walk, hz, wild):
    first, *ticks = walk("cluster", hz=hz, start=1000, seconds=30)
    readings = model.observe_many([stamped(first, wild), *ticks])
    assert changes(readings) == [(None, "cluster")]
    assert [i for i, reading in enumerate(readings) if reading.stale] == [1, 2]
    assert readings[3].restarted


@pytest.mark.parametrize("hz", RATES)
def test_a_real_gap_costs_two_ticks_and_keeps_the_squad(model, walk, hz):
    model.observe_many(walk("line", hz=hz, seconds=20))
    readings = model.observe_many(walk("wedge", hz=hz, start=60, seconds=30))
    assert changes(readings) == [("line", "wedge")]
    assert [i for i, reading in enumerate(readings) if reading.stale] == [0, 1]
    assert not any(reading.restarted for reading in readings)


@pytest.mark.parametrize("hz", RATES)
def test_a_lost_tick_is_no_jump(model, walk, hz):
    ticks = walk("line", hz=hz, seconds=60)
    del ticks[5::4]
    assert not any(reading.stale for reading in model.observe_many(ticks))


@pytest.mark.parametrize("slow", [0.2, 0.05])
def test_a_squad_that_slows_its_ticks_is_soon_followed_again(model, walk, slow):
    model.observe_many(walk("line", hz=60))
    readings = model.observe_many(walk("line", hz=slow, start=10, seconds=200))
    assert not any(reading.stale or reading.changed for reading in readings[3:])


@pytest.mark.parametrize(
    ("hz", "start", "ignored"), [(10, 1100, 2), (0.2, 1100, 2), (10, 0, 30), (10, 959, 30), (0.2, 0, 5)]
)
def test_a_jump_of_over_a_minute_either_way_restarts_the_squad_once_it_is_believed(model, walk, hz, start, ignored):
    model.observe_many(walk("line", hz=hz, start=1000, seconds=20))
    readings = model.observe_many(walk("cluster", hz=hz, start=start, seconds=40))
    assert [i for i, reading in enumerate(readings) if reading.stale] == list(range(ignored))
    assert changes(readings) == [(None, "cluster")]
    assert readings[ignored].restarted


def test_times_in_milliseconds_restart_the_squad_at_every_tick_so_that_they_can_be_noticed(model, walk):
    readings = model.observe_many([stamped(tick, 1000 * tick.ts) for tick in walk("line")])
    assert all(reading.restarted for reading in readings[4:])


LINE, WEDGE, COLUMN, NONE = range(4)


def holding(label):
    return np.rec.array([(label, NO_LABEL, 0.0, 0.0, label != NO_LABEL)], HELD)[0]


def odds(line=0.0, wedge=0.0, column=0.0):
    return np.array([line, wedge, column], float)


def seconds_to_change(probabilities, dt):
    held = holding(LINE)
    return next((dt * look for look in range(1, 1000) if weigh_label(held, probabilities, dt)), None)


@pytest.mark.parametrize("dt", [0.01, 0.1, 0.25])
def test_patience_is_in_seconds_and_not_in_looks(dt):
    assert seconds_to_change(odds(wedge=1), dt) == pytest.approx(0.7, abs=dt + 1e-9)


def test_a_smaller_lead_takes_longer_and_a_slight_one_never_wins():
    assert 2 < seconds_to_change(odds(line=0.3, wedge=0.7), 0.25) < 3
    assert seconds_to_change(odds(line=0.45, wedge=0.55), 0.25) is None


def test_doubts_do_not_add_up_across_reassurances():
    held = holding(LINE)
    assert not any(weigh_label(held, look, 0.25) for look in [odds(wedge=1), odds(line=1)] * 100)


def test_a_first_guess_is_replaced_without_waiting_but_only_once():
    held = holding(NO_LABEL)
    assert guess_label(held, odds(wedge=0.9, column=0.1), NONE)
    assert weigh_label(held, odds(wedge=0.1, column=0.9), 0.25)
    assert not weigh_label(held, odds(column=0.2, line=0.8), 0.25)
    assert (held.label, held.previous, held.confidence) == (COLUMN, WEDGE, 0.2)
