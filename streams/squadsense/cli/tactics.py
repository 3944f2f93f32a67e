"""`squadsense tactics ...`: make a tactics model, and measure one."""

from pathlib import Path
from typing import Annotated

import typer

from squadsense.cli import options
from squadsense.cli.recordings import stderr
from squadsense.cli.training import (
    AsJson,
    Out,
    Play,
    Resume,
    Seed,
    Sheet,
    Steps,
    Test,
    Threads,
    check_sheet,
    checkpoint_in,
    figure,
    make_writable,
    print_comparisons,
    print_json,
    print_scores,
    print_table,
    progress_bars,
    read_play,
    sources_of,
    start_torch,
)
from squadsense.errors import UserError
from squadsense.settings import load_settings
from squadsense_models.formations import Tick
from squadsense_models.formations.evaluate import Comparison, hold_out
from squadsense_models.tactics.classifier import Classifier, RuleClassifier, TacticClassifier, save_model
from squadsense_models.tactics.evaluate import TacticScores, judge
from squadsense_models.tactics.labels import LABELS

app = typer.Typer(help="Train, adapt and evaluate the tactics model.", no_args_is_help=True)

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILE...", help="Ticks, of which some have a `tactic`, and combat. Or an archive with marks."
    ),
]
Model = Annotated[
    Path | None,
    typer.Option("--model", "--tactics-model", help="A folder from `tactics train` or `adapt`, not the shipped one."),
]


@app.command()
def train(
    out: Out,
    fights: Annotated[
        int | None, typer.Option(min=1, help="Fights to simulate.", show_default="a third of --steps")
    ] = None,
    steps: Steps = 30_000,
    resume: Resume = False,
    device: options.OnDevice = None,
    threads: Threads = None,
    seed: Seed = 0,
    config: options.Config = None,
) -> None:
    """Train a model from the start on simulated fights. With no changes, this makes the shipped one."""
    target = start_torch(load_settings(config, device=device).device, threads)
    from squadsense_models.tactics import train as training

    recipe = training.Recipe(fights=fights or max(steps // 3, 10), steps=steps, seed=seed)
    with checkpoint_in(out, resume) as checkpoint, progress_bars() as progress:
        save_model(out, *training.train(recipe, device=target, checkpoint=checkpoint, resume=resume, progress=progress))
    stderr.print(f"Wrote a model of tactics. Serve it with --tactics-model {out}")


@app.command()
@options.reads_input
def adapt(
    out: Out,
    files: Sources = None,
    archive: options.Archive = None,
    model: Model = None,
    steps: Steps = 400,
    test: Test = None,
    fights: Annotated[int, typer.Option(min=0, help="How many simulated fights to score before and after.")] = 200,
    device: options.OnDevice = None,
    threads: Threads = None,
    seed: Seed = 0,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Fine-tune a model on your own game's labelled fights, and show each tactic's recall before and after.

    Without --test, one in four of the labelled matches is held out for that.
    """
    settings = load_settings(config, tactics_model=model, device=device, **reading)
    target = start_torch(settings.device, threads)
    from squadsense_models.tactics import train as training
    from squadsense_models.tactics.simulate import simulate_fight

    before = TacticClassifier.load(settings.tactics_model, target)
    play = _labelled(read_play(sources_of(files, archive), settings, "tactic"))
    play, held_out = (play, _labelled(read_play(test, settings, "tactic"))) if test else hold_out(play, "tactic")
    make_writable(out)
    with progress_bars() as progress:
        save_model(out, *training.adapt(before, play, steps=steps, seed=seed, device=target, progress=progress))
    stderr.print(f"Wrote a model of tactics. Serve it with --tactics-model {out}")
    with stderr.status("Scoring before and after"):
        models = before, TacticClassifier.load(out, target)
        simulated = [event for n in range(fights) for event in simulate_fight(str(n), n)]
        tests = {name: events for name, events in (("held-out matches", held_out), ("simulator", simulated)) if events}
        recalls = {name: [_scores(each, events).ticks.recall for each in models] for name, events in tests.items()}
    if recalls:
        print_comparisons({name: Comparison(*pair) for name, pair in recalls.items()})


@app.command()
@options.reads_input
def evaluate(
    files: Sources = None,
    archive: options.Archive = None,
    model: Model = None,
    sheet: Sheet = Path("mistakes.png"),
    device: options.OnDevice = None,
    as_json: AsJson = False,
    config: options.Config = None,
    *,
    reading: options.Reading,
) -> None:
    """Score the tactics that a game server would have held, beside plain rules, and draw a sheet of the mistakes."""
    from squadsense_models.tactics.sheet import draw_sheet, mistakes

    check_sheet(sheet)
    settings = load_settings(config, tactics_model=model, device=device, **reading)
    network = TacticClassifier.load(settings.tactics_model, settings.device)
    with stderr.status("Labelling"):
        play = _labelled(read_play(sources_of(files, archive), settings, "tactic"))
        squads = judge(network, play)
        scores, rules = TacticScores.of(squads), _scores(RuleClassifier(), play)
    if as_json:
        print_json({"model_version": network.version, **scores.summary(), "rules": rules.headline()})
    else:
        print_scores(scores.ticks, LABELS, "tactic")
        ours, theirs = scores.headline(), rules.headline()
        lines = [(name.replace("_", " "), figure(ours[name]), figure(theirs[name])) for name in ours]
        print_table(["", "this model", "plain rules"], lines)
    draw_sheet(wrong := mistakes(squads), play, sheet)
    stderr.print(f"Mistakes drawn in {sheet}: {len(wrong)}")


def _labelled(play: Play) -> Play:
    labels = {event.tactic for event in play if isinstance(event, Tick)} - {None}
    if not labels:
        raise UserError('No tick has a true tactic. Add one, such as "tactic": "flank", or try `simulate --fights 20`.')
    if unknown := ", ".join(sorted(map(str, labels - set(LABELS)))):
        raise UserError(f"There is no tactic {unknown}. They are {', '.join(LABELS)}.")
    return play


def _scores(recogniser: Classifier, play: Play) -> TacticScores:
    return TacticScores.of(judge(recogniser, play))
