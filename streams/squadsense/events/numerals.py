"""Numbers as people and locales write them: `3730`, `"3730"`, `"12,5"`, `"1 234,5"`."""

import math
import re
from collections.abc import Iterable
from enum import Enum, auto

from squadsense.events.faults import FaultCode, Refusal, invalid, missing, shown

LARGEST = 1e15
"""No score, rank or duration is larger, and a regression's sums of squares stay finite below it."""


class Mark(Enum):
    """What is known of the writer's decimal mark. It only matters for `1,234` and `1.234`."""

    POINT = auto()
    COMMA = auto()
    UNSTATED = auto()  # `1.234` is read as programs write it; `1,234` is in doubt
    IN_DOUBT = auto()  # both are

    __hash__ = object.__hash__  # an Enum's own is written in Python, and marks are in the keys of caches


_POINT_IS_DECIMAL = (Mark.UNSTATED, Mark.POINT)
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_WITH_POINT = re.compile(rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:,\d{{3}})+|(?=\.\d))(?:\.\d*)?{_EXPONENT}", re.ASCII)
_WITH_COMMA = re.compile(rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?{_EXPONENT}", re.ASCII)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SPACED_THOUSANDS = re.compile(r"[+-]?\d{1,3}(?:[ '\u00a0\u202f\u2019]\d{3})+(?:[.,]\d+)?")
_NO_VALUE = re.compile(r"|[+-]?(?:nan(?:\(ind\))?|inf|infinity|\u221e)|null|none|#?n/a|na|[-\u2013\u2014]", re.I)


def number(value: object, field: str, mark: Mark = Mark.UNSTATED) -> float:
    """A number that the event must have."""
    found = optional_number(value, field, mark)
    if found is None:
        raise missing(field) if value in (None, "") else invalid(field, value, "but must be a finite number")
    return found


def optional_number(value: object, field: str, mark: Mark = Mark.UNSTATED) -> float | None:
    """A finite number, or None for the ways of writing that there is none."""
    found = value if type(value) is float or type(value) is int else any_number(value, field, mark)
    if -LARGEST < found < LARGEST:
        return float(found)
    if type(found) is float and not math.isfinite(found):
        return None
    raise invalid(field, value, f"but must be a finite number below {LARGEST:.0e}")


def any_number(value: object, field: str, mark: Mark) -> float:
    """The number, however large, or NaN for none. An int stays an int, because it may not fit in a float."""
    if type(value) is float or type(value) is int:
        return value
    if value is None:
        return math.nan
    if type(value) is str and (found := parse_number(value, field, mark)) is not None:
        return found
    raise invalid(field, value, "but must be a number such as 12.5")


def parse_number(text: str, field: str, mark: Mark) -> float | None:
    """The number that a text spells, NaN if it spells no value or no finite one, and None if it is some other text."""
    if _PLAIN.fullmatch(text) and (mark in _POINT_IS_DECIMAL or "." not in text):
        return float(text)
    text = text.strip().replace("\u2212", "-")
    if _SPACED_THOUSANDS.fullmatch(text):
        return float(re.sub(r"[^\d.+-]", "", text.replace(",", ".")))
    if in_doubt(text, mark):
        reason = (
            f"{field} is {shown(text)}, which may have a decimal mark or a thousands separator; "
            "write numbers with a decimal point and without thousands separators."
        )
        raise Refusal(FaultCode.AMBIGUOUS, field, reason)
    if _WITH_COMMA.fullmatch(text) and (mark is Mark.COMMA or not _WITH_POINT.fullmatch(text)):
        return float(text.replace(".", "").replace(",", "."))
    if _WITH_POINT.fullmatch(text):
        return float(text.replace(",", ""))
    return math.nan if _NO_VALUE.fullmatch(text) else None


def in_doubt(text: str, mark: Mark) -> bool:
    """Whether the text could be either of two numbers, one a thousand times the other."""
    undecided = mark is Mark.IN_DOUBT or (mark is Mark.UNSTATED and "," in text)
    return undecided and _EITHER_WAY.fullmatch(text) is not None


def marks_used(values: Iterable[object]) -> set[Mark]:
    """The decimal marks shown by those of the values that can be read in one way only."""
    marks = set()
    for value in values:
        if type(value) is str and not value.isdigit():
            point, comma = _WITH_POINT.fullmatch(value), _WITH_COMMA.fullmatch(value)
            if bool(point) != bool(comma):
                marks.add(Mark.POINT if point else Mark.COMMA)
    return marks


def settled(marks: set[Mark], otherwise: Mark) -> Mark:
    """The writer's mark, if the evidence all points one way."""
    return next(iter(marks)) if len(marks) == 1 else otherwise
