"""Tables in and out: pandas, Polars and Arrow, Parquet files, and dicts. DuckDB reads them, and is loaded on use."""

import glob
import importlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Literal

import msgspec

Table = Any
"""A pandas or Polars DataFrame, an Arrow table, a dict of columns, or rows as dicts."""

_ROWS_AT_ONCE = 2048
_MAKERS = {"pandas": ("pandas", "DataFrame"), "polars": ("polars", "DataFrame"), "arrow": ("pyarrow", "table")}


class TableError(ValueError):
    """A table cannot be used. The message names the cause."""


def to_table(answers: Iterable[Any], kind: Literal["pandas", "polars", "arrow"] = "pandas") -> Table:
    """A row for each of a model's answers. A result that was skipped has only `skip`, which says why."""
    rows = [{"skip": answer.value} if isinstance(answer, Enum) else _fields_of(answer) for answer in answers]
    names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "skip")
    module, maker = _MAKERS[kind]
    return getattr(importlib.import_module(module), maker)({name: [row.get(name) for row in rows] for name in names})


def _fields_of(answer: Any) -> dict[str, Any]:
    """A mapping, such as `memberships`, becomes a column for each key."""
    row: dict[str, Any] = {}
    for name in [field.name for field in fields(answer)] if is_dataclass(answer) else answer.__struct_fields__:
        value = getattr(answer, name)
        row |= {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
    return row


def is_frame(thing: object) -> bool:
    """Whether this is a table of columns, and not an iterable of rows."""
    return isinstance(thing, Mapping) or hasattr(thing, "__arrow_c_stream__") or hasattr(thing, "columns")


def headings_of(table: Table) -> list[str] | None:
    """None for dicts, which have no header."""
    if isinstance(table, Mapping) or not (isinstance(table, Path) or is_frame(table)):
        return None
    with database() as connection:
        return list(_relation(connection, table).columns)


def json_rows(table: Table) -> Iterator[bytes]:
    """Each row as a JSON object, with null for whatever its library writes in an empty cell. A path is Parquet."""
    if isinstance(table, Mapping):
        table = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    if not (isinstance(table, Path) or is_frame(table)):
        yield from map(_to_json, table)
        return
    with database() as connection:
        rows = _relation(connection, table).query("_row", "SELECT encode(to_json(_row)::VARCHAR) FROM _row")
        yield from (text for (text,) in fetched(rows))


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


def _relation(connection: Any, table: Table) -> Any:
    if isinstance(table, Path):
        return connection.read_parquet(glob.escape(str(table.resolve())), hive_partitioning=False)
    if any(getattr(getattr(table, "index", None), "names", ())):  # pandas keeps some columns there
        table = table.reset_index()
    return connection.register("frame", table).table("frame")
