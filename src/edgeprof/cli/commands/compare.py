"""`edgeprof compare`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from edgeprof.cli import arguments as shared
from edgeprof.cli.arguments import Command
from edgeprof.options import Gates

if TYPE_CHECKING:
    from edgeprof.capture import Capture


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", metavar="BASELINE", help=shared.INPUT_HELP)
    parser.add_argument(
        "candidate", metavar="CANDIDATE", nargs="?", help="may be left out if BASELINE holds both"
    )
    shared.add_read_options(parser)
    parser.add_argument(
        "--candidate-model",
        type=Path,
        metavar="FILE",
        help="the candidate's source model, if it is not the same as --model",
    )
    parser.add_argument(
        "--candidate-optimized", type=Path, metavar="FILE", help="the candidate's optimised graph"
    )
    shared.add_warmup(parser)
    shared.add_flags(parser, Gates, only=("--fail-slower", "--max", "--min", "--ignore-outputs"))
    parser.add_argument(
        "--unpaired",
        action="store_true",
        help="let --fail-slower judge captures that were measured separately, though they have "
        "no confidence interval",
    )
    shared.add_details(parser)
    form = parser.add_mutually_exclusive_group()
    shared.add_json(form)
    form.add_argument("--markdown", action="store_true", help="print a summary for a pull request")


def _load_both(arguments: argparse.Namespace) -> list["Capture"]:
    from dataclasses import replace

    from edgeprof.api.loading import existing, load_all, load_one
    from edgeprof.errors import InputError

    read_options = shared.read_options(arguments)
    if arguments.candidate is None:
        captures = load_all(arguments.baseline, read_options, pair=True)
        if len(captures) != 2:
            labels = ", ".join(capture.manifest.label for capture in captures)
            raise InputError(
                f"a comparison needs two captures, and {arguments.baseline} holds: {labels}",
                hint="name both: edgeprof compare BASELINE CANDIDATE",
            )
        return captures
    of_candidate = replace(
        read_options,
        model=existing(arguments.candidate_model) or read_options.model,
        optimized=existing(arguments.candidate_optimized),
    )
    return [load_one(arguments.baseline, read_options), load_one(arguments.candidate, of_candidate)]


def _execute(arguments: argparse.Namespace) -> int:
    from edgeprof.api.analysing import compare
    from edgeprof.cli.output import gate_status, print_result
    from edgeprof.views.markdown import comparison_markdown

    baseline, candidate = _load_both(arguments)
    comparison = compare(
        baseline,
        candidate,
        warmup=arguments.warmup,
        unpaired=arguments.unpaired,
        **shared.keywords(arguments, Gates),
    )
    if not arguments.markdown:
        return print_result(comparison, arguments)
    print(comparison_markdown(comparison, [baseline, candidate]))
    return gate_status([comparison])


COMMAND = Command(
    "compare",
    50,
    "compare two captures or profiles, and say how sure the result is",
    (
        "edgeprof compare results/old.eprof results/new.eprof",
        "edgeprof compare off.json on.json --model model.onnx",
        "edgeprof compare results --markdown --fail-slower 5",
    ),
    _add_arguments,
    _execute,
)
