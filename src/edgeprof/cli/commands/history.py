"""`edgeprof history`."""

import argparse

from edgeprof.cli import arguments as shared
from edgeprof.cli import status
from edgeprof.cli.arguments import Command


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=shared.INPUTS_HELP)
    shared.add_by(parser)
    parser.add_argument(
        "--details", action="store_true", help="print every run, not only the latest"
    )
    shared.add_read_options(parser)
    shared.add_warmup(parser)
    shared.add_json(parser)


def _execute(arguments: argparse.Namespace) -> int:
    from edgeprof.api.history import history_in
    from edgeprof.api.loading import find_all
    from edgeprof.cli.output import print_json, print_renderables
    from edgeprof.views.terminal.history import history_sections

    finds = find_all(arguments.inputs, shared.read_options(arguments))
    history = history_in(finds, arguments.by, arguments.warmup)
    finds.say_faults()
    if arguments.json:
        print_json(history)
    else:
        print_renderables(history_sections(history, everything=arguments.details))
    return status.DONE


COMMAND = Command(
    "history",
    55,
    "print each model's latency, memory and agreement over many runs",
    ("edgeprof history results", "edgeprof history results --by date --json"),
    _add_arguments,
    _execute,
)
