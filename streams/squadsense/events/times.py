"""Times and durations in any common form, as seconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from squadsense.events.faults import FaultCode, Refusal, invalid, missing, shown
from squadsense.events.numerals import Mark, optional_number, parse_number

LATEST = 1e11  # as seconds this is the year 5138; as milliseconds, 1973
_FINER_UNITS = ((1e11, 1e14, 10**3), (1e15, 1e16, 10**6), (1e18, 1e19, 10**9))  # from, to, counts in a second
_FIX = "but must be seconds, Unix milliseconds or an ISO 8601 time such as 2019-08-14T17:17:25Z"

_ELAPSED = re.compile(r"(\d{1,4}):([0-5]\d):([0-5]\d(?:[.,]\d{1,9})?)")
_YEAR_FIRST = re.compile(r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)\b")
_NAMED_MONTH = re.compile(r"(?:[a-z]{3,9}, )?(\d\d?[ -][a-z]{3,9}[ -]\d{4}|[a-z]{3,9} \d\d?,? \d{4})", re.I)
_CLOCK = re.compile(
    r"(?:[T_, -]+(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?)?"
    r" ?(?P<half>[AP]M)? ?(?:Z|UTC|GMT)? ?(?P<offset>[+-]\d\d(?::?\d\d)?)?",
    re.I,
)


def timestamp(value: object, mark: Mark) -> float:
    """An event's `ts` in seconds."""
    count = _from_text(value.strip(), mark) if type(value) is str else value
    if type(count) is float or type(count) is int:
        if -LATEST < count < LATEST:
            return float(count)
        for start, end, per_second in _FINER_UNITS:
            if start <= count < end:
                return count / per_second
    raise missing("ts") if count is None else invalid("ts", value, _FIX)


def duration(value: object, mark: Mark) -> float | None:
    """A result's `duration_s`, which a spreadsheet may show as `0:09:41`."""
    if type(value) is str and (elapsed := _elapsed(value.strip())) is not None:
        return elapsed
    seconds = optional_number(value, "duration_s", mark)
    if seconds is not None and seconds < 0:
        raise invalid("duration_s", value, "but cannot be negative; leave it out if it is not known")
    return seconds


def _from_text(text: str, mark: Mark) -> float | None:
    if not text:
        return None
    if (seconds := parse_number(text, "ts", mark)) is not None or (seconds := _elapsed(text)) is not None:
        return seconds
    with suppress(ValueError, OverflowError):
        moment = _moment(" ".join(text.split()))
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if 0 <= seconds < LATEST:  # outside lie only placeholders, such as C#'s 0001-01-01
            return seconds
    raise invalid("ts", text, _FIX)


def _elapsed(text: str) -> float | None:
    if not (parts := _ELAPSED.fullmatch(text)):
        return None
    return round(int(parts[1]) * 3600 + int(parts[2]) * 60 + float(parts[3].replace(",", ".")), 9)


def _moment(text: str) -> datetime:
    """Respell the date and the clock as ISO 8601, and leave the calendar to the standard library."""
    day, rest = _date(text)
    if not day:
        return datetime.fromisoformat(text)
    if not (clock := _CLOCK.fullmatch(rest)):
        raise ValueError(text)
    hour = int(clock["hour"] or 0)
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"].upper() == "PM" else 0)
    time = f"{hour:02}:{clock['minute'] or '00'}:{clock['second'] or '00'}.{clock['fraction'] or 0}"
    return datetime.fromisoformat(f"{day}T{time}{clock['offset'] or ''}")


def _date(text: str) -> tuple[str | None, str]:
    """The date that the text begins with, in ISO 8601, and the rest of the text."""
    if found := _YEAR_FIRST.match(text):
        return f"{found['year']}-{found['month']:0>2}-{found['day']:0>2}", text[found.end() :]
    if found := _YEAR_LAST.match(text):
        first, second, year = int(found[1]), int(found[3]), found[4]
        day_first = found[2] == "." or first > 12 or first == second
        if len(year) == 2 or not (day_first or second > 12):
            reason = f"ts is {shown(text)}, where day, month and year could be in more than one order; use YYYY-MM-DD."
            raise Refusal(FaultCode.AMBIGUOUS, "ts", reason)
        day, month = (first, second) if day_first else (second, first)
        return f"{year}-{month:02}-{day:02}", text[found.end() :]
    if found := _NAMED_MONTH.match(text):
        words = found[1].replace("-", " ").replace(",", "")
        for layout in ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"):
            with suppress(ValueError):
                return datetime.strptime(words, layout).date().isoformat(), text[found.end() :]
    return None, text
