"""A shortcut for the usual event: JSON that needs no repair, whose types and ranges msgspec can check by itself.

It gives just what the full reader would, at half the cost, or else None. It never refuses an event: that is left to
the full reader, which can say why.
"""

from collections.abc import Collection
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Meta

from squadsense.events.clean_form import Incoming
from squadsense.events.faults import Refusal
from squadsense.events.keys import field_name
from squadsense.events.limits import Limits
from squadsense.events.names import folded_name
from squadsense.events.numerals import LARGEST, Mark
from squadsense.events.profiles import Profile
from squadsense.events.results import extra, roles
from squadsense.events.ticks import FARTHEST_M
from squadsense.events.times import LATEST
from squadsense_models.formations.tick import Squad, Tick
from squadsense_models.styles.result import MatchResult

_Time = Annotated[float, Meta(gt=-LATEST, lt=LATEST)]
_Number = Annotated[float, Meta(gt=-LARGEST, lt=LARGEST)]
_Duration = Annotated[float, Meta(ge=0, lt=LARGEST)]
_MOST_EXTRAS = 32  # each costs every result a little, whether it has the field or not
_DEPTH = 3  # a tick, its units, a unit


class Shortcut:
    def __init__(self, profile: Profile, limits: Limits) -> None:
        self._limits = limits
        self._units_per_metre = profile.units_per_metre
        self._decode_tick = _tick_decoder(profile, limits)
        self._results = _ResultShape.of((), limits)  # replaced whole, since threads may share a reader

    def read(self, text: bytes) -> Incoming | None:
        if self._limits.nesting < _DEPTH:
            return None
        try:
            return self._tick(text) if b'"units"' in text else self._result(text)
        except (ValueError, Refusal):
            return None

    def expect(self, extras: Collection[str]) -> None:
        """From now on, know these further fields of a result, if there is room for them."""
        known = self._results.extras
        new = [name for name in extras if name not in known and field_name(name) == name]
        if new and len(known) + len(new) <= min(self._limits.extras, _MOST_EXTRAS):
            self._results = _ResultShape.of((*known, *new), self._limits)

    def _tick(self, text: bytes) -> Tick | None:
        tick = self._decode_tick(text)
        ids = []
        coordinates: list[float] = []
        for unit in tick.units:
            ids.append(unit.id)
            coordinates += unit.x, unit.ground
        if len(set(ids)) < len(ids) or not _as_they_are(tick.match_id, tick.squad_id, tick.team or "", *ids):
            return None
        xz = np.array(coordinates, np.float64).reshape(-1, 2)
        if self._units_per_metre != 1:
            xz /= self._units_per_metre
        label = folded_name(tick.label, "label", self._limits.id_length)
        return Tick(Squad(tick.match_id, tick.team, tick.squad_id), tick.ts, tuple(ids), xz, label)

    def _result(self, text: bytes) -> MatchResult | None:
        names, decode = self._results
        fields = msgspec.structs.astuple(decode(text))
        match_id, player_id, ts, score, rank, played, mode, map_, duration_s, *others = fields
        if not _as_they_are(match_id, player_id):
            return None
        longest, extras = self._limits.id_length, {}
        for name, value in zip(names, others, strict=True):
            if value is not None and (found := extra(value, Mark.UNSTATED, longest)) is not None:
                extras[name] = found
        mode, map_ = folded_name(mode, "mode", longest), folded_name(map_, "map", longest)
        return MatchResult(match_id, player_id, ts, score, rank, roles(played, longest), mode, map_, duration_s, extras)


def _as_they_are(*ids: str) -> bool:
    """Whether `names.identifier` would have nothing to strip or to refuse."""
    text = "".join(ids)
    return text.isprintable() and " " not in text and "+" not in text


def _tick_decoder(profile: Profile, limits: Limits) -> Any:
    id_, farthest = _id_type(limits), FARTHEST_M * profile.units_per_metre
    coordinate: Any = Annotated[float, Meta(gt=-farthest, lt=farthest)]
    axes = {"ground": "y", "up": "z"} if profile.z_is_up else {"ground": "z", "up": "y"}
    unit: Any = _struct([("id", id_), ("x", coordinate), ("ground", coordinate), ("up", float, 0.0)], axes)
    units: Any = Annotated[list[unit], Meta(max_length=limits.units_per_squad)]
    required = [("match_id", id_), ("squad_id", id_), ("ts", _Time), ("units", units)]
    return msgspec.json.Decoder(_struct([*required, ("team", id_ | None, None), ("label", str | None, None)])).decode


class _ResultShape(NamedTuple):
    extras: tuple[str, ...]
    decode: Any

    @classmethod
    def of(cls, extras: tuple[str, ...], limits: Limits) -> Self:
        id_: Any = _id_type(limits)
        others = {f"extra_{n}": name for n, name in enumerate(extras)}
        fields = [
            ("match_id", id_),
            ("player_id", id_),
            ("ts", _Time),
            ("score", _Number),
            ("rank", _Number | None, None),
            ("roles", Annotated[tuple[id_, ...], Meta(max_length=limits.roles)], ()),
            ("mode", str | None, None),
            ("map", str | None, None),
            ("duration_s", _Duration | None, None),
            *[(other, str | int | float | bool | None, None) for other in others],
        ]
        return cls(extras, msgspec.json.Decoder(_struct(fields, others)).decode)


def _id_type(limits: Limits) -> Any:
    return Annotated[str, Meta(min_length=1, max_length=limits.id_length)]


def _struct(fields: list[Any], keys: dict[str, str] | None = None) -> type[msgspec.Struct]:
    return msgspec.defstruct("Plain", fields, rename=keys, forbid_unknown_fields=True, gc=False)
