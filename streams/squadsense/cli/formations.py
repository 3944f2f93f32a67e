"""`squadsense formations`: learn a game's own formations, and train and evaluate the formations model.

torch is optional, so the code that trains networks is imported only after `start_torch` has checked for it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import typer

from squadsense.cli import options, training
from squadsense.cli.recordings import stderr
from squadsense.errors import UserError
from squadsense.settings import Settings
from squadsense_models.events.values import fold
from squadsense_models.formations import Ensemble, Tick, learning
from squadsense_models.formations import evaluate as scoring
from squadsense_models.formations.classifier import SHIPPED, Backbone, Card
from squadsense_models.formations.corpus import RECIPES
from squadsense_models.formations.evaluate import Comparison, Scores, draw_sheet, predict_labels
from squadsense_models.formations.forest import Forest
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.raster import AlignedRaster, ArrowRaster
from squadsense_models.formations.shapes import SHAPES, Outline

if TYPE_CHECKING:
    from squadsense_models.formations.networks import Networks

DISTILLING_STEPS = 24_000
FEW_ANSWERED = 0.7
"""A student that answers for less than this share of poses makes its model slow to serve."""

Sessions = Annotated[int, typer.Option(min=0, help="How many simulated sessions to score before and after.")]
Copies = Annotated[int, typer.Option(min=1, max=2000, help="How much to simulate and vary. More takes longer.")]
Threads = Annotated[int, typer.Option(min=1, help="CPU threads for growing the trees.")]
Recordings = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILE...", help="Ticks, of which some have a `label`. Or an archive with marks."),
]
LabelMap = Annotated[
    list[str] | None,
    typer.Option(
        "--map", metavar="THEIRS=OURS", help="Rename a label, or with nothing after = drop it. Repeat for more."
    ),
]

CONFUSED_RECALL = 0.7


def _override(description: str, panel: str = "Changes to the recipe", **limits: Any) -> Any:
    return typer.Option(help=description, rich_help_panel=panel, show_default=False, **limits)


_augmentation = partial(_override, panel="Augmentations")


@options.with_settings("device")
def train(
    out: options.OutFolder,
    settings: Settings,
    recipe: Annotated[Literal["shipped", "paper"], typer.Option(help="The settings to start from.")] = "shipped",
    resume: options.Resume = False,
    threads: options.Threads = None,
    seed: options.Seed = 0,
    shape: Annotated[list[Path] | None, _override("A formation of your own, as a TOML file. Repeat for more.")] = None,
    backbone: Annotated[list[str] | None, _override("A timm network. Repeat for an ensemble.")] = None,
    pretrained: Annotated[bool | None, _override("Start from timm's pretrained weights.")] = None,
    raster: Annotated[Literal["aligned", "arrows"] | None, _override("`arrows` is the paper's.")] = None,
    pixels: Annotated[int | None, _override("The raster's width and height.", min=16, max=1024)] = None,
    samples: Annotated[int | None, _override("Poses to simulate.", min=1)] = None,
    steps: Annotated[int | None, _override("Batches to train on.", min=1)] = None,
    batch_size: Annotated[int | None, _override("Poses in a batch.", min=2)] = None,
    learning_rate: Annotated[float | None, _override("The peak learning rate.", min=1e-9, max=1)] = None,
    rotation: Annotated[bool | None, _augmentation("Turn each pose by a random angle.")] = None,
    spacing: Annotated[bool | None, _augmentation("Vary the distance between units.")] = None,
    size: Annotated[bool | None, _augmentation("Vary the number of units.")] = None,
    noise: Annotated[bool | None, _augmentation("Add Gaussian noise to positions.")] = None,
    sloppiness: Annotated[bool | None, _augmentation("Move like people, and learn `none`.")] = None,
) -> None:
    """Train a model from the start on simulated squads. With no changes, this makes the shipped one."""
    target = training.start_torch(settings.device, threads)
    from squadsense_models.formations import train as trainer

    base = RECIPES[recipe]
    base_raster = {"aligned": AlignedRaster(), "arrows": ArrowRaster(), None: base.raster}[raster]
    switches = {"rotation": rotation, "spacing": spacing, "size": size, "noise": noise, "sloppiness": sloppiness}
    chosen = _with_overrides(
        base,
        backbones=tuple(map(Backbone, backbone)) if backbone else None,
        pretrained=pretrained,
        raster=_with_overrides(base_raster, pixels=pixels),
        samples=samples or (min(base.samples, steps * (batch_size or base.batch_size)) if steps else None),
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        variety=_with_overrides(base.variety, **switches),
        seed=seed,
    ).with_shapes([*map(Outline.read, shape or ())])
    with training.checkpoint_in(out, resume) as checkpoint:
        with training.progress_bars() as progress:
            networks = trainer.train(chosen, device=target, checkpoint=checkpoint, resume=resume, progress=progress)
        _distil_and_save(networks, out, steps=min(2 * chosen.steps, DISTILLING_STEPS), seed=seed)


@options.with_settings(*options.INPUT)
def learn(
    out: options.OutFolder,
    files: Recordings = None,
    archive: options.Archive = None,
    from_orders: Annotated[bool, typer.Option("--from-orders", help="Learn from `order`, not `label`.")] = False,
    label_map: LabelMap = None,
    seed: options.Seed = 0,
    *,
    settings: Settings,
) -> None:
    """Learn your game's own formations and their slots, under its own names. This needs no torch."""
    sources = training.list_sources(files, archive)
    ticks = training.read_ticks(sources, settings, "order" if from_orders else "formation")
    if from_orders and not any(tick.order for tick in ticks):
        raise UserError("No tick has an `order`. If the field has another name, give it as --column order=NAME.")
    ticks = _map_labels(learning.label_from_orders(ticks) if from_orders else ticks, label_map)
    for label, count in learning.find_scarce_labels(ticks).items():
        stderr.print(f"warning: {label} is left out. It has only {count} of the {learning.FEWEST_TICKS} ticks needed.")
        _map_labels(ticks, [f"{label}="])
    _require_labels(ticks, "To learn from orders, give --from-orders.")
    with stderr.status("Learning"):
        model = learning.learn(ticks, seed=seed)
        training.make_writable(out)
        learnt, held_out = _hold_out(ticks)
        predictions = predict_labels(learning.learn(learnt, seed=seed), held_out)
        scores, shipped = Scores.of(predictions), scoring.score(Ensemble.load(device="cpu"), held_out)
        learning.save(model, out)
        assert isinstance(model.runtime, Forest)
        draw_sheet(predictions, out / "shapes.png", model.runtime.shapes.learned)
    training.print_recall(scores, model.labels, shipped)
    blamed = training.format_score(scoring.blamed_share(predictions))
    typer.echo(f"Good ticks in which the slots blame someone: {blamed}")
    for label in (label for label, recall in scores.recall.items() if recall < CONFUSED_RECALL):
        other, share = scores.mistakes(label)[0]
        stderr.print(
            f"warning: {label} cannot be told from {other}, which {share:.0%} of its ticks were read as. "
            f"Give more examples, or join the two with --map {label}={other}."
        )
    if untested := sorted({tick.label for tick in ticks if tick.label} - scores.ticks.keys()):
        stderr.print(f"Not tested, for want of another match to learn from: {', '.join(untested)}")
    stderr.print(f"Wrote a model of all the ticks. Its shapes are in {out / 'shapes.png'}. Serve it with --model {out}")


@options.with_settings("model", "device", *options.INPUT)
def add_shape(
    shapes: Annotated[list[Path], typer.Argument(help="TOML files, one for each formation.")],
    out: options.OutFolder,
    settings: Settings,
    steps: Copies = learning.STEPS,
    test: options.TestFiles = None,
    sessions: Sessions = 20,
    threads: Threads = 1,
    seed: options.Seed = 0,
) -> None:
    """Teach a model formations that you have drawn, and show each label's recall before and after."""
    outlines, held_out = tuple(map(Outline.read, shapes)), _read_test_ticks(test, settings)
    parent = Ensemble.load(settings.model, settings.device)
    training.make_writable(out)
    with stderr.status("Learning"):
        model = learning.add_shapes(parent, outlines, steps=steps, seed=seed, threads=threads)
        # What the new shapes gain must not hide what the others lose.
        known = [tick if tick.label in parent.labels else replace(tick, label=None) for tick in held_out]
        restrained = learning.restrain(model, known)
    _print_before_and_after(parent, restrained or model, held_out, sessions)
    if restrained is None:
        raise UserError("No model was written, since the new shapes make it worse on --test. Try `formations learn`.")
    learning.save(restrained, out, settings.model or SHIPPED)
    stderr.print(f"Wrote a model of {', '.join(model.labels)}. Serve it with --model {out}")


@options.with_settings("model", "device", *options.INPUT)
def adapt(
    out: options.OutFolder,
    files: Recordings = None,
    archive: options.Archive = None,
    consistency: Annotated[bool, typer.Option(help="Also learn from the ticks that have no label.")] = False,
    steps: Copies = learning.STEPS,
    test: options.TestFiles = None,
    sessions: Sessions = 20,
    threads: Threads = 1,
    seed: options.Seed = 0,
    *,
    settings: Settings,
) -> None:
    """Correct a model with your own game's labels, and show each label's recall before and after.

    It keeps the labels that your ticks lack. Without --test, one in four of the labelled matches is held out.
    """
    parent = Ensemble.load(settings.model, settings.device)
    ticks = training.read_ticks(training.list_sources(files, archive), settings)
    ticks, held_out = (ticks, _read_test_ticks(test, settings)) if test else _hold_out(ticks)
    training.make_writable(out)
    with stderr.status("Learning"):
        model = learning.adapt(parent, ticks, steps=steps, consistency=consistency, seed=seed, threads=threads)
        restrained = learning.restrain(model, held_out)
    poses = model.card.history[-1]["adapted"]
    stderr.print(f"Learnt from {poses['labelled']:,} labelled poses and {poses['unlabelled']:,} unlabelled.")
    _print_before_and_after(parent, restrained or parent, held_out, sessions)
    if restrained is None:
        learning.copy_model(settings.model or SHIPPED, out)
        stderr.print(f"warning: Adapting was worse on the held-out ticks, so {out} has the model as it was.")
    else:
        learning.save(restrained, out, settings.model or SHIPPED)
        stderr.print(f"Wrote a model of {', '.join(model.labels)}. Serve it with --model {out}")


@options.with_settings("model", "device", *options.INPUT)
def distil(
    out: options.OutFolder,
    settings: Settings,
    files: Annotated[list[str] | None, typer.Argument(help="Recorded ticks, to learn from as well.")] = None,
    steps: options.Steps = DISTILLING_STEPS,
    threads: options.Threads = None,
    seed: options.Seed = 0,
) -> None:
    """Give a model a new student, the small network that makes it cheap to serve. The ensemble stays as it is."""
    if settings.model and not Card.read(settings.model).backbones:
        learning.copy_model(settings.model, out)
        stderr.print(f"A forest is cheap to serve and needs no student, so {out} has the model as it was.")
        return
    target = training.start_torch(settings.device, threads)
    from squadsense_models.formations.networks import Networks

    networks = Networks.load(settings.model).to(target)
    ticks = training.read_ticks(files, settings) if files else []
    training.make_writable(out)
    _distil_and_save(networks, out, steps=steps, seed=seed, ticks=ticks)


@options.with_settings("model", "device", *options.INPUT)
def evaluate(
    files: Recordings = None,
    archive: options.Archive = None,
    label_map: LabelMap = None,
    sheet: options.Sheet = Path("mistakes.png"),
    as_json: options.AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Score the labels that a game server would have held: recall, confusion, and a sheet of the mistakes."""
    training.check_sheet(sheet)
    ensemble = Ensemble.load(settings.model, settings.device)
    with stderr.status("Labelling"):
        ticks = _map_labels(training.read_ticks(training.list_sources(files, archive), settings), label_map)
        predictions = predict_labels(ensemble, ticks)
    if late := len(ticks) - len(predictions):
        stderr.print(f"Left out as late, repeated or mistimed: {late:,} of {len(ticks):,} ticks.")
    _require_labels([prediction.tick for prediction in predictions], "`squadsense simulate` makes such ticks.")
    scores = Scores.of(predictions)
    if unknown := sorted(set(scores.ticks) - {*ensemble.labels, "none"}):
        stderr.print(f"The model never answers {', '.join(unknown)}. It knows {', '.join(ensemble.labels)}.")
        stderr.print("Rename a label with --map THEIRS=OURS, or learn them all with `squadsense formations learn`.")

    if as_json:
        training.print_json({"model_version": ensemble.version, **scores.summary()})
    else:
        training.print_scores(scores, ensemble.labels, "formation")
    stderr.print(f"Mistakes drawn in {sheet}: {draw_sheet(predictions, sheet)}")


@options.with_settings("device", *options.INPUT)
def ablate(
    settings: Settings,
    files: Annotated[list[Path] | None, typer.Argument(help="Labelled ticks. Each file is one more test set.")] = None,
    steps: options.Steps = 600,
    sessions: Annotated[int, typer.Option(min=0, help="Sessions of simulated gamepad players to test on.")] = 20,
    threads: options.Threads = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Rebuild the paper's two tables with small networks: augmentations one by one, and ensembles."""
    target = training.start_torch(settings.device, threads)
    from squadsense_models.formations import train as trainer

    if not sessions and not files:
        raise UserError("There is nothing to test on. Give a file of labelled ticks, or --sessions above 0.")
    tests = {"gamepad": list(gamepad_sessions(sessions, seed))} if sessions else {}
    for file in files or ():
        name = file.name.partition(".")[0]
        tests[str(file) if name in tests else name] = training.read_ticks([str(file)], settings)
    with training.progress_bars() as progress:
        rows = list(trainer.ablate(tests, steps=steps, seed=seed, device=target, progress=progress))
    if as_json:
        training.print_json({"steps": steps, "seed": seed, "rows": [row._asdict() for row in rows]})
        return
    for title in (trainer.AUGMENTATIONS, trainer.ARCHITECTURES):
        lines = [(r.name, *map(training.format_score, (*r.recall.values(), r.paper))) for r in rows if r.table == title]
        training.print_table([title.capitalize(), *tests, "paper"], lines)
    typer.echo("Mean recall over the five formations. The paper's figure is accuracy on its own, different, test set.")


def _with_overrides(record: Any, **changes: object) -> Any:
    """Return a copy of a struct, with the changes that are not None."""
    return msgspec.structs.replace(record, **{name: value for name, value in changes.items() if value is not None})


def _map_labels(ticks: list[Tick], pairs: Sequence[str] | None) -> list[Tick]:
    """Rename labels in place. Their names are read as a tick's `label` is."""
    found, names = {tick.label for tick in ticks if tick.label}, dict[str | None, str | None]()
    for pair in pairs or ():
        theirs, equals, ours = (fold(part.strip()) for part in pair.rpartition("="))
        if not equals or theirs not in found:
            raise UserError(f"--map {pair} must be THEIRS=OURS, where THEIRS is one of {', '.join(sorted(found))}.")
        names[theirs] = ours or None
    for tick in ticks:
        tick.label = names.get(tick.label, tick.label)
    return ticks


def _require_labels(ticks: Sequence[Tick], advice: str) -> None:
    if not any(tick.label for tick in ticks):
        raise UserError(f'No tick has a true label. Add one, such as "label": "wedge". {advice}')


def _read_test_ticks(files: Sequence[str] | None, settings: Settings) -> list[Tick]:
    ticks = training.read_ticks(files, settings) if files else []
    if files:
        _require_labels(ticks, "--test needs them.")
    return ticks


def _hold_out(ticks: list[Tick]) -> tuple[list[Tick], list[Tick]]:
    """Return the ticks to learn from and those to score, which are none only if there are next to no labels."""
    learnt, held_out = scoring.hold_out(ticks)
    if held_out:
        matches = len({tick.match_id for tick in held_out})
        stderr.print(f"Matches held out for the test: {matches} of {len({tick.match_id for tick in ticks})}")
        return learnt, held_out
    learnt, held_out = scoring.hold_out_endings(ticks)
    if not any(tick.label for tick in held_out):
        stderr.print("warning: There are too few labels to hold any out, so the result is not tested.")
        return ticks, []
    stderr.print("warning: No match can be spared, so the end of each label's ticks is the test. That flatters.")
    return learnt, held_out


def _print_before_and_after(before: Ensemble, after: Ensemble, held_out: list[Tick], sessions: int) -> None:
    shapes = [*SHAPES, *(outline.shape() for outline in after.outlines())]
    with stderr.status("Scoring before and after"):
        tests = {"held-out ticks": held_out, **scoring.simulated_tests(shapes, sessions)}
        comparisons = {name: Comparison.on(ticks, before, after) for name, ticks in tests.items() if ticks}
    if comparisons:
        training.print_comparisons(comparisons)


def _distil_and_save(networks: "Networks", out: Path, **distilling: Any) -> None:
    """Distil a student from the networks, and write the model."""
    from squadsense_models.formations import train as trainer

    if isinstance(networks.raster, AlignedRaster):
        with training.progress_bars() as progress:
            student, answered = trainer.distil(networks, progress=progress, **distilling)
        stderr.print(f"The student is sure of {answered:.0%} of held-out poses.")
        if answered < FEW_ANSWERED:
            stderr.print("That makes this model slow to serve. `squadsense formations distil` trains one for longer.")
    else:
        student = None
        stderr.print("A model on the paper's raster has no student, so its networks answer for every pose.")
    with stderr.status("Exporting for ONNX Runtime"):
        networks.save(out, student)
    stderr.print(f"Wrote a model of {', '.join(networks.card.labels)}. Serve it with --model {out}")
