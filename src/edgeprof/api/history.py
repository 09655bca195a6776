"""Each model's figures over many runs."""

import os
from collections.abc import Sequence
from pathlib import Path

from edgeprof.analysis.history import history_of
from edgeprof.analysis.history.lines import Entry
from edgeprof.analysis.results.history import History, LeftOut
from edgeprof.api.analysing import check_warmup, secrets_hidden
from edgeprof.api.figures import with_figures
from edgeprof.api.finding import Finds, Found, is_stored, manifests_of, runs_of, without_copies
from edgeprof.api.loading import AnyPath, as_path, find_all
from edgeprof.capture import Capture
from edgeprof.errors import InputError
from edgeprof.readers.base import ReadOptions


def history(
    *inputs: Capture | AnyPath, by: str | None = None, warmup: int | None = None
) -> History:
    """Each model's latency, memory and agreement on each device, oldest first.

    A folder stands for every capture beneath it. `by` is the tag that names the points, or
    `"date"`; the default is `commit`, where the captures have it.
    """
    if not inputs:
        raise InputError("there is nothing to make a history of", hint="name a results folder")
    paths = [
        os.fspath(as_path(each, "an input")) for each in inputs if not isinstance(each, Capture)
    ]
    finds = find_all(paths, ReadOptions())
    finds.found += (Found.in_memory(each) for each in inputs if isinstance(each, Capture))
    return history_in(finds, by, warmup)


def history_for_report(
    inputs: Sequence[str], by: str | None, warmup: int | None
) -> tuple[History | None, list[Capture]]:
    """With its captures' manifests. Two files that were named are a comparison, not a history."""
    finds = Finds()
    for path in map(Path, inputs):
        if path.is_dir():
            finds.add_folder(path, None)
        elif is_stored(path):
            finds.add_file(path)
    runs = runs_of([each for each in finds.found if each.manifest.experiment])
    if len(runs) <= min(len(inputs), 2) and not by:
        return None, []
    try:
        made = history_in(finds, by, warmup)
    except InputError:
        if by:
            raise
        return None, []
    is_long = any(len(series.points) > 1 for series in made.series)
    return (made, secrets_hidden(manifests_of(finds.found))) if is_long or by else (None, [])


def history_in(finds: Finds, by: str | None, warmup: int | None) -> History:
    check_warmup(warmup)
    finds.found = without_copies(finds.found)
    runs = with_figures(finds, warmup, compared=True)
    if not finds.found:
        finds.say_faults()
    shown = iter(secrets_hidden(manifests_of([found for run in runs for found, _ in run])))
    entries = [
        [Entry(next(shown).manifest, found.origin, figures) for found, figures in run]
        for run in runs
    ]
    faults = [
        LeftOut(path=path, reason=error.message, is_unreadable=True)
        for path, error in finds.faults.items()
    ]
    return history_of(entries, by, faults)
