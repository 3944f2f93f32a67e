"""Learns a game's own formations from its ticks: a forest that names them, and the layouts that give their slots.

`learn` makes a model from ticks alone. `adapt` and `add_shapes` grow a forest over a parent model. Their trees also
learn what the simulator's squads look like, and leave those to the parent, which so keeps all that it knew.
"""

import dataclasses
import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from sklearn.ensemble import ExtraTreesClassifier

from squadsense_models.chance import Chance, Points
from squadsense_models.errors import ModelError
from squadsense_models.formations.classifier import Card
from squadsense_models.formations.corpus import RECIPES, simulate_corpus
from squadsense_models.formations.ensemble import MODEL_FILES, PARENT_FOLDER, Ensemble
from squadsense_models.formations.evaluate import score
from squadsense_models.formations.forest import NODE, RESHAPING, SPACING, SPREAD, Forest, Shapes, measure_poses
from squadsense_models.formations.layouts import COMPARED, LearnedShape
from squadsense_models.formations.raster import AlignedRaster, Poses
from squadsense_models.formations.shapes import NONE, Outline
from squadsense_models.formations.state import SquadTable
from squadsense_models.formations.window import MIN_UNITS
from squadsense_models.nn import Floats
from squadsense_models.ticks import Indices, Tick, TickBatch, order_name

Examples = dict[str, Indices]
"""For each label, the pose of each of its ticks."""

TREES, STEPS, COPIES_A_STEP = 40, 100, 15
"""A step makes so many varied copies of each label's poses, and takes as many as they are."""

TEMPERATURE = 0.4
"""Trees that split at random disagree more often than the forest is wrong, so their votes are sharpened."""

DRAWN_HEAD_START = TREES // 2
"""People can pass for a drawn shape, as a column in a turn does for an echelon, so the parent starts ahead."""

FEWEST_TICKS = 5

PSEUDO_LABEL_CONFIDENCE = 0.8
"""As in FixMatch (Sohn et al. 2020), an unlabelled pose counts only if the parent is this sure of it."""


def learn(ticks: Sequence[Tick], *, seed: int = 0) -> Ensemble:
    """Return a model of the ticks' labels, under their own names. Raise ModelError if fewer than two can be learned."""
    chance, close_m = Chance(seed), _find_widest_gap(ticks)
    poses, examples, complete = _collect_examples(ticks, close_m)
    if len(examples) < 2:
        found = f"only {next(iter(examples))!r}" if examples else "no label"
        raise ModelError(
            f"There is {found} to learn, on squads of three or more. "
            f"Label some ticks with another formation, or with {NONE!r}."
        )
    labels = (*sorted(examples.keys() - {NONE}), NONE)
    features = [(labels.index(label), _describe(poses, chosen, STEPS, chance)) for label, chosen in examples.items()]
    scattered = _scatter(poses.take(chance.choice(np.concatenate([*examples.values()]), STEPS * COPIES_A_STEP)), chance)
    features.append((labels.index(NONE), measure_poses(scattered)))
    forest = _grow(features, Shapes(_learn_shapes(poses, complete, chance), close_m=close_m), chance)
    return _as_model(forest, labels, {"learned": {label: len(chosen) for label, chosen in examples.items()}})


def adapt(
    parent: Ensemble,
    ticks: Sequence[Tick],
    steps: int = STEPS,
    consistency: bool = False,
    seed: int = 0,
    threads: int = 1,
) -> Ensemble:
    """Return `parent`, taught a recording's labels. With `consistency`, what it is sure of stands for a missing one."""
    chance, close_m = Chance(seed), max(parent.body_rules()[0], _find_widest_gap(ticks))
    poses, examples, complete = _collect_examples(ticks, close_m)
    labelled = sum(map(len, examples.values()))
    # The parent's slots suit every size and spacing, which those of a few corrections would not.
    shapes = _learn_shapes(poses, {new: complete[new] for new in complete.keys() - parent.shapes().keys()}, chance)
    if consistency:
        unlabelled = np.setdiff1d(np.arange(len(poses)), np.concatenate([[], *examples.values()]))
        answers = parent.probabilities(poses.take(unlabelled))
        for label, is_sure in zip(parent.labels, answers.T >= PSEUDO_LABEL_CONFIDENCE, strict=True):
            if is_sure.any():
                examples[label] = np.append(examples.get(label, unlabelled[:0]), unlabelled[is_sure])
    if not examples:
        raise ModelError("There is nothing to learn from. Give ticks with a `label`, from squads of three or more.")
    labels = tuple(dict.fromkeys([*parent.labels, *sorted(examples)]))
    features = [(labels.index(label), _describe(poses, chosen, steps, chance)) for label, chosen in examples.items()]
    recipe = replace(RECIPES["shipped"], outlines=parent.outlines())
    features.append((len(labels), measure_poses(simulate_corpus(recipe, 6 * COPIES_A_STEP * steps, chance)[0])))
    stage = {"adapted": {"labelled": labelled, "unlabelled": sum(map(len, examples.values())) - labelled}}
    return _as_model(_grow(features, Shapes(shapes, close_m=close_m), chance, threads), labels, stage, parent)


def add_shapes(
    parent: Ensemble, outlines: Sequence[Outline], steps: int = STEPS, seed: int = 0, threads: int = 1
) -> Ensemble:
    """Return `parent`, taught to know `outlines` too, from simulated squads."""
    chance, recipe = Chance(seed), replace(RECIPES["shipped"], outlines=parent.outlines()).with_shapes(outlines)
    if taken := [outline.name for outline in outlines if outline.name in parent.labels]:
        raise ModelError(f"There is already a label {taken[0]!r}. Give the shape another name.")
    new, names = recipe.outlines[-len(outlines) :], [outline.name for outline in outlines]
    poses, targets = simulate_corpus(recipe, 3 * COPIES_A_STEP * steps * len(recipe.labels), chance)
    labels, measured = (*parent.labels, *names), measure_poses(poses)
    choices = [labels.index(label) if label in names else len(labels) for label in recipe.labels]
    features = [(choice, measured[targets == target]) for target, choice in enumerate(choices)]
    forest = _grow(features, Shapes(outlines=list(new), close_m=parent.body_rules()[0]), chance, threads)
    return _as_model(forest, labels, {"added": {"steps": steps, "seed": seed}}, parent, DRAWN_HEAD_START)


def restrain(model: Ensemble, held_out: Sequence[Tick]) -> Ensemble | None:
    """Give a model's parent the least head start at which `held_out` loses no mean recall. None if there is none."""
    assert model.parent
    if not any(tick.label for tick in held_out):
        return model
    before, head_starts = score(model.parent, held_out).mean_recall, range(0, TREES, TREES // 4)
    restrained = (dataclasses.replace(model, card=replace(model.card, head_start=votes)) for votes in head_starts)
    return next((each for each in restrained if score(each, held_out).mean_recall >= before), None)


def save(model: Ensemble, folder: Path, parent_folder: Path | None = None) -> None:
    """Write a model that was made here, with a copy of its parent's folder, which may be `folder` itself."""
    assert isinstance(model.runtime, Forest)
    if parent_folder:
        copy_model(parent_folder, folder / PARENT_FOLDER)
    model.runtime.write(folder)
    model.card.write(folder)


def copy_model(source: Path, target: Path) -> None:
    """Copy a model's files. The oldest parent goes first, so that a model can be moved down within its own folder."""
    if (source / PARENT_FOLDER).is_dir():
        copy_model(source / PARENT_FOLDER, target / PARENT_FOLDER)
    target.mkdir(parents=True, exist_ok=True)
    for name in MODEL_FILES:
        if (source / name).exists() and not source.samefile(target):
            shutil.copyfile(source / name, target / name)


def _as_model(
    forest: Forest, labels: tuple[str, ...], stage: dict[str, Any], parent: Ensemble | None = None, head_start: int = 0
) -> Ensemble:
    history = (*((parent.card.history or ({},)) if parent else ()), stage)
    card = Card(labels, parent.raster if parent else AlignedRaster(), (), TEMPERATURE, history, head_start=head_start)
    return Ensemble(card, "unsaved", parent.device if parent else "cpu", forest, parent=parent)


# Choosing the examples.

SETTLING_S, STEADY_SHARE = 3.0, 0.6
"""A squad gets this long to start on an order. Then only the steadiest of that order's ticks count, by this share."""


def label_from_orders(ticks: Sequence[Tick]) -> list[Tick]:
    """Label each tick with its order, or `none` if it has none, unless the squad is still re-forming."""
    orders = np.array([order_name(tick.order) or NONE for tick in ticks])
    poses, pose_of = collect_poses(ticks, close_m=np.inf)
    reshaping = np.append(measure_poses(poses)[:, RESHAPING], np.inf)[pose_of]
    keep = np.zeros(len(ticks), np.bool_)
    for order in set(orders[pose_of >= 0]):
        is_order = (orders == order) & (pose_of >= 0)
        keep |= is_order & (reshaping <= np.quantile(reshaping[is_order], 1 if order == NONE else STEADY_SHARE))
    by_squad = sorted(range(len(ticks)), key=lambda n: str(ticks[n].squad))
    for _, group in groupby(by_squad, lambda n: (ticks[n].squad, orders[n])):
        stretch = list(group)
        keep[stretch] &= [abs(ticks[n].ts - ticks[stretch[0]].ts) >= SETTLING_S for n in stretch]
    kept = zip(ticks, orders.tolist(), keep, strict=True)
    return [dataclasses.replace(tick, label=order if is_kept else None) for tick, order, is_kept in kept]


def find_scarce_labels(ticks: Sequence[Tick]) -> dict[str, int]:
    """Return each label that is on too few ticks of three units or more, and on how many."""
    counts = Counter(tick.label for tick in ticks if len(tick.unit_ids) >= MIN_UNITS)
    labels = sorted({tick.label for tick in ticks if tick.label})
    return {label: counts[label] for label in labels if counts[label] < FEWEST_TICKS}


def collect_poses(ticks: Sequence[Tick], close_m: float = 0.0) -> tuple[Poses, Indices]:
    """Return the poses that a model would be asked about, and the one that decides each tick's label, or -1."""
    table, batch = SquadTable(close_m=close_m), TickBatch.of(ticks)
    steps, _, poses = table.update_windows(batch, table.rows_of(batch.squads))
    pose_of, latest, count = np.full(len(ticks), -1), {}, 0
    for n, step in enumerate(steps[["row", "stale", "moved", "has_body", "pose_size"]].tolist()):
        row, is_stale, moved, has_body, is_new = step
        if is_new or (moved and not has_body):
            latest[row], count = count if is_new else -1, count + bool(is_new)
        pose_of[n] = -1 if is_stale else latest.get(row, -1)
    return dataclasses.replace(poses, seconds=None, unsettled=False), pose_of


def vary_poses(poses: Poses, chance: Chance) -> Poses:
    """Nudge, stretch and turn each pose, and drop some of its units. Most change a little, and a few change much."""
    pose = np.repeat(np.arange(len(poses)), np.diff(poses.starts))
    strength, upright = chance.random(len(poses)) ** 2, poses.rotated(-np.angle(poses.heading))

    def factor(spread: float) -> NDArray[np.float64]:
        return np.exp(chance.normal(0, spread * strength))

    stretched = upright.position.real * factor(0.15)[pose] + 1j * upright.position.imag * factor(0.15)[pose]
    nudge = 0.2 * strength * measure_poses(poses)[:, SPACING]
    position: Points = stretched * factor(0.3)[pose] + nudge[pose] * chance.blob(len(pose))
    velocity = upright.velocity * factor(0.4)[pose] + 0.3 * strength[pose] * chance.blob(len(pose))
    heading = upright.heading * factor(0.5) * np.exp(1j * chance.normal(0, 0.2 * strength))
    stays = chance.random(len(pose)) > 0.2 * strength[pose]
    stays |= (np.bincount(pose, stays) < MIN_UNITS)[pose]
    return Poses(position[stays], velocity[stays], heading, np.append(0, stays.cumsum())[poses.starts])


def _collect_examples(ticks: Sequence[Tick], close_m: float) -> tuple[Poses, Examples, Examples]:
    """Return a recording's poses, each label's, and those of them that show the whole squad, if a label has any."""
    poses, pose_of = collect_poses(ticks, close_m)
    labels = np.where(pose_of >= 0, [tick.label or "" for tick in ticks], "")
    is_whole = np.append(np.diff(poses.starts), 0)[pose_of] == [len(tick.xz) for tick in ticks]
    chosen = {label: labels == label for label in sorted(set(labels.tolist()) - {""})}
    complete = {label: pose_of[each & is_whole if is_whole[each].any() else each] for label, each in chosen.items()}
    return poses, {label: pose_of[each] for label, each in chosen.items()}, complete


def _find_widest_gap(ticks: Sequence[Tick]) -> float:
    """Return a little over the widest gap that is part of a formation. Such a gap is steady, and a stray's is not."""
    by_label, widest = defaultdict(list), 0.0
    for tick in ticks:
        if tick.label not in (None, NONE) and len(tick.xz) >= MIN_UNITS:
            by_label[tick.label].append(tick.xz)
    for squads in by_label.values():
        low, high = np.quantile([linkage(xz)[-1, 2] for xz in squads[:: 1 + len(squads) // 200]], (0.25, 0.75))
        widest = max(widest, 1.5 * float(high) if high <= 2 * low else 0.0)
    return round(widest, 1)


def _describe(poses: Poses, chosen: Indices, steps: int, chance: Chance) -> Floats:
    """Return the features of one label's poses as they are, and of varied copies, so that a few examples will do."""
    exact, varied = (poses.take(chance.choice(each, steps * COPIES_A_STEP)) for each in (np.unique(chosen), chosen))
    return np.concatenate([measure_poses(exact), measure_poses(vary_poses(varied, chance))])


def _scatter(poses: Poses, chance: Chance) -> Poses:
    """Strew each pose's units at random, up to ten times as widely. Half of the squads have never moved."""
    sizes, units = np.diff(poses.starts), len(poses.position)
    reach = np.repeat(measure_poses(poses)[:, SPREAD] * 10 ** chance.random(len(poses)), sizes)
    has_moved = chance.random(len(poses)) < 0.5
    velocity = abs(poses.velocity) * chance.blob(units) * np.repeat(has_moved, sizes)
    return Poses(reach * chance.blob(units), velocity, poses.heading * has_moved, poses.starts)


def _grow(features: Sequence[tuple[int, Floats]], shapes: Shapes, chance: Chance, threads: int = 1) -> Forest:
    """Fit extremely randomised trees (Geurts et al. 2006) to features, each part of which comes with its choice."""
    choices, rows = zip(*features, strict=True)
    fitted = ExtraTreesClassifier(TREES, max_features=0.25, n_jobs=threads, random_state=int(chance.integers(2**31)))
    fitted.fit(np.concatenate(rows), np.repeat(choices, [*map(len, rows)]))
    trees = [estimator.tree_ for estimator in fitted.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees)])
    nodes = np.zeros(roots[-1], NODE)
    for tree, (root, end) in zip(trees, pairwise(roots), strict=True):  # each is stored depth first, left before right
        part, votes = nodes[root:end], fitted.classes_[tree.value[:, 0].argmax(axis=1)]
        part["threshold"], part["feature"] = tree.threshold, tree.feature.clip(-1)
        part["above"] = np.where(tree.feature < 0, votes, root + tree.children_right)
    return Forest(nodes, roots[:-1], shapes)


def _learn_shapes(poses: Poses, examples: Examples, chance: Chance) -> list[LearnedShape]:
    turned, sizes, shapes = poses.rotated(-np.angle(poses.heading)).position.conj(), np.diff(poses.starts), []
    for label in sorted(examples.keys() - {NONE}):
        own = examples[label]
        chosen = {size: chance.permutation(own[sizes[own] == size])[:COMPARED] for size in np.unique(sizes[own])}
        squads = [turned[poses.starts[each, None] + np.arange(size)] for size, each in chosen.items()]
        shapes.append(LearnedShape.learn(label, squads))
    return shapes
