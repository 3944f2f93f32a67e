"""Numbers as people and locales write them: `3730`, `"3730"`, `"12,5"`, `"1 234,5"`."""

import math
import re
from collections.abc import Iterable
from typing import Any

from squadsense.events.faults import ambiguous, invalid

LARGEST = 1e15
"""No score, rank or duration is larger, and a regression's sums of squares stay finite below it."""

EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""Two numbers, one a thousand times the other. With a point it is read as programs write it; a comma is in doubt."""
IN_DOUBT = (
    "which may have a decimal mark or a thousands separator; "
    "write numbers with a decimal point and without thousands separators"
)

PADDED = re.compile(r"0\d+|\d+\.\d+0")
"""Text such as 007 or 1.10, which as a number would be spelt another way."""
TRUTHS = {"true": True, "false": False}

_FLAGS = TRUTHS | dict.fromkeys(["1", "1.0", "t", "yes"], True) | dict.fromkeys(["0", "0.0", "f", "no"], False)
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_WITH_POINT = re.compile(rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:,\d{{3}})+|(?=\.\d))(?:\.\d*)?{_EXPONENT}", re.ASCII)
_WITH_COMMA = re.compile(rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?{_EXPONENT}", re.ASCII)
_SPACED_THOUSANDS = re.compile(r"[+-]?\d{1,3}(?:[ '\u00a0\u202f\u2019]\d{3})+(?:[.,]\d+)?")
_NO_VALUE = re.compile(r"|[+-]?(?:nan(?:\(ind\))?|inf|infinity|\u221e)|null|none|#?n/a|na|[-\u2013\u2014]", re.I)


def number(value: object, field: str) -> float | None:
    """A finite number, or None for the ways of writing that there is none. An int may be too large for a float."""
    found = parse_number(value, field) if type(value) is str else value
    if type(found) is float:
        return found if math.isfinite(found) else None
    if type(found) is int:
        return found
    if value is None:
        return None
    raise invalid(field, value, "but must be a number such as 12.5")


def flag(value: object, field: str) -> bool | None:
    if (word := str(value).strip().lower()) and word not in _FLAGS:
        raise invalid(field, value, "but must be true or false")
    return _FLAGS.get(word)


def parse_number(text: str, field: str) -> float | None:
    """The number that a text spells, NaN if it spells no value or no finite one, and None if it is some other text."""
    if "," not in text and _WITH_POINT.fullmatch(text):
        return float(text)
    text = text.strip().replace("\u2212", "-")
    if _SPACED_THOUSANDS.fullmatch(text):
        return float(re.sub(r"[^\d.+-]", "", text.replace(",", ".")))
    if "," in text and EITHER_WAY.fullmatch(text):
        raise ambiguous(field, text, IN_DOUBT)
    if _WITH_POINT.fullmatch(text):
        return with_mark(text, ".")
    if _WITH_COMMA.fullmatch(text):
        return with_mark(text, ",")
    return math.nan if _NO_VALUE.fullmatch(text) else None


def with_mark(text: str, mark: str) -> float:
    return float(text.replace("," if mark == "." else ".", "").replace(",", "."))


def marks_shown(values: Iterable[object]) -> set[str]:
    """The decimal marks of those of the values that can be read in one way only."""
    texts = [value for value in values if type(value) is str and not value.isdigit()]
    readings = {(bool(_WITH_POINT.fullmatch(text)), bool(_WITH_COMMA.fullmatch(text))) for text in texts}
    return {"." if point else "," for point, comma in readings if point != comma}


def with_marks_settled(value: Any) -> Any:
    """A record with each `1,234` read as its other numbers show that it should be."""

    def leaves(node: Any) -> list[Any]:
        inner = node.values() if type(node) is dict else node if type(node) is list else None
        return [node] if inner is None else [leaf for each in inner for leaf in leaves(each)]

    def settled(node: Any) -> Any:
        if type(node) is dict:
            return {key: settled(inner) for key, inner in node.items()}
        if type(node) is list:
            return list(map(settled, node))
        return with_mark(node, *marks) if type(node) is str and EITHER_WAY.fullmatch(node) else node

    marks = marks_shown(leaves(value))
    return settled(value) if len(marks) == 1 else value
