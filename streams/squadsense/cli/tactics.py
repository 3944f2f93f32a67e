"""`squadsense tactics`: train, adapt and evaluate the tactics model.

torch is optional, so the training code is imported only after `start_torch` has checked for it.
"""

from pathlib import Path
from typing import Annotated

import typer

from squadsense.cli import options, training
from squadsense.cli.recordings import stderr
from squadsense.errors import UserError
from squadsense.settings import Settings
from squadsense_models.formations import Tick
from squadsense_models.formations.evaluate import Comparison, hold_out
from squadsense_models.tactics.classifier import RuleClassifier, TacticClassifier, save_model
from squadsense_models.tactics.evaluate import draw_mistakes, episode_recall, headline, predict_episodes, score_ticks
from squadsense_models.tactics.labels import LABELS
from squadsense_models.tactics.simulate import simulate_fight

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


@options.with_settings("device")
def train(
    out: options.OutFolder,
    settings: Settings,
    fights: Annotated[
        int | None, typer.Option(min=1, help="Fights to simulate.", show_default="a third of --steps")
    ] = None,
    steps: options.Steps = 30_000,
    resume: options.Resume = False,
    threads: options.Threads = None,
    seed: options.Seed = 0,
) -> None:
    """Train a model from the start on simulated fights. With no changes, this makes the shipped one."""
    target = training.start_torch(settings.device, threads)
    from squadsense_models.tactics import train as trainer

    recipe = trainer.Recipe(fights=fights or max(steps // 3, 10), steps=steps, seed=seed)
    with training.checkpoint_in(out, resume) as checkpoint, training.progress_bars() as progress:
        save_model(out, *trainer.train(recipe, device=target, checkpoint=checkpoint, resume=resume, progress=progress))
    stderr.print(f"Wrote a model of tactics. Serve it with --tactics-model {out}")


@options.with_settings("device", *options.INPUT, tactics_model=Model)
def adapt(
    out: options.OutFolder,
    files: Sources = None,
    archive: options.Archive = None,
    *,
    settings: Settings,
    steps: options.Steps = 400,
    test: options.TestFiles = None,
    fights: Annotated[int, typer.Option(min=0, help="How many simulated fights to score before and after.")] = 200,
    threads: options.Threads = None,
    seed: options.Seed = 0,
) -> None:
    """Fine-tune a model on your own game's labelled fights, and show each tactic's recall before and after.

    Without --test, one in four of the labelled matches is held out for that.
    """
    target = training.start_torch(settings.device, threads)
    from squadsense_models.tactics import train as trainer

    before = TacticClassifier.load(settings.tactics_model)
    recording = _read_labelled(training.list_sources(files, archive), settings)
    recording, held_out = (recording, _read_labelled(test, settings)) if test else hold_out(recording, "tactic")
    training.make_writable(out)
    with training.progress_bars() as progress:
        save_model(out, *trainer.adapt(before, recording, steps=steps, seed=seed, device=target, progress=progress))
    stderr.print(f"Wrote a model of tactics. Serve it with --tactics-model {out}")
    with stderr.status("Scoring before and after"):
        models = before, TacticClassifier.load(out)
        simulated = [event for n in range(fights) for event in simulate_fight(str(n), n)]
        tests = {name: events for name, events in (("held-out matches", held_out), ("simulator", simulated)) if events}
        recalls = {name: [score_ticks(predict_episodes(each, tests[name])).recall for each in models] for name in tests}
    if recalls:
        training.print_comparisons({name: Comparison(*pair) for name, pair in recalls.items()})


@options.with_settings("device", *options.INPUT, tactics_model=Model)
def evaluate(
    files: Sources = None,
    archive: options.Archive = None,
    *,
    settings: Settings,
    sheet: options.Sheet = Path("mistakes.png"),
    as_json: options.AsJson = False,
) -> None:
    """Score the tactics that a game server would have held, beside plain rules, and draw a sheet of the mistakes."""
    training.check_sheet(sheet)
    network, rules = TacticClassifier.load(settings.tactics_model), RuleClassifier()
    with stderr.status("Labelling"):
        recording = _read_labelled(training.list_sources(files, archive), settings)
        episodes = predict_episodes(network, recording)
        scores, ours, theirs = score_ticks(episodes), headline(episodes), headline(predict_episodes(rules, recording))
    if as_json:
        details = {"episode_recall": episode_recall(episodes), **scores.summary()}
        training.print_json({"model_version": network.version, **ours, **details, "rules": theirs})
    else:
        training.print_scores(scores, LABELS, "tactic")
        lines = [(name.replace("_", " "), *map(training.format_score, (ours[name], theirs[name]))) for name in ours]
        training.print_table(["", "this model", "plain rules"], lines)
    stderr.print(f"Mistakes drawn in {sheet}: {draw_mistakes(episodes, recording, sheet)}")


def _read_labelled(sources: list[str], settings: Settings) -> training.Recording:
    recording = training.read_recording(sources, settings, "tactic")
    labels = {event.tactic for event in recording if isinstance(event, Tick)} - {None}
    if not labels:
        raise UserError('No tick has a true tactic. Add one, such as "tactic": "flank", or try `simulate --fights 20`.')
    if unknown := ", ".join(sorted(map(str, labels - set(LABELS)))):
        raise UserError(f"There is no tactic {unknown}. They are {', '.join(LABELS)}.")
    return recording
