"""Results from a DataFrame or dicts whose columns have the clean form's names."""

from collections.abc import Iterable, Iterator
from typing import Any

from squadsense_models.events.values import fold, split_roles
from squadsense_models.records import MatchResult
from squadsense_models.tables import Cells, Table, records

_FIELDS = frozenset({*MatchResult.__slots__, "role"})


def results_in(given: Iterable[Any] | Table) -> Iterator[MatchResult]:
    """Ticks, positions and other events among them are passed over."""
    for item in records(given):
        if isinstance(item, Cells):
            if item.kind == "result":
                yield _result(item)
        elif not hasattr(item, "squad"):
            yield item


def _result(row: Cells) -> MatchResult:
    roles = row.get("roles", row.get("role", []))
    roles = [fold(str(role)) for role in (roles if isinstance(roles, list) else split_roles(str(roles))) if role]
    extras = {name: cell for name, cell in row.items() if name not in _FIELDS and isinstance(cell, str | int | float)}
    return MatchResult(
        row.id("match_id"),
        row.id("player_id"),
        row.seconds(),
        row.number("score"),
        row.number("rank") if "rank" in row else None,
        tuple(dict.fromkeys(filter(None, roles))),
        row.name("mode"),
        row.name("map"),
        row.number("duration_s") if "duration_s" in row else None,
        {name: cell if isinstance(cell, str) else float(cell) for name, cell in extras.items()},
    )
