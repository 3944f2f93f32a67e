from dataclasses import replace

import numpy as np
import pytest

from squadsense_models.chance import Chance
from squadsense_models.formations import Ensemble, FormationModel, ModelError, Squad, Tick, learning
from squadsense_models.formations.classifier import SHIPPED
from squadsense_models.formations.evaluate import Scores, blamed_share, hold_out, predict_labels
from squadsense_models.formations.layouts import LearnedShape
from squadsense_models.formations.shapes import Outline


def block(units, files, gap=2.0):
    return gap * np.array([complex(-(n // files), n % files) for n in range(units)])


SHAPES = {
    "close order": lambda units: block(units, units // 2),
    "open order": lambda units: block(units, units // 2, gap=3.5),
    "file": lambda units: block(units, 2),
    "pincers": lambda units: np.concatenate([block(units // 2, 2), block(units // 2, 2) + 30j]),
}


def drill(match, units, names=SHAPES, seconds=12):
    """A squad takes each shape in turn. It needs 4 s to re-form, in which it has its order but no label."""
    chance, ticks, ids = Chance(match), [], tuple(map(str, range(units)))
    way, before = chance.direction(), 6 * chance.blob(units)
    for name in names:
        slots = SHAPES[name](units) if name != "none" else 8 * chance.blob(units)
        for step in range(2 * seconds):
            share, ts = min(step / 8, 1), len(ticks) / 2
            places = way * (before + share * (slots - slots.mean() - before) + 3 * ts) + 0.05 * chance.blob(units)
            tick = Tick(Squad(str(match), None, "a"), ts, ids, places.view(float).reshape(-1, 2))
            ticks.append(replace(tick, label=name if step > 11 else None, order=None if name == "none" else name))
        before = slots - slots.mean()
    return ticks


def without_orders(ticks):
    return [replace(tick, order=None) for tick in ticks]


DRILLS = [tick for match, units in enumerate((8, 8, 12, 12)) for tick in drill(match, units, [*SHAPES, "none"])]


@pytest.fixture(scope="module", autouse=True)
def few_copies():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "COPIES_A_STEP", 3)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory, few_copies):
    folder = tmp_path_factory.mktemp("learned")
    learning.save(learning.learn(DRILLS), folder)
    return folder


@pytest.mark.parametrize("units", [12, 10])
def test_a_games_shapes_are_known_by_its_names_and_their_slots_blame_nobody_even_at_a_new_size(folder, units):
    predictions = predict_labels(Ensemble.load(folder), without_orders(drill(9, units)))
    assert min(Scores.of(predictions).recall.values()) > 0.9
    assert blamed_share(predictions) == 0


def test_at_a_new_size_only_a_unit_that_stands_apart_is_blamed(folder, walk):
    points, model = block(20, 7), FormationModel(Ensemble.load(folder))  # three ranks, where it was taught two
    ticks = walk(points, spacing=1) + walk(points + 4.5 * (np.arange(20) == 3), spacing=1, start=5)
    readings = model.observe_many([replace(tick, order="close order") for tick in ticks])
    assert [[slot.id for slot in readings[n].slots if slot.out] for n in (49, -1)] == [[], ["p3"]]


@pytest.mark.parametrize(("off_m", "borrows"), [(0.05, False), (0.4, True)], ids=["bots", "people"])
def test_only_loose_squads_borrow_the_layouts_of_other_sizes(off_m, borrows):
    chance, sizes = Chance(0), ((6, 6), (8, 4))
    seen = [np.array([block(size, files) + off_m * chance.blob(size) for _ in range(20)]) for size, files in sizes]
    depths = [np.ptp(layout.real) for layout in LearnedShape.learn("line", seen).layouts_for(6)]
    assert (min(depths) < 1, max(depths) > 1.5) == (True, borrows)


def test_two_blocks_are_one_body_but_a_stray_is_still_detached_and_blamed(folder):
    ticks = drill(9, 12, ["pincers"])
    for tick in ticks[-6:]:
        tick.xz[5] += 200
    readings = FormationModel(Ensemble.load(folder)).observe_many(ticks)
    assert (readings[-7].label, readings[-7].detached) == ("pincers", ())
    assert (readings[-1].detached, [slot.id for slot in readings[-1].slots if slot.out]) == (("5",), ["5"])


def test_a_learned_cluster_is_a_huddle_that_has_slots_only_when_it_is_ordered():
    model = learning.learn([replace(tick, label="cluster") if tick.label == "close order" else tick for tick in DRILLS])
    ticks = drill(9, 8, ["close order"])
    free, ordered = (
        FormationModel(model).observe_many([replace(t, order=o) for t in ticks]) for o in (None, "cluster")
    )
    assert (free[-1].label, len(free[-1].slots), len(ordered[-1].slots)) == ("cluster", 0, 8)


def test_a_scattered_squad_is_in_no_formation_though_none_was_never_taught():
    model = learning.learn([tick for tick in DRILLS if tick.label != "none"])
    ticks = [tick for match in range(20, 26) for tick in drill(match, 12, ["none"])]
    assert Scores.of(predict_labels(model, ticks)).recall["none"] > 0.8


def test_orders_label_only_the_ticks_that_have_formed_up():
    labelled = learning.label_from_orders([replace(tick, label=None) for tick in DRILLS])
    assert {tick.label for tick in labelled} == {*SHAPES, "none", None}
    assert all(tick.label is None for tick in labelled if tick.order and tick.ts % 12 < 4)
    scores = Scores.of(predict_labels(learning.learn(labelled), without_orders(drill(9, 8))))
    assert scores.mean_recall > 0.9


def test_the_answer_does_not_depend_on_the_batch_or_on_saving(folder):
    poses, _ = learning.collect_poses(drill(9, 8))
    alone = [Ensemble.load(folder).probabilities(poses.part(n, n + 1))[0] for n in range(5)]
    np.testing.assert_array_equal(alone, learning.learn(DRILLS).probabilities(poses)[:5])


@pytest.mark.parametrize(("field", "value"), [("above", 10**6), ("above", 0), ("feature", 900)])
def test_a_tree_that_leads_nowhere_is_refused(folder, tmp_path, field, value):
    learning.copy_model(folder, tmp_path)
    arrays = dict(np.load(folder / "trees.npz"))
    arrays["nodes"][field][0] = value
    np.savez(tmp_path / "trees.npz", **arrays)
    with pytest.raises(ModelError, match=r"trees\.npz is damaged"):
        Ensemble.load(tmp_path)


def test_a_match_is_held_out_for_each_label_that_can_spare_one():
    ticks = [tick for match in range(4) for tick in drill(match, 8, ["file", "pincers"][: 1 + (match > 1)], seconds=7)]
    learnt, held_out = hold_out(ticks)
    assert {tick.label for tick in learnt} == {tick.label for tick in held_out} == {"file", "pincers", None}
    assert not {tick.match_id for tick in learnt} & {tick.match_id for tick in held_out}


def held(model, ticks):
    return predict_labels(model, ticks)[-1].label


def test_a_new_shape_is_learnt_and_the_old_ones_are_kept(ensemble, walk):
    model = learning.add_shapes(ensemble, [Outline("echelon", (((0, 0), (1, -1)),))])
    assert held(model, walk([0, -1 + 1j, -2 + 2j, -3 + 3j, -4 + 4j])) == "echelon"
    for shape in ("wedge", "line", "column", "arrow", "cluster"):
        assert held(model, walk(shape)) == shape


def test_a_few_labels_teach_a_studios_own_reading_and_a_model_can_be_adapted_in_place(ensemble, walk, tmp_path):
    ticks = walk([0, 1j, -1, -1 + 1j, -2 + 0.5j, 0.2 + 2j], spacing=20)
    assert held(ensemble, ticks) != "cluster"
    learning.save(learning.adapt(ensemble, [replace(tick, label="cluster") for tick in ticks]), tmp_path, SHIPPED)
    learning.save(learning.adapt(Ensemble.load(tmp_path), drill(0, 8, ["pincers"])), tmp_path, tmp_path)
    model = Ensemble.load(tmp_path)
    assert [held(model, each) for each in (ticks, drill(1, 8, ["pincers"]), walk("line"))] == [
        "cluster",
        "pincers",
        "line",
    ]


def test_correcting_a_known_label_keeps_its_slots_and_ranks_at_other_spacings(ensemble, walk):
    corrections = [replace(tick, label=name) for name in ("line", "cluster") for tick in walk(name)]
    model = learning.adapt(ensemble, corrections, steps=5)
    wide = [replace(tick, order="line") for tick in walk(block(12, 6), spacing=10)]
    ours, parents = (FormationModel(each).observe_many(wide)[-1] for each in (model, ensemble))
    assert (ours.ranks, ours.files) == (parents.ranks, parents.files) == (2, 6)
    assert not any(slot.out for slot in ours.slots)
    assert FormationModel(model).observe_many(walk("cluster"))[-1].slots == ()


def test_a_model_that_is_worse_on_held_out_ticks_is_not_handed_back(ensemble, walk):
    wrong, right = ([replace(tick, label=label) for tick in walk("line")] for label in ("column", "line"))
    model = learning.adapt(ensemble, wrong, steps=20)
    assert learning.restrain(model, right) is None
    assert learning.restrain(model, wrong).card.head_start == 0


def test_unlabelled_ticks_count_only_with_consistency(ensemble, walk):
    assert learning.adapt(ensemble, walk("wedge"), steps=2, consistency=True).card.history[-1]["adapted"]["unlabelled"]
    with pytest.raises(ModelError, match="ticks with a `label`"):
        learning.adapt(ensemble, walk("wedge"))
