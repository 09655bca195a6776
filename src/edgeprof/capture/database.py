"""Tables in and out of DuckDB, which also reads and writes their Parquet.

A field that holds a tuple or a dictionary is stored as JSON text, which SQL can cast to a list.
"""

import errno
import itertools
import tempfile
import types
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import numpy as np
from numpy.typing import NDArray

from edgeprof.capture.rows import Event
from edgeprof.capture.series import SeriesStore
from edgeprof.capture.stored_events import EventStore
from edgeprof.capture.table import Columns, Table, default_of, row_fields

_SQL_TYPES: dict[Any, str] = {int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN", str: "VARCHAR"}
_GROUP_ROWS = 2**15  # DuckDB holds a row group in memory while it writes it.
_EVENTS_PER_PAGE = 2**12
_SERIES_COLUMNS = """
    name::VARCHAR, track::VARCHAR, unit::VARCHAR,
    list(time_ns::BIGINT), list(coalesce(value::DOUBLE, 'nan')), min(file_row_number) AS first_row
"""


def connect(*, threads: int | None = 1) -> duckdb.DuckDBPyConnection:
    """An empty in-memory database that never downloads an extension."""
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "enable_external_file_cache": False,  # It would keep each Parquet file in memory.
        "pandas_analyze_sample": 0,  # Objects are read as text, and no type is guessed.
    }
    if threads:
        config["threads"] = threads
    return duckdb.connect(config=config)


def _sql_type(annotation: Any) -> str | None:
    """The SQL type of a field, or None if it is nested."""
    origin = typing.get_origin(annotation)
    if origin is typing.Literal:
        return "VARCHAR"
    if origin in (types.UnionType, typing.Union):
        members = [member for member in typing.get_args(annotation) if member is not type(None)]
        return _sql_type(members[0]) if len(members) == 1 else None
    return _SQL_TYPES.get(annotation)


def relation(
    database: duckdb.DuckDBPyConnection, table: Table[Any], view: str, **texts: Sequence[str]
) -> duckdb.DuckDBPyRelation:
    """The table as a DuckDB relation, with the types that its fields declare.

    `texts` are further columns, which come first.
    """
    arrays: Columns = {name: np.fromiter(values, object) for name, values in texts.items()}
    selected = [f'"{name}"::VARCHAR AS "{name}"' for name in texts]
    for field in row_fields(table.row_type):
        values, sql_type = table.column(field.name), _sql_type(field.type)
        if sql_type is None:
            coded = (None if one is None else msgspec.json.encode(one).decode() for one in values)
            values = np.fromiter(coded, object)
        arrays[field.name] = np.ascontiguousarray(values)
        selected.append(f'"{field.name}"::{sql_type or "VARCHAR"} AS "{field.name}"')
    database.register(view, arrays)
    return database.sql(f'SELECT {", ".join(selected)} FROM "{view}"')


def stored_columns(row_type: type[msgspec.Struct], present: Collection[str]) -> str:
    """The SELECT list that gives Parquet files of any release the columns of `relation`."""
    selected = []
    for field in row_fields(row_type):
        sql_type = _sql_type(field.type)
        default = None if field.required else default_of(field)
        if default is not None and sql_type is None:
            default = msgspec.json.encode(default).decode()
        value = "NULL" if default is None else "'" + str(default).replace("'", "''") + "'"
        if field.name in present:
            value = f'coalesce("{field.name}"::{sql_type or "VARCHAR"}, {value})'
        selected.append(f'{value}::{sql_type or "VARCHAR"} AS "{field.name}"')
    return ", ".join(selected)


def write_parquet(tables: Mapping[Path, Table[Any]]) -> None:
    are_short = all(len(table) <= _GROUP_ROWS for table in tables.values())
    with _shared_database().cursor() if are_short else connect() as database:
        for path, table in tables.items():
            try:
                _write_table(database, table, path)
            except duckdb.IOException as error:
                full = "No space" in str(error) or "too large" in str(error)
                raise OSError(errno.ENOSPC if full else errno.EIO, str(error)) from None


def _write_table(database: duckdb.DuckDBPyConnection, table: Table[Any], path: Path) -> None:
    parts = table.parts()
    first, second = next(parts), next(parts, None)
    if second is None:
        relation(database, first, "rows").write_parquet(str(path), compression="zstd")
        return
    # DuckDB cannot add to a Parquet file, but it can join several in little memory. They lie
    # beside it, so that saving needs room on one disk only, the one that an error names.
    with tempfile.TemporaryDirectory(prefix=".edgeprof-", dir=path.parent) as folder:
        files = []
        for number, part in enumerate(itertools.chain([first, second], parts)):
            files.append(str(Path(folder, f"{number}.parquet")))
            relation(database, part, "rows").write_parquet(files[-1])
        joined = database.read_parquet(files, hive_partitioning=False)
        joined.write_parquet(str(path), compression="zstd", row_group_size=_GROUP_ROWS)


@cache
def _shared_database() -> duckdb.DuckDBPyConnection:
    """The database for short tables. A long one gets its own, whose memory goes with it."""
    return connect()


@contextmanager
def _opened(path: Path, database: duckdb.DuckDBPyConnection) -> Iterator[duckdb.DuckDBPyRelation]:
    """A Parquet file's rows, numbered. A fault in them raises `ValueError`. Closes `database`."""
    try:
        with database:
            yield database.read_parquet(str(path), hive_partitioning=False, file_row_number=True)
    except (duckdb.Error, TypeError, OverflowError) as error:
        raise ValueError(str(error).splitlines()[0]) from None


def _pages(stored: duckdb.DuckDBPyRelation, rows: int) -> Iterator[duckdb.DuckDBPyRelation]:
    for first in range(0, stored.shape[0], rows):
        yield stored.filter(f"file_row_number BETWEEN {first} AND {first + rows - 1}")


def read_parquet(path: Path, row_type: type[msgspec.Struct]) -> Columns:
    """A whole table. Raises `ValueError` for a file that does not hold such rows."""
    columns: Columns = {}
    with _opened(path, _shared_database().cursor()) as stored:
        present, kinds = stored.columns, {}
        for field in row_fields(row_type):
            if field.name in present:
                kinds[field.name] = field.type
            elif field.required:
                raise ValueError(f"it has no column {field.name}")
        # Each query costs milliseconds, but a long table needs less memory column by column.
        is_short = stored.shape[0] <= _GROUP_ROWS
        for names in [list(kinds)] if is_short else [[name] for name in kinds]:
            found = stored.select(", ".join(f'"{name}"' for name in names)).fetchnumpy()
            columns |= {name: _restored(found.pop(name), kinds[name]) for name in names}
    return columns


def _restored(stored: Any, annotation: Any) -> NDArray[Any]:
    values = np.asarray(stored)
    if np.ma.is_masked(stored):
        values = values.astype(object)
        values[np.ma.getmaskarray(stored)] = None
    sql_type = _sql_type(annotation)
    if sql_type is None:
        decode = msgspec.json.Decoder(annotation).decode
        return np.fromiter((None if text is None else decode(text) for text in values), object)
    if sql_type == "VARCHAR":  # Equal texts share one object: many rows have a handful of names.
        shared: dict[str, str] = {}
        return np.fromiter(map(shared.setdefault, values, values), object)
    return values


def read_series(path: Path) -> SeriesStore:
    """A table of counters, read in pages. Raises `ValueError` for a file that holds none."""
    store = SeriesStore()
    with _opened(path, connect()) as stored:
        for page in _pages(stored, _GROUP_ROWS):
            found = page.aggregate(_SERIES_COLUMNS).order("first_row").fetchnumpy()
            for name, track, unit, times_ns, values, _ in zip(*found.values(), strict=True):
                store.extend((name, track, unit), times_ns, values)
    return store


def read_events(path: Path) -> EventStore:
    """A table of events, read in pages. Raises `ValueError` for a file that holds none."""
    store = EventStore()
    with _opened(path, connect()) as stored:
        names = stored.columns
        for page in _pages(stored, _EVENTS_PER_PAGE):
            store.extend(_event(dict(zip(names, row, strict=True))) for row in page.fetchall())
    return store


def _event(fields: dict[str, Any]) -> Event:
    fields["attributes"] = msgspec.json.decode(fields.get("attributes") or "{}")
    return msgspec.convert(fields, Event)
