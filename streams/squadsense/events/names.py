"""Ids, which are kept as they are spelt, and names from open sets (roles, modes, maps), which are case-folded."""

import re
from collections.abc import Sequence
from functools import lru_cache

from squadsense.events.faults import invalid, missing, past_limit, shown
from squadsense_models.names import fold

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
