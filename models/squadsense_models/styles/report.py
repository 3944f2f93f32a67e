"""A model as an analyst takes it away: one self-contained HTML page with SVG charts, or CSV files."""

import csv
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields
from itertools import pairwise
from pathlib import Path
from statistics import median

import jinja2

from squadsense_models.styles.analysis import Comparison, PlayerStyle, list_moves
from squadsense_models.styles.features import decode_rows
from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.naming import format_amount, format_gain, format_time
from squadsense_models.styles.win_rates import WinRate

__all__ = ["render_page", "write_population", "write_tables"]

_MEMBERS_LISTED = 30


def render_page(model: StyleModel, players: Sequence[str] = (), comparison: Comparison | None = None) -> str:
    """Return an HTML page on a model's styles, archetypes and population. It needs no other file.

    Args:
        model: The model to report on.
        players: Ids of players who are each to have a section of their own.
        comparison: How the global weights moved. By default, `model.compare()`.

    Raises:
        ValueError: The model has no style yet.

    >>> from squadsense_models.styles import simulate_results
    >>> model = StyleModel()
    >>> _ = model.learn_many(simulate_results(players=10, results=100).results)
    >>> "<svg" in render_page(model, players=["p0"])
    True
    """
    if not (styles := model.styles()):
        raise ValueError(
            f"there are no styles yet: it takes 32 results that score over {model.config.min_score:g} and last over "
            f"{model.config.min_duration_s:g} s. The settings are styles.min_score and styles.min_duration_s"
        )
    comparison, ids = comparison or model.compare(), sorted(model.players)
    profiles, members = dict(zip(ids, model.profiles(ids), strict=True)), defaultdict[str, list[str]](list)
    for player_id, profile in sorted(profiles.items(), key=lambda item: -item[1].matches):
        for group in filter(None, (profile.style_id, profile.archetype_id)):
            members[group].append(player_id)
    listed = {player_id for group in members.values() for player_id in group[:_MEMBERS_LISTED]}
    return _load_template().render(
        model=model,
        styles=styles,
        profiles=profiles,
        members=members,
        members_listed=_MEMBERS_LISTED,
        anchors={player_id: f"player-{n}" for n, player_id in enumerate(sorted(listed))},
        comparison=comparison,
        paths=_trace_moves(model, comparison),
        moves=_count_style_changes(profiles.values()),
        examples={s.style_id: _choose_typical(model, members[s.style_id]) for s in styles if s.size},
        chosen=players,
    )


def _trace_moves(model: StyleModel, comparison: Comparison | None) -> dict[tuple[str, str], list[tuple[float, float]]]:
    """Return by kind and name how far each choice had moved by each time, so that its path ends in its `change`."""
    paths = defaultdict[tuple[str, str], list[tuple[float, float]]](list)
    if comparison and not isinstance(comparison.before, str):
        points = [point for point in model.catalogue.trend if comparison.before <= point.ts <= float(comparison.after)]
        for n, point in enumerate(points):
            for move in list_moves(points[0], point, model.catalogue.vocabulary):
                paths[move.kind, move.name].append((n / max(len(points) - 1, 1), move.change))
    return paths


def _choose_typical(model: StyleModel, members: list[str]) -> str:
    """Return the member whose level is nearest the median of all, from the half who have played most and come first."""
    levels = [float(decode_rows(model.players[id_].window, model.catalogue.scales).residual.mean()) for id_ in members]
    middle = median(levels)
    return members[min(range((len(members) + 1) // 2), key=lambda j: abs(levels[j] - middle))]


def _count_style_changes(profiles: Iterable[PlayerStyle]) -> list[tuple[tuple[str | None, str | None], int]]:
    """Count the players' moves from one settled stage to the next, by the styles' names. The commonest come first."""
    steps = (step for profile in profiles for step in pairwise(profile.progression))
    return Counter((old.style_name, new.style_name) for old, new in steps if new.settled).most_common()


def _load_template() -> jinja2.Template:
    loader = jinja2.PackageLoader("squadsense_models.styles", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "count": "{:,}".format,
        "share": "{:.0%}".format,
        "gain": format_gain,
        "amount": format_amount,
        "rate": "{:.1%}".format,
        "exp": math.exp,
        "zip": zip,
        "largest_first": lambda weights: sorted(weights, key=lambda each: -abs(each.weight)),
        "moment": format_time,
    }
    return environment.get_template("report.html")


def write_tables(model: StyleModel, folder: str | Path) -> list[Path]:
    """Write every player's profile as `players.csv`, and the styles' weights as `centres.csv`. Returns their paths.

    Args:
        model: The model to report on.
        folder: Where to write. It is made if need be.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     [path.name for path in write_tables(StyleModel(), folder)]
    ['players.csv', 'centres.csv']
    """
    styles = model.styles()
    ids = [style.style_id for style in styles]
    first = ["matches", "style_id", "style_name", "probability", "sticky", "hybrid"]
    last = ["archetype_id", "archetype_name", "archetype_probability", "name"]
    players, player_ids = [], sorted(model.players)
    for player_id, profile in zip(player_ids, map(vars, model.profiles(player_ids)), strict=True):
        memberships = (profile["memberships"].get(style_id, 0.0) for style_id in ids)
        players.append([player_id, *map(profile.get, first), *memberships, *map(profile.get, last)])
    centres = ([s.style_id, s.name, s.size, *astuple(weight)] for s in styles for weight in s.weights)
    return [
        _write_csv(folder, "players", ["player_id", *first, *ids, *last], players),
        _write_csv(folder, "centres", ["style_id", "style_name", "size", "kind", "feature", "weight"], centres),
    ]


def write_population(model: StyleModel, folder: str | Path, comparison: Comparison | None = None) -> list[Path]:
    """Write the archetypes, the global weights, how those moved, and any win rates as CSV. Returns the paths.

    Args:
        model: The model to report on.
        folder: Where to write. It is made if need be.
        comparison: How the global weights moved. By default, `model.compare()`.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     [path.name for path in write_population(StyleModel(), folder)]
    ['archetypes.csv', 'population.csv', 'moves.csv']
    """
    archetypes = ([each.archetype_id, each.name, each.size, each.description] for each in model.archetypes())
    effects = ([*astuple(effect), round(math.exp(effect.effect), 4)] for effect in model.population())
    moves = []
    if change := comparison or model.compare():
        moves = [[change.before, change.after, *astuple(m), round(math.exp(m.change), 4)] for m in change.moves]
    move_columns = ["before", "after", "kind", "feature", "change", "low", "high", "clear", "factor"]
    rates, rate_columns = list(map(astuple, model.win_rates())), [field.name for field in fields(WinRate)]
    return [
        _write_csv(folder, "archetypes", ["archetype_id", "archetype_name", "size", "description"], archetypes),
        _write_csv(folder, "population", ["kind", "feature", "weight", "low", "high", "usage", "factor"], effects),
        _write_csv(folder, "moves", move_columns, moves),
        *([_write_csv(folder, "win_rates", rate_columns, rates)] if rates else []),
    ]


def _write_csv(folder: str | Path, name: str, columns: list[str], rows: Iterable[Sequence[object]]) -> Path:
    path = Path(folder, f"{name}.csv")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows(map(_escape_formula, row) for row in [columns, *rows])
    return path


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@")))
    return f"'{cell}" if risky else cell
