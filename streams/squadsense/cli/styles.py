"""`squadsense styles`: find play styles in recorded results, and report on them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Column, Table
from threadpoolctl import threadpool_limits

from squadsense.cli import options
from squadsense.cli.recordings import Rejections, read_batches, show_progress, stderr, stdout
from squadsense.errors import UserError
from squadsense.settings import Settings, load_settings
from squadsense.store.connection import explain_redis_errors
from squadsense.store.players import load_styles
from squadsense_models.styles import Comparison, MatchResult, StyleConfig, StyleModel
from squadsense_models.styles.paper import PaperFit, fit_paper, warm_start
from squadsense_models.styles.paper import compare as compare_results
from squadsense_models.styles.report import render_page, write_population, write_tables

CLUSTERS_SHOWN = 12


@options.with_settings(*options.INPUT)
def fit(
    files: options.Files,
    save: Annotated[
        Path | None, typer.Option(help="Write a snapshot for `state import` or `replay --warm-start` to begin from.")
    ] = None,
    ridge: Annotated[float, typer.Option(help="Holds each player's weights towards zero, as so many matches.")] = 10.0,
    *,
    settings: Settings,
) -> None:
    """Cluster players with the batch method of Normoyle and Jensen (2015), and print its hold-out table."""
    _check_writable(save)
    with threadpool_limits(1):
        results = list(_read_results(files, settings, "Reading"))
        with stderr.status("Fitting"), _explained("Cannot fit"):
            fitted = fit_paper(results, settings.styles, ridge=ridge)
        _print_fit(fitted)
        if save:
            with stderr.status("Merging the clusters into live styles"):
                model = warm_start(fitted)
            model.save(save)
            stderr.print(f"Wrote {len(model.players):,} players to {save}. Live styles: {model.health().styles}.")


@options.with_flags("redis", "prefix", *options.INPUT)
def report(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Results to learn from, as `replay` would.")
    ] = None,
    out: options.OutPage = Path("styles.html"),
    csv: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write the players, styles, archetypes and weights here.")
    ] = None,
    player: Annotated[list[str] | None, typer.Option(help="Add a section on this player. Repeat it for more.")] = None,
    snapshot: Annotated[
        Path | None, typer.Option(help="Begin from the styles of `styles fit --save` or `state export`.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="Show how the global weights moved from then.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="And up to then, instead of now.")] = None,
    compare: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD[=A,B]", help="Or between two values of a field in the files, such as patch=1.4,1.5."
        ),
    ] = None,
    *,
    flags: dict[str, Any],
) -> None:
    """Write one self-contained HTML page on the styles in files, in a snapshot, or live in Redis."""
    settings = load_settings(**flags)
    if flags.get("redis") and (files or snapshot):
        raise UserError("Give either --redis, or files and --snapshot, not both.")
    if not (files or snapshot or settings.given("redis")):
        raise UserError("Name some files of results, a --snapshot, or the live system's --redis URL.")
    if compare and (since or until or not files):
        raise UserError("--compare needs files of results, and cannot go with --since or --until.")
    _check_writable(out)
    times = _parse_time("--since", since), _parse_time("--until", until)
    with threadpool_limits(1):
        results: Iterable[MatchResult] = _read_results(files, settings, "Learning") if files else ()
        results = list(results) if compare else results  # a comparison reads them a second time
        with explain_redis_errors():
            model = _learn(results, snapshot, settings) if files or snapshot else load_styles(settings)
        comparison = _compare_by_field(results, compare, model.config) if compare else model.compare(*times)
    if (since or until) and not comparison:
        raise UserError(model.explain_no_comparison())
    for warning in model.warnings():
        stderr.print(f"warning: {warning}")
    if unknown := [player_id for player_id in player or () if player_id not in model.players]:
        raise UserError(f"No counted result has the player id {unknown[0]!r}.")
    with stderr.status("Drawing"), _explained("Nothing to report"):
        page = render_page(model, player or (), comparison)
    out.write_text(page, encoding="utf-8", errors="replace")
    written = [out, *write_tables(model, csv), *write_population(model, csv, comparison)] if csv else [out]
    stderr.print(f"Wrote {', '.join(map(str, written))}.")


def _learn(results: Iterable[MatchResult], snapshot: Path | None, settings: Settings) -> StyleModel:
    config = settings.styles if settings.given("styles") else None  # a snapshot carries its own
    model, stream = StyleModel.load(snapshot, config) if snapshot else StyleModel(config), iter(results)
    while model.learn_many(islice(stream, 1000)):
        pass
    return model


def _parse_time(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        return float(text)
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise UserError(f"{flag} must be a date such as 2025-03-01, or a value of ts, not {text!r}.") from None


def _compare_by_field(results: Iterable[MatchResult], request: str, config: StyleConfig) -> Comparison:
    field, _, values = request.partition("=")
    before, _, after = values.partition(",")
    with _explained("Cannot compare"):
        return compare_results(results, field, (before, after) if values else None, config)


def _read_results(files: Sequence[Path], settings: Settings, title: str) -> Iterator[MatchResult]:
    """Yield the match results in these files. Ticks are skipped, and what cannot be read is counted."""
    found, rejections, batches = 0, Rejections(), read_batches(files, settings.reader())
    with show_progress(title) as advance:
        for batch in batches:
            results = [event for event in rejections.drop_faults(batch) if isinstance(event, MatchResult)]
            found += len(results)
            yield from results
            advance(len(batch))
    if not found:
        hint = rejections.first[0] if rejections.count else "A result is an event with a score."
        raise UserError(f"There are no match results in these files. {hint}")
    if rejections.count:
        stderr.print(f"Rejected: {rejections.count:,}, first at {rejections.first[0]}")


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Turn a model's refusal into a message that begins with these words."""
    try:
        yield
    except ValueError as error:
        raise UserError(f"{failure}: {error}.") from None


def _check_writable(path: Path | None) -> None:
    """Refuse a path that cannot be written now, and not after the long work."""
    if path and path.is_dir():
        raise UserError(f"{path} is a folder; name a file to write.")
    if path and not path.parent.is_dir():
        raise UserError(f"Cannot write {path}: there is no folder {path.parent}.")


def _print_fit(fitted: PaperFit) -> None:
    members, clustering = list(fitted.members.values()), fitted.clustering
    sticky, hybrid = sum(member.sticky for member in members), sum(member.hybrid for member in members)
    stdout.print(
        f"Results: {len(fitted.season.y):,}. Players: {len(members):,}. Features: {len(fitted.global_weights)}.\n"
        f"Clusters: {clustering.initial_clusters} from k-means, {len(fitted.clusters)} after ten passes.\n"
        f"In-sample RMSE: {clustering.rmse[0]:.3f}, then {clustering.rmse[-1]:.3f}.\n"
        f"Sticky: {sticky / len(members):.0%}. Hybrid: {hybrid / len(members):.0%}. "
        f"Clusters visited by a player: {sum(member.visited for member in members) / len(members):.1f} on average.\n"
    )

    table = _new_table("Model", "Hold-out RMSE", "Better than the mean", "Parameters")
    for row in fitted.held_out:
        gain = 1 - row.rmse / fitted.held_out[0].rmse if fitted.held_out[0].rmse else 0
        table.add_row(row.model, f"{row.rmse:.3f}", f"{gain:.0%}", f"{row.parameters:,}")
    stdout.print(table if fitted.held_out else "No hold-out table: no player has five matches.")

    table = _new_table("Cluster", "Players", "Share")
    shown, rest = fitted.clusters[:CLUSTERS_SHOWN], fitted.clusters[CLUSTERS_SHOWN:]
    sizes = [("".join(filter(str.isprintable, cluster.name)), cluster.size) for cluster in shown]
    for name, size in sizes + [(f"{len(rest)} smaller", sum(cluster.size for cluster in rest))] * bool(rest):
        table.add_row(name, f"{size:,}", f"{size / len(members):.0%}")
    stdout.print()
    stdout.print(table)
    stdout.print(
        "\nThis method always finds many clusters. Believe them only if `clustered` forecasts about as well as `full`; "
        "`styles report` shows those that the evidence bears out."
    )


def _new_table(subject: str, *figures: str) -> Table:
    return Table(subject, *(Column(heading, justify="right") for heading in figures), box=None, pad_edge=False)
