import math

import numpy as np
import pytest
from msgspec.structs import replace

from squadsense.events import Fault, Limits
from squadsense_models.events.assembler import Assembler, Reorderer
from squadsense_models.events.schema import CombatEvent, EndEvent, PositionEvent, as_tick
from squadsense_models.formations import Ensemble, FormationModel, simulate_match
from squadsense_models.ticks import Order


def at(player, ts, **fields):
    """Player n walks along x = n at 2 m/s."""
    squad = {"match_id": "m1", "squad_id": "alpha"}
    return PositionEvent(**squad | {"player_id": str(player), "ts": ts, "x": float(player), "z": 2 * ts} | fields)


def walk(seconds, players=range(4), lost=lambda player, step: False, start=0):
    """At 10 Hz, each on their own clock."""
    steps = range(start * 10, (start + seconds) * 10)
    return [at(player, step / 10 + player / 50) for step in steps for player in players if not lost(player, step)]


def assembled(positions, assembler=None):
    assembler = assembler or Assembler(Limits())
    return [tick for position in positions for tick in assembler.add(position)]


def assert_in_step(ticks, players=4):
    assert ticks
    for tick in ticks:
        assert [unit.z for unit in tick.units] == pytest.approx([2 * tick.ts] * players)


def test_players_on_their_own_clocks_are_placed_at_one_moment():
    ticks = assembled(walk(3))
    assert len(ticks) == 29
    assert_in_step(ticks[1:])


def test_positions_that_share_a_clock_give_the_whole_ticks_and_a_newcomer_is_not_early():
    assembler = Assembler(Limits())
    ticks = assembled([at(player, ts) for ts in range(3) for player in ([0, 1] if ts < 1 else [2, 0, 1])], assembler)
    ticks += assembler.finish()
    assert [(tick.ts, len(tick.units)) for tick in ticks] == [(0, 2), (1, 3), (2, 3)]
    assert_in_step(ticks[1:], players=3)
    assert not assembler.matches


def test_lost_positions_are_filled_in_even_for_a_second_and_a_half():
    def lost(player, step):
        return step > 2 and ((step + player) % 5 == 0 or (player == 2 and 10 <= step < 25))

    assert_in_step(assembled(walk(4, lost=lost))[1:])


def test_someone_who_stops_sending_leaves_and_can_come_back():
    sizes = {
        round(tick.ts, 1): len(tick.units) for tick in assembled(walk(7, lost=lambda p, n: p == 3 and 10 <= n < 50))
    }
    assert (sizes[2.5], sizes[3.5], sizes[5.5]) == (4, 3, 4)


def test_the_dead_leave_at_once_and_the_last_death_empties_the_squad():
    *_, some, none = assembled(
        [*walk(1), at(3, 1.0, alive=False), *walk(1, range(3), start=1)[:9]]
        + [at(player, 1.3, alive=False) for player in range(3)]
    )[-3:]
    assert "3" not in [unit.id for unit in some.units]
    assert (none.ts, none.units) == (1.3, [])


@pytest.mark.parametrize(
    "odd", [at(1, 150.0, z=300.0), at(1, 1.0), at(1, 100.5), at(1, 100.92)], ids=["ahead", "old", "late", "repeat"]
)
def test_one_position_with_an_odd_time_does_not_disturb_the_ticks(odd):
    ticks = assembled([*walk(1, start=100), odd, *walk(1, start=101)])
    assert len(ticks) == 19
    assert_in_step(ticks[1:])


def test_a_clock_that_starts_again_is_followed():
    assert_in_step([tick for tick in assembled(walk(1, start=100) + walk(1)) if 0.2 < tick.ts < 1])


def test_a_clock_that_is_set_back_a_little_is_followed_but_a_repeat_is_not():
    first, again = walk(20), [replace(position, x=position.x + 50) for position in walk(10, start=5)]
    ticks = assembled(first + again)[200:]
    assert [tick.ts for tick in ticks] == [step / 10 for step in range(50, 149)]
    assert assembled(first + walk(10, start=5) + walk(2, start=20)) == assembled(walk(22))


def test_one_players_clock_may_start_again():
    sent = [replace(p, ts=p.ts - 105) if p.player_id == "2" and p.ts > 105 else p for p in walk(15, start=100)]
    for tick in assembled(sent)[1:]:
        assert [unit.z for unit in tick.units] == pytest.approx([2 * tick.ts] * 4, abs=0.1)


def uploaded(events, every, staggered=False):
    """Each player sends what they have every few seconds, and combat is sent at once."""

    def due(event):
        if isinstance(event, CombatEvent):
            return event.ts, ""
        phase = int(event.player_id) * staggered
        return ((event.ts - phase) // every + 1) * every + phase, event.player_id

    return sorted(events, key=due)


@pytest.mark.parametrize("every", [0.5, 5, 12])
def test_positions_that_come_in_bunches_give_the_same_ticks_with_combat_in_its_place(every):
    events = sorted([*walk(36), CombatEvent(kind="hit", match_id="m1", ts=20.55)], key=lambda event: event.ts)
    assembler = Assembler(Limits())
    assert assembled(uploaded(events, every), assembler) + assembler.release("m1", now=100) == assembled(events)


def test_positions_that_overtake_one_another_are_soon_in_step():
    chance = np.random.default_rng(0)
    ticks = assembled(sorted(walk(20), key=lambda position: position.ts + chance.random()))
    assert ticks[0].ts == 0
    assert np.diff([tick.ts for tick in ticks if 3 < tick.ts < 17]) == pytest.approx(0.1, abs=0.03)
    assert_in_step(ticks[30:])


def test_staggered_uploads_lose_nothing_and_one_who_stops_is_waited_for_only_so_long():
    ticks = assembled(uploaded(walk(60, lost=lambda player, step: player == 3 and step > 300), 5, staggered=True))
    assert (ticks[0].ts, len(ticks[0].units)) == (0, 4)
    assert_in_step([tick for tick in ticks if 0 < tick.ts < 30])
    assert (len(ticks[-1].units), ticks[-1].ts > 50) == (3, True)


def test_first_uploads_that_come_from_different_squads_are_waited_for():
    events = [replace(p, squad_id=str(int(p.player_id) % 2)) for p in walk(20)]
    assert assembled(uploaded(events, 5))[:100] == assembled(events)[:100]


def test_a_backlog_from_several_partitions_is_put_in_order_however_long():
    assembler, sent = Assembler(Limits()), sorted(walk(100), key=lambda position: int(position.player_id) // 2)
    assert not [tick for position in sent for tick in assembler.add(position, now=500, sent_at=400)]
    assert assembler.release("m1", now=504) == assembled(walk(100))


def test_an_erasure_reaches_what_waits():
    assembler = Assembler(Limits())
    assembled([replace(p, player_id=f"gone-{p.player_id}") for p in uploaded(walk(5), 5)], assembler)
    assert [assembler.erase("m1", "gone-2") for _ in range(2)] == [True, False]
    assert (b"gone-2" in assembler.snapshot("m1"), b"gone-1" in assembler.snapshot("m1")) == (False, True)


def test_an_erasure_keeps_what_waits_of_others():
    queue, order = Reorderer(backlog_until=math.inf), Order("line", spacing=4, leader="1")
    for player in (1, 2):
        queue.add(at(player, 0.0, squad_id="1", order=order))
    queue.hold_combat(CombatEvent(kind="kill", match_id="m1", ts=1.0, attacker="1", victim="2"), now=0)
    queue.erase("1")
    assert queue.release(math.inf) == [
        at(2, 0.0, squad_id="1", order=Order("line", spacing=4)),
        CombatEvent(kind="kill", match_id="m1", ts=1.0, victim="2"),
    ]


def test_a_new_round_starts_afresh_and_an_end_names_its_squads():
    assembler = Assembler(Limits())
    old, straggler = [at(0, 9.0, round="1"), at(1, 9.0, round="1")], at(1, 9.1, round="1")
    ticks = assembled([*old, at(0, 0.0, round="2"), straggler, at(0, 1.0, round="2")], assembler)
    assert [(tick.round, tick.ts, len(tick.units)) for tick in ticks] == [("1", 9, 2), ("2", 0, 1)]
    ends = [EndEvent("m1", "1"), EndEvent("m2"), EndEvent("m1", "2"), EndEvent("m1")]
    assert [len(assembler.end(end)) for end in ends] == [0, 0, 1, 0]


def test_one_player_too_many_is_refused_by_name():
    fault = assembled(walk(1, range(3)), Assembler(Limits(units_per_squad=2)))[0]
    assert isinstance(fault, Fault)
    assert "limits.units_per_squad" in fault.reason


def test_a_snapshot_carries_on_exactly_from_any_point():
    positions = walk(4, lost=lambda player, step: (3 * step + player) % 7 == 0 or (player == 1 and step > 10))
    positions += uploaded(walk(6, start=4), 2)
    ticks, assembler = [], Assembler(Limits())
    for position in positions:
        ticks += assembled([position], assembler)
        saved, assembler = assembler.snapshot("m1"), Assembler(Limits())
        assembler.restore("m1", saved)
    assert ticks == assembled(positions)


def test_labels_are_as_good_as_those_of_whole_ticks():
    """Each player is sampled at 10 Hz from a game that runs at 50, and a tenth of the samples are lost."""
    frames = list(simulate_match("m1", squads=4, units=6, seconds=60, hz=50, seed=1))
    rng, ensemble = np.random.default_rng(0), Ensemble.load()
    positions = [
        at(0, tick.ts, team=tick.squad.team, squad_id=tick.squad.squad_id, player_id=unit, x=x, z=z, label=tick.label)
        for tick in frames
        for n, (unit, (x, z)) in enumerate(zip(tick.unit_ids, tick.xz.tolist(), strict=True))
        if round(tick.ts * 50) % 5 == n % 5 and rng.random() > 0.1
    ]

    def accuracy(ticks):
        readings = FormationModel(ensemble).observe_many(ticks)
        return np.mean([tick.label == held.label for tick, held in zip(ticks, readings, strict=True) if tick.label])

    whole = accuracy([tick for tick in frames if round(tick.ts * 50) % 5 == 0])
    assert accuracy(list(map(as_tick, assembled(positions)))) > whole - 0.02 > 0.85
