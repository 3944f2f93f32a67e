"""One self-contained HTML page about a model's styles."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import jinja2
from markupsafe import Markup

from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.report import figures
from squadsense_models.styles.views.coaching import Coaching
from squadsense_models.styles.views.population import Comparison
from squadsense_models.styles.views.profile import PlayerStyle
from squadsense_models.styles.views.summaries import StyleSummary
from squadsense_models.styles.wording import gain

_MOVES_SHOWN = 8
_CHANGES_DRAWN = 80
_LINES_DRAWN = 6
_MEMBERS_LISTED = 30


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


def render_page(model: StyleModel, players: Sequence[str] = (), comparison: Comparison | None = None) -> str:
    """The page, with a section of their own for each of `players`. `comparison` is `model.compare()` by default."""
    if not model.styles():
        raise ValueError("there are no styles yet: the first is born after 32 counted results")
    outcome, comparison = model.config.outcome, comparison or model.compare()
    profiles = {player_id: model.profile(player_id) for player_id in sorted(model.players)}
    members = _members(profiles)
    styles = sorted(model.styles(), key=lambda style: -len(members[style.style_id]))
    archetypes = sorted(model.archetypes(), key=lambda archetype: -len(members[archetype.archetype_id]))

    def portrait(player_id: str) -> _Portrait:
        boxes = figures.box_plots(model.box_plots(player_id), outcome)
        return _Portrait(player_id, profiles[player_id], boxes, model.coach(player_id))

    def sizes(names: dict[str, str]) -> Markup:
        counts = [(name, len(members[id_])) for id_, name in names.items()]
        return figures.sizes([*counts, ("None yet", len(profiles) - sum(count for _, count in counts))])

    examples = _examples(profiles)
    limit = 1.08 * max(0.1, *(abs(weight.weight) for style in styles for weight in style.weights))
    sections = [
        _Section(
            style,
            figures.weight_bars(style.weights, limit, outcome),
            portrait(examples[style.style_id]) if style.style_id in examples else None,
        )
        for style in styles
    ]
    history, effects, lines = model.history()[-_CHANGES_DRAWN:], model.population(), _lines(model, comparison)
    listed = {player_id for ids in members.values() for player_id in ids[:_MEMBERS_LISTED]}
    return _template().render(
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
        effect_bars=figures.effect_bars([effect for effect in effects if effect.kind != "intercept"], outcome),
        comparison=comparison,
        trend_lines=lines and figures.trend_lines(lines, outcome),
        lifelines=figures.lifelines(history, max(model.catalogue.ts, history[-1].ts)),
        moves=_moves(model, profiles).most_common(_MOVES_SHOWN),
        sections=sections,
        chosen=[portrait(player_id) for player_id in players],
    )


def _members(profiles: dict[str, PlayerStyle]) -> defaultdict[str, list[str]]:
    """By the id of each style and archetype, with those who have played most first."""
    members = defaultdict(list)
    for player_id, profile in sorted(profiles.items(), key=lambda item: -item[1].matches):
        for group in filter(None, (profile.style_id, profile.archetype_id)):
            members[group].append(player_id)
    return members


def _lines(model: StyleModel, comparison: Comparison | None) -> dict[str, tuple[list[float], list[float]]]:
    """The course of the choices that clearly moved, once the fit had something to go on."""
    catalogue, lines = model.catalogue, {}
    moved = [move for move in (comparison.moves if comparison else ()) if move.clear and move.kind != "intercept"]
    for move in moved[:_LINES_DRAWN]:
        if f := catalogue.vocabulary.columns.get((move.kind, move.name)):
            known = [each for each in catalogue.trend if each.variance[f] and each.results >= catalogue.results / 20]
            lines[f"{move.name} ({move.kind})"] = [each.ts for each in known], [each.effect[f] for each in known]
    return lines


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
        "gain": gain,
        "amount": lambda amount: f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}",
        "exp": math.exp,
        "moment": lambda ts: ts if isinstance(ts, str) else figures.moment(ts),
    }
    return environment.get_template("page.html")
