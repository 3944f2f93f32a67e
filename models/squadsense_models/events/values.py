"""Parsers for single values, as games, spreadsheets and locales write them: ids, names, numbers, vectors, times.

Each `parse_` function takes a value and its field's name. It returns None if the value says that there is none, and
raises `EventError` if it cannot be used.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from squadsense_models.events.faults import EventError, FaultCode, ambiguous, invalid, missing, past_limit, quote

# Ids are kept as they are spelt. Names from open sets, such as roles, modes and maps, are case-folded.

_EXACT_IN_A_DOUBLE = 2.0**53
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_NOT_TEXT = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_LOST_DIGITS = "an id that lost digits as a floating-point number; export it as text"
_ROLE = re.compile(r"[^,;|]+")
_PRINTED_LIST = re.compile(r"\[(.*)]|{(.*)}|c\((.*)\)", re.DOTALL)
_PRINTED_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^,;|\s][^,;|]*)""")


def parse_id(value: object, field: str, longest: int) -> str | None:
    """Return an id as a string, with every digit of one that came as a number."""
    if type(value) is str and len(value) <= longest and value.isprintable() and "+" not in value:
        return value.strip() or None
    text = check_text(as_text(value, field), field, longest)
    if "+" in text and _SCIENTIFIC.fullmatch(text):
        raise invalid(field, text, _LOST_DIGITS)
    return text or None


def parse_required_id(value: object, field: str, longest: int) -> str:
    """Parse an id that must be there."""
    if (found := parse_id(value, field, longest)) is None:
        raise missing(field)
    return found


def are_plain_ids(ids: Sequence[str], longest: int) -> bool:
    """Return True if `parse_id` would change and refuse none of these. It is much quicker than parsing each."""
    try:
        text = "".join(ids)
    except TypeError:  # one is a number
        return False
    is_plain = text.isprintable() and " " not in text and "+" not in text
    return is_plain and (len(text) <= longest or max(map(len, ids)) <= longest)


def parse_name(value: object, field: str, longest: int) -> str | None:
    """Parse a role, mode, map or formation, so that it is spelt the same however it was typed."""
    if type(value) is not str or len(value) > longest:
        value = as_text(value, field)
        if len(value) > longest:
            check_text(value, field, longest)  # refused before it can fill the cache
    return _fold_and_check(value, field, longest)


@lru_cache(maxsize=4096)
def _fold_and_check(text: str, field: str, longest: int) -> str | None:
    return check_text(fold(text.strip()), field, longest) or None


def fold(name: str) -> str:
    """Fold a name's case, spacing and Unicode form."""
    for _ in range(2):  # folding case can undo normalisation, and the reverse
        name = " ".join(normalize("NFKC", name.casefold()).split())
    return name


def parse_display_name(value: object, longest: int) -> str | None:
    """Return a player's or a weapon's name as it is to be shown. It is cut to size, since it never rejects an event."""
    text = str(value)[:longest] if type(value) in (str, int) else ""
    return _NOT_TEXT.sub(" ", text).strip() or None


def split_roles(value: object) -> list[Any]:
    """Split `assault|jet`, `assault, jet`, or a list as JSON, Python, PostgreSQL or R prints it."""
    if type(value) is not str:
        return value if type(value) is list else [] if value in (None, {}) else [value]  # Lua's empty array is {}
    if printed := _PRINTED_LIST.fullmatch(value.strip()):
        return list(map("".join, _PRINTED_ITEM.findall("".join(printed.groups("")))))
    return _ROLE.findall(value)


def as_text(value: object, field: str) -> str:
    """Return a string without the space around it, or a whole number's digits."""
    if type(value) is str:
        return value.strip()
    if value is None:
        return ""
    if type(value) is int:
        return str(value)
    if type(value) is float and value.is_integer():  # Godot writes every number as a double
        if abs(value) >= _EXACT_IN_A_DOUBLE:
            raise invalid(field, value, _LOST_DIGITS)
        return str(int(value))
    raise invalid(field, value, "but must be a string or a whole number")


def check_text(text: str, field: str, longest: int) -> str:
    """Return the text if it is safe to put in a Redis key, a Kafka key or a line of a log."""
    if len(text) > longest:
        raise past_limit(field, f"{field} {quote(text)} has {len(text)} characters", "id_length", longest)
    if not text.isprintable() and _NOT_TEXT.search(text):
        raise invalid(field, text, "which holds a control character or broken Unicode; send plain text as UTF-8")
    return text


# Which words mean true and false depends on the field. In an extra, `T` may be a team and `NO` a country. As a
# vehicle, `1` is an id.

OUT_OF_PLAY = ("dead", "is_dead", "spectator", "is_spectator")
SIGNS_OF_LIFE = ("alive", "is_alive", "health", *OUT_OF_PLAY)
NOBODY = frozenset({"-1", "4294967295", "none", "null", "nil"})
_BOOLEANS = {"true": True, "false": False}
_YES_OR_NO = _BOOLEANS | {"t": True, "yes": True, "f": False, "no": False}
_FLAGS = _YES_OR_NO | {"1": True, "1.0": True, "0": False, "0.0": False}
_VEHICLE_FLAGS = _YES_OR_NO | dict.fromkeys(["0", "foot", "on_foot", *NOBODY], False)


def parse_flag(value: object, field: str) -> bool | None:
    if (word := str(value).strip().lower()) and word not in _FLAGS:
        raise invalid(field, value, "but must be true or false")
    return _FLAGS.get(word)


def parse_vehicle(value: object, field: str, longest: int) -> str | bool | None:
    """Return a vehicle's id, True for a vehicle that has none, or None for a unit on foot."""
    if type(value) is bool:
        return value or None
    text = parse_id(value, field, longest) or ""
    return _VEHICLE_FLAGS.get(text.lower(), text) or None


# Numbers: `3730`, `"3730"`, `"12,5"`, `"1 234,5"`.

LARGEST = 1e15
"""No score, rank or duration is larger, and a regression's sums of squares stay finite below it."""
AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""`1,234` or `1.234`. On its own, the first is refused, and the second is read as programs write it."""
AMBIGUOUS_NUMBER_FIX = (
    "which may have a decimal mark or a thousands separator; "
    "write numbers with a decimal point and without thousands separators"
)
ZERO_PADDED = re.compile(r"0\d+|\d+\.\d+0")
"""Text such as 007 or 1.10, which as a number would be spelt another way."""

_AMBIGUOUS_IN_JSON = re.compile(rf'(?<!\\)"({AMBIGUOUS_NUMBER.pattern})"(?!:)')
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_WITH_POINT = re.compile(rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:,\d{{3}})+|(?=\.\d))(?:\.\d*)?{_EXPONENT}", re.ASCII)
_WITH_COMMA = re.compile(rf"[+-]?(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?{_EXPONENT}", re.ASCII)
_SPACED_THOUSANDS = re.compile(r"[+-]?\d{1,3}(?:[ '\u00a0\u202f\u2019]\d{3})+(?:[.,]\d+)?")
_NO_VALUE = re.compile(r"|[+-]?(?:nan(?:\(ind\))?|inf|infinity|\u221e)|null|none|#?n/a|na|[-\u2013\u2014]", re.I)


def parse_number(value: object, field: str) -> float | None:
    """Return a finite number. An int stays one, since it may be too large for a float."""
    found = number_from_text(value, field) if type(value) is str else value
    if type(found) is float:
        return found if math.isfinite(found) else None
    if type(found) is int:
        return found
    if value is None:
        return None
    raise invalid(field, value, "but must be a number such as 12.5")


def number_from_text(text: str, field: str) -> float | None:
    """Return the number that a text spells, NaN if it spells no value or no finite one, and None for other text."""
    if "," not in text and _WITH_POINT.fullmatch(text):
        return float(text)
    text = text.strip().replace("\u2212", "-")
    if _SPACED_THOUSANDS.fullmatch(text):
        return float(re.sub(r"[^\d.+-]", "", text.replace(",", ".")))
    if "," in text and AMBIGUOUS_NUMBER.fullmatch(text):
        raise ambiguous(field, text, AMBIGUOUS_NUMBER_FIX)
    if _WITH_POINT.fullmatch(text):
        return number_with_mark(text, ".")
    if _WITH_COMMA.fullmatch(text):
        return number_with_mark(text, ",")
    return math.nan if _NO_VALUE.fullmatch(text) else None


def number_with_mark(text: str, decimal_mark: str) -> float:
    return float(text.replace("," if decimal_mark == "." else ".", "").replace(",", "."))


def find_decimal_marks(values: Iterable[object]) -> set[str]:
    """Return the decimal marks of the values that can be read in only one way."""
    texts = [value for value in values if type(value) is str and not value.isdigit()]
    readings = {(bool(_WITH_POINT.fullmatch(text)), bool(_WITH_COMMA.fullmatch(text))) for text in texts}
    return {"." if point else "," for point, comma in readings if point != comma}


def resolve_ambiguous_numbers(record: object) -> Any:
    """Return a record with each `"1,234"` read by the decimal mark of its other numbers, or None if it cannot be."""
    text = json.dumps(record)
    if len(marks := find_decimal_marks(re.findall(r'"([\d.,eE+-]+)"', text))) != 1:
        return None
    text, count = _AMBIGUOUS_IN_JSON.subn(lambda found: str(number_with_mark(found[1], *marks)), text)
    return json.loads(text) if count else None


def is_number(value: object) -> bool:
    try:
        return parse_number(value, "") is not None
    except EventError as error:
        return error.code is FaultCode.AMBIGUOUS


def parse_extra(value: object, longest: int) -> str | float | None:
    """Return a result's extra field as a number or a text, or None if it is neither."""
    if type(value) is not str and isinstance(value, (int, float)) and abs(value) < LARGEST:
        return float(value)
    text = str(value).strip() if isinstance(value, (str, int)) else ""
    return _extra_from_text(text) if 0 < len(text) <= longest else None


@lru_cache(maxsize=4096)  # a region or a platform comes round again and again
def _extra_from_text(text: str) -> str | float | None:
    if (word := text.lower()) in _BOOLEANS:
        return float(_BOOLEANS[word])
    with suppress(EventError):
        is_a_name = word in ("na", "none") or ZERO_PADDED.fullmatch(text)  # North America; no perk
        found = None if is_a_name else number_from_text(text, "")
        if found is None or (abs(found) >= LARGEST and text.isdigit()):  # so many digits are an id
            return check_text(text, "", len(text))
        return found if abs(found) < LARGEST else None
    return None


# Vectors as engines print them: `(1, 2, 3)`, `X=1.0 Y=2.0 Z=3.0`, `1 2 3`.

_BRACKETED = re.compile(r"(?:\w*[(\[<{])(.*)[)\]>}]")
_LABELLED = re.compile(r"""\b([xyz])["']?\s*[=:]\s*((?:[^\s,;]+|,(?=\d))+)""")
_SEPARATOR = re.compile(r"\s+[,;]\s*|[,;]?\s+|;")


def split_vector(text: str) -> object:
    """Return the coordinates, by axis if they are labelled. Engines never group thousands, so a comma is decimal."""

    def coordinate(part: str) -> object:
        try:
            return float(part.replace(",", "."))
        except ValueError:
            return part

    if len(text := text.strip().lower()) > 200:
        return text
    if bracketed := _BRACKETED.fullmatch(text):
        text = bracketed[1].strip()
    if labelled := _LABELLED.findall(text):
        return {axis: coordinate(value) for axis, value in labelled}
    parts = _SEPARATOR.split(text) if text else []
    return list(map(coordinate, text.split(",") if len(parts) == 1 else parts))


# Times and durations, which all become seconds.

LATEST = 1e11
"""The bound on a time in seconds. As seconds it is the year 5138, and as milliseconds 1973."""
YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b")

_FINER_UNITS = ((1e11, 1e13, 10**3), (1e15, 1e16, 10**6), (1e18, 1e19, 10**9))  # from, to, counts in a second
_TIME_FIX = "but must be seconds, Unix milliseconds or an ISO 8601 time such as 2019-08-14T17:17:25Z"
_ELAPSED = re.compile(r"(?:(?:(\d{1,4}) days?,? )?(\d{1,4}):)?(\d{1,4}):([0-5]\d(?:[.,]\d{1,9})?)")
_WHOLE_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|(?:[a-z]{3,9}, )?(?:\d\d?[ -][a-z]{3,9}[ -]|[a-z]{3,9} \d\d?,? )\d{4}",
    re.I,
)
_CLOCK = re.compile(r"[T_, -]+(\d\d?)[:.](\d\d)(?:[:.](\d\d)(?:[.,:](\d+))?)?", re.I)  # Unreal's is -17.17.25:100
_ZONE_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT) ?(?=[+-])", re.I)  # dateutil would turn its sign round, as POSIX does


def parse_timestamp(value: object, field: str) -> float | None:
    count = _time_from_text(value.strip()) if type(value) is str else value
    if type(count) is float or type(count) is int:
        if -LATEST < count < LATEST:
            return count
        for start, end, per_second in _FINER_UNITS:
            if start <= count < end:
                return count / per_second
    if count is not None:
        raise invalid(field, value, _TIME_FIX)
    return None


def parse_clock(value: object, field: str, from_count: Callable[[float], float]) -> float | None:
    """Parse a time within a match. Only a plain count is in frames: a date or a Unix time has its own unit."""
    if type(value) is str and (elapsed := _elapsed_seconds(value.strip(), is_clock=True)) is not None:
        return elapsed
    ts = parse_timestamp(value, field)
    is_count = ts == (number_from_text(value, field) if type(value) is str else value)
    return from_count(ts) if ts and is_count else ts


def parse_duration(value: object, field: str) -> float | None:
    """Return a number of seconds, which a spreadsheet may show as `0:09:41` and protobuf as `581s`."""
    if type(value) is not str:
        return parse_number(value, field)
    elapsed = _elapsed_seconds(value.strip())
    return parse_number(value.removesuffix("s"), field) if elapsed is None else elapsed


def find_day_first(text: object) -> set[bool]:
    """Return {True} for a date such as 13/01/2026, {False} for 01/13/2026, and nothing if it shows no order."""
    if type(text) is not str or not (date := YEAR_LAST.match(text)):
        return set()
    return {True} if date[2] == "." or int(date[1]) > 12 else {False} if int(date[3]) > 12 else set()


def _time_from_text(text: str) -> float | None:
    if not text:
        return None
    if (seconds := number_from_text(text, "ts")) is not None or (seconds := _elapsed_seconds(text)) is not None:
        return seconds
    if (date := YEAR_LAST.match(text)) and (len(date[4]) == 2 or not (find_day_first(text) or date[1] == date[3])):
        raise ambiguous("ts", text, "where day, month and year could be in more than one order; use YYYY-MM-DD")
    with suppress(ValueError, OverflowError):
        moment = _datetime_from_text(" ".join(text.split())[:80])
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if 0 <= seconds < LATEST:  # outside lie only placeholders, such as C#'s 0001-01-01
            return seconds
    raise invalid("ts", text, _TIME_FIX)


def _elapsed_seconds(text: str, *, is_clock: bool = False) -> float | None:
    """`9:41` is minutes and seconds on a match's clock, but elsewhere it may be a time of day."""
    if not (parts := _ELAPSED.fullmatch(text)) or not (is_clock or parts[2] or len(parts[4]) > 2):
        return None
    days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in parts.groups("0"))
    return round(((days * 24 + hours) * 60 + minutes) * 60 + seconds, 9)


@lru_cache(maxsize=256)  # the rows of a tick or a match share one time
def _datetime_from_text(text: str) -> datetime:
    if not (date := _WHOLE_DATE.match(text)):  # dateutil would fill in from today whatever a date lacks
        return datetime.fromisoformat(text)
    rest = _ZONE_BEFORE_OFFSET.sub("", text[date.end() :])
    if clock := _CLOCK.match(rest):
        rest = "{}:{}:{}.{}".format(*clock.groups("00")) + rest[clock.end() :]
    with suppress(ValueError):
        return datetime.fromisoformat(f"{date[0]}T{rest}")
    from dateutil import parser  # seldom needed, and slow to import

    return parser.parse(f"{date[0]} {rest}", dayfirst=True in find_day_first(text), tzinfos=_fixed_zone)


def _fixed_zone(name: str | None, offset: int | None) -> timezone:
    if name and offset is None:
        raise ValueError(name)  # CST is three different zones
    return timezone(timedelta(seconds=offset or 0))
