"""The one step before the schema: from an event's fields, however a game spells them, to the schema's own."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, get_args, get_type_hints

import msgspec

from squadsense.events.columns import UNIT_IDS, Columns, Fields, roles_in
from squadsense.events.faults import ZEROS, FaultCode, Refusal, invalid, missing, shown
from squadsense.events.kinds import KIND_TAGGED, KINDS
from squadsense.events.limits import Limits
from squadsense.events.names import as_text, checked_text, folded_name, optional_identifier
from squadsense.events.numerals import LARGEST, PADDED, TRUTHS, flag, number, parse_number
from squadsense.events.profiles import Frame
from squadsense.events.schema import CombatEvent, Event, ResultEvent, TickEvent
from squadsense.events.times import duration, timestamp
from squadsense.events.units import EMPTY, OF_A_BODY, Units
from squadsense_models.styles.result import MatchResult

Respell = Callable[[Any, str], Any]
"""From a value and its field's name to the value as the schema spells it, or None if there is none."""

_REQUIRED = {kind.tag: [f.name for f in msgspec.structs.fields(kind.schema) if f.required] for kind in KINDS}
_NEVER_FATAL = frozenset(
    {"round", "order", "label", "tactic", "phase", "mirrored", "attacker", "victim", "impact", "event_id", "winner"}
)
_COMBAT_KINDS = get_args(get_type_hints(CombatEvent)["kind"])
_STAND_INS = frozenset({"role", "is_alive", "health", "facing"})
_NOT_EXTRAS = frozenset({*ResultEvent.__struct_fields__, "role"})
_OF_A_SQUAD = [name for name in TickEvent.__struct_fields__ if name != "units"]
_ONLY_RESULTS_HAVE = ("rank", "roles", "mode", "map", "duration_s")
_ALSO_WORDS = frozenset({"na", "none"})  # North America; no perk
_FIELD_AT_FAULT = re.compile(r"(.*) - at `\$.*?(\w+)(?:\[\d+])?`")


class Spelling:
    """Makes checked events of records. `ignored` counts the optional values that it could not use."""

    def __init__(self, frame: Frame, limits: Limits, columns: Columns) -> None:
        self.ignored = 0
        self.extras_cut = False
        self.units = Units(frame, limits, columns, self._values)
        self._frame, self._limits = frame, limits
        self._in_clean_terms = frame == Frame() and not columns.pairs
        an_id = partial(optional_identifier, longest=limits.id_length)
        a_name = partial(folded_name, longest=limits.id_length)
        self._respell: dict[str, Respell] = {
            **dict.fromkeys(["match_id", "squad_id", "player_id", "team", "round"], an_id),
            **dict.fromkeys(["attacker", "victim", "event_id", "winner"], an_id),
            **dict.fromkeys(["mode", "map", "order", "label", "tactic", "phase", "kind"], a_name),
            **dict.fromkeys(["mirrored", "alive", "is_alive"], flag),
            **dict.fromkeys(["score", "rank", "health"], number),
            "ts": timestamp,
            "duration_s": duration,
            "roles": lambda value, field: [as_text(role, field) for role in roles_in(value)],
            "vehicle": lambda value, field: value if type(value) is bool else an_id(value, field),
            "yaw": self.units.yaw,
            "facing": self.units.facing,
            "impact": self.units.point,
        }

    def event(self, fields: Fields, *, a_row: bool = False) -> Event:
        """Raises `Refusal`."""
        tag = self._tag_of(fields)
        event = self._as_it_stands(tag, fields, a_row) or self._respelt(tag, fields, a_row)
        if isinstance(event, MatchResult) and not _NOT_EXTRAS.issuperset(fields):
            event.extras = self._extras(fields)
        return event

    def _as_it_stands(self, tag: str, fields: Fields, a_row: bool) -> Event | None:
        """Most records need no more than their unknown fields left out, and their numbers read from text."""
        if (tag != "result" and not self._in_clean_terms) or not fields.keys().isdisjoint(_STAND_INS):
            return None
        schema = KIND_TAGGED[tag].schema
        known = {name: value for name in schema.__struct_fields__ if (value := fields.get(name)) is not None}
        if tag == "position":
            known["player_id"] = self.units.player_in(fields, a_row=a_row)
        try:
            return msgspec.convert(known, schema, strict=not a_row).checked(self._limits)
        except (ValueError, OverflowError, Refusal):
            return None

    def _respelt(self, tag: str, fields: Fields, a_row: bool) -> Event:
        counts = self.ignored, self.units.dropped
        try:
            return msgspec.convert(self._spelt(tag, fields, a_row), KIND_TAGGED[tag].schema).checked(self._limits)
        except (Refusal, msgspec.ValidationError) as error:
            self.ignored, self.units.dropped = counts
            raise error if isinstance(error, Refusal) else _from_schema(error, fields) from None

    def _tag_of(self, fields: Fields) -> str:
        """The type that the event states, if it has that type's fields, and otherwise the one that it looks like."""
        if len(fields) > 1 and all(type(value) in (dict, list) for value in fields.values()):
            reason = 'This looks like a table saved by columns; save it by rows, with orient="records" in pandas.'
            raise Refusal(FaultCode.INVALID, None, reason)
        stated = str(fields["type"]).strip().lower() if "type" in fields else ""
        if stated == "position" and self.units.has_coordinates(fields, usable=False):
            return stated
        if stated in _REQUIRED and all(name in fields for name in _REQUIRED[stated]):
            return stated
        if ("attacker" in fields or "victim" in fields) and not fields.get("units"):
            if stated == "combat":
                return stated
            if any(str(said).lower() in _COMBAT_KINDS for said in (stated, *map(fields.get, ("kind", "event")))):
                reason = 'This looks like a combat event; give it "type": "combat", and a kind such as "kill".'
                raise Refusal(FaultCode.MISSING, "type", reason)
        if tag := self._guess(fields) or (stated in _REQUIRED and stated):
            return tag
        raise _no_event(fields)

    def _guess(self, fields: Fields) -> str | None:
        """A serializer with one class for every event writes the other types' fields too, but empty."""
        get = fields.get
        if type(units := get("units")) in (list, dict) and units and not _counts(units):
            return "tick"
        if self.units.has_coordinates(fields, usable=True):
            return "position"
        in_squad, a_player = get("squad_id") not in EMPTY, get("player_id") not in EMPTY
        on_the_move = in_squad or "score" not in fields
        if "x" in fields and on_the_move and all(get(name) in EMPTY for name in _ONLY_RESULTS_HAVE):
            return "position" if any(get(name) not in EMPTY for name in UNIT_IDS) else "tick"  # or nobody is left
        if "score" in fields and (a_player or not in_squad or "units" not in fields):
            return "result"
        if "units" in fields:
            return "tick"
        return "position" if on_the_move and self.units.has_coordinates(fields, usable=False) else None

    def _spelt(self, tag: str, fields: Fields, a_row: bool) -> Fields:
        names = KIND_TAGGED[tag].schema.__struct_fields__
        if tag == "result" and "roles" not in fields:
            fields = fields | {"roles": fields.get("role")}
        spelt = self._values(fields, _OF_A_SQUAD if tag in ("tick", "position") else names)
        if tag == "tick":
            spelt["units"] = self.units.of_tick(fields)
        elif tag == "position":
            spelt |= self.units.of_position(fields, a_row=a_row)
        for name in _REQUIRED[tag]:
            if name not in spelt:
                raise _lacking(name, fields.get(name))
        if "mirrored" in names and self._frame.mirrored:
            spelt["mirrored"] = True
        if "ts" in spelt and tag != "result":
            spelt["ts"] /= self._frame.tick_rate
        return spelt

    def _values(self, fields: Fields, names: Sequence[str]) -> Fields:
        values = {}
        for name in names:
            if (value := fields.get(name)) is None:
                continue
            try:
                if (respell := self._respell.get(name)) is None or (value := respell(value, name)) is not None:
                    values[name] = value
            except Refusal:
                if name not in _NEVER_FATAL and name not in OF_A_BODY:
                    raise
                self.ignored += 1
        return values

    def _extras(self, fields: Fields) -> dict[str, str | float]:
        """Numbers and texts. Anything else is left out, since an unknown field never rejects an event."""
        longest = self._limits.id_length
        extras: dict[str, str | float] = {}
        for name, value in fields.items():
            if name in _NOT_EXTRAS or (found := _extra(value, longest)) is None:
                continue
            if len(extras) == self._limits.extras:
                self.extras_cut = True
                break
            extras[name] = found
        if extras.get("type") == "result" and not self.units.has_coordinates(fields, usable=True):
            del extras["type"]  # it is kept only where the result would be taken for a position without it
        return extras


def _counts(units: Any) -> bool:
    """Whether `units` is a result's tally, such as {"tanks": 3}."""
    return type(units) is dict and all(type(count) in (int, float) for count in units.values())


def _extra(value: object, longest: int) -> str | float | None:
    if type(value) is not str and isinstance(value, (int, float)) and abs(value) < LARGEST:
        return float(value)
    text = str(value).strip() if isinstance(value, (str, int)) else ""
    return _extra_from_text(text, longest) if 0 < len(text) <= longest else None


@lru_cache(maxsize=4096)  # a region or a platform comes round again and again
def _extra_from_text(text: str, longest: int) -> str | float | None:
    with suppress(Refusal):
        found = None if text.lower() in _ALSO_WORDS or PADDED.fullmatch(text) else parse_number(text, "")
        if found is None or (abs(found) >= LARGEST and text.isdigit()):  # so many digits are an id
            return float(TRUTHS[text.lower()]) if text.lower() in TRUTHS else checked_text(text, "", longest)
        return found if abs(found) < LARGEST else None
    return None


def _lacking(field: str, value: object) -> Refusal:
    return missing(field) if not str(value or "").strip() else invalid(field, value, "but must be a finite number")


def _no_event(fields: Fields) -> Refusal:
    reason = f"The event has no units (a tick), coordinates (a position) or score (a result): {shown(list(fields))}."
    reason += f" Name the field with --column. {ZEROS}"
    return Refusal(FaultCode.MISSING, "units" if "squad_id" in fields else "score", reason)


def _from_schema(error: msgspec.ValidationError, fields: Fields) -> Refusal:
    cause, field = found.groups() if (found := _FIELD_AT_FAULT.fullmatch(str(error))) else (str(error), "type")
    if field == "kind":
        cause = f"Expected one of {', '.join(_COMBAT_KINDS)}"
    return invalid(field, fields.get(field), f"which cannot be used ({cause[:100].replace('`', '')})")
