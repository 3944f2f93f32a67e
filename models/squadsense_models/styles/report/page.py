"""One self-contained HTML page about a model's styles."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import jinja2
from markupsafe import Markup

from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.report import figures
from squadsense_models.styles.views.coaching import Coaching
from squadsense_models.styles.views.profile import PlayerStyle
from squadsense_models.styles.views.summaries import StyleSummary

_MOVES_SHOWN = 8
_CHANGES_DRAWN = 80


@dataclass(frozen=True)
class _Portrait:
    player_id: str
    profile: PlayerStyle
    boxes: Markup
    coaching: Coaching


@dataclass(frozen=True)
class _Section:
    style: StyleSummary
    bars: Markup
    example: _Portrait | None


def render_page(model: StyleModel, players: Sequence[str] = ()) -> str:
    """The page, with a section of their own for each of `players`."""
    styles = model.styles()
    if not styles:
        raise ValueError("there are no styles yet: the first is born after 32 counted results")
    profiles = {player_id: model.profile(player_id) for player_id in sorted(model.players)}

    def portrait(player_id: str) -> _Portrait:
        boxes = figures.box_plots(model.box_plots(player_id), model.config.outcome)
        return _Portrait(player_id, profiles[player_id], boxes, model.coach(player_id))

    examples = _examples(profiles)
    limit = 1.08 * max(0.1, *(abs(weight.weight) for style in styles for weight in style.weights))
    sections = [
        _Section(
            style,
            figures.weight_bars(style.weights, limit),
            portrait(examples[style.style_id]) if style.style_id in examples else None,
        )
        for style in styles
    ]
    history = model.history()[-_CHANGES_DRAWN:]
    now = max(model.catalogue.ts, history[-1].ts)
    return _template().render(
        outcome=model.config.outcome,
        health=model.health(),
        profiles=list(profiles.values()),
        names=model.catalogue.names,
        sizes=figures.sizes(styles),
        lifelines=figures.lifelines(history, now),
        moves=_moves(model, profiles).most_common(_MOVES_SHOWN),
        sections=sections,
        chosen=[portrait(player_id) for player_id in players],
    )


def _examples(profiles: dict[str, PlayerStyle]) -> dict[str | None, str]:
    """For each style, a member like those the paper shows: sticky, certain, and with many matches."""

    def fitness(player_id: str) -> tuple[bool, float, int]:
        profile = profiles[player_id]
        return profile.sticky, round(profile.probability, 2), profile.matches

    return {profiles[player_id].style_id: player_id for player_id in sorted(profiles, key=fitness)}


def _moves(model: StyleModel, profiles: dict[str, PlayerStyle]) -> Counter[tuple[str, str]]:
    """Players' changes between two living styles. A move into a style just split from their own is not theirs."""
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


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("squadsense_models.styles.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "count": "{:,}".format,
        "share": "{:.0%}".format,
        "gain": lambda log_ratio: f"{math.expm1(log_ratio):+.0%}",
        "moment": figures.moment,
    }
    return environment.get_template("page.html")
