"""Any of edgeprof's tables as a pandas data frame."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

import msgspec

from edgeprof.analysis.results.comparison import Comparison, LayerChange
from edgeprof.analysis.results.history import History
from edgeprof.analysis.results.summary import OperatorCost, Summary
from edgeprof.api.results import Results
from edgeprof.capture import Capture, Table
from edgeprof.capture.table import row_fields
from edgeprof.errors import InputError

# Integers with gaps stay integers, since a float cannot hold every nanosecond of a clock.
_OPTIONAL_TYPES: dict[Any, str] = {
    int | None: "Int64",
    float | None: "float64",
    bool | None: "boolean",
}


def to_pandas(rows: Table[Any] | Sequence[Any] | Summary | Comparison | History | Results) -> Any:
    """A `pandas.DataFrame` of a capture's table, or of any list in a result.

    A summary gives its operators, a comparison its layers, a history its points, and results their
    summaries. A nested figure gets a column such as `latency.median_us`.
    """
    try:
        pandas = importlib.import_module("pandas")
    except ImportError:
        raise InputError(
            "a data frame needs pandas", hint="install it with: pip install pandas"
        ) from None
    columns = {name: pandas.Series(values, dtype=kind) for name, values, kind in _of(rows)}
    return pandas.DataFrame(columns)


_Column = tuple[str, Any, str | None]  # Its name, its values and its type.


def _of(rows: object) -> Iterator[_Column]:
    if isinstance(rows, Table):
        for field in row_fields(rows.row_type):
            yield field.name, rows.column(field.name), _OPTIONAL_TYPES.get(field.type)
    elif isinstance(rows, Summary):
        yield from _of_rows(rows.operators, OperatorCost)
    elif isinstance(rows, Comparison):
        yield from _of_rows(rows.layers, LayerChange)
    elif isinstance(rows, Results):
        yield from _of_rows(rows.summaries, Summary)
    elif isinstance(rows, History):
        points = [(series, point) for series in rows.series for point in series.points]
        yield "series", [series.title for series, _ in points], None
        yield "device", [series.device for series, _ in points], None
        yield from _of([point for _, point in points])
    elif isinstance(rows, list | tuple) and all(isinstance(row, msgspec.Struct) for row in rows):
        if len(kinds := set(map(type, rows))) > 1:
            raise TypeError("the rows of a data frame must be of one kind")
        yield from _of_rows(rows, kinds.pop()) if rows else ()
    else:
        example = "capture.runs" if isinstance(rows, Capture) else "summary.operators"
        raise TypeError(f"expected a table such as {example}, not a {type(rows).__name__}")


def _of_rows(rows: Sequence[Any], row_type: type, prefix: str = "") -> Iterator[_Column]:
    """A row is None where its parent has no such part."""
    for field in row_fields(row_type):
        name = prefix + field.name
        values = [None if row is None else getattr(row, field.name) for row in rows]
        kinds = get_args(field.type) if type(None) in get_args(field.type) else (field.type,)
        if isinstance(kinds[0], type) and issubclass(kinds[0], msgspec.Struct):
            yield from _of_rows(values, kinds[0], f"{name}.")
        elif field.name in ("tags", "settings"):
            yield from _of_mappings(values, name)
        else:
            has_gaps = len(kinds) > 1 or None in values
            is_plain = kinds[0] in (int, float, bool) and len(kinds) <= 2
            yield name, values, _OPTIONAL_TYPES[kinds[0] | None] if is_plain and has_gaps else None


def _of_mappings(mappings: Sequence[Mapping[str, str] | None], name: str) -> Iterator[_Column]:
    for key in dict.fromkeys(key for each in mappings for key in each or ()):
        yield f"{name}.{key}", [each.get(key) if each else None for each in mappings], None
