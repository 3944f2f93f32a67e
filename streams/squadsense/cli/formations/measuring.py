"""The commands that score models on labelled ticks."""

from pathlib import Path
from typing import Annotated

import typer

from squadsense.cli import options
from squadsense.cli.play import read_ticks
from squadsense.cli.recordings import stderr
from squadsense.cli.score_tables import figure, print_json, print_scores, print_table
from squadsense.cli.workbench import (
    AsJson,
    Seed,
    Sheet,
    Steps,
    Threads,
    check_sheet,
    progress_bars,
    sources_of,
    start_torch,
)
from squadsense.errors import UserError
from squadsense.settings import load_settings
from squadsense_models.formations import Ensemble
from squadsense_models.formations.evaluate import Scores, judge


@options.reads_input
def evaluate(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE...", help="Ticks, of which some have a `label`. Or an archive with marks."),
    ] = None,
    archive: options.Archive = None,
    model: options.Model = None,
    sheet: Sheet = Path("mistakes.png"),
    device: options.OnDevice = None,
    as_json: AsJson = False,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Score the labels that a game server would have held: recall, confusion, and a sheet of the mistakes."""
    from squadsense_models.formations.evaluate import draw_mistakes

    check_sheet(sheet)
    settings = load_settings(config, model=model, device=device, **reading)
    ensemble = Ensemble.load(settings.model, settings.device)
    with stderr.status("Labelling"):
        ticks = read_ticks(sources_of(files, archive), settings)
        predictions = judge(ensemble, ticks)
    if late := len(ticks) - len(predictions):
        stderr.print(f"Left out as late, repeated or mistimed: {late:,} of {len(ticks):,} ticks.")
    if all(prediction.tick.label is None for prediction in predictions):
        raise UserError('No tick has a true label. Add one, such as "label": "wedge", or try `squadsense simulate`.')
    scores = Scores.of(predictions)
    if unknown := sorted(set(scores.ticks) - {*ensemble.labels, "none"}):
        stderr.print(f"The model never answers {', '.join(unknown)}. It knows {', '.join(ensemble.labels)}.")

    if as_json:
        print_json({"model_version": ensemble.version, **scores.summary()})
    else:
        print_scores(scores, ensemble.labels, "formation")
    stderr.print(f"Mistakes drawn in {sheet}: {draw_mistakes(predictions, sheet)}")


@options.reads_input
def ablate(
    files: Annotated[list[Path] | None, typer.Argument(help="Labelled ticks. Each file is one more test set.")] = None,
    steps: Steps = 600,
    sessions: Annotated[int, typer.Option(min=0, help="Sessions of simulated gamepad players to test on.")] = 20,
    device: options.OnDevice = None,
    threads: Threads = None,
    seed: Seed = 0,
    as_json: AsJson = False,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Rebuild the paper's two tables with small networks: augmentations one by one, and ensembles."""
    settings = load_settings(config, device=device, **reading)
    target = start_torch(settings.device, threads)
    from squadsense_models.formations import train as ablation
    from squadsense_models.formations.gamepad import gamepad_sessions

    if not sessions and not files:
        raise UserError("There is nothing to test on. Give a file of labelled ticks, or --sessions above 0.")
    tests = {"gamepad": list(gamepad_sessions(sessions, seed))} if sessions else {}
    for file in files or ():
        name = file.name.partition(".")[0]
        tests[str(file) if name in tests else name] = read_ticks([str(file)], settings)
    with progress_bars() as progress:
        rows = list(ablation.ablate(tests, steps=steps, seed=seed, device=target, progress=progress))
    if as_json:
        print_json({"steps": steps, "seed": seed, "rows": [row._asdict() for row in rows]})
        return
    for title in (ablation.AUGMENTATIONS, ablation.ARCHITECTURES):
        lines = [(r.name, *map(figure, (*r.recall.values(), r.paper))) for r in rows if r.table == title]
        print_table([title.capitalize(), *tests, "paper"], lines)
    typer.echo("Mean recall over the five formations. The paper's figure is accuracy on its own, different, test set.")
