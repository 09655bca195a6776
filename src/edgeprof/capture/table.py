"""A read-only table that can be used by row or, for millions of rows, by NumPy column."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

Row = TypeVar("Row", bound=msgspec.Struct)
Columns = dict[str, NDArray[Any]]
# Cached, since resolving the annotations is slow.
row_fields: Callable[[type], tuple[msgspec.structs.FieldInfo, ...]] = cache(msgspec.structs.fields)


def _column(field: msgspec.structs.FieldInfo, values: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
    if field.type is int:
        return np.asarray(values, dtype=np.int64)
    if field.type is float:
        return np.asarray(values, dtype=np.float64)
    if isinstance(values, np.ndarray):
        return values.astype(object, copy=False)
    # `fromiter` keeps tuples whole, where `array` would make them a second axis.
    return np.fromiter(values, dtype=object, count=len(values))


def default_of(field: msgspec.structs.FieldInfo) -> Any:
    if field.required:
        raise TypeError(f"the column {field.name!r} is required")
    return field.default_factory() if field.default is msgspec.NODEFAULT else field.default


def groups(*columns: Iterable[Any]) -> dict[tuple[Any, ...], NDArray[np.intp]]:
    """The positions of the rows that share each combination of values."""
    numbers: dict[tuple[Any, ...], int] = {}
    keys = zip(*columns, strict=True)
    codes = np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64)
    parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(numbers, parts, strict=False))


class Table(Generic[Row]):
    """Rows of one type, held as columns.

    `int` and `float` fields are typed arrays; all others, optional ones too, hold objects.
    """

    def __init__(self, row_type: type[Row], rows: Iterable[Row] = ()) -> None:
        self.row_type = row_type
        given = tuple(rows)
        self._load: Callable[[], Mapping[str, Any]] = lambda: {
            field.name: [getattr(row, field.name) for row in given]
            for field in row_fields(row_type)
        }

    @classmethod
    def from_columns(cls, row_type: type[Row], **columns: Any) -> "Table[Row]":
        """A table of equally long arrays or lists. A column left out takes its default."""
        return cls.lazy(row_type, lambda: columns)

    @classmethod
    def lazy(cls, row_type: type[Row], load: Callable[[], Mapping[str, Any]]) -> "Table[Row]":
        """A table that calls `load` for its columns once, when they are first needed."""
        table = cls(row_type)
        table._load = load
        return table

    @classmethod
    def concatenate(cls, row_type: type[Row], tables: Iterable["Table[Row]"]) -> "Table[Row]":
        parts = [table for table in tables if table]
        if len(parts) < 2:
            return parts[0] if parts else cls(row_type)
        names = parts[0].columns
        joined = {name: np.concatenate([part.column(name) for part in parts]) for name in names}
        return cls.from_columns(row_type, **joined)

    @cached_property
    def columns(self) -> Columns:
        given = self._load()
        self._load = dict  # Lets go of what the loader held.
        length = len(next(iter(given.values()), ()))
        return {
            field.name: _column(
                field, given[field.name] if field.name in given else [default_of(field)] * length
            )
            for field in row_fields(self.row_type)
        }

    @cached_property
    def _rows(self) -> tuple[Row, ...]:
        names = tuple(self.columns)
        values = zip(*(column.tolist() for column in self.columns.values()), strict=True)
        return tuple(self.row_type(**dict(zip(names, row, strict=True))) for row in values)

    def column(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def values(self, name: str) -> Iterator[Any]:
        """A column's values. A table that is not held in memory reads them as they are needed."""
        return iter(self.column(name))

    def parts(self) -> Iterator["Table[Row]"]:
        """The table in one or more pieces, each small enough to be held in memory."""
        yield self

    def where(self, selection: NDArray[Any]) -> "Table[Row]":
        """The rows that a mask, or an array of positions, picks."""
        picked = {name: column[selection] for name, column in self.columns.items()}
        return Table.from_columns(self.row_type, **picked)

    def with_columns(self, **columns: Any) -> "Table[Row]":
        return Table.from_columns(self.row_type, **{**self.columns, **columns})

    def __add__(self, other: "Table[Row]") -> "Table[Row]":
        return Table.concatenate(self.row_type, (self, other))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __getitem__(self, position: int) -> Row:
        return self._rows[position]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self._rows == other._rows

    def __reduce__(self) -> tuple[Any, ...]:
        return Table.lazy, (self.row_type, self.columns.copy)

    def __repr__(self) -> str:
        return f"<Table of {len(self)} {self.row_type.__name__} rows>"
