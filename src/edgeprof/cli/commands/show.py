"""`edgeprof show`."""

import argparse
from pathlib import Path

from edgeprof.cli import arguments as shared
from edgeprof.cli.arguments import Command
from edgeprof.options import Gates


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=f"a model, {shared.INPUT_HELP}")
    shared.add_read_options(parser)
    shared.add_warmup(parser)
    shared.add_flags(parser, Gates, only=("--fail-fallback", "--max", "--min"))
    shared.add_details(parser)
    shared.add_json(parser)


def _execute(arguments: argparse.Namespace) -> int:
    from edgeprof.api.analysing import summarize
    from edgeprof.api.loading import load_all, only_one
    from edgeprof.api.results import analyse
    from edgeprof.cli.output import print_result, print_results

    keywords = shared.keywords(arguments, Gates)
    gates = Gates.from_keywords(keywords)
    captures = load_all(arguments.input, shared.read_options(arguments))
    # A results folder is shown as its run printed it.
    if len(captures) > 1 and Path(arguments.input).is_dir() and captures[0].manifest.experiment:
        return print_results(analyse(captures, warmup=arguments.warmup, gates=gates), arguments)
    capture = only_one(arguments.input, captures)
    return print_result(summarize(capture, warmup=arguments.warmup, **keywords), arguments)


COMMAND = Command(
    "show",
    40,
    "print the summary, operators and findings of a capture, profile or model",
    (
        "edgeprof show results/model.eprof",
        "edgeprof show onnxruntime_profile.json --model model.onnx",
        "edgeprof show model.onnx --set dim.sequence_length=128",
    ),
    _add_arguments,
    _execute,
)
