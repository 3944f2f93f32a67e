"""`squadsense formations`: train, adapt and evaluate the formations model.

torch is optional, so the training code is imported only after `start_torch` has checked for it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
import typer

from squadsense.cli import options, training
from squadsense.cli.recordings import stderr
from squadsense.errors import UserError
from squadsense.settings import Settings
from squadsense_models.formations import Ensemble, Tick
from squadsense_models.formations.classifier import Backbone
from squadsense_models.formations.corpus import RECIPES
from squadsense_models.formations.evaluate import (
    Comparison,
    Scores,
    draw_mistakes,
    hold_out,
    predict_labels,
    simulated_tests,
)
from squadsense_models.formations.gamepad import gamepad_sessions
from squadsense_models.formations.raster import AlignedRaster, ArrowRaster
from squadsense_models.formations.shapes import Outline

if TYPE_CHECKING:
    from squadsense_models.formations.networks import Networks

DISTILLING_STEPS = 24_000
FEW_ANSWERED = 0.7
"""A student that answers for less than this share of poses makes its model slow to serve."""

Sessions = Annotated[int, typer.Option(min=0, help="How many simulated sessions to score before and after.")]


def _override(description: str, panel: str = "Changes to the recipe", **limits: Any) -> Any:
    return typer.Option(help=description, rich_help_panel=panel, show_default=False, **limits)


def _augmentation(description: str) -> Any:
    return _override(description, panel="Augmentations")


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
    chosen = _with_overrides(
        base,
        backbones=tuple(map(Backbone, backbone)) if backbone else None,
        pretrained=pretrained,
        raster=_with_overrides(base_raster, pixels=pixels),
        samples=samples or (min(base.samples, steps * (batch_size or base.batch_size)) if steps else None),
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        variety=_with_overrides(
            base.variety, rotation=rotation, spacing=spacing, size=size, noise=noise, sloppiness=sloppiness
        ),
        seed=seed,
    ).with_shapes([*map(Outline.read, shape or ())])
    with training.checkpoint_in(out, resume) as checkpoint:
        with training.progress_bars() as progress:
            networks = trainer.train(chosen, device=target, checkpoint=checkpoint, resume=resume, progress=progress)
        _distil_and_save(networks, out, steps=min(chosen.steps, DISTILLING_STEPS), seed=seed)


@options.with_settings("model", "device", *options.INPUT)
def add_shape(
    shapes: Annotated[list[Path], typer.Argument(help="TOML files, one for each formation.")],
    out: options.OutFolder,
    settings: Settings,
    steps: options.Steps = 600,
    test: options.TestFiles = None,
    sessions: Sessions = 20,
    threads: options.Threads = None,
    seed: options.Seed = 0,
) -> None:
    """Teach a model formations of your own, and show each label's recall before and after."""
    outlines, held_out = tuple(map(Outline.read, shapes)), _read_test_ticks(test, settings)
    target = training.start_torch(settings.device, threads)
    from squadsense_models.formations import train as trainer
    from squadsense_models.formations.networks import Networks

    parent, start_from = Networks.load(settings.model), trainer.warm_start(settings.model)
    before = Ensemble.load(settings.model, target)
    training.make_writable(out)
    with training.progress_bars() as progress:
        networks = trainer.add_shapes(parent, outlines, steps=steps, seed=seed, device=target, progress=progress)
    _distil_and_save(networks, out, steps=3 * steps, seed=seed, start_from=start_from)
    _print_before_and_after(before, out, held_out, sessions)


@options.with_settings("model", "device", *options.INPUT)
def adapt(
    out: options.OutFolder,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE...", help="Recorded ticks, which may have a `label`. Or an archive with marks."),
    ] = None,
    archive: options.Archive = None,
    consistency: Annotated[bool, typer.Option(help="Also learn from the ticks that have no label.")] = True,
    steps: options.Steps = 100,
    test: options.TestFiles = None,
    sessions: Sessions = 20,
    threads: options.Threads = None,
    seed: options.Seed = 0,
    *,
    settings: Settings,
) -> None:
    """Fine-tune a model on your own game's ticks, labelled or not, and show each label's recall before and after.

    Without --test, one in four of the labelled matches is held out for that.
    """
    target = training.start_torch(settings.device, threads)
    from squadsense_models.formations import train as trainer
    from squadsense_models.formations.networks import Networks

    parent, start_from = Networks.load(settings.model), trainer.warm_start(settings.model)
    sources = training.list_sources(files, archive)
    before, ticks = Ensemble.load(settings.model, target), training.read_ticks(sources, settings)
    if all(map(training.is_archive, sources)):
        consistency = False  # the ticks just before a mark may have the very same mistake
    ticks, held_out = (ticks, _read_test_ticks(test, settings)) if test else hold_out(ticks)
    training.make_writable(out)
    with training.progress_bars() as progress:
        networks = trainer.adapt(
            parent, ticks, steps=steps, consistency=consistency, seed=seed, device=target, progress=progress
        )
    poses = networks.card.history[-1]["adapted"]
    stderr.print(f"Learnt from {poses['labelled']:,} labelled poses and {poses['unlabelled']:,} unlabelled.")
    _distil_and_save(networks, out, steps=10 * steps, seed=seed, start_from=start_from, ticks=ticks)
    if not held_out:
        stderr.print("No labelled match could be held out. To see the effect on your own game, give one with --test.")
    _print_before_and_after(before, out, held_out, sessions)


@options.with_settings("model", "device", *options.INPUT)
def distil(
    out: options.OutFolder,
    settings: Settings,
    files: Annotated[list[str] | None, typer.Argument(help="Recorded ticks, for a model that was adapted.")] = None,
    steps: options.Steps = DISTILLING_STEPS,
    threads: options.Threads = None,
    seed: options.Seed = 0,
) -> None:
    """Give a model a new student, the small network that makes it cheap to serve. The ensemble stays as it is."""
    target = training.start_torch(settings.device, threads)
    from squadsense_models.formations.networks import Networks

    networks = Networks.load(settings.model).to(target)
    ticks = training.read_ticks(files, settings) if files else []
    training.make_writable(out)
    _distil_and_save(networks, out, steps=steps, seed=seed, ticks=ticks)


@options.with_settings("model", "device", *options.INPUT)
def evaluate(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE...", help="Ticks, of which some have a `label`. Or an archive with marks."),
    ] = None,
    archive: options.Archive = None,
    sheet: options.Sheet = Path("mistakes.png"),
    as_json: options.AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Score the labels that a game server would have held: recall, confusion, and a sheet of the mistakes."""
    training.check_sheet(sheet)
    ensemble = Ensemble.load(settings.model, settings.device)
    with stderr.status("Labelling"):
        ticks = training.read_ticks(training.list_sources(files, archive), settings)
        predictions = predict_labels(ensemble, ticks)
    if late := len(ticks) - len(predictions):
        stderr.print(f"Left out as late, repeated or mistimed: {late:,} of {len(ticks):,} ticks.")
    if all(prediction.tick.label is None for prediction in predictions):
        raise UserError('No tick has a true label. Add one, such as "label": "wedge", or try `squadsense simulate`.')
    scores = Scores.of(predictions)
    if unknown := sorted(set(scores.ticks) - {*ensemble.labels, "none"}):
        stderr.print(f"The model never answers {', '.join(unknown)}. It knows {', '.join(ensemble.labels)}.")

    if as_json:
        training.print_json({"model_version": ensemble.version, **scores.summary()})
    else:
        training.print_scores(scores, ensemble.labels, "formation")
    stderr.print(f"Mistakes drawn in {sheet}: {draw_mistakes(predictions, sheet)}")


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


def _read_test_ticks(files: Sequence[str] | None, settings: Settings) -> list[Tick]:
    ticks = training.read_ticks(files, settings) if files else []
    if files and all(tick.label is None for tick in ticks):
        raise UserError('No tick of --test has a true label. Add one, such as "label": "wedge".')
    return ticks


def _print_before_and_after(before: Ensemble, out: Path, held_out: list[Tick], sessions: int) -> None:
    """Compare a model with the one in `out`, which is loaded as it will be served, student and all."""
    after = Ensemble.load(out, before.device)
    with stderr.status("Scoring before and after"):
        tests = ({"held-out matches": held_out} if held_out else {}) | simulated_tests(after.card, sessions)
        comparisons = {name: Comparison.on(ticks, before, after) for name, ticks in tests.items()}
    if comparisons:
        training.print_comparisons(comparisons)


def _distil_and_save(networks: "Networks", out: Path, **distilling: Any) -> None:
    """Distil a student from the networks, and write the model."""
    from squadsense_models.formations import train as trainer

    with training.progress_bars() as progress:
        distilled = trainer.distil(networks, progress=progress, **distilling)
    with stderr.status("Exporting for ONNX Runtime"):
        networks.save(out, distilled.student if distilled else None)
    if distilled is None:
        stderr.print("A model on the paper's raster has no student, so its networks answer for every pose.")
    else:
        stderr.print(f"The student answers for {distilled.answered:.0%} of held-out poses, and passes on the rest.")
        if distilled.answered < FEW_ANSWERED:
            stderr.print("That makes this model slow to serve. `squadsense formations distil` trains one for longer.")
    stderr.print(f"Wrote a model of {', '.join(networks.card.labels)}. Serve it with --model {out}")
