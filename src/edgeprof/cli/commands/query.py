"""`edgeprof query`."""

import argparse
import sys

from edgeprof.cli import arguments as shared
from edgeprof.cli import status, streams
from edgeprof.cli.arguments import Command


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=shared.INPUTS_HELP)
    parser.add_argument("sql", metavar="SQL", help="DuckDB SQL; `SHOW TABLES` lists the tables")
    shared.add_read_options(parser)
    shared.add_warmup(parser)
    form = parser.add_mutually_exclusive_group()
    shared.add_json(form)
    form.add_argument("--csv", action="store_true", help="print CSV")


def _execute(arguments: argparse.Namespace) -> int:
    from edgeprof.api.querying import query
    from edgeprof.cli.output import print_json, print_renderables
    from edgeprof.views.exports.csv import write_rows
    from edgeprof.views.terminal.tables import Listing

    read_options = shared.read_options(arguments)
    columns, rows = query(arguments.inputs, arguments.sql, read_options, arguments.warmup)
    if arguments.json:
        print_json({"schema": 1, "columns": columns, "rows": rows})
    elif arguments.csv:
        write_rows(streams.for_data(sys.stdout), columns, rows)
    elif columns:
        is_number = [
            any(isinstance(row[column], int | float) for row in rows[:100])
            for column in range(len(columns))
        ]
        headers = [">" * number + name for name, number in zip(columns, is_number, strict=True)]
        cells = ([f"{v:.10g}" if isinstance(v, float) else v for v in row] for row in rows)
        print_renderables([Listing(None, headers, cells, whole=not sys.stdout.isatty())])
    return status.DONE


COMMAND = Command(
    "query",
    80,
    "run SQL over the tables of one or more captures",
    (
        "edgeprof query results 'SELECT capture, median_us FROM captures'",
        "edgeprof query profile.json 'SELECT type, sum(cost) FROM costs GROUP BY type'",
    ),
    _add_arguments,
    _execute,
)
