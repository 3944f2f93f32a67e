"""Tables in and out: pandas, Polars and Arrow, Parquet files, and dicts. DuckDB reads them, and is loaded on use."""

import glob
import importlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from squadsense_models.events.values import fold

T = TypeVar("T")
Table = Any
"""A pandas or Polars DataFrame, an Arrow table, a dict of columns, or rows as dicts."""

_ROWS_AT_ONCE = 2048
_LARGEST, _LATEST = 1e15, 1e11


class TableError(ValueError):
    """A table cannot be used. The message names the cause."""


class Answers(list[T]):
    """A model's answers: a list that also turns into a table, in which each row says what it is about."""

    def __init__(self, answers: Iterable[T], subjects: Callable[[], Iterable[dict[str, Any]]]) -> None:
        super().__init__(answers)
        self._subjects = subjects

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def to_pandas(self) -> Table:
        return importlib.import_module("pandas").DataFrame(self._columns())

    def to_polars(self) -> Table:
        return importlib.import_module("polars").DataFrame(self._columns())

    def to_arrow(self) -> Table:
        return importlib.import_module("pyarrow").table(self._columns())

    def _columns(self) -> dict[str, list[Any]]:
        """A skipped result has only `skip`, which says why. A mapping becomes a column for each of its keys."""
        rows = list(self._subjects())
        for row, answer in zip(rows, msgspec.to_builtins(list(self)), strict=True):
            for name, value in answer.items() if isinstance(answer, dict) else [("skip", answer)]:
                row |= {f"{name}.{key}": value[key] for key in value} if isinstance(value, dict) else {name: value}
        return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


class Cells(dict[str, Any]):
    """A row's cells that are not empty. It is read strictly: other spellings are the work of `read_events`."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        named = {name.strip().lower().replace(" ", "_"): cell for name, cell in row.items()}
        self.empty = {name for name, cell in named.items() if cell in (None, "") or cell != cell}
        super().__init__((name, cell) for name, cell in named.items() if name not in self.empty)

    @property
    def kind(self) -> str:
        if self.get("type") in ("tick", "position", "result", "combat", "end"):
            return str(self["type"])
        if self.get("units") and isinstance(self["units"], list):
            return "tick"
        if "x" in self and ("z" in self or "y" in self):
            return "position"
        if self.keys() & {"position", "location", "pos"} and "squad_id" in self:
            raise unusable("A row has its position in one column, not in x and z")
        if "squad_id" in self and "x" in self.empty | self.keys() and not self.keys() & {"roles", "mode", "map"}:
            return "position"
        return "tick" if "score" not in self and "units" in self.empty | self.keys() else "result"

    def id(self, name: str) -> str:
        cell = self._cell(name)
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
            cell = int(cell)
        if type(cell) not in (str, int):
            raise unusable(f"{name} is {cell!r}, which is no id or has lost digits")
        return str(cell).strip()

    def name(self, name: str) -> str | None:
        return (fold(self.id(name)) or None) if name in self else None

    def number(self, name: str) -> float:
        if not isinstance(cell := self._cell(name), int | float) or not abs(cell) < _LARGEST:
            raise unusable(f"{name} is {cell!r}, which is not a finite number")
        return float(cell)

    def seconds(self) -> float:
        if isinstance(cell := self._cell("ts"), str):
            with suppress(ValueError):
                moment = datetime.fromisoformat(cell)
                return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if abs(seconds := self.number("ts")) >= _LATEST:
            raise unusable(f"ts is {cell!r}, which is too large to be seconds")
        return seconds

    def _cell(self, name: str) -> Any:
        if name not in self:
            raise unusable(f"A row has no {name}; it has {', '.join(list(self)[:12])}")
        return self[name]


def unusable(cause: str) -> TableError:
    return TableError(f"{cause}. `squadsense.events.read_events(table)` reads other forms, and skips bad rows.")


def records(given: Iterable[Any] | Table) -> Iterator[Any]:
    """A table's rows and any dicts as `Cells`, and other things as they are."""
    if is_frame(given):
        return (Cells(json.loads(text)) for text in json_rows(given))
    return (Cells(json.loads(_to_json(item))) if isinstance(item, dict) else item for item in given)


def is_frame(thing: object) -> bool:
    """Whether this is a table of columns, and not an iterable of rows."""
    return isinstance(thing, Mapping) or hasattr(thing, "__arrow_c_stream__") or hasattr(thing, "columns")


def headings_of(table: Table) -> list[str] | None:
    """None for dicts, which have no header."""
    if isinstance(table, Mapping) or not (isinstance(table, Path) or is_frame(table)):
        return None
    with database() as connection:
        return [column[0] for column in _select(connection, "*", table).description]


def json_rows(table: Table) -> Iterator[bytes]:
    """Each row as a JSON object, with null for whatever its library writes in an empty cell. A path is Parquet."""
    if isinstance(table, Mapping):
        table = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    if not (isinstance(table, Path) or is_frame(table)):
        yield from map(_to_json, table)
        return
    with database() as connection:
        yield from (text for (text,) in fetched(_select(connection, "encode(to_json(_row)::VARCHAR)", table)))


def _plain(value: Any) -> Any:
    """For numpy's and pandas' scalars and arrays."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


_to_json = msgspec.json.Encoder(enc_hook=_plain).encode


@contextmanager
def database(spill_folder: str = "") -> Iterator[Any]:
    """One thread, bounded memory, and nothing fetched from the network."""
    import duckdb

    config: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False, "temp_directory": spill_folder}
    try:
        with duckdb.connect(config=config | ({"memory_limit": "256MB"} if spill_folder else {})) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        raise TableError(str(error).partition("\n")[0]) from error


def fetched(result: Any) -> Iterator[Sequence[Any]]:
    while rows := result.fetchmany(_ROWS_AT_ONCE):
        yield from rows


def _select(connection: Any, what: str, table: Table) -> Any:
    if isinstance(table, Path):
        query = f"SELECT {what} FROM read_parquet(?, hive_partitioning = false) _row"
        return connection.execute(query, [glob.escape(str(table.resolve()))])
    if any(getattr(getattr(table, "index", None), "names", ())):  # pandas keeps some columns there
        table = table.reset_index()
    return connection.register("frame", table).execute(f"SELECT {what} FROM frame _row")
