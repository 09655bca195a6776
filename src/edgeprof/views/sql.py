"""SQL over the tables of several captures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import msgspec

from edgeprof.analysis.figures import CostRow, Figures
from edgeprof.capture import TABLE_ROWS, Manifest, Table
from edgeprof.capture.database import connect, relation, stored_columns
from edgeprof.errors import InputError

_TABLES = ("captures", "costs", *TABLE_ROWS)


class Queried(NamedTuple):
    manifest: Manifest  # Its label is distinct.
    path: str
    figures: Figures
    files: Mapping[str, Path]  # The Parquet of each needed table that has rows.


class CaptureRow(msgspec.Struct, kw_only=True):
    """A row of `captures`: the headline figures of the summary."""

    format: str
    basis: str
    model: str | None
    device: str | None
    runtime_version: str | None
    recorded_utc: str | None
    settings: dict[str, str]
    tags: dict[str, str]
    median_us: float | None
    mean_us: float | None
    peak_memory_bytes: int | None
    doubts: tuple[str, ...]  # Their codes.
    tokens_per_s: float | None
    experiment: str | None
    path: str


def needed_tables(sql: str) -> list[str]:
    """Loading one can take seconds, so only those that the query may name."""
    text = sql.lower()
    lists_them = any(word in text for word in ("tables", "information_schema", "duckdb_"))
    return [name for name in _TABLES if name in text or lists_them]


def query(captures: Sequence[Queried], sql: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The columns' names and the rows. Every table has a `capture` column with the label."""
    with connect(threads=None) as database:
        try:
            for name in needed_tables(sql):
                create = _create_view if name in TABLE_ROWS else _create_table
                create(database, name, captures)
            result = database.execute(sql)
            if result is None or result.description is None:
                return [], []
            return [column[0] for column in result.description], result.fetchall()
        except duckdb.Error as error:
            raise InputError(
                f"the query failed: {error}",
                hint=f"the tables are {', '.join(_TABLES)}; `DESCRIBE spans` lists one's columns",
            ) from None


def _create_table(
    database: duckdb.DuckDBPyConnection, name: str, captures: Sequence[Queried]
) -> None:
    own: list[Sequence[Any]] = [
        each.figures.costs() if name == "costs" else [_capture_row(each)] for each in captures
    ]
    row_type: type[Any] = CostRow if name == "costs" else CaptureRow
    table = Table(row_type, (row for rows in own for row in rows))
    labels = [each.manifest.label for each, rows in zip(captures, own, strict=True) for _ in rows]
    relation(database, table, "loaded_rows", capture=labels).create(name)
    database.unregister("loaded_rows")


def _create_view(
    database: duckdb.DuckDBPyConnection, name: str, captures: Sequence[Queried]
) -> None:
    """The rows stay in their files, since those of many captures need not fit in memory."""
    files = {each.manifest.label: str(each.files[name]) for each in captures if name in each.files}
    label, source, present = "NULL", "range(0)", []
    if files:
        database.execute(f"SET VARIABLE {name}_labels = ?", [list(files)])
        database.execute(f"SET VARIABLE {name}_files = ?", [list(files.values())])
        label = f"getvariable('{name}_labels')[file_index::BIGINT + 1]"
        options = "union_by_name = true, hive_partitioning = false"
        source = f"read_parquet(getvariable('{name}_files'), {options})"
        present = database.sql(f"FROM {source}").columns
    columns = stored_columns(TABLE_ROWS[name], present)
    database.execute(
        f"CREATE VIEW {name} AS SELECT {label}::VARCHAR AS capture, {columns} FROM {source}"
    )


def _capture_row(one: Queried) -> CaptureRow:
    manifest, measured = one.manifest, one.figures.measured
    return CaptureRow(
        format=manifest.format,
        basis=manifest.basis,
        model=manifest.model.name if manifest.model else None,
        device=(manifest.device.name or manifest.device.target) if manifest.device else None,
        runtime_version=manifest.runtime.version if manifest.runtime else None,
        recorded_utc=manifest.recorded_utc,
        settings=manifest.settings,
        tags=manifest.tags,
        median_us=one.figures.median_us,
        mean_us=one.figures.mean_us,
        peak_memory_bytes=measured.peak_memory_bytes,
        doubts=tuple(doubt.code for doubt in measured.doubts),
        tokens_per_s=measured.tokens_per_s,
        experiment=manifest.experiment,
        path=one.path.encode(errors="replace").decode(),
    )
