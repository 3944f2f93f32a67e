import numpy as np
import pytest

from squadsense_models.formations import FormationModel, Squad, Tick, simulate_match
from squadsense_models.formations.state import SquadTable, unit_key
from squadsense_models.ticks import TickBatch

MATCH = list(simulate_match("m1", squads=5, units=None, seconds=6, hz=5, seed=3))


def squad(number):
    return Squad("m", None, str(number))


def keys_of(unit_ids):
    ticks = [Tick(squad(0), 0.0, ids, np.zeros((len(ids), 2))) for ids in unit_ids]
    return SquadTable().sightings_of(TickBatch.of(ticks))["key"]


@pytest.mark.parametrize(("blank", "value"), [(-1.5, 2.0), (np.array(None, object), "mine"), (np.int32(7), 3)])
def test_an_added_column_grows_with_the_table_and_is_blank_for_each_new_squad(blank, value):
    table = SquadTable()
    early = table.row_of(squad("early"))
    table.add_column("own", blank)
    assert table["own"][early] == blank
    table["own"][early] = value
    rows = table.rows_of([squad(number) for number in range(100)])
    assert (table["own"][early], set(table["own"][rows].tolist())) == (value, {np.array(blank).item()})

    table.remove(squad("early"))
    assert squad("early") not in table.rows
    assert table.row_of(squad("late")) == early
    assert table["own"][early] == blank


def test_the_table_shows_each_squad_as_of_its_latest_tick_that_was_believed(model):
    latest = list(zip(MATCH, model.observe_many(MATCH), strict=True))[-5:]
    model.observe_many(MATCH[:5])
    table = model.table
    for tick, reading in latest:
        row = table.rows[tick.squad]
        assert (model.labels[table.label[row]], table.confidence[row]) == (reading.label, reading.confidence)
        assert table["track"]["mounted"][row] == reading.mounted
        assert table.positions([row]) == [tick.xz.tobytes()]


def test_a_member_who_is_removed_leaves_the_positions(model):
    model.observe_one(MATCH[0])
    model.remove_member(MATCH[0].squad, 2)
    assert model.table.positions([0]) == [np.delete(MATCH[0].xz, 2, axis=0).tobytes()]


def test_snapshots_that_are_taken_together_each_restore_their_own_squad(ensemble, model):
    assert model.snapshots([]) == []
    model.observe_many(MATCH[:100])
    squads, heir = sorted(model.table.rows, reverse=True), FormationModel(ensemble)
    for each, snapshot in zip(squads, model.snapshots(model.table.rows_of(squads)), strict=True):
        heir.restore(each, snapshot)
    assert heir.observe_many(MATCH[100:]) == model.observe_many(MATCH[100:])


def test_an_id_has_one_key_whatever_it_contains_and_whichever_ids_are_beside_it():
    ids = ["a", "", "b", "a\0b", "\0", "é", "\ud800", 7]
    together = keys_of([ids[:2], ids[2:]]).tolist()
    assert together == [keys_of([[unit]])[0] for unit in ids]
    assert len(set(together)) == len(ids)


def test_a_key_is_the_hash_that_stored_snapshots_have():
    assert unit_key("foobar") == 0x85944171F73967E8
