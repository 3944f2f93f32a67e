"""Ids, which are kept as they are spelt, and names from open sets (roles, modes, maps), which are case-folded."""

import re
from collections.abc import Iterable
from functools import lru_cache
from unicodedata import normalize

from squadsense.events.faults import invalid, missing, past_limit, shown

_EXACT_IN_A_DOUBLE = 2.0**53
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_NOT_TEXT = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_ROUNDED = "an id that lost digits as a floating-point number; export it as text"


def are_plain(ids: Iterable[str], longest: int) -> bool:
    """Whether `identifier` would have nothing to change or refuse: nearly always so, and quicker to ask of many."""
    try:
        text = "".join(ids)
    except TypeError:
        return False
    short = len(text) <= longest or max(map(len, ids)) <= longest
    return short and text.isprintable() and " " not in text and "+" not in text


def identifier(value: object, field: str, longest: int) -> str:
    """An id as a string, with every digit of one that came as a number."""
    if type(value) is str and 0 < len(value) <= longest and value.isprintable() and " " not in value:
        return _not_scientific(value, field) if "+" in value else value
    found = optional_identifier(value, field, longest)
    if found is None:
        raise missing(field)
    return found


def optional_identifier(value: object, field: str, longest: int) -> str | None:
    return _not_scientific(checked_text(_text(value, field), field, longest), field) or None


def _not_scientific(text: str, field: str) -> str:
    if "+" in text and _SCIENTIFIC.fullmatch(text):
        raise invalid(field, text, _ROUNDED)
    return text


def folded_name(value: object, field: str, longest: int) -> str | None:
    """A role, mode, map or label, spelt the same however it was typed."""
    if value is None:
        return None
    text = value if type(value) is str else _text(value, field)
    if len(text) > longest:
        text = checked_text(text.strip(), field, longest)
    return _folded(text, field, longest)


def folded_roles(roles: tuple[str, ...], most: int, longest: int) -> tuple[str, ...]:
    """Each role once."""
    if len(roles) > most:
        raise past_limit("roles", f"The result has {len(roles)} roles", "roles", most)
    return tuple(dict.fromkeys([role for name in roles if (role := folded_name(name, "roles", longest))]))


@lru_cache(maxsize=4096)
def _folded(text: str, field: str, longest: int) -> str | None:
    """Folding case can undo normalisation and the reverse, which is why Unicode does both twice."""
    for _ in range(2):
        text = " ".join(normalize("NFKC", text.casefold()).split())
    return checked_text(text, field, longest) or None


def checked_text(text: str, field: str, longest: int) -> str:
    """Text that is safe to put in a Redis key, a Kafka key or a line of a log."""
    if len(text) > longest:
        raise past_limit(field, f"{field} {shown(text)} has {len(text)} characters", "id_length", longest)
    if not text.isprintable() and _NOT_TEXT.search(text):
        raise invalid(field, text, "which holds a control character or broken Unicode; send plain text as UTF-8")
    return text


def _text(value: object, field: str) -> str:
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
