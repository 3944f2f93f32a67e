"""From an event's fields to a `MatchResult`."""

import logging
from collections.abc import Iterable
from functools import lru_cache

from squadsense.events.faults import Refusal, past_limit
from squadsense.events.keys import RESULT_FIELDS, Fields
from squadsense.events.limits import Limits
from squadsense.events.names import checked_text, folded_name, identifier
from squadsense.events.numerals import LARGEST, Mark, number, optional_number, parse_number
from squadsense.events.times import duration, timestamp
from squadsense_models.styles.result import MatchResult

log = logging.getLogger(__name__)

_NOT_EXTRAS = RESULT_FIELDS | {"role"}
_ALSO_WORDS = frozenset({"na", "none"})  # North America; no perk
_NUMBER = (int, float)
_TRUTHS = {"true": 1.0, "false": 0.0}


class ResultReader:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._warned_of_extras = False

    def read(self, fields: Fields, mark: Mark) -> MatchResult:
        get, longest = fields.get, self._limits.id_length
        return MatchResult(
            identifier(get("match_id"), "match_id", longest),
            identifier(get("player_id"), "player_id", longest),
            timestamp(get("ts"), mark),
            number(get("score"), "score", mark),
            optional_number(get("rank"), "rank", mark),
            self._roles(get("roles", get("role"))),
            folded_name(get("mode"), "mode", longest),
            folded_name(get("map"), "map", longest),
            duration(get("duration_s"), mark),
            {} if _NOT_EXTRAS.issuperset(fields) else self._extras(fields, mark),
        )

    def _roles(self, value: object) -> tuple[str, ...]:
        given = value if type(value) is list else [value]
        if len(given) > self._limits.roles:
            raise past_limit("roles", f"The result has {len(given)} roles", "roles", self._limits.roles)
        return _distinct(given, self._limits.id_length)

    def _extras(self, fields: Fields, mark: Mark) -> dict[str, str | float]:
        extras: dict[str, str | float] = {}
        for name, value in fields.items():
            if name in _NOT_EXTRAS or (found := extra(value, mark, self._limits.id_length)) is None:
                continue
            if len(extras) == self._limits.extras:
                if not self._warned_of_extras:
                    log.warning("A result has more fields than limits.extras; those from %r on are left out", name)
                self._warned_of_extras = True
                break
            extras[name] = found
        return extras


@lru_cache(maxsize=4096)
def roles(names: tuple[str, ...], longest: int) -> tuple[str, ...]:
    """Each role once, for names that are known to be text."""
    return _distinct(names, longest)


def _distinct(names: Iterable[object], longest: int) -> tuple[str, ...]:
    return tuple(dict.fromkeys(role for name in names if (role := folded_name(name, "roles", longest))))


def extra(value: object, mark: Mark, longest: int) -> str | float | None:
    """A number or a text. Anything else is left out, since an unknown field never rejects an event."""
    if type(value) is not str:
        if isinstance(value, _NUMBER) and abs(value) < LARGEST:
            return float(value)
        if not isinstance(value, int):
            return None
    text = str(value).strip()
    return _extra_from_text(text, mark, longest) if len(text) <= longest else None


@lru_cache(maxsize=4096)  # a region or a platform comes round again and again
def _extra_from_text(text: str, mark: Mark, longest: int) -> str | float | None:
    try:
        found = None if text.lower() in _ALSO_WORDS else parse_number(text, "", mark)
        if found is None or (abs(found) >= LARGEST and text.isdigit()):  # so many digits are an id
            return _TRUTHS.get(text.lower(), checked_text(text, "", longest))
    except Refusal:
        return None
    return found if abs(found) < LARGEST else None
