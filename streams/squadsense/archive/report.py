"""Find what goes with winning, and show it as one HTML page.

1. `summarize_matches` reduces each match to a few sums. DuckDB does that within a fixed amount of memory, by the
   statements in `report.sql`. Positions are never read.
2. `estimate_sections` gives each figure an interval by resampling whole matches, since a match's squads and minutes
   are not independent. With many figures at 95% each, one in twenty would seem clear by chance. So the intervals are
   widened until they all hold together (Bonferroni): the overall ones as one family, and the split ones as another.
3. `render_page` fills in `report.html`.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Environment, StrictUndefined
from numpy.typing import NDArray
from scipy.stats import t as student

from squadsense.archive.schema import TABLES
from squadsense.archive.storage import Archive
from squadsense_models.tables import database

RESAMPLES = 400
MIN_MATCHES = 10
"""A figure has no interval unless the two sides differ in this many matches."""
FAMILY_ALPHA = 0.025
"""The chance, in each of the two families, that some interval misses."""
MAX_VALUES = 12
"""Only this many of a field's commonest values get a section."""

_SPELL_COLUMNS = ["match_id", "round", "team", "squad_id", "label", "start_ts", "end_ts"]
_STYLE_COLUMNS = ["style_id", "style_name", "archetype_id", "archetype_name"]
_COLUMNS = {
    "matches": ["match_id", "winner", "rounds"],
    "formations": [*_SPELL_COLUMNS, "members"],
    "tactics": [*_SPELL_COLUMNS, "phase"],
    "combat": ["match_id", "round", "ts", "kind", "attacker", "victim"],
    "results": ["match_id", "ts", "team", "won", "map", "mode", "extras", *_STYLE_COLUMNS],
}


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


def summarize_matches(archive: Archive, by: Sequence[str]) -> Evidence:
    """Sum up every match, and group the matches by the fields of their results that `by` names."""
    with TemporaryDirectory() as spill, database(spill) as db:
        for name, columns in _COLUMNS.items():
            empty = TABLES[name].schema.empty_table().select(columns)
            db.from_arrow(empty).create(name)
            for path in archive.paths(TABLES[name]):
                rows = archive.read(path, columns)
                rows = rows.filter(pc.field("kind") == "kill") if name == "combat" else rows
                db.from_arrow(rows.cast(empty.schema)).insert_into(name)
        db.execute(Path(__file__).with_suffix(".sql").read_text())
        [(matches, decided)] = db.execute("SELECT count(*), count(*) FILTER (decided) FROM numbered").fetchall()
        sums = db.sql("SELECT * EXCLUDE (match_id, decided) FROM sums JOIN numbered USING (match_id)")
        return Evidence(matches, decided, sums.to_arrow_table(), {field: _matches_by_value(db, field) for field in by})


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
    """The sum of its weights: matches, or spells."""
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
    """The words around one table of the page."""

    title: str
    about: str
    one: str = "Winners"
    other: str = "Losers"
    needs: str = "matches that have ticks with a team, and a winner"

    @property
    def is_share(self) -> bool:
        return self.one == "Winners"


_USE = "The share of their squads' time that each side spent in it."
_AFTER = "A squad's kills less its deaths in the minute after it began, beside the same squad's usual minute."
_IN_FIGHTS = "Minute after", "Usual minute", "ticks and kills"
_OF_RESULTS = "Winners", "Losers", "results with `won`, or with a `team` and the match's winner"
TOPICS = {
    "formation use": Topic("Formations that winners use", _USE),
    "tactic use": Topic("Tactics that winners use", _USE),
    "formation after": Topic("The minute after a formation", _AFTER, *_IN_FIGHTS),
    "tactic after": Topic("The minute after a tactic", _AFTER, *_IN_FIGHTS),
    "archetype share": Topic("Archetypes", "The share of each side's players who were of it.", *_OF_RESULTS),
    "archetype mix": Topic("Mixes of archetypes", "How often each side had both.", *_OF_RESULTS),
    "style share": Topic("Styles", "The share of each side's players who were of it after the match.", *_OF_RESULTS),
    "style mix": Topic("Mixes of styles", "How often each side had both.", *_OF_RESULTS),
}


def render_page(evidence: Evidence, sections: Sequence[Section]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"amount": _format_amount, "half_scale": _half_scale}
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.render(evidence=evidence, sections=sections, topics=TOPICS, fewest=MIN_MATCHES)


def _format_amount(value: float, topic: Topic, signed: bool = False) -> str:
    sign = "+" if signed else ""
    text = f"{100 * value:{sign}.1f}{'' if signed else '%'}" if topic.is_share else f"{value:+.2f}"
    return text.replace("-", "\N{MINUS SIGN}")


def _half_scale(figures: Sequence[Figure]) -> float:
    """Return half the width of a scale that holds all the figures' intervals."""
    return max(abs(figure.difference) + (figure.margin or 0) for figure in figures) or 1.0
