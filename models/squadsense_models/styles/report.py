"""A model as an analyst takes it away: one self-contained HTML page with SVG charts, or CSV files."""

import csv
import io
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from datetime import UTC, datetime
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from squadsense_models.styles.analysis import Box, Comparison, Effect, PlayerStyle, Weight
from squadsense_models.styles.catalogue import StyleChange
from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.naming import format_gain

__all__ = ["render_page", "write_population", "write_tables"]

_MOVES_SHOWN = 8
_CHANGES_DRAWN = 80
_LINES_DRAWN = 6
_MEMBERS_LISTED = 30
_COLUMNS_DRAWN = 70

# The paper's colours for the kinds of feature, toned down. Each group is also labelled.
_COLOURS = {
    "intercept": "#7b52ab", "rank": "#d1495b", "overall": "#d1495b",
    "role": "#3c9a5f", "mode": "#1fa2b3", "map": "#3566c4"
}  # fmt: skip
_EXTRA, _INK, _FAINT, _LIVING = "#c98a1b", "#1d2433", "#aab2c0", "#3566c4"
_WIDTH = 11.0
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "styles",
    "text.parse_math": False,
    "font.size": 8.5,
    "text.color": _INK,
    "axes.edgecolor": _FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
}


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
    if not model.styles():
        raise ValueError("there are no styles yet: the first is born after 32 counted results")
    outcome, comparison = model.config.outcome, comparison or model.compare()
    profiles = {player_id: model.profile(player_id) for player_id in sorted(model.players)}
    members = _group_members(profiles)
    styles = sorted(model.styles(), key=lambda style: -len(members[style.style_id]))
    archetypes = sorted(model.archetypes(), key=lambda archetype: -len(members[archetype.archetype_id]))

    def describe_player(player_id: str) -> dict[str, object]:
        profile, coaching = profiles[player_id], model.coach(player_id)
        boxes = _render_svg(3.0, _draw_boxes, model.box_plots(player_id), outcome)
        return {"player_id": player_id, "profile": profile, "boxes": boxes, "coaching": coaching}

    def sizes(names: dict[str, str]) -> Markup:
        counts = [(name, len(members[id_])) for id_, name in names.items()]
        counts.append(("None yet", len(profiles) - sum(count for _, count in counts)))
        return _render_svg(0.6 + 0.26 * len(counts), _draw_sizes, counts)

    limit = 1.08 * max(0.1, *(abs(weight.weight) for style in styles for weight in style.weights))
    history, effects, lines = model.history()[-_CHANGES_DRAWN:], model.population(), _trends_of_moves(model, comparison)
    births, now = sum(change.kind == "birth" for change in history), max(model.catalogue.ts, history[-1].ts)
    listed = {player_id for ids in members.values() for player_id in ids[:_MEMBERS_LISTED]}
    return _load_template().render(
        outcome=outcome,
        health=model.health(),
        warnings=model.warnings(),
        profiles=profiles,
        members=members,
        members_listed=_MEMBERS_LISTED,
        anchors={player_id: f"player-{n}" for n, player_id in enumerate(sorted(listed))},
        names=model.catalogue.names,
        style_sizes=sizes({style.style_id: style.name for style in styles}),
        archetype_sizes=sizes({archetype.archetype_id: archetype.name for archetype in archetypes}),
        archetypes=archetypes,
        effects={effect.kind: effect for effect in effects},
        effect_bars=_render_svg(3.0, _draw_effects, [each for each in effects if each.kind != "intercept"], outcome),
        comparison=comparison,
        trend_lines=lines and _render_svg(2.8, _draw_trends, lines, outcome),
        lifelines=_render_svg(0.6 + 0.24 * births, _draw_lifelines, history, now),
        moves=_count_style_changes(model, profiles).most_common(_MOVES_SHOWN),
        styles=styles,
        bars={style.style_id: _render_svg(2.7, _draw_weights, style.weights, limit, outcome) for style in styles},
        examples={id_: describe_player(player_id) for id_, player_id in _choose_examples(profiles).items() if id_},
        chosen=[describe_player(player_id) for player_id in players],
    )


def _group_members(profiles: dict[str, PlayerStyle]) -> defaultdict[str, list[str]]:
    """Return the players of each style and archetype by its id, with those who have played most first."""
    members = defaultdict(list)
    for player_id, profile in sorted(profiles.items(), key=lambda item: -item[1].matches):
        for group in filter(None, (profile.style_id, profile.archetype_id)):
            members[group].append(player_id)
    return members


def _trends_of_moves(model: StyleModel, comparison: Comparison | None) -> dict[str, tuple[list[float], list[float]]]:
    """Return the times and effects of each choice that clearly moved, once the fit had something to go on."""
    catalogue, lines = model.catalogue, {}
    moved = [move for move in (comparison.moves if comparison else ()) if move.clear and move.kind != "intercept"]
    for move in moved[:_LINES_DRAWN]:
        if f := catalogue.vocabulary.columns.get((move.kind, move.name)):
            known = [each for each in catalogue.trend if each.variance[f] and each.results >= catalogue.results / 20]
            lines[f"{move.name} ({move.kind})"] = [each.ts for each in known], [each.effect[f] for each in known]
    return lines


def _choose_examples(profiles: dict[str, PlayerStyle]) -> dict[str | None, str]:
    """Return for each style a member like those the paper shows: sticky, certain, and with many matches."""

    def fitness(player_id: str) -> tuple[bool, float, int]:
        profile = profiles[player_id]
        return profile.sticky, round(profile.probability, 2), profile.matches

    return {profiles[player_id].style_id: player_id for player_id in sorted(profiles, key=fitness)}


def _count_style_changes(model: StyleModel, profiles: dict[str, PlayerStyle]) -> Counter[tuple[str, str]]:
    """Count players' changes between two living styles. A move into a style just split from their own is not theirs."""
    born_of = {(change.parent_id, change.style_id) for change in model.history() if change.kind == "birth"}
    born_at = {change.style_id: change.ts for change in model.history() if change.kind == "birth"}
    living = {style.style_id for style in model.styles()}
    return Counter(
        (old.style_id, new.style_id)
        for profile in profiles.values()
        for old, new in pairwise(profile.progression)
        if {old.style_id, new.style_id} <= living
        and (old.style_id, new.style_id) not in born_of
        and old.ts >= born_at.get(new.style_id, -math.inf)
    )


def _load_template() -> jinja2.Template:
    loader = jinja2.PackageLoader("squadsense_models.styles", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "count": "{:,}".format,
        "share": "{:.0%}".format,
        "gain": format_gain,
        "amount": lambda amount: f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}",
        "exp": math.exp,
        "moment": lambda ts: ts if isinstance(ts, str) else _format_time(ts),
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
    last = ["archetype_id", "archetype_name", "archetype_probability"]
    players = []
    for player_id in sorted(model.players):
        profile = vars(model.profile(player_id))
        memberships = (profile["memberships"].get(style_id, 0.0) for style_id in ids)
        players.append([player_id, *map(profile.get, first), *memberships, *map(profile.get, last)])
    centres = ([s.style_id, s.name, s.size, *astuple(weight)] for s in styles for weight in s.weights)
    return [
        _write_csv(folder, "players", ["player_id", *first, *ids, *last], players),
        _write_csv(folder, "centres", ["style_id", "style_name", "size", "kind", "feature", "weight"], centres),
    ]


def write_population(model: StyleModel, folder: str | Path, comparison: Comparison | None = None) -> list[Path]:
    """Write the archetypes, the global weights and how those moved as three CSV files. Returns their paths.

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
    return [
        _write_csv(folder, "archetypes", ["archetype_id", "archetype_name", "size", "description"], archetypes),
        _write_csv(folder, "population", ["kind", "feature", "weight", "low", "high", "usage", "factor"], effects),
        _write_csv(folder, "moves", move_columns, moves),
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


def _draw_sizes(axes: Axes, groups: Sequence[tuple[str, int]]) -> None:
    """Draw the paper's figure 2, from names and counts of players. The last is of those who have no group yet."""
    counts = [count for _, count in groups]
    bars = axes.barh(range(len(groups)), counts, 0.7, color=[_LIVING] * (len(groups) - 1) + [_FAINT])
    axes.bar_label(bars, [f"{count:,}  ({count / max(sum(counts), 1):.0%})" for count in counts], padding=4)
    axes.set_yticks(range(len(groups)), [_shorten(name, 52) for name, _ in groups])
    axes.set(ylim=(len(groups) - 0.4, -0.6), xlabel="players")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.margins(x=0.12)


def _draw_effects(axes: Axes, effects: Sequence[Effect], outcome: str) -> None:
    """Draw the global weights of the most used choices, with their intervals."""
    commonest = set(sorted(effects, key=lambda effect: -effect.usage)[:_COLUMNS_DRAWN])
    shown = [effect for effect in effects if effect in commonest]
    axes.bar(range(len(shown)), [e.effect for e in shown], 0.75, color=[_colour(e.kind) for e in shown])
    axes.vlines(range(len(shown)), [e.low for e in shown], [e.high for e in shown], _INK, linewidth=0.9)
    _label_gains(axes, f"{outcome}, against the usual choice")
    _label_columns(axes, shown)


def _draw_trends(axes: Axes, lines: dict[str, tuple[list[float], list[float]]], outcome: str) -> None:
    """Draw a line for each label, through its times and its global weight at each."""
    drawn = [axes.plot(times, effects, marker=".", linewidth=1.4)[0] for times, effects in lines.values()]
    axes.legend(drawn, [_shorten(label, 32) for label in lines], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    _label_gains(axes, f"{outcome}, against the usual choice")
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.xaxis.set_major_formatter(lambda ts, _: _format_time(ts))


def _draw_lifelines(axes: Axes, history: Sequence[StyleChange], now: float) -> None:
    """Draw a line for each style from birth to merge, death or the present, joined to its parent and its successor."""
    births = [change for change in history if change.kind == "birth"]
    ends = {change.style_id: change for change in history if change.kind != "birth"}
    row = {birth.style_id: i for i, birth in enumerate(births)}
    for i, birth in enumerate(births):
        end = ends.get(birth.style_id)
        colour = _FAINT if end else _LIVING
        axes.plot([birth.ts, end.ts if end else now], [i, i], color=colour, linewidth=3, marker="o", markevery=[0])
        if birth.parent_id in row:
            axes.plot([birth.ts] * 2, [row[birth.parent_id], i], color=_FAINT, linewidth=0.8, zorder=1)
        if end:
            axes.plot(end.ts, i, marker="x" if end.kind == "death" else "D", color=_INK, markersize=4.5)
        if end and end.successor_id in row:
            axes.plot([end.ts] * 2, [i, row[end.successor_id]], color=_INK, linewidth=0.8, linestyle=":", zorder=1)
    axes.set_yticks(range(len(births)), [_shorten(birth.name, 52) for birth in births])
    axes.set_ylim(len(births) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.xaxis.set_major_formatter(lambda ts, _: _format_time(ts))


def _draw_weights(axes: Axes, weights: Sequence[Weight], limit: float, outcome: str) -> None:
    """Draw the paper's figure 3, on an axis from `-limit` to `limit`."""
    largest = set(sorted(weights, key=lambda weight: -abs(weight.weight))[:_COLUMNS_DRAWN])
    shown = [weight for weight in weights if weight in largest]
    axes.bar(range(len(shown)), [w.weight for w in shown], 0.75, color=[_colour(w.kind) for w in shown])
    axes.set_ylim(-limit, limit)
    _label_gains(axes, f"{outcome}, against the average player")
    _label_columns(axes, shown)


def _draw_boxes(axes: Axes, boxes: Sequence[Box], outcome: str) -> None:
    """Draw the paper's figure 4."""
    busiest = set(sorted(boxes, key=lambda box: -box.matches)[:_COLUMNS_DRAWN])
    shown = [box for box in boxes if box in busiest]
    places, colours = range(len(shown)), [_colour(box.kind) for box in shown]
    axes.vlines(places, [box.low for box in shown], [box.high for box in shown], colours, linewidth=0.9)
    axes.bar(places, [box.q3 - box.q1 for box in shown], 0.66, [box.q1 for box in shown], color=colours, alpha=0.55)
    axes.hlines([box.median for box in shown], [i - 0.33 for i in places], [i + 0.33 for i in places], _INK)
    axes.scatter(places, [box.average for box in shown], 14, "white", edgecolors=_INK, linewidths=0.7, zorder=3)
    for i, box in enumerate(shown):
        if box.stars:
            top, stars = (i, max(box.high, box.average)), "★" * box.stars
            axes.annotate(
                stars, top, (0, 4), textcoords="offset points", ha="center", va="bottom", rotation=90, size=6.5
            )
    axes.use_sticky_edges = False
    axes.margins(y=0.16)
    low, high = (math.exp(limit) for limit in axes.get_ylim())
    steps = (1,) if high > 1000 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 5, 7)
    ticks = [tick for tick in LogLocator(subs=steps, numticks=12).tick_values(low, high) if low <= tick <= high]
    axes.set_yticks([math.log(tick) for tick in ticks], [f"{tick:,.10g}" for tick in ticks])
    axes.set_ylabel(outcome)
    _label_columns(axes, shown)


def _format_time(ts: float) -> str:
    """Return a date if `ts` looks like Unix time, and otherwise seconds."""
    return datetime.fromtimestamp(ts, UTC).strftime("%Y-%m-%d %H:%M") if 1e8 < ts < 1e11 else f"{ts:,.6g} s"


def _label_gains(axes: Axes, label: str) -> None:
    """Mark an axis of logarithms with the changes in the outcome that they stand for."""
    low, high = axes.get_ylim()
    if high - low > 2.2:
        ratios = [0.01, 0.03, 0.1, 0.25, 0.5, 1, 2, 4, 10, 30, 100]
    elif high - low > 0.8:
        ratios = [0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3]
    else:
        ratios = [1 + step / (10 if high - low > 0.3 else 50) for step in range(-8, 12)]
    ticks = [math.log(ratio) for ratio in ratios if low <= math.log(ratio) <= high]
    axes.set_yticks(ticks, [format_gain(tick + 1e-9) for tick in ticks])
    axes.axhline(0, color=_FAINT, linewidth=0.8)
    axes.set_ylabel(label)


def _label_columns(axes: Axes, columns: Sequence[Weight] | Sequence[Box] | Sequence[Effect]) -> None:
    special = {"intercept": "all matches", "overall": "all matches", "rank": "higher rank"}
    names = [_shorten(special.get(column.kind, column.name), 16) for column in columns]
    axes.set_xticks(range(len(columns)), names, rotation=60, ha="right", rotation_mode="anchor", size=7.5)
    axes.set_xlim(-0.8, len(columns) - 0.2)
    first = 0
    for kind, group in groupby(column.kind for column in columns):
        count = len(list(group))
        if count > 1:
            axes.axvline(first - 0.5, color=_FAINT, linewidth=0.6, linestyle=":")
            above = axes.get_xaxis_transform()
            axes.text(first - 0.2, 1.02, _shorten(kind, 16), transform=above, color=_colour(kind), weight="bold")
        first += count


def _colour(kind: str) -> str:
    return _COLOURS.get(kind, _EXTRA)


def _shorten(text: str, length: int) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return printable if len(printable) <= length else printable[: length - 1] + "…"


def _render_svg(height: float, draw: Callable[..., None], *data: object) -> Markup:
    """Return the chart that `draw(axes, *data)` makes."""
    text = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with fonts of its own
        figure = Figure((_WIDTH, height), layout="constrained")
        draw(figure.subplots(), *data)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])  # matplotlib has escaped the labels
