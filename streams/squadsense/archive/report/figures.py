"""Each figure with an interval from resampling whole matches, since a match's squads and minutes are not independent.

A page has many figures, and at 95% each, one in twenty would seem clear by chance. So the intervals are widened until
they all hold together (Bonferroni): the overall ones as one family, and those by map, mode or patch as another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import t as student

from squadsense.archive.report.evidence import Evidence

RESAMPLES = 400
FEWEST_MATCHES = 10
"""With fewer in which the two sides differ at all, the data cannot tell."""
DOUBT = 0.025
"""The chance, in each of the two families, that some interval misses."""
MOST_VALUES = 12


@dataclass(frozen=True)
class Figure:
    topic: str
    name: str
    matches: int
    """Those in which it occurs at all."""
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
    """`field` and `value` are None for all matches."""

    field: str | None
    value: str | None
    matches: int
    figures: list[Figure]


def sections(evidence: Evidence) -> list[Section]:
    """The first is of all matches."""
    overall = Section(None, None, evidence.matches, list(_figures(evidence, np.arange(evidence.matches))))
    parts = [
        Section(field, value, len(matches), list(_figures(evidence, np.array(matches))))
        for field, values in evidence.fields.items()
        for value, matches in list(values.items())[:MOST_VALUES]
        if len(values) > 1
    ]
    return [*_with_margins([overall]), *_with_margins(parts)]


def _figures(evidence: Evidence, matches: NDArray[np.int64]) -> Iterator[Figure]:
    rows = evidence.sums.filter(np.isin(evidence.sums["n"].to_numpy(), matches)).sort_by("n")
    groups = rows.group_by(["topic", "name"], use_threads=False).aggregate(
        [(c, "list") for c in ("one", "other", "weight")]
    )
    for group in groups.sort_by([("topic", "ascending"), ("name", "ascending")]).to_batches(1):
        one, other, weight = (group[f"{name}_list"].flatten().to_numpy() for name in ("one", "other", "weight"))
        if occurs := int(np.count_nonzero(abs(one) + abs(other))):
            error = _standard_error(one - other, weight) if np.count_nonzero(one != other) >= FEWEST_MATCHES else None
            means = one.sum() / weight.sum(), other.sum() / weight.sum()
            yield Figure(group["topic"][0].as_py(), group["name"][0].as_py(), occurs, int(weight.sum()), *means, error)


def _standard_error(differences: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    chance, count = np.random.default_rng(0), len(weights)
    draws = (chance.integers(count, size=count) for _ in range(RESAMPLES))
    return float(
        np.std([differences[draw].sum() / weights[draw].sum() for draw in draws]) * (count / (count - 1)) ** 0.5
    )


def _with_margins(family: Sequence[Section]) -> Iterator[Section]:
    tested = sum(figure.error is not None for section in family for figure in section.figures)

    def widened(figure: Figure) -> Figure:
        if figure.error is None:
            return figure
        return replace(figure, margin=figure.error * student.isf(DOUBT / 2 / tested, figure.matches - 1))

    return (section._replace(figures=list(map(widened, section.figures))) for section in family)
