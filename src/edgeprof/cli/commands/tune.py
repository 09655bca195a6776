"""`edgeprof tune`."""

import argparse
from pathlib import Path

from edgeprof.cli import arguments as shared
from edgeprof.cli import status
from edgeprof.cli.arguments import Command
from edgeprof.options import RunOptions


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    from edgeprof.api.tune import tune_flag_groups

    parser.usage = "%(prog)s MODEL [--for GOAL] [--input PATH --min KEY=VALUE] [OPTIONS]"
    parser.add_argument("model", type=Path, metavar="MODEL", help="as `edgeprof run` takes it")
    shared.add_measuring_flags(parser, RunOptions, *tune_flag_groups())


def _execute(arguments: argparse.Namespace) -> int:
    from edgeprof.api.tune import tune_flag_groups, tune_model
    from edgeprof.cli import output
    from edgeprof.views.terminal.tuning import tuning_sections
    from edgeprof.workloads.inputs import UnknownSizesError

    groups = tune_flag_groups()
    options = RunOptions.with_groups(groups, shared.keywords(arguments, RunOptions, *groups))
    try:
        tuning, errors, interrupted = tune_model(arguments.model, options)
    except UnknownSizesError as error:
        raise error.after(arguments.command_line) from None
    if arguments.json:
        output.print_json(tuning)
    else:
        output.print_renderables(tuning_sections(tuning, details=arguments.details))
        print(f"\nReport: {tuning.report}" * bool(tuning.report))
    outcomes: set[str] = {each.result for each in tuning.limits}
    if tuning.result == "outside-limits":
        outcomes.add("failed")
    elif tuning.result == "unconfirmed" and options.bounds:
        outcomes.add("undecided")
    report = Path(tuning.report) if tuning.report else None
    return output.finish(arguments, report, errors, interrupted) or status.of_gates(outcomes)


COMMAND = Command(
    "tune",
    25,
    "find the fastest version of a model that is still right",
    (
        "edgeprof tune model.onnx --on adb --set runtime=ort.aar",
        "edgeprof tune resnet18.onnx --input pictures --max kl=0.05",
        "edgeprof tune model.onnx --for memory --max latency=33ms",
    ),
    _add_arguments,
    _execute,
)
