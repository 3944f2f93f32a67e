"""A model as CSV files."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

from squadsense_models.styles.model import StyleModel
from squadsense_models.styles.views.population import Comparison


def write_tables(model: StyleModel, folder: str | Path) -> list[Path]:
    """Write `players.csv`, and the styles' weights as `centres.csv`."""
    return _write_all(Path(folder), players=_players(model), centres=_centres(model))


def write_population(model: StyleModel, folder: str | Path, comparison: Comparison | None = None) -> list[Path]:
    """Write `archetypes.csv`, the global weights as `population.csv`, and how those moved as `moves.csv`."""
    moves = _moves(comparison or model.compare())
    return _write_all(Path(folder), archetypes=_archetypes(model), population=_population(model), moves=moves)


def _write_all(folder: Path, **tables: Iterable[Sequence[object]]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    return [_write(folder / f"{name}.csv", rows) for name, rows in tables.items()]


def _players(model: StyleModel) -> Iterator[Sequence[object]]:
    ids = [style.style_id for style in model.styles()]
    first = ["matches", "style_id", "style_name", "probability", "sticky", "hybrid"]
    last = ["archetype_id", "archetype_name", "archetype_probability"]
    yield ["player_id", *first, *ids, *last]
    for player_id in sorted(model.players):
        profile = vars(model.profile(player_id))
        memberships = (profile["memberships"].get(style_id, 0.0) for style_id in ids)
        yield [player_id, *map(profile.get, first), *memberships, *map(profile.get, last)]


def _archetypes(model: StyleModel) -> Iterator[Sequence[object]]:
    yield ["archetype_id", "archetype_name", "size", "description"]
    for archetype in model.archetypes():
        yield [archetype.archetype_id, archetype.name, archetype.size, archetype.description]


def _population(model: StyleModel) -> Iterator[Sequence[object]]:
    yield ["kind", "feature", "weight", "low", "high", "usage", "factor"]
    for effect in model.population():
        yield [*astuple(effect), round(math.exp(effect.effect), 4)]


def _moves(comparison: Comparison | None) -> Iterator[Sequence[object]]:
    yield ["before", "after", "kind", "feature", "change", "low", "high", "clear", "factor"]
    if comparison:
        for move in comparison.moves:
            yield [comparison.before, comparison.after, *astuple(move), round(math.exp(move.change), 4)]


def _centres(model: StyleModel) -> Iterator[Sequence[object]]:
    yield ["style_id", "style_name", "size", "kind", "feature", "weight"]
    for style in model.styles():
        for weight in style.weights:
            yield [style.style_id, style.name, style.size, weight.kind, weight.name, weight.weight]


def _write(path: Path, rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows([_inert(cell) for cell in row] for row in rows)
    return path


def _inert(cell: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    risky = isinstance(cell, str) and (cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@")))
    return f"'{cell}" if risky else cell
