"""The `.eprof` file: a zip of `manifest.json`, one Parquet file per table, and `raw/`.

It may also hold `figures.json`, a shortcut to the main figures, which can always be made again.

A later format may add manifest keys, tables and optional columns without a new version number;
any other change needs one, and a migration in `migrations.py`.
"""

import hashlib
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np

from edgeprof.capture.manifest import Manifest
from edgeprof.capture.migrations import decode_manifest
from edgeprof.capture.model import TABLE_ROWS, Capture, RawFile
from edgeprof.capture.series import StoredCounters
from edgeprof.capture.stored_events import StoredEvents
from edgeprof.capture.table import Columns, Table
from edgeprof.errors import InputError
from edgeprof.folders import temporary_folder
from edgeprof.version import VERSION
from edgeprof.writing import replacing, write_error

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_FIGURES = "figures.json"
_RAW = "raw/"
_MEMBER_LIMIT_BYTES = 4 * 2**30
_MOST_ROWS_IN_MEMORY = {"counters": 50_000, "events": 10_000}
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
_FAULTS = (*_ZIP_FAULTS, ValueError, OSError, msgspec.DecodeError)


class _Header(msgspec.Struct):
    format_version: int
    written_by: str = "an unknown program"
    rows: dict[str, int] = {}


def is_eprof(head: bytes) -> bool:
    """Whether a file's first bytes are those of a zip that starts with the manifest."""
    return head.startswith(b"PK\x03\x04") and head[30:].startswith(_MANIFEST.encode())


def save(capture: Capture, path: Path) -> None:
    from edgeprof.capture.database import write_parquet

    tables: dict[str, Table[Any]] = {name: getattr(capture, name) for name in TABLE_ROWS}
    rows = {name: len(table) for name, table in tables.items()}
    header = _Header(FORMAT_VERSION, f"edgeprof {VERSION}", rows)
    document = msgspec.to_builtins(header) | msgspec.to_builtins(capture.manifest)
    with (
        replacing(path) as temporary,
        tempfile.TemporaryDirectory(prefix=".edgeprof-", dir=temporary.parent) as folder,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
    ):
        archive.writestr(_MANIFEST, msgspec.json.format(msgspec.json.encode(document)))
        files = {Path(folder, f"{name}.parquet"): table for name, table in tables.items()}
        write_parquet(files)
        for file in files:
            archive.write(file, file.name, zipfile.ZIP_STORED)
        for name, read in capture.raw.items():
            if isinstance(read, RawFile):
                archive.write(read.path, _RAW + name)
            else:
                archive.writestr(_RAW + name, read())


def load(path: Path, name: str | None = None, *, keep_raw: bool = False) -> Capture:
    """Opens a capture.

    Most tables are decoded on first use. Raw files stay on disk unless `keep_raw` is set.
    """
    shown = name or str(path)
    with _reading(shown), zipfile.ZipFile(path) as archive:
        document, header = _front(archive, shown)
        tables: dict[str, Any] = {
            table: _table(archive, table, header.rows, shown) for table in _filled(archive, header)
        }
        raw = {
            member.removeprefix(_RAW): partial(bytes, _member(archive, member))
            if keep_raw
            else partial(_read_later, path.absolute(), member, shown)
            for member in archive.namelist()
            if member.startswith(_RAW)
        }
        return Capture(decode_manifest(document), **tables, raw=raw, origin=shown)


def _front(archive: zipfile.ZipFile, shown: str) -> tuple[bytes, _Header]:
    document = _member(archive, _MANIFEST)
    header = msgspec.json.decode(document, type=_Header)
    if header.format_version > FORMAT_VERSION:
        raise InputError(
            f"{shown} has format version {header.format_version} (written by "
            f"{header.written_by}), and edgeprof {VERSION} reads up to {FORMAT_VERSION}",
            hint="upgrade edgeprof",
        )
    return document, header


def _filled(archive: zipfile.ZipFile, header: _Header) -> list[str]:
    """The tables that have rows."""
    members = archive.namelist()
    return [name for name in TABLE_ROWS if header.rows.get(name, f"{name}.parquet" in members)]


class Cover(NamedTuple):
    """What a capture tells without its tables being decoded."""

    manifest: Manifest
    digest: str  # Of what was measured: the tables, and the manifest but for tags, date and id.
    figures: bytes | None  # As `add_figures` stored them.


def cover(path: Path) -> Cover:
    with _reading(str(path)), zipfile.ZipFile(path) as archive:
        document, header = _front(archive, str(path))
        manifest = decode_manifest(document)
        measured = msgspec.structs.replace(manifest, tags={}, recorded_utc=None, experiment=None)
        tables = [_info(archive, f"{name}.parquet") for name in _filled(archive, header)]
        sums = [(each.filename, each.file_size, each.CRC) for each in tables]
        digest = hashlib.sha256(msgspec.json.encode([measured, sums])).hexdigest()
        figures = None
        with suppress(*_FAULTS):
            figures = _member(archive, _FIGURES)
        return Cover(manifest, digest, figures)


def add_figures(path: Path, figures: bytes) -> None:
    """Through a copy, since a zip that is cut off while it grows cannot be opened."""
    with replacing(path) as temporary:
        shutil.copyfile(path, temporary)
        with zipfile.ZipFile(temporary, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(_FIGURES, figures)


def unpack_tables(path: Path, files: Mapping[str, Path]) -> list[str]:
    """Copies each named table's Parquet to its file, and gives the names of those with rows."""
    with _reading(str(path)), zipfile.ZipFile(path) as archive:
        filled = _filled(archive, _front(archive, str(path))[1])
        names = [name for name in files if name in filled]
        for name in names:
            _unpack(archive, f"{name}.parquet", files[name])
    return names


def _unpack(archive: zipfile.ZipFile, member: str, file: Path) -> None:
    with _open(archive, member) as packed:
        try:
            with file.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        except OSError as error:
            raise write_error(file.parent, error) from None


def _table(archive: zipfile.ZipFile, name: str, rows: dict[str, int], shown: str) -> Table[Any]:
    member, row_type = f"{name}.parquet", TABLE_ROWS[name]
    if rows.get(name, 0) <= _MOST_ROWS_IN_MEMORY.get(name, math.inf):
        return Table.lazy(row_type, partial(_decode, _member(archive, member), name, rows, shown))
    from edgeprof.capture.database import read_events, read_series

    with temporary_folder() as folder:
        file = Path(folder, member)
        _unpack(archive, member, file)
        table: Table[Any] = (
            StoredEvents(read_events(file))
            if name == "events"
            else StoredCounters(read_series(file))
        )
    _check_length(len(table), name, rows)
    return table


def _info(archive: zipfile.ZipFile, member: str) -> zipfile.ZipInfo:
    if member not in archive.namelist():
        raise ValueError(f"it has no {member}")
    if archive.getinfo(member).file_size > _MEMBER_LIMIT_BYTES:
        raise ValueError(f"its {member} unpacks to more than 4 GiB")
    return archive.getinfo(member)


def _open(archive: zipfile.ZipFile, member: str) -> IO[bytes]:
    return archive.open(_info(archive, member))


def _member(archive: zipfile.ZipFile, member: str) -> bytes:
    with _open(archive, member) as packed:
        return packed.read()


def _read_later(path: Path, member: str, shown: str) -> bytes:
    with _reading(shown), zipfile.ZipFile(path) as archive:
        return _member(archive, member)


def _decode(parquet: bytes, name: str, rows: dict[str, int], shown: str) -> Columns:
    from edgeprof.capture.database import read_parquet

    with temporary_folder() as folder:
        file = Path(folder, "table.parquet")
        file.write_bytes(parquet)
        with _reading(shown):
            columns = read_parquet(file, TABLE_ROWS[name])
            _check_belongs(columns, name, rows)
    return columns


def _check_length(count: int, name: str, rows: dict[str, int]) -> None:
    if count != rows.get(name, count):
        raise ValueError(f"its {name} table has {count} rows in place of {rows[name]}")


def _check_belongs(columns: Columns, name: str, rows: dict[str, int]) -> None:
    """Refuses a table out of another capture, which would tie costs to the wrong operators."""
    _check_length(len(next(iter(columns.values()), ())), name, rows)
    for column, table in (("operator", "operators"), ("parent", "operators"), ("run", "runs")):
        if column in columns and table in rows:
            ids = columns[column]
            ids = ids[np.not_equal(ids, np.array(None))] if ids.dtype == object else ids
            if len(ids) and not 0 <= ids.min() <= ids.max() < rows[table]:
                raise ValueError(f"its {name} table names {table} that it does not have")


@contextmanager
def _reading(shown: str) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        if "Query interrupted" in str(error):  # DuckDB's way of passing Ctrl-C on.
            raise KeyboardInterrupt from None
        raise InputError(
            f"{shown} is a damaged or cut-off capture: {error}",
            hint="copy it again from where it was made, as a binary file",
        ) from None
