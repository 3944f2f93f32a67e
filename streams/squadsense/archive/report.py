"""Find what goes with winning, and show it as one HTML page.

`report.sql` reduces each match to a few sums, within a fixed amount of memory. A figure's error takes whole matches as
its cases, since a match's squads and minutes are not independent. With many figures at 95% each, one in twenty would
seem clear by chance. So the intervals are widened until they all hold together (Bonferroni): the overall ones as one
family, and the split ones as another.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined
from scipy.special import stdtrit

from squadsense.archive.review import run_script, scored_archive
from squadsense.archive.storage import Archive

MIN_MATCHES = 10
"""A figure has no interval unless the two sides differ in this many matches."""
FAMILY_ALPHA = 0.025
"""The chance, in each of the two families, that some interval misses."""
MAX_VALUES = 12
"""Only this many of a field's commonest values get a section."""

# A match's value of a field is the commonest among its results.
_MATCHES_BY_VALUE = """
    SELECT regexp_replace(value, '^(-?\\d+)\\.0$', '\\1'), list(match_id) FROM (
        SELECT match_id, mode(CASE $field WHEN 'map' THEN map WHEN 'mode' THEN mode ELSE extras ->> $path END) AS value
        FROM results GROUP BY match_id
    ) WHERE value IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1"""

# A figure is a ratio of sums over matches, so its standard error is that of each match's residual from the ratio.
_FIGURES = """
    SELECT topic, name, count(*) FILTER (one <> 0 OR other <> 0) AS matches, sum(weight)::BIGINT,
        sum(one) / sum(weight), sum(other) / sum(weight), CASE WHEN count(*) FILTER (one <> other) >= $fewest
        THEN sqrt(count(*) * var_samp(one - other - difference * weight)) / sum(weight) END
    FROM (
        SELECT *, sum(one - other) OVER figure / sum(weight) OVER figure AS difference
        FROM sums WHERE match_id IN (SELECT unnest($ids::TEXT[])) WINDOW figure AS (PARTITION BY topic, name)
    ) GROUP BY topic, name HAVING matches > 0 ORDER BY topic, name"""


@dataclass
class Figure:
    """One comparison, such as the time that winners (`one`) and losers (`other`) spent in a wedge."""

    topic: str
    name: str
    matches: int
    """How many matches it occurs in."""
    cases: int
    """The sum of its weights: matches, spells or fights."""
    one: float
    other: float
    margin: float | None
    """Half the width of the difference's interval. None if there are too few matches."""

    @property
    def difference(self) -> float:
        return self.one - self.other

    @property
    def is_clear(self) -> bool:
        return self.margin is not None and abs(self.difference) > self.margin


class Section(NamedTuple):
    """The figures for the matches in which `field` has `value`. Both are None in the section on all matches."""

    field: str | None
    value: str | None
    matches: int
    figures: list[Figure]


class Report(NamedTuple):
    sections: list[Section]
    """The one on all matches, and then one for each value of a field that has several."""
    decided: int
    """How many of the matches have a winner."""
    found: set[str]
    """The keys of `LACKS` that the archive does not lack, and `field NAME` for each that some result has."""


def compare_matches(archive: Archive, by: Sequence[str]) -> Report:
    """Work out every figure, for all matches and for each value of the fields of their results that `by` names."""

    def section(field: str | None, value: str | None, ids: list[str]) -> Section:
        rows = db.execute(_FIGURES, {"ids": ids, "fewest": MIN_MATCHES}).fetchall()
        return Section(field, value, len(ids), [Figure(*row) for row in rows])

    with scored_archive(archive) as db:
        run_script(db, "report")
        is_decided, found = dict(db.table("outcomes").fetchall()), {what for (what,) in db.table("found").fetchall()}
        overall, parts = section(None, None, list(is_decided)), []
        for field in by:
            values = db.execute(_MATCHES_BY_VALUE, {"field": field, "path": f"$.{json.dumps(field)}"}).fetchall()
            found |= {f"field {field}"} if values else set()
            parts += [section(field, *each) for each in values[:MAX_VALUES] if len(values) > 1]
    for family in ([overall], parts):
        tested = [figure for each in family for figure in each.figures if figure.margin is not None]
        for figure in tested:  # so far each margin is one standard error
            figure.margin *= stdtrit(figure.matches - 1, 1 - FAMILY_ALPHA / 2 / len(tested))
    return Report([overall, *parts], sum(is_decided.values()), found)


class Topic(NamedTuple):
    """The words around one table of the page. `needs` are keys of `LACKS`, and `cases` is what the weights count."""

    title: str
    about: str
    needs: tuple[str, ...]
    cases: str = ""
    one: str = "Winners"
    other: str = "Losers"

    @property
    def is_share(self) -> bool:
        return self.one == "Winners"


LACKS = {
    "ticks": "The archive has no ticks.",
    "formations": "No squad was ever in a formation.",
    "tactics": "No tactic was found in these matches.",
    "sides": "No match has both a winner and ticks of two teams.",
    "kills": "The archive has no kills.",
    "fights": "No fight had a winner.",
    "outcomes": "No result says whether its player won, or has a team in a match with a winner.",
    "archetypes": "No player has an archetype yet.",
    "styles": "No player has a style yet.",
}
_USE = "The share of their squads' time that each side spent in it, averaged over matches, so each counts the same."
_FIGHT = "How often the squad that won a fight, and the one that lost it, went in with this."
_AFTER = "A squad's kills less its deaths in the minute after it began, beside the same squad's usual minute."
_MINUTES = "Times", "Minute after", "Usual minute"
_KNOWN = " Only matches in which every player has one, then or later, are compared."
_SHARE = "The share of each side's players who were of it, averaged over matches." + _KNOWN
_MIX = "How often each side had both." + _KNOWN
TOPICS = {
    "fight edge": Topic("Numbers in a fight", _FIGHT, ("ticks", "fights"), "Fights"),
    "fight formation": Topic("Formations going into a fight", _FIGHT, ("ticks", "fights", "formations"), "Fights"),
    "fight tactic": Topic("Tactics going into a fight", _FIGHT, ("ticks", "fights", "tactics"), "Fights"),
    "formation use": Topic("Formations that winners use", _USE, ("ticks", "formations", "sides")),
    "tactic use": Topic("Tactics that winners use", _USE, ("ticks", "tactics", "sides")),
    "formation after": Topic("The minute after a formation", _AFTER, ("ticks", "formations", "kills"), *_MINUTES),
    "tactic after": Topic("The minute after a tactic", _AFTER, ("ticks", "tactics", "kills"), *_MINUTES),
    "archetype share": Topic("Archetypes", _SHARE, ("outcomes", "archetypes")),
    "archetype mix": Topic("Mixes of archetypes", _MIX, ("outcomes", "archetypes")),
    "style share": Topic("Styles", _SHARE, ("outcomes", "styles")),
    "style mix": Topic("Mixes of styles", _MIX, ("outcomes", "styles")),
}


def render_page(report: Report) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"amount": _format_amount, "half_scale": _half_scale}
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.render(**report._asdict(), topics=TOPICS, lacks=LACKS, fewest=MIN_MATCHES)


def _format_amount(value: float, topic: Topic, signed: bool = False) -> str:
    text = f"{100 * min(max(value, -1), 1):+z.1f}" if topic.is_share else f"{value:+z.2f}"
    if topic.is_share and not signed:
        return f"{text[1:]}%"
    return text.replace("-", "\N{MINUS SIGN}") if float(text) else text[1:]


def _half_scale(figures: Sequence[Figure]) -> float:
    """Return half the width of a scale that holds all the figures' intervals."""
    return max(abs(figure.difference) + (figure.margin or 0) for figure in figures) or 1.0
