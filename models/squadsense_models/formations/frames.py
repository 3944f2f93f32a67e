"""Ticks from a DataFrame or dicts in the clean form's names and metres: a row for each tick, or for each unit."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from squadsense_models.tables import Cells, Table, records, unusable
from squadsense_models.ticks import Squad, Tick

_SIGNS_OF_LIFE = frozenset({"alive", "is_alive", "health"})


def ticks_in(given: Iterable[Any] | Table) -> list[Tick]:
    """Results and other events among them are passed over. Rows that are sorted by player are put in time order."""
    ticks: list[Tick] = []
    moments: dict[tuple[Squad, str | None, float], list[Cells]] = defaultdict(list)
    clocks: dict[tuple[object, ...], float] = {}
    for item in records(given):
        if not isinstance(item, Cells):
            ticks += [] if hasattr(item, "score") else [item]
        elif item.kind == "tick":
            ticks.append(_tick(item, list(map(Cells, item.get("units", [])))))
        elif item.kind == "position":
            squad, round_, ts = _squad(item), item.id("round") if "round" in item else None, item.seconds()
            if ts < clocks.get(unit := (squad, round_, _unit_id(item)), ts):
                raise unusable(f"The ts of unit {unit[2]!r} runs backwards or starts again, with no new round")
            clocks[unit] = ts
            moments[squad, round_, ts].append(item)
    if len(moments) > len(clocks) > 2 and sum(map(len, moments.values())) < 1.5 * len(moments):
        raise unusable("The rows of a squad seldom share a ts, so they must first be assembled into ticks")
    rounds = {key: place for place, key in enumerate(dict.fromkeys((squad[0], round_) for squad, round_, _ in moments))}
    in_order = sorted(moments, key=lambda key: (rounds[key[0].match_id, key[1]], key[2]))
    return ticks + [_tick(moments[key][0], moments[key]) for key in in_order]


def _squad(row: Cells) -> Squad:
    return Squad(row.id("match_id"), row.id("team") if "team" in row else None, row.id("squad_id"))


def _unit_id(unit: Cells) -> str:
    return unit.id(next((name for name in ("id", "unit_id", "unit") if name in unit), "player_id"))


def _tick(row: Cells, units: list[Cells]) -> Tick:
    living = [unit for unit in units if all(unit.number(sign) > 0 for sign in unit.keys() & _SIGNS_OF_LIFE)]
    placed = [unit for unit in living if not unit.empty & {"x", "z"}]
    places = {_unit_id(unit): (unit.number("x"), unit.number("z")) for unit in placed}
    if len(places) < len(placed):
        raise unusable(f"A unit is listed twice at ts {row.seconds():g}")
    xz = np.array(list(places.values()), np.float64).reshape(-1, 2)
    round_ = row.id("round") if "round" in row else None
    tick = Tick(_squad(row), row.seconds(), tuple(places), xz, row.name("label"), round_, row.name("order"))
    tick.mirrored = row.get("mirrored") in (True, "true")
    if any("yaw" in unit for unit in placed):
        tick.yaw = np.array([unit.number("yaw") if "yaw" in unit else np.nan for unit in placed])
    if any(vehicles := [unit.get("vehicle", False) for unit in placed]):
        tick.vehicles = tuple(None if vehicle is False else vehicle is True or str(vehicle) for vehicle in vehicles)
    return tick
