import numpy as np
import pandas as pd
import pytest

from squadsense_models.tactics import Combat, TacticModel, simulate_fight
from squadsense_models.tactics.classifier import as_numbers
from squadsense_models.tactics.features import MAX_UNITS
from squadsense_models.tactics.simulate import Telemetry
from squadsense_models.tactics.window import MAX_FIRE
from squadsense_models.ticks import Squad, Tick
from tests.game import ambush


def phases(changes):
    return [change.phase for change in changes if change.label == "ambush"]


def test_the_answers_do_not_depend_on_how_the_events_are_divided():
    events, model = simulate_fight("m", 1, script="ambush"), TacticModel()
    whole = model.observe_many(events) + model.finish()
    parts = [change for first in range(0, len(events), 7) for change in model.observe_many(events[first : first + 7])]
    assert phases(whole) == ["set", "sprung"]
    assert parts + model.finish() == whole


@pytest.mark.parametrize("as_table", [list, pd.DataFrame])
def test_a_table_goes_in_and_comes_out(as_table):
    table = TacticModel().observe_many(as_table(ambush())).to_pandas()
    ambushes = table[table.label == "ambush"]
    assert ambushes[["match_id", "squad_id", "phase"]].to_numpy().tolist() == [
        ["m1", "alpha", "set"],
        ["m1", "alpha", "sprung"],
    ]
    assert ambushes["evidence.people"].tolist() == [5, 5]


def test_a_game_that_sends_no_yaw_has_finite_features():
    model, seen = TacticModel(), []
    model.on_measured = seen.append
    model.add_events(simulate_fight("m", 1, Telemetry(yaw=False), script="assault"))
    numbers = np.concatenate([as_numbers(each.pairs) for each in seen])
    assert len(numbers)
    assert np.isfinite(numbers).all()


def test_combat_is_placed_only_if_it_names_a_unit_that_was_lately_seen():
    model, ticks = TacticModel(), [e for e in simulate_fight("m", 1, script="travel") if not isinstance(e, Combat)]
    model.add_events(ticks)
    now, unit = ticks[-1].ts, ticks[-1].unit_ids[0]
    model.add_combat(Combat("m", now, "hit", "stranger", unit))
    assert not model.skipped["unplaced_combat"]
    model.add_combat(Combat("m", now, "hit", "stranger", "another"))
    model.add_combat(Combat("m", now + 500, "hit", unit))
    model.battles["m"].window.erase(unit)
    model.add_combat(Combat("m", now, "hit", unit))
    assert model.skipped["unplaced_combat"] == 3


def test_a_squad_that_came_and_went_behind_the_clock_gets_no_forecast():
    def tick(team, ts, ids):
        return Tick(Squad("m", team, "a"), ts, ids, np.zeros((len(ids), 2)) + 9 * (team == "red"))

    model, blues = TacticModel(), [tick("blue", ts, ("b0", "b1")) for ts in range(12)]
    seen = []
    model.on_measured = seen.append
    model.add_events([*blues[:7], tick("red", 3.2, ("r0", "r1")), tick("red", 3.6, ()), *blues[7:]])
    assert any(len(each.contacts) for each in seen)
    assert model.news == []


def test_units_and_fire_past_the_limits_are_counted_and_no_kill_is_lost():
    model, ids = TacticModel(), [[f"{n}-{k}" for k in range(210)] for n in range(10)]
    line = np.arange(420.0).reshape(-1, 2)
    model.add_events(Tick(Squad("m", f"t{n % 2}", str(n)), 1, tuple(ids[n]), line + 900 * n) for n in range(10))
    model.add_events(Combat("m", 1, "hit", by, on) for by in ids[0] for on in ids[1][:20])
    model.add_combat(Combat("m", 1, "kill", "2-0", "3-0"))
    model.end_all()
    assert model.skipped == {"excess_units": 2099 - MAX_UNITS, "excess_fire": 4201 - MAX_FIRE}
    assert [sum(side.lost for side in f.sides) for *_, f in model.news if f.phase == "ended"] == [0, 1]
