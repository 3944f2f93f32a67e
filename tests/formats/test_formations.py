"""What the formations model stores. The files in `formations/` are never written again.

Each squad snapshot was taken after `TAKEN` of `ticks()`, while one unit had jumped away.
"""

from pathlib import Path

import msgspec
import numpy as np
import pytest

from squadsense_models.formations import Ensemble, FormationModel, Groups, Squad, Tick
from squadsense_models.formations.classifier import Card, Student
from squadsense_models.formations.raster import Poses

FOLDER = Path(__file__).parent / "formations"
SQUAD, IDS = Squad("m1", "blue", "alpha"), tuple("abcdefg")
TAKEN = 53


def ticks():
    """A line that forms a wedge, loses one unit to a glitch for half a second, and forms a column."""
    rank = np.arange(-3, 4)
    for step in range(100):
        slots = 1j * rank if step < 20 else 1j * rank - abs(rank) if step < 70 else rank + 0j
        places = 4 * slots + 0.3 * step + 200j * (rank == 3) * (50 <= step < 55)
        yield Tick(SQUAD, step / 10, IDS, places.view(float).reshape(-1, 2))


@pytest.mark.parametrize("version", [1, 2, "2-with-tail"])
def test_a_squad_carries_on_from_its_snapshot_as_if_it_had_never_stopped(version):
    ensemble, match = Ensemble.load(device="cpu"), list(ticks())
    unbroken, heir = FormationModel(ensemble), FormationModel(ensemble)
    unbroken.observe_many(match[:TAKEN])
    heir.restore(SQUAD, (FOLDER / f"squad-{version}.snapshot").read_bytes())
    # The last channel is how sure the heading is. In format 1, the unit that had jumped away had a part in that.
    channels = slice(-1 if version == 1 else None)
    assert heir.frame(SQUAD)[channels] == pytest.approx(unbroken.frame(SQUAD)[channels], abs=1e-6)

    ours, theirs = heir.observe_many(match[TAKEN - 1 :])[1:], unbroken.observe_many(match[TAKEN:])
    assert [(r.label, r.previous) for r in ours] == [(r.label, r.previous) for r in theirs]
    seated = version == 1  # format 1 has no slots, so its first tick gives it some
    assert [r.moved for r in ours[seated:]] == [r.moved for r in theirs[seated:]]
    assert [r.confidence for r in ours[3:]] == pytest.approx([r.confidence for r in theirs[3:]], abs=1e-5)
    assert (ours[0].previous, ours[0].label, ours[-1].label) == ("line", "wedge", "column")


def test_the_first_release_can_read_a_snapshot_since_all_that_is_new_comes_after_the_answer():
    model = FormationModel()
    model.observe_many(list(ticks())[:TAKEN])
    snapshots = model.snapshot(SQUAD), (FOLDER / "squad-2.snapshot").read_bytes()
    assert snapshots[0][:1] == snapshots[1][:1]
    ours, first = (msgspec.msgpack.decode(snapshot[1:]) for snapshot in snapshots)
    assert len(ours.pop(2)) % 8 == len(first.pop(2)) % 8 == 0
    assert [*map(len, [*ours, *ours[-1]])] == [*map(len, [*first, *first[-1]])]


def test_a_teams_groups_carry_on_from_the_first_releases_snapshot_and_are_stored_as_it_reads_them():
    stored = (FOLDER / "groups-1.snapshot").read_bytes()
    groups = Groups.restore(stored)
    ours, first = msgspec.msgpack.decode(groups.snapshot()), msgspec.msgpack.decode(stored)
    assert (ours[:4], ours[4][: len(first[4])], len(ours[4]) % 4) == (first[:4], first[4], 0)
    assert groups.observe(4, "abcde", np.array([[0, 4], [2, 4], [90, -4], [92, -4], [300, 0]])) == {
        1: [0, 1],
        2: [2, 3],
    }


def poses():
    """Every tenth tick, marching along x."""
    places = np.concatenate([tick.xz @ [1, 1j] for tick in list(ticks())[::10]])
    return Poses(places, np.full(70, 3 + 0j), np.full(10, 3 + 0j), np.arange(0, 71, 7))


def test_a_stored_student_gives_the_answers_that_it_gave_when_it_was_written():
    answers = Student.read(FOLDER, Card.read(FOLDER)).probabilities(poses())
    assert answers == pytest.approx(np.loadtxt(FOLDER / "student-answers.txt"), abs=1e-4)
