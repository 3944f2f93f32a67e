"""Names from open sets: roles, modes, maps and formations.

Ids, which are kept as they are spelt, and names from open sets (roles, modes, maps), which are case-folded.

Numbers as people and locales write them: `3730`, `"3730"`, `"12,5"`, `"1 234,5"`.

Times and durations in any common form, as seconds.
"""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from dateutil import parser

from squadsense_models.events.faults import ambiguous, invalid, missing, past_limit, shown

_ROLE = re.compile(r"[^,;|]+")
_PRINTED_LIST = re.compile(r"\[(.*)]|{(.*)}|c\((.*)\)", re.DOTALL)
_PRINTED_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^,;|\s][^,;|]*)""")


def fold(name: str) -> str:
    """The same however it was typed. Folding case can undo normalisation and the reverse, so both are done twice."""
    for _ in range(2):
        name = " ".join(normalize("NFKC", name.casefold()).split())
    return name


def split_roles(text: str) -> list[str]:
    """From `assault`, `assault|jet`, `assault, jet`, or a list as JSON, Python, PostgreSQL or R prints it."""
    if printed := _PRINTED_LIST.fullmatch(text.strip()):
        return list(map("".join, _PRINTED_ITEM.findall("".join(printed.groups("")))))
    return _ROLE.findall(text)


_EXACT_IN_A_DOUBLE = 2.0**53
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_NOT_TEXT = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_NEEDS_A_LOOK = re.compile(r"[\x00-\x1f+\s]")
_PLAIN = bytes(range(ord("!"), 127)).replace(b"+", b"")
_ROUNDED = "an id that lost digits as a floating-point number; export it as text"


def are_plain(ids: Sequence[str], longest: int) -> bool:
    """Whether `identifier` would have nothing to change or refuse: nearly always so, and quicker to ask of many."""
    try:
        text = "".join(ids).encode()
    except (TypeError, UnicodeError):
        return False
    plain = not text.translate(None, _PLAIN) or not _NEEDS_A_LOOK.search(text.decode())
    return plain and (len(text) <= longest or max(map(len, ids)) <= longest)


def identifier(value: object, field: str, longest: int) -> str:
    """An id as a string, with every digit of one that came as a number."""
    if (found := optional_identifier(value, field, longest)) is None:
        raise missing(field)
    return found


def optional_identifier(value: object, field: str, longest: int) -> str | None:
    text = checked_text(as_text(value, field), field, longest)
    if "+" in text and _SCIENTIFIC.fullmatch(text):
        raise invalid(field, text, _ROUNDED)
    return text or None


def folded_name(value: object, field: str, longest: int) -> str | None:
    """A role, mode, map or formation, spelt the same however it was typed."""
    if len(text := as_text(value, field)) > longest:
        checked_text(text, field, longest)  # refused before it can fill the cache
    return _folded(text, field, longest)


@lru_cache(maxsize=4096)
def _folded(text: str, field: str, longest: int) -> str | None:
    return checked_text(fold(text), field, longest) or None


def checked_text(text: str, field: str, longest: int) -> str:
    """Text that is safe to put in a Redis key, a Kafka key or a line of a log."""
    if len(text) > longest:
        raise past_limit(field, f"{field} {shown(text)} has {len(text)} characters", "id_length", longest)
    if not text.isprintable() and _NOT_TEXT.search(text):
        raise invalid(field, text, "which holds a control character or broken Unicode; send plain text as UTF-8")
    return text


def as_text(value: object, field: str) -> str:
    if type(value) is str:
        return value.strip()
    if value is None:
        return ""
    if type(value) is int:
        return str(value)
    if type(value) is float and value.is_integer():  # Godot writes every number as a double
        if abs(value) >= _EXACT_IN_A_DOUBLE:
            raise invalid(field, value, _ROUNDED)
        return str(int(value))
    raise invalid(field, value, "but must be a string or a whole number")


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


LATEST = 1e11  # as seconds this is the year 5138; as milliseconds, 1973
YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b")

_FINER_UNITS = ((1e11, 1e13, 10**3), (1e15, 1e16, 10**6), (1e18, 1e19, 10**9))  # from, to, counts in a second
_FIX = "but must be seconds, Unix milliseconds or an ISO 8601 time such as 2019-08-14T17:17:25Z"
_ELAPSED = re.compile(r"(?:0 days )?(\d{1,4}):([0-5]\d):([0-5]\d(?:[.,]\d{1,9})?)")
_WHOLE_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|(?:[a-z]{3,9}, )?(?:\d\d?[ -][a-z]{3,9}[ -]|[a-z]{3,9} \d\d?,? )\d{4}",
    re.I,
)
_CLOCK = re.compile(r"[T_, -]+(\d\d?)[:.](\d\d)(?:[:.](\d\d)(?:[.,:](\d+))?)?", re.I)  # Unreal's is -17.17.25:100
_ZONE_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT) ?(?=[+-])", re.I)  # dateutil would turn its sign round, as POSIX does


def timestamp(value: object, field: str = "ts") -> float | None:
    """An event's `ts` in seconds."""
    count = _from_text(value.strip()) if type(value) is str else value
    if type(count) is float or type(count) is int:
        if -LATEST < count < LATEST:
            return count
        for start, end, per_second in _FINER_UNITS:
            if start <= count < end:
                return count / per_second
    if count is not None:
        raise invalid(field, value, _FIX)
    return None


def duration(value: object, field: str) -> float | None:
    """A number of seconds, which a spreadsheet may show as `0:09:41` and protobuf as `581s`."""
    if type(value) is not str:
        return number(value, field)
    elapsed = _elapsed(value.strip())
    return number(value.removesuffix("s"), field) if elapsed is None else elapsed


def days_first(text: object) -> set[bool]:
    """Whether a date such as 13/01/2026 has its day first. Empty if it does not show that."""
    if type(text) is not str or not (date := YEAR_LAST.match(text)):
        return set()
    return {True} if date[2] == "." or int(date[1]) > 12 else {False} if int(date[3]) > 12 else set()


def _from_text(text: str) -> float | None:
    if not text:
        return None
    if (seconds := parse_number(text, "ts")) is not None or (seconds := _elapsed(text)) is not None:
        return seconds
    if (date := YEAR_LAST.match(text)) and (len(date[4]) == 2 or not (days_first(text) or date[1] == date[3])):
        raise ambiguous("ts", text, "where day, month and year could be in more than one order; use YYYY-MM-DD")
    with suppress(ValueError, OverflowError):
        moment = _moment(" ".join(text.split())[:80])
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if 0 <= seconds < LATEST:  # outside lie only placeholders, such as C#'s 0001-01-01
            return seconds
    raise invalid("ts", text, _FIX)


def _elapsed(text: str) -> float | None:
    if not (parts := _ELAPSED.fullmatch(text)):
        return None
    return round(int(parts[1]) * 3600 + int(parts[2]) * 60 + float(parts[3].replace(",", ".")), 9)


@lru_cache(maxsize=256)  # the rows of a tick or a match share one time
def _moment(text: str) -> datetime:
    """dateutil would fill in from today whatever a date lacks, so it is given only whole ones."""
    if not (date := _WHOLE_DATE.match(text)):
        return datetime.fromisoformat(text)
    rest = _ZONE_BEFORE_OFFSET.sub("", text[date.end() :])
    if clock := _CLOCK.match(rest):
        rest = "{}:{}:{}.{}".format(*clock.groups("00")) + rest[clock.end() :]
    with suppress(ValueError):
        return datetime.fromisoformat(f"{date[0]}T{rest}")
    return parser.parse(f"{date[0]} {rest}", dayfirst=True in days_first(text), tzinfos=_zone)


def _zone(name: str | None, offset: int | None) -> timezone:
    if name and offset is None:
        raise ValueError(name)  # CST is three different zones
    return timezone(timedelta(seconds=offset or 0))
