"""Times and durations in any common form, as seconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache

from dateutil import parser

from squadsense.events.faults import ambiguous, invalid
from squadsense.events.numerals import number, parse_number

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
