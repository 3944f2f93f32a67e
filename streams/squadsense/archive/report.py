"""Find what goes with winning, and show it as one HTML page.

1. `summarize_matches` reduces each match to a few sums. DuckDB does that within a fixed amount of memory, by the
   statements in `report.sql`.
2. `estimate_sections` gives each figure an interval by resampling whole matches, since a match's squads and minutes
   are not independent. With many figures at 95% each, one in twenty would seem clear by chance. So the intervals are
   widened until they all hold together (Bonferroni): the overall ones as one family, and the split ones as another.
3. `render_page` fills in `report.html`.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jinja2 import Environment, StrictUndefined
from numpy.typing import NDArray
from scipy.stats import t as student

from squadsense.archive.review import run_script, scored_archive
from squadsense.archive.storage import Archive

RESAMPLES = 400
MIN_MATCHES = 10
"""A figure has no interval unless the two sides differ in this many matches."""
FAMILY_ALPHA = 0.025
"""The chance, in each of the two families, that some interval misses."""
MAX_VALUES = 12
"""Only this many of a field's commonest values get a section."""


class Evidence(NamedTuple):
    """The sums that the figures are estimated from.

    `sums` has a row for each match and figure: `topic`, `name`, the match's number `n`, `one`, `other` and `weight`.
    The figure is the difference between `one` and `other`, each summed and divided by the sum of the weights.
    """

    matches: int
    decided: int
    """How many of the matches have a winner."""
    sums: pa.Table
    fields: dict[str, dict[str, list[int]]]
    """For each field and each of its values, the numbers of the matches that have that value."""
    found: set[str]
    """The keys of `LACKS` that the archive does not lack."""


def summarize_matches(archive: Archive, by: Sequence[str]) -> Evidence:
    """Sum up every match, and group the matches by the fields of their results that `by` names."""
    with scored_archive(archive) as db:
        run_script(db, "report")
        found = {what for (what,) in db.table("found").fetchall()}
        [(matches, decided)] = db.execute("SELECT count(*), count(*) FILTER (decided) FROM numbered").fetchall()
        sums = db.sql("SELECT * EXCLUDE (match_id, decided) FROM sums JOIN numbered USING (match_id)")
        fields = {field: _matches_by_value(db, field) for field in by}
        return Evidence(matches, decided, sums.to_arrow_table(), fields, found)


def _matches_by_value(db: Any, field: str) -> dict[str, list[int]]:
    """Group the matches' numbers by a field. A match's value is the commonest among its results."""
    query = """
        SELECT regexp_replace(value, '^(-?\\d+)\\.0$', '\\1'), list(n) FROM (
            SELECT n, mode(CASE $field WHEN 'map' THEN map WHEN 'mode' THEN mode ELSE extras ->> $path END) AS value
            FROM results JOIN numbered USING (match_id) GROUP BY n
        ) WHERE value IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1"""
    return dict(db.execute(query, {"field": field, "path": f"$.{json.dumps(field)}"}).fetchall())


@dataclass(frozen=True)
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
    error: float | None
    """The standard error of the difference. None if there are too few matches."""
    margin: float | None = None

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


def estimate_sections(evidence: Evidence) -> list[Section]:
    """Return the section on all matches, and then one for each of the fields' values."""
    overall = Section(None, None, evidence.matches, list(_estimate_figures(evidence, np.arange(evidence.matches))))
    parts = [
        Section(field, value, len(matches), list(_estimate_figures(evidence, np.array(matches))))
        for field, values in evidence.fields.items()
        for value, matches in list(values.items())[:MAX_VALUES]
        if len(values) > 1
    ]
    return [*_with_margins([overall]), *_with_margins(parts)]


def _estimate_figures(evidence: Evidence, matches: NDArray[np.int64]) -> Iterator[Figure]:
    rows = evidence.sums.filter(np.isin(evidence.sums["n"].to_numpy(), matches)).sort_by("n")
    sums = "one", "other", "weight"
    groups = rows.group_by(["topic", "name"], use_threads=False).aggregate([(name, "list") for name in sums])
    for group in groups.sort_by([("topic", "ascending"), ("name", "ascending")]).to_batches(1):
        one, other, weight = (group[f"{name}_list"].flatten().to_numpy() for name in sums)
        if occurs := int(np.count_nonzero(abs(one) + abs(other))):
            error = _standard_error(one - other, weight) if np.count_nonzero(one != other) >= MIN_MATCHES else None
            means = one.sum() / weight.sum(), other.sum() / weight.sum()
            yield Figure(group["topic"][0].as_py(), group["name"][0].as_py(), occurs, int(weight.sum()), *means, error)


def _standard_error(differences: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    rng, count = np.random.default_rng(0), len(weights)
    draws = (rng.integers(count, size=count) for _ in range(RESAMPLES))
    means = [differences[draw].sum() / weights[draw].sum() for draw in draws]
    return float(np.std(means) * (count / (count - 1)) ** 0.5)


def _with_margins(family: Sequence[Section]) -> Iterator[Section]:
    tested = sum(figure.error is not None for section in family for figure in section.figures)

    def widened(figure: Figure) -> Figure:
        if figure.error is None:
            return figure
        return replace(figure, margin=figure.error * student.isf(FAMILY_ALPHA / 2 / tested, figure.matches - 1))

    return (section._replace(figures=list(map(widened, section.figures))) for section in family)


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


def render_page(evidence: Evidence, sections: Sequence[Section]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"amount": _format_amount, "half_scale": _half_scale}
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.render(evidence=evidence, sections=sections, topics=TOPICS, lacks=LACKS, fewest=MIN_MATCHES)


def _format_amount(value: float, topic: Topic, signed: bool = False) -> str:
    text = f"{100 * np.clip(value, -1, 1):+z.1f}" if topic.is_share else f"{value:+z.2f}"
    if topic.is_share and not signed:
        return f"{text[1:]}%"
    return text.replace("-", "\N{MINUS SIGN}") if float(text) else text[1:]


def _half_scale(figures: Sequence[Figure]) -> float:
    """Return half the width of a scale that holds all the figures' intervals."""
    return max(abs(figure.difference) + (figure.margin or 0) for figure in figures) or 1.0
