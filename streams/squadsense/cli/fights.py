"""`squadsense fights`: fit the forecast of fights to a game's own matches, and score it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated

import typer

from squadsense.cli import options, training
from squadsense.cli.recordings import stderr
from squadsense.errors import UserError
from squadsense.settings import Settings
from squadsense_models.fights.forecast import Forecaster
from squadsense_models.fights.learn import NEAR_M, Examples, Moment, cross_validate, fit, score
from squadsense_models.fights.tracker import Fight
from squadsense_models.records import Combat
from squadsense_models.tactics.classifier import RuleClassifier
from squadsense_models.tactics.model import Battle, Measurement, TacticModel
from squadsense_models.ticks import Tick

Sources = Annotated[list[str], typer.Argument(metavar="ARCHIVE", help="An archive, or files of ticks and combat.")]
Matches = Annotated[int, typer.Option(min=1, help="Read at most this many of an archive's matches, the latest.")]


@options.with_settings(*options.INPUT)
def learn(
    sources: Sources,
    out: options.OutFolder,
    matches: Matches = 200,
    as_json: options.AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Fit the forecast of fights to your game's past matches, with no labels, and keep it if it beats the shipped one.

    Each match is scored by a model that did not learn from it. The lower Brier score wins.
    """
    training.make_writable(out)
    rounds, shipped = read_rounds(sources, matches, settings), Forecaster.load()
    own, theirs = score(rounds, cross_validate(rounds)), score(rounds, [each.log_odds(shipped) for each in rounds])
    is_better = (own["brier"] or 0) < (theirs["brier"] or 0)
    (fit(rounds) if is_better else shipped).save(out)
    kept = "learned" if is_better else "shipped"
    _print_scores(rounds, {"learned": own, "shipped": theirs}, as_json, kept=kept)
    stderr.print(f"Wrote the {kept} model, which did better. Serve it with --fights-model {out}")


@options.with_settings("fights_model", *options.INPUT)
def evaluate(sources: Sources, matches: Matches = 200, as_json: options.AsJson = False, *, settings: Settings) -> None:
    """Score the forecast of fights by what happened next, beside range alone."""
    model = Forecaster.load(settings.fights_model)
    if not (rounds := read_rounds(sources, matches, settings)):
        raise UserError("No two enemy squads were ever in reach of each other. Each tick needs its `team`.")
    scores = {"model": score(rounds, [each.log_odds(model) for each in rounds])}
    _print_scores(rounds, scores, as_json, model_version=model.version)


def read_rounds(sources: list[str], most_matches: int, settings: Settings) -> list[Examples]:
    with stderr.status("Replaying the matches"):
        plays = ((source, play) for source in sources for play in training.read_play(source, settings, most_matches))
        return [examples for source, play in plays for examples in collect_examples(source, play)]


def collect_examples(source: str, events: Iterable[Tick | Combat]) -> list[Examples]:
    """Put events through the same model as live ones, and keep what each of its forecasts saw."""
    model = TacticModel(RuleClassifier())
    moments, fights = defaultdict[Battle, list[Moment]](list), defaultdict[Battle, list[Fight]](list)

    def keep(seen: Measurement) -> None:
        if len(seen.contacts):
            moments[seen.battle].append((seen.second, seen.battle.state.fights.scale, seen.contacts))

    model.on_measured = keep
    model.add_events(events)
    model.end_all()
    for battle, news in model.news:
        fights[battle] += [news] if isinstance(news, Fight) and news.phase == "ended" else []
    # Two recordings may well use the same match id.
    return [Examples.of(f"{source}:{battle.match_id}", seen, fights[battle]) for battle, seen in moments.items()]


def _print_scores(
    rounds: list[Examples], scores: Mapping[str, dict[str, float | None]], as_json: bool, **facts: str
) -> None:
    scores = {**scores, "range_alone": score(rounds)}
    matches, fights = len({each.match_id for each in rounds}), sum(each.fights for each in rounds)
    if as_json:
        training.print_json({"matches": matches, "fights": fights, **facts, **scores})
        return
    lines = [
        [name.replace("_", " "), *(training.format_score(each[name]).removesuffix(".000") for each in scores.values())]
        for name in scores["range_alone"]
    ]
    training.print_table(["", *(name.replace("_", " ") for name in scores)], lines)
    typer.echo(f"{fights:,} fights with a kill in {matches:,} matches. Range alone warns within {NEAR_M} m.")
