"""SQL over any number of captures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgeprof.api.analysing import check_warmup, with_distinct_labels
from edgeprof.api.figures import with_figures
from edgeprof.api.finding import Found, manifests_of
from edgeprof.api.loading import AnyPath, find_all
from edgeprof.capture import TABLE_ROWS, Capture, eprof
from edgeprof.capture.database import write_parquet
from edgeprof.errors import InputError
from edgeprof.folders import temporary_folder
from edgeprof.readers.base import ReadOptions
from edgeprof.views import sql as sql_view


def query(
    inputs: Sequence[AnyPath], sql: str, read_options: ReadOptions, warmup: int | None
) -> tuple[list[str], list[tuple[Any, ...]]]:
    """The columns' names and the rows."""
    check_warmup(warmup)
    finds = find_all(inputs, read_options)
    names = [name for name in sql_view.needed_tables(sql) if name in TABLE_ROWS]
    with temporary_folder() as folder:
        ready = []
        for number, [(found, figures)] in enumerate(with_figures(finds, warmup, compared=False)):
            try:
                files = _tables(
                    found, {name: folder / f"{number}-{name}.parquet" for name in names}
                )
                ready.append((found, figures, files))
            except InputError as error:
                if not error.message.startswith(found.origin):  # The disk is full.
                    raise
                finds.faults[found.origin] = error
        finds.found = [found for found, _, _ in ready]
        finds.say_faults()
        shown = with_distinct_labels(manifests_of(finds.found))
        captures = [
            sql_view.Queried(labelled.manifest, found.origin, figures, files)
            for labelled, (found, figures, files) in zip(shown, ready, strict=True)
        ]
        return sql_view.query(captures, sql)


def _tables(found: Found, files: dict[str, Path]) -> dict[str, Path]:
    """Writes the tables to their files, and gives those that have rows."""
    if isinstance(found.source, Capture):
        filled = [name for name in files if getattr(found.source, name)]
        write_parquet({files[name]: getattr(found.source, name) for name in filled})
    else:
        filled = eprof.unpack_tables(Path(found.origin), files) if files else []
    return {name: files[name] for name in filled}
