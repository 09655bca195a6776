"""`edgeprof record`."""

import argparse
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from edgeprof import progress
from edgeprof.cli import arguments as shared
from edgeprof.cli import streams
from edgeprof.cli.arguments import Command
from edgeprof.options import RecordOptions

if TYPE_CHECKING:
    from edgeprof.analysis.results.telemetry import Snapshot


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    from edgeprof.api.record import record_flag_groups

    parser.usage = "%(prog)s [--on TARGET] [OPTIONS] [-- COMMAND...]"
    parser.add_argument(
        "program",
        nargs="*",
        metavar="COMMAND",
        help="a command to run on the target; the recording ends when it does",
    )
    shared.add_measuring_flags(parser, RecordOptions, *record_flag_groups())


def _execute(arguments: argparse.Namespace) -> int:
    from edgeprof.api.record import make_recording, record_flag_groups
    from edgeprof.api.results import results_folder
    from edgeprof.cli.output import print_results
    from edgeprof.measure.recording.recording import Recording

    groups = record_flag_groups()
    keywords = shared.keywords(arguments, RecordOptions, *groups)
    options = RecordOptions.with_groups(groups, keywords, command=tuple(arguments.program))
    stop = threading.Event()
    watch = partial(_watching, arguments, options.duration_s, stop)
    recording = Recording(options, stop, watch)
    with results_folder(options.output) as folder:
        results = make_recording(recording, folder)
    return print_results(results, arguments, name_traces=True)


@contextmanager
def _watching(
    arguments: argparse.Namespace, duration_s: float | None, stop: threading.Event
) -> Iterator[Callable[["Snapshot"], None]]:
    how_to_stop = "Ctrl-C stops it"
    if _may_read_input(arguments):
        threading.Thread(target=_stop_on_enter, args=(stop,), daemon=True).start()
        how_to_stop = "Enter or Ctrl-C stops it"
    if sys.stderr.isatty() and arguments.progress != "json":
        from edgeprof.views.terminal.live import showing_live_values

        terminal = streams.for_styled_text(sys.stderr)
        with showing_live_values(terminal, duration_s, how_to_stop, stop.is_set) as show:
            yield show
        return
    progress.say(f"recording; {how_to_stop}")
    with progress.task("recording", duration_s, "seconds") as task:
        yield lambda snapshot: task.update(min(snapshot.elapsed_s, duration_s or 1e9))


def _may_read_input(arguments: argparse.Namespace) -> bool:
    """A script's own input is left alone, unless the recording has no other end."""
    if arguments.progress == "json" or sys.stdin is None:
        return False
    if not sys.stdin.isatty():
        return not (arguments.duration or arguments.program)
    return not streams.is_in_background()


def _stop_on_enter(stop: threading.Event) -> None:
    if any(b"\n" in typed or b"\r" in typed for typed in streams.arriving_input()):
        stop.set()


COMMAND = Command(
    "record",
    30,
    "record NPU load and clock, DRAM, heat and power while anything runs",
    (
        "edgeprof record --on adb --root",
        "edgeprof record --on ssh:board -- ./benchmark --fast",
        "edgeprof record --duration 10 --probes board.toml --open",
    ),
    _add_arguments,
    _execute,
)
