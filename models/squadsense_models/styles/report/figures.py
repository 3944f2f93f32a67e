"""The report's charts, as SVG that can be set straight into a page."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from squadsense_models.styles.catalogue import StyleChange
from squadsense_models.styles.views.box_plots import Box
from squadsense_models.styles.views.population import Effect
from squadsense_models.styles.views.summaries import Weight
from squadsense_models.styles.wording import gain

# The paper's colours for the kinds of feature, toned down. Each group is also labelled.
_COLOURS = {
    "intercept": "#7b52ab", "rank": "#d1495b", "overall": "#d1495b",
    "role": "#3c9a5f", "mode": "#1fa2b3", "map": "#3566c4"
}  # fmt: skip
_EXTRA, _INK, _FAINT, _LIVING = "#c98a1b", "#1d2433", "#aab2c0", "#3566c4"
_WIDTH = 11.0
_MOST_COLUMNS = 70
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


def sizes(groups: Sequence[tuple[str, int]]) -> Markup:
    """The paper's figure 2, from names and counts of players. The last is of those who have no group yet."""

    def draw(axes: Axes) -> None:
        counts = [count for _, count in groups]
        bars = axes.barh(range(len(groups)), counts, 0.7, color=[_LIVING] * (len(groups) - 1) + [_FAINT])
        axes.bar_label(bars, [f"{count:,}  ({count / max(sum(counts), 1):.0%})" for count in counts], padding=4)
        axes.set_yticks(range(len(groups)), [_short(name, 52) for name, _ in groups])
        axes.set(ylim=(len(groups) - 0.4, -0.6), xlabel="players")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.margins(x=0.12)

    return _svg(draw, 0.6 + 0.26 * len(groups))


def effect_bars(effects: Sequence[Effect], outcome: str) -> Markup:
    """The global weights of the most used choices, with their intervals."""
    commonest = set(sorted(effects, key=lambda effect: -effect.usage)[:_MOST_COLUMNS])
    shown = [effect for effect in effects if effect in commonest]

    def draw(axes: Axes) -> None:
        axes.bar(range(len(shown)), [e.effect for e in shown], 0.75, color=[_colour(e.kind) for e in shown])
        axes.vlines(range(len(shown)), [e.low for e in shown], [e.high for e in shown], _INK, linewidth=0.9)
        _label_gains(axes, f"{outcome}, against the usual choice")
        _label_columns(axes, shown)

    return _svg(draw, 3.0)


def trend_lines(lines: dict[str, tuple[list[float], list[float]]], outcome: str) -> Markup:
    """For each label, times and a global weight at each."""

    def draw(axes: Axes) -> None:
        drawn = [axes.plot(times, effects, marker=".", linewidth=1.4)[0] for times, effects in lines.values()]
        axes.legend(
            drawn, [_short(label, 32) for label in lines], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
        _label_gains(axes, f"{outcome}, against the usual choice")
        axes.xaxis.set_major_locator(MaxNLocator(6))
        axes.xaxis.set_major_formatter(lambda ts, _: moment(ts))

    return _svg(draw, 2.8)


def lifelines(history: Sequence[StyleChange], now: float) -> Markup:
    """A line for each style from birth to merge, death or the present, joined to its parent and its successor."""
    births = [change for change in history if change.kind == "birth"]
    ends = {change.style_id: change for change in history if change.kind != "birth"}
    row = {birth.style_id: i for i, birth in enumerate(births)}

    def draw(axes: Axes) -> None:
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
        axes.set_yticks(range(len(births)), [_short(birth.name, 52) for birth in births])
        axes.set_ylim(len(births) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(6))
        axes.xaxis.set_major_formatter(lambda ts, _: moment(ts))

    return _svg(draw, 0.6 + 0.24 * len(births))


def weight_bars(weights: Sequence[Weight], limit: float, outcome: str) -> Markup:
    """The paper's figure 3, on an axis from `-limit` to `limit`."""
    largest = set(sorted(weights, key=lambda weight: -abs(weight.weight))[:_MOST_COLUMNS])
    shown = [weight for weight in weights if weight in largest]

    def draw(axes: Axes) -> None:
        axes.bar(range(len(shown)), [w.weight for w in shown], 0.75, color=[_colour(w.kind) for w in shown])
        axes.set_ylim(-limit, limit)
        _label_gains(axes, f"{outcome}, against the average player")
        _label_columns(axes, shown)

    return _svg(draw, 2.7)


def box_plots(boxes: Sequence[Box], outcome: str) -> Markup:
    """The paper's figure 4."""
    busiest = set(sorted(boxes, key=lambda box: -box.matches)[:_MOST_COLUMNS])
    shown = [box for box in boxes if box in busiest]

    def draw(axes: Axes) -> None:
        places, colours = range(len(shown)), [_colour(box.kind) for box in shown]
        axes.vlines(places, [box.low for box in shown], [box.high for box in shown], colours, linewidth=0.9)
        axes.bar(places, [box.q3 - box.q1 for box in shown], 0.66, [box.q1 for box in shown], color=colours, alpha=0.55)
        axes.hlines([box.median for box in shown], [i - 0.33 for i in places], [i + 0.33 for i in places], _INK)
        axes.scatter(places, [box.average for box in shown], 14, "white", edgecolors=_INK, linewidths=0.7, zorder=3)
        for i, box in enumerate(shown):
            if box.stars:
                top = (i, max(box.high, box.average))
                axes.annotate(
                    "★" * box.stars,
                    top,
                    (0, 4),
                    textcoords="offset points",
                    ha="center",
                    va="bottom",
                    rotation=90,
                    size=6.5,
                )
        axes.use_sticky_edges = False
        axes.margins(y=0.16)
        low, high = (math.exp(limit) for limit in axes.get_ylim())
        steps = (1,) if high > 1000 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 5, 7)
        ticks = [tick for tick in LogLocator(subs=steps, numticks=12).tick_values(low, high) if low <= tick <= high]
        axes.set_yticks([math.log(tick) for tick in ticks], [f"{tick:,.10g}" for tick in ticks])
        axes.set_ylabel(outcome)
        _label_columns(axes, shown)

    return _svg(draw, 3.0)


def moment(ts: float) -> str:
    """A date if `ts` looks like Unix time, and otherwise seconds."""
    return datetime.fromtimestamp(ts, UTC).strftime("%Y-%m-%d %H:%M") if 1e8 < ts < 1e11 else f"{ts:,.6g} s"


def _label_gains(axes: Axes, label: str) -> None:
    """Mark an axis of logarithms with the changes in the outcome that they stand for."""
    low, high = axes.get_ylim()
    ratios = (
        (0.01, 0.03, 0.1, 0.25, 0.5, 1, 2, 4, 10, 30, 100)
        if high - low > 2.2
        else (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3)
    )
    ratios_shown = (
        ratios if high - low > 0.8 else [1 + step / (10 if high - low > 0.3 else 50) for step in range(-8, 12)]
    )
    ticks = [math.log(ratio) for ratio in ratios_shown if low <= math.log(ratio) <= high]
    axes.set_yticks(ticks, [gain(tick + 1e-9) for tick in ticks])
    axes.axhline(0, color=_FAINT, linewidth=0.8)
    axes.set_ylabel(label)


def _label_columns(axes: Axes, columns: Sequence[Weight] | Sequence[Box] | Sequence[Effect]) -> None:
    special = {"intercept": "all matches", "overall": "all matches", "rank": "higher rank"}
    names = [special.get(column.kind, column.name) for column in columns]
    axes.set_xticks(
        range(len(columns)),
        [_short(name, 16) for name in names],
        rotation=60,
        ha="right",
        rotation_mode="anchor",
        size=7.5,
    )
    axes.set_xlim(-0.8, len(columns) - 0.2)
    first = 0
    for kind, group in groupby(column.kind for column in columns):
        count = len(list(group))
        if count > 1:
            axes.axvline(first - 0.5, color=_FAINT, linewidth=0.6, linestyle=":")
            axes.text(
                first - 0.2,
                1.02,
                _short(kind, 16),
                transform=axes.get_xaxis_transform(),
                color=_colour(kind),
                weight="bold",
            )
        first += count


def _colour(kind: str) -> str:
    return _COLOURS.get(kind, _EXTRA)


def _short(text: str, length: int) -> str:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return printable if len(printable) <= length else printable[: length - 1] + "…"


def _svg(draw: Callable[[Axes], None], height: float) -> Markup:
    text = io.StringIO()
    with _house_style():
        figure = Figure((_WIDTH, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])  # matplotlib has escaped the labels


@contextmanager
def _house_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with fonts of its own
        yield
