"""The report as one HTML page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from squadsense.archive.report.evidence import Evidence
from squadsense.archive.report.figures import FEWEST_MATCHES, Figure, Section


class Topic(NamedTuple):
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
    environment.filters |= {"amount": amount, "reach": _reach}
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    return template.render(evidence=evidence, sections=sections, topics=TOPICS, fewest=FEWEST_MATCHES)


def amount(value: float, topic: Topic, signed: bool = False) -> str:
    sign = "+" if signed else ""
    text = f"{100 * value:{sign}.1f}{'' if signed else '%'}" if topic.is_share else f"{value:+.2f}"
    return text.replace("-", "\N{MINUS SIGN}")


def _reach(figures: Sequence[Figure]) -> float:
    """Half the width of the scale that holds all their intervals."""
    return max(abs(figure.difference) + (figure.margin or 0) for figure in figures) or 1.0
