"""Tables in and out: pandas, Polars and Arrow, Parquet, workbooks and dicts. Each library is imported on use."""

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from squadsense_models.errors import UserError

T = TypeVar("T")
Table = Any
"""A pandas or Polars DataFrame, an Arrow table, a dict of columns, or rows as dicts."""

_ROWS_AT_ONCE = 2048


class TableError(UserError, ValueError):
    """A table cannot be used. The message names the cause."""


class Answers(list[T]):
    """A model's answers: a list that can also become a table, in which each row says whom it is about.

    `subjects` gives each answer's identifying columns. It is called only if a table is asked for.
    """

    def __init__(self, answers: Iterable[T], subjects: Callable[[], Iterable[dict[str, Any]]] | None = None) -> None:
        super().__init__(answers)
        self._subjects = subjects

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # `subjects` cannot be pickled

    def to_pandas(self) -> Table:
        return importlib.import_module("pandas").DataFrame(self._columns())

    def to_polars(self) -> Table:
        return importlib.import_module("polars").DataFrame(self._columns())

    def to_arrow(self) -> Table:
        return importlib.import_module("pyarrow").table(self._columns())

    def _columns(self) -> dict[str, list[Any]]:
        """Flatten the answers. A skipped result has only `skip`, and a mapping gets a column for each of its keys."""
        rows = list(self._subjects()) if self._subjects else [{} for _ in self]
        for row, answer in zip(rows, msgspec.to_builtins(list(self)), strict=True):
            for name, value in answer.items() if isinstance(answer, dict) else [("skip", answer)]:
                row |= {f"{name}.{key}": value[key] for key in value} if isinstance(value, dict) else {name: value}
        return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def is_frame(thing: object) -> bool:
    """Return True for a table of columns, as opposed to an iterable of rows."""
    return isinstance(thing, Mapping) or hasattr(thing, "__arrow_c_stream__") or hasattr(thing, "columns")


def headings_of(table: Table) -> list[str] | None:
    """Return a table's column names, or None for dicts, which have no header."""
    if isinstance(table, Mapping) or not (isinstance(table, Path) or is_frame(table)):
        return None
    with database() as connection:
        return [column[0] for column in _select(connection, "*", next(_frames(table))).description]


def json_rows(table: Table) -> Iterator[bytes]:
    """Yield each row as a JSON object, with null in its empty cells. A path is read as Parquet."""
    if isinstance(table, Mapping):
        table = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    if not (isinstance(table, Path) or is_frame(table)):
        yield from map(to_json, table)
        return
    with database() as connection:
        for frame in _frames(table):
            result = _select(connection, "encode(to_json(_row)::VARCHAR)", frame)
            while rows := result.fetchmany(_ROWS_AT_ONCE):
                yield from (text for (text,) in rows)


def read_workbook(path: Path) -> dict[str, list[list[Any]]]:
    """Return the rows of each sheet that has any, by its name. Dates and times come as text."""
    from python_calamine import CalamineError, CalamineWorkbook

    def plain(cell: object) -> object:
        return cell if isinstance(cell, int | float) else str(cell).strip()

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except CalamineError as error:
        raise TableError(f"{path} is no sound workbook ({error}); save the sheet as CSV, or unpack a zip.") from None
    cells = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    return {name: [list(map(plain, row)) for row in rows] for name, rows in cells.items() if rows}


def _to_builtin(value: Any) -> Any:
    """Convert what JSON lacks: numpy's and pandas' scalars and arrays, and mappings that are not dicts."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)


to_json = msgspec.json.Encoder(enc_hook=_to_builtin).encode


@contextmanager
def database(spill_folder: str = "") -> Iterator[Any]:
    """Connect to DuckDB with one thread and no downloads. With a folder to spill to, its memory is bounded too."""
    import duckdb

    config: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False, "temp_directory": spill_folder}
    try:
        with duckdb.connect(config=config | ({"memory_limit": "256MB"} if spill_folder else {})) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        raise TableError(str(error).partition("\n")[0]) from error


def _frames(table: Table) -> Iterator[Table]:
    """Yield a frame itself, or a Parquet file in parts. Arrow reads it, since only Arrow knows a time span's unit."""
    if not isinstance(table, Path):
        yield table
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(table) as file:
            # DuckDB has no half floats.
            schema = pa.schema(f.with_type(pa.float32()) if f.type == pa.float16() else f for f in file.schema_arrow)
            yield schema.empty_table()
            yield from (pa.table(batch).cast(schema) for batch in file.iter_batches(2**15, use_threads=False))
    except (pa.ArrowException, OSError) as error:
        raise TableError(f"Cannot read {table}: {error}") from None


def _select(connection: Any, what: str, table: Table) -> Any:
    if levels := [name for name in getattr(getattr(table, "index", None), "names", ()) if name]:
        table = table.reset_index([name for name in levels if name not in table.columns])  # pandas keeps some there
    return connection.register("frame", table).execute(f"SELECT {what} FROM frame _row")
