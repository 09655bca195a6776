"""`edgeprof report`."""

import argparse
from pathlib import Path

from edgeprof.cli import arguments as shared
from edgeprof.cli import status
from edgeprof.cli.arguments import Command
from edgeprof.errors import InputError


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=shared.INPUT_HELP)
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE.html", help="the page to write"
    )
    parser.add_argument("--open", action="store_true", help="show it in a browser")
    parser.add_argument(
        "--keep-private",
        action="store_true",
        help="keep home folders, input paths and the names of people and machines in the page",
    )
    shared.add_by(parser)
    shared.add_read_options(parser)
    shared.add_warmup(parser)
    shared.add_json(parser)


def _check_output(output: Path) -> None:
    """A slip such as `report -o *.eprof` must not cost a capture."""
    from edgeprof.views.html import is_page

    if output.is_dir():
        raise InputError(f"{output} is a folder", hint=f"write -o {output / 'report.html'}")
    if output.is_file() and output.stat().st_size and not is_page(output):
        raise InputError(
            f"{output} exists and is not an edgeprof page", hint="choose another name with -o"
        )


def _execute(arguments: argparse.Namespace) -> int:
    import webbrowser

    from edgeprof import progress
    from edgeprof.analysis.pair import Summarized
    from edgeprof.api.history import history_for_report
    from edgeprof.api.loading import load_all
    from edgeprof.api.results import analyse
    from edgeprof.cli.output import print_json
    from edgeprof.views.html import render_page
    from edgeprof.writing import write_text

    output, read_options = arguments.output, shared.read_options(arguments)
    _check_output(output)
    captures, inputs = [], []
    for path in arguments.inputs:
        found = load_all(path, read_options)
        captures += found
        inputs += [f"{path}#{n + 1}" for n in range(len(found))] if len(found) > 1 else [path]
    history, earlier = history_for_report(arguments.inputs, arguments.by, arguments.warmup)
    with progress.task(f"writing {output}"):
        results = analyse(captures, warmup=arguments.warmup)
        pairs = zip(results.captures, results.summaries, strict=True)
        analysed = [Summarized(*pair, arguments.warmup) for pair in pairs]
        page = render_page(
            analysed,
            results.comparisons,
            keep_private=arguments.keep_private,
            history=history,
            earlier=earlier,
        )
        write_text(output, page)
    if arguments.json:
        figures = {"summaries": results.summaries, "comparisons": results.comparisons}
        print_json(
            {"schema": 1, "report": str(output), "inputs": inputs, **figures, "history": history}
        )
    else:
        progress.say(f"wrote {output}")
    if arguments.open:
        webbrowser.open(output.resolve().as_uri())
    return status.DONE


COMMAND = Command(
    "report",
    60,
    "write one offline HTML page; later inputs are compared with the first",
    (
        "edgeprof report profile.json --model model.onnx -o report.html",
        "edgeprof report old.eprof new.eprof -o report.html --open",
    ),
    _add_arguments,
    _execute,
)
