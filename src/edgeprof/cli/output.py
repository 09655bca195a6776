"""Prints results on standard output, and notes and errors on standard error."""

import argparse
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from edgeprof.cli import status, streams
from edgeprof.errors import EdgeprofError
from edgeprof.quoting import host_command

if TYPE_CHECKING:
    from rich.console import RenderableType

    from edgeprof.analysis.results.comparison import Comparison
    from edgeprof.analysis.results.summary import Summary
    from edgeprof.api.results import Results

_WIDTH_WHEN_PIPED = 100
_MORE = "\nFor all tables and notes, add --details."


def print_json(result: object) -> None:
    from edgeprof.views.json import json_text

    print(json_text(result))


def print_renderables(renderables: Iterable["RenderableType"]) -> None:
    from rich.console import Console

    from edgeprof.views.terminal.render import print_sections

    piped_width = None if sys.stdout.isatty() else shutil.get_terminal_size((_WIDTH_WHEN_PIPED, 0))
    stdout = streams.for_styled_text(sys.stdout)
    console = Console(file=stdout, highlight=False, width=piped_width and piped_width.columns)
    print_sections(console, renderables)


def print_error(error: EdgeprofError) -> None:
    from edgeprof.views.terminal.tables import plain

    print(plain(f"error: {error}").plain, file=sys.stderr)


def print_notes(results: Sequence["Summary | Comparison"], *, details: bool = False) -> None:
    """Those in a headline have been printed already."""
    from edgeprof.analysis.results.judgements import remarks
    from edgeprof.views.terminal.tables import plain

    sys.stdout.flush()
    width = shutil.get_terminal_size((_WIDTH_WHEN_PIPED, 0)).columns
    notes = remarks((note for result in results for note in result.notes), routine=details)
    if notes:
        print(file=sys.stderr)
    for note in notes:
        text = f"note: {plain(note.message).plain}"
        lines = textwrap.wrap(text, width, subsequent_indent="  ", break_on_hyphens=False)
        print("\n".join(lines), file=sys.stderr)


def gate_status(results: Sequence["Summary | Comparison"]) -> int:
    gates = (gate for result in results for gate in (result.gate, *result.limits) if gate)
    return status.of_gates({gate.result for gate in gates})


def print_result(result: "Summary | Comparison", arguments: argparse.Namespace) -> int:
    """Gives the exit status."""
    if arguments.json:
        print_json(result)
    else:
        from edgeprof.views.terminal.render import sections

        details = getattr(arguments, "details", False)
        print_renderables(sections(result, details=details))
        print_notes([result], details=details)
        if not details:
            print(_MORE)
    return gate_status([result])


def print_results(
    results: "Results", arguments: argparse.Namespace, *, name_traces: bool = False
) -> int:
    """For the commands that write a results folder. Gives the exit status."""
    everything: list[Summary | Comparison] = [*results.summaries, *results.comparisons]
    if arguments.json:
        print_json(
            {
                "schema": 1,
                "captures": [str(path) for path in results.paths],
                "report": results.report and str(results.report),
                "summaries": results.summaries,
                "comparisons": results.comparisons,
            }
        )
    else:
        from edgeprof.views.terminal.experiment import experiment_sections

        details = getattr(arguments, "details", False)
        print_renderables(
            experiment_sections(results.summaries, results.comparisons, details=details)
        )
        print_notes(everything, details=details)
        if results.report:
            print(f"\nReport: {results.report}")
        if results.report and not details:  # Adding the flag would measure everything again.
            command = host_command(["edgeprof", "show", str(results.report.parent), "--details"])
            print(f"Details: {command}")
        elif not details:
            print(_MORE)
        traces = (path.with_suffix(".trace.json") for path in results.paths if name_traces)
        for trace in filter(Path.exists, traces):
            print(f"For ui.perfetto.dev: {trace}")
    ending = finish(arguments, results.report, results.errors, results.interrupted)
    return ending or gate_status(everything)


def finish(
    arguments: argparse.Namespace,
    report: Path | None,
    errors: Sequence[EdgeprofError],
    interrupted: bool,
) -> int:
    """After the results are printed. Gives the exit status, as far as no gate decides it."""
    sys.stdout.flush()
    if getattr(arguments, "open", False) and report:
        import webbrowser

        webbrowser.open(report.resolve().as_uri())
    for error in errors:
        print_error(error)
    if errors:
        return max(error.exit_status for error in errors)
    return status.INTERRUPTED if interrupted else status.DONE
